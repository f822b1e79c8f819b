//! What a transactional producer asks of coordinators, once it has its id: AddPartitionsToTxn,
//! AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use stave_engine::TransactionVersion;
use stave_protocol::PartitionId;

use super::groups::check_group;
use super::groups::screen::TopicFilter;
use crate::coordinator::groups::{Commit, Groups, NewOffset};
use crate::coordinator::transactions::{Producer, Transactions, TxnIdentity};
use crate::coordinator::{partition_for, transactions};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I16, I32, I64, STRING, Shape, array, structures};
use crate::kafka::{Fault, codes, partitions};
use crate::metadata::{INTERNAL_TOPICS, OFFSETS_TOPIC};
use crate::security::acl::ResourceType;

pub(super) const ADD_PARTITIONS: Shape = &[STRING, I64, I16, structures(&[STRING, array(&I32)])];
pub(super) const ADD_OFFSETS: Shape = &[STRING, I64, I16, STRING];
pub(super) const END: Shape = &[STRING, I64, I16, BOOL];
pub(super) const COMMIT_OFFSETS: Shape = &[
    STRING,
    STRING,
    I64,
    I16,
    I32.since(3),
    STRING.since(3),
    STRING.since(3),
    structures(&[STRING, structures(&[I32, I64, I32.since(2), STRING])]),
];

/// The version of EndTxn and of TxnOffsetCommit from which they use transaction version 2.
const TXN_V2_SINCE: i16 = 5;
/// How long librdkafka's connection may be silent between AddOffsetsToTxn and EndTxn.
///
/// At that point librdkafka 2.16 can wait, with no timeout, for a group coordinator that has left
/// the cluster. It looks for the new one only when one of its connections opens or closes.
const ADD_OFFSETS_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

fn txn_version(call: &Call) -> TransactionVersion {
    if call.version >= TXN_V2_SINCE { TransactionVersion::V2 } else { TransactionVersion::V1 }
}

fn error_code<T>(result: &Result<T, Code>, api: ApiKey, call: &Call) -> i16 {
    result.as_ref().err().map_or(0, |&code| codes::of_coordinator(code, api, call.version).code())
}

async fn add_to_transaction(
    call: &Call,
    id: TransactionalId,
    producer: Producer,
    partitions: Vec<PartitionId>,
) -> Result<(), Code> {
    (call.session.shard)
        .on_coordinator::<Transactions, _, _>(&id.clone(), async move |shard, _| {
            transactions::add_partitions(&shard, &id, producer, &partitions).await
        })
        .await
}

/// Adds all of the partitions or none.
pub(super) async fn add_partitions(
    call: &Call,
    request: AddPartitionsToTxnRequest,
) -> Result<AddPartitionsToTxnResponse, Fault> {
    let image = call.session.shard.view.borrow().image.clone();
    let admitted =
        call.check(ResourceType::TransactionalId, &request.v3_and_below_transactional_id);
    let topics = &request.v3_and_below_topics;
    let known = Vec::from_iter(topics.iter().map(|topic| {
        admitted?;
        // Only AddOffsetsToTxn may add an internal topic, and it checks the ACLs of the group.
        if INTERNAL_TOPICS.contains(&topic.name.as_str()) {
            return Err(Code::TopicAuthorizationFailed);
        }
        call.topic(&image, &topic.name)
    }));
    let asked = topics.iter().zip(&known).flat_map(|(topic, &known)| {
        topic.partitions.iter().map(move |&index| partitions::partition(known, index))
    });
    let producer = Producer {
        id: request.v3_and_below_producer_id.0,
        epoch: request.v3_and_below_producer_epoch,
    };
    let added = match admitted.and_then(|()| asked.collect()) {
        Ok(all) => {
            add_to_transaction(call, request.v3_and_below_transactional_id.clone(), producer, all)
                .await
        }
        Err(_) => Err(Code::OperationNotAttempted),
    };
    let results = topics.iter().zip(known).map(|(topic, known)| {
        let each = topic.partitions.iter().map(|&index| {
            let result = partitions::partition(known, index).and(added);
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code(&result, ApiKey::AddPartitionsToTxn, call))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(each.collect())
    });
    Ok(AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect()))
}

