//! CreatePartitions and ElectLeaders.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, ElectLeadersRequest, ElectLeadersResponse,
};
use stave_protocol::BrokerId;

use super::{administer, code_and_message, forward, latest_image, timeout};
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, Election, MorePartitions};
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I8, I32, STRING, Shape, array, structures};
use crate::kafka::wire::topic_name;
use crate::kafka::work_quotas::Mutations;
use crate::metadata::{INTERNAL_TOPICS, Image};
use crate::security::acl::ResourceType;

pub(crate) const CREATE: Shape =
    &[structures(&[STRING, I32, structures(&[array(&I32)])]), I32, BOOL];
pub(crate) const ELECT: Shape = &[I8.since(1), structures(&[STRING, array(&I32)]), I32];

/// From this version a client understands THROTTLING_QUOTA_EXCEEDED.
const REFUSALS_SINCE: i16 = 3;

pub(crate) async fn create(
    call: &Call,
    request: CreatePartitionsRequest,
) -> Result<CreatePartitionsResponse, Fault> {
    let (control, validate_only) = (&call.session.shard.control, request.validate_only);
    let mutations = Mutations::of(call, call.version >= REFUSALS_SINCE, validate_only);
    let image = latest_image(call);
    let create = |topics| {
        let change = Admin::CreatePartitions { topics, validate_only };
        mutations.settle(control.administer(change, timeout(request.timeout_ms)))
    };
    let checked = request.topics.iter().map(|topic| {
        call.check(ResourceType::Topic, &topic.name).map_err(denied)?;
        let more = more_partitions(topic)?;
        let known = image.topic_ids.get(topic.name.as_str()).map(|id| &image.topics[id]);
        let count = usize::try_from(more.count).unwrap_or(0);
        mutations.admit(known.map_or(0, |it| count.saturating_sub(it.partitions.len())))?;
        Ok(more)
    });
    let results = forward(checked, create).await;
    let results = request.topics.into_iter().zip(results).map(|(asked, result)| {
        let (code, message) = code_and_message(&result);
        CreatePartitionsTopicResult::default()
            .with_name(asked.name)
            .with_error_code(code)
            .with_error_message(message)
    });
    let response = CreatePartitionsResponse::default().with_results(results.collect());
    Ok(response.with_throttle_time_ms(mutations.throttle_time_ms()))
}

fn more_partitions(asked: &CreatePartitionsTopic) -> Result<MorePartitions, ApiError> {
    if INTERNAL_TOPICS.contains(&asked.name.as_str()) {
        let message = "an internal topic cannot grow: its keys would no longer be found";
        return Err(ApiError::new(Code::InvalidTopicException, message));
    }
    // Some clients send an empty list in place of null.
    let given = asked.assignments.as_ref().filter(|all| !all.is_empty());
    let assignments = given.map(|all| {
        all.iter().map(|one| one.broker_ids.iter().map(|id| BrokerId(id.0)).collect()).collect()
    });
    Ok(MorePartitions { topic: asked.name.to_string(), count: asked.count, assignments })
}

pub(crate) async fn elect(
    call: &Call,
    request: ElectLeadersRequest,
) -> Result<ElectLeadersResponse, Fault> {
    let (mut response, admitted) = (ElectLeadersResponse::default(), call.check_cluster());
    if call.version >= 1 {
        response.error_code = admitted.err().map_or(0, |code| code.code());
    }
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => return Ok(response.with_error_code(Code::InvalidRequest.code())),
    };
    let is_for_all = request.topic_partitions.is_none();
    let topics = match request.topic_partitions {
        Some(asked) => named(asked),
        None if admitted.is_ok() => every(&latest_image(call)),
        None => Vec::new(),
    };
    let change = Admin::ElectLeaders { election, topics: topics.clone() };
    let results = administer(call, admitted, change, timeout(request.timeout_ms)).await;

    let mut results = results.iter().map(code_and_message);
    let topics = topics.into_iter().map(|(name, indexes)| {
        let each = indexes.into_iter().zip(&mut results);
        let told =
            each.filter(|(_, (code, _))| !is_for_all || *code != Code::ElectionNotNeeded.code());
        let partitions = told.map(|(index, (code, message))| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(topic_name(&name))
            .with_partition_result(partitions.collect())
    });
    let told = topics.filter(|one| !is_for_all || call.sees(ResourceType::Topic, &one.topic));
    Ok(response.with_replica_election_results(told.collect()))
}

fn every(image: &Image) -> Vec<(String, Vec<i32>)> {
    let topics = image.topics.values();
    topics
        .map(|topic| (topic.name.to_string(), (0..topic.partitions.len() as i32).collect()))
        .collect()
}

/// Removes duplicate partitions, which could otherwise get contradictory results.
fn named(asked: Vec<TopicPartitions>) -> Vec<(String, Vec<i32>)> {
    let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
    for one in asked {
        topics.entry(one.topic.to_string()).or_default().extend(one.partitions);
    }
    topics.into_iter().map(|(name, indexes)| (name, Vec::from_iter(indexes))).collect()
}
