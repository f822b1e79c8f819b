//! Returns partitions to their preferred leaders, which are first in their assignments.
//!
//! A partition moves only if two checks in a row find it in the same partition epoch. So a replica
//! that keeps dropping out of the ISR is never handed the lead.

use std::collections::BTreeSet;
use std::time::Instant;

use stave_protocol::{PartitionEpoch, PartitionId};

use super::draft::Draft;
use super::election;
use crate::metadata::{Image, MetadataRecord};

/// Each move makes clients refresh metadata and followers refetch, so a tick makes only a few.
pub(super) const MOVES_PER_TICK_MAX: usize = 100;

type Displaced = BTreeSet<(PartitionId, PartitionEpoch)>;

pub(super) struct Balancer {
    checked_at: Instant,
    /// The partitions that the last check found without their preferred leader.
    noticed: Displaced,
    /// The partitions that both of the last two checks found.
    due: Displaced,
}

impl Balancer {
    pub(super) fn new(now: Instant) -> Self {
        Self { checked_at: now, noticed: Displaced::new(), due: Displaced::new() }
    }

    pub(super) fn tick(&mut self, draft: &mut Draft, now: Instant) {
        let Some(interval) = draft.settings().leader_balance_interval else { return };
        if now >= self.checked_at + interval {
            let displaced = displaced(draft.image());
            self.due = &displaced & &self.noticed;
            (self.noticed, self.checked_at) = (displaced, now);
        }
        for (id, epoch) in std::iter::from_fn(|| self.due.pop_first()).take(MOVES_PER_TICK_MAX) {
            if let Some((_, partition)) = draft.image().partition(id)
                && partition.state.partition_epoch == epoch
            {
                draft.push(MetadataRecord::Partition(id, election::preferred(partition)));
            }
        }
    }
}

/// The partitions whose preferred leader is in the ISR, and does not lead.
fn displaced(image: &Image) -> Displaced {
    let displaced = image.partitions().filter(|(_, one)| election::can_elect_preferred(one));
    displaced.map(|(id, one)| (id, one.state.partition_epoch)).collect()
}
