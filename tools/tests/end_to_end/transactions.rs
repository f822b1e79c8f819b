//! librdkafka's transactions: all or nothing across topics, with offsets, and fenced by a successor.

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, Producer};

use crate::harness::client::{Client, ProducerRecord, enqueue, first_partition_at, values};
use crate::harness::{Cluster, WAIT_TIMEOUT};

/// Opens a transaction, and waits until each topic has `value` in it.
fn begin(producer: &BaseProducer, topics: &[String], value: &str) {
    producer.begin_transaction().unwrap();
    for topic in topics {
        let record = ProducerRecord::to(topic).payload(value.as_bytes());
        enqueue(producer, record);
    }
    producer.flush(WAIT_TIMEOUT).unwrap();
}

fn read(client: &Client, topic: &str, isolation: &str) -> String {
    String::from_utf8(values(&client.read_to_end(topic, isolation)).join(&b' ')).unwrap()
}

#[test]
fn a_transaction_over_three_topics_is_read_whole_or_not_at_all() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topics = [1, 2, 3].map(|leader| client.topic_on(&[&[leader, leader % 3 + 1]], &[]));
    let producer = client.transactional(&topics[0]);
    begin(&producer, &topics, "first");
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    begin(&producer, &topics, "aborted");
    producer.abort_transaction(WAIT_TIMEOUT).unwrap();
    begin(&producer, &topics, "last");
    for topic in &topics {
        let consumer = client.consumer(&[("isolation.level", "read_committed")]);
        // Two records and their markers lie before the open transaction.
        assert_eq!(consumer.fetch_watermarks(topic, 0, WAIT_TIMEOUT).unwrap(), (0, 4));
    }
    producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    for topic in &topics {
        assert_eq!(read(&client, topic, "read_committed"), "first last");
        assert_eq!(read(&client, topic, "read_uncommitted"), "first aborted last");
    }
}

#[test]
fn offsets_in_a_transaction_share_its_fate() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topics = [client.topic(1, &[])];
    let (topic, producer) = (&topics[0], client.transactional(&topics[0]));
    let membership = client.consumer(&[("group.id", topic)]).group_metadata().unwrap();
    for (offset, commits, expected) in [(1, false, None), (2, true, Some(2)), (3, false, Some(2))] {
        begin(&producer, &topics, "output");
        let offsets = first_partition_at(topic, Offset::Offset(offset));
        producer.send_offsets_to_transaction(&offsets, &membership, WAIT_TIMEOUT).unwrap();
        match commits {
            true => producer.commit_transaction(WAIT_TIMEOUT).unwrap(),
            false => producer.abort_transaction(WAIT_TIMEOUT).unwrap(),
        }
        assert_eq!(client.committed(topic, topic, 1), [expected]);
    }
}

#[test]
fn a_successor_fences_a_producer_and_aborts_what_it_left_open() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topics = [client.topic(1, &[])];
    let zombie = client.transactional(&topics[0]);
    begin(&zombie, &topics, "zombie");
    let successor = client.transactional(&topics[0]);
    let refusal = zombie.commit_transaction(WAIT_TIMEOUT).unwrap_err();
    assert!(matches!(&refusal, KafkaError::Transaction(error) if error.is_fatal()), "{refusal}");
    begin(&successor, &topics, "successor");
    successor.commit_transaction(WAIT_TIMEOUT).unwrap();
    assert_eq!(read(&client, &topics[0], "read_committed"), "successor");
}
