//! The cases of the APIs that name topics.

use kafka_protocol::messages::*;

use super::Operation::*;
use super::ResourceType::{Cluster, Group, Topic};
use super::{CLUSTER, Case, case, topic_id};
use crate::kafka::tests::client::{batch, produce};
use crate::kafka::tests::fetch::fetch;
use crate::kafka::wire::{text, topic_name};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const GROUP: i8 = 32;

pub(super) fn metadata(name: &str) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

pub(super) fn metadata_by_id(name: &str) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(None);
    MetadataRequest::default().with_topics(Some(vec![topic.with_topic_id(topic_id(name).0)]))
}

pub(super) fn create(name: &str) -> CreateTopicsRequest {
    let topic = create_topics_request::CreatableTopic::default().with_name(topic_name(name));
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub(super) fn delete(version: i16, name: &str) -> DeleteTopicsRequest {
    let (request, name) = (DeleteTopicsRequest::default(), topic_name(name));
    if version < 6 {
        return request.with_topic_names(vec![name]);
    }
    request
        .with_topics(vec![delete_topics_request::DeleteTopicState::default().with_name(Some(name))])
}

pub(super) fn cases() -> Vec<Case> {
    [records(), descriptions(), changes(), settings()].into_iter().flatten().collect()
}

fn records() -> Vec<Case> {
    let own = || topic_name("own");
    let list_offsets = move |_| {
        let partition = list_offsets_request::ListOffsetsPartition::default().with_timestamp(-2);
        let topic = list_offsets_request::ListOffsetsTopic::default().with_name(own());
        ListOffsetsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
    };
    let epochs = move |_| {
        let topic =
            offset_for_leader_epoch_request::OffsetForLeaderTopic::default().with_topic(own());
        OffsetForLeaderEpochRequest::default()
            .with_topics(vec![topic.with_partitions(vec![Default::default()])])
    };
    let producers = move |_| {
        let topic = describe_producers_request::TopicRequest::default().with_name(own());
        DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(vec![0])])
    };
    let delete_records = move |_| {
        let partition = delete_records_request::DeleteRecordsPartition::default().with_offset(1);
        let topic = delete_records_request::DeleteRecordsTopic::default().with_name(own());
        DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
    };
    vec![
        case(
            &[(Write, Topic, "own")],
            |_| produce(-1, "own", [(0, batch(b"new"))]),
            |it| vec![it.responses[0].partition_responses[0].error_code],
        )
        .by_id_since(13),
        case(
            &[(Read, Topic, "own")],
            |_| fetch("own", [(0, 2)]).with_max_wait_ms(0),
            |it| vec![it.responses[0].partitions[0].error_code],
        )
        .by_id_since(13),
        case(&[(Describe, Topic, "own")], list_offsets, |it| {
            vec![it.topics[0].partitions[0].error_code]
        }),
        case(&[(Describe, Topic, "own")], epochs, |it| vec![it.topics[0].partitions[0].error_code]),
        case(&[(Read, Topic, "own")], producers, |it| vec![it.topics[0].partitions[0].error_code]),
        case(&[(Delete, Topic, "own")], delete_records, |it| {
            vec![it.topics[0].partitions[0].error_code]
        }),
    ]
}

fn descriptions() -> Vec<Case> {
    let needs = &[(Describe, Topic, "own")];
    let codes = |it: &MetadataResponse| it.topics.iter().map(|one| one.error_code).collect();
    let every = |version| MetadataRequest::default().with_topics((version == 0).then(Vec::new));
    let pages = |names: &'static [&str]| {
        let topic = |name: &&str| {
            describe_topic_partitions_request::TopicRequest::default().with_name(topic_name(name))
        };
        let request = move |_| {
            DescribeTopicPartitionsRequest::default().with_topics(names.iter().map(topic).collect())
        };
        case(needs, request, |it| it.topics.iter().map(|one| one.error_code).collect())
    };
    vec![
        case(needs, |_| metadata("own"), codes),
        case(needs, |_| metadata_by_id("own"), codes).since(10).by_id_since(10),
        case(needs, every, codes).listing(),
        case(&[(Describe, Topic, "auto"), (Create, Topic, "auto")], |_| metadata("auto"), codes),
        pages(&["own"]),
        pages(&[]).listing(),
    ]
}

fn changes() -> Vec<Case> {
    let by_id = |_| {
        let topic = delete_topics_request::DeleteTopicState::default().with_name(None);
        DeleteTopicsRequest::default().with_topics(vec![topic.with_topic_id(topic_id("own").0)])
    };
    let grow = |version: i16| {
        let topic = create_partitions_request::CreatePartitionsTopic::default()
            .with_name(topic_name("away"));
        CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_count(i32::from(version) + 5)])
    };
    let deleted = |it: &DeleteTopicsResponse| vec![it.responses[0].error_code];
    let blind = &[(Delete, Topic, "own"), (Describe, Topic, "own")];
    vec![
        case(&[(Create, Topic, "new")], |_| create("new"), |it| vec![it.topics[0].error_code]),
        case(&[(Delete, Topic, "own")], |version| delete(version, "own"), deleted),
        case(blind, |version| delete(version, "own"), deleted),
        case(&[(Delete, Topic, "own")], by_id, deleted).since(6).by_id_since(6),
        case(&[(Alter, Topic, "away")], grow, |it| vec![it.results[0].error_code]),
    ]
}

fn settings() -> Vec<Case> {
    let owners = [
        (TOPIC, "away", "retention.ms", Topic, "away"),
        (BROKER, "1", "log.retention.ms", Cluster, CLUSTER),
        (GROUP, "g", "consumer.session.timeout.ms", Group, "g"),
        (LOGGER, "1", "openraft", Cluster, CLUSTER),
    ];
    let cases = owners.map(|(kind, name, setting, resource, guarded)| {
        let [first, second] = match kind {
            GROUP => ["50000", "55000"],
            LOGGER => ["OFF"; 2],
            _ => ["9000000", "8000000"],
        };
        let describe = move |_| {
            let asked = describe_configs_request::DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name));
            DescribeConfigsRequest::default().with_resources(vec![asked])
        };
        let replace = move |_| {
            let new = alter_configs_request::AlterableConfig::default().with_name(text(setting));
            let asked = alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configs(vec![new.with_value(Some(text(first)))]);
            AlterConfigsRequest::default().with_resources(vec![asked])
        };
        let edit = move |_| {
            let new = incremental_alter_configs_request::AlterableConfig::default()
                .with_name(text(setting));
            let asked = incremental_alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configs(vec![new.with_value(Some(text(second)))]);
            IncrementalAlterConfigsRequest::default().with_resources(vec![asked])
        };
        let (to_read, to_change) =
            ((DescribeConfigs, resource, guarded), (AlterConfigs, resource, guarded));
        let replaces = case(&[to_change], replace, |it| vec![it.responses[0].error_code]);
        [
            case(&[to_read], describe, |it| vec![it.results[0].error_code]),
            if kind == LOGGER { replaces.or(super::Code::InvalidRequest) } else { replaces },
            case(&[to_change], edit, |it| vec![it.responses[0].error_code]),
        ]
    });
    cases.into_iter().flatten().collect()
}
