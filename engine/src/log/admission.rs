//! Whether a change could be a log's next one.
//!
//! A checksum shows that bytes are as they were written, and not that they make sense. So a change
//! that comes from a journal or a peer is checked before [`Log::apply`] relies on it.

use stave_protocol::{NUMBER_MAX, Offset};

use super::{Change, CleanerOffsets, Log, Origin, Segment};
use crate::disk::block_end;

fn is_plausible(offset: Offset) -> bool {
    offset.0.cast_unsigned() <= NUMBER_MAX
}

impl Log {
    pub(crate) fn admits(&self, change: &Change) -> bool {
        let is_inside = |offset| (self.start..=self.end).contains(&offset);
        match *change {
            Change::Roll { segment, .. } => segment.0 <= NUMBER_MAX,
            Change::Append { ref header, position, .. } => {
                // Only a header or padding comes before a batch, and neither passes a block's end.
                let fits = |open: &Segment| {
                    (open.bytes..NUMBER_MAX).contains(&position)
                        && position <= block_end(open.bytes.max(1))
                };
                self.open_segment().is_some_and(fits)
                    && header.base_offset() == self.end
                    && header.end_offset() > self.end
                    && is_plausible(header.end_offset())
            }
            Change::HighWatermark(offset) | Change::Start(offset) => is_inside(offset),
            Change::Truncate(offset) | Change::DeleteBefore(offset) => {
                (Offset(0)..=self.end).contains(&offset)
            }
            Change::Reset(Origin { start, ref producers, .. }) => {
                is_plausible(start) && producers.is_sound()
            }
            Change::Patch(ref patch) => patch.is_sound(),
            Change::Replace(ref cleaned) => {
                let (start, end) = (cleaned.offsets.start, cleaned.offsets.end);
                let first = self.segments.iter().find(|old| old.offsets.end > start);
                cleaned.is_sound()
                    && cleaned.state != super::SegmentState::Open
                    && first.is_some_and(|first| start <= first.offsets.start.max(self.start))
                    && self.segments.iter().any(|old| old.offsets.end == end)
            }
            Change::CompactionTarget(target) => target.are_within(self.end),
            Change::Cleaned(ref cleaning) => {
                cleaning.target.are_within(self.end) && cleaning.done.are_within(self.end)
            }
            Change::Epoch(_)
            | Change::ExpireProducers { .. }
            | Change::Close
            | Change::Added(_)
            | Change::Join(_) => true,
        }
    }
}

impl CleanerOffsets {
    fn are_within(self, end: Offset) -> bool {
        [Offset(0), self.purged, self.cleaned, end].is_sorted()
    }
}

impl Segment {
    /// Checks a segment that was written whole, as a patch or by the cleaner.
    fn is_sound(&self) -> bool {
        is_plausible(self.offsets.start)
            && !self.offsets.is_empty()
            && self.id.0.max(self.bytes) <= NUMBER_MAX
            && self.index.is_sound(self.offsets.start, self.bytes)
    }
}
