//! Whether a broker's costs follow the work that it is given, and not what it already holds.
//!
//! Name scenarios from [`SCENARIOS`], each with a size if its own will not do, or none for all:
//! `cargo bench --bench costs -- keys 30000000`. `STAVE_BINARY` names the broker to measure.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/end_to_end/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod rig;

use std::time::{Duration, Instant};
use std::{fs, thread};

use bytes::Bytes;
use harness::client::{Client, ClientSettings};
use harness::wire::{Socket, batch, frame, now_ms};
use harness::{WAIT_TIMEOUT, eventually};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::{Encodable, Request};
use rdkafka::admin::{NewTopic, TopicReplication};
use rig::{Scenario, cpu_seconds, start, status_mb};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use stave_bench::LocalCluster;
use stave_protocol::batch::{Builder, Sequence};

const SCENARIOS: [Scenario; 5] = [
    ("producers", producers, 1_000_000),
    ("keys", keys, 3_000_000),
    ("changes", changes, 100_000),
    ("segments", segments, 50_000),
    ("requests", requests, 3),
];

const PRODUCE_VERSION: i16 = 8;

fn main() {
    rig::run_scenarios(&SCENARIOS);
}

/// What writes to one topic cost, before and after `count` producer entries are made in another.
fn producers(count: u64) {
    const PARTITIONS: i32 = 20;
    let cluster = start(1, &["num.shards=1"]);
    let (mut socket, pid) = (create(&cluster, "busy", 1, &[]), cluster.pid(1).unwrap());
    let value = batch(&"x".repeat(16_000), None);
    let write = |socket: &mut Socket| {
        let before = written_mb(pid);
        let timed = |_| time(|| _ = socket.produce("busy", &value).unwrap());
        let slowest = (0..3000).map(timed).max().unwrap();
        thread::sleep(Duration::from_secs(2));
        format!("{:.0} MB written, the slowest in {slowest:.1?}", written_mb(pid) - before)
    };
    println!("producers: 48 MB of writes\n  at first: {}", write(&mut socket));
    let before_mb = status_mb(pid, "VmRSS:");
    create(&cluster, "old", PARTITIONS, &[]);
    let requests = (0..count as i64 / i64::from(PARTITIONS)).map(|producer_id| {
        let batch = batch("x", Some(Sequence { producer_id, producer_epoch: 0, first: 0 }));
        produce("old", (0..PARTITIONS).map(|index| (index, batch.clone())))
    });
    pipeline(&mut socket, requests, 100);
    write(&mut socket);
    println!("  after {count} entries: {}", write(&mut socket));
    let [now_mb, peak_mb] = ["VmRSS:", "VmHWM:"].map(|field| status_mb(pid, field));
    println!("  RSS rose from {before_mb:.0} to {now_mb:.0} MB, with a peak of {peak_mb:.0} MB");
}

/// What it costs to compact a log of `count` different keys once.
fn keys(count: u64) {
    let mut cluster = start(1, &["num.shards=1", "log.cleaner.enable=false"]);
    let settings = [("cleanup.policy", "compact"), ("segment.bytes", "8388608")];
    let (mut socket, mut log_bytes) = (create(&cluster, "table", 1, &settings), 0);
    let requests = (0..count).step_by(10_000).map(|first| {
        let (mut builder, timestamp_ms) = (Builder::default(), now_ms());
        for key in first..count.min(first + 10_000) {
            builder.push(timestamp_ms, Some(key.to_string().as_bytes()), Some(&[b'v'; 30]));
        }
        let batch = builder.finish(None);
        log_bytes += batch.len();
        produce("table", [(0, batch)])
    });
    pipeline(&mut socket, requests, 4);
    cluster.terminate(1).unwrap();
    cluster.restart(1, &["log.cleaner.enable=true", "log.cleaner.backoff.ms=100"]).unwrap();
    cluster.wait_until_ready().unwrap();

    let (pid, began) = (cluster.pid(1).unwrap(), Instant::now());
    let (mut cpu, mut took) = (cpu_seconds(pid), Duration::ZERO);
    // An idle broker takes far less than a tenth of a CPU.
    while began.elapsed() < took + Duration::from_secs(3) {
        thread::sleep(Duration::from_millis(200));
        if cpu_seconds(pid) - std::mem::replace(&mut cpu, cpu_seconds(pid)) > 0.02 {
            took = began.elapsed();
        }
    }
    let (log_mb, written_mb) = (log_bytes as f64 / 1e6, written_mb(pid));
    println!("keys: {count} in {log_mb:.0} MB are compacted in {took:.1?}");
    println!("  {written_mb:.0} MB written, peak RSS {:.0} MB", status_mb(pid, "VmHWM:"));
}

