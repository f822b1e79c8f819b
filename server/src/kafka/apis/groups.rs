//! What a consumer needs if it has a group id but assigns its own partitions.
//!
//! Such a client finds a coordinator, asks it where to start, and commits when it closes. It retries
//! each step until it gets a final answer, so all three have one, although no group state is kept:
//! any broker coordinates, every commit is refused, and so no offset has ever been committed.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};

use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I32, I64, STRING, Shape, array, structures};

pub(super) const COMMIT: Shape = &[
    STRING,
    I32,
    STRING,
    STRING.since(7),
    I64.until(4),
    structures(&[STRING, structures(&[I32, I64, I32.since(6), STRING])]),
];

pub(super) const COMMITTED: Shape = &[
    STRING.until(7),
    structures(&[STRING, array(&I32)]).until(7),
    structures(&[STRING, STRING.since(9), I32.since(9), structures(&[STRING, array(&I32)])])
        .since(8),
    BOOL.since(7),
];

/// librdkafka gives up on a transactional id only for an error of authorization, and retries others.
pub(super) const NO_TRANSACTIONS: Code = Code::TransactionalIdAuthorizationFailed;

pub(super) async fn commit(
    _: &Call,
    request: OffsetCommitRequest,
) -> Result<OffsetCommitResponse, Fault> {
    let topics = request.topics.into_iter().map(|topic| {
        let refusals = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(Code::UnsupportedVersion.code())
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(refusals.collect())
    });
    Ok(OffsetCommitResponse::default().with_topics(topics.collect()))
}

pub(super) async fn committed(
    _: &Call,
    request: OffsetFetchRequest,
) -> Result<OffsetFetchResponse, Fault> {
    // Up to v7 a request has topics, and from v8 it has groups. The other list is empty.
    let topics = request.topics.into_iter().flatten().map(|topic| {
        let none = OffsetFetchResponsePartition::default().with_committed_offset(-1);
        let each = topic.partition_indexes.iter().map(|&i| none.clone().with_partition_index(i));
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(each.collect())
    });
    let groups = request.groups.into_iter().map(|group| {
        let topics = group.topics.into_iter().flatten().map(|topic| {
            let none = OffsetFetchResponsePartitions::default().with_committed_offset(-1);
            let each =
                topic.partition_indexes.iter().map(|&i| none.clone().with_partition_index(i));
            OffsetFetchResponseTopics::default()
                .with_name(topic.name)
                .with_partitions(each.collect())
        });
        OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id)
            .with_topics(topics.collect())
    });
    Ok(OffsetFetchResponse::default().with_topics(topics.collect()).with_groups(groups.collect()))
}
