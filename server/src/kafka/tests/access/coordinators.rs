//! The cases of the APIs of groups and transactions.

use kafka_protocol::messages::*;
use stave_protocol::batch::{Builder, Sequence};

use super::Operation::*;
use super::ResourceType::{Cluster, Group, Topic, TransactionalId};
use super::{CLUSTER, Case, Code, Need, Scene, case};
use crate::coordinator::groups::tests::requests::{self, Consumer};
use crate::kafka::tests::client::produce;
use crate::kafka::wire::{text, topic_name};

const MEMBER: Need = (Read, Group, "g*");
const PRODUCER: Need = (Write, TransactionalId, "t*");

fn g() -> GroupId {
    text("g").into()
}

pub(super) fn init(id: Option<&str>) -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(id.map(|id| text(id).into()))
        .with_transaction_timeout_ms(60_000)
}

pub(super) fn commit(group: &str, topics: &[&str], offset: i64) -> OffsetCommitRequest {
    let topic = |name: &&str| {
        let partition = offset_commit_request::OffsetCommitRequestPartition::default();
        offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(topic_name(name))
            .with_partitions(vec![partition.with_committed_offset(offset)])
    };
    OffsetCommitRequest::default()
        .with_group_id(text(group).into())
        .with_topics(topics.iter().map(topic).collect())
}

pub(super) fn add_partitions(
    id: &str,
    (producer, epoch): (ProducerId, i16),
    topics: &[&str],
    index: i32,
) -> AddPartitionsToTxnRequest {
    let topic = |name: &&str| {
        add_partitions_to_txn_request::AddPartitionsToTxnTopic::default()
            .with_name(topic_name(name))
            .with_partitions(vec![index])
    };
    AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id).into())
        .with_v3_and_below_producer_id(producer)
        .with_v3_and_below_producer_epoch(epoch)
        .with_v3_and_below_topics(topics.iter().map(topic).collect())
}

/// With no transactional id yet.
pub(super) fn write_in_transaction((id, producer_epoch): (ProducerId, i16)) -> ProduceRequest {
    let mut builder = Builder::default();
    builder.push(1000, None, Some(b"value"));
    let sequence = Sequence { producer_id: id.0, producer_epoch, first: 0 };
    produce(-1, "own", [(1, builder.finish_in_transaction(sequence))])
}

/// Of the group `g`, in one topic or in all.
pub(super) fn fetch_offsets(version: i16, topic: Option<&str>) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    let (request, name) = (OffsetFetchRequest::default(), topic.map(topic_name));
    if version < 8 {
        let topic = OffsetFetchRequestTopic::default().with_partition_indexes(vec![0]);
        return request
            .with_group_id(g())
            .with_topics(name.map(|name| vec![topic.with_name(name)]));
    }
    let topic = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0]);
    let group = OffsetFetchRequestGroup::default().with_group_id(g());
    request.with_groups(vec![group.with_topics(name.map(|name| vec![topic.with_name(name)]))])
}

pub(super) fn cases(scene: &Scene) -> Vec<Case> {
    let all = [finding(), offsets(), members(), transactions(scene.producer), administration()];
    all.into_iter().flatten().collect()
}

fn finding() -> Vec<Case> {
    let find = |key_type, need: Need| {
        let request = move |version| match version {
            ..4 => FindCoordinatorRequest::default().with_key(text(need.2)),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(need.2)]),
        };
        case(
            &[need],
            move |version: i16| request(version).with_key_type(key_type),
            |it| vec![it.coordinators.first().map_or(it.error_code, |one| one.error_code)],
        )
    };
    vec![find(0, (Describe, Group, "g")), find(1, (Describe, TransactionalId, "t")).since(1)]
}

fn offsets() -> Vec<Case> {
    let fetched = |it: &OffsetFetchResponse| {
        let old = it.topics.iter().map(|topic| topic.partitions[0].error_code);
        let new = it.groups.iter().flat_map(|group| &group.topics);
        let codes = Vec::from_iter(old.chain(new.map(|topic| topic.partitions[0].error_code)));
        let whole = it.groups.first().map_or(it.error_code, |group| group.error_code);
        if codes.is_empty() { vec![whole] } else { codes }
    };
    let delete = |_| {
        let topic =
            offset_delete_request::OffsetDeleteRequestTopic::default().with_name(topic_name("own"));
        OffsetDeleteRequest::default()
            .with_group_id(g())
            .with_topics(vec![topic.with_partitions(vec![Default::default()])])
    };
    let (group, topic) = ((Describe, Group, "g"), (Describe, Topic, "own"));
    vec![
        case(
            &[MEMBER, (Read, Topic, "own")],
            |_| commit("g", &["own"], 2),
            |it| vec![it.topics[0].partitions[0].error_code],
        ),
        case(&[group, topic], |version| fetch_offsets(version, Some("own")), fetched),
        case(&[group], |version| fetch_offsets(version, None), fetched).since(2),
        case(&[(Delete, Group, "g"), (Read, Topic, "own")], delete, |it| {
            vec![it.topics.first().map_or(it.error_code, |one| one.partitions[0].error_code)]
        }),
    ]
}