/// What a change to one partition's state costs, among 1,000 partitions and among `count`.
///
/// It reorders the replicas, which takes the same path as an ISR change from the controller on.
fn changes(count: u64) {
    const CHANGES: u32 = 1000;
    for count in [1000, count as i32] {
        let cluster = start(2, &[]);
        let many = NewTopic::new("many", count, TopicReplication::Fixed(2));
        Client::new(&cluster.address(1)).create(&many).unwrap();
        let mut socket = Socket::connect(&cluster.address(1));
        thread::sleep(Duration::from_secs(5));
        let cpu = || [1, 2].map(|node| cpu_seconds(cluster.pid(node).unwrap())).iter().sum::<f64>();
        let (before, began) = (cpu(), Instant::now());
        let mut times = Vec::from_iter((0..CHANGES).map(|turn| {
            let replicas = [1 + turn as i32 % 2, 2 - turn as i32 % 2].map(Into::into).into();
            let partition = ReassignablePartition::default().with_replicas(Some(replicas));
            let topic = ReassignableTopic::default()
                .with_name(name("many"))
                .with_partitions(vec![partition]);
            let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
            time(|| assert_eq!(socket.call(&request, 0).responses[0].partitions[0].error_code, 0))
        }));
        let busy = cpu();
        thread::sleep(began.elapsed());
        let each_us = 1e6 * ((busy - before) - (cpu() - busy)) / f64::from(CHANGES);
        let median = median(&mut times);
        println!(
            "changes: among {count} partitions, {median:.2?} and {each_us:.0} us of CPU above idle"
        );
    }
}

/// How soon a broker serves again, when it is killed just after it has begun `count` segments.
fn segments(count: u64) {
    let mut cluster = start(1, &[]);
    let (mut socket, first) = (create(&cluster, "many", count as i32, &[]), batch("first", None));
    let indexes = Vec::from_iter(0..count as i32);
    let to_each = |some: &[i32]| produce("many", some.iter().map(|&index| (index, first.clone())));
    pipeline(&mut socket, indexes.chunks(1000).map(to_each), 1);
    cluster.kill(&[1]).unwrap();
    let took = time(|| {
        cluster.restart(1, &[]).unwrap();
        let mut socket =
            eventually("the broker answers", || Socket::answering(&cluster.address(1)));
        eventually("a write is acknowledged", || socket.produce("many", &first).ok());
    });
    println!("segments: after {count}, a write is acknowledged {took:.2?} from the start");
}

/// One shard on a CPU of its own, with one 100-byte record in each request, for `seconds`.
fn requests(seconds: u64) {
    const BURST: usize = 250;
    let allowed = sched_getaffinity(None).unwrap();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mut move_to_next_cpu = || {
        let mut only = CpuSet::new();
        only.set(cpus.next().expect("this needs two CPUs"));
        sched_setaffinity(None, &only).unwrap();
    };
    move_to_next_cpu();
    let cluster = start(1, &[]);
    move_to_next_cpu();
    let mut socket = create(&cluster, "small", 1, &[]);
    let request = produce("small", [(0, batch(&"x".repeat(100), None))]);
    let (mut times, mut answer_bytes) = (Vec::new(), 0);
    for _ in 0..1000 {
        thread::sleep(Duration::from_millis(2));
        times.push(time(|| {
            socket.send_bytes(&request);
            answer_bytes = 8 + socket.receive_bytes().unwrap().len();
        }));
    }
    let (burst, mut answers) = (request.repeat(BURST), vec![0; BURST * answer_bytes]);
    socket.send_bytes(&burst.repeat(3));
    let began = Instant::now();
    while began.elapsed().as_secs() < seconds {
        socket.send_bytes(&burst);
        socket.read(&mut answers).unwrap();
    }
    let written = Client::new(&cluster.address(1)).watermarks("small", 0).1 - 1001;
    println!(
        "requests: {} a second; one at a time, p50 {:.0?}",
        written / seconds as i64,
        median(&mut times)
    );
    sched_setaffinity(None, &allowed).unwrap();
}

/// Creates a topic on a lone broker, and connects once that takes writes.
fn create(
    cluster: &LocalCluster,
    topic: &str,
    partitions: i32,
    settings: ClientSettings<'_>,
) -> Socket {
    let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
    new.config = settings.to_vec();
    Client::new(&cluster.address(1)).create(&new).unwrap();
    let (mut socket, mut builder) = (Socket::connect(&cluster.address(1)), Builder::default());
    builder.push(now_ms(), Some(b"first"), Some(b"first"));
    socket.produce(topic, &builder.finish(None)).unwrap();
    socket
}

fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

/// The frame of a request with acks=all.
fn produce(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> Vec<u8> {
    let data = |(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    };
    let partitions = batches.into_iter().map(data).collect();
    let topic = TopicProduceData::default().with_name(name(topic)).with_partition_data(partitions);
    let request =
        ProduceRequest::default().with_acks(-1).with_timeout_ms(WAIT_TIMEOUT.as_millis() as i32);
    let mut body = Vec::new();
    request.with_topic_data(vec![topic]).encode(&mut body, PRODUCE_VERSION).unwrap();
    frame(ProduceRequest::KEY, PRODUCE_VERSION, &body)
}

/// Sends requests with `depth` in flight, and checks that every batch is acknowledged.
fn pipeline(socket: &mut Socket, requests: impl Iterator<Item = Vec<u8>>, depth: usize) {
    let check = |socket: &mut Socket| {
        let topic = socket.receive::<ProduceRequest>(PRODUCE_VERSION).responses.remove(0);
        assert!(topic.partition_responses.iter().all(|partition| partition.error_code == 0));
    };
    let mut in_flight = 0;
    for request in requests {
        if in_flight == depth {
            check(socket);
        }
        socket.send_bytes(&request);
        in_flight = depth.min(in_flight + 1);
    }
    (0..in_flight).for_each(|_| check(socket));
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn median(times: &mut [Duration]) -> Duration {
    *times.select_nth_unstable(times.len() / 2).1
}

/// What a process has sent to the disk.
fn written_mb(pid: u32) -> f64 {
    let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    let bytes = io.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap();
    bytes.parse::<f64>().unwrap() / 1e6
}
