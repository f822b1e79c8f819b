//! Repairs. Good copies of damaged batches go to a small file of their own, which reads then
//! prefer. Mending the segment in place would rewrite blocks that hold other acknowledged records.

use super::Store;
use super::segment_file::{self, Extent, HEADING_BYTES, Pace, SegmentFile};
use crate::PartitionId;
use crate::batch::Batch;
use crate::disk::{Disk, DiskError, block_end};
use crate::log::{Change, Segment};

/// A patch that is not part of its log yet.
pub(crate) struct Patch {
    generation: u64,
    segment: Segment,
    extent: Extent,
}

impl Patch {
    pub(crate) fn partition(&self) -> PartitionId {
        self.extent.file.partition
    }

    pub(crate) async fn run(&self, disk: &impl Disk) -> Result<(), DiskError> {
        segment_file::write_extents(
            disk,
            std::slice::from_ref(&self.extent),
            &Pace::BACKGROUND.into(),
        )
        .await?;
        disk.sync_folder(segment_file::FOLDER).await
    }
}

impl Store {
    /// `batches` are consecutive, inside the log, and at least one.
    pub(crate) fn take_patch(&mut self, partition: PartitionId, batches: Vec<Batch>) -> Patch {
        let file = SegmentFile { partition, id: self.new_segment_id() };
        let mut segment = Segment::new(file.id, batches[0].base_offset(), 0);
        let place = |batch: Batch| {
            let position = segment.bytes.max(HEADING_BYTES);
            segment.append(&batch.header, position, 0);
            (position, batch)
        };
        let batches = batches.into_iter().map(place).collect();
        segment.bytes = block_end(segment.bytes);
        let extent = Extent { file, range: 0..segment.bytes, batches };
        Patch { generation: self.get(partition).generation, segment, extent }
    }

    /// Adds a written patch to its log, and says whether that still had a use for it.
    pub(crate) fn finish_patch(&mut self, patch: Patch) -> bool {
        let file = patch.extent.file;
        let wanted = self.logs.get(&file.partition).is_some_and(|stored| {
            stored.generation == patch.generation && stored.log.start < patch.segment.offsets.end
        });
        if wanted {
            self.change(file.partition, Change::Patch(patch.segment));
        } else {
            self.doomed.push(file);
        }
        wanted
    }
}
