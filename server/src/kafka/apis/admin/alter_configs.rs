//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{DEFAULT_TIMEOUT, code_and_message, forward, resource};
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, Resource};
use crate::config::dynamic::{Edit, Edits};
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
    let checked = request.resources.iter().map(|asked| {
        let each = asked.configs.iter().map(|one| (&one.name, one.config_operation, &one.value));
        Ok((resource(call, asked.resource_type, &asked.resource_name)?, edits(each, false)?))
    });
    let results = alter(call, checked, request.validate_only).await;
    let responses = request.resources.into_iter().zip(results).map(|(asked, result)| {
        let (code, message) = code_and_message(&result);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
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
    let change = |resources| Admin::AlterConfigs { resources, validate_only };
    forward(checked, |resources| control.administer(change(resources), DEFAULT_TIMEOUT)).await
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
