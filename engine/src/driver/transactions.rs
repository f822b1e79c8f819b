//! A shard's calls for transactions and for coordinators.

use std::ops::Range;

use bytes::Bytes;
use stave_protocol::batch::Marker;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::Engine;
use crate::replicas::Wake;
use crate::{
    Acks, Appended, Disk, Moment, OpenTransaction, PartitionError, ProducerStatus,
    TransactionVersion, VerificationGuard,
};

impl<D: Disk> Engine<D> {
    /// The time, by the clock that this shard was given.
    pub fn now(&self) -> Moment {
        (self.clock)()
    }

    /// After [`PartitionError::NoOpenTransaction`]: take this, ask the coordinator, and append with it.
    pub fn guard(
        &self,
        partition: PartitionId,
        version: TransactionVersion,
    ) -> Result<VerificationGuard, PartitionError> {
        self.manager.borrow().guard(partition, version)
    }

    /// [`Self::append`], for a batch whose coordinator has confirmed its transaction since `guard`.
    pub fn append_guarded(
        &self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        guard: VerificationGuard,
    ) -> Result<Appended, PartitionError> {
        self.append_traced(partition, records, acks, Some(guard))
    }

    /// [`Self::append_marker_once`], with no check for a duplicate.
    pub fn append_marker(
        &self,
        partition: PartitionId,
        marker: Marker,
        version: TransactionVersion,
    ) -> Result<Appended, PartitionError> {
        self.step(|manager, now| manager.append_marker(partition, marker, version, now))
    }

    /// Ends a producer's transaction here. It counts once it is [acknowledged](Self::acknowledged).
    ///
    /// A coordinator numbers its decisions and may send each many times. A duplicate appends
    /// nothing: in transaction version 1 it would end the producer's next transaction. Only the
    /// leader of `epoch` remembers the numbers, so no other may take the marker.
    pub fn append_marker_once(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        marker: Marker,
        version: TransactionVersion,
        serial: u64,
    ) -> Result<Appended, PartitionError> {
        self.step(|manager, now| {
            manager.append_marker_once(partition, epoch, marker, version, serial, now)
        })
    }

    /// Whether a write with acks=all would be accepted now.
    pub fn writable(&self, partition: PartitionId) -> Result<(), PartitionError> {
        self.manager.borrow().writable(partition, Acks::All).map(drop)
    }

    /// Appends a batch that this broker built. Outside a transaction it fails only once `epoch` is
    /// over, so a coordinator's state in memory cannot diverge from its log.
    pub fn append_own(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        records: Bytes,
        guard: Option<VerificationGuard>,
    ) -> Result<Appended, PartitionError> {
        self.step(|manager, now| manager.append_own(partition, epoch, records, guard, now))
    }

    /// Waits until HW reaches `end`, or `epoch` is over.
    pub async fn committed(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        end: Offset,
    ) -> Result<(), PartitionError> {
        let answer = || match self.bounds(partition, Some(epoch)) {
            Ok(bounds) => (bounds.high_watermark >= end).then_some(Ok(())),
            Err(_) => Some(Err(PartitionError::NotLeader)),
        };
        self.until(Wake::Partition(partition), answer).await
    }

    /// The producers whose transactions were aborted by a marker among `offsets`. The log knows
    /// them even if those markers cannot be read.
    pub fn aborted_by(&self, partition: PartitionId, offsets: Range<Offset>) -> Vec<i64> {
        let manager = self.manager.borrow();
        let Some(stored) = manager.store.find(partition) else { return Vec::new() };
        let aborted = stored.log.transactions.aborted_in(offsets.clone()).into_iter();
        aborted
            .filter(|ended| offsets.contains(&ended.marker))
            .map(|ended| ended.producer_id)
            .collect()
    }

    /// The transaction that a producer has open, for as long as this broker leads in `epoch`.
    pub fn open_transaction(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        producer_id: i64,
    ) -> Result<Option<OpenTransaction>, PartitionError> {
        self.manager.borrow().open_transaction(partition, epoch, producer_id)
    }

    /// The producers that a replica remembers, whatever its role.
    pub fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerStatus>, PartitionError> {
        self.manager.borrow().producers(partition, self.now())
    }
}
