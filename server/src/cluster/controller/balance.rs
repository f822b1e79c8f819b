//! Returns partitions to their preferred leaders, which are first in their assignments.
//!
//! A partition moves only if two checks in a row find it in the same partition epoch. So a replica
//! that keeps dropping out of the ISR is never handed the lead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use stave_protocol::{LeaderEpoch, PartitionEpoch, PartitionId};

use super::draft::Draft;
use super::election;
use crate::metadata::{Image, MetadataRecord};

/// Each move makes clients refresh metadata and followers refetch, so a tick makes only a few.
pub(super) const MOVES_PER_TICK_MAX: usize = 100;
/// With slack, a move fails if the preferred leader is slow, and each try delays writes a little.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(300);

type Displaced = BTreeSet<(PartitionId, PartitionEpoch)>;

pub(super) struct Balancer {
    checked_at: Instant,
    /// The partitions that the last check found without their preferred leader.
    noticed: Displaced,
    /// The partitions that both of the last two checks found.
    due: Displaced,
    /// The recent moves that were planned, and the leader epochs that they were to end.
    planned_at: BTreeMap<(PartitionId, LeaderEpoch), Instant>,
}

impl Balancer {
    pub(super) fn new(now: Instant) -> Self {
        let (noticed, due, planned_at) = Default::default();
        Self { checked_at: now, noticed, due, planned_at }
    }

    pub(super) fn tick(&mut self, draft: &mut Draft, now: Instant) {
        let Some(interval) = draft.settings().leader_balance_interval else { return };
        if now >= self.checked_at + interval {
            let displaced = displaced(draft.image());
            self.due = &displaced & &self.noticed;
            (self.noticed, self.checked_at) = (displaced, now);
            self.planned_at.retain(|_, at| now < *at + RETRY_DELAY);
        }
        for (id, epoch) in std::iter::from_fn(|| self.due.pop_first()).take(MOVES_PER_TICK_MAX) {
            if let Some((_, partition)) = draft.image().partition(id)
                && partition.state.partition_epoch == epoch
                && let attempt = (id, partition.state.leader_epoch)
                && !self.planned_at.contains_key(&attempt)
            {
                self.planned_at.extend((partition.state.slack > 0).then_some((attempt, now)));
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
