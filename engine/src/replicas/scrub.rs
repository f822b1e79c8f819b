//! Reads every segment slowly, so that damage is found while another replica still has the data.

use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::{Moment, ReplicaManager, Wake};
use crate::store::{ReadError, SegmentRead};

/// For each tick.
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
    partition: PartitionId,
    generation: u64,
    pub(crate) read: SegmentRead,
}

impl ReplicaManager {
    pub(super) fn allow_scrub(&mut self, now: Moment) {
        let scrubber = &mut self.scrubber;
        let is_due =
            scrubber.last_pass.is_none_or(|at| now.monotonic >= at + self.config.scrub_interval);
        if scrubber.cursor.is_none() && is_due {
            scrubber.last_pass = Some(now.monotonic);
            scrubber.cursor = self.store.partitions().next().map(|first| (first, Offset(0)));
        }
        scrubber.may_read = scrubber.cursor.is_some();
        self.wakes.extend(scrubber.may_read.then_some(Wake::Scrub));
    }

    pub(crate) fn take_scrub(&mut self) -> Option<Scrub> {
        if !std::mem::take(&mut self.scrubber.may_read) {
            return None;
        }
        let (current, offset) = self.scrubber.cursor.take()?;
        self.store.partitions_from(current).find_map(|partition| {
            let stored = self.store.get(partition);
            let from = stored.log.start.max(if partition == current { offset } else { Offset(0) });
            let read = self.store.read_file(partition, from..stored.log.end, STEP_BYTES)?;
            self.scrubber.cursor = Some((partition, from));
            Some(Scrub { partition, generation: stored.generation, read })
        })
    }

    pub(crate) fn scrubbed(
        &mut self,
        scrub: &Scrub,
        batches: Result<Vec<Batch>, ReadError>,
        now: Moment,
    ) {
        let next = match &batches {
            Ok(batches) => batches.last().map(Batch::end_offset),
            Err(ReadError::Damaged { offsets, .. }) => Some(offsets.end),
            Err(ReadError::Disk(_)) => None,
        };
        self.scrubber.cursor = Some((scrub.partition, next.unwrap_or(Offset(i64::MAX))));
        match batches {
            Err(error) => self.read_failed(scrub.partition, scrub.generation, &error, now),
            // A read error can pass, and an operator can put a file back.
            Ok(batches) => {
                if let Some((first, end)) = batches.first().zip(next) {
                    self.repairer.forget_loss(scrub.partition, first.base_offset()..end);
                }
            }
        }
    }
}
