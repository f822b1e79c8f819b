//! Machines whose dates are wrong by more than the default retention of records and offsets.

use std::fs;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Message, Offset};
use stave_bench::{ClusterOptions, DataDirectory, LocalCluster};

use crate::harness::client::{Client, first_partition_at, numbered};
use crate::harness::command::scratch;
use crate::harness::{STAVE, until};
use crate::metrics::current;

const GROUP: &str = "readers";
const BY_BROKER: (&str, &str) = ("message.timestamp.type", "LogAppendTime");

/// Brokers under libfaketime, which leaves their monotonic clocks alone.
struct Misdated {
    client: Client,
    brokers: LocalCluster,
    /// The directory has a file for each broker, with how far its date is shifted.
    dates: DataDirectory,
}

impl Misdated {
    fn new(shifts: &[&str]) -> Self {
        let dates = scratch();
        std::os::unix::fs::symlink(STAVE, dates.path().join("stave")).unwrap();
        (1..).zip(shifts).for_each(|(node, by)| shift(&dates, node, by));
        let overrides = [
            "log.retention.check.interval.ms=100",
            "offsets.retention.check.interval.ms=100",
            "offsets.topic.num.partitions=1",
            "journal.bytes=4194304",
        ];
        let options = ClusterOptions {
            executable: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/end_to_end/misdated").into(),
            brokers: shifts.len(),
            data_parent: Some(dates.path().to_owned()),
            metrics: true,
            overrides: overrides.map(str::to_owned).into(),
            ..ClusterOptions::default()
        };
        let brokers = LocalCluster::start(&options).unwrap_or_else(|error| panic!("{error}"));
        Self { client: Client::new(&brokers.addresses().join(",")), brokers, dates }
    }

    fn restart(&mut self, node: usize, by: &str) {
        self.brokers.kill(&[node]).unwrap();
        shift(&self.dates, node, by);
        self.brokers.restart(node, &[]).unwrap();
        self.brokers.wait_until_ready().unwrap();
    }

    /// A topic with three records, of which the group has read two.
    fn fill(&self, replicas: &[i32], settings: &[(&str, &str)]) -> String {
        let topic = self.client.topic_on(&[replicas], settings);
        self.client.write(&topic, 0, &numbered("record ", 3), &[]);
        let offsets = first_partition_at(&topic, Offset::Offset(2));
        let consumer = self.client.consumer(&[("group.id", GROUP)]);
        until("the offset is committed", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
        topic
    }

    /// Waits until `node` has deleted records by their age. So retention works there, and has run.
    fn see_retention_run(&self, node: i32) {
        let topic = self.client.topic_on(&[&[node]], &[("retention.ms", "500"), BY_BROKER]);
        self.client.write(&topic, 0, &numbered("brief ", 1), &[]);
        until("a record expires", || self.client.watermarks(&topic, 0) == (1, 1));
    }

    #[track_caller]
    fn assert_kept(&self, topic: &str) {
        assert_eq!(self.client.watermarks(topic, 0), (0, 3));
        assert_eq!(self.client.committed(GROUP, topic, 1), [Some(2)]);
    }

    fn await_log(&self, node: usize, words: &str) {
        until(&format!("{node} logs {words:?}"), || self.brokers.log(node).contains(words));
    }
}

fn shift(dates: &DataDirectory, node: usize, by: &str) {
    let draft = dates.path().join("draft");
    fs::write(&draft, format!("{by}\n")).unwrap();
    fs::rename(draft, dates.path().join(format!("{node}.date"))).unwrap();
}

#[test]
fn one_date_of_three_deletes_nothing_and_all_three_do() {
    let mut cluster = Misdated::new(&["-8d", "+0", "+0"]);
    let dated_by_1 = cluster.fill(&[1, 2, 3], &[BY_BROKER]);
    let first = cluster.client.read(&dated_by_1, 0, 3).remove(0).timestamp().to_millis().unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    assert!(first.abs_diff(now) < 3_600_000, "a record was dated {first} at {now}");
    cluster.await_log(1, "behind the cluster's");
    cluster.see_retention_run(1);
    shift(&cluster.dates, 1, "+0");

    // Each node takes its turn, so the controller and the coordinator are among them.
    let topics = [1, 2, 3].map(|node| cluster.fill(&[node], &[]));
    for node in 1..=3 {
        cluster.restart(node, "+8d");
        cluster.await_log(node, "ahead of the cluster's");
        let skew = current(&cluster.brokers.metrics_address(node), "stave_clock_skew_seconds");
        assert_eq!((skew / 86_400.0).round(), 8.0);
        cluster.see_retention_run(node as i32);
        cluster.assert_kept(&topics[node - 1]);
        shift(&cluster.dates, node, "+0");
    }
    cluster.assert_kept(&dated_by_1);

    (1..=3).for_each(|node| shift(&cluster.dates, node, "+8d"));
    until("the records expire", || cluster.client.watermarks(&dated_by_1, 0) == (3, 3));
    until("the offset expires", || cluster.client.committed(GROUP, &dated_by_1, 1) == [None]);
}

#[test]
fn a_lone_node_whose_first_start_is_in_the_future_keeps_what_it_is_sent() {
    let node = Misdated::new(&["+8d"]);
    let topic = node.fill(&[1], &[]);
    node.see_retention_run(1);
    node.assert_kept(&topic);
}

#[test]
fn a_lone_node_ages_its_data_by_the_time_that_passes_whatever_its_date_does() {
    let mut node = Misdated::new(&["-8d"]);
    let early = node.client.topic_on(&[&[1]], &[BY_BROKER]);
    node.client.write(&early, 0, &numbered("early ", 1), &[]);
    shift(&node.dates, 1, "+0");
    node.await_log(1, "the date has jumped");

    let topic = node.fill(&[1], &[]);
    for (jump, start) in [("+8d", "+16d"), ("-8d", "-16d")] {
        shift(&node.dates, 1, jump);
        node.see_retention_run(1);
        node.restart(1, start);
        node.see_retention_run(1);
        node.assert_kept(&topic);
        assert_eq!(node.client.watermarks(&early, 0), (0, 1));
    }
}
