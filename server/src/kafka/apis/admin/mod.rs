//! The admin APIs. The controller decides each change, and these modules only translate between its
//! types and Kafka's.

pub(super) mod acls;
pub(super) mod alter_configs;
pub(super) mod cluster;
pub(super) mod delete_records;
pub(super) mod describe_configs;
pub(super) mod describe_partitions;
pub(super) mod log_dirs;
mod loggers;
pub(super) mod partitions;
pub(super) mod quotas;
pub(super) mod reassignments;
pub(super) mod users;
pub(super) mod voters;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use stave_protocol::BrokerId;

use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, Resource};
use crate::config::dynamic;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::{self, text};
use crate::metadata::Image;
use crate::security::acl::ResourceType;

/// Kafka's types of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const GROUP: i8 = 32;
/// The group coordinator has the same limit.
const GROUP_ID_MAX_BYTES: usize = 512;
/// Replaces a timeout of zero, which some clients send while still expecting the result.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// A message can quote what the client sent, and must still fit in a string.
const MESSAGE_MAX_BYTES: usize = 1024;

/// The control thread's image, which shows what a client has just changed through this broker.
pub(super) fn latest_image(call: &Call) -> Arc<Image> {
    call.session.shard.control.views().borrow().image.clone()
}

/// The topic, broker or group that a request names, if the sender is authorized for its settings.
fn resource(call: &Call, kind: i8, name: &str) -> Result<Resource, ApiError> {
    let admitted = match kind {
        TOPIC => call.check(ResourceType::Topic, name),
        GROUP => call.check(ResourceType::Group, name),
        _ => call.check_cluster(),
    };
    admitted.map_err(denied)?;
    let refuse = |message| ApiError::new(Code::InvalidRequest, message);
    match kind {
        TOPIC => Ok(Resource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(Resource::Broker(None)),
        BROKER => name.parse().map(|id| Resource::Broker(Some(BrokerId(id)))).map_err(|_| {
            refuse("a broker is named by its id, and the default for all of them by an empty name")
        }),
        GROUP if (1..=GROUP_ID_MAX_BYTES).contains(&name.len()) => {
            Ok(Resource::Group(name.to_owned()))
        }
        GROUP => Err(refuse("a group's id is empty or too long, and there is no default group")),
        BROKER_LOGGER => Err(refuse("loggers change only through IncrementalAlterConfigs")),
        _ => Err(refuse("only topics, brokers, their loggers and groups have settings")),
    }
}

/// Logs which of the settings that a client has set are only stored. A response cannot say so,
/// because some clients take any message in it for a failure.
pub(super) fn warn_of_no_effect<'a>(resource: &Resource, names: impl Iterator<Item = &'a str>) {
    let names = Vec::from_iter(names.filter(|name| dynamic::has_no_effect(name)));
    if !names.is_empty() {
        let owner = match resource {
            Resource::Topic(name) => format!("topic {name:?}"),
            Resource::Broker(Some(id)) => format!("broker {id}"),
            Resource::Broker(None) => "the cluster".to_owned(),
            Resource::Group(id) => format!("group {id:?}"),
        };
        let names = names.join(", ");
        tracing::warn!(
            "these Kafka settings of {owner} have no effect here: {}",
            names.escape_debug()
        );
    }
}

/// Makes a change if the sender is `admitted`, and otherwise refuses each of its items.
async fn administer(
    call: &Call,
    admitted: Result<(), Code>,
    change: Admin,
    timeout: Duration,
) -> Vec<Result<(), ApiError>> {
    match admitted {
        Ok(()) => call.session.shard.control.administer(change, timeout).await,
        Err(code) => vec![Err(denied(code)); change.items()],
    }
}

fn code_and_message(result: &Result<(), ApiError>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |error| (error.code, message(error)))
}

/// Sends the well-formed items to the controller, and returns a result for every item, in order.
pub(super) async fn forward<T, R, F: Future<Output = Vec<Result<R, ApiError>>>>(
    checked: impl Iterator<Item = Result<T, ApiError>>,
    send: impl FnOnce(Vec<T>) -> F,
) -> Vec<Result<R, ApiError>> {
    let mut items = Vec::new();
    let checks: Vec<_> = checked.map(|item| item.map(|item| items.push(item))).collect();
    // A request with no valid item is not sent to the controller.
    let is_refused = items.is_empty();
    let mut results = if is_refused { Vec::new() } else { send(items).await }.into_iter();
    let mut next = || results.next().expect("the controller answers for each item");
    checks.into_iter().map(|check| check.and_then(|()| next())).collect()
}

pub(super) fn timeout(milliseconds: i32) -> Duration {
    if milliseconds > 0 { wire::duration(milliseconds) } else { DEFAULT_TIMEOUT }
}

pub(super) fn message(error: &ApiError) -> Option<StrBytes> {
    Some(text(&error.message[..error.message.floor_char_boundary(MESSAGE_MAX_BYTES)]))
}
