//! FindCoordinator: the leader of the internal partition that has a key. Asking creates the topic.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::cluster::control::ApiError;
use crate::coordinator::partition_for;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I8, STRING, Shape, array};
use crate::kafka::wire::text;
use crate::kafka::{Fault, partitions};
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::net;
use crate::security::acl::ResourceType;

pub(super) const SHAPE: Shape = &[STRING.until(3), I8.since(1), array(&STRING).since(4)];

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
/// The controller usually fences a broker within this time of its crash.
const FAILOVER_WAIT: Duration = Duration::from_millis(300);

pub(super) async fn answer(
    call: &Call,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse, Fault> {
    await_failover(call).await;
    let is_batch = call.version >= 4;
    let keys = if is_batch { request.coordinator_keys } else { vec![request.key] };
    let topics = topics_of(call, request.key_type, &keys).await;
    let mut found = Vec::from_iter(keys.iter().zip(topics).map(|(key, topic)| match topic {
        Ok((topic, image)) => leader(call, &image, topic, key).unwrap_or_else(|| {
            failed(&ApiError::new(Code::CoordinatorNotAvailable, "its partition has no leader"))
        }),
        Err(error) => failed(&error),
    }));
    let response = FindCoordinatorResponse::default();
    if is_batch {
        let each = found.into_iter().zip(keys).map(|(found, key)| found.with_key(key));
        return Ok(response.with_coordinators(each.collect()));
    }
    let found = found.remove(0);
    Ok(response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port))
}

/// A client asks the moment that its coordinator crashes, before the controller knows. If it is told
/// the same broker, and that restarts, the client keeps the wrong coordinator until a request fails.
/// So just after a link to a leader has broken, this briefly waits for new metadata.
async fn await_failover(call: &Call) {
    let shard = &call.session.shard;
    let broken_link = *shard.shared.broken_link.lock().expect("no holder panics");
    if let Some((broken_at, version)) = broken_link
        && let Some(wait) = FAILOVER_WAIT.checked_sub(broken_at.elapsed())
    {
        let mut views = shard.control.views();
        net::timeout(wait, views.wait_for(|view| view.image.version > version).map(drop)).await;
    }
}

/// For each key, its internal topic and an image with that topic. A denied key creates no topic.
async fn topics_of(
    call: &Call,
    key_type: i8,
    keys: &[StrBytes],
) -> Vec<Result<(&'static str, Arc<Image>), ApiError>> {
    let (topic, resource) = match key_type {
        GROUP_KEY => (OFFSETS_TOPIC, ResourceType::Group),
        TRANSACTION_KEY => (TRANSACTIONS_TOPIC, ResourceType::TransactionalId),
        _ => {
            let error = ApiError::new(Code::InvalidRequest, "no coordinator has that type");
            return vec![Err(error); keys.len()];
        }
    };
    let (mut topics, mut image) = (Vec::new(), None);
    for key in keys {
        if let Err(code) = call.check(resource, key) {
            topics.push(Err(denied(code)));
            continue;
        }
        if image.is_none() {
            image = Some(call.session.shard.with_internal_topic(topic).await);
        }
        topics.extend(image.clone().map(|image| Ok((topic, image?))));
    }
    topics
}

fn leader(call: &Call, image: &Image, topic: &str, key: &str) -> Option<Coordinator> {
    let (_, partition) = image.partition(partition_for(image, topic, key)?)?;
    let leader = partitions::endpoint(image, partition.state.leader?, &call.session.listener)?;
    let found = Coordinator::default()
        .with_error_message(None)
        .with_node_id(leader.id.0.into())
        .with_host(text(&leader.address.host))
        .with_port(leader.address.port.into());
    Some(found)
}

fn failed(error: &ApiError) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code)
        .with_error_message(Some(text(&error.message)))
        .with_node_id((-1).into())
        .with_port(-1)
}
