//! CreateTopics and DeleteTopics. The controller decides; this only translates.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use stave_protocol::{BrokerId, TopicId};

use super::admin::{forward, latest_image, message, timeout, warn_of_no_effect};
use crate::cluster::control::{ApiError, NewTopic, TopicRef};
use crate::cluster::controller::{CreatedTopic, Resource};
use crate::config::describe::Describer;
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I16, I32, STRING, Shape, UUID, array, structures};
use crate::kafka::wire::topic_name;
use crate::kafka::work_quotas::Mutations;
use crate::metadata::{INTERNAL_TOPICS, Image, METADATA_TOPIC};
use crate::security::acl::{Operation, ResourceType};

pub(super) const CREATE: Shape = &[
    structures(&[STRING, I32, I16, structures(&[I32, array(&I32)]), structures(&[STRING, STRING])]),
    I32,
    BOOL,
];

pub(super) const DELETE: Shape =
    &[structures(&[STRING, UUID]).since(6), array(&STRING).until(5), I32];

/// A topic's settings are far longer than its name, so a response lists them for this many at most.
const LISTED_TOPICS_MAX: usize = 10_000;
/// From these versions a client understands THROTTLING_QUOTA_EXCEEDED.
const CREATE_REFUSALS_SINCE: i16 = 6;
const DELETE_REFUSALS_SINCE: i16 = 5;

pub(super) async fn create(
    call: &Call,
    request: CreateTopicsRequest,
) -> Result<CreateTopicsResponse, Fault> {
    let (control, timeout) = (&call.session.shard.control, timeout(request.timeout_ms));
    let may_create_any = call.may_on_cluster(Operation::Create);
    let mutations =
        Mutations::of(call, call.version >= CREATE_REFUSALS_SINCE, request.validate_only);
    let checked = request.topics.iter().map(|topic| {
        if !may_create_any {
            call.check(ResourceType::Topic, &topic.name).map_err(denied)?;
        }
        // A client could give an internal topic too few replicas, or let its records expire.
        if INTERNAL_TOPICS.contains(&topic.name.as_str()) {
            return Err(refuse_internal_topic(call, &topic.name));
        }
        if topic.name.as_str() == METADATA_TOPIC {
            return Err(ApiError::new(Code::InvalidRequest, "this name is the metadata log's"));
        }
        let new = new_topic(topic)?;
        mutations.admit(partitions_to_create(call, &new)).map(|()| new)
    });
    let create =
        |topics| mutations.settle(control.create_topics(topics, request.validate_only, timeout));
    let results = forward(checked, create).await;
    let image = latest_image(call);
    let describer = Describer::new(&call.session.shard.config, &image);
    let topics = request.topics.iter().zip(results).enumerate().map(|(nth, (asked, result))| {
        let entry = CreatableTopicResult::default().with_name(asked.name.clone());
        if result.is_ok() && !request.validate_only {
            let names = asked.configs.iter().map(|setting| setting.name.as_str());
            warn_of_no_effect(&Resource::Topic(asked.name.to_string()), names);
        }
        let is_listed = call.version >= 5 && nth < LISTED_TOPICS_MAX;
        let is_told = call.may(Operation::DescribeConfigs, ResourceType::Topic, &asked.name);
        match result {
            Ok(created) if !is_told => entry
                .with_error_message(None)
                .with_topic_id(created.id.0)
                .with_topic_config_error_code(Code::TopicAuthorizationFailed.code()),
            Ok(created) => entry
                .with_error_message(None)
                .with_topic_id(created.id.0)
                .with_num_partitions(created.partitions)
                .with_replication_factor(created.replication_factor)
                .with_configs(is_listed.then(|| settings(&describer, &image, asked, created))),
            Err(error) => entry.with_error_code(error.code).with_error_message(message(&error)),
        }
    });
    let response = CreateTopicsResponse::default().with_topics(topics.collect());
    Ok(response.with_throttle_time_ms(mutations.throttle_time_ms()))
}

/// The partitions that a topic would add to the cluster, as far as this broker can tell.
pub(super) fn partitions_to_create(call: &Call, new: &NewTopic) -> usize {
    match (new.partitions, new.assignments.len()) {
        _ if latest_image(call).topic_ids.contains_key(new.name.as_str()) => 0,
        (-1, 0) => call.session.shard.config.default_partitions as usize,
        (asked, assigned) => asked.try_into().unwrap_or(assigned),
    }
}

fn refuse_internal_topic(call: &Call, name: &str) -> ApiError {
    if latest_image(call).topic_ids.contains_key(name) {
        return ApiError::new(Code::TopicAlreadyExists, format!("topic {name:?} already exists"));
    }
    let message = "the brokers create an internal topic when it is first needed, by their \
                   offsets.topic.* and transaction.state.log.* settings";
    ApiError::new(Code::InvalidRequest, message)
}

