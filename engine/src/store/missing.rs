//! Finds the records whose files are missing or short, from the lengths that recovery has listed.
//!
//! The log keeps its offsets and all its other files, and the missing ranges are repaired like any
//! corrupt range. Nothing is ever written past the end of a short file, so every later start finds
//! the same ranges until patches cover them.

use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::Patch;
use super::listing::Listing;
use super::read::end_within;
use super::replay::{Replayer, join_blocks};
use super::segment_file::SegmentFile;
use crate::disk::{BLOCK, Disk, DiskError, block_start};
use crate::log::{Change, Log, SegmentId};

/// A segment or a patch whose file will be too short even after replay.
pub(super) struct ShortFile {
    file: SegmentFile,
    length: u64,
    /// The blocks after a gap that the journal carried, by position.
    stranded: Vec<(u64, Vec<u8>)>,
}

/// Finds the short files, and takes from replay the blocks that would hide them.
pub(super) fn find_short(replayer: &mut Replayer, files: &Listing) -> Vec<ShortFile> {
    let mut found = Vec::new();
    for (&partition, log) in &replayer.logs {
        for segment in log.files() {
            let file = SegmentFile { partition, id: segment.id };
            let mut length = files.get(&file.name()).copied().unwrap_or(0);
            while replayer.blocks.contains_key(&(file, block_start(length))) {
                length = block_start(length) + BLOCK;
            }
            if length < segment.bytes {
                let later = (file, length)..(file, u64::MAX);
                let stranded = replayer.blocks.extract_if(later, |_, _| true);
                let stranded = stranded.map(|((_, position), block)| (position, block)).collect();
                found.push(ShortFile { file, length, stranded });
            }
        }
    }
    found
}

impl ShortFile {
    pub(super) fn partition(&self) -> PartitionId {
        self.file.partition
    }

    /// Ends the segment, and moves the batches that only the journal has into patches.
    pub(super) async fn salvage(
        &self,
        disk: &impl Disk,
        log: &mut Log,
        next_segment: &mut SegmentId,
    ) -> Result<(), DiskError> {
        if log.open_segment().is_some_and(|open| open.id == self.file.id) {
            log.apply(&Change::Close);
        }
        let Some(end) = log.segment(self.file.id).map(|segment| segment.offsets.end) else {
            return Ok(());
        };
        let mut batches = Vec::new();
        for run in self.stranded.chunk_by(|(a, _), (b, _)| a + BLOCK == *b) {
            let bytes = join_blocks(run.iter().map(|(_, block)| &block[..]));
            batches.extend(self.file.batches(bytes.into(), run[0].0));
        }
        batches.retain(|batch| log.start < batch.end_offset() && batch.end_offset() <= end);
        for run in batches.chunk_by(|a: &Batch, b| a.end_offset() == b.base_offset()) {
            let file = SegmentFile { id: *next_segment, ..self.file };
            next_segment.0 += 1;
            let mut patch = Patch::new(file, 0, run[0].base_offset());
            patch.extend(run.to_vec()).run(disk).await?;
            log.apply(&Change::Patch(patch.segment));
        }
        Ok(())
    }

    /// What the log would read from this file, and will not find there.
    pub(super) async fn missing(
        &self,
        disk: &impl Disk,
        log: &Log,
    ) -> Result<Vec<Range<Offset>>, DiskError> {
        let mut ranges = Vec::new();
        let Some(segment) = log.files().find(|one| one.id == self.file.id) else {
            return Ok(ranges);
        };
        let intact_end = end_within(disk, self.file.partition, segment, self.length).await?;
        let mut next = intact_end.max(segment.offsets.start).max(log.start);
        while next < segment.offsets.end.min(log.end) {
            let end = log.run_at(next).end;
            if log.segment_at(next).is_some_and(|read| read.id == segment.id) {
                let (name, last) = (self.file.name(), end.0 - 1);
                tracing::error!(
                    "{name} is missing or short, and lacks offsets {next} to {last}: asking the other replicas for them"
                );
                ranges.push(next..end);
            }
            next = end;
        }
        Ok(ranges)
    }
}
