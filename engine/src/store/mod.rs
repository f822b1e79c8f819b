//! One shard's storage: its logs, their tails in memory, and the journal that they share.
//!
//! [`Store`] does no IO. An append changes it at once. [`Commit`], [`Checkpoint`] and
//! [`SegmentRead`] are what it hands out to be done on a disk, and it is told when they are done.
//!
//! - A commit makes everything appended so far durable, with one journal write.
//! - A checkpoint moves what only the journal has into segments, brings the manifest up to date,
//!   and so frees the journal and the memory behind it.
//! - Recovery is the last manifest plus the journal after it.

mod cache;
mod checkpoint;
mod commit;
mod envelope;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod inspection;
mod journal;
mod layout;
mod listing;
mod manifest;
mod missing;
mod orphans;
mod patch;
mod read;
mod recovery;
mod replay;
mod rewrite;
mod segment_file;
mod tail;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use self::cache::Cache;
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::commit::{Advance, Commit, Commits};
pub use self::inspection::{Gap, Inspection, check_formats};
use self::journal::{JournalRecord, Ring};
pub use self::layout::{Damage, NAME as LAYOUT_FILE};
use self::manifest::Manifest;
pub(crate) use self::orphans::{CutRecords, list_cut_records};
pub(crate) use self::patch::Patch;
pub(crate) use self::read::{Read, ReadError, SegmentRead, fitting};
pub use self::recovery::{Recovered, Recovery, RecoveryError, recover};
pub(crate) use self::rewrite::{Piece, Rewrite};
pub(crate) use self::segment_file::SegmentFile;
use self::segment_file::{FILE_HEADER_BYTES, Pace};
use self::tail::{Cached, Tail};
use crate::LogConfig;
use crate::log::{Change, Log, SegmentId};

pub(crate) fn unwritten_bytes(cache_bytes: usize) -> usize {
    cache_bytes.min(64 << 20)
}

pub(crate) struct Store {
    logs: BTreeMap<PartitionId, StoredLog>,
    cache: Cache,
    cache_bytes: usize,
    ring: Ring,
    journal_name: Rc<str>,
    manifest: Manifest,
    /// From this size on, one commit's bytes for a segment go straight there.
    bulk_bytes: u64,
    next_segment: SegmentId,
    /// The last serial given to an append, a truncation or a replacement.
    serial: u64,
    pending: Pending,
    /// Logs whose HW the journal does not have. The next commit takes it, but HW never causes a
    /// commit.
    moved_watermarks: BTreeSet<PartitionId>,
    /// Logs that changed since the last checkpoint.
    dirty: BTreeSet<PartitionId>,
    /// Files to remove once no manifest names them.
    obsolete: Vec<SegmentFile>,
    /// Files that no manifest names any more.
    removable: Vec<String>,
    checkpointing: Checkpointing,
    /// The pace of the running checkpoint, which rises once appends wait for it.
    checkpoint_pace: Rc<Cell<Pace>>,
    is_checkpoint_requested: bool,
    pub(crate) commits: Commits,
}

/// What the next commit will make durable.
struct Pending {
    records: Vec<u8>,
    logs: BTreeSet<PartitionId>,
    batch_bytes: usize,
    /// Roughly the part of those bytes that will go straight to segments.
    bulk_bytes: usize,
}

