//! Brokers with default settings under many partitions, many connections, old data and overload.
//!
//! Name scenarios from [`SCENARIOS`], each with a size if its own will not do, or none for all:
//! `cargo bench --bench scale -- restart 1 flood 20`.
//!
//! `STAVE_BINARY` names the broker to measure, in place of the one that is built with this. That
//! binary also makes the load, so this one may be a debug build.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/end_to_end/harness/mod.rs"]
mod harness;
mod rig;

use std::thread;
use std::time::{Duration, Instant};

use harness::client::Client;
use harness::wire::{Socket, batch};
use harness::{WAIT_TIMEOUT, eventually, until};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};
use rdkafka::admin::{NewTopic, TopicReplication};
use rig::{Load, Scenario, cpu_seconds, latency, measure, start, status_mb};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use stave_bench::LocalCluster;

/// They run in this order. `partitions` is last because its descriptor limit cannot be undone.
const SCENARIOS: [Scenario; 5] = [
    ("connections", connections, 1000),
    ("backlog", backlog, 2000),
    ("restart", restart, 10),
    ("flood", flood, 600),
    ("partitions", partitions, 10_000),
];

const BROKERS: usize = 3;
const ROUNDS: usize = 3;
const QUIET: &str = "--partitions 1 --rate 500 --record-size 1024 --duration 10s";
const STEADY: &str = "--rate 2000 --record-size 1024 --warm-up 2s --duration 5s";
const FLOOD_PARTITIONS: i32 = 12;
const RECORD_BYTES: u64 = 1024;
const DESCRIPTORS: u64 = 4096;
const IDLE_TIME: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

fn main() {
    rig::run_scenarios(&SCENARIOS);
}

/// What a topic of `count` partitions costs to create, to keep, and to a producer of another topic.
fn partitions(count: u64) {
    println!("partitions: {count} with {BROKERS} replicas, under {DESCRIPTORS} descriptors");
    let limit = Rlimit { current: Some(DESCRIPTORS), maximum: Some(DESCRIPTORS) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut cluster = start(BROKERS, &[]);
    let before = measure(&mut cluster, QUIET);
    println!("  quiet, before: {}", latency(&before));

    let (client, topic) = (Client::new(&cluster.address(1)), "many");
    // Connecting is not timed.
    client.topic_names();
    let began = Instant::now();
    let replication = TopicReplication::Fixed(BROKERS as i32);
    client.create(&NewTopic::new(topic, count as i32, replication)).unwrap();
    drop(client);
    let led = Vec::from_iter((1..=BROKERS).map(|node| led_by(&cluster, node, topic, count)));
    println!("  every broker lists a leader for each after {:.2?}", began.elapsed());
    for (node, partitions) in (1..).zip(led) {
        write_to_each(&cluster.address(node), topic, partitions);
    }
    println!("  each has acknowledged a record with acks=all after {:.2?}", began.elapsed());

    let cpu_before = each_broker(&cluster, cpu_seconds);
    thread::sleep(IDLE_TIME);
    let used = each_broker(&cluster, cpu_seconds).into_iter().zip(cpu_before);
    let percent = used.map(|(after, before)| 100.0 * (after - before) / IDLE_TIME.as_secs_f64());
    println!("  idle for {IDLE_TIME:?}: {:.1?} % of a core", Vec::from_iter(percent));

    let after = measure(&mut cluster, QUIET);
    println!("  quiet, after: {}", latency(&after));
    let (before, after) = (before.ack_latency_us, after.ack_latency_us);
    let (p50, p99) = (after.p50 as f64 / before.p50 as f64, after.p99 as f64 / before.p99 as f64);
    println!("  ratio: p50 {p50:.2}, p99 {p99:.2}");
    println!("  {}", memory(&cluster));
}

/// Waits until `node` lists a leader for all `count` partitions, and gives its own.
fn led_by(cluster: &LocalCluster, node: usize, topic: &str, count: u64) -> Vec<i32> {
    let mut socket = Socket::connect(&cluster.address(node));
    let states = eventually("every partition is led", || {
        let states = socket.states(topic);
        (states.iter().filter(|state| state.leader > 0).count() as u64 == count).then_some(states)
    });
    let own = (0..).zip(states).filter(|(_, state)| state.leader == node as i32);
    own.map(|(index, _)| index).collect()
}

/// In one request, since a client's own work for so many partitions would be timed too.
fn write_to_each(leader: &str, topic: &str, mut partitions: Vec<i32>) {
    let (mut socket, batch) = (Socket::connect(leader), batch("first", None));
    until("every partition has a record", || {
        let data = |&index| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()))
        };
        let topic = TopicProduceData::default()
            .with_name(TopicName(topic.to_owned().into()))
            .with_partition_data(partitions.iter().map(data).collect());
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(WAIT_TIMEOUT.as_millis() as i32);
        let response = socket.call(&request.with_topic_data(vec![topic]), 8);
        let answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        partitions = answers.filter(|one| one.error_code != 0).map(|one| one.index).collect();
        partitions.is_empty()
    });
}

