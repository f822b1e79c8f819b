//! Counts what happens to the partitions that one broker leads, from one image to the next.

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
        for (earlier, topic) in new.changed_topics(old) {
            let Some(earlier) = earlier.map(|earlier| &earlier.partitions) else { continue };
            for index in
                topic.partitions.changed_since(earlier).take_while(|&at| at < earlier.len())
            {
                let (before, after) = (&earlier[index].state, &topic.partitions[index].state);
                if after.leader == Some(broker) {
                    self.isr_shrinks += lacks_one_of(&after.isr, &before.isr);
                    self.isr_expansions += lacks_one_of(&before.isr, &after.isr);
                    self.leader_changes += u64::from(after.leader_epoch != before.leader_epoch);
                }
            }
        }
    }
}
