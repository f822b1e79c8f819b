//! A cluster grows, rebalances and drains while it is written to.

use std::fs;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeLogDirsRequest};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;
use rustix::process::Signal;
use serde_json::Value;
use stave_bench::ClusterOptions;

use crate::harness::client::{Client, ProducerRecord, enqueue, first_partition_at, values};
use crate::harness::command::{Exit, Job, stave, succeeded};
use crate::harness::wire::Socket;
use crate::harness::writer::Writer;
use crate::harness::{Cluster, WAIT_TIMEOUT, until};

/// No test waits long enough for [`bulk`] to get through this.
const CRAWL: &str = "--throttle 100B";
const SMALL_BATCHES: &[(&str, &str)] = &[("batch.size", "10000")];

fn bulk() -> Vec<Vec<u8>> {
    (0..400).map(|number| format!("{number:1000}").into_bytes()).collect()
}

fn start(cluster: &Cluster, line: &str) -> Job {
    Job::start(&mut stave(&format!("{line} --bootstrap-server {}", cluster.bootstrap())))
}

fn attempt(cluster: &Cluster, line: &str) -> Exit {
    start(cluster, line).finish()
}

#[track_caller]
fn json(cluster: &Cluster, line: &str) -> Value {
    let printed = succeeded(attempt(cluster, &format!("{line} --json")));
    serde_json::from_str(&printed).unwrap()
}

#[track_caller]
fn moves(cluster: &Cluster, line: &str) -> Vec<Value> {
    json(cluster, line)["moves"].as_array().unwrap().clone()
}

/// Starts a command at a crawl, and kills it once `topic` is moving.
fn interrupt(cluster: &Cluster, line: &str, topic: &str) {
    let job = start(cluster, &format!("{line} {CRAWL}"));
    let is_moving = || moves(cluster, "cluster moves").iter().any(|one| one["topic"] == topic);
    until("a move is under way", is_moving);
    // SIGINT does the same, unless the tests have inherited a shell's order to ignore it.
    assert_eq!(job.end_with(Signal::TERM).code, None);
}

fn each_broker_has(cluster: &Cluster, what: &str, count: RangeInclusive<u64>) -> bool {
    let described = json(cluster, "cluster describe");
    let brokers = described["brokers"].as_array().unwrap();
    brokers.len() == 4 && brokers.iter().all(|one| count.contains(&one[what].as_u64().unwrap()))
}

fn segments(cluster: &Cluster, node: usize) -> usize {
    fs::read_dir(cluster.data_directory(node).join("segments")).unwrap().count()
}

/// The throttle's settings that a broker has, for itself and for `topic`.
fn throttles(cluster: &Cluster, node: usize, topic: &str) -> usize {
    let resources = [(2, topic.to_owned()), (4, node.to_string())].map(|(kind, name)| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configuration_keys(None)
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.into());
    let results = Socket::connect(&cluster.address(node)).call(&request, 4).results;
    let settings = results.iter().flat_map(|result| &result.configs);
    // Sources 1 and 2 are a topic's own settings, and a running broker's.
    settings.filter(|one| one.name.contains(".throttled.") && one.config_source <= 2).count()
}

/// Commits a record and a group's offset in one transaction, so both coordinators have state.
fn transact(client: &Client, topic: &str, value: &str, offset: i64) {
    let (producer, consumer) = (client.transactional("t"), client.consumer(&[("group.id", "g")]));
    producer.begin_transaction().unwrap();
    enqueue(&producer, ProducerRecord::to(topic).payload(value.as_bytes()));
    let offsets = first_partition_at(topic, Offset::Offset(offset));
    let group = consumer.group_metadata().unwrap();
    producer.send_offsets_to_transaction(&offsets, &group, WAIT_TIMEOUT).unwrap();
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
}

