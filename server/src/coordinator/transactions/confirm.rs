//! Before a transaction's first write to a partition, the leader asks the coordinator (KIP-890).
//!
//! For a producer of the first generation it asks whether the partition is enrolled. For one of the
//! second it has it enrolled. Either way, a marker is then sure to follow the write.

use kafka_protocol::ResponseError as Code;
use stave_engine::{TransactionVersion, VerificationGuard};
use stave_protocol::PartitionId;

use super::requests::decide;
use super::{ANSWER_LIMIT, Call, Host, Producer, Reply, before, home, leader};
use crate::coordinator::groups::{Commit, Verdicts};

/// How often a coordinator may be asked about one write.
pub(crate) fn confirmations_max(generation: TransactionVersion) -> usize {
    match generation {
        // A marker that voids the guard has ended the write's own transaction. Asking again
        // could put it in the next.
        TransactionVersion::V1 => 1,
        // Here the epoch tells the two apart, and an election too can void a guard.
        TransactionVersion::V2 => 2,
    }
}

/// Whose transaction a write says that it is in.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) id: String,
    pub(crate) producer: Producer,
    pub(crate) generation: TransactionVersion,
}

#[derive(Debug)]
pub(crate) struct Question {
    pub(super) claim: Claim,
    pub(super) partitions: Vec<PartitionId>,
}

#[derive(Debug)]
pub(crate) struct Confirmation {
    pub(super) coordinator_epoch: i32,
    /// Of the coordinator's last decision.
    pub(super) serial: u64,
    /// The partitions that are not in the transaction, in order.
    pub(super) strangers: Vec<PartitionId>,
}

impl Confirmation {
    /// Makes a guard that was taken before the question fit to append with.
    pub(crate) fn endorse(
        &self,
        partition: PartitionId,
        guard: VerificationGuard,
    ) -> Result<VerificationGuard, Code> {
        match self.strangers.binary_search(&partition) {
            Ok(_) => Err(Code::TransactionAbortable),
            Err(_) => Ok(guard.confirmed(self.coordinator_epoch, self.serial)),
        }
    }
}

/// Asks the coordinator, in one call. Any trouble in reaching it is COORDINATOR_NOT_AVAILABLE.
pub(crate) async fn confirm(
    host: &impl Host,
    claim: &Claim,
    mut partitions: Vec<PartitionId>,
) -> Result<Confirmation, Code> {
    partitions.sort_unstable();
    partitions.dedup();
    let asked = async {
        let image = host.image();
        let (target, _) = leader(&image, home(&image, &claim.id)?).ok_or(Code::NotCoordinator)?;
        let question = Question { claim: claim.clone(), partitions };
        match host.call(target, Call::Confirm(question)).await {
            Some(Reply::Confirmed(confirmation)) => Ok(confirmation),
            Some(Reply::Refused(code)) => {
                Err(Code::try_from_code(code).unwrap_or(Code::NotCoordinator))
            }
            Some(Reply::Marked(_)) | None => Err(Code::NotCoordinator),
        }
    };
    asked.await.map_err(|code| match code {
        Code::NotCoordinator | Code::CoordinatorLoadInProgress | Code::UnknownTopicOrPartition => {
            Code::CoordinatorNotAvailable
        }
        Code::ProducerFenced => Code::InvalidProducerEpoch,
        code => code,
    })
}

/// TxnOffsetCommit, on the core that owns the group's `partition`.
pub(crate) async fn commit_offsets(
    host: &impl Host,
    claim: &Claim,
    partition: PartitionId,
    commit: &Commit,
) -> Verdicts {
    let (groups, Producer { id, epoch }) = (&host.coordinators().groups, claim.producer);
    let mut guard = None;
    for _ in 0..=confirmations_max(claim.generation) {
        let room = before(host.sleep(ANSWER_LIMIT), host.engine().room()).await;
        room.ok_or(Code::CoordinatorNotAvailable)?;
        let stored = groups.change(partition, |groups, context| {
            groups.commit_in_transaction(context, commit, (id, epoch), guard)
        })?;
        if stored.value != Err(Code::InvalidTxnState) {
            let in_time = before(host.sleep(ANSWER_LIMIT), groups.settled(stored)).await;
            return in_time.ok_or(Code::CoordinatorNotAvailable)??;
        }
        let taken = host.engine().guard(partition, claim.generation);
        let taken = taken.map_err(|_| Code::NotCoordinator)?;
        guard = Some(confirm(host, claim, vec![partition]).await?.endorse(partition, taken)?);
    }
    Err(Code::CoordinatorNotAvailable)
}

/// The coordinator's side.
pub(super) async fn answer(host: &impl Host, question: Question) -> Result<Confirmation, Code> {
    let Question { claim: Claim { id, producer, generation }, partitions } = question;
    decide(host, &id, |machine, _, context| {
        if generation == TransactionVersion::V2 {
            machine.enrol(&id, producer, &partitions, generation, context)?;
        }
        let strangers = machine.strangers(&id, producer, &partitions, context)?;
        Ok(Confirmation {
            coordinator_epoch: context.epoch.0,
            serial: machine.decisions,
            strangers,
        })
    })
    .await
}
