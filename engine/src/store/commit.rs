//! Group commit: one journal write makes all of a shard's pending appends durable.
//!
//! Small appends go in the journal group itself, so the flushes that an ack waits for do not grow
//! with the number of partitions. A large append (*bulk*) goes to its segment first, and the group
//! carries only its last, partial block, so it is written once. Either way the group is the commit
//! point.
//!
//! While one commit runs, a second may begin if it has much bulk to write, so that the disk has work
//! during the first one's flushes. Its group waits until the first is finished.

use std::cell::Cell;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::rc::Rc;

use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::journal::{GROUP_HEADER_BYTES, Group, JournalRecord};
use super::segment_file::{self, Extent, Pace, SegmentFile};
use super::tail::Progress;
use super::{Checkpoint, Checkpointing, Store};
use crate::disk::{BLOCK, Disk, DiskError, block_start};
use crate::log::Log;

pub(super) fn bulk_bytes(journal_bytes: u64) -> u64 {
    (journal_bytes / 8).clamp(BLOCK, 128 << 10)
}

/// How many commits have begun and ended. They end in the order in which they began.
#[derive(Clone, Copy, Default)]
pub(crate) struct Commits {
    pub(crate) begun: u64,
    pub(crate) ended: u64,
    /// The size of the batches in those that are running.
    pub(super) batch_bytes: usize,
}

impl Commits {
    pub(crate) fn running(self) -> u64 {
        self.begun - self.ended
    }

    /// A number that rises when a commit ends, or begins on an idle disk. A second commit can begin
    /// on a disk that has stalled, so that is no progress.
    pub(crate) fn progress(self) -> u64 {
        2 * self.ended + u64::from(self.running() > 0)
    }

    /// Whether all the commits before `commit` have ended, so that its group may be written.
    pub(crate) fn is_turn_of(self, commit: &Commit) -> bool {
        self.ended + 1 == commit.number
    }
}

pub(crate) struct Commit {
    /// The first is 1.
    number: u64,
    batch_bytes: usize,
    journal_name: Rc<str>,
    /// `None` if the group did not fit in the journal. The checkpoint then commits in its place.
    group: Option<Group>,
    bulk: Writes,
    /// A checkpoint of the state after this commit. It runs afterwards, beside later commits.
    pub(crate) checkpoint: Option<Checkpoint>,
}

/// Blocks on their way to segments, and the ends that are durable once their task is done.
#[derive(Default)]
pub(super) struct Writes {
    extents: Vec<Extent>,
    pub(super) creates_files: bool,
    pub(super) ends: Vec<End>,
}

/// A log whose durable end moved, from where to where. The range is empty after only a deletion
/// or a join.
pub(crate) type Advance = (PartitionId, Range<Offset>);

pub(super) struct End {
    partition: PartitionId,
    generation: u64,
    offset: Offset,
    deleted_before: Offset,
    joined: Option<LeaderEpoch>,
}

impl Writes {
    pub(super) fn push(&mut self, (extent, is_new): (Extent, bool)) {
        self.creates_files |= is_new;
        self.extents.push(extent);
    }

    pub(super) async fn run(&self, disk: &impl Disk, pace: &Cell<Pace>) -> Result<(), DiskError> {
        if !self.extents.is_empty() {
            segment_file::write_extents(disk, &self.extents, pace).await?;
        }
        if self.creates_files {
            disk.sync_directory(segment_file::DIRECTORY).await?;
        }
        Ok(())
    }
}

impl Commit {
    /// `turn` must wait until it is [this commit's turn](Commits::is_turn_of). A group on disk says
    /// that everything before it is durable too.
    pub(crate) async fn run(
        &self,
        disk: &impl Disk,
        turn: impl Future<Output = ()>,
    ) -> Result<(), DiskError> {
        self.bulk.run(disk, &Cell::new(Pace::COMMIT)).await?;
        turn.await;
        match &self.group {
            Some(group) => group.write(disk, &self.journal_name).await,
            None => Ok(()),
        }
    }
}

/// Where the part of a segment's new bytes that the group carries starts.
fn carried_from(progress: &Progress, bulk_bytes: u64) -> u64 {
    if progress.appended >= progress.journaled + bulk_bytes {
        block_start(progress.appended)
    } else {
        progress.journaled
    }
}

impl Store {
    pub(crate) fn wants_commit(&self) -> bool {
        match self.commits.running() {
            0 => !self.pending.records.is_empty() || self.wants_checkpoint(),
            1 => self.pending.bulk_bytes > super::unwritten_bytes(self.cache_bytes) / 4,
            _ => false,
        }
    }

