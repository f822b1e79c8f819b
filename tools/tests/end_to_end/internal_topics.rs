//! The coordinators' topics, when a client would make them expire and when they are corrupted.

use std::fs;

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer;
use rdkafka::{Offset, TopicPartitionList};
use stave_bench::ClusterOptions;

use crate::harness::{Cluster, WAIT_TIMEOUT, until};

const GROUP: &str = "readers";
/// A control record's key, and the start of its value.
const ABORT_MARKER: &[u8] = &[8, 0, 0, 0, 0, 12, 0, 0];
const COMMIT_MARKER: &[u8] = &[8, 0, 0, 0, 1, 12, 0, 0];

fn lone_broker() -> Cluster {
    let shape = ClusterOptions { brokers: 1, ..ClusterOptions::default() };
    let settings = ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];
    Cluster::shaped(shape, &settings)
}

fn offset(topic: &str, partition: i32, offset: i64, metadata: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    let mut entry = list.add_partition(topic, partition);
    entry.set_offset(Offset::Offset(offset)).unwrap();
    entry.set_metadata(metadata);
    list
}

/// Flips a bit where each segment first has `needle`, and says in how many.
fn rot(cluster: &Cluster, needle: &[u8]) -> usize {
    let files = fs::read_dir(cluster.data_directory(1).join("segments")).unwrap();
    let rotten = files.map(|entry| entry.unwrap().path()).filter_map(|path| {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(needle.len()).position(|window| window == needle)?;
        bytes[at] ^= 1;
        fs::write(path, bytes).ok()
    });
    rotten.count()
}

#[test]
fn a_client_cannot_create_an_internal_topic() {
    let cluster = lone_broker();
    let client = cluster.client();
    for name in ["__consumer_offsets", "__transaction_state"] {
        let refusal = client.create(&NewTopic::new(name, 1, TopicReplication::Fixed(1)));
        assert_eq!(refusal, Err(RDKafkaErrorCode::InvalidRequest));
    }
    assert_eq!(client.topic_names(), [""; 0]);
}

#[test]
fn coordinators_load_past_records_and_markers_that_have_no_intact_copy() {
    let mut cluster = lone_broker();
    let client = cluster.client();
    let topic = client.topic_on(&[&[1][..]; 4], &[]);
    let consumer = client.consumer(&[("group.id", GROUP)]);
    let plain = [(0, 1, "superseded"), (0, 2, ""), (1, 1, ""), (1, 2, "latest"), (2, 1, "")];
    for (partition, value, metadata) in plain {
        let offsets = offset(&topic, partition, value, metadata);
        until("the offset is committed", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
    }
    let (producer, membership) = (client.transactional("rotten-id"), consumer.group_metadata());
    for (partition, commits) in [(2, false), (3, true)] {
        producer.begin_transaction().unwrap();
        let (offsets, membership) = (offset(&topic, partition, 9, ""), membership.as_ref());
        producer.send_offsets_to_transaction(&offsets, membership.unwrap(), WAIT_TIMEOUT).unwrap();
        match commits {
            true => producer.commit_transaction(WAIT_TIMEOUT).unwrap(),
            false => producer.abort_transaction(WAIT_TIMEOUT).unwrap(),
        }
    }
    assert_eq!(client.committed(GROUP, &topic, 4), [2, 2, 1, 9].map(Some));
    drop((producer, consumer));

    // A start moves all that the journal has into segments.
    cluster.restart_and_wait(1);
    cluster.terminate(1).unwrap();
    for needle in [b"superseded", &b"latest"[..], b"rotten-id", ABORT_MARKER, COMMIT_MARKER] {
        assert_eq!(rot(&cluster, needle), 1, "{needle:?}");
    }
    cluster.restart_and_wait(1);

    let client = cluster.client();
    assert_eq!(client.committed(GROUP, &topic, 4), [2, 1, 1, 9].map(Some));
    client.transactional("rotten-id");
    for name in ["__consumer_offsets-0", "__transaction_state-0"] {
        assert!(cluster.log(1).contains(&format!("of {name}: loading the rest")));
    }
}
