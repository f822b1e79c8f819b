//! The shipped dashboard and alert rules, under a real Prometheus.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use serde_json::{Value, json};
use stave_bench::{ClusterOptions, DataDirectory, Port};

use crate::harness::client::numbered;
use crate::harness::command::{Job, run, scratch, succeeded};
use crate::harness::wire::{Socket, batch};
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually, skip, until};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/monitoring");
/// Not "stave", since nothing may depend on the job's name.
const JOB: &str = "orders";

fn shipped(name: &str) -> String {
    fs::read_to_string(format!("{DIRECTORY}/{name}")).unwrap()
}

fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// A server that scrapes one cluster and evaluates the shipped rules.
struct Prometheus {
    _job: Job,
    port: Port,
    _directory: DataDirectory,
}

impl Prometheus {
    fn watching(cluster: &Cluster) -> Self {
        let (directory, port) = (scratch(), Port::reserve(None).unwrap());
        let nodes = 1..=cluster.site().brokers;
        let targets = Vec::from_iter(nodes.map(|node| cluster.metrics_address(node)));
        // JSON is also YAML.
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [format!("{DIRECTORY}/alerts.yml")],
            "scrape_configs": [{"job_name": JOB, "static_configs": [{"targets": targets}]}],
        });
        fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let job = Job::start(
            Command::new("prometheus")
                .current_dir(directory.path())
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address={}", port.address())),
        );
        let prometheus = Self { _job: job, port, _directory: directory };
        until("Prometheus scrapes every node", || {
            prometheus.query("up == 1").len() == targets.len()
        });
        prometheus
    }

    /// The `data` of the API's answer, once the server has started.
    fn get(&self, path: &str) -> Value {
        let answer: Value = eventually("Prometheus answers", || {
            let mut stream = TcpStream::connect(self.port.address()).ok()?;
            stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
            // In HTTP/1.0 the body is never chunked.
            stream.write_all(format!("GET /api/v1/{path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).ok()?;
            serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
        });
        assert_eq!(answer["status"], "success", "{answer}");
        answer["data"].clone()
    }

    /// The labels of each series that has a number. A quantile of no events is NaN, and draws nothing.
    fn query(&self, expression: &str) -> Vec<Value> {
        let escaped = String::from_iter(expression.bytes().map(|byte| format!("%{byte:02X}")));
        let data = self.get(&format!("query?query={escaped}"));
        let numbers = elements(&data["result"]).filter(|series| series["value"][1] != "NaN");
        numbers.map(|series| series["metric"].clone()).collect()
    }

    fn has_evaluated_every_rule(&self) -> bool {
        let data = self.get("rules");
        let mut rules = elements(&data["groups"]).flat_map(|group| elements(&group["rules"]));
        rules.all(|rule| rule["health"] == "ok")
    }
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The queries of the dashboard's variables and panels, as Grafana fills them in for all nodes.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let variables = elements(&dashboard["templating"]["list"]);
    let variables = variables.filter(|variable| variable["type"] == "query").map(|variable| {
        let call = variable["query"].as_str().unwrap();
        let arguments = call.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        // The series that have the label.
        format!("{selector} unless on ({label}) vector(0)")
    });
    let targets = elements(&dashboard["panels"]).flat_map(|panel| elements(&panel["targets"]));
    let panels = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    let fill = |query: String| {
        query.replace("$job", JOB).replace("$instance", ".+").replace("$__rate_interval", "1m")
    };
    variables.chain(panels).map(fill).collect()
}

/// Writes, reads in a group and has a request refused, until each of `queries` has returned data.
fn use_until_answered(cluster: &Cluster, prometheus: &Prometheus, mut queries: Vec<String>) {
    let client = cluster.client();
    let topic = client.topic_on(&[&[1, 2, 3]], &[]);
    client.write(&topic, 0, &numbered("record ", 5), &[]);
    let consumer = client.consumer(&[("group.id", "readers"), ("fetch.wait.max.ms", "20")]);
    consumer.subscribe(&[&topic]).unwrap();
    let mut leader = Socket::connect(&cluster.address(1));
    until("every query of the dashboard has returned data", || {
        // A series appears with its first event, so only later events give it a rate.
        _ = leader.produce(&topic, &batch("more", None));
        leader.send_produce("missing", &batch("refused", None));
        leader.receive_produce().unwrap_err();
        leader.send_fetch(&topic, 0, Duration::ZERO);
        _ = leader.receive_fetch();
        while let Some(Ok(message)) = consumer.poll(Duration::ZERO) {
            _ = consumer.commit_message(&message, CommitMode::Async);
        }

        while queries.last().is_some_and(|query| !prometheus.query(query).is_empty()) {
            queries.pop();
            eprintln!("waiting for {:?}", queries.last());
        }
        queries.is_empty()
    });
}

#[test]
fn each_alert_fires_for_its_fault_and_none_for_a_healthy_cluster() {
    let (rules, cases) = (shipped("alerts.yml"), shipped("alerts.test.yml"));
    let alerts = Vec::from_iter(rules.lines().filter_map(|line| line.split("- alert: ").nth(1)));
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} has no case");
    }

    if !is_installed("promtool") {
        return skip("promtool is not installed");
    }
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        succeeded(run(Command::new("promtool").current_dir(DIRECTORY).args(arguments)));
    }
}

#[test]
fn every_dashboard_query_returns_data_and_a_lost_quorum_raises_its_alert() {
    if !is_installed("prometheus") {
        return skip("prometheus is not installed");
    }
    let shape = ClusterOptions { brokers: 3, metrics: true, ..ClusterOptions::default() };
    let settings = ["num.shards=2", "auto.create.topics.enable=false"];
    let mut cluster = Cluster::shaped(shape, &settings);
    let prometheus = Prometheus::watching(&cluster);

    let mut queries = dashboard_queries();
    if prometheus.query("stave_disk_busy_seconds_total").is_empty() {
        skip("the query of device utilisation, because the data is on no block device");
        queries.retain(|query| !query.contains("stave_disk_busy_seconds_total"));
    }
    use_until_answered(&cluster, &prometheus, queries);

    // A rule with a misspelt metric would pass its case, and never fire.
    let rules = shipped("alerts.yml");
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("stave_")) {
        let series = format!("{{__name__=~\"{name}(_count)?\"}}");
        until(&format!("{name} exists"), || !prometheus.query(&series).is_empty());
    }

    until("every rule has been evaluated", || prometheus.has_evaluated_every_rule());
    until("no critical alert is even pending", || {
        prometheus.query(r#"ALERTS{severity="critical"}"#).is_empty()
    });
    let fired = r#"last_over_time(ALERTS{severity="critical",alertstate="firing"}[1h])"#;
    assert_eq!(prometheus.query(fired), Vec::<Value>::new());

    cluster.kill(&[2, 3]).unwrap();
    let alert = eventually("the alert of a lost quorum fires", || {
        prometheus.query(r#"ALERTS{alertname="StaveQuorumLost",alertstate="firing"}"#).pop()
    });
    assert_eq!(alert["job"], JOB);
}
