//! What a leader does for transactions, and for a coordinator that keeps its state in a partition.
//!
//! A transaction opens in a partition only with a [`Guard`], taken before its coordinator was asked
//! whether the partition is part of it. A marker in between voids the guard (KIP-890). So a late
//! write cannot open a transaction that nobody would end.

use bytes::Bytes;

use super::{Acks, Appended, Moment, Shard};
use crate::batch::{Batch, Header, Marker};
use crate::log::Log;
use crate::{LeaderEpoch, Offset, PartitionId, Refusal};

/// Which of Kafka's two transaction protocols a producer speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Generation {
    /// The producer names its partitions, and keeps its epoch from one transaction to the next.
    First,
    /// Writes enrol their partitions, and every transaction ends its epoch.
    Second,
}

/// Where a log stood before a coordinator was asked about a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    leader_epoch: LeaderEpoch,
    end: Offset,
    generation: Generation,
}

/// A producer as one partition knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStatus {
    /// Its id.
    pub id: i64,
    /// Its newest epoch.
    pub epoch: i16,
    /// Of its last record in that epoch, or -1.
    pub last_sequence: i32,
    /// When it last wrote, by the broker's clock.
    pub active_at_ms: i64,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Where its open transaction starts.
    pub open_since: Option<Offset>,
}

/// Whether a batch whose epoch has passed may join, or stay out of, its producer's transaction.
pub(super) fn check(
    log: &Log,
    leader_epoch: LeaderEpoch,
    header: &Header,
    guard: Option<Guard>,
) -> Result<(), Refusal> {
    let id = header.producer_id.get();
    let is_open = log.transactions.open_since(id).is_some();
    if !header.is_transactional() {
        return if is_open { Err(Refusal::TransactionIsOpen) } else { Ok(()) };
    }
    if is_open && log.producers.epoch(id).is_none_or(|epoch| header.producer_epoch == epoch) {
        return Ok(());
    }
    let last_marker = log.producers.last_marker(id).map(|marker| marker.offset);
    let holds = |guard: &Guard| guard.leader_epoch == leader_epoch && last_marker < Some(guard.end);
    let guard = guard.filter(holds).ok_or(Refusal::NoOpenTransaction)?;
    let found = header.base_sequence.get();
    if guard.generation == Generation::Second && found > 0 && !log.producers.knows(id) {
        return Err(Refusal::OutOfOrderSequence { expected: 0, found });
    }
    Ok(())
}

impl Shard {
    pub(crate) fn guard(
        &self,
        partition: PartitionId,
        generation: Generation,
    ) -> Result<Guard, Refusal> {
        let leader_epoch = self.led(partition, None)?.0.state.leader_epoch;
        Ok(Guard { leader_epoch, end: self.store.get(partition).log.end, generation })
    }

    pub(crate) fn append_marker(
        &mut self,
        partition: PartitionId,
        marker: Marker,
        generation: Generation,
        now: Moment,
    ) -> Result<Appended, Refusal> {
        self.writable(partition, Acks::All)?;
        let Log { producers, transactions, .. } = &self.store.get(partition).log;
        let id = marker.producer_id;
        if producers
            .last_marker(id)
            .is_some_and(|last| last.coordinator_epoch > marker.coordinator_epoch)
        {
            return Err(Refusal::CoordinatorFenced);
        }
        // In the second generation, a transaction in the marker's own epoch is a later one.
        let must_rise = generation == Generation::Second
            && transactions.open_since(id).is_some()
            && marker.producer_epoch < i16::MAX;
        if producers.epoch(id) > Some(marker.producer_epoch.saturating_sub(must_rise.into())) {
            return Err(Refusal::InvalidProducerEpoch);
        }
        Ok(self.write(partition, own_batch(marker.encode(now.unix_ms)), None, Acks::All, now))
    }

    pub(crate) fn append_own(
        &mut self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        records: Bytes,
        guard: Option<Guard>,
        now: Moment,
    ) -> Result<Appended, Refusal> {
        self.led(partition, Some(epoch))?;
        let (batch, log) = (own_batch(records), &self.store.get(partition).log);
        if log.producers.epoch(batch.header.producer_id.get())
            > Some(batch.header.producer_epoch.get())
        {
            return Err(Refusal::InvalidProducerEpoch);
        }
        check(log, epoch, &batch.header, guard)?;
        Ok(self.write(partition, batch, None, Acks::All, now))
    }

    pub(crate) fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerStatus>, Refusal> {
        self.led(partition, None)?;
        let Log { producers, transactions, .. } = &self.store.get(partition).log;
        let with_transaction = |status: ProducerStatus| ProducerStatus {
            open_since: transactions.open_since(status.id),
            ..status
        };
        Ok(producers.statuses().map(with_transaction).collect())
    }
}

fn own_batch(mut records: Bytes) -> Batch {
    Batch::split_from(&mut records).ok().flatten().expect("the broker built a whole batch")
}
