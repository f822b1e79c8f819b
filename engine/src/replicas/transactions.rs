//! What a leader does for transactions, and for a coordinator that keeps its state in a partition.
//!
//! A transaction opens in a partition only with a [`VerificationGuard`], which is taken before the
//! coordinator is asked whether the partition is in the transaction. A marker in between invalidates
//! the guard (KIP-890). So a late write cannot cause a hanging transaction.

use bytes::Bytes;
use stave_protocol::batch::{Batch, Header, Marker};
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::{Acks, Appended, Moment, ReplicaManager};
use crate::PartitionError;
use crate::log::{BatchMetadata, Log, MarkerMetadata, ProducerStatus};
use crate::replica::Replica;

/// Which of Kafka's two transaction protocols a producer speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// The producer sends AddPartitionsToTxn, and keeps its epoch from one transaction to the next.
    V1,
    /// A write adds its partition to the transaction, and every transaction bumps the epoch
    /// (KIP-890).
    V2,
}

/// A transaction that has no marker yet, as one partition knows it. Each write to it changes this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// The offset of its first record.
    pub first: Offset,
    last_batch: Option<Offset>,
    /// The producer's latest epoch, if the log remembers the producer.
    pub producer_epoch: Option<i16>,
    /// The coordinator epoch of the producer's last marker.
    pub coordinator_epoch: Option<i32>,
}

/// A log's leader epoch and LEO before a coordinator was asked to verify a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    leader_epoch: LeaderEpoch,
    end: Offset,
    version: TransactionVersion,
    /// The coordinator's epoch, and the serial of its last decision before it answered.
    confirmed: Option<(i32, u64)>,
}

impl VerificationGuard {
    /// Records which coordinator answered, and its latest decision by then. A marker from an earlier
    /// decision ends an earlier transaction, and is harmless. A marker from a later coordinator
    /// invalidates the guard even if it came first, because a deposed coordinator may not know that
    /// the transaction is over.
    #[must_use]
    pub fn confirmed(self, coordinator_epoch: i32, serial: u64) -> Self {
        Self { confirmed: Some((coordinator_epoch, serial)), ..self }
    }

    /// Whether the guard is valid in spite of `marker`. `decision` is the coordinator's decision
    /// behind the marker, if the marker was written in this leader epoch.
    fn outlives(&self, marker: &MarkerMetadata, decision: Option<&(i32, u64)>) -> bool {
        if marker.offset < self.end {
            self.confirmed.is_none_or(|(epoch, _)| marker.coordinator_epoch <= epoch)
        } else {
            decision.is_some_and(|&decision| Some(decision) <= self.confirmed)
        }
    }
}

/// Checks a batch against its producer's transaction. The producer epoch is already checked.
pub(super) fn check(
    log: &Log,
    replica: &Replica,
    header: &Header,
    guard: Option<VerificationGuard>,
) -> Result<(), PartitionError> {
    let id = header.producer_id.get();
    let is_open = log.transactions.open_since(id).is_some();
    if !header.is_transactional() {
        return if is_open { Err(PartitionError::TransactionIsOpen) } else { Ok(()) };
    }
    if is_open && log.producers.epoch(id).is_none_or(|epoch| header.producer_epoch == epoch) {
        return Ok(());
    }
    let decision = replica.leader().and_then(|leader| leader.decisions.get(&id));
    let holds = |guard: &VerificationGuard| {
        guard.leader_epoch == replica.state.leader_epoch
            && log.producers.last_marker(id).is_none_or(|marker| guard.outlives(marker, decision))
    };
    let guard = guard.filter(holds).ok_or(PartitionError::NoOpenTransaction)?;
    let found = header.base_sequence.get();
    if guard.version == TransactionVersion::V2 && found > 0 && !log.producers.knows(id) {
        return Err(PartitionError::OutOfOrderSequence { expected: 0, found });
    }
    Ok(())
}

impl ReplicaManager {
    pub(crate) fn guard(
        &self,
        partition: PartitionId,
        version: TransactionVersion,
    ) -> Result<VerificationGuard, PartitionError> {
        let leader_epoch = self.led(partition, None)?.0.state.leader_epoch;
        let end = self.store.get(partition).log.end;
        Ok(VerificationGuard { leader_epoch, end, version, confirmed: None })
    }

