//! `stave bench` measures, verifies and reports.

mod coordinated;
mod quorums;
mod shapes;
mod space;
mod sweeps;

use std::fs;
use std::net::TcpListener;

use rdkafka::admin::{NewTopic, TopicReplication};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use stave_bench::{DataDirectory, Port};

use crate::harness::client::{Client, numbered};
use crate::harness::command::{Exit, Job, assert_nothing_left, brokers_under, run, scratch, stave};
use crate::harness::{Cluster, eventually, until};

const BRIEF: &str = "--rate 200 --duration 300ms --warm-up 0s";

/// A running `stave bench --json`.
pub(crate) struct Bench {
    job: Job,
    directory: DataDirectory,
}

impl Bench {
    pub(crate) fn start(arguments: &str) -> Self {
        let directory = scratch();
        let mut command = stave(&format!("bench --json report.json {arguments}"));
        Self { job: Job::start(command.current_dir(directory.path())), directory }
    }

    pub(crate) fn on(cluster: &Cluster, arguments: &str) -> Self {
        Self::start(&format!("--bootstrap-server {} {arguments}", cluster.bootstrap()))
    }

    /// The topic's name, once the bench has seen a write to partition 0 acknowledged.
    fn await_acknowledgement(&mut self, client: &Client) -> String {
        let topic = self.job.await_word("stave-bench-");
        let end = || client.watermarks(&topic, 0).1;
        // After the opening record, a second batch is sent only when the first is acknowledged.
        let first = eventually("a batch is written", || Some(end()).filter(|&end| end > 1));
        until("another is written", || end() > first);
        topic
    }

    #[track_caller]
    pub(crate) fn finish(self, code: i32) -> (Exit, Value) {
        let exit = self.job.finish();
        assert_eq!(exit.code, Some(code), "{exit:#?}");
        let json = fs::read(self.directory.path().join("report.json"));
        (exit, serde_json::from_slice(&json.unwrap()).unwrap())
    }
}

#[track_caller]
fn assert_fields(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} in {found:#}");
    }
}

