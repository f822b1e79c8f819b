//! AlterPartitionReassignments and ListPartitionReassignments. The controller decides on the first,
//! and any broker answers the second from its own metadata.

use std::collections::BTreeSet;

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use stave_protocol::{BrokerId, PartitionId};

use super::{administer, message, timeout};
use crate::cluster::controller::{Admin, Move};
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I32, STRING, Shape, array, structures};
use crate::kafka::wire::topic_name;
use crate::metadata::{Partition, Topic};
use crate::security::acl::ResourceType;

pub(in crate::kafka) const ALTER: Shape =
    &[I32, BOOL.since(1), structures(&[STRING, structures(&[I32, array(&I32)])])];

pub(in crate::kafka) const LIST: Shape = &[I32, structures(&[STRING, array(&I32)])];

pub(in crate::kafka) async fn alter(
    call: &Call,
    request: AlterPartitionReassignmentsRequest,
) -> Result<AlterPartitionReassignmentsResponse, Fault> {
    let to_move = |asked: &ReassignablePartition| Move {
        partition: asked.partition_index,
        replicas: asked.replicas.as_ref().map(|ids| ids.iter().map(|id| BrokerId(id.0)).collect()),
    };
    let topics = (request.topics.iter())
        .map(|topic| (topic.name.to_string(), topic.partitions.iter().map(to_move).collect()));
    let allow_replication_factor_change = request.allow_replication_factor_change;
    let change = Admin::Reassign { topics: topics.collect(), allow_replication_factor_change };
    let admitted = call.check_cluster();
    let mut results =
        administer(call, admitted, change, timeout(request.timeout_ms)).await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let error = result.err();
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error.as_ref().map_or(0, |error| error.code))
                .with_error_message(error.as_ref().and_then(message))
        });
        let partitions = partitions.collect();
        ReassignableTopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    Ok(AlterPartitionReassignmentsResponse::default()
        .with_error_code(admitted.err().map_or(0, |code| code.code()))
        .with_error_message(None)
        .with_allow_replication_factor_change(allow_replication_factor_change)
        .with_responses(topics.collect()))
}

pub(in crate::kafka) async fn list(
    call: &Call,
    request: ListPartitionReassignmentsRequest,
) -> Result<ListPartitionReassignmentsResponse, Fault> {
    let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    if let Err(code) = call.check_cluster() {
        return Ok(response.with_error_code(code.code()));
    }
    let image = call.session.shard.control.views().borrow().image.clone();
    let asked: Option<BTreeSet<_>> = request.topics.map(|topics| {
        let known = topics.iter().filter_map(|one| Some((one, image.topic_ids.get(&**one.name)?)));
        let partitions = known.flat_map(|(one, &topic)| {
            one.partition_indexes.iter().map(move |&index| PartitionId { topic, index })
        });
        partitions.collect()
    });
    let moving = |topic: &Topic| {
        let is_listed = |(index, partition): &(i32, &Partition)| {
            let id = PartitionId { topic: topic.id, index: *index };
            partition.reassignment.is_some() && asked.as_ref().is_none_or(|ids| ids.contains(&id))
        };
        let partitions = (0..).zip(topic.partitions.iter()).filter(is_listed);
        let partitions = Vec::from_iter(partitions.map(|(index, one)| describe(index, one)));
        (!partitions.is_empty() && call.sees(ResourceType::Topic, &topic.name)).then(|| {
            let name = topic_name(&topic.name);
            OngoingTopicReassignment::default().with_name(name).with_partitions(partitions)
        })
    };
    let topics = image.topic_ids.values().filter_map(|id| moving(&image.topics[id]));
    Ok(response.with_topics(topics.collect()))
}

fn describe(index: i32, partition: &Partition) -> OngoingPartitionReassignment {
    OngoingPartitionReassignment::default()
        .with_partition_index(index)
        .with_replicas(partition.state.replicas.iter().map(|id| id.0.into()).collect())
        .with_adding_replicas(partition.adding().map(|id| id.0.into()).collect())
        .with_removing_replicas(partition.removing().map(|id| id.0.into()).collect())
}
