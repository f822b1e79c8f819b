//! A set of partitions that are served in rotation, so that a busy one cannot starve the rest.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use stave_protocol::PartitionId;

#[derive(Default)]
pub(super) struct RoundRobin {
    waiting: BTreeSet<PartitionId>,
    last_served: Option<PartitionId>,
}

impl RoundRobin {
    pub(super) fn push(&mut self, partition: PartitionId) {
        self.waiting.insert(partition);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<PartitionId> {
        let after_last = (self.last_served.map_or(Unbounded, Excluded), Unbounded);
        let next = *self.waiting.range(after_last).next().or(self.waiting.first())?;
        self.last_served = Some(next);
        self.waiting.take(&next)
    }
}
