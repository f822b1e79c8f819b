//! Reads every segment slowly, so that damage is found while another replica still has the data.

use std::ops::Range;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use crate::store::{ReadError, SegmentRead, Store};

/// How much is read in each tick.
const STEP_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Scrubber {
    /// Where the running pass is.
    cursor: Option<(PartitionId, Offset)>,
    last_pass: Option<Duration>,
    may_read: bool,
}

/// One read of a pass.
pub(crate) struct Scrub {
    pub(super) partition: PartitionId,
    pub(super) generation: u64,
    pub(crate) read: SegmentRead,
}

impl Scrubber {
    /// Begins a pass if one is due. Says whether one is running, which may then read once more.
    pub(super) fn tick(&mut self, store: &Store, interval: Duration, now: Duration) -> bool {
        if self.cursor.is_none() && self.last_pass.is_none_or(|at| now >= at + interval) {
            self.last_pass = Some(now);
            self.cursor = store.partitions().next().map(|first| (first, Offset(0)));
        }
        self.may_read = self.cursor.is_some();
        self.may_read
    }

    pub(super) fn take_read(&mut self, store: &Store) -> Option<Scrub> {
        if !std::mem::take(&mut self.may_read) {
            return None;
        }
        let (current, offset) = self.cursor.take()?;
        store.partitions_from(current).find_map(|partition| {
            let stored = store.get(partition);
            let from = stored.log.start.max(if partition == current { offset } else { Offset(0) });
            let read = store.read_file(partition, from..stored.log.end, STEP_BYTES)?;
            self.cursor = Some((partition, from));
            Some(Scrub { partition, generation: stored.generation, read })
        })
    }

    /// Moves past what was read, or could not be. Returns the offsets that proved intact.
    pub(super) fn handle_read(
        &mut self,
        partition: PartitionId,
        batches: Result<Vec<Batch>, ReadError>,
    ) -> Result<Option<Range<Offset>>, ReadError> {
        let next = match &batches {
            Ok(batches) => batches.last().map(Batch::end_offset),
            Err(ReadError::Damaged { offsets, .. }) => Some(offsets.end),
            Err(ReadError::Disk(_)) => None,
        };
        self.cursor = Some((partition, next.unwrap_or(Offset(i64::MAX))));
        Ok(batches?.first().zip(next).map(|(first, end)| first.base_offset()..end))
    }
}
