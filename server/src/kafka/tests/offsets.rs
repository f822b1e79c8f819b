use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::broker::{Broker, EPOCH};
use super::client::{Client, batch, batch_at, versions};
use crate::kafka::wire::topic_name;

/// The error code and offset for each (partition, timestamp).
fn list(client: &mut Client, version: i16, topic: &str, asked: &[(i32, i64)]) -> Vec<(i16, i64)> {
    let partitions = asked.iter().map(|&(index, timestamp)| {
        ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(partitions.collect());
    let response = client.call(version, &ListOffsetsRequest::default().with_topics(vec![topic]));
    response.topics[0].partitions.iter().map(|one| (one.error_code, one.offset)).collect()
}

#[test]
fn each_special_timestamp_is_served_from_the_version_that_added_it() {
    let (_broker, mut client) = Broker::start_with_client();
    for timestamp_ms in [100, 300, 200] {
        client.write("own", 0, batch_at(timestamp_ms, b"a"));
    }
    for version in versions::<ListOffsetsRequest>() {
        for (timestamp, since, offset) in [
            (101, 1, 1),
            (301, 1, -1),
            (-1, 1, 3),
            (-2, 1, 0),
            (-3, 7, 1),
            (-4, 8, 0),
            (-5, 9, -1),
            (-6, 11, -1),
            (-7, i16::MAX, -1),
        ] {
            let expected = if version >= since { (0, offset) } else { (35, -1) };
            let found = list(&mut client, version, "own", &[(0, timestamp)]);
            assert_eq!(found, [expected], "{timestamp} in v{version}");
        }
    }
}

#[test]
fn repeated_unknown_and_foreign_partitions_are_refused_one_by_one() {
    let (_broker, mut client) = Broker::start_with_client();
    client.write("own", 1, batch(b"a"));
    let found = list(&mut client, 7, "own", &[(2, -1), (1, -1), (9, -1), (0, -1), (2, -2)]);
    assert_eq!(found, [(42, -1), (0, 1), (3, -1), (0, 0), (42, -1)]);
    assert_eq!(list(&mut client, 9, "away", &[(0, -1), (1, -5)]), [(6, -1), (6, -1)]);
}

#[test]
fn every_version_tells_where_an_epoch_ends() {
    let (_broker, mut client) = Broker::start_with_client();
    client.write("own", 0, batch(b"a"));
    let asked = [(0, EPOCH, EPOCH), (1, -1, EPOCH + 1), (2, EPOCH - 1, 0), (3, -1, -1), (9, -1, 0)];
    let partitions = asked.map(|(index, current, epoch)| {
        OffsetForLeaderPartition::default()
            .with_partition(index)
            .with_current_leader_epoch(current)
            .with_leader_epoch(epoch)
    });
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic_name("own"))
        .with_partitions(partitions.into());
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    for version in versions::<OffsetForLeaderEpochRequest>() {
        let response = client.call(version, &request);
        let ends = response.topics[0].partitions.iter();
        let ends: Vec<_> =
            ends.map(|end| (end.error_code, end.leader_epoch, end.end_offset)).collect();
        assert_eq!(ends, [(0, EPOCH, 1), (0, -1, -1), (74, -1, -1), (0, -1, -1), (3, -1, -1)]);
    }
}
