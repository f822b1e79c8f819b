//! FindCoordinator: the leader of the internal partition that has a key. Asking creates the topic.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use crate::control::ApiError;
use crate::coordinator::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, partition_for};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I8, STRING, Shape, array};
use crate::kafka::wire::text;
use crate::kafka::{Fault, partitions};
use crate::metadata::Image;

pub(super) const SHAPE: Shape = &[STRING.until(3), I8.since(1), array(&STRING).since(4)];

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(super) async fn answer(
    call: &Call,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse, Fault> {
    let home = async {
        let topic = match request.key_type {
            GROUP_KEY => OFFSETS_TOPIC,
            TRANSACTION_KEY => TRANSACTIONS_TOPIC,
            _ => return Err(ApiError::new(Code::InvalidRequest, "no coordinator has that type")),
        };
        Ok((topic, call.session.shard.with_internal_topic(topic).await?))
    };
    let home = home.await;
    let find = |key: &str| match &home {
        Ok((topic, image)) => leader(call, image, topic, key).unwrap_or_else(|| {
            nobody(&ApiError::new(Code::CoordinatorNotAvailable, "its partition has no leader"))
        }),
        Err(error) => nobody(error),
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= 4 {
        let each = request.coordinator_keys.into_iter().map(|key| find(&key).with_key(key));
        return Ok(response.with_coordinators(each.collect()));
    }
    let found = find(&request.key);
    Ok(response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port))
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

fn nobody(error: &ApiError) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code)
        .with_error_message(Some(text(&error.message)))
        .with_node_id((-1).into())
        .with_port(-1)
}
