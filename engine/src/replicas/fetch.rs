//! The rules for consumers' reads. A read stays below HW, and is checked again after any disk IO.

use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::{Bounds, ReplicaManager};
use crate::replica::Follower;
use crate::store::{Read, ReadError, fitting};
use crate::{EndedTransaction, Moment, PartitionError};

/// How much is read at once in a search for a record.
pub(super) const SEARCH_BYTES: usize = 256 << 10;

/// The answer to a fetch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// The log's bounds when the read began.
    pub bounds: Bounds,
    /// Whole batches. The first may start before the offset that was asked for, and in a
    /// compacted log they may skip offsets.
    pub batches: Vec<Batch>,
    /// The aborted transactions among them, for a reader of committed records to leave out.
    pub aborted: Vec<EndedTransaction>,
    /// Whether the batches had to be read from disk.
    pub is_old: bool,
}

/// Kafka's `isolation.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Everything below HW.
    Uncommitted,
    /// Everything below LSO.
    Committed,
}

/// How a consumer reads a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadOptions {
    /// The leader epoch that the request names, if any.
    pub epoch: Option<LeaderEpoch>,
    /// How far the consumer may read.
    pub isolation: Isolation,
    /// Whether an in-sync follower may serve the read (KIP-392).
    pub accepts_follower: bool,
}

/// Where a consumer is in a partition, and how it reads there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadPosition {
    /// The partition that it reads.
    pub partition: PartitionId,
    /// The offset of the next record that it wants.
    pub offset: Offset,
    /// How it reads.
    pub options: ReadOptions,
}

impl ReadOptions {
    /// The position of a consumer that reads with these options.
    pub fn at(self, partition: PartitionId, offset: Offset) -> ReadPosition {
        ReadPosition { partition, offset, options: self }
    }
}

impl Bounds {
    /// Where a reader must stop.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.last_stable,
        }
    }
}

/// One read of a log for a consumer.
pub(crate) struct ConsumerRead {
    pub(crate) partition: PartitionId,
    pub(super) leader_epoch: LeaderEpoch,
    /// On a follower, the serial of the pull during which the read began.
    pub(super) pull: Option<u64>,
    pub(super) offsets: Range<Offset>,
    pub(super) max_bytes: usize,
}

/// A fetch in progress. It skips batches in which compaction has left nothing to read, unless there
/// are no others: several clients fail or stall on a response without a new record.
pub(crate) struct Fetch {
    /// The read that the fetch needs next.
    pub(crate) read: ConsumerRead,
    pub(crate) is_complete: bool,
    isolation: Isolation,
    offset: Offset,
    max_bytes: usize,
    at_least_one: bool,
    fetched: Fetched,
}

impl Fetch {
    pub(crate) fn handle_read(&mut self, mut batches: Vec<Batch>) {
        let offsets = self.offset..self.read.offsets.end;
        let has_new_record = |batch: &Batch| batch.has_record_from(self.offset);
        let is_first_read = self.read.offsets == offsets;
        self.fetched.batches = if is_first_read && batches.iter().all(has_new_record) {
            batches
        } else if batches.iter().any(has_new_record) {
            fitting(batches.into_iter().filter(has_new_record), offsets, self.max_bytes)
        } else {
            let last = batches.pop().expect("a read inside the log gives a batch");
            if last.end_offset() < offsets.end {
                self.read.offsets.start = last.end_offset();
                self.read.max_bytes = self.max_bytes.max(SEARCH_BYTES);
                return;
            }
            vec![last]
        };
        self.is_complete = true;
    }
}

