//! The Helm chart's settings, run by three nodes that have a pod's name, variables and ports.

use std::fs;
use std::process::Command;

use super::namespaces::{build_network, is_isolated};
use super::{Site, listed_by, stop, with_settings};
use crate::harness::client::{Client, numbered};
use crate::harness::command::{Job, run, succeeded};
use crate::harness::{STAVE, skip, until};
use crate::metrics::await_answer;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/helm");
const DOMAIN: &str = "stave.shop.svc.cluster.local";

fn helm(line: &str) -> String {
    succeeded(run(Command::new("helm").current_dir(CHART).args(line.split_whitespace())))
}

#[test]
fn the_chart_has_the_version_of_the_release() {
    let chart = fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("\nappVersion: ", env!("CARGO_PKG_VERSION"), "\n")), "{chart}");
}

#[test]
fn three_pods_form_a_cluster_and_a_fourth_joins_as_a_broker() {
    if Command::new("helm").arg("version").output().is_err() {
        return skip("helm is not installed");
    }
    if !is_isolated() {
        return;
    }
    helm("lint --strict .");
    let site = Site::new();
    build_network(&site);
    let map = helm("template stave . --namespace shop --show-only templates/configmap.yaml");
    let (_, settings) = map.split_once("server.properties: |").unwrap();
    fs::write(site.path("server.properties"), settings).unwrap();
    let hosts = [0, 1, 2, 3].map(|pod| format!("10.9.0.{} stave-{pod}.{DOMAIN}\n", pod + 1));
    fs::write(site.path("hosts"), hosts.concat()).unwrap();

    let start = |pod: usize| {
        let mut serve = Command::new("nsenter");
        serve.args([&format!("--net=/run/net{}", pod + 1), STAVE, "serve", "server.properties"]);
        serve.env("POD_NAME", format!("stave-{pod}")).env("POD_INDEX", pod.to_string());
        serve.current_dir(site.path(""));
        Job::start(&mut with_settings(serve, &format!("log.dirs={pod}/data")))
    };
    let first = start(0);
    await_answer("10.9.0.1:9404", "/healthz", 200, "");
    await_answer("10.9.0.1:9404", "/readyz", 503, "");
    let _others = [1, 2, 3].map(start);
    for host in 1..=4 {
        await_answer(&format!("[fd00:9::{host}]:9404"), "/readyz", 200, "active");
    }
    let all = [0, 1, 2, 3].map(|pod| format!("{pod}@stave-{pod}.{DOMAIN}:9092"));
    until("all have joined", || listed_by("10.9.0.2:9092") == all);

    let client = Client::new(&format!("stave-1.{DOMAIN}:9092"));
    let topic = client.topic_on(&[&[0, 1, 3]], &[]);
    client.write(&topic, 0, &numbered("", 5), &[]);
    stop(first);
    let _restarted = start(0);
    await_answer("10.9.0.1:9404", "/readyz", 200, "active");
    client.await_full_isr(&topic);
    client.assert_holds(&topic, 0, &numbered("", 5));
}