fn settings(
    describer: &Describer<'_>,
    image: &Image,
    asked: &CreatableTopic,
    created: CreatedTopic,
) -> Vec<CreatableTopicConfigs> {
    let given = new_topic(asked).expect("it was created").settings;
    let topic = image.topics.get(&created.id).map(|topic| &**topic);
    let entries = describer
        .topic(&given, topic, created.replication_factor.max(1) as usize)
        .into_iter()
        .map(|setting| {
            CreatableTopicConfigs::default()
                .with_config_source(setting.source() as i8)
                .with_name(setting.name.into())
                .with_value(setting.value.map(Into::into))
        });
    entries.collect()
}

fn new_topic(topic: &CreatableTopic) -> Result<NewTopic, ApiError> {
    let settings = topic.configs.iter().map(|setting| match &setting.value {
        Some(value) => Ok((setting.name.to_string(), value.to_string())),
        None => Err(ApiError::new(Code::InvalidConfig, format!("{:?} has no value", setting.name))),
    });
    let assignments = topic.assignments.iter().map(|assignment| {
        let replicas = assignment.broker_ids.iter().map(|id| BrokerId(id.0));
        (assignment.partition_index, replicas.collect())
    });
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: assignments.collect(),
        settings: settings.collect::<Result<_, _>>()?,
    })
}

pub(super) async fn delete(
    call: &Call,
    request: DeleteTopicsRequest,
) -> Result<DeleteTopicsResponse, Fault> {
    let (control, timeout) = (&call.session.shard.control, timeout(request.timeout_ms));
    let names = request.topic_names.into_iter();
    let mut asked = request.topics;
    asked.extend(names.map(|name| DeleteTopicState::default().with_name(Some(name))));
    let mutations = Mutations::of(call, call.version >= DELETE_REFUSALS_SINCE, false);
    let delete = |topics| mutations.settle(control.delete_topics(topics, timeout));
    let image = latest_image(call);
    let checked = asked.iter().map(|topic| {
        check_deletion(call, topic, &image)?;
        let named = topic_ref(topic, &image)?;
        let id = match &named {
            TopicRef::Name(name) => image.topic_ids.get(name.as_str()),
            TopicRef::Id(id) => Some(id),
        };
        let known = id.and_then(|id| image.topics.get(id));
        mutations.admit(known.map_or(0, |topic| topic.partitions.len())).map(|()| named)
    });
    let results = forward(checked, delete).await;
    let topics = asked.into_iter().zip(results).map(|(asked, result)| {
        let entry = DeletableTopicResult::default();
        match result {
            Ok((id, name)) => entry.with_topic_id(id.0).with_name(Some(topic_name(&name))),
            Err(error) => {
                let too_new = error.code == Code::TopicDeletionDisabled.code() && call.version < 3;
                entry
                    .with_topic_id(asked.topic_id)
                    .with_name(asked.name)
                    .with_error_code(if too_new { Code::InvalidRequest.code() } else { error.code })
                    .with_error_message(message(&error))
            }
        }
    });
    let response = DeleteTopicsResponse::default().with_responses(topics.collect());
    Ok(response.with_throttle_time_ms(mutations.throttle_time_ms()))
}

fn check_deletion(call: &Call, topic: &DeleteTopicState, image: &Image) -> Result<(), ApiError> {
    if call.may_on_cluster(Operation::Delete) {
        return Ok(());
    }
    let Some(name) = &topic.name else {
        // An id that only the controller knows yet is not passed on, since it cannot be checked.
        return call.topic_with_id(image, topic.topic_id).map(drop).map_err(|code| match code {
            Code::UnknownTopicId => ApiError::new(code, "no topic has this id"),
            code => denied(code),
        });
    };
    call.demand(Operation::Describe, ResourceType::Topic, name).map_err(denied)?;
    call.check(ResourceType::Topic, name).map_err(|code| match image.topic_ids.get(name.as_str()) {
        Some(_) => denied(code),
        None => ApiError::new(Code::UnknownTopicOrPartition, "there is no such topic"),
    })
}

fn topic_ref(topic: &DeleteTopicState, image: &Image) -> Result<TopicRef, ApiError> {
    let by_id = image.topics.get(&TopicId(topic.topic_id)).map(|known| &*known.name);
    // Without its coordinator's log, an open transaction would never end.
    if by_id
        .or(topic.name.as_ref().map(|name| name.as_str()))
        .is_some_and(|name| INTERNAL_TOPICS.contains(&name))
    {
        return Err(ApiError::new(
            Code::InvalidTopicException,
            "an internal topic cannot be deleted",
        ));
    }
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (None, false) => Ok(TopicRef::Id(TopicId(topic.topic_id))),
        _ => Err(ApiError::new(Code::InvalidRequest, "give either a topic's name or its id")),
    }
}
