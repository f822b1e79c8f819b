//! What a leader does for producers and consumers.

use std::cmp::Ordering;

use bytes::Bytes;
use stave_protocol::batch::{Batch, BatchError, Header, Timestamps};
use stave_protocol::stages::Timeline;
use stave_protocol::{LeaderEpoch, Offset, PartitionId, batch};
use zerocopy::FromBytes;

use super::retention::rules_at;
use super::{Moment, ReplicaManager, VerificationGuard, transactions};
use crate::PartitionError;
use crate::log::BatchMetadata;
use crate::replica::{Leader, Replica};

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0`.
    None,
    /// `acks=1`: the leader's flush.
    Leader,
    /// `acks=all`: a flush on every replica in the ISR, or on a majority.
    All,
}

/// A batch that is in the leader's log, and not yet acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The batch's first offset. For a retry, that is the original's.
    pub base_offset: Offset,
    /// The batch's timestamp, if the topic uses LogAppendTime.
    pub append_time_ms: Option<i64>,
    /// Where the log starts.
    pub log_start: Offset,
    pub(crate) partition: PartitionId,
    leader_epoch: LeaderEpoch,
    end: Offset,
    acks: Acks,
    is_retry: bool,
}

impl Appended {
    /// Whether the batch was a duplicate, so that nothing was appended.
    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// How many records the batch has.
    pub fn records(&self) -> u64 {
        self.end.0.abs_diff(self.base_offset.0)
    }
}

/// What consumers can see of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The first offset.
    pub log_start: Offset,
    /// HW: the offset after the last committed record.
    pub high_watermark: Offset,
    /// LSO: every transaction below this is decided.
    pub last_stable: Offset,
    /// The epoch in which this broker leads, or follows.
    pub leader_epoch: LeaderEpoch,
}

impl ReplicaManager {
    /// The partition, if this shard leads it in the epoch that a request names.
    pub(crate) fn led(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
    ) -> Result<(&Replica, &Leader), PartitionError> {
        let replica = self.replicas.get(&partition).ok_or(PartitionError::NotLeader)?;
        match epoch.map_or(Ordering::Equal, |epoch| epoch.cmp(&replica.state.leader_epoch)) {
            Ordering::Less => Err(PartitionError::FencedLeaderEpoch),
            Ordering::Greater => Err(PartitionError::UnknownLeaderEpoch),
            Ordering::Equal => Ok((replica, replica.leader().ok_or(PartitionError::NotLeader)?)),
        }
    }

    pub(crate) fn bounds(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Bounds, PartitionError> {
        Ok(self.log_bounds(partition, self.led(partition, epoch)?.0.state.leader_epoch))
    }

    pub(super) fn log_bounds(&self, partition: PartitionId, leader_epoch: LeaderEpoch) -> Bounds {
        let log = &self.store.get(partition).log;
        Bounds {
            log_start: log.first_visible(),
            high_watermark: log.high_watermark,
            last_stable: log.last_stable().max(log.first_visible()),
            leader_epoch,
        }
    }

    pub(crate) fn writable(
        &self,
        partition: PartitionId,
        acks: Acks,
    ) -> Result<&Replica, PartitionError> {
        let (replica, _) = self.led(partition, None)?;
        if !self.is_disk_healthy() {
            return Err(PartitionError::Storage);
        }
        if acks == Acks::All && replica.state.isr.len() < replica.min_isr() {
            return Err(PartitionError::NotEnoughReplicas);
        }
        Ok(replica)
    }

    /// Validates a batch. Also returns the original, if the batch is a duplicate.
    fn admit(
        &self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        guard: Option<VerificationGuard>,
        now: Moment,
    ) -> Result<(Batch, Option<BatchMetadata>), PartitionError> {
        let replica = self.writable(partition, acks)?;
        let batch = batch::validate(records, &rules_at(&replica.config.batch, now), now.unix_ms)?;
        let (header, log) = (&batch.header, &self.store.get(partition).log);
        let original = log.producers.check(header)?;
        if original.is_none() {
            transactions::check(log, replica, header, guard)?;
        }
        if header.base_sequence > 0 && !log.producers.knows(header.producer_id.get()) {
            self.refused.check(partition, header, now)?;
        }
        Ok((batch, original))
    }

    /// Checks a batch and gives it its offsets in one step, so a retry always sees its original.
    pub(crate) fn append(
        &mut self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        guard: Option<VerificationGuard>,
        now: Moment,
    ) -> Result<Appended, PartitionError> {
        let header = Header::read_from_prefix(&records).ok().map(|(header, _)| header);
        let admitted = self.admit(partition, records, acks, guard, now);
        let knows = |header: &Header| {
            self.store
                .find(partition)
                .is_some_and(|stored| stored.log.producers.knows(header.producer_id.get()))
        };
        match (&admitted, &header) {
            (
                Err(
                    PartitionError::OutOfOrderSequence { .. }
                    | PartitionError::InvalidProducerEpoch,
                ),
                _,
            ) => {}
            (Err(PartitionError::NoOpenTransaction), Some(header)) if knows(header) => {}
            (Err(_), Some(header)) => self.refused.note(partition, header, now),
            (Ok(_), Some(header)) if header.is_transactional() && !knows(header) => {
                self.refused.forget(partition, header)
            }
            _ => {}
        }
        let (batch, original) = admitted?;
        Ok(self.write(partition, batch, original, acks, now))
    }

    /// Refuses a batch for `reason`, unless the partition or the batch as it was sent gives an
    /// earlier one. As after any refusal, the producer's next batch cannot overtake it.
    pub(crate) fn refuse(
        &mut self,
        partition: PartitionId,
        records: Bytes,
        acks: Acks,
        reason: BatchError,
        now: Moment,
    ) -> PartitionError {
        if let Ok((header, _)) = Header::read_from_prefix(&records) {
            self.refused.note(partition, &header, now);
        }
        let checked = self.writable(partition, acks).and_then(|replica| {
            Ok(batch::validate(records, &rules_at(&replica.config.batch, now), now.unix_ms)?)
        });
        checked.err().unwrap_or(reason.into())
    }

    /// Appends to a partition that this shard leads, unless the log has the `original`.
    pub(super) fn write(
        &mut self,
        partition: PartitionId,
        mut batch: Batch,
        original: Option<BatchMetadata>,
        acks: Acks,
        now: Moment,
    ) -> Appended {
        let replica = self.replicas.get_mut(&partition).expect("it was admitted");
        let (log, leader_epoch) = (&self.store.get(partition).log, replica.state.leader_epoch);
        batch.header.base_offset = log.end.0.into();
        batch.header.leader_epoch = leader_epoch.0.into();
        let written = original.unwrap_or(BatchMetadata::of(&batch.header));
        let broker_dates = replica.config.batch.timestamps == Timestamps::LogAppendTime;
        let appended = Appended {
            base_offset: written.base_offset,
            append_time_ms: broker_dates.then_some(written.max_timestamp_ms),
            log_start: log.first_visible(),
            partition,
            leader_epoch,
            end: written.end_offset(),
            acks,
            is_retry: original.is_some(),
        };
        if original.is_none() {
            self.store.append(partition, batch, &replica.config, now.stamp_ms());
            replica.leader_mut().expect("it was admitted").appended(appended.end, now.monotonic);
            // Followers get the batch now, and flush it while this shard does.
            self.offer(partition);
        }
        appended
    }

    /// Starts to time a batch that has just been appended.
    pub(crate) fn trace(&mut self, appended: &Appended, now: Moment) {
        if appended.acks != Acks::None
            && let Some(leader) = self.traced_by(appended)
        {
            leader.traces.begin(appended.end, appended.acks == Acks::All, now.monotonic);
        }
    }

    pub(crate) fn take_timeline(&mut self, appended: &Appended, now: Moment) -> Option<Timeline> {
        self.traced_by(appended)?.traces.take(appended.end, now.monotonic)
    }

    fn traced_by(&mut self, appended: &Appended) -> Option<&mut Leader> {
        let replica = self.replicas.get_mut(&appended.partition).filter(|_| !appended.is_retry)?;
        (replica.state.leader_epoch == appended.leader_epoch).then_some(replica)?.leader_mut()
    }

    /// The producer's answer, once there is one.
    pub(crate) fn acknowledgement(
        &self,
        appended: &Appended,
    ) -> Option<Result<(), PartitionError>> {
        // In a later epoch, the same offsets may hold other records.
        let Ok((replica, _)) = self.led(appended.partition, Some(appended.leader_epoch)) else {
            return Some(Err(PartitionError::NotLeader));
        };
        let stored = self.store.get(appended.partition);
        match appended.acks {
            Acks::None => Some(Ok(())),
            Acks::Leader => (stored.durable_end >= appended.end).then_some(Ok(())),
            Acks::All if stored.log.high_watermark < appended.end => None,
            Acks::All if replica.state.isr.len() < replica.min_isr() => {
                Some(Err(PartitionError::NotEnoughReplicasAfterAppend))
            }
            Acks::All => Some(Ok(())),
        }
    }
}