/// Exactly `sent` records were measured, and nothing went wrong with any.
#[track_caller]
pub(crate) fn assert_clean(run: &Value, sent: u64) {
    assert_fields(run, json!({"sent": sent, "acked": sent, "failed": 0}));
    assert_fields(run, json!({"lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0}));
}

#[track_caller]
fn assert_ascending(latency: &Value) {
    let figures = ["p50", "p90", "p99", "p999", "max"].map(|name| latency[name].as_u64().unwrap());
    assert!(figures[0] > 0 && figures.is_sorted(), "{latency}");
}

#[test]
fn the_bench_measures_three_brokers_of_its_own_and_removes_them() {
    let parent = scratch();
    let mut command = stave("bench --rate 200 --duration 1s --warm-up 500ms --json report.json");
    let directory = scratch();
    let job = Job::start(command.env("TMPDIR", parent.path()).current_dir(directory.path()));
    let (exit, report) = Bench { job, directory }.finish(0);

    let (site, run) = (&report["local_cluster"], &report["runs"][0]);
    assert_fields(&report, json!({"format_version": 1}));
    assert_fields(site, json!({"brokers": 3}));
    assert_fields(run, json!({"acks": "all", "replication_factor": 3, "read_back": 300}));
    assert_clean(run, 200);
    assert_ascending(&run["ack_latency_us"]);
    let [records, megabytes] =
        ["records_per_s", "mb_per_s"].map(|name| run[name].as_f64().unwrap());
    assert!(records > 0.0 && records <= 200.0 && (megabytes * 1e6 / records - 1024.0).abs() < 0.01);

    let [directory, file_system] =
        ["directory", "file_system"].map(|name| site[name].as_str().unwrap());
    assert!(directory.starts_with(parent.path().to_str().unwrap()));
    assert!(exit.stderr.contains(&format!("{directory} ({file_system})")), "{exit:#?}");
    assert!(exit.stdout.contains("p99") && exit.stdout.contains("0 lost"), "{exit:#?}");
    assert_nothing_left(parent.path());
}

#[test]
fn the_bench_runs_every_acks_level_on_a_given_cluster_and_touches_only_its_own_topic() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, sent) = (client.topic(1, &[]), numbered("not the bench's ", 3));
    client.write(&topic, 0, &sent, &[]);
    for acks in ["0", "1", "all"] {
        let load =
            "--rate 1000 --duration 300ms --warm-up 0s --partitions 7 --producers 3 --consumers 2";
        let mut bench = Bench::on(&cluster, &format!("--acks {acks} {load}"));
        let own_topic = bench.job.await_word("stave-bench-");
        let (exit, report) = bench.finish(0);
        assert_fields(&report, json!({"local_cluster": null}));
        assert_fields(&report["runs"][0], json!({"acks": acks, "read_back": 300}));
        assert_clean(&report["runs"][0], 300);
        assert_ascending(&report["runs"][0]["end_to_end_latency_us"]);
        assert_eq!(exit.stdout.contains("promises nothing"), acks == "0");
        until("its topic is gone", || !client.topic_names().contains(&own_topic));
    }
    client.assert_holds(&topic, 0, &sent);
}

#[test]
fn the_bench_reads_back_all_that_it_wrote_at_the_maximum_rate() {
    let cluster = Cluster::shared();
    let (_, report) =
        Bench::on(&cluster, "--rate max --duration 1s --warm-up 0s --record-size 100").finish(0);
    let run = &report["runs"][0];
    assert_clean(run, run["read_back"].as_u64().unwrap());
}

#[test]
fn the_bench_loses_and_repeats_nothing_when_every_broker_is_killed_under_it() {
    let mut cluster = Cluster::new(&[]);
    let mut bench = Bench::on(&cluster, "--rate 500 --duration 4s --warm-up 0s");
    bench.await_acknowledgement(&cluster.client());
    // The bench is held meanwhile, so that it cannot be past its load when the brokers return.
    bench.job.signal(Signal::STOP);
    cluster.crash_and_restart();
    bench.job.signal(Signal::CONT);
    assert_clean(&bench.finish(0).1["runs"][0], 2000);
}

/// Its brokers, once its fault has killed one of them a second into the measured load.
fn start_with_a_killed_leader(parent: &DataDirectory) -> (Bench, Vec<rustix::process::Pid>) {
    let load = "--fault kill-leader --rate 100 --duration 4s --warm-up 0s --consumers 1";
    let mut bench = Bench::start(&format!("{load} --data-dir {}", parent.path().display()));
    bench.job.await_word("stave-bench-");
    let survivors = || Some(brokers_under(parent.path())).filter(|brokers| brokers.len() == 2);
    (bench, eventually("the leader is killed", survivors))
}

#[test]
fn signals_end_a_fault_and_the_report_keeps_its_events() {
    let parent = scratch();
    let (bench, survivors) = start_with_a_killed_leader(&parent);
    // With no quorum the fault cannot end by itself.
    survivors.into_iter().for_each(|broker| kill_process(broker, Signal::STOP).unwrap());
    bench.job.signal(Signal::INT);
    let exit = bench.job.end_with(Signal::TERM);
    assert!(matches!(exit.code, Some(130 | 143)), "{exit:#?}");
    assert!(exit.stdout.contains("is killed") && exit.stdout.contains("cut short"), "{exit:#?}");
    assert_nothing_left(parent.path());
}

#[test]
fn a_failure_keeps_what_was_measured_as_unverified() {
    let parent = scratch();
    let (bench, survivors) = start_with_a_killed_leader(&parent);
    kill_process(survivors[0], Signal::KILL).unwrap();
    let (_, report) = bench.finish(1);
    assert!(report["incomplete"].as_str().unwrap().contains("stopped"), "{report:#}");
    assert_fields(&report["runs"][0], json!({"interrupted": true, "read_back": 0}));
    assert!(report["runs"][0]["sent"].as_u64() > Some(0), "{report:#}");
    assert_nothing_left(parent.path());
}

#[test]
fn lost_records_are_counted_and_fail_the_run() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let mut bench = Bench::on(&cluster, "--rate 100 --duration 5s --warm-up 0s --partitions 1");
    let topic = bench.await_acknowledgement(&client);
    bench.job.signal(Signal::STOP);
    client.delete(&topic).unwrap();
    until("the name is free", || {
        client.create(&NewTopic::new(&topic, 1, TopicReplication::Fixed(3))).is_ok()
    });
    until("the new topic is led", || cluster.client().watermarks(&topic, 0) == (0, 0));
    bench.job.signal(Signal::CONT);

    let (exit, report) = bench.finish(1);
    let [lost, read_back] =
        ["lost", "read_back"].map(|name| report["runs"][0][name].as_u64().unwrap());
    assert!(lost > 0 && lost + read_back == 500, "{report:#}");
    assert!(
        exit.stderr.contains(&format!("error: records written with acks=all: {lost} lost")),
        "{exit:#?}"
    );
}

