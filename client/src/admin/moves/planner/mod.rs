//! Decides where replicas should be. It asks nobody, and the same layout gives the same plan.
//!
//! Racks come first, then the number of replicas on each broker, and then each topic's share of
//! them. A layout that is already even is left alone, so a plan for a plan's result is empty.

mod leaders;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stave_protocol::BrokerId;

/// A partition's topic, as any number that tells it from the others, and its replicas.
pub(super) type Placement = (usize, Vec<BrokerId>);

pub(super) struct Planner {
    /// The brokers that may be given replicas.
    hosts: Vec<BrokerId>,
    /// Those that are not named count as one rack.
    racks: BTreeMap<BrokerId, String>,
    partitions: Vec<Placement>,
    holds: Tally,
    leads: Tally,
}

/// How many of something each broker has.
#[derive(Default)]
struct Tally {
    in_all: BTreeMap<BrokerId, isize>,
    by_topic: BTreeMap<(usize, BrokerId), isize>,
}

impl Tally {
    fn add(&mut self, topic: usize, broker: BrokerId, count: isize) {
        *self.in_all.entry(broker).or_default() += count;
        *self.by_topic.entry((topic, broker)).or_default() += count;
    }

    fn of(&self, broker: BrokerId) -> isize {
        self.in_all.get(&broker).copied().unwrap_or(0)
    }

    fn in_topic(&self, topic: usize, broker: BrokerId) -> isize {
        self.by_topic.get(&(topic, broker)).copied().unwrap_or(0)
    }

    /// The least and the most that each of `brokers` has when all is even.
    fn fair_shares(&self, brokers: usize) -> (isize, isize) {
        let total = self.in_all.values().sum::<isize>().cast_unsigned();
        ((total / brokers).cast_signed(), total.div_ceil(brokers).cast_signed())
    }
}

impl Planner {
    pub(super) fn new(
        hosts: Vec<BrokerId>,
        racks: BTreeMap<BrokerId, String>,
        partitions: Vec<Placement>,
    ) -> Self {
        let (holds, leads) = Default::default();
        let mut planner = Self { hosts, racks, partitions, holds, leads };
        (0..planner.partitions.len()).for_each(|index| planner.count(index, 1));
        planner
    }

    /// Evens out racks, replicas and preferred leaders. Every replica must be on a host.
    pub(super) fn rebalance(mut self) -> Vec<Placement> {
        if self.partitions.is_empty() {
            return self.partitions;
        }
        while self.sweep(|rack_overlap, _, _, _| rack_overlap < 0) {}
        // Moves that are sure to be needed come first, so that none has to be undone.
        let (least, most) = self.holds.fair_shares(self.hosts.len());
        let stages: [&dyn Fn(isize, isize) -> bool; 3] = [
            &|from, to| from > most && to < least,
            &|from, to| (from > most && to < most) || (from > least && to < least),
            &|from, to| from > to + 1,
        ];
        for helps in stages {
            for wanted_gap in [2, 1, isize::MIN] {
                let is_good = |rack_overlap, from, to, gap_in_topic| {
                    rack_overlap <= 0 && helps(from, to) && gap_in_topic >= wanted_gap
                };
                while self.sweep(is_good) {}
            }
        }
        self.even_leaders();
        self.partitions
    }

    /// Replaces every replica on `broker`, which is not a host. There must be enough hosts.
    pub(super) fn drain(mut self, broker: BrokerId) -> Vec<Placement> {
        for index in 0..self.partitions.len() {
            let mut replicas = self.partitions[index].1.clone();
            let Some(position) = replicas.iter().position(|&id| id == broker) else { continue };
            replicas.remove(position);
            replicas.insert(position, self.best_host(self.partitions[index].0, &replicas));
            if position == 0 {
                let cost = |id| (!self.hosts.contains(&id), self.leads.of(id));
                let successor =
                    (0..replicas.len()).min_by_key(|&position| cost(replicas[position]));
                replicas.swap(0, successor.expect("it has just been given a replica"));
            }
            self.set(index, replicas);
        }
        self.partitions
    }

