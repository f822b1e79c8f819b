//! Changes to a running cluster, made through librdkafka.

use futures::executor::block_on;
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::protocol::StrBytes;
use rdkafka::Offset;
use rdkafka::admin::{AlterConfig, ConfigSource, NewPartitions, ResourceSpecifier};

use crate::harness::client::{
    Client, ProducerRecord, first_partition_at, numbered, patient, values,
};
use crate::harness::wire::Socket;
use crate::harness::{Cluster, until};

fn alter(client: &Client, resource: ResourceSpecifier<'_>, name: &str, value: &str) {
    let change = AlterConfig::new(resource).set(name, value);
    block_on(client.admin.alter_configs([&change], &patient())).unwrap().remove(0).unwrap();
}

#[test]
fn a_topic_gets_more_partitions_and_a_retention_that_takes_effect() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, &[]);
    let more = NewPartitions::new(&topic, 3);
    block_on(client.admin.create_partitions([&more], &patient())).unwrap().remove(0).unwrap();
    for address in cluster.addresses() {
        until("every broker knows of them", || Socket::connect(&address).states(&topic).len() == 3);
    }
    // The first client has the old number of partitions in its cache.
    let client = cluster.client();
    client.write(&topic, 2, &numbered("record ", 5), &[]);
    assert_eq!(client.watermarks(&topic, 2), (0, 5));

    alter(&client, ResourceSpecifier::Topic(&topic), "retention.ms", "1");
    until("the records expire", || client.watermarks(&topic, 2) == (5, 5));
    until("the setting shows", || {
        let described = block_on(
            client.admin.describe_configs([&ResourceSpecifier::Topic(&topic)], &patient()),
        );
        let described = described.unwrap().remove(0).unwrap();
        described.get("retention.ms").is_some_and(|entry| {
            entry.value.as_deref() == Some("1") && entry.source == ConfigSource::DynamicTopic
        })
    });
}

#[test]
fn a_deletion_inside_a_batch_and_a_brokers_default_outlast_the_death_of_every_broker() {
    let mut cluster = Cluster::new(&["num.shards=2"]);
    let client = cluster.client();
    let (topic, sent) = (client.topic(1, &[]), numbered("record ", 10));
    client.write(&topic, 0, &sent, &[("linger.ms", "1000"), ("batch.num.messages", "10")]);
    let before = first_partition_at(&topic, Offset::Offset(4));
    until("the deletion is acknowledged", || {
        let starts = block_on(client.admin.delete_records(&before, &patient()));
        starts.is_ok_and(|starts| starts.elements()[0].offset() == Offset::Offset(4))
    });
    let alone = client.topic_on(&[&[2]], &[]);
    alter(&client, ResourceSpecifier::Broker(2), "message.max.bytes", "500");
    let is_refused = |client: &Client| {
        let outcomes = client.send([ProducerRecord::to(&alone).payload(&[0; 1000][..])], &[]);
        outcomes[0].as_ref().is_err_and(|error| error.to_string().contains("too large"))
    };
    until("a large record is refused", || is_refused(&client));

    cluster.crash_and_restart();
    cluster.wait_until_ready().unwrap();
    let client = cluster.client();
    assert_eq!(client.watermarks(&topic, 0), (4, 10));
    assert_eq!(values(&client.read(&topic, 0, 10)), sent[4..]);
    assert!(is_refused(&client));
}

#[test]
fn every_broker_describes_the_quorum_in_every_version() {
    let cluster = Cluster::shared();
    let topic = TopicData::default()
        .with_topic_name(StrBytes::from_static_str("__cluster_metadata").into())
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    for (address, version) in cluster.addresses().iter().zip(0..) {
        until("every voter is heard and has the whole log", || {
            let response = Socket::connect(address).call(&request, version);
            response.topics.iter().flat_map(|topic| &topic.partitions).any(|log| {
                let voters = log.current_voters.iter().filter(|voter| {
                    voter.log_end_offset >= log.high_watermark.max(1)
                        && (version == 0 || voter.last_caught_up_timestamp > 0)
                });
                voters.map(|voter| voter.replica_id.0).eq(1..=3) && log.leader_id.0 > 0
            })
        });
    }
}
