//! Counts what happens to the partitions that one broker leads, from one image to the next.

use std::sync::Arc;

use stave_protocol::BrokerId;

use crate::metadata::Image;

/// Only the broker that leads after a change counts it, so a sum over brokers is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Changes {
    pub(super) isr_shrinks: u64,
    pub(super) isr_expansions: u64,
    pub(super) leader_changes: u64,
}

impl Changes {
    pub(super) fn count(&mut self, broker: BrokerId, old: &Image, new: &Image) {
        let lacks_one_of = |isr: &[BrokerId], other: &[BrokerId]| {
            u64::from(other.iter().any(|member| !isr.contains(member)))
        };
        for (id, topic) in &new.topics {
            let changed = old.topics.get(id).filter(|before| !Arc::ptr_eq(before, topic));
            let earlier = changed.into_iter().flat_map(|before| &before.partitions);
            for (before, after) in earlier.zip(&topic.partitions) {
                let (before, after) = (&before.state, &after.state);
                if after.leader == Some(broker) {
                    self.isr_shrinks += lacks_one_of(&after.isr, &before.isr);
                    self.isr_expansions += lacks_one_of(&before.isr, &after.isr);
                    self.leader_changes += u64::from(after.leader_epoch != before.leader_epoch);
                }
            }
        }
    }
}
