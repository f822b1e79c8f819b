//! Replays one journal onto its manifest, and puts the bytes that it carries into their segments.

use std::collections::BTreeMap;
use std::ops::Range;

use stave_protocol::{NUMBER_MAX, PartitionId};

use super::journal::JournalRecord;
use super::segment_file::{PADDING, SegmentFile};
use crate::disk::{BLOCK, Blocks, Disk, DiskError, block_end, block_start};
use crate::log::{Change, Log, Segment, SegmentId};

pub(super) struct Replayer {
    pub(super) logs: BTreeMap<PartitionId, Log>,
    pub(super) next_segment: SegmentId,
    pub(super) manifest_was_format_2: bool,
    /// The blocks that only the journal has, by position, without their final padding. It has all
    /// of each, because a manifest ends every segment on a block.
    pub(super) blocks: BTreeMap<(SegmentFile, u64), Vec<u8>>,
}

impl Replayer {
    pub(super) fn new(logs: BTreeMap<PartitionId, Log>, next_segment: SegmentId) -> Self {
        Self { logs, next_segment, manifest_was_format_2: false, blocks: BTreeMap::new() }
    }

    /// Applies a group. `None` if it is malformed in spite of its checksum.
    pub(super) fn apply(&mut self, mut records: &[u8], mut data: &[u8]) -> Option<()> {
        // Where the group's batches end in each segment. It carries nothing past that.
        let mut appended = BTreeMap::new();
        while !records.is_empty() {
            let record;
            (record, records) = postcard::take_from_bytes(records).ok()?;
            match record {
                JournalRecord::Change(partition, change) => {
                    let log = self.logs.entry(partition).or_default();
                    if !log.admits(&change) {
                        return None;
                    }
                    log.apply(&change);
                    // The listing does not show that an id is taken if its file has gone missing.
                    if let Change::Roll { segment: id, .. }
                    | Change::Patch(Segment { id, .. })
                    | Change::Replace(Segment { id, .. }) = change
                    {
                        self.next_segment = self.next_segment.max(SegmentId(id.0 + 1));
                    } else if let Change::Append { .. } = change {
                        let open = log.open_segment()?;
                        appended.insert(SegmentFile { partition, id: open.id }, open.bytes);
                    }
                }
                JournalRecord::Delete(partition) => drop(self.logs.remove(&partition)),
                JournalRecord::Carried(_, range) | JournalRecord::Written(_, range)
                    if range.start > range.end || range.end > NUMBER_MAX =>
                {
                    return None;
                }
                JournalRecord::Carried(file, range) => {
                    if range.end > *appended.get(&file)? {
                        return None;
                    }
                    let length = (range.end - range.start) as usize;
                    self.carry(file, range.start, data.split_off(..length)?);
                }
                JournalRecord::Written(file, Range { start, end }) => {
                    self.blocks.extract_if((file, start)..(file, end), |_, _| true).for_each(drop);
                }
            }
        }
        Some(())
    }

    fn carry(&mut self, file: SegmentFile, mut position: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let block = self.blocks.entry((file, block_start(position))).or_default();
            let start = (position % BLOCK) as usize;
            let length = bytes.len().min(BLOCK as usize - start);
            block.resize(block.len().max(start + length), PADDING);
            block[start..start + length].copy_from_slice(&bytes[..length]);
            (position, bytes) = (position + length as u64, &bytes[length..]);
        }
    }

    /// Leaves every segment as a checkpoint would. The caller syncs their subdirectory.
    pub(super) async fn write_segments(&mut self, disk: &impl Disk) -> Result<(), DiskError> {
        for segment in self.logs.values_mut().flat_map(|log| &mut log.segments) {
            segment.bytes = block_end(segment.bytes);
        }
        let mut writes = Vec::new();
        for (&partition, log) in &self.logs {
            for segment in &log.segments {
                let file = SegmentFile { partition, id: segment.id };
                let blocks = Vec::from_iter(self.blocks.range((file, 0)..(file, segment.bytes)));
                for run in blocks.chunk_by(|((_, a), _), ((_, b), _)| a + BLOCK == *b) {
                    let (&(_, position), _) = run[0];
                    let bytes = join_blocks(run.iter().map(|(_, block)| &block[..]));
                    writes.push(Blocks { name: file.name(), position, bytes, padding: PADDING });
                }
            }
        }
        self.blocks.clear();
        disk.write_many(writes).await
    }
}

/// Consecutive blocks as their file has them, but for the padding of the last.
pub(super) fn join_blocks<'a>(blocks: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    blocks.fold(Vec::new(), |mut bytes, block| {
        bytes.resize(block_end(bytes.len() as u64) as usize, PADDING);
        bytes.extend_from_slice(block);
        bytes
    })
}
