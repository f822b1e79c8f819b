//! An operator's abort of the transaction that a producer has open in one partition (KIP-664).
//!
//! A marker in that partition alone would let a live transaction go on to commit without those
//! records. So the leader first asks every coordinator, since it does not know the transactional id.
//! A coordinator that has the transaction aborts all of it. The leader writes a marker itself only
//! for a hanging transaction, which no coordinator has, and takes the epochs for it from its own log.

use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError as Code;
use stave_engine::{OpenTransaction, PartitionError, TransactionVersion};
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, PartitionId};

use super::markers::append_with;
use super::{ANSWER_TIMEOUT, Call, Host, Producer, Reply, before, leader};
use crate::metadata::{Format, TRANSACTIONS_TOPIC};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Asks one coordinator to abort the transaction that `producer` has open in `partition`.
#[derive(Debug)]
pub(crate) struct AbortRequest {
    /// The coordinator's partition of `__transaction_state`, and its epoch as the caller knows it.
    pub(super) coordinator: (PartitionId, LeaderEpoch),
    pub(super) producer: Producer,
    pub(super) partition: PartitionId,
}

/// The leader's side. It succeeds once the transaction's end is below HW, also if none was open.
pub(crate) async fn abort(
    host: &impl Host,
    partition: PartitionId,
    producer: Producer,
    coordinator_epoch: i32,
) -> Result<(), Code> {
    let engine = host.engine();
    let epoch = engine.bounds(partition, None).map_err(code_of)?.leader_epoch;
    let find = || engine.open_transaction(partition, epoch, producer.id).map_err(code_of);
    let open = find()?;
    if let Some(open) = open {
        if open.producer_epoch.is_some_and(|known| known != producer.epoch) {
            return Err(Code::InvalidProducerEpoch);
        }
        if open.coordinator_epoch > Some(coordinator_epoch) {
            return Err(Code::TransactionCoordinatorFenced);
        }
        if !ask_coordinators(host, partition, producer).await? {
            // The coordinators' answers do not cover a write or a marker that came meanwhile.
            if find()? != Some(open) {
                return Err(Code::ConcurrentTransactions);
            }
            end_hanging(host, partition, producer, open)?;
        }
    }
    let ended = async {
        while find()?.is_some_and(|now| open.is_some_and(|open| open.first == now.first)) {
            host.sleep(POLL_INTERVAL).await;
        }
        let end = engine.position(partition).ok_or(Code::NotLeaderOrFollower)?.end;
        engine.committed(partition, epoch, end).await.map_err(code_of)
    };
    before(host.sleep(ANSWER_TIMEOUT), ended).await.unwrap_or(Err(Code::RequestTimedOut))
}

/// Whether a coordinator is aborting the transaction. `false` needs an answer from every one.
async fn ask_coordinators(
    host: &impl Host,
    partition: PartitionId,
    producer: Producer,
) -> Result<bool, Code> {
    let image = host.image();
    if image.format < Format::V2 {
        return Err(Code::UnsupportedVersion);
    }
    let Some(&topic) = image.topic_ids.get(TRANSACTIONS_TOPIC) else { return Ok(false) };
    let ask = async |index| {
        let state = PartitionId { topic, index };
        let (target, epoch) = leader(&image, state).ok_or(Code::CoordinatorNotAvailable)?;
        let request = AbortRequest { coordinator: (state, epoch), producer, partition };
        match host.call(target, Call::Abort(request)).await {
            Some(Reply::IsAborting(is_aborting)) => Ok(is_aborting),
            Some(Reply::Refused(code)) if code == Code::InvalidTxnState.code() => {
                Err(Code::InvalidTxnState)
            }
            _ => Err(Code::CoordinatorNotAvailable),
        }
    };
    let answers = join_all((0..image.topics[&topic].partitions.len() as i32).map(ask)).await;
    if answers.contains(&Ok(true)) {
        return Ok(true);
    }
    answers.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}

fn end_hanging(
    host: &impl Host,
    partition: PartitionId,
    producer: Producer,
    open: OpenTransaction,
) -> Result<(), Code> {
    let marker = Marker {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        // An epoch above the coordinator's would fence all of its later markers for this producer.
        coordinator_epoch: open.coordinator_epoch.unwrap_or(0),
        committed: false,
    };
    let append = || host.engine().append_marker(partition, marker, TransactionVersion::V1);
    append_with(host, partition, marker, append).map_err(code_of)?;
    tracing::warn!(
        ?partition,
        "an operator aborted the hanging transaction of producer {}, from offset {}",
        producer.id,
        open.first
    );
    Ok(())
}

fn code_of(error: PartitionError) -> Code {
    match error {
        PartitionError::NotEnoughReplicas => Code::NotEnoughReplicas,
        PartitionError::Storage => Code::KafkaStorageError,
        _ => Code::NotLeaderOrFollower,
    }
}

/// The coordinator's side.
pub(super) async fn answer(host: &impl Host, request: AbortRequest) -> Result<bool, Code> {
    let AbortRequest { coordinator: (state, epoch), producer, partition } = request;
    // A deposed coordinator does not know the transactions that its successor began.
    host.engine().bounds(state, Some(epoch)).map_err(|_| Code::NotCoordinator)?;
    let coordinator = &host.coordinators().transactions;
    let step =
        coordinator.step(state, |machine, context| machine.abort(producer, partition, context))?;
    let in_time = before(host.sleep(ANSWER_TIMEOUT), coordinator.committed(step)).await;
    in_time.ok_or(Code::CoordinatorNotAvailable)??
}
