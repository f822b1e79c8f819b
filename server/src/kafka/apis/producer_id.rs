//! InitProducerId, for idempotent producers and for transactional ones.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};

use crate::coordinator::transactions::{self, Producer, Transactions};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I16, I32, I64, STRING, Shape};
use crate::kafka::{Fault, codes};
use crate::security::acl::{Operation, ResourceType};

pub(super) const SHAPE: Shape = &[STRING, I32, I64.since(3), I16.since(3)];

/// As in Kafka, a producer with no transactional id gets a fresh id even if it names its old one.
pub(super) async fn answer(
    call: &Call,
    request: InitProducerIdRequest,
) -> Result<InitProducerIdResponse, Fault> {
    let (shard, timeout_ms) = (&call.session.shard, request.transaction_timeout_ms);
    let named = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let current = (named != Producer::NONE).then_some(named);
    let admitted = match &request.transactional_id {
        Some(id) => call.check(ResourceType::TransactionalId, id),
        None if may_write(call) => Ok(()),
        None => call.check_cluster(),
    };
    let producer = match (admitted, request.transactional_id) {
        (Err(code), _) => Err(code.code()),
        (_, None) => match shard.control.producer_id().await {
            Ok(id) => Ok(Producer { id, epoch: 0 }),
            Err(error) => Err(error.code),
        },
        _ if current.is_some_and(|current| current.id < 0 || current.epoch < 0) => {
            Err(Code::InvalidRequest.code())
        }
        (_, Some(id)) => shard
            .on_coordinator::<Transactions, _, _>(&id.clone(), async move |shard, _| {
                transactions::init(&shard, &id, timeout_ms, current).await
            })
            .await
            .map_err(|code| {
                codes::of_coordinator(code, ApiKey::InitProducerId, call.version).code()
            }),
    };
    let Producer { id, epoch } = producer.unwrap_or(Producer::NONE);
    Ok(InitProducerIdResponse::default()
        .with_error_code(producer.err().unwrap_or(0))
        .with_producer_id(id.into())
        .with_producer_epoch(epoch))
}

fn may_write(call: &Call) -> bool {
    call.bound().is_none_or(|(subject, acls)| {
        acls.allow_some(subject, Operation::Write, ResourceType::Topic)
    })
}