    /// A commit of all that is pending, unless nothing is, or other work must end first.
    pub(crate) fn take_commit(&mut self) -> Option<Commit> {
        if !self.wants_commit() || self.checkpointing == Checkpointing::Committing {
            return None;
        }
        self.save_watermarks();
        let fits = self.ring.fits(self.max_group_bytes());
        if !fits && self.checkpointing == Checkpointing::Running {
            self.checkpoint_pace.set(Pace::URGENT);
            return None;
        }
        if !fits && self.commits.running() > 0 {
            return None;
        }
        let wants_checkpoint = self.wants_checkpoint();
        let pending = std::mem::take(&mut self.pending);
        self.commits.begun += 1;
        self.commits.batch_bytes += pending.batch_bytes;
        let (number, batch_bytes) = (self.commits.begun, pending.batch_bytes);
        self.dirty.extend(&pending.logs);
        let end = |&partition: &PartitionId| {
            let stored = self.get(partition);
            let Log { end: offset, deleted_before, joined, .. } = stored.log;
            End { partition, generation: stored.generation, offset, deleted_before, joined }
        };
        let ends = pending.logs.iter().map(end).collect();

        let (journal_name, mut bulk) = (self.journal_name.clone(), Writes::default());
        if !fits {
            let checkpoint = Some(self.take_checkpoint(ends, Checkpointing::Committing));
            return Some(Commit {
                number,
                batch_bytes,
                journal_name,
                group: None,
                bulk,
                checkpoint,
            });
        }
        bulk.ends = ends;
        let (mut records, mut carried) = (pending.records, Vec::new());
        for partition in pending.logs {
            self.route(partition, &mut records, &mut carried, &mut bulk);
        }
        let group = Some(self.ring.place(records, carried));
        let checkpoint =
            wants_checkpoint.then(|| self.take_checkpoint(Vec::new(), Checkpointing::Running));
        Some(Commit { number, batch_bytes, journal_name, group, bulk, checkpoint })
    }

    fn max_group_bytes(&self) -> usize {
        let segments = self.pending.logs.iter().flat_map(|&id| self.get(id).tail.unjournaled());
        let carried = segments.map(|(_, progress)| {
            let bytes = progress.appended.saturating_sub(carried_from(progress, self.bulk_bytes));
            bytes as usize + 2 * JournalRecord::RANGE_BYTES
        });
        GROUP_HEADER_BYTES + self.pending.records.len() + carried.sum::<usize>()
    }

    /// Divides a log's new bytes between its segments and the group.
    fn route(
        &mut self,
        partition: PartitionId,
        records: &mut Vec<u8>,
        carried: &mut Vec<Extent>,
        bulk: &mut Writes,
    ) {
        let tail = &mut self.logs.get_mut(&partition).expect("a pending log is open").tail;
        let first = tail.unjournaled().last().map(|(&id, _)| Included(id));
        let Some(mut next) = first else { return };
        while let Some((&id, progress)) = tail.unwritten.range_mut((next, Unbounded)).next() {
            next = Excluded(id);
            let file = SegmentFile { partition, id };
            let range = carried_from(progress, self.bulk_bytes)..progress.appended;
            let (journaled, issued) = (progress.journaled, progress.issued);
            progress.journaled = range.end;
            if range.start > journaled {
                JournalRecord::Written(file, issued..range.start).append_to(records);
                bulk.push(tail.issue(file, range.start));
            }
            JournalRecord::Carried(file, range.clone()).append_to(records);
            carried.push(tail.extent(file, range));
        }
    }

    /// Notes that a commit is durable, and returns the logs whose durable end moved.
    pub(crate) fn finish_commit(&mut self, commit: &Commit) -> Vec<Advance> {
        assert!(self.commits.is_turn_of(commit));
        self.commits.ended += 1;
        self.commits.batch_bytes -= commit.batch_bytes;
        self.finish_writes(&commit.bulk)
    }

    pub(super) fn finish_writes(&mut self, writes: &Writes) -> Vec<Advance> {
        for extent in &writes.extents {
            let partition = extent.file.partition;
            if let Some(stored) = self.logs.get_mut(&partition) {
                self.cache.edit(partition, &mut stored.tail, |tail| tail.complete(extent));
            }
        }
        self.evict();
        let advance = |end: &End| {
            let stored = self.logs.get_mut(&end.partition)?;
            let is_news = stored.durable_end < end.offset
                || stored.durably_deleted < end.deleted_before
                || stored.durably_joined != end.joined;
            (stored.generation == end.generation && is_news).then(|| {
                (stored.durably_deleted, stored.durably_joined) = (end.deleted_before, end.joined);
                (end.partition, std::mem::replace(&mut stored.durable_end, end.offset)..end.offset)
            })
        };
        writes.ends.iter().filter_map(advance).collect()
    }
}
