//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_request,
    incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{
    BROKER_LOGGER, DEFAULT_TIMEOUT, code_and_message, forward, latest_image, loggers, resource,
    warn_of_no_effect,
};
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, Resource, duplicates, require_format_2};
use crate::config::dynamic::{Edit, Edits, Values};
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I8, STRING, Shape, structures};

pub(crate) const REPLACE: Shape = &[structures(&[I8, STRING, structures(&[STRING, STRING])]), BOOL];
pub(crate) const EDIT: Shape =
    &[structures(&[I8, STRING, structures(&[STRING, I8, STRING])]), BOOL];

/// Kafka's operations.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(crate) async fn replace(
    call: &Call,
    request: AlterConfigsRequest,
) -> Result<AlterConfigsResponse, Fault> {
    let checked = request.resources.iter().map(|asked| {
        let each = asked.configs.iter().map(|one| (&one.name, SET, &one.value));
        Ok((resource(call, asked.resource_type, &asked.resource_name)?, edits(each, true)?))
    });
    let results = alter(call, checked, request.validate_only).await;
    let responses = request.resources.into_iter().zip(results).map(|(asked, result)| {
        let (code, message) = code_and_message(&result);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(AlterConfigsResponse::default().with_responses(responses.collect()))
}

pub(crate) async fn edit(
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> Result<IncrementalAlterConfigsResponse, Fault> {
    let edits_of = |asked: &incremental_alter_configs_request::AlterConfigsResource| {
        edits(asked.configs.iter().map(|one| (&one.name, one.config_operation, &one.value)), false)
    };
    let stored = request.resources.iter().filter(|asked| asked.resource_type != BROKER_LOGGER);
    let checked = stored.map(|asked| {
        Ok((resource(call, asked.resource_type, &asked.resource_name)?, edits_of(asked)?))
    });
    let validate_only = request.validate_only;
    let mut results = alter(call, checked, validate_only).await.into_iter();
    let for_loggers = request.resources.iter().filter(|asked| asked.resource_type == BROKER_LOGGER);
    let repeated = duplicates(for_loggers.map(|asked| &asked.resource_name));
    let responses = request.resources.iter().map(|asked| {
        let name = &asked.resource_name;
        let result = match asked.resource_type {
            BROKER_LOGGER if repeated.contains(name) => Err(named_twice()),
            BROKER_LOGGER => loggers::alter(call, name, edits_of(asked), validate_only),
            _ => results.next().expect("each stored resource has a result"),
        };
        let (code, message) = code_and_message(&result);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(IncrementalAlterConfigsResponse::default().with_responses(responses.collect()))
}

async fn alter(
    call: &Call,
    checked: impl Iterator<Item = Result<(Resource, Edits), ApiError>>,
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let control = &call.session.shard.control;
    let checked = Vec::from_iter(checked);
    let repeated = duplicates(checked.iter().flatten().map(|(resource, _)| resource));
    let repeated = BTreeSet::from_iter(repeated.into_iter().cloned());
    let checked = checked.into_iter().map(|item| match item? {
        (resource, _) if repeated.contains(&resource) => Err(named_twice()),
        (resource, edits) => admit(call, resource, edits),
    });
    let send = async |resources: Vec<(Resource, Edits)>| {
        let change = Admin::AlterConfigs { resources: resources.clone(), validate_only };
        let results = control.administer(change, DEFAULT_TIMEOUT).await;
        for ((resource, edits), result) in resources.iter().zip(&results) {
            if result.is_ok() && !validate_only {
                warn_of_no_effect(resource, edits.names_set());
            }
        }
        results
    };
    forward(checked, send).await
}

fn named_twice() -> ApiError {
    ApiError::new(Code::InvalidRequest, "the request names this resource more than once")
}

/// The checks that need a broker's own settings, which a node that is only a controller lacks.
fn admit(call: &Call, resource: Resource, mut edits: Edits) -> Result<(Resource, Edits), ApiError> {
    let (config, image, none) = (&call.session.shard.config, latest_image(call), Values::new());
    match &resource {
        Resource::Topic(_) => {}
        &Resource::Broker(id) => {
            if id == Some(config.node_id) && config.disclosed.drop_reloads(&mut edits) {
                tracing::info!("a store is reloaded whenever its file changes, with no request");
            }
            let old = image.broker_settings.get(&id).unwrap_or(&none);
            (edits.of_broker(old, id.is_none()))
                .and_then(|new| {
                    config.groups.admit_default(&edits, &new)?;
                    config.admit_connection_limits(&image, id, &edits, &new)
                })
                .map_err(|message| ApiError::new(Code::InvalidRequest, message))?;
        }
        Resource::Group(id) => {
            require_format_2(&image, "for a group's own settings")?;
            (edits.of_group(image.group_settings.get(id).unwrap_or(&none)))
                .and_then(|new| config.groups.admit(&new))
                .map_err(|message| ApiError::new(Code::InvalidConfig, message))?;
        }
    }
    Ok((resource, edits))
}

fn edits<'a>(
    each: impl Iterator<Item = (&'a StrBytes, i8, &'a Option<StrBytes>)>,
    replace: bool,
) -> Result<Edits, ApiError> {
    let mut by_name = BTreeMap::new();
    for (name, operation, value) in each {
        let refuse = |why| Err(ApiError::new(Code::InvalidRequest, format!("{name:?} {why}")));
        let edit = match (operation, value.as_ref().map(StrBytes::to_string)) {
            (DELETE, _) => Edit::Delete,
            (_, None) => return refuse("has no value"),
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(value)) => Edit::Append(value),
            (SUBTRACT, Some(value)) => Edit::Subtract(value),
            _ => return refuse("has an operation other than set, delete, append or subtract"),
        };
        if by_name.insert(name.to_string(), edit).is_some() {
            return refuse("is named more than once");
        }
    }
    Ok(Edits { replace, by_name })
}
