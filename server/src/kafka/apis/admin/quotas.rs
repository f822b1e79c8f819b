//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};

use super::{DEFAULT_TIMEOUT, code_and_message, forward, latest_image, message};
use crate::admission::quotas::{Entity, Flow, NAME_MAX_BYTES, Who};
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, QuotaChange, require_format_2};
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I8, I64, STRING, Shape, structures};
use crate::kafka::wire::text;
use crate::metadata::Image;

pub(crate) const DESCRIBE: Shape = &[structures(&[STRING, I8, STRING]), BOOL];
pub(crate) const ALTER: Shape =
    &[structures(&[structures(&[STRING, STRING]), structures(&[STRING, I64, BOOL])]), BOOL];

/// Kafka's types of entity. No address has a quota here.
const USER: &str = "user";
const CLIENT: &str = "client-id";
const ADDRESS: &str = "ip";

/// Kafka's ways to match a name.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// The entity types that must be present, each with the name to match. `None` matches any name.
type Filter<'a> = BTreeMap<&'a str, Option<Who<&'a str>>>;

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(Code::InvalidRequest, message)
}

pub(crate) async fn describe(
    call: &Call,
    request: DescribeClientQuotasRequest,
) -> Result<DescribeClientQuotasResponse, Fault> {
    let response = DescribeClientQuotasResponse::default();
    let filter =
        match call.check_cluster().map_err(denied).and_then(|()| filter(&request.components)) {
            Ok(filter) => filter,
            Err(error) => {
                let response = response.with_error_code(error.code).with_entries(None);
                return Ok(response.with_error_message(message(&error)));
            }
        };
    let matches = |entity: &Entity| {
        let fits = |(kind, who)| filter.get(kind).is_some_and(|one| one.is_none_or(|is| is == who));
        parts(entity).filter(|&part| fits(part)).count() == filter.len()
            && (!request.strict || parts(entity).count() == filter.len())
    };
    let image = latest_image(call);
    let entities = image.quotas.all().iter().chain(image.work_quotas.all()).map(|row| &row.0);
    let found = BTreeSet::from_iter(entities.filter(|entity| matches(entity)));
    let found = found.into_iter().map(|entity| entry(&image, entity));
    Ok(response.with_error_message(None).with_entries(Some(found.collect())))
}

fn filter(components: &[ComponentData]) -> Result<Filter<'_>, ApiError> {
    let mut filter = Filter::new();
    for ComponentData { entity_type, match_type, _match: name, .. } in components {
        if entity_type.is_empty() {
            return Err(invalid("each part of a filter needs a type of entity"));
        }
        if ![USER, CLIENT, ADDRESS].contains(&entity_type.as_str()) {
            let message = format!("{:?} is not a type of entity", entity_type.as_str());
            return Err(ApiError::new(Code::UnsupportedVersion, message));
        }
        let wanted = match (*match_type, name) {
            (EXACT, Some(name)) => Some(Who::Named(name.as_str())),
            (DEFAULT, None) => Some(Who::Default),
            (ANY, None) => None,
            _ => return Err(invalid("match a name exactly, or the default or any with no name")),
        };
        if filter.insert(entity_type, wanted).is_some() {
            return Err(invalid(format!("the filter has the type {entity_type} more than once")));
        }
    }
    if filter.contains_key(ADDRESS) && filter.len() > 1 {
        return Err(invalid("a filter for an ip cannot also be for a user or a client-id"));
    }
    Ok(filter)
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, Who<&str>)> {
    let both = [(USER, entity.user.borrowed()), (CLIENT, entity.client.borrowed())];
    both.into_iter().filter(|&(_, who)| who != Who::Unspecified)
}

fn entry(image: &Image, entity: &Entity) -> described::EntryData {
    let parts = parts(entity).map(|(kind, who)| {
        let name = if let Who::Named(name) = who { Some(text(name)) } else { None };
        described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
    });
    let values = Flow::ALL.into_iter().filter_map(|flow| {
        let value = described::ValueData::default().with_key(flow.key().into());
        Some(value.with_value(flow.value(image.quotas_on(flow).get(entity)[flow.index()]?)))
    });
    described::EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

pub(crate) async fn alter(
    call: &Call,
    request: AlterClientQuotasRequest,
) -> Result<AlterClientQuotasResponse, Fault> {
    let (control, validate_only) = (&call.session.shard.control, request.validate_only);
    let send = |changes| {
        control.administer(Admin::AlterQuotas { changes, validate_only }, DEFAULT_TIMEOUT)
    };
    let (admitted, image) = (call.check_cluster(), latest_image(call));
    let checked = request
        .entries
        .iter()
        .map(|asked| admitted.map_err(denied).and_then(|()| change(&image, asked)));
    let results = forward(checked, send).await;
    let entries = request.entries.into_iter().zip(results).map(|(asked, result)| {
        let parts = asked.entity.into_iter().map(|part| {
            altered::EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        let (code, message) = code_and_message(&result);
        altered::EntryData::default()
            .with_entity(parts.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(AlterClientQuotasResponse::default().with_entries(entries.collect()))
}

fn change(image: &Image, asked: &EntryData) -> Result<QuotaChange, ApiError> {
    let (entity, mut edits) = (entity(&asked.entity)?, BTreeMap::new());
    for OpData { key, value, remove, .. } in &asked.ops {
        let key = key.as_str();
        let flow = Flow::ALL.into_iter().find(|flow| flow.key() == key).ok_or_else(|| {
            let keys = Flow::ALL.map(Flow::key).join(", ");
            invalid(format!("the quotas are {keys}, and not {key:?}"))
        })?;
        let rate = flow.rate(*value).filter(|_| !remove);
        if rate.is_none() && !remove {
            let valid =
                if flow.is_work() { "a number above 0" } else { "a whole number from 1 up" };
            return Err(invalid(format!("{key} must be {valid}")));
        }
        if edits.insert(flow, rate).is_some() {
            return Err(invalid(format!("{key} is named more than once")));
        }
    }
    // In format 1 there is no quota on work to remove, and the controller may not know the flow.
    if let Err(error) = require_format_2(image, "for quotas other than the byte rates")
        && edits.extract_if(.., |flow, _| flow.is_work()).any(|(_, rate)| rate.is_some())
    {
        return Err(error);
    }
    Ok((entity, edits.into_iter().collect()))
}

fn entity(parts: &[EntityData]) -> Result<Entity, ApiError> {
    let shape = || invalid("a quota is for one user, one client-id, or one of each");
    let mut entity = Entity { user: Who::Unspecified, client: Who::Unspecified };
    for part in parts {
        let who = match part.entity_type.as_str() {
            USER if entity.user == Who::Unspecified => &mut entity.user,
            CLIENT if entity.client == Who::Unspecified => &mut entity.client,
            _ => return Err(shape()),
        };
        *who = match part.entity_name.as_deref() {
            None => Who::Default,
            Some(name) if (1..=NAME_MAX_BYTES).contains(&name.len()) => Who::Named(name.to_owned()),
            Some(_) => return Err(invalid(format!("a name has 1 to {NAME_MAX_BYTES} bytes"))),
        };
    }
    if parts.is_empty() { Err(shape()) } else { Ok(entity) }
}
