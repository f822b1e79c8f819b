//! Replays one journal onto its manifest, and puts the bytes that it carries into their segments.

use std::collections::BTreeMap;
use std::ops::Range;

use stave_protocol::{NUMBER_MAX, PartitionId};

use super::journal::JournalRecord;
use super::segment_file::{PADDING, SegmentFile};
use crate::disk::{BLOCK, Disk, DiskError, block_end, block_start};
use crate::log::{Change, Log, Segment, SegmentId};

pub(super) struct Replayer {
    pub(super) logs: BTreeMap<PartitionId, Log>,
    pub(super) next_segment: SegmentId,
    /// The blocks that only the journal has, by position. It has all of each, because a manifest
    /// ends every segment on a block.
    pub(super) blocks: BTreeMap<(SegmentFile, u64), Vec<u8>>,
}

impl Replayer {
    pub(super) fn new(logs: BTreeMap<PartitionId, Log>, next_segment: SegmentId) -> Self {
        Self { logs, next_segment, blocks: BTreeMap::new() }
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
            let block = self.blocks.entry((file, block_start(position)));
            let block = block.or_insert_with(|| vec![PADDING; BLOCK as usize]);
            let room = &mut block[(position % BLOCK) as usize..];
            let length = room.len().min(bytes.len());
            room[..length].copy_from_slice(&bytes[..length]);
            (position, bytes) = (position + length as u64, &bytes[length..]);
        }
    }

    /// Leaves every segment as a checkpoint would. The caller syncs their subdirectory.
    pub(super) async fn write_segments(&mut self, disk: &impl Disk) -> Result<(), DiskError> {
        for segment in self.logs.values_mut().flat_map(|log| &mut log.segments) {
            segment.bytes = block_end(segment.bytes);
        }
        let is_kept = |(file, position): &(SegmentFile, u64)| {
            let segment = self.logs.get(&file.partition).and_then(|log| log.segment(file.id));
            segment.is_some_and(|segment| *position < segment.bytes)
        };
        let blocks: Vec<_> = self.blocks.iter().filter(|(block, _)| is_kept(block)).collect();
        let runs = blocks.chunk_by(|(a, _), (b, _)| a.0 == b.0 && a.1 + BLOCK == b.1);
        super::a_few_at_a_time(runs.map(|run| async move {
            let (file, position) = run[0].0;
            let fill = |buffer: &mut [u8]| {
                let targets = buffer.chunks_mut(BLOCK as usize);
                targets.zip(run).for_each(|(target, (_, block))| target.copy_from_slice(block));
            };
            disk.write(&file.name(), *position, run.len() * BLOCK as usize, fill).await
        }))
        .await
    }
}
