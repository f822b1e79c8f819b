//! Names that nothing can have, and text that is not UTF-8. The codes are those that Kafka gives.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

use super::broker::Broker;
use super::client::{batch, produce, versions};
use crate::kafka::wire::{text, topic_name};

const INVALID_TOPIC: i16 = 17;
const INVALID_GROUP: i16 = 24;
const TOPIC: i8 = 2;

fn metadata(name: &str) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

#[test]
fn an_illegal_topic_name_is_invalid_where_kafka_looks_and_unknown_elsewhere() {
    let (_broker, mut client) = Broker::start_with_client();
    for name in ["no spaces", "", ".", "..", "é", &"x".repeat(250), "missing"] {
        let expected = if name == "missing" { 3 } else { INVALID_TOPIC };
        let request = metadata(name).with_allow_auto_topic_creation(name != "missing");
        assert_eq!(client.call(12, &request).topics[0].error_code, expected, "{name}");
        let request = request.with_allow_auto_topic_creation(false);
        assert_eq!(client.call(12, &request).topics[0].error_code, expected, "{name}");

        let topic = describe_topic_partitions_request::TopicRequest::default();
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![topic.with_name(topic_name(name))]);
        assert_eq!(client.call(0, &request).topics[0].error_code, expected, "{name}");

        let topic = describe_producers_request::TopicRequest::default().with_name(topic_name(name));
        let request = DescribeProducersRequest::default()
            .with_topics(vec![topic.with_partition_indexes(vec![0])]);
        assert_eq!(client.call(0, &request).topics[0].partitions[0].error_code, expected, "{name}");

        let resource = describe_configs_request::DescribeConfigsResource::default();
        let request = DescribeConfigsRequest::default().with_resources(vec![
            resource.with_resource_type(TOPIC).with_resource_name(text(name)),
        ]);
        assert_eq!(client.call(4, &request).results[0].error_code, expected, "{name}");

        let resource = incremental_alter_configs_request::AlterConfigsResource::default();
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![
            resource.with_resource_type(TOPIC).with_resource_name(text(name)),
        ]);
        let expected = if name.is_empty() { Code::InvalidRequest.code() } else { expected };
        assert_eq!(client.call(1, &request).responses[0].error_code, expected, "{name}");

        assert_eq!(client.produce(9, &produce(-1, name, [(0, batch(b""))]))[0].error_code, 3);
    }
}

#[test]
fn no_client_creates_a_topic_with_the_name_of_the_metadata_log() {
    let ((_broker, mut client), name) = (Broker::start_with_client(), "__cluster_metadata");
    let topic = create_topics_request::CreatableTopic::default().with_name(topic_name(name));
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    assert_eq!(client.call(7, &request).topics[0].error_code, Code::InvalidRequest.code());
    assert_eq!(client.call(12, &metadata(name)).topics[0].error_code, 3);
}

#[test]
fn an_empty_group_id_is_invalid_except_for_plain_offsets_and_their_administration() {
    let (_broker, mut client) = Broker::start_with_client();
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId::default()]);
    let topic = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default()
        .with_name(topic_name("own"))
        .with_partitions(vec![Default::default()]);
    let commit = TxnOffsetCommitRequest::default().with_topics(vec![topic]);
    let codes = [
        client.call(9, &JoinGroupRequest::default()).error_code,
        client.call(5, &SyncGroupRequest::default()).error_code,
        client.call(4, &HeartbeatRequest::default()).error_code,
        client.call(5, &LeaveGroupRequest::default()).error_code,
        client.call(0, &OffsetDeleteRequest::default()).error_code,
        client.call(1, &describe).groups[0].error_code,
        client.call(5, &commit).topics[0].partitions[0].error_code,
    ];
    assert_eq!(codes, [INVALID_GROUP; 7]);

    let describe = DescribeGroupsRequest::default().with_groups(vec![GroupId::default()]);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![GroupId::default()]);
    let codes = [
        client.call(7, &OffsetFetchRequest::default()).error_code,
        client.call(5, &describe).groups[0].error_code,
        client.call(2, &delete).results[0].error_code,
    ];
    assert_eq!(codes, [Code::NotCoordinator.code(); 3]);
}

#[test]
fn text_that_is_not_utf8_is_read_with_replacement_characters() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<MetadataRequest>() {
        let mut frame = [&[0, 3, 0, version as u8][..], b"\0\0\0\x03\0\x01\xff"].concat();
        frame.extend((version >= 9).then_some(0));
        metadata("caf?").encode(&mut frame, version).unwrap();
        *frame.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xe9;
        client.send_frame(&frame);
        let topic = client.receive::<MetadataRequest>(version).topics.remove(0);
        assert_eq!(topic.name, Some(topic_name("caf\u{fffd}")));
        assert_eq!(topic.error_code, INVALID_TOPIC);
    }
}
