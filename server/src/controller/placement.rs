//! Which brokers hold a new topic's partitions.
//!
//! Leaders are dealt out in turn, first to the brokers that lead least. Each broker's followers
//! rotate from one of its partitions to the next, so that its failure spreads over all the others.

use std::collections::BTreeMap;

use stave_engine::BrokerId;

use crate::metadata::Image;

pub(super) struct Placer {
    active: Vec<BrokerId>,
    /// Used only where there are too few active brokers.
    inactive: Vec<BrokerId>,
    /// How many partitions prefer each broker as their leader.
    leads: BTreeMap<BrokerId, usize>,
}

impl Placer {
    pub(super) fn new(image: &Image) -> Self {
        let (active, inactive) = image.brokers.keys().partition(|&&id| image.is_active(id));
        let mut placer = Self { active, inactive, leads: BTreeMap::new() };
        for partition in image.topics.values().flat_map(|topic| &topic.partitions) {
            placer.count(&partition.state.replicas);
        }
        placer
    }

    /// Takes note of a partition that now exists.
    pub(super) fn count(&mut self, replicas: &[BrokerId]) {
        *self.leads.entry(replicas[0]).or_default() += 1;
    }

    /// Each partition's replicas, the preferred leader first. There must be an active broker, and
    /// at least `replicas` brokers in all.
    pub(super) fn place(&self, partitions: usize, replicas: usize) -> Vec<Vec<BrokerId>> {
        let ring = self.active.len();
        assert!(ring > 0 && replicas <= ring + self.inactive.len());
        let leads = |seat: usize| self.leads.get(&self.active[seat]).copied().unwrap_or(0);
        let mut turns: Vec<usize> = (0..ring).collect();
        turns.sort_by_key(|&seat| leads(seat));

        let place_one = |index: usize| {
            let leader = turns[index % ring];
            let rotation = leads(leader) + index / ring;
            let followers = (0..ring - 1).map(|nth| leader + 1 + (rotation + nth) % (ring - 1));
            let active = [leader].into_iter().chain(followers).map(|seat| self.active[seat % ring]);
            let spare = self.inactive.len();
            let inactive = (0..spare).map(|nth| self.inactive[(index + nth) % spare]);
            active.chain(inactive).take(replicas).collect()
        };
        (0..partitions).map(place_one).collect()
    }
}
