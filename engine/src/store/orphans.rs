//! Keeps the ends of segments that a damaged journal no longer accounts for.
//!
//! Bulk goes straight to its segment, so that may have the only copy of what later groups
//! acknowledged. Recovery pads the last block that replay reached, and cuts off all after it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::recovery::Listing;
use super::segment_file::{self, PADDING, SegmentFile};
use crate::PartitionId;
use crate::disk::{BLOCK, Disk, DiskError, block_end, block_start};
use crate::log::Log;

/// In the name of each copy, which unlike every other file starts with no envelope.
pub(super) const TAIL: &str = ".tail-";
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
            let (draft, orphan) = (format!("{stem}.draft"), format!("{stem}.orphan"));
            // A recovery that was cut short may have padded the segment since it made its copy.
            if files.contains_key(&orphan) || is_blank(disk, &name, segment.bytes..end).await? {
                continue;
            }
            tracing::warn!(
                "copying the last {} bytes of {name} to {orphan}: {ADVICE}",
                end - start
            );
            copy(disk, &name, start..end, &draft).await?;
            disk.rename(&draft, &orphan).await?;
        }
    }
    disk.sync_folder(segment_file::FOLDER).await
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
    let mut bytes = Vec::new();
    for block in (block_start(range.start)..end).step_by(BLOCK as usize) {
        let start = block.max(range.start);
        let length = (end.min(block + BLOCK) - start) as usize;
        bytes.extend(match disk.read(name, start, length).await {
            Err(error) if error.is_loss() => vec![0; length],
            part => part?,
        });
    }
    Ok(bytes)
}
