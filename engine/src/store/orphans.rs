//! Keeps records that are about to leave their log, and may have no other copy: the ends of
//! segments that a damaged journal no longer accounts for, and committed records that a leader lacks.
//!
//! A large append goes straight to its segment, which may therefore have the only copy of what later
//! groups acknowledged. Recovery pads the last block that replay reached, and cuts off the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::listing::Listing;
use super::read::read_blocks;
use super::segment_file::{self, PADDING, SegmentFile};
use crate::disk::{BLOCK, Disk, DiskError, block_end, block_start};
use crate::log::Log;

/// These mark the names of the two kinds of orphan file, the only files that have no envelope.
pub(super) const TAIL: &str = ".tail-";
pub(super) const CUT: &str = ".cut-";
pub(super) const ADVICE: &str =
    "it may be the only copy of acknowledged records, so keep it unless another replica had them";
const PIECE_BYTES: usize = 256 << 10;

/// Durably copies what the files of `logs` have after their ends, from the start of that block.
/// `set` is the damaged journal's, and tells this loss from an earlier one at the same place.
pub(super) async fn keep_tails(
    disk: &impl Disk,
    files: &Listing,
    logs: &BTreeMap<PartitionId, Log>,
    set: u64,
) -> Result<(), DiskError> {
    for (&partition, log) in logs {
        for segment in &log.segments {
            let name = SegmentFile { partition, id: segment.id }.name();
            let (start, end) = (block_start(segment.bytes), files.get(&name).copied().unwrap_or(0));
            let stem = format!("{}{TAIL}{set}-{start}", name.trim_end_matches(".log"));
            let (temporary, orphan) = (format!("{stem}.draft"), format!("{stem}.orphan"));
            // A recovery that was cut short may have padded the segment since it made its copy.
            if files.contains_key(&orphan) || is_blank(disk, &name, segment.bytes..end).await? {
                continue;
            }
            tracing::warn!(
                "copying the last {} bytes of {name} to {orphan}: {ADVICE}",
                end - start
            );
            copy(disk, &name, start..end, &temporary).await?;
            disk.rename(&temporary, &orphan).await?;
        }
    }
    disk.sync_directory(segment_file::DIRECTORY).await
}

/// Whether there is only padding, and space that was allocated ahead.
async fn is_blank(disk: &impl Disk, name: &str, range: Range<u64>) -> Result<bool, DiskError> {
    for start in range.clone().step_by(PIECE_BYTES) {
        let bytes = read_piece(disk, name, start..range.end).await?;
        if bytes.iter().any(|byte| ![0, PADDING].contains(byte)) {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn copy(disk: &impl Disk, from: &str, range: Range<u64>, to: &str) -> Result<(), DiskError> {
    for start in range.clone().step_by(PIECE_BYTES) {
        let mut bytes = read_piece(disk, from, start..range.end).await?;
        bytes.resize(PIECE_BYTES.min(block_end(range.end - start) as usize), 0);
        let fill = |buffer: &mut [u8]| buffer.copy_from_slice(&bytes);
        disk.write(to, start - range.start, bytes.len(), fill).await?;
    }
    Ok(())
}

/// The first piece of a range. A block that is lost reads as zeroes, so that it costs no other.
async fn read_piece(disk: &impl Disk, name: &str, range: Range<u64>) -> Result<Vec<u8>, DiskError> {
    let end = range.end.min(range.start + PIECE_BYTES as u64);
    match disk.read(name, range.start, (end - range.start) as usize).await {
        Err(error) if error.is_loss() => tracing::warn!("{error}: keeping the blocks around it"),
        bytes => return bytes,
    }
    read_blocks(disk, name, range.start..end).await
}

/// Committed records that a follower is about to cut, on their way to an orphan file. That holds
/// plain batches, as a segment of Kafka's does.
pub(crate) struct CutRecords {
    stem: String,
    written_bytes: u64,
    unwritten: Vec<u8>,
}

impl CutRecords {
    /// The offsets and the last epoch identify the records, so another try gets the same name.
    pub(crate) fn new(partition: PartitionId, offsets: &Range<Offset>, epoch: LeaderEpoch) -> Self {
        let Range { start, end } = offsets;
        let stem = format!("{}/{partition}-{start}{CUT}{end}-{epoch}", segment_file::DIRECTORY);
        Self { stem, written_bytes: 0, unwritten: Vec::new() }
    }

    pub(crate) fn name(&self) -> String {
        format!("{}.orphan", self.stem)
    }

    fn temporary_name(&self) -> String {
        format!("{}.draft", self.stem)
    }

    pub(crate) async fn append(
        &mut self,
        disk: &impl Disk,
        batches: &[Batch],
    ) -> Result<(), DiskError> {
        for batch in batches {
            self.unwritten.extend_from_slice(batch.header_bytes());
            self.unwritten.extend_from_slice(batch.body());
        }
        self.write(disk, block_start(self.unwritten.len() as u64) as usize).await
    }

    async fn write(&mut self, disk: &impl Disk, length: usize) -> Result<(), DiskError> {
        if length > 0 {
            let fill = |buffer: &mut [u8]| buffer.copy_from_slice(&self.unwritten[..length]);
            disk.write(&self.temporary_name(), self.written_bytes, length, fill).await?;
            self.unwritten.drain(..length);
            self.written_bytes += length as u64;
        }
        Ok(())
    }

    /// The file and its name are durable when this returns.
    pub(crate) async fn finish(mut self, disk: &impl Disk) -> Result<(), DiskError> {
        let length = self.written_bytes + self.unwritten.len() as u64;
        self.unwritten.resize(BLOCK as usize, 0);
        self.write(disk, BLOCK as usize).await?;
        disk.truncate(&self.temporary_name(), length).await?;
        disk.rename(&self.temporary_name(), &self.name()).await?;
        disk.sync_directory(segment_file::DIRECTORY).await
    }

    pub(crate) async fn abandon(self, disk: &impl Disk) -> Result<(), DiskError> {
        disk.remove(&self.temporary_name()).await
    }
}

pub(super) fn holds_cut_records(name: &str) -> bool {
    name.contains(CUT) && name.ends_with(".orphan")
}

/// The files that [`CutRecords`] has finished, and that the operator has not removed.
pub(crate) async fn list_cut_records(disk: &impl Disk) -> Result<BTreeSet<String>, DiskError> {
    let names = disk.list(segment_file::DIRECTORY).await?.into_iter().map(|(name, _)| name);
    Ok(names.filter(|name| holds_cut_records(name)).collect())
}
