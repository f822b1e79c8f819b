//! A checkpoint: segments catch up with the journal, and a new manifest makes it unnecessary.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use stave_protocol::{Offset, PartitionId};

use super::commit::{Advance, End, Writes};
use super::manifest::{self, Head};
use super::segment_file::{Pace, SegmentFile};
use super::{Checkpointing, Store, a_few_at_a_time, journal};
use crate::disk::{Disk, DiskError, block_end};
use crate::log::SegmentState;
use crate::log::index::Entry;

/// All of a shard's logs at one instant, and the writes that make that true on disk.
pub(crate) struct Checkpoint {
    writes: Writes,
    pace: Rc<Cell<Pace>>,
    pages: Vec<(SegmentFile, u64, Vec<Entry>)>,
    manifest_name: Rc<str>,
    head: Head,
    entries: Vec<Bytes>,
    obsolete: Vec<SegmentFile>,
    /// The logs that are cleaned further than the last manifest says.
    cleaned: Vec<(PartitionId, Offset)>,
    ring_end: u64,
}

impl Checkpoint {
    pub(crate) async fn run(&self, disk: &impl Disk) -> Result<(), DiskError> {
        let pages =
            self.pages.iter().map(|(file, page, entries)| file.write_page(disk, *page, entries));
        a_few_at_a_time(pages).await?;
        self.writes.run(disk, &self.pace).await?;
        manifest::save(disk, &self.manifest_name, self.head, &self.entries).await?;
        disk.sync_directory(journal::DIRECTORY).await
    }
}

impl Store {
    pub(super) fn wants_checkpoint(&self) -> bool {
        // The next commit unpins large pending appends without a checkpoint.
        let held_bytes = self.cache.pinned_bytes.saturating_sub(self.pending.batch_bytes);
        self.checkpointing == Checkpointing::Idle
            && (self.ring.is_half_full()
                || held_bytes > super::unwritten_bytes(self.cache_bytes) / 2
                || self.is_checkpoint_requested
                || !self.obsolete.is_empty())
    }

    /// Asks for a checkpoint, which puts everything appended so far into segments.
    pub(crate) fn request_checkpoint(&mut self) {
        self.is_checkpoint_requested = true;
    }

    /// Nothing may be pending, so that the manifest falls between two groups.
    pub(super) fn take_checkpoint(&mut self, ends: Vec<End>, role: Checkpointing) -> Checkpoint {
        assert!(self.checkpointing == Checkpointing::Idle && self.pending.records.is_empty());
        (self.checkpointing, self.is_checkpoint_requested) = (role, false);
        let is_awaited = role == Checkpointing::Committing || !self.has_room();
        self.checkpoint_pace.set(if is_awaited { Pace::URGENT } else { Pace::BACKGROUND });
        let (mut writes, mut pages, mut cleaned) = (Writes::default(), Vec::new(), Vec::new());
        writes.ends = ends;
        for partition in std::mem::take(&mut self.dirty) {
            let stored = self.logs.get_mut(&partition).expect("a dirty log is open");
            stored.manifest_entry = None;
            let done = stored.log.cleaning.done.cleaned;
            cleaned.extend((done > stored.saved_cleaned).then_some((partition, done)));
            for segment in stored.log.segments.iter_mut().chain(&mut stored.log.patches) {
                let file = SegmentFile { partition, id: segment.id };
                // The next batch starts a new block, so this one is never written again.
                segment.bytes = block_end(segment.bytes);
                if stored.tail.unwritten.get(&file.id).is_some_and(|p| p.issued < segment.bytes) {
                    writes.push(stored.tail.issue(file, segment.bytes));
                }
                let closed = segment.state != SegmentState::Open;
                while let Some((page, entries)) = segment.index.take_page(closed) {
                    writes.creates_files |= page == 0;
                    pages.push((file, page, entries));
                }
            }
        }
        let entries = self.logs.iter_mut().map(|(&partition, stored)| {
            let encode = || manifest::entry(partition, &stored.log);
            stored.manifest_entry.get_or_insert_with(encode).clone()
        });
        Checkpoint {
            writes,
            pace: self.checkpoint_pace.clone(),
            pages,
            entries: entries.collect(),
            manifest_name: self.manifest_name.clone(),
            head: Head { replay_from: self.ring.next, next_segment: self.next_segment },
            obsolete: std::mem::take(&mut self.obsolete),
            cleaned,
            ring_end: self.ring.end(),
        }
    }

    /// Notes that a checkpoint is durable, and returns the logs whose durable end moved.
    pub(crate) fn finish_checkpoint(&mut self, checkpoint: &Checkpoint) -> Vec<Advance> {
        self.checkpointing = Checkpointing::Idle;
        self.ring.release(checkpoint.ring_end);
        self.removable.extend(&checkpoint.obsolete);
        for &(partition, cleaned) in &checkpoint.cleaned {
            if let Some(stored) = self.logs.get_mut(&partition) {
                stored.saved_cleaned = cleaned.min(stored.log.cleaning.done.cleaned);
            }
        }
        self.finish_writes(&checkpoint.writes)
    }

    /// Removing is slow, so it is no part of a checkpoint, which commits may be waiting for.
    pub(crate) fn take_removable(&mut self) -> Option<SegmentFile> {
        self.removable.pop()
    }
}