pub(super) async fn add_offsets(
    call: &Call,
    request: AddOffsetsToTxnRequest,
) -> Result<AddOffsetsToTxnResponse, Fault> {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let added = async {
        call.check(ResourceType::TransactionalId, &request.transactional_id)?;
        call.check(ResourceType::Group, &request.group_id)?;
        // A producer need not have looked for the group's coordinator yet.
        let image = call.session.shard.with_internal_topic(OFFSETS_TOPIC).await.ok();
        let home = image.and_then(|image| partition_for(&image, OFFSETS_TOPIC, &request.group_id));
        let home = home.ok_or(Code::CoordinatorNotAvailable)?;
        add_to_transaction(call, request.transactional_id, producer, vec![home]).await
    };
    let code = error_code(&added.await, ApiKey::AddOffsetsToTxn, call);
    if call.session.is_librdkafka.get() {
        call.session.flow.silence.set(Some(ADD_OFFSETS_IDLE_TIMEOUT));
    }
    Ok(AddOffsetsToTxnResponse::default().with_error_code(code))
}

pub(super) async fn end(call: &Call, request: EndTxnRequest) -> Result<EndTxnResponse, Fault> {
    call.session.flow.silence.set(None);
    let EndTxnRequest { transactional_id: id, committed, .. } = request;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let txn_version = txn_version(call);
    let ended = async {
        call.check(ResourceType::TransactionalId, &id)?;
        (call.session.shard)
            .on_coordinator::<Transactions, _, _>(&id.clone(), async move |shard, _| {
                transactions::end(&shard, &id, producer, committed, txn_version).await
            })
            .await
    };
    let ended = ended.await;
    let next = ended.unwrap_or(Producer::NONE);
    Ok(EndTxnResponse::default()
        .with_error_code(error_code(&ended, ApiKey::EndTxn, call))
        .with_producer_id(next.id.into())
        .with_producer_epoch(next.epoch))
}

pub(super) async fn commit_offsets(
    call: &Call,
    request: TxnOffsetCommitRequest,
) -> Result<TxnOffsetCommitResponse, Fault> {
    let admitted = (call.check(ResourceType::TransactionalId, &request.transactional_id))
        .and_then(|()| check_group(call, &request.group_id));
    let mut filter =
        TopicFilter::new(call, admitted, request.topics.iter().map(|topic| &topic.name));
    let offsets = filter.allowed(&request.topics).flat_map(|topic| {
        topic.partitions.iter().map(|asked| NewOffset {
            topic: topic.name.0.clone(),
            partition: asked.partition_index,
            offset: asked.committed_offset,
            leader_epoch: asked.committed_leader_epoch,
            metadata: asked.committed_metadata.clone(),
        })
    });
    let commit = Commit {
        group: request.group_id.0.clone(),
        member: request.member_id,
        instance: request.group_instance_id,
        generation: request.generation_id,
        offsets: offsets.collect(),
    };
    let identity = TxnIdentity {
        id: request.transactional_id.to_string(),
        producer: Producer { id: request.producer_id.0, epoch: request.producer_epoch },
        txn_version: txn_version(call),
    };
    let stored = (call.session.shard).on_coordinator::<Groups, _, _>(
        &request.group_id,
        async move |shard, partition| {
            transactions::commit_offsets(&shard, &identity, partition, &commit).await
        },
    );
    _ = filter.decide(stored).await;

    let topics = request.topics.into_iter().enumerate().map(|(nth, topic)| {
        let each = topic.partitions.iter().map(|asked| {
            let result = filter.next_result(nth);
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error_code(&result, ApiKey::TxnOffsetCommit, call))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(each.collect())
            .with_name(topic.name)
    });
    Ok(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}