impl Default for Pending {
    /// It has room for the records of a few small appends, so that most commits allocate once.
    fn default() -> Self {
        let records = Vec::with_capacity(512);
        Self { records, logs: BTreeSet::new(), batch_bytes: 0, bulk_bytes: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Checkpointing {
    Idle,
    /// A checkpoint runs beside later commits.
    Running,
    /// A checkpoint stands in for a commit that was too large for the journal. Later commits must
    /// wait.
    Committing,
}

/// A log, with the state that is kept only in memory.
#[derive(Default)]
pub(crate) struct StoredLog {
    pub(crate) log: Log,
    /// Everything below this survives a power cut.
    pub(crate) durable_end: Offset,
    /// The deletion of everything below this survives a power cut.
    pub(crate) durably_deleted: Offset,
    /// The log's `joined` that survives a power cut.
    pub(crate) durably_joined: Option<LeaderEpoch>,
    /// Changes with each truncation, and each replacement by a cleaned segment. A read that began in
    /// an earlier generation is stale.
    pub(crate) generation: u64,
    /// How far the log is compacted according to the manifest. A damaged journal cannot undo that.
    pub(crate) saved_cleaned: Offset,
    tail: Tail,
}

impl Store {
    pub(crate) fn new(recovered: Recovered, cache_bytes: usize) -> Self {
        let stored = |log: Log| StoredLog {
            durable_end: log.end,
            durably_deleted: log.deleted_before,
            durably_joined: log.joined,
            saved_cleaned: log.cleaning.done.cleaned,
            log,
            ..StoredLog::default()
        };
        Self {
            logs: recovered.logs.into_iter().map(|(id, log)| (id, stored(log))).collect(),
            cache: Cache::default(),
            cache_bytes,
            ring: Ring::new(recovered.journal_bytes, recovered.head.replay_from),
            journal_name: recovered.journal_name.into(),
            manifest: recovered.manifest,
            bulk_bytes: commit::bulk_bytes(recovered.journal_bytes),
            next_segment: recovered.head.next_segment,
            serial: 0,
            pending: Pending::default(),
            moved_watermarks: BTreeSet::new(),
            dirty: BTreeSet::new(),
            obsolete: Vec::new(),
            removable: Vec::new(),
            checkpointing: Checkpointing::Idle,
            checkpoint_pace: Rc::new(Cell::new(Pace::BACKGROUND)),
            is_checkpoint_requested: false,
            commits: Commits::default(),
        }
    }

    /// Takes the cluster's format version, which decides what may be written.
    pub(crate) fn set_format(&mut self, format: u16) {
        self.manifest.is_format_2 |= format >= 2;
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.logs.keys().copied()
    }

    pub(crate) fn partitions_from(&self, first: PartitionId) -> impl Iterator<Item = PartitionId> {
        self.logs.range(first..).map(|(&partition, _)| partition)
    }

    /// Makes sure that the partition has a log. An empty one costs nothing on disk.
    pub(crate) fn open(&mut self, partition: PartitionId) {
        self.serial += 1;
        let generation = self.serial;
        self.logs.entry(partition).or_insert(StoredLog { generation, ..StoredLog::default() });
    }

    pub(crate) fn find(&self, partition: PartitionId) -> Option<&StoredLog> {
        self.logs.get(&partition)
    }

    /// An open log.
    pub(crate) fn get(&self, partition: PartitionId) -> &StoredLog {
        &self.logs[&partition]
    }

    /// A log, unless it has been truncated or deleted since `generation`.
    pub(crate) fn unchanged(&self, partition: PartitionId, generation: u64) -> Option<&Log> {
        self.find(partition).filter(|stored| stored.generation == generation).map(|s| &s.log)
    }

    /// If appends are waiting for the disk, a number that changes whenever they get further.
    pub(crate) fn outstanding_work(&self) -> Option<u64> {
        let waiting = self.commits.running() > 0
            || self.checkpointing == Checkpointing::Committing
            || !self.pending.records.is_empty()
            || !self.has_room();
        waiting.then_some(self.commits.progress())
    }

    /// How many commits will have ended with the one that takes what is pending now.
    pub(crate) fn next_commit_count(&self) -> u64 {
        self.commits.begun + 1
    }

    /// Whether all that was pending when [`Self::next_commit_count`] gave `count` is durable.
    pub(crate) fn has_committed(&self, count: u64) -> bool {
        let awaits_checkpoint =
            self.commits.begun == count && self.checkpointing == Checkpointing::Committing;
        self.commits.ended >= count && !awaits_checkpoint
    }

    fn new_segment_id(&mut self) -> SegmentId {
        self.next_segment.0 += 1;
        SegmentId(self.next_segment.0 - 1)
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cache.bytes
    }

    pub(crate) fn resize_cache(&mut self, cache_bytes: usize) {
        self.cache_bytes = cache_bytes;
        self.evict();
    }

    /// Random for each incarnation of the broker, and never sent anywhere.
    pub(crate) fn salt(&self) -> u64 {
        self.ring.next.salt
    }

    pub(crate) fn has_room(&self) -> bool {
        self.cache.pinned_bytes <= unwritten_bytes(self.cache_bytes)
    }

    /// Appends a batch that already has its offset and epoch.
    pub(crate) fn append(
        &mut self,
        partition: PartitionId,
        batch: Batch,
        config: &LogConfig,
        now_ms: i64,
    ) {
        if self.get(partition).log.needs_roll(batch.size(), config, now_ms) {
            let segment = self.new_segment_id();
            self.change(partition, Change::Roll { segment, now_ms });
        }

        self.serial += 1;
        let size = batch.size();
        self.pending.batch_bytes += size;

        let stored = self.logs.get_mut(&partition).expect("the log is open");
        let open = stored.log.segments.last().expect("it has rolled");
        let (header, length, position) =
            (batch.header, open.bytes, open.bytes.max(FILE_HEADER_BYTES));
        let marker = batch.marker();
        let cached = Cached { batch, segment: open.id, position, serial: self.serial };
        let push = |tail: &mut Tail| tail.push(cached, length);
        if self.cache.edit(partition, &mut stored.tail, push) >= self.bulk_bytes {
            self.pending.bulk_bytes += size;
        }
        self.change(partition, Change::Append { header, position, now_ms, marker });
        self.evict();
        if !self.has_room() {
            self.checkpoint_pace.set(Pace::URGENT);
        }
    }

    /// Applies a change now, and has the next commit make it durable.
    pub(crate) fn change(&mut self, partition: PartitionId, change: Change) {
        let stored = self.logs.get_mut(&partition).expect("the log is open");
        let dropped: BTreeSet<_> = stored.log.apply(&change).iter().map(|old| old.id).collect();
        let cuts = matches!(change, Change::Truncate(_) | Change::Reset(_) | Change::Replace(_));
        if cuts {
            self.serial += 1;
            stored.generation = self.serial;
            stored.durable_end = stored.durable_end.min(stored.log.end);
            stored.durably_deleted = stored.durably_deleted.min(stored.log.deleted_before);
            stored.durably_joined = stored.durably_joined.min(stored.log.joined);
            stored.saved_cleaned = stored.saved_cleaned.min(stored.log.cleaning.done.cleaned);
        }
        if cuts || !dropped.is_empty() {
            let end = stored.log.end;
            self.cache.edit(partition, &mut stored.tail, |tail| tail.discard(&dropped, end));
            self.obsolete.extend(dropped.into_iter().map(|id| SegmentFile { partition, id }));
        }
        self.manifest.note_change(partition, &change);
        JournalRecord::Change(partition, change).append_to(&mut self.pending.records);
        self.pending.logs.insert(partition);
    }

    /// Raises a log's HW, as far as its end. Says whether it moved.
    pub(crate) fn raise_watermark(&mut self, partition: PartitionId, offset: Offset) -> bool {
        let log = &mut self.logs.get_mut(&partition).expect("the log is open").log;
        let offset = offset.min(log.end);
        let moves = offset > log.high_watermark;
        if moves {
            log.apply(&Change::HighWatermark(offset));
            self.moved_watermarks.insert(partition);
        }
        moves
    }

    /// Has the next commit record each HW that moved. Otherwise an idle log's HW would never be
    /// stored.
    pub(crate) fn save_watermarks(&mut self) {
        for partition in std::mem::take(&mut self.moved_watermarks) {
            let offset = self.get(partition).log.high_watermark;
            self.change(partition, Change::HighWatermark(offset));
        }
    }

    pub(crate) fn delete(&mut self, partition: PartitionId) {
        let Some(mut stored) = self.logs.remove(&partition) else { return };
        self.cache.edit(partition, &mut stored.tail, |tail| *tail = Tail::default());
        let files = stored.log.files().map(|old| SegmentFile { partition, id: old.id });
        self.obsolete.extend(files);
        for set in [&mut self.pending.logs, &mut self.moved_watermarks, &mut self.dirty] {
            set.remove(&partition);
        }
        self.manifest.note_deletion(partition);
        JournalRecord::Delete(partition).append_to(&mut self.pending.records);
    }

    fn evict(&mut self) {
        while self.cache.bytes > self.cache_bytes
            && let Some(partition) = self.cache.oldest()
        {
            let stored = self.logs.get_mut(&partition).expect("a deleted log has an empty tail");
            self.cache.edit(partition, &mut stored.tail, Tail::evict_first);
        }
    }
}
