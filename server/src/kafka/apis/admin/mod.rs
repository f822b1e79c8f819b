//! The admin APIs. The controller decides each change, and these modules only translate between its
//! types and Kafka's.

pub(super) mod acls;
pub(super) mod alter_configs;
pub(super) mod cluster;
pub(super) mod delete_records;
pub(super) mod describe_configs;
pub(super) mod describe_partitions;
pub(super) mod log_dirs;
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

use super::topics::message;
use crate::cluster::control::ApiError;
use crate::cluster::controller::{Admin, Resource};
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::metadata::Image;
use crate::security::acl::ResourceType;

/// Kafka's types of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The control thread's image, which shows what a client has just changed through this broker.
pub(super) fn latest_image(call: &Call) -> Arc<Image> {
    call.session.shard.control.views().borrow().image.clone()
}

/// The topic or broker that a request names, if the sender is authorized for its settings.
fn resource(call: &Call, kind: i8, name: &str) -> Result<Resource, ApiError> {
    let admitted =
        if kind == TOPIC { call.check(ResourceType::Topic, name) } else { call.check_cluster() };
    admitted.map_err(denied)?;
    let refuse = |message| ApiError::new(Code::InvalidRequest, message);
    match kind {
        TOPIC => Ok(Resource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(Resource::Broker(None)),
        BROKER => name.parse().map(|id| Resource::Broker(Some(BrokerId(id)))).map_err(|_| {
            refuse("a broker is named by its id, and the default for all of them by an empty name")
        }),
        _ => Err(refuse("only topics and brokers have settings")),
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
