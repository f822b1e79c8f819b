//! InitProducerId, for idempotent producers.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::groups::NO_TRANSACTIONS;
use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I16, I32, I64, STRING, Shape};

pub(super) const SHAPE: Shape = &[STRING, I32, I64.since(3), I16.since(3)];

/// As in Kafka, a producer with no transactional id gets a fresh id even if it names its old one.
pub(super) async fn answer(
    call: &Call,
    request: InitProducerIdRequest,
) -> Result<InitProducerIdResponse, Fault> {
    let id = match request.transactional_id {
        Some(_) => Err(NO_TRANSACTIONS.code()),
        None => call.session.shard.control.producer_id().await.map_err(|error| error.code),
    };
    let response = InitProducerIdResponse::default();
    Ok(match id {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    })
}
