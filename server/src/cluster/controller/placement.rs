//! Which brokers hold a new topic's partitions.
//!
//! Leaders are assigned round-robin, starting with the broker that leads least. Followers rotate
//! between a broker's partitions, so that its failure spreads the load over all the others.
//!
//! A partition's replicas are spread over the racks as evenly as their brokers allow. Brokers that
//! name no rack count as one.

use std::collections::{BTreeMap, BTreeSet};

use stave_protocol::BrokerId;

use crate::metadata::Image;

pub(super) struct Placer {
    active: Vec<BrokerId>,
    /// Used only where there are too few active brokers.
    inactive: Vec<BrokerId>,
    /// How many partitions prefer each broker as their leader.
    leads: BTreeMap<BrokerId, usize>,
    /// How many replicas each broker has.
    holds: BTreeMap<BrokerId, usize>,
    /// Empty unless there is more than one rack.
    racks: BTreeMap<BrokerId, Option<String>>,
}

impl Placer {
    pub(super) fn new(image: &Image) -> Self {
        let (active, inactive) = image.brokers.keys().partition(|&&id| image.is_active(id));
        let names = BTreeSet::from_iter(image.brokers.values().map(|broker| &broker.rack));
        let racked = image.brokers.iter().filter(|_| names.len() > 1);
        let racks = racked.map(|(&id, broker)| (id, broker.rack.clone())).collect();
        let (leads, holds) = Default::default();
        let mut placer = Self { active, inactive, leads, holds, racks };
        for partition in image.topics.values().flat_map(|topic| topic.partitions.iter()) {
            placer.count(&partition.state.replicas);
        }
        placer
    }

    pub(super) fn count(&mut self, replicas: &[BrokerId]) {
        *self.leads.entry(replicas[0]).or_default() += 1;
        replicas.iter().for_each(|&id| *self.holds.entry(id).or_default() += 1);
    }

    /// Each partition's replicas, the preferred leader first. There must be an active broker, and
    /// at least `replicas` brokers in all.
    pub(super) fn place(&self, partitions: usize, replicas: usize) -> Vec<Vec<BrokerId>> {
        let ring = self.active.len();
        assert!(ring > 0 && replicas <= ring + self.inactive.len());
        let leads = |slot: usize| self.leads.get(&self.active[slot]).copied().unwrap_or(0);
        let mut order: Vec<usize> = (0..ring).collect();
        order.sort_by_key(|&slot| leads(slot));

        let mut holds = self.holds.clone();
        // Count the leaders first, so that the choice of followers can even out the total load.
        for index in 0..partitions {
            *holds.entry(self.active[order[index % ring]]).or_default() += 1;
        }

        let place_one = |index: usize| {
            let leader = order[index % ring];
            let rotation = leads(leader) + index / ring;
            let followers = (0..ring - 1).map(|nth| leader + 1 + (rotation + nth) % (ring - 1));
            let active = [leader].into_iter().chain(followers).map(|slot| self.active[slot % ring]);
            let spare = self.inactive.len();
            let inactive = (0..spare).map(|nth| self.inactive[(index + nth) % spare]);
            if self.racks.is_empty() {
                return active.chain(inactive).take(replicas).collect();
            }
            self.spread(active.chain(inactive).collect(), replicas, &mut holds)
        };
        (0..partitions).map(place_one).collect()
    }

    /// Takes the first of `candidates` as leader, and followers from the least used racks. A rack
    /// that is down still gets its replica, since the assignment outlasts the outage.
    fn spread(
        &self,
        mut candidates: Vec<BrokerId>,
        replicas: usize,
        holds: &mut BTreeMap<BrokerId, usize>,
    ) -> Vec<BrokerId> {
        let mut chosen = vec![candidates.remove(0)];
        while chosen.len() < replicas {
            let cost = |id: &BrokerId| {
                let beside = chosen.iter().filter(|other| self.racks[other] == self.racks[id]);
                (beside.count(), self.inactive.contains(id), holds.get(id).copied().unwrap_or(0))
            };
            let best = (0..candidates.len()).min_by_key(|&nth| cost(&candidates[nth]));
            let follower = candidates.remove(best.expect("there are enough brokers"));
            *holds.entry(follower).or_default() += 1;
            chosen.push(follower);
        }
        chosen
    }
}