    pub(crate) fn append_marker_once(
        &mut self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        marker: Marker,
        version: TransactionVersion,
        serial: u64,
        now: Moment,
    ) -> Result<Appended, PartitionError> {
        let (id, decision) = (marker.producer_id, (marker.coordinator_epoch, serial));
        let known = self.led(partition, Some(epoch))?.1.decisions.get(&id);
        if known.is_some_and(|known| known.0 == decision.0 && known.1 >= serial)
            && let Some(last) = self.store.get(partition).log.producers.last_marker(id)
        {
            let mut batch = own_batch(marker.encode(now.unix_ms));
            batch.header.base_offset = last.offset.0.into();
            let original = BatchMetadata::of(&batch.header);
            return Ok(self.write(partition, batch, Some(original), Acks::All, now));
        }
        let appended = self.append_marker(partition, marker, version, now)?;
        let producers = &self.store.get(partition).log.producers;
        let leader = self.replicas.get_mut(&partition).and_then(Replica::leader_mut);
        let decisions = &mut leader.expect("it took the marker").decisions;
        decisions.insert(id, decision);
        if decisions.len() > 2 * producers.len() {
            decisions.retain(|&id, _| producers.knows(id));
        }
        Ok(appended)
    }

    pub(crate) fn append_marker(
        &mut self,
        partition: PartitionId,
        marker: Marker,
        version: TransactionVersion,
        now: Moment,
    ) -> Result<Appended, PartitionError> {
        self.writable(partition, Acks::All)?;
        let Log { producers, transactions, .. } = &self.store.get(partition).log;
        let id = marker.producer_id;
        if producers
            .last_marker(id)
            .is_some_and(|last| last.coordinator_epoch > marker.coordinator_epoch)
        {
            return Err(PartitionError::CoordinatorFenced);
        }
        // In transaction version 2, an open transaction in the marker's own epoch is a later one.
        let must_rise = version == TransactionVersion::V2
            && transactions.open_since(id).is_some()
            && marker.producer_epoch < i16::MAX;
        if producers.epoch(id) > Some(marker.producer_epoch.saturating_sub(must_rise.into())) {
            return Err(PartitionError::InvalidProducerEpoch);
        }
        Ok(self.write(partition, own_batch(marker.encode(now.unix_ms)), None, Acks::All, now))
    }

    pub(crate) fn append_own(
        &mut self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        records: Bytes,
        guard: Option<VerificationGuard>,
        now: Moment,
    ) -> Result<Appended, PartitionError> {
        let (replica, _) = self.led(partition, Some(epoch))?;
        let (batch, log) = (own_batch(records), &self.store.get(partition).log);
        if log.producers.epoch(batch.header.producer_id.get())
            > Some(batch.header.producer_epoch.get())
        {
            return Err(PartitionError::InvalidProducerEpoch);
        }
        check(log, replica, &batch.header, guard)?;
        Ok(self.write(partition, batch, None, Acks::All, now))
    }

    pub(crate) fn open_transaction(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        producer_id: i64,
    ) -> Result<Option<OpenTransaction>, PartitionError> {
        self.led(partition, Some(epoch))?;
        let Log { producers, transactions, .. } = &self.store.get(partition).log;
        Ok(transactions.open_since(producer_id).map(|first| OpenTransaction {
            first,
            last_batch: producers.last_batch(producer_id).map(|last| last.base_offset),
            producer_epoch: producers.epoch(producer_id),
            coordinator_epoch: producers.last_marker(producer_id).map(|it| it.coordinator_epoch),
        }))
    }

    pub(crate) fn producers(
        &self,
        partition: PartitionId,
        now: Moment,
    ) -> Result<Vec<ProducerStatus>, PartitionError> {
        self.replicas.get(&partition).ok_or(PartitionError::NotLeader)?;
        let Log { producers, transactions, .. } = &self.store.get(partition).log;
        let with_transaction = |status: ProducerStatus| ProducerStatus {
            open_since: transactions.open_since(status.id),
            active_at_ms: now.date_of(status.active_at_ms),
            ..status
        };
        Ok(producers.statuses().map(with_transaction).collect())
    }
}

fn own_batch(mut records: Bytes) -> Batch {
    Batch::split_from(&mut records).ok().flatten().expect("the broker built a whole batch")
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        enum TransactionVersion {
            V1,
            V2,
        }
    }
}