fn members() -> Vec<Case> {
    let join = |version| requests::join(&format!("g{version}"), "", "own", &["range"]);
    let (unknown, needs) = (Code::UnknownMemberId, &[MEMBER]);
    let consume = |_| Consumer::new("member", "own").request("g-new");
    vec![
        case(needs, join, |it| vec![it.error_code]).or(Code::MemberIdRequired),
        case(needs, |_| SyncGroupRequest::default().with_group_id(g()), |it| vec![it.error_code])
            .or(unknown),
        case(needs, |_| HeartbeatRequest::default().with_group_id(g()), |it| vec![it.error_code])
            .or(unknown),
        case(needs, |_| LeaveGroupRequest::default().with_group_id(g()), |it| vec![it.error_code])
            .or(unknown),
        case(&[MEMBER, (Describe, Topic, "own")], consume, |it| vec![it.error_code]),
    ]
}

fn transactions(producer @ (id, epoch): (ProducerId, i16)) -> Vec<Case> {
    let t = || text("t").into();
    let write = move |_| write_in_transaction(producer).with_transactional_id(Some(t()));
    let add_offsets = move |_| {
        let request =
            AddOffsetsToTxnRequest::default().with_transactional_id(t()).with_group_id(g());
        request.with_producer_id(id).with_producer_epoch(epoch)
    };
    let commit = move |_| {
        let topic = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name("own"))
            .with_partitions(vec![Default::default()]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(t()).with_group_id(g());
        request.with_producer_id(id).with_producer_epoch(epoch).with_topics(vec![topic])
    };
    let end = move |_| {
        EndTxnRequest::default()
            .with_transactional_id(t())
            .with_producer_id(id)
            .with_producer_epoch(epoch)
    };
    let describe =
        move |_| DescribeTransactionsRequest::default().with_transactional_ids(vec![t()]);
    let (writer, watcher) =
        (&[PRODUCER, (Write, Topic, "own")], &[(Describe, TransactionalId, "t")]);
    vec![
        case(&[(IdempotentWrite, Cluster, CLUSTER)], |_| init(None), |it| vec![it.error_code]),
        case(&[PRODUCER], |_| init(Some("t-new")), |it| vec![it.error_code]),
        case(
            writer,
            move |_| add_partitions("t", producer, &["own"], 2),
            |it| {
                vec![
                    it.results_by_topic_v3_and_below[0].results_by_partition[0]
                        .partition_error_code,
                ]
            },
        ),
        case(writer, write, |it| vec![it.responses[0].partition_responses[0].error_code])
            .by_id_since(13),
        case(&[PRODUCER, MEMBER], add_offsets, |it| vec![it.error_code]),
        case(&[PRODUCER, MEMBER, (Read, Topic, "own")], commit, |it| {
            vec![it.topics[0].partitions[0].error_code]
        }),
        case(watcher, describe, |it| vec![it.transaction_states[0].error_code]),
        case(
            watcher,
            |_| ListTransactionsRequest::default(),
            |it| vec![it.error_code; it.transaction_states.len()],
        )
        .listing(),
        case(&[PRODUCER], end, |it| vec![it.error_code]),
    ]
}

fn administration() -> Vec<Case> {
    let watcher = &[(Describe, Group, "g")];
    let describe = |_| DescribeGroupsRequest::default().with_groups(vec![g()]);
    let describe_consumers =
        |_| ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g-new").into()]);
    let delete = |_| DeleteGroupsRequest::default().with_groups_names(vec![g()]);
    vec![
        case(watcher, |_| ListGroupsRequest::default(), |it| vec![it.error_code; it.groups.len()])
            .listing(),
        case(watcher, describe, |it| vec![it.groups[0].error_code]),
        case(&[(Describe, Group, "g-new"), (Describe, Topic, "own")], describe_consumers, |it| {
            vec![it.groups[0].error_code]
        }),
        case(&[(Delete, Group, "g")], delete, |it| vec![it.results[0].error_code])
            .or(Code::GroupIdNotFound),
    ]
}