#[test]
fn a_cluster_grows_rebalances_and_drains_under_load_and_loses_nothing() {
    let shape = ClusterOptions { brokers: 4, non_voters: 1, ..ClusterOptions::default() };
    let mut cluster = Cluster::shaped(shape, &["num.shards=2"]);
    cluster.terminate(4).unwrap();
    until("broker 4 is forgotten", || {
        attempt(&cluster, "cluster unregister --id 4").code == Some(0)
    });
    fs::remove_dir_all(cluster.data_directory(4)).unwrap();

    let client = cluster.client();
    let [steady, large, orders] = [4, 4, 1].map(|partitions| client.topic(partitions, &[]));
    (0..4).for_each(|partition| client.write(&large, partition, &bulk(), SMALL_BATCHES));
    transact(&client, &orders, "before", 7);
    let writer = Writer::start(&cluster.bootstrap(), &steady, 4, &[("enable.idempotence", "true")]);
    attempt(&cluster, "cluster drain 2").assert_refused("too few brokers would remain");

    cluster.restart_and_wait(4);
    assert!(!moves(&cluster, "cluster rebalance --dry-run").is_empty());
    assert_eq!(attempt(&cluster, "cluster moves").stdout, "Nothing is moving.\n");
    interrupt(&cluster, "cluster rebalance", &large);
    writer.await_progress();
    until("the throttle shows", || throttles(&cluster, 4, &large) == 4);
    let resumed = moves(&cluster, "cluster rebalance --throttle 10MB");
    assert!(resumed.iter().any(|one| one["topic"] == *large && one["running"] == true));
    until("the throttle is lifted", || throttles(&cluster, 4, &large) == 0);
    // Six partitions of each internal topic come on top of these nine.
    until("replicas are even", || each_broker_has(&cluster, "replicas", 15..=16));
    assert!(moves(&cluster, "cluster rebalance --dry-run").is_empty());
    until("leaders are even", || {
        // On a busy machine, a preferred leader may have been out of sync for its election.
        each_broker_has(&cluster, "leaders", 5..=6) || {
            attempt(&cluster, "cluster elect");
            false
        }
    });

    writer.await_progress();
    assert!(moves(&cluster, "cluster drain 2 --throttle 10MB").len() >= 15);
    until("the drained broker has no logs", || segments(&cluster, 2) == 0);
    cluster.terminate(2).unwrap();
    writer.await_progress();

    let (written, client) = (writer.finish(), cluster.client());
    for (partition, steady_values) in (0..).zip(written) {
        client.assert_holds(&steady, partition, &steady_values);
        client.assert_holds(&large, partition, &bulk());
    }
    assert_eq!(client.committed("g", &orders, 1), [Some(7)]);
    transact(&client, &orders, "after", 8);
    assert_eq!(client.committed("g", &orders, 1), [Some(8)]);
    until("both transactions show", || {
        values(&client.read_to_end(&orders, "read_committed")) == [&b"before"[..], b"after"]
    });
    assert_eq!(segments(&cluster, 2), 0);
}

#[test]
fn a_replica_goes_while_its_broker_is_down_and_can_be_added_cancelled_and_added_again() {
    let mut cluster = Cluster::new(&[]);
    let client = cluster.client();
    let topic = client.topic_on(&[&[1, 2, 3]], &[]);
    client.write(&topic, 0, &bulk(), SMALL_BATCHES);
    let replicate =
        |factor| format!("topic replicate --topic {topic} --replication-factor {factor}");
    attempt(&cluster, &replicate(4)).assert_refused("4 replicas");
    attempt(&cluster, "cluster drain 9").assert_refused("none such");

    cluster.kill(&[3]).unwrap();
    for node in [1, 2] {
        let mut socket = Socket::connect(&cluster.address(node));
        until("broker 3 is fenced", || socket.states(&topic)[0].isr == [1, 2]);
    }
    attempt(&cluster, "cluster rebalance").assert_refused("broker 3 has replicas, and is down");
    assert_eq!(moves(&cluster, &replicate(2))[0]["to"], serde_json::json!([1, 2]));
    cluster.restart_and_wait(3);
    until("the old copy is deleted", || segments(&cluster, 3) == 0);

    interrupt(&cluster, &replicate(3), &topic);
    let everything = DescribeLogDirsRequest::default().with_topics(None);
    let mut socket = Socket::connect(&cluster.address(3));
    let mut describe = || socket.call(&everything, 4).results.remove(0);
    until("the new replica lacks most records", || {
        describe().topics.first().is_some_and(|one| one.partitions[0].offset_lag > 300)
    });
    let directory = describe();
    assert_eq!(directory.log_dir.as_str(), cluster.data_directory(3).to_str().unwrap());
    assert!(0 < directory.usable_bytes && directory.usable_bytes < directory.total_bytes);
    assert_eq!(moves(&cluster, "cluster moves --cancel").len(), 1);
    until("the partial copy is deleted", || {
        describe().topics.is_empty() && segments(&cluster, 3) == 0
    });

    assert_eq!(moves(&cluster, &replicate(3)).len(), 1);
    let topic_on_three = || Socket::connect(&cluster.address(3)).states(&topic).remove(0);
    until("broker 3 is in sync", || topic_on_three().isr == [1, 2, 3]);
    assert!(describe().topics[0].partitions[0].partition_size > 400_000);
}
