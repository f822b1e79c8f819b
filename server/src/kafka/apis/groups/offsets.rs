//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse,
};

use super::screen::TopicFilter;
use super::{check_group, distinct, each, error_code, if_allowed};
use crate::coordinator::groups::{Commit, Found, Groups, NewOffset};
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I32, I64, STRING, Shape, array, structures};
use crate::kafka::wire::topic_name;
use crate::metadata::Image;
use crate::security::acl::ResourceType;

pub(in crate::kafka) const COMMIT: Shape = &[
    STRING,
    I32,
    STRING,
    STRING.since(7),
    I64.until(4),
    structures(&[STRING, structures(&[I32, I64, I32.since(6), STRING])]),
];

pub(in crate::kafka) const FETCH: Shape = &[
    STRING.until(7),
    structures(&[STRING, array(&I32)]).until(7),
    structures(&[STRING, STRING.since(9), I32.since(9), structures(&[STRING, array(&I32)])])
        .since(8),
    BOOL.since(7),
];

pub(in crate::kafka) const DELETE: Shape = &[STRING, structures(&[STRING, structures(&[I32])])];

pub(in crate::kafka) async fn commit(
    call: &Call,
    request: OffsetCommitRequest,
) -> Result<OffsetCommitResponse, Fault> {
    let admitted = check_group(call, &request.group_id);
    let mut filter = TopicFilter::new(call, admitted, request.topics.iter().map(|one| &one.name));
    let offsets = filter.allowed(&request.topics).flat_map(|topic| {
        topic.partitions.iter().map(|partition| NewOffset {
            topic: topic.name.0.clone(),
            partition: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone(),
        })
    });
    let commit = Commit {
        group: request.group_id.0.clone(),
        member: request.member_id,
        instance: request.group_instance_id,
        generation: request.generation_id_or_member_epoch,
        offsets: offsets.collect(),
    };
    let stored = (call.session.shard)
        .change::<Groups, _>(&request.group_id, move |groups, context| {
            groups.commit(context, &commit)
        });
    _ = filter.decide(async { stored.await.flatten() }).await;
    let topics = request.topics.into_iter().enumerate().map(|(nth, topic)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let result = filter.next_result(nth).map_err(|code| match code {
                Code::GroupIdNotFound if call.version < 9 => Code::IllegalGeneration,
                _ => code,
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&result))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    Ok(OffsetCommitResponse::default().with_topics(topics.collect()))
}

pub(in crate::kafka) async fn fetch(
    call: &Call,
    request: OffsetFetchRequest,
) -> Result<OffsetFetchResponse, Fault> {
    let require_stable = request.require_stable;
    let ask = async |asked: OffsetFetchRequestGroup| {
        let (group, is_for_all) = (asked.group_id.clone(), asked.topics.is_none());
        let found = call.session.shard.step::<Groups, _>(&group, move |groups, context| {
            look_up(groups, context.image, asked, require_stable)
        });
        let found = if_allowed(call, &group, found).await.flatten();
        let found = found.map(|topics| withhold(call, topics, is_for_all));
        // Java clients before 3.9 give up on COORDINATOR_NOT_AVAILABLE here.
        let found = found.map_err(|code| match code {
            Code::CoordinatorNotAvailable => Code::NotCoordinator,
            code => code,
        });
        OffsetFetchResponseGroup::default()
            .with_error_code(error_code(&found))
            .with_topics(found.unwrap_or_default())
            .with_group_id(group)
    };
    if call.version >= 8 {
        let groups = distinct(request.groups, |group| group.group_id.clone());
        return Ok(OffsetFetchResponse::default().with_groups(each(groups, ask).await));
    }

    // Earlier versions have the same fields for a single group, under other names.
    let topics = request.topics.map(|topics| {
        Vec::from_iter(topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        }))
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(request.group_id);
    let mut found = ask(group.with_topics(topics.clone())).await;
    if let Some(code) = Code::try_from_code(found.error_code) {
        // v1 has no other place for an error. aiokafka looks nowhere else, and would take silence for no commit.
        found.topics = answer_each(topics.unwrap_or_default(), |_| Err(code));
    }
    Ok(OffsetFetchResponse::default()
        .with_error_code(found.error_code)
        .with_topics(found.topics.into_iter().map(before_v8).collect()))
}

/// Takes out the offsets of topics that the sender may not describe, and any that it did not name.
fn withhold(
    call: &Call,
    mut topics: Vec<OffsetFetchResponseTopics>,
    is_for_all: bool,
) -> Vec<OffsetFetchResponseTopics> {
    if is_for_all {
        topics.retain(|topic| call.sees(ResourceType::Topic, &topic.name));
        return topics;
    }
    for topic in &mut topics {
        if let Err(code) = call.check(ResourceType::Topic, &topic.name) {
            topic
                .partitions
                .iter_mut()
                .for_each(|one| *one = entry(one.partition_index, Err(code)));
        }
    }
    topics
}

fn look_up(
    groups: &mut Groups,
    image: &Image,
    asked: OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, Code> {
    let group = &*asked.group_id;
    groups.admit_fetch(
        group,
        asked.member_id.as_deref().unwrap_or_default(),
        asked.member_epoch,
    )?;
    if let Some(topics) = asked.topics {
        return Ok(answer_each(topics, |partition| {
            groups.fetch(image, group, partition, require_stable)
        }));
    }
    let mut topics = Vec::<OffsetFetchResponseTopics>::new();
    for ((name, index), found) in groups.fetch_all(image, group, require_stable) {
        if topics.last().is_none_or(|last| last.name.as_str() != name) {
            topics.push(OffsetFetchResponseTopics::default().with_name(topic_name(name)));
        }
        topics.last_mut().expect("it has one").partitions.push(entry(*index, found));
    }
    Ok(topics)
}

/// A partition that is named twice is answered once.
fn answer_each(
    topics: Vec<OffsetFetchRequestTopics>,
    find: impl Fn((&str, i32)) -> Found,
) -> Vec<OffsetFetchResponseTopics> {
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    let answers = topics.iter().map(|topic| {
        let seen = seen.entry(topic.name.as_str()).or_default();
        // No topic has a longer name, so this finds nothing either, and is cheap to look up.
        let name = &topic.name[..topic.name.ceil_char_boundary(250)];
        let partitions = topic
            .partition_indexes
            .iter()
            .filter(|&&index| seen.insert(index))
            .map(|&index| (name, index));
        OffsetFetchResponseTopics::default().with_name(topic.name.clone()).with_partitions(
            partitions.map(|partition| entry(partition.1, find(partition))).collect(),
        )
    });
    answers.collect()
}

fn entry(index: i32, found: Found) -> OffsetFetchResponsePartitions {
    let entry = OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_error_code(error_code(&found));
    match found {
        Ok(Some(committed)) => entry
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(committed.metadata.into())),
        _ => entry.with_committed_offset(-1),
    }
}

fn before_v8(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|entry| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(entry.partition_index)
            .with_committed_offset(entry.committed_offset)
            .with_committed_leader_epoch(entry.committed_leader_epoch)
            .with_metadata(entry.metadata)
            .with_error_code(entry.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

pub(in crate::kafka) async fn delete(
    call: &Call,
    request: OffsetDeleteRequest,
) -> Result<OffsetDeleteResponse, Fault> {
    let group = request.group_id.clone();
    let admitted = check_group(call, &group);
    let mut filter = TopicFilter::new(call, admitted, request.topics.iter().map(|one| &one.name));
    let allowed = Vec::from_iter(filter.allowed(&request.topics).cloned());
    let deleted =
        call.session.shard.change::<Groups, _>(&request.group_id, move |groups, context| {
            let partitions = allowed.iter().flat_map(|topic| {
                topic.partitions.iter().map(|partition| (&**topic.name, partition.partition_index))
            });
            groups.delete_offsets(context, &group, partitions)
        });
    if let Err(code) = filter.decide(async { deleted.await.flatten() }).await {
        return Ok(OffsetDeleteResponse::default().with_error_code(code.code()));
    }
    let topics = request.topics.into_iter().enumerate().map(|(nth, topic)| {
        let partitions = topic.partitions.iter().map(|asked| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error_code(&filter.next_result(nth)))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    Ok(OffsetDeleteResponse::default().with_topics(topics.collect()))
}
