//! Creating a topic, its retention, and deleting it.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use crate::harness::client::{Client, ProducerRecord, fresh_name, numbered, values};
use crate::harness::wire::now_ms;
use crate::harness::{Cluster, eventually, until};

const MIB: &str = "1048576";
const SMALL_BATCHES: (&str, &str) = ("batch.size", "100000");

#[test]
fn a_new_topics_leaders_are_spread_over_the_brokers() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let states = client.await_full_isr(&client.topic(6, &[]));
    let mut leaders: Vec<_> = states.iter().map(|state| state.leader).collect();
    leaders.sort_unstable();
    assert_eq!(leaders, [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_bad_topic_is_refused_with_kafkas_code() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (taken, free) = (client.topic(1, &[]), fresh_name());
    let topic = |name, replicas| NewTopic::new(name, 1, TopicReplication::Fixed(replicas));
    let cases = [
        (topic(&taken, 1), RDKafkaErrorCode::TopicAlreadyExists),
        (topic("../escape", 1), RDKafkaErrorCode::InvalidTopic),
        (topic(&free, 4), RDKafkaErrorCode::InvalidReplicationFactor),
        (topic(&free, 1).set("retention.ms", "soon"), RDKafkaErrorCode::InvalidConfig),
    ];
    for (topic, code) in cases {
        assert_eq!(client.create(&topic), Err(code));
    }
    assert_eq!(client.delete(&free), Err(RDKafkaErrorCode::UnknownTopicOrPartition));
}

#[test]
fn a_deleted_topic_is_gone_and_its_name_starts_afresh() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, &[]);
    client.write(&topic, 0, &numbered("old topic ", 10), &[]);
    client.delete(&topic).unwrap();
    for address in cluster.addresses() {
        let client = Client::new(&address);
        until("the topic is gone", || !client.topic_names().contains(&topic));
    }

    let (client, sent) = (cluster.client(), numbered("new topic ", 2));
    client.create(&NewTopic::new(&topic, 1, TopicReplication::Fixed(3))).unwrap();
    client.await_full_isr(&topic);
    client.write(&topic, 0, &sent, &[]);
    client.assert_holds(&topic, 0, &sent);
}

#[test]
fn writing_to_an_unknown_topic_creates_it_with_three_replicas() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, sent) = (fresh_name(), numbered("record ", 3));
    client.write(&topic, 0, &sent, &[]);
    assert_eq!(client.await_full_isr(&topic)[0].replicas.len(), 3);
    client.assert_holds(&topic, 0, &sent);
}

#[test]
fn size_retention_drops_the_oldest_segments_and_keeps_the_limit() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, &[("segment.bytes", MIB), ("retention.bytes", "2097152")]);
    let sent = numbered(&"x".repeat(1000), 8000);
    client.write(&topic, 0, &sent, &[SMALL_BATCHES]);
    // Less than the limit and one segment stays, and a record is over 1,000 bytes.
    until("old segments go", || client.watermarks(&topic, 0).0 > 8000 - 3200);
    let kept = values(&client.read(&topic, 0, sent.len()));
    assert!(kept.len() >= 2000 && sent.ends_with(&kept), "{} records are left", kept.len());
}

#[test]
fn time_retention_drops_old_segments_and_keeps_every_recent_record() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, &[("segment.bytes", MIB), ("retention.ms", "3600000")]);
    let (sent, two_hours_ago_ms) = (numbered(&"x".repeat(1000), 5000), now_ms() - 7_200_000);
    let dated = sent.iter().enumerate().map(|(index, value)| {
        let time_ms = if index < 3000 { two_hours_ago_ms } else { now_ms() };
        ProducerRecord::to(&topic).payload(value).timestamp(time_ms)
    });
    let outcomes = client.send(dated, &[("enable.idempotence", "true"), SMALL_BATCHES]);
    assert!(outcomes.iter().all(Result::is_ok));
    // Only the segment that also holds recent records may keep old ones.
    let start = eventually("old segments go", || {
        Some(client.watermarks(&topic, 0).0).filter(|&start| start > 3000 - 1100)
    });
    let kept = values(&client.read(&topic, 0, sent.len()));
    assert!(kept.len() >= 2000 && sent.ends_with(&kept), "the log starts at {start}");
}
