//! A producer's requests, on the core that owns its partition of `__transaction_state`.
//!
//! EndTxn is answered before the markers are written, so a prompt producer's next request meets
//! them. Kafka refuses it, and the client backs off for 20 ms or more. Here it is held instead.

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use stave_engine::TransactionVersion;
use stave_protocol::PartitionId;

use super::machine::Setback;
use super::{ANSWER_LIMIT, Host, Producer, TransactionRecord, Transactions, before};
use crate::coordinator::{Context, Machine, partition_for};
use crate::metadata::Image;

pub(super) const ID_BYTES_MAX: usize = 1024;
/// After this, a request that waits for markers gets CONCURRENT_TRANSACTIONS.
pub(super) const HOLD_LIMIT: Duration = Duration::from_millis(500);

/// The partition that keeps a transactional id.
pub(super) fn home(image: &Image, id: &str) -> Result<PartitionId, Code> {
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

/// AddPartitionsToTxn and AddOffsetsToTxn, which only the first generation sends.
pub(crate) async fn enrol(
    host: &impl Host,
    id: &str,
    producer: Producer,
    partitions: &[PartitionId],
) -> Result<(), Code> {
    decide(host, id, |machine, _, context| {
        machine.enrol(id, producer, partitions, TransactionVersion::V1, context)
    })
    .await
}

pub(crate) async fn end(
    host: &impl Host,
    id: &str,
    producer: Producer,
    committed: bool,
    generation: TransactionVersion,
) -> Result<Producer, Code> {
    decide(host, id, |machine, unused_id, context| {
        machine.end(id, producer, committed, generation, unused_id, context)
    })
    .await
}

/// The state at the log's end, so that it can be seen while the partition commits nothing.
pub(crate) fn describe(host: &impl Host, id: &str) -> Result<TransactionRecord, Code> {
    let find = |machine: &mut Transactions, context: &mut Context<'_>| {
        let mut record = machine.records().get(id)?.clone();
        if record.started_ms >= 0 {
            record.started_ms = context.now.date_of(record.started_ms);
        }
        Some(record)
    };
    let found = host.coordinators().transactions.step(home(&host.image(), id)?, find)?;
    found.value.ok_or(Code::TransactionalIdNotFound)
}

/// Puts a request to its machine until that has an answer, and gives it once it is committed.
pub(super) async fn decide<T>(
    host: &impl Host,
    id: &str,
    request: impl Fn(&mut Transactions, Option<i64>, &mut Context<'_>) -> Result<T, Setback>,
) -> Result<T, Code> {
    let (coordinator, partition) = (&host.coordinators().transactions, home(&host.image(), id)?);
    let deciding = async {
        let (mut hold, mut unused_id) = (host.sleep(HOLD_LIMIT), None);
        loop {
            let tentative = coordinator
                .change(partition, |machine, context| request(machine, unused_id, context))?;
            match tentative.value {
                Err(Setback::Busy(concluded)) => {
                    _ = before(&mut hold, concluded).await.ok_or(Code::ConcurrentTransactions)?;
                }
                Err(Setback::NeedsId) => {
                    let id = host.producer_id().await;
                    unused_id = Some(id.ok_or(Code::CoordinatorLoadInProgress)?);
                }
                Err(Setback::Refused(code)) => {
                    return coordinator.settled(tentative).await.and(Err(code));
                }
                Ok(_) => {
                    let answer = coordinator.settled(tentative).await?;
                    return Ok(answer.unwrap_or_else(|_| unreachable!("it was matched above")));
                }
            }
        }
    };
    before(host.sleep(ANSWER_LIMIT), deciding).await.unwrap_or(Err(Code::CoordinatorNotAvailable))
}
