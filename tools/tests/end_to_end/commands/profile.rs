//! `stave profile cluster`.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stave_bench::{ClusterOptions, LinkState};

use super::{Operator, column};
use crate::harness::command::{Job, scratch};
use crate::harness::{Cluster, until};

const QUICK: &str = "profile cluster --duration 600ms";

fn names_in(cluster: &Cluster, node: usize) -> Vec<std::ffi::OsString> {
    let entries = fs::read_dir(cluster.data_directory(node)).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    names.sort();
    names
}

#[test]
fn every_disk_and_link_is_measured_and_a_far_broker_is_flagged_and_raises_the_floor() {
    let shape = ClusterOptions { brokers: 3, relayed: true, ..ClusterOptions::default() };
    let cluster = Cluster::shaped(shape, &["num.shards=2", "broker.session.timeout.ms=9000"]);
    let (operator, before) = (Operator::of(&cluster), names_in(&cluster, 1));
    for (from, to) in [(1, 3), (2, 3), (3, 1), (3, 2)] {
        cluster.set_link(from, to, LinkState::Delayed(Duration::from_millis(50)));
    }
    let is_flagged = |profile: &Value| {
        profile["outliers"]
            .as_array()
            .unwrap()
            .iter()
            .any(|one| one["cause"] == "network" && one["broker"] == 3)
    };
    let profile = operator.await_json(QUICK, is_flagged);
    assert_eq!(column(&profile["links"], "to"), json!([2, 3, 1, 3, 1, 2]));
    assert!(profile["links"][1]["p50_us"].as_f64() > Some(99_000.0), "{profile:#}");
    for broker in profile["brokers"].as_array().unwrap() {
        assert_eq!(broker["server"]["shards"], 2);
        for speed in [&broker["disks"][0], &broker["client_link"]] {
            assert!(
                speed["mb_per_s"].as_f64() > Some(0.0)
                    && speed["p99_us"].as_f64() >= speed["p50_us"].as_f64()
            );
        }
    }
    let floor = &profile["floor"];
    assert!(floor["ack_all_us"].as_u64() > Some(99_000), "{floor:#}");
    assert!(floor["majority"]["ack_all_us"].as_u64() < floor["ack_all_us"].as_u64(), "{floor:#}");
    assert_eq!(names_in(&cluster, 1), before);

    let directory = scratch();
    let file = directory.path().join("cluster.json");
    fs::write(&file, profile.to_string()).unwrap();
    let summary = operator.text(&format!("{QUICK} --json {}", file.display()));
    assert!(summary.starts_with("outlier") && summary.contains("from broker 3"), "{summary}");
    assert!(fs::read_to_string(file).unwrap().contains("\n  \"links\""));
}

#[test]
fn one_probe_runs_at_a_time_and_a_bench_goes_on_without_its_floor() {
    let cluster = Cluster::new(&["num.shards=1"]);
    let operator = Operator::of(&cluster);
    operator.run("profile cluster --duration 2m").assert_refused("at most a minute");
    let first = Job::start(&mut operator.command("profile cluster --duration 1m"));
    until("the first has begun", || cluster.log(3).contains("a probe of the disks"));
    // A stopped command keeps its connections, and so its leases.
    first.signal(rustix::process::Signal::STOP);
    let bench = Job::start(&mut operator.command("bench --rate 100 --duration 200ms --warm-up 0s"));
    operator.run(QUICK).assert_refused("another probe is running");
    let report = super::succeeded(bench.finish());
    assert!(
        report.contains("there is no floor") && report.contains("broker 2: 1 shard"),
        "{report}"
    );
    drop(first);
    operator.await_json(QUICK, |profile| profile["floor"].is_object());
}
