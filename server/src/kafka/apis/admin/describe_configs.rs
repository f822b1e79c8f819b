//! DescribeConfigs, and ListConfigResources for what can be described.

use std::collections::BTreeSet;

use bytes::BufMut;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    DescribeConfigsRequest, ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use stave_protocol::settings::NO_EFFECT;

use super::{BROKER, BROKER_LOGGER, GROUP, TOPIC, latest_image, loggers, message, resource};
use crate::cluster::control::ApiError;
use crate::cluster::controller::Resource;
use crate::config::describe::{Described, Describer};
use crate::config::dynamic;
use crate::kafka::call::{Call, Work};
use crate::kafka::wire::shape::{BOOL, I8, STRING, Shape, array, structures};
use crate::kafka::wire::{Response, put_varint, text};
use crate::kafka::{Fault, partitions};
use crate::metadata::Image;
use crate::net;
use crate::security::acl::{Operation, ResourceType};

pub(crate) const DESCRIBE: Shape =
    &[structures(&[I8, STRING, array(&STRING)]), BOOL, BOOL.since(3)];
pub(crate) const LIST: Shape = &[array(&I8).since(1)];

const FLEXIBLE_SINCE: i16 = 4;
const RESOURCES_PER_YIELD: usize = 32;
/// Kafka has settings for these, and Stave has none.
const CLIENT_METRICS: i8 = 16;

pub(crate) fn describe(call: Call) -> Work {
    Work::InTurn(Box::pin(async move { respond(call).await.map(Some) }))
}

/// Encodes each result as it is made. Building all results first would take many times their size
/// on the wire, and stall the shard.
async fn respond(mut call: Call) -> Result<Response, Fault> {
    let mut request: DescribeConfigsRequest = call.decode()?;
    // Each resource is answered once, or a small request could ask for an enormous response.
    let mut seen = BTreeSet::new();
    request.resources.retain(|one| seen.insert((one.resource_type, one.resource_name.clone())));
    let image = latest_image(&call);
    let describer = Describer::new(&call.session.shard.config, &image);

    let mut response = call.response::<DescribeConfigsRequest>();
    let (is_flexible, throttle_time_at) = (call.version >= FLEXIBLE_SINCE, response.fields.len());
    response.fields.put_i32(0);
    if is_flexible {
        put_varint(&mut response.fields, request.resources.len() + 1);
    } else {
        response.fields.put_i32(request.resources.len() as i32);
    }
    for (nth, asked) in (1..).zip(request.resources) {
        let found = settings(&call, &image, &describer, &asked);
        let result = result(asked, found, request.include_synonyms, request.include_documentation);
        call.count_error(result.error_code);
        response.encode(&result, call.version)?;
        if nth % RESOURCES_PER_YIELD == 0 {
            net::yield_to_reactor().await;
        }
    }
    if is_flexible {
        response.fields.put_u8(0);
    }
    (&mut response.fields[throttle_time_at..]).put_i32(call.throttle_time_ms());
    Ok(response)
}

fn result(
    asked: DescribeConfigsResource,
    found: Result<Vec<Described>, ApiError>,
    with_synonyms: bool,
    with_documentation: bool,
) -> DescribeConfigsResult {
    let result = DescribeConfigsResult::default()
        .with_resource_type(asked.resource_type)
        .with_resource_name(asked.resource_name);
    match found {
        Ok(mut settings) => {
            if let Some(keys) = asked.configuration_keys.filter(|keys| !keys.is_empty()) {
                settings.retain(|setting| keys.iter().any(|key| **key == *setting.name));
            }
            let entries =
                settings.into_iter().map(|one| entry(one, with_synonyms, with_documentation));
            result.with_error_message(None).with_configs(entries.collect())
        }
        Err(error) => result.with_error_code(error.code).with_error_message(message(&error)),
    }
}

fn settings(
    call: &Call,
    image: &Image,
    describer: &Describer<'_>,
    asked: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    let here = call.session.shard.config.node_id;
    if asked.resource_type == BROKER_LOGGER {
        return loggers::describe(call, &asked.resource_name);
    }
    match resource(call, asked.resource_type, &asked.resource_name)? {
        Resource::Topic(name) => {
            crate::metadata::check_topic_name(&name)
                .map_err(|problem| ApiError::new(Code::InvalidTopicException, problem))?;
            let topic = partitions::topic_named(image, &name)
                .map_err(|code| ApiError::new(code, "there is no such topic"))?;
            Ok(describer.topic(&topic.settings, Some(topic), topic.partitions[0].original().len()))
        }
        Resource::Group(id) => Ok(describer.group(&id)),
        Resource::Broker(None) => Ok(describer.cluster()),
        Resource::Broker(Some(id)) if id == here => Ok(describer.broker()),
        Resource::Broker(Some(id)) => {
            let message = format!("this is broker {here}: ask broker {id} for its own settings");
            Err(ApiError::new(Code::InvalidRequest, message))
        }
    }
}

fn entry(
    setting: Described,
    with_synonyms: bool,
    with_documentation: bool,
) -> DescribeConfigsResourceResult {
    let is_noted = with_documentation && dynamic::has_no_effect(&setting.name);
    let source = setting.source();
    let synonyms = setting.synonyms.into_iter().filter(|_| with_synonyms);
    let synonyms = synonyms.map(|(name, value, source)| {
        DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(value.map(Into::into))
            .with_source(source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.is_read_only)
        .with_is_sensitive(setting.is_sensitive)
        .with_config_source(source as i8)
        .with_config_type(setting.value_type as i8)
        .with_synonyms(synonyms.collect())
        .with_documentation(is_noted.then(|| NO_EFFECT.into()))
}

pub(crate) async fn list(
    call: &Call,
    request: ListConfigResourcesRequest,
) -> Result<ListConfigResourcesResponse, Fault> {
    let (response, types) = (ListConfigResourcesResponse::default(), request.resource_types);
    if let Err(code) = call.check_cluster() {
        return Ok(response.with_error_code(code.code()));
    }
    if types
        .iter()
        .any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind))
    {
        return Ok(response.with_error_code(Code::UnsupportedVersion.code()));
    }
    // v0 asks for client metrics alone.
    let is_wanted = |kind| call.version > 0 && (types.is_empty() || types.contains(&kind));
    let (image, mut found) = (latest_image(call), Vec::new());
    let entry = |kind, name: &str| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(text(name))
    };
    for kind in [BROKER, BROKER_LOGGER].into_iter().filter(|&kind| is_wanted(kind)) {
        let live =
            image.brokers.keys().filter(|&&id| partitions::live_broker(&image, id).is_some());
        found.extend(live.map(|id| entry(kind, &id.to_string())));
    }
    let sees = |resource, name: &str| {
        call.sees(resource, name) || call.may(Operation::DescribeConfigs, resource, name)
    };
    if is_wanted(GROUP) {
        let seen = image.group_settings.keys().filter(|id| sees(ResourceType::Group, id));
        found.extend(seen.map(|id| entry(GROUP, id)));
    }
    if is_wanted(TOPIC) {
        let seen = image.topic_ids.keys().filter(|name| sees(ResourceType::Topic, name));
        found.extend(seen.map(|name| entry(TOPIC, name)));
    }
    Ok(response.with_config_resources(found))
}