    /// Gives each of a topic's partitions `factor` replicas. There must be enough hosts.
    pub(super) fn replicate(mut self, topic: usize, factor: usize) -> Vec<Placement> {
        for index in 0..self.partitions.len() {
            if self.partitions[index].0 != topic {
                continue;
            }
            let mut replicas = self.partitions[index].1.clone();
            while replicas.len() < factor {
                replicas.push(self.best_host(topic, &replicas));
            }
            while replicas.len() > factor {
                // The move would wait for a replica that stays while it is down.
                let is_spare = |&position: &usize| {
                    let (id, holds) = (replicas[position], &self.holds);
                    let load = (holds.in_topic(topic, id), holds.of(id));
                    (!self.hosts.contains(&id), self.in_rack_of(id, &replicas), position > 0, load)
                };
                let spare = (0..replicas.len()).max_by_key(is_spare);
                replicas.remove(spare.expect("it has too many"));
            }
            self.set(index, replicas);
        }
        self.partitions
    }

    fn best_host(&self, topic: usize, replicas: &[BrokerId]) -> BrokerId {
        let free = self.hosts.iter().copied().filter(|id| !replicas.contains(id));
        let cost = |&id: &BrokerId| {
            (self.in_rack_of(id, replicas), self.holds.of(id), self.holds.in_topic(topic, id))
        };
        free.min_by_key(cost).expect("there are hosts enough")
    }

    /// Moves at most one replica of each partition, and says whether it moved any. `is_good` is told
    /// how many more of the partition's replicas would then share its rack, how many replicas the
    /// two brokers hold, and how many more of this topic's the first holds than the second.
    fn sweep(&mut self, is_good: impl Fn(isize, isize, isize, isize) -> bool) -> bool {
        let mut moved_any = false;
        for index in 0..self.partitions.len() {
            let (topic, replicas) = &self.partitions[index];
            let free = self.hosts.iter().copied().filter(|id| !replicas.contains(id));
            let choices =
                free.flat_map(|to| (0..replicas.len()).map(move |position| (position, to)));
            let rated = choices.filter_map(|(position, to)| {
                let (from, holds) = (replicas[position], &self.holds);
                let rack_overlap = match self.racks.get(&from) == self.racks.get(&to) {
                    true => 0,
                    false => self.in_rack_of(to, replicas) + 1 - self.in_rack_of(from, replicas),
                };
                let gap_in_topic = holds.in_topic(*topic, from) - holds.in_topic(*topic, to);
                let gaps = (holds.of(from) - holds.of(to), gap_in_topic);
                // A broker that lacks replicas mostly lacks leaders too, and this move gives it one
                // at no extra cost.
                let leads = &self.leads;
                let evens_leaders = leads.of(from) > leads.of(to) + 1
                    && leads.in_topic(*topic, from) > leads.in_topic(*topic, to);
                is_good(rack_overlap, holds.of(from), holds.of(to), gap_in_topic).then_some((
                    (Reverse(rack_overlap), gaps, (position == 0) == evens_leaders),
                    position,
                    to,
                ))
            });
            if let Some((_, position, to)) = rated.max() {
                let mut replicas = replicas.clone();
                replicas[position] = to;
                self.set(index, replicas);
                moved_any = true;
            }
        }
        moved_any
    }

    fn in_rack_of(&self, broker: BrokerId, replicas: &[BrokerId]) -> isize {
        let rack = self.racks.get(&broker);
        replicas.iter().filter(|id| self.racks.get(id) == rack).count().cast_signed()
    }

    fn set(&mut self, index: usize, replicas: Vec<BrokerId>) {
        self.count(index, -1);
        self.partitions[index].1 = replicas;
        self.count(index, 1);
    }

    fn count(&mut self, index: usize, sign: isize) {
        let (topic, replicas) = &self.partitions[index];
        replicas.iter().for_each(|&id| self.holds.add(*topic, id, sign));
        replicas.iter().take(1).for_each(|&id| self.leads.add(*topic, id, sign));
    }
}
