//! A producer's requests, on the shard that owns its partition of `__transaction_state`.
//!
//! EndTxn is answered before the markers are written, so a producer's next request may arrive
//! first. Kafka refuses that request, and the client backs off for 20 ms or more. Stave holds it.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use stave_engine::TransactionVersion;
use stave_protocol::PartitionId;

use super::machine::RequestError;
use super::{ANSWER_TIMEOUT, Host, Producer, TransactionRecord, Transactions, before};
use crate::coordinator::{Context, Machine, partition_for};
use crate::metadata::Image;

pub(super) const ID_BYTES_MAX: usize = 1024;
/// After this, a request that waits for markers gets CONCURRENT_TRANSACTIONS.
pub(super) const HOLD_TIMEOUT: Duration = Duration::from_millis(500);

/// The partition that keeps a transactional id.
pub(super) fn state_partition(image: &Image, id: &str) -> Result<PartitionId, Code> {
    if !(1..=ID_BYTES_MAX).contains(&id.len()) {
        return Err(Code::InvalidRequest);
    }
    partition_for(image, Transactions::TOPIC, id).ok_or(Code::NotCoordinator)
}

pub(crate) async fn init(
    host: &impl Host,
    id: &str,
    timeout_ms: i32,
    current: Option<Producer>,
) -> Result<Producer, Code> {
    decide(host, id, |machine, unused_id, context| {
        machine.init(id, timeout_ms, current, unused_id, context)
    })
    .await
}

/// AddPartitionsToTxn and AddOffsetsToTxn, which only transaction version 1 has.
pub(crate) async fn add_partitions(
    host: &impl Host,
    id: &str,
    producer: Producer,
    partitions: &[PartitionId],
) -> Result<(), Code> {
    decide(host, id, |machine, _, context| {
        machine.add_partitions(id, producer, partitions, TransactionVersion::V1, context)
    })
    .await
}

pub(crate) async fn end(
    host: &impl Host,
    id: &str,
    producer: Producer,
    committed: bool,
    txn_version: TransactionVersion,
) -> Result<Producer, Code> {
    decide(host, id, |machine, unused_id, context| {
        machine.end(id, producer, committed, txn_version, unused_id, context)
    })
    .await
}

/// Returns uncommitted state too, so that this works while the partition's HW is stuck.
pub(crate) fn describe(host: &impl Host, id: &str) -> Result<TransactionRecord, Code> {
    let find = |machine: &mut Transactions, context: &mut Context<'_>| {
        let mut record = machine.records().get(id)?.clone();
        if record.started_ms >= 0 {
            record.started_ms = context.now.date_of(record.started_ms);
        }
        Some(record)
    };
    let found = host.coordinators().transactions.step(state_partition(&host.image(), id)?, find)?;
    found.value.ok_or(Code::TransactionalIdNotFound)
}

/// Retries `request` on the state machine until it has a result, and waits for that to commit.
pub(super) async fn decide<T>(
    host: &impl Host,
    id: &str,
    request: impl Fn(&mut Transactions, Option<i64>, &mut Context<'_>) -> Result<T, RequestError>,
) -> Result<T, Code> {
    let (coordinator, partition) =
        (&host.coordinators().transactions, state_partition(&host.image(), id)?);
    let deciding = async {
        let (mut hold, mut unused_id) = (host.sleep(HOLD_TIMEOUT), None);
        loop {
            let tentative = coordinator
                .change(partition, |machine, context| request(machine, unused_id, context))?;
            match tentative.value {
                Err(RequestError::Busy(completed)) => {
                    _ = before(&mut hold, completed).await.ok_or(Code::ConcurrentTransactions)?;
                }
                Err(RequestError::NeedsId) => {
                    let id = host.producer_id().await;
                    unused_id = Some(id.ok_or(Code::CoordinatorLoadInProgress)?);
                }
                Err(RequestError::Refused(code)) => {
                    return coordinator.committed(tentative).await.and(Err(code));
                }
                Ok(_) => {
                    let answer = coordinator.committed(tentative).await?;
                    return Ok(answer.unwrap_or_else(|_| unreachable!("it was matched above")));
                }
            }
        }
    };
    before(host.sleep(ANSWER_TIMEOUT), deciding).await.unwrap_or(Err(Code::CoordinatorNotAvailable))
}
