//! Repairer. Good copies of damaged batches go to a file of their own, which reads then prefer.
//! Repairing the segment in place would rewrite blocks that hold other acknowledged records.

use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::segment_file::{Extent, FILE_HEADER_BYTES, SegmentFile};
use super::{Piece, Store};
use crate::disk::block_end;
use crate::log::{Change, Segment};

/// A patch that is not part of its log yet. It grows a piece at a time, so that a corrupt range of
/// any length takes one file.
pub(crate) struct Patch {
    file: SegmentFile,
    generation: u64,
    pub(super) segment: Segment,
}

impl Patch {
    pub(super) fn new(file: SegmentFile, generation: u64, start: Offset) -> Self {
        Self { file, generation, segment: Segment::new(file.id, start, 0) }
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.segment.offsets.clone()
    }

    /// Appends one or more consecutive batches, and returns the write that stores them.
    pub(crate) fn extend(&mut self, batches: Vec<Batch>) -> Piece {
        let (start, segment) = (self.segment.bytes, &mut self.segment);
        let place = |batch: Batch| {
            let position = segment.bytes.max(FILE_HEADER_BYTES);
            segment.append(&batch.header, position, 0);
            (position, batch)
        };
        let batches = batches.into_iter().map(place).collect();
        segment.bytes = block_end(segment.bytes);
        let extent = Extent { file: self.file, range: start..segment.bytes, batches };
        Piece { extent, syncs_directory: start == 0 }
    }
}

impl Store {
    pub(crate) fn begin_patch(&mut self, partition: PartitionId, start: Offset) -> Patch {
        let file = SegmentFile { partition, id: self.new_segment_id() };
        Patch::new(file, self.get(partition).generation, start)
    }

    /// Adds a written patch to its log, unless the log no longer has those offsets. Says whether it
    /// did.
    pub(crate) fn finish_patch(&mut self, patch: Patch) -> bool {
        let Patch { file, generation, segment } = patch;
        let log = self.unchanged(file.partition, generation);
        let wanted = log.is_some_and(|log| log.start < segment.offsets.end);
        if wanted {
            self.change(file.partition, Change::Patch(segment));
        } else {
            self.obsolete.push(file);
        }
        wanted
    }
}
