//! Looks at the files of a broker that is not running, and changes none of them.
//!
//! It replays and reads by the broker's own code, so it shows what the next start would find.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use futures::executor::block_on;
use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::envelope::{self, Unreadable};
use super::journal::Cursor;
use super::listing::{Listing, list_all, read_all};
use super::manifest::{Head, Manifest};
use super::recovery::{read_layout, replay};
use super::{ReadError, Recovered, RecoveryError, SegmentFile, Store, orphans};
use crate::disk::{BLOCK, Disk, DiskError, JOURNALS, ReadOnlyDisk};
use crate::log::SegmentId;

/// A start checks only so many segments and indexes, so that its time does not grow with the data.
const RECENT_FILES: usize = 4096;
const READ_BYTES: usize = 1 << 20;

/// Refuses directories in which a later release has written. Of the segments and indexes, it looks
/// at those that were written last. Damage is left for recovery to judge.
pub fn check_formats(roots: &[PathBuf]) -> Result<(), RecoveryError> {
    let disk = ReadOnlyDisk::open(roots.to_vec())?;
    let files = block_on(list_all(&disk))?;
    check_files(&disk, &files, RECENT_FILES)
}

fn check_files(disk: &ReadOnlyDisk, files: &Listing, recent: usize) -> Result<(), RecoveryError> {
    let enveloped =
        files.keys().filter(|name| !name.contains(orphans::TAIL) && !name.contains(orphans::CUT));
    let (journals, mut segments): (Vec<_>, Vec<_>) =
        enveloped.partition(|name| name.starts_with(JOURNALS));
    if segments.len() > recent {
        let modified = |name| fs::metadata(disk.placement.path(name)).and_then(|it| it.modified());
        segments.sort_by_cached_key(|name| Reverse(modified(name).ok()));
        segments.truncate(recent);
    }
    for name in journals.into_iter().chain(segments) {
        // Only these have a body that can pass the first block.
        let start = if name.contains(".manifest") {
            block_on(read_all(disk, files, name))?
        } else {
            block_on(disk.read(name, 0, BLOCK as usize)).unwrap_or_default()
        };
        if let Some(magic) = start.first_chunk()
            && let Err(Unreadable::Newer { version }) = envelope::unwrap(*magic, &start)
        {
            let name = disk.placement.path(name).display().to_string();
            return Err(RecoveryError::Newer { name, version });
        }
    }
    Ok(())
}

/// All of a stopped broker's logs, with what only its journals have.
pub struct Inspection {
    disk: ReadOnlyDisk,
    store: Store,
    damaged_files: Vec<PathBuf>,
}

/// Offsets that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The segment that should have them.
    pub file: PathBuf,
    /// The end is exclusive.
    pub offsets: Range<Offset>,
}

impl Inspection {
    /// Replays the journals in memory. `roots` are all of one broker's directories.
    pub fn open(roots: &[PathBuf]) -> Result<Self, RecoveryError> {
        let disk = ReadOnlyDisk::open(roots.to_vec())?;
        let files = block_on(list_all(&disk))?;
        check_files(&disk, &files, usize::MAX)?;
        let layout = block_on(read_layout(&disk, &files))?;
        let (mut logs, mut damaged_files) = (BTreeMap::new(), Vec::new());
        for shard in layout.shard_ids() {
            let (mut replayer, damaged) = block_on(replay(&disk, &files, &layout, shard))?;
            damaged_files.extend(damaged.map(|name| disk.placement.path(&name)));
            block_on(replayer.write_segments(&disk))?;
            logs.append(&mut replayer.logs);
        }
        // Nothing is appended, so the store needs no journal.
        let head =
            Head { replay_from: Cursor { salt: 0, sequence: 0 }, next_segment: SegmentId(0) };
        let (journal_name, missing, cut_records) = Default::default();
        let all = Recovered {
            logs,
            missing,
            cut_records,
            head,
            journal_name,
            manifest: Manifest::new("", BLOCK, 0),
            journal_bytes: BLOCK,
        };
        Ok(Self { disk, store: Store::new(all, 0), damaged_files })
    }

    /// Journals and manifests that are missing or damaged. Their shards' logs may be short, or absent.
    pub fn damaged_files(&self) -> &[PathBuf] {
        &self.damaged_files
    }

    /// Each log, with its offsets and the HW that it last stored.
    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, Range<Offset>, Offset)> {
        self.store.partitions().map(|partition| {
            let log = &self.store.get(partition).log;
            (partition, log.first_visible()..log.end, log.high_watermark)
        })
    }

    /// A log's batches from the one that holds `from`, a run at a time, and its gaps.
    /// It ends after an error. Panics unless the partition is one of [`Self::logs`].
    pub fn read(
        &self,
        partition: PartitionId,
        from: Offset,
    ) -> impl Iterator<Item = Result<Result<Vec<Batch>, Gap>, DiskError>> {
        let log = &self.store.get(partition).log;
        let mut next = from.max(log.start);
        std::iter::from_fn(move || {
            let read = self.store.read_file(partition, next..log.end, READ_BYTES)?;
            let name = SegmentFile { partition, id: log.segment_at(next)?.id }.name();
            let (file, start) = (self.disk.placement.path(&name), next);
            let outcome;
            (next, outcome) = match block_on(read.run(&self.disk)) {
                Ok(batches) => (batches.last()?.end_offset(), Ok(Ok(batches))),
                Err(ReadError::Damaged { offsets: Range { end, .. }, .. }) => {
                    (end, Ok(Err(Gap { file, offsets: start..end })))
                }
                Err(ReadError::Disk(error)) => (log.end, Err(error)),
            };
            Some(outcome)
        })
    }
}