/// The same load from 10 producers and from `count`. Each has a thread and a connection.
fn connections(count: u64) {
    println!("connections: {STEADY}, on one partition");
    // The generator needs several descriptors for each producer.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    compare("--partitions 1", ["--producers 10", &format!("--producers {count}")]);
}

/// The same load alone, and beside a consumer that reads `size_mb` of old data over and over.
fn backlog(size_mb: u64) {
    println!("backlog: {STEADY}, on three partitions");
    compare("--partitions 3", ["", &format!("--backlog {size_mb}")]);
}

/// Runs two variants of a steady load in turn, so that a machine that drifts affects both.
fn compare(shared_flags: &str, variants: [&str; 2]) {
    let mut cluster = start(BROKERS, &[]);
    let mut p99s = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (flags, p99s) in variants.iter().zip(&mut p99s) {
            let run = measure(&mut cluster, &format!("{STEADY} {shared_flags} {flags}"));
            let read = run.backlog_mb_per_s.map(|rate| format!(", read at {rate:.0} MB/s"));
            println!("  {flags:<18}{}{}", latency(&run), read.unwrap_or_default());
            p99s.push(run.ack_latency_us.p99);
        }
    }
    let [base, other] = p99s.map(|mut p99s| *p99s.select_nth_unstable(ROUNDS / 2).1);
    println!("  median p99: {base} and {other} us, ratio {:.2}", other as f64 / base as f64);
    println!("  {}", memory(&cluster));
}

/// How soon a lone broker serves again, when it is killed under load with `size_gb` stored.
fn restart(size_gb: u64) {
    let mut cluster = start(1, &[]);
    let (address, mut load) = (cluster.address(1), flooding(&cluster, ""));
    let client = Client::new(&address);
    let topic = eventually("the load has a topic", || client.topic_names().pop());
    let mut stored_bytes = 0;
    while stored_bytes < size_gb * 1_000_000_000 {
        thread::sleep(Duration::from_millis(200));
        load.assert_running();
        let ends = (0..FLOOD_PARTITIONS).map(|partition| client.watermarks(&topic, partition).1);
        stored_bytes = ends.sum::<i64>() as u64 * RECORD_BYTES;
    }
    drop(client);
    cluster.kill(&[1]).unwrap();
    // Killed too, because it would delete its topic if it could.
    drop(load);
    println!("restart: kill -9 with {:.1} GB stored", stored_bytes as f64 / 1e9);

    let began = Instant::now();
    cluster.restart(1, &[]).unwrap();
    // The kernel may not have closed the last process's listener yet, and then resets what that takes.
    let mut socket = eventually("the broker answers", || Socket::answering(&address));
    eventually("a write is acknowledged", || socket.produce(&topic, &batch("back", None)).ok());
    println!("  a write with acks=all is acknowledged after {:.2?}", began.elapsed());
    socket.send_fetch(&topic, 0, WAIT_TIMEOUT);
    assert!(!socket.receive_fetch().unwrap().is_empty(), "the oldest records are there");
    println!("  the oldest offset is served after {:.2?}", began.elapsed());
}

/// Whether memory stays flat through `seconds` of all the load that acks allow.
fn flood(seconds: u64) {
    println!("flood: {FLOOD_PARTITIONS} partitions for {seconds} s");
    let mut cluster = start(BROKERS, &["log.retention.check.interval.ms=500"]);
    // Each of the 36 replicas keeps up to three segments of 64 MiB: 7 GB in all.
    let retention =
        "--topic-config segment.bytes=67108864 --topic-config retention.bytes=134217728";
    let mut load = flooding(&cluster, retention);
    let (began, duration) = (Instant::now(), Duration::from_secs(seconds));
    while let Some(left) = duration.checked_sub(began.elapsed()) {
        thread::sleep(left.min(SAMPLE_INTERVAL));
        cluster.check_alive().unwrap_or_else(|error| panic!("{error}"));
        load.assert_running();
        println!("  {:>4} s: {}", began.elapsed().as_secs(), memory(&cluster));
    }
    // A read-back would miss what retention took.
    kill_process(Pid::from_child(&load.child), Signal::INT).unwrap();
    println!("  {:.0} MB/s, not read back", load.finish().mb_per_s);
}

/// As fast as acks allow, until it is stopped.
fn flooding(cluster: &LocalCluster, flags: &str) -> Load {
    let flags = format!(
        "--rate max --partitions {FLOOD_PARTITIONS} --record-size {RECORD_BYTES} \
         --batch-size 1000000 --linger 5ms --duration 1h {flags}"
    );
    Load::start(cluster, &flags)
}

fn memory(cluster: &LocalCluster) -> String {
    let [now, peak] =
        ["VmRSS:", "VmHWM:"].map(|field| each_broker(cluster, |pid| status_mb(pid, field)));
    format!("RSS {now:.0?} MB, peak {peak:.0?} MB")
}

fn each_broker(cluster: &LocalCluster, figure: impl Fn(u32) -> f64) -> Vec<f64> {
    (1..=cluster.site().brokers).map(|node| figure(cluster.pid(node).unwrap())).collect()
}