impl ReplicaManager {
    pub(crate) fn begin_fetch(
        &self,
        ReadPosition { partition, offset, options }: ReadPosition,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetch, PartitionError> {
        let (bounds, follower) = self.serving(partition, options)?;
        self.check_offset(partition, bounds, follower, offset)?;
        let (isolation, pull) = (options.isolation, follower.and_then(|one| one.admitted_pull));
        let is_old = offset < bounds.high_watermark && !self.store.is_cached(partition, offset);
        let (leader_epoch, offsets) = (bounds.leader_epoch, offset..bounds.end(isolation));
        let read = ConsumerRead { partition, leader_epoch, pull, offsets, max_bytes };
        let fetched = Fetched { bounds, batches: Vec::new(), aborted: Vec::new(), is_old };
        let is_complete = !at_least_one && max_bytes == 0;
        Ok(Fetch { read, is_complete, isolation, offset, max_bytes, at_least_one, fetched })
    }

    /// An offset between HW and LEO is in range, and has nothing to read yet.
    fn check_offset(
        &self,
        partition: PartitionId,
        bounds: Bounds,
        follower: Option<&Follower>,
        offset: Offset,
    ) -> Result<(), PartitionError> {
        let end = self.store.get(partition).log.end;
        // A majority can commit records that an in-sync follower does not have yet.
        if offset > end && follower.is_some_and(|follower| offset <= follower.leaders_watermark) {
            return Err(PartitionError::OffsetNotAvailable);
        }
        // Only the leader's refusal makes every client reset its offset.
        if let Some(follower) = follower.filter(|_| offset < bounds.log_start) {
            return Err(PartitionError::OutOfSync { leader: follower.leader.broker });
        }
        let is_in_range = (bounds.log_start..=end).contains(&offset);
        is_in_range.then_some(()).ok_or(PartitionError::OffsetOutOfRange)
    }

    pub(crate) fn divergence(
        &self,
        ReadPosition { partition, offset, options }: ReadPosition,
        last_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        let (bounds, follower) = self.serving(partition, options)?;
        // A follower that is only behind the consumer must not make it truncate.
        if follower.is_some() {
            self.check_offset(partition, bounds, follower, offset)?;
        }
        let (epoch, end) = (self.store.get(partition).log.end_of_epoch(last_epoch))
            .filter(|_| offset >= bounds.log_start)
            .ok_or(PartitionError::OffsetOutOfRange)?;
        Ok((epoch < last_epoch || end < offset).then_some((epoch, end)))
    }

    pub(crate) fn finish_fetch(&self, fetch: Fetch) -> Fetched {
        let Fetch { read, isolation, offset, max_bytes, at_least_one, mut fetched, .. } = fetch;
        fetched.batches.pop_if(|only| !at_least_one && only.size() > max_bytes);
        if let Some(last) = fetched.batches.last().filter(|_| isolation == Isolation::Committed) {
            let transactions = &self.store.get(read.partition).log.transactions;
            fetched.aborted = transactions.aborted_in(offset..last.end_offset());
        }
        fetched
    }

    /// Starts a read, and gives the log's generation.
    pub(crate) fn begin_read(&self, read: &ConsumerRead) -> Result<(u64, Read), PartitionError> {
        let generation = self.check_read(read)?;
        Ok((generation, self.store.read(read.partition, read.offsets.clone(), read.max_bytes)))
    }

    /// Whether what a disk read gave still holds. If not, the read must be repeated: compaction may
    /// have removed the file, or forgotten which of its records are aborted.
    pub(crate) fn is_read_current(
        &self,
        read: &ConsumerRead,
        generation: u64,
    ) -> Result<bool, PartitionError> {
        Ok(self.check_read(read)? == generation)
    }

    /// A leader's log is never truncated within one leader epoch, nor a follower's within one pull.
    /// So no offset changes its meaning.
    fn check_read(&self, read: &ConsumerRead) -> Result<u64, PartitionError> {
        let options = ReadOptions {
            epoch: Some(read.leader_epoch),
            isolation: Isolation::Uncommitted,
            accepts_follower: read.pull.is_some(),
        };
        match self.serving(read.partition, options) {
            Ok((_, Some(follower))) if follower.admitted_pull != read.pull => {
                Err(PartitionError::OutOfSync { leader: follower.leader.broker })
            }
            Ok((now, _)) if now.log_start > read.offsets.start => {
                Err(PartitionError::OffsetOutOfRange)
            }
            Ok(_) => Ok(self.store.get(read.partition).generation),
            Err(error @ PartitionError::OutOfSync { .. }) => Err(error),
            Err(_) => Err(PartitionError::NotLeader),
        }
    }

    /// Starts the repair of a corrupt range, and gives the error for the consumer.
    pub(crate) fn fail_read(
        &mut self,
        read: &ConsumerRead,
        generation: u64,
        error: &ReadError,
        now: Moment,
    ) -> PartitionError {
        self.read_failed(read.partition, generation, error, now);
        let ReadError::Damaged { offsets, .. } = error else { return PartitionError::Storage };
        let offsets = read.offsets.start..offsets.end;
        let lost = self.repairer.ranges.lost_prefix(read.partition, &offsets);
        PartitionError::Damaged { is_lost: lost.is_some(), offsets: lost.unwrap_or(offsets) }
    }
}
