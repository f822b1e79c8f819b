//! A checkpoint: segments catch up with the journal, and a new manifest makes it unnecessary.

use std::cell::Cell;
use std::rc::Rc;

use stave_protocol::{Offset, PartitionId};

use super::commit::{Advance, End, Writes};
use super::manifest::{self, Head};
use super::segment_file::{Pace, SegmentFile};
use super::{Checkpointing, Store, journal};
use crate::disk::{Disk, DiskError, a_few_at_a_time};
use crate::log::index::Entry;

/// All of a shard's logs at one instant, and the writes that make that true on disk.
pub(crate) struct Checkpoint {
    writes: Writes,
    pace: Rc<Cell<Pace>>,
    pages: Vec<(SegmentFile, u64, Vec<Entry>)>,
    manifest: manifest::Update,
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
        self.manifest.write(disk).await?;
        disk.sync_directory(journal::DIRECTORY).await
    }
}

impl Store {
    pub(super) fn wants_checkpoint(&self) -> bool {
        // Their commit unpins large appends without a checkpoint.
        let uncommitted_bytes = self.pending.batch_bytes + self.commits.batch_bytes;
        let held_bytes = self.cache.pinned_bytes.saturating_sub(uncommitted_bytes);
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
        let dirty = std::mem::take(&mut self.dirty);
        for &partition in &dirty {
            let stored = self.logs.get_mut(&partition).expect("a dirty log is open");
            let done = stored.log.cleaning.done.cleaned;
            cleaned.extend((done > stored.saved_cleaned).then_some((partition, done)));
            for segment in stored.log.files_mut() {
                let file = SegmentFile { partition, id: segment.id };
                for (page, entries) in segment.checkpoint() {
                    writes.creates_files |= page == 0;
                    pages.push((file, page, entries));
                }
                if stored.tail.unwritten.get(&file.id).is_some_and(|p| p.issued < segment.bytes) {
                    writes.push(stored.tail.issue(file, segment.bytes));
                }
            }
        }
        let head = Head { replay_from: self.ring.next, next_segment: self.next_segment };
        Checkpoint {
            writes,
            pace: self.checkpoint_pace.clone(),
            pages,
            manifest: self.manifest.take_update(head, dirty, |id| &self.logs[&id].log),
            obsolete: std::mem::take(&mut self.obsolete),
            cleaned,
            ring_end: self.ring.end(),
        }
    }

    /// Notes that a checkpoint is durable, and returns the logs whose durable end moved.
    pub(crate) fn finish_checkpoint(&mut self, checkpoint: &Checkpoint) -> Vec<Advance> {
        self.checkpointing = Checkpointing::Idle;
        self.ring.release(checkpoint.ring_end);
        let segments = checkpoint.obsolete.iter().flat_map(|file| [file.index_name(), file.name()]);
        self.removable.extend(segments.chain(checkpoint.manifest.obsolete.iter().cloned()));
        for &(partition, cleaned) in &checkpoint.cleaned {
            if let Some(stored) = self.logs.get_mut(&partition) {
                stored.saved_cleaned = cleaned.min(stored.log.cleaning.done.cleaned);
            }
        }
        self.finish_writes(&checkpoint.writes)
    }

    /// Removing is slow, so it is no part of a checkpoint, which commits may be waiting for. A name
    /// that comes back after a power cut is in no manifest, so recovery removes it again.
    pub(crate) fn take_removable(&mut self) -> Option<String> {
        self.removable.pop()
    }
}
