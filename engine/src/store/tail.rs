//! The end of a log that is in memory: a cache for readers, and the source of every write.
//!
//! The batches are consecutive and reach the log's end. A batch may leave only when all of it is
//! in its segment file, so whatever is not here can be read from there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use stave_protocol::Offset;
use stave_protocol::batch::Batch;

use super::segment_file::{Extent, SegmentFile};
use crate::log::SegmentId;

#[derive(Debug)]
pub(super) struct Cached {
    pub(super) batch: Batch,
    pub(super) segment: SegmentId,
    pub(super) position: u64,
    /// The batch's serial among all the shard's appends. The lowest is evicted first.
    pub(super) serial: u64,
}

impl Cached {
    fn end(&self) -> u64 {
        self.position + self.batch.size() as u64
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.batch.body.len()
    }
}

/// How far the bytes of one segment have come. Each field is a position in its file.
#[derive(Debug)]
pub(super) struct Progress {
    pub(super) appended: u64,
    /// What is below this has been given to a journal group or to a write.
    pub(super) journaled: u64,
    /// The blocks below this have been given to a write.
    pub(super) issued: u64,
    /// The blocks below this are durable, and so is the file's name unless it is zero.
    written: u64,
    /// Where each write in flight starts, in order. Two commits and a checkpoint can each have one,
    /// and they end in any order.
    writes: Vec<u64>,
}

/// A tail's share of the shard's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) bytes: usize,
    /// The size of the batches that cannot be evicted yet.
    pub(super) pinned_bytes: usize,
    /// The serial of the first batch, if it can be evicted.
    pub(super) evictable: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Tail {
    batches: VecDeque<Cached>,
    /// How many of the first batches are wholly in their files.
    written: usize,
    bytes: usize,
    pinned_bytes: usize,
    /// The segments that are not wholly in their files.
    pub(super) unwritten: BTreeMap<SegmentId, Progress>,
}

impl Tail {
    pub(super) fn usage(&self) -> Usage {
        let evictable = (self.written > 0).then(|| self.batches[0].serial);
        Usage { bytes: self.bytes, pinned_bytes: self.pinned_bytes, evictable }
    }

    /// Adds a batch to a segment that was `length` bytes long. Returns how many of that segment's
    /// bytes no commit has taken.
    pub(super) fn push(&mut self, cached: Cached, length: u64) -> u64 {
        let progress = self.unwritten.entry(cached.segment).or_insert(Progress {
            appended: 0,
            journaled: length,
            issued: length,
            written: length,
            writes: Vec::new(),
        });
        progress.appended = cached.end();
        self.bytes += cached.memory_bytes();
        self.pinned_bytes += cached.memory_bytes();
        self.batches.push_back(cached);
        progress.appended - progress.journaled
    }

    /// The segments with bytes that no commit has taken, newest first. They are always the last.
    pub(super) fn unjournaled(&self) -> impl Iterator<Item = (&SegmentId, &Progress)> {
        self.unwritten.iter().rev().take_while(|(_, one)| one.journaled < one.appended)
    }

    /// The first batch that its segment does not wholly have.
    pub(super) fn first_unwritten(&self) -> Option<&Cached> {
        self.batches.get(self.written)
    }

    /// Nearly every search is for one of the last few batches, and the others are in cold memory.
    fn partition_point(&self, is_before: impl Fn(&Cached) -> bool) -> usize {
        match self.batches.iter().rev().take(4).position(&is_before) {
            Some(later) => self.batches.len() - later,
            None => self.batches.partition_point(is_before),
        }
    }

    /// The batches from the one that holds `offset` on, unless that one was evicted.
    pub(super) fn from(&self, offset: Offset) -> Option<impl Iterator<Item = &Batch>> {
        let first = self.partition_point(|cached| cached.batch.end_offset() <= offset);
        (self.batches.front()?.batch.base_offset() <= offset)
            .then(|| self.batches.range(first..).map(|cached| &cached.batch))
    }

    /// The batches that start after `offset`.
    pub(super) fn after(&self, offset: Offset) -> impl Iterator<Item = &Batch> {
        let first = self.partition_point(|cached| cached.batch.base_offset() <= offset);
        self.batches.range(first..).map(|cached| &cached.batch)
    }

    pub(super) fn extent(&self, file: SegmentFile, range: Range<u64>) -> Extent {
        let first = self.partition_point(|c| (c.segment, c.end()) <= (file.id, range.start));
        let batches = (self.batches.range(first..))
            .take_while(|cached| cached.segment == file.id && cached.position < range.end)
            .map(|cached| (cached.position, cached.batch.clone()))
            .collect();
        Extent { file, range, batches }
    }

    /// Hands out the blocks up to `end` for writing, and says whether the file may be new.
    pub(super) fn issue(&mut self, file: SegmentFile, end: u64) -> (Extent, bool) {
        let progress = self.unwritten.get_mut(&file.id).expect("only unwritten blocks are issued");
        let (start, is_new) = (progress.issued, progress.written == 0);
        progress.issued = end;
        progress.journaled = progress.journaled.max(end);
        progress.writes.push(start);
        (self.extent(file, start..end), is_new)
    }

    /// A write from [`Self::issue`] is durable.
    pub(super) fn complete(&mut self, extent: &Extent) {
        let Some(progress) = self.unwritten.get_mut(&extent.file.id) else { return };
        progress.writes.retain(|&start| start != extent.range.start);
        progress.written = *progress.writes.first().unwrap_or(&progress.issued);
        if progress.writes.is_empty() && progress.written >= progress.appended {
            self.unwritten.remove(&extent.file.id);
        }
        self.unpin();
    }

    fn unpin(&mut self) {
        while let Some(cached) = self.batches.get(self.written)
            && self.unwritten.get(&cached.segment).is_none_or(|p| cached.end() <= p.written)
        {
            self.pinned_bytes -= cached.memory_bytes();
            self.written += 1;
        }
    }

    pub(super) fn evict_first(&mut self) {
        self.written = self.written.checked_sub(1).expect("only a written batch is evicted");
        self.bytes -= self.batches.pop_front().expect("it was counted").memory_bytes();
        if self.batches.len() < self.batches.capacity() / 4 {
            self.batches.shrink_to(2 * self.batches.len());
        }
    }

    /// Drops what the log no longer has: these segments, and everything from `end` on.
    pub(super) fn discard(&mut self, segments: &BTreeSet<SegmentId>, end: Offset) {
        self.unwritten.retain(|id, _| !segments.contains(id));
        self.batches.retain(|cached| {
            cached.batch.base_offset() < end && !segments.contains(&cached.segment)
        });
        self.bytes = self.batches.iter().map(Cached::memory_bytes).sum();
        (self.written, self.pinned_bytes) = (0, self.bytes);
        self.unpin();
    }
}