#[test]
fn an_impossible_run_is_refused_before_anything_starts() {
    let parent = scratch();
    let cases = [
        ("--record-size 3", "--record-size"),
        ("--record-size 2000000", "--record-size"),
        ("--partitions 0", "--partitions"),
        ("--producers 0", "--producers"),
        ("--consumers 4", "4 consumers"),
        ("--replication-factor 4", "4 replicas"),
        ("--duration 0s", "--duration"),
        ("--rate 1 --duration 100ms", "no record"),
        ("--partitions 3,0", "--partitions"),
        ("--repeat 0", "--repeat"),
        ("--hold-p99 5ms --rate max", "--hold-p99"),
        ("--acks all,1 --idempotence on", "idempotence needs acks=all"),
        ("--in-flight 6", "at most 5 requests"),
        ("--in-flight 0", "--in-flight"),
        ("--batch-size 0", "--batch-size"),
        ("--linger 1h", "--linger"),
        ("--compressible 100", "--compressible"),
        ("--keys 2", "2 keys"),
        ("--max-write 0", "--max-write"),
        ("--backlog 0", "--backlog"),
        ("--group", "no members"),
        ("--transaction 0", "--transaction"),
        ("--transaction 3 --acks 1", "transactions need acks=all"),
        ("--transaction 3 --linger 1ms", "none can linger"),
        ("--transaction 20000", "no transaction"),
        ("--topic-config min.insync.replicas=4", "min.insync.replicas"),
        ("--topic-config max.message.bytes=500", "max.message.bytes"),
        ("--topic-config cleanup.policy=compact", "compacted"),
        ("--acks all,1 --idempotence off,on", "idempotence needs acks=all"),
        ("--commit-quorum isr --topic-config commit.quorum=isr", "both set commit.quorum"),
        ("--brokers 0", "--brokers"),
        ("--brokers 10", "--brokers"),
        ("--brokers 2 --replication-factor 3", "3 replicas"),
        ("--override =1", "not the name of a setting"),
        ("--override node.id=7", "cannot set node.id"),
        ("--override min.insync.replicas=1", "min.insync.replicas would not reach"),
        ("--override default.replication.factor=1", "default.replication.factor would not reach"),
        ("--override num.partitions=1", "num.partitions would not reach"),
        ("--fault pause-leader --brokers 2", "a controller"),
        ("--fault pause-follower --brokers 2", "a controller"),
        ("--fault slow-follower --brokers 1", "a follower"),
        ("--fault pause-leader --fault-delay 10s", "end before the fault"),
        ("--fault pause-leader --fault-length 0s", "--fault-length"),
        ("--fault kill-leader --fault-latency 1s", "only for slow-follower"),
        ("--fault slow-follower --fault-latency 2h", "--fault-latency"),
        ("--json missing/report.json", "missing/report.json"),
        ("--data-dir missing", "missing"),
        ("--data-dir /dev/shm", "tmpfs"),
    ];
    for (arguments, cause) in cases {
        let mut command = stave(&format!("bench {arguments}"));
        let exit = run(command.env("TMPDIR", parent.path()).current_dir(parent.path()));
        exit.assert_refused(cause);
        assert_eq!(exit.stderr.lines().count(), 2, "{exit:#?}");
    }
    for arguments in [
        "--acks 2",
        "--rate 0",
        "--rate fast",
        "--duration soon",
        "--compression rar",
        "--topic-config x",
        "--commit-quorum most",
        "--override x",
        "--fault-length 1s",
    ] {
        assert_eq!(run(&mut stave(&format!("bench {arguments}"))).code, Some(2), "{arguments}");
    }
    assert_nothing_left(parent.path());
}

#[test]
fn an_address_with_no_broker_behind_it_is_refused() {
    let port = Port::reserve(None).unwrap();
    let mut bench = stave(&format!("bench --bootstrap-server {}", port.address()));
    run(&mut bench).assert_refused("nothing listens there");
    for local_only in ["--brokers 3", "--override num.shards=1"] {
        let line = format!("bench --bootstrap-server {} {local_only}", port.address());
        assert_eq!(run(&mut stave(&line)).code, Some(2), "{line}");
    }

    let listener = TcpListener::bind(port.address()).unwrap();
    let job = Job::start(&mut bench);
    let (mut socket, _) = listener.accept().unwrap();
    std::io::Write::write_all(&mut socket, b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    job.finish().assert_refused("not in Kafka's protocol");
}
