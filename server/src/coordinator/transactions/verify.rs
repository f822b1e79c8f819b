//! Before a transaction's first write to a partition, the leader asks the coordinator (KIP-890).
//!
//! In transaction version 1 the leader asks whether the partition is in the transaction. In version
//! 2 it has the coordinator add the partition. Either way, a marker is sure to follow the write.

use kafka_protocol::ResponseError as Code;
use stave_engine::{TransactionVersion, VerificationGuard};
use stave_protocol::PartitionId;

use super::requests::decide;
use super::{ANSWER_TIMEOUT, Call, Host, Producer, Reply, before, leader, state_partition};
use crate::coordinator::groups::{Commit, PartitionResults};

/// How often a coordinator may be asked about one write.
pub(crate) fn verifications_max(txn_version: TransactionVersion) -> usize {
    match txn_version {
        // A marker that invalidates the guard has ended the write's own transaction. A second
        // attempt could put the write in the next one.
        TransactionVersion::V1 => 1,
        // The producer epoch tells transactions apart, and an election also invalidates a guard.
        TransactionVersion::V2 => 2,
    }
}

/// The transactional id and the producer that a write names.
#[derive(Clone, Debug)]
pub(crate) struct TxnIdentity {
    pub(crate) id: String,
    pub(crate) producer: Producer,
    pub(crate) txn_version: TransactionVersion,
}

#[derive(Debug)]
pub(crate) struct VerifyRequest {
    pub(super) identity: TxnIdentity,
    pub(super) partitions: Vec<PartitionId>,
}

#[derive(Debug)]
pub(crate) struct Verification {
    pub(super) coordinator_epoch: i32,
    /// The serial number of the coordinator's last decision.
    pub(super) serial: u64,
    /// The partitions that are not in the transaction, in order.
    pub(super) missing: Vec<PartitionId>,
}

impl Verification {
    /// Confirms a verification guard taken before the request, so that an append may use it.
    pub(crate) fn confirm_guard(
        &self,
        partition: PartitionId,
        guard: VerificationGuard,
    ) -> Result<VerificationGuard, Code> {
        match self.missing.binary_search(&partition) {
            Ok(_) => Err(Code::TransactionAbortable),
            Err(_) => Ok(guard.confirmed(self.coordinator_epoch, self.serial)),
        }
    }
}

/// Asks the coordinator, in one call. Any failure to reach it is COORDINATOR_NOT_AVAILABLE.
pub(crate) async fn verify(
    host: &impl Host,
    identity: &TxnIdentity,
    mut partitions: Vec<PartitionId>,
) -> Result<Verification, Code> {
    partitions.sort_unstable();
    partitions.dedup();
    let asked = async {
        let image = host.image();
        let (target, _) =
            leader(&image, state_partition(&image, &identity.id)?).ok_or(Code::NotCoordinator)?;
        let request = VerifyRequest { identity: identity.clone(), partitions };
        match host.call(target, Call::Verify(request)).await {
            Some(Reply::Verified(verification)) => Ok(verification),
            Some(Reply::Refused(code)) => {
                Err(Code::try_from_code(code).unwrap_or(Code::NotCoordinator))
            }
            Some(Reply::MarkersWritten(_) | Reply::IsAborting(_)) | None => {
                Err(Code::NotCoordinator)
            }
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

/// TxnOffsetCommit, on the shard that owns the group's `partition`.
pub(crate) async fn commit_offsets(
    host: &impl Host,
    identity: &TxnIdentity,
    partition: PartitionId,
    commit: &Commit,
) -> PartitionResults {
    let (groups, Producer { id, epoch }) = (&host.coordinators().groups, identity.producer);
    let mut guard = None;
    for _ in 0..=verifications_max(identity.txn_version) {
        let room = before(host.sleep(ANSWER_TIMEOUT), host.engine().wait_for_room()).await;
        room.ok_or(Code::CoordinatorNotAvailable)?;
        let stored = groups.change(partition, |groups, context| {
            groups.commit_in_transaction(context, commit, (id, epoch), guard)
        })?;
        if stored.value != Err(Code::InvalidTxnState) {
            let in_time = before(host.sleep(ANSWER_TIMEOUT), groups.committed(stored)).await;
            return in_time.ok_or(Code::CoordinatorNotAvailable)??;
        }
        let taken = host.engine().guard(partition, identity.txn_version);
        let taken = taken.map_err(|_| Code::NotCoordinator)?;
        guard =
            Some(verify(host, identity, vec![partition]).await?.confirm_guard(partition, taken)?);
    }
    Err(Code::CoordinatorNotAvailable)
}

/// The coordinator's side.
pub(super) async fn answer(host: &impl Host, request: VerifyRequest) -> Result<Verification, Code> {
    let VerifyRequest { identity: TxnIdentity { id, producer, txn_version }, partitions } = request;
    decide(host, &id, |machine, _, context| {
        if txn_version == TransactionVersion::V2 {
            machine.add_partitions(&id, producer, &partitions, txn_version, context)?;
        }
        let missing = machine.missing_partitions(&id, producer, &partitions, context)?;
        Ok(Verification { coordinator_epoch: context.epoch.0, serial: machine.decisions, missing })
    })
    .await
}
