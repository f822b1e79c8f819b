//! Which eligible replica leads after an outage.
//!
//! Damage to a journal's last group looks like a torn write, so a restarted replica may be shorter
//! than it should be without knowing. The longest log is the best guard. This lives in the
//! controller's memory alone: as far as the protocol can tell, any eligible replica will do.

use std::collections::BTreeMap;
use std::time::Instant;

use stave_engine::{BrokerId, PartitionId};

use super::LogEnd;
use crate::metadata::{Image, Partition};

#[derive(Default)]
pub(super) struct Returns(BTreeMap<BrokerId, Return>);

struct Return {
    /// Of the partitions for which it has been eligible ever since it registered.
    ends: BTreeMap<PartitionId, LogEnd>,
    /// Until then, its partitions wait for their other eligible replicas.
    grace_ends_at: Option<Instant>,
}

impl Returns {
    /// `image` must show the broker's new registration, and what that cost it.
    pub(super) fn insert(
        &mut self,
        image: &Image,
        broker: BrokerId,
        reported: &BTreeMap<PartitionId, LogEnd>,
        grace_ends_at: Option<Instant>,
    ) {
        let mut ends = BTreeMap::new();
        for topic in image.topics.values() {
            for (index, partition) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, index };
                if partition.eligible.contains(&broker) {
                    ends.insert(id, reported.get(&id).copied().unwrap_or_default());
                }
            }
        }
        self.0.insert(broker, Return { ends, grace_ends_at });
    }

    /// Forgets the ends of replicas that are no longer eligible in this new state.
    pub(super) fn observe(&mut self, id: PartitionId, partition: &Partition) {
        for (_, one) in self.0.iter_mut().filter(|(id, _)| !partition.eligible.contains(id)) {
            one.ends.remove(&id);
        }
    }

    /// Ends the graces that are over, and says whether a partition may have been waiting on one.
    pub(super) fn expire(&mut self, now: Instant) -> bool {
        let mut awaited = false;
        for one in self.0.values_mut() {
            awaited |= one.grace_ends_at.take_if(|at| now >= *at).is_some() && !one.ends.is_empty();
        }
        awaited
    }

    /// The one of `present` to lead, or `None` to wait for those that are `absent`.
    ///
    /// A replica that reported no end has not restarted since it was in the ISR, as far as this
    /// controller knows, so there is none better to wait for.
    pub(super) fn choose(
        &self,
        id: PartitionId,
        present: &[BrokerId],
        absent: bool,
    ) -> Option<BrokerId> {
        let mut restarted = Vec::new();
        for &broker in present {
            match self.0.get(&broker).and_then(|one| Some((one.ends.get(&id)?, one))) {
                Some((end, one)) => restarted.push((broker, end, one.grace_ends_at)),
                None => return Some(broker),
            }
        }
        if absent && restarted.iter().all(|(_, _, grace_ends_at)| grace_ends_at.is_some()) {
            return None;
        }
        // Of equals the last is taken, and the first in the assignment is wanted.
        restarted.iter().rev().max_by_key(|(_, end, _)| end).map(|&(broker, ..)| broker)
    }
}
