//! What a leader does for transactions, and for a coordinator that keeps its state in a partition.
//!
//! A transaction opens in a partition only with a [`VerificationGuard`], taken before its coordinator was asked
//! whether the partition is part of it. A marker in between voids the guard (KIP-890). So a late
//! write cannot open a transaction that nobody would end.

use bytes::Bytes;
use stave_protocol::batch::{Batch, Header, Marker};
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::{Acks, Appended, Moment, ReplicaManager};
use crate::PartitionError;
use crate::log::{Log, Marked, ProducerStatus, Written};
use crate::replica::Replica;

/// Which of Kafka's two transaction protocols a producer speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// The producer names its partitions, and keeps its epoch from one transaction to the next.
    V1,
    /// Writes enrol their partitions, and every transaction ends its epoch.
    V2,
}

/// Where a log stood before a coordinator was asked about a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    leader_epoch: LeaderEpoch,
    end: Offset,
    generation: TransactionVersion,
    /// The coordinator's epoch, and the serial of its last decision before it answered.
    confirmed: Option<(i32, u64)>,
}

impl VerificationGuard {
    /// Notes which coordinator answered, and when. A marker that it had decided on by then ends an
    /// earlier transaction, and is harmless. One from a later coordinator voids the guard even if it
    /// came first, since one that has been deposed may not know that the transaction is over.
    #[must_use]
    pub fn confirmed(self, coordinator_epoch: i32, serial: u64) -> Self {
        Self { confirmed: Some((coordinator_epoch, serial)), ..self }
    }

    /// `decision` is the one behind `marker`, if that came in this leader epoch.
    fn outlives(&self, marker: &Marked, decision: Option<&(i32, u64)>) -> bool {
        if marker.offset < self.end {
            self.confirmed.is_none_or(|(epoch, _)| marker.coordinator_epoch <= epoch)
        } else {
            decision.is_some_and(|&decision| Some(decision) <= self.confirmed)
        }
    }
}

/// Whether a batch whose epoch has passed may join, or stay out of, its producer's transaction.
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
    if guard.generation == TransactionVersion::V2 && found > 0 && !log.producers.knows(id) {
        return Err(PartitionError::OutOfOrderSequence { expected: 0, found });
    }
    Ok(())
}

impl ReplicaManager {
    pub(crate) fn guard(
        &self,
        partition: PartitionId,
        generation: TransactionVersion,
    ) -> Result<VerificationGuard, PartitionError> {
        let leader_epoch = self.led(partition, None)?.0.state.leader_epoch;
        let end = self.store.get(partition).log.end;
        Ok(VerificationGuard { leader_epoch, end, generation, confirmed: None })
    }

    pub(crate) fn append_marker_once(
        &mut self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        marker: Marker,
        generation: TransactionVersion,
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
            let original = Written::of(&batch.header);
            return Ok(self.write(partition, batch, Some(original), Acks::All, now));
        }
        let appended = self.append_marker(partition, marker, generation, now)?;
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
        generation: TransactionVersion,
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
        // In the second generation, a transaction in the marker's own epoch is a later one.
        let must_rise = generation == TransactionVersion::V2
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
