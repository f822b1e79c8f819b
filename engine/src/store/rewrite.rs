//! A cleaned segment on its way to disk.
//!
//! The segment is a new file, which no log names until all of it is durable. One journal record then
//! puts it in place of the segments that it covers. So a crash leaves the old ones or the new one.

use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::Store;
use super::segment_file::{self, Extent, FILE_HEADER_BYTES, Pace, SegmentFile};
use crate::disk::{Disk, DiskError, block_end};
use crate::log::{Change, Segment};

/// How much a rewrite buffers for one write.
const PIECE_BYTES: u64 = 256 << 10;

/// A cleaned segment that is being written. Each batch of the source is kept or left out, in order.
pub(crate) struct Rewrite {
    file: SegmentFile,
    segment: Segment,
    /// The batches after `written_bytes`, with their positions.
    unwritten: Vec<(u64, Batch)>,
    written_bytes: u64,
    /// What has been left out since the last batch.
    gap: Option<(Range<Offset>, LeaderEpoch)>,
    is_sealed: bool,
}

/// The next blocks of a [`Rewrite`] or a patch.
pub(crate) struct Piece {
    pub(super) extent: Extent,
    /// Whether to sync the directory too, which makes the file's name durable.
    pub(super) syncs_directory: bool,
}

impl Piece {
    pub(crate) async fn run(&self, disk: &impl Disk) -> Result<(), DiskError> {
        let extents = std::slice::from_ref(&self.extent);
        segment_file::write_extents(disk, extents, &Pace::BACKGROUND.into()).await?;
        if self.syncs_directory {
            disk.sync_directory(segment_file::DIRECTORY).await
        } else {
            Ok(())
        }
    }
}

impl Rewrite {
    pub(crate) fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Moves the segment's start to that of its first batch. Call it before adding any.
    pub(crate) fn start_at(&mut self, start: Offset) {
        assert!(self.segment.offsets.is_empty() && self.gap.is_none());
        self.segment.offsets = start..start;
    }

    pub(crate) fn keep(&mut self, mut batch: Batch) {
        self.fill_gap();
        batch.detach();
        self.place(batch);
    }

    /// A filler never spans two epochs, because a follower learns them from its batches.
    pub(crate) fn leave_out(&mut self, batch: &Batch) {
        let (end, epoch) = (batch.end_offset(), batch.header.leader_epoch());
        let can_grow = |(gap, gap_epoch): &(Range<Offset>, LeaderEpoch)| {
            *gap_epoch == epoch && end.0 - gap.start.0 <= Batch::FILLER_MAX_OFFSETS
        };
        if !self.gap.as_ref().is_some_and(can_grow) {
            self.fill_gap();
        }
        self.gap.get_or_insert((batch.base_offset()..end, epoch)).0.end = end;
    }

    fn fill_gap(&mut self) {
        if let Some((offsets, epoch)) = self.gap.take() {
            self.place(Batch::filler(offsets, epoch));
        }
    }

    fn place(&mut self, batch: Batch) {
        let position = self.segment.bytes.max(FILE_HEADER_BYTES);
        self.segment.append(&batch.header, position, 0);
        self.unwritten.push((position, batch));
    }

    /// Ends the segment where `source` ends.
    pub(crate) fn seal(&mut self, source: &Segment) {
        self.fill_gap();
        self.segment.close_after(source);
        self.is_sealed = true;
    }

    /// Whether the segment is sealed and its last piece has been taken.
    pub(crate) fn is_complete(&self) -> bool {
        self.is_sealed && self.unwritten.is_empty()
    }

    pub(crate) fn take_piece(&mut self) -> Option<Piece> {
        (self.is_sealed || self.segment.bytes >= self.written_bytes + PIECE_BYTES).then(|| {
            self.segment.bytes = block_end(self.segment.bytes);
            let range = self.written_bytes..self.segment.bytes;
            self.written_bytes = range.end;
            let batches = std::mem::take(&mut self.unwritten);
            Piece {
                extent: Extent { file: self.file, range, batches },
                syncs_directory: self.is_sealed,
            }
        })
    }
}

impl Store {
    /// `start` is the log's start, or the end of the last rewrite.
    pub(crate) fn begin_rewrite(&mut self, partition: PartitionId, start: Offset) -> Rewrite {
        let file = SegmentFile { partition, id: self.new_segment_id() };
        let created_ms = self.get(partition).log.source_at(start).created_ms;
        let segment = Segment::new(file.id, start, created_ms);
        Rewrite {
            file,
            segment,
            unwritten: Vec::new(),
            written_bytes: 0,
            gap: None,
            is_sealed: false,
        }
    }

    /// A name beside a log's segments, for a file that is of no use after a restart.
    pub(crate) fn new_scratch_name(&mut self, partition: PartitionId) -> String {
        SegmentFile { partition, id: self.new_segment_id() }.draft_name()
    }

    pub(crate) fn remove_scratch(&mut self, name: &str) {
        self.removable.push(name.to_owned());
    }

    pub(crate) fn finish_rewrite(&mut self, rewrite: Rewrite) {
        assert!(rewrite.is_complete());
        self.change(rewrite.file.partition, Change::Replace(rewrite.segment));
    }

    pub(crate) fn abandon_rewrite(&mut self, rewrite: Rewrite) {
        self.obsolete.extend((rewrite.written_bytes > 0).then_some(rewrite.file));
    }
}
