//! Evens out the preferred leaders by changing the order of replicas, which copies nothing.
//!
//! A broker that leads too much may share no partition with one that leads too little. It then
//! passes the surplus along a chain of brokers that do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use stave_protocol::BrokerId;

use super::Planner;

/// The partitions that prefer the first broker, and have a replica on the second.
type Handovers = BTreeMap<(BrokerId, BrokerId), BTreeSet<usize>>;

impl Planner {
    pub(super) fn even_leaders(&mut self) {
        self.even_within_topics();
        let mut handovers = Handovers::new();
        for index in 0..self.partitions.len() {
            self.pairs(index).for_each(|pair| _ = handovers.entry(pair).or_default().insert(index));
        }
        while let Some(chain) = self.find_chain(&handovers) {
            for (index, successor) in chain {
                self.pairs(index)
                    .for_each(|pair| _ = handovers.entry(pair).or_default().remove(&index));
                self.prefer(index, successor);
                self.pairs(index)
                    .for_each(|pair| _ = handovers.entry(pair).or_default().insert(index));
            }
        }
    }

    /// The changes that help both the whole and their own topic.
    fn even_within_topics(&mut self) {
        let (least, most) = self.leads.fair_shares(self.hosts.len());
        for index in 0..self.partitions.len() {
            let ((topic, replicas), leads) = (&self.partitions[index], &self.leads);
            let in_topic = |&id: &BrokerId| leads.in_topic(*topic, id);
            let successors = replicas.iter().copied().filter(|id| {
                leads.of(replicas[0]) > most
                    && leads.of(*id) < least
                    && in_topic(id) + 1 < in_topic(&replicas[0])
            });
            if let Some(successor) = successors.min_by_key(in_topic) {
                self.prefer(index, successor);
            }
        }
    }

    /// Partitions with their new leaders, which together take one from a broker and give it to
    /// another that has at least two fewer.
    fn find_chain(&self, handovers: &Handovers) -> Option<Vec<(usize, BrokerId)>> {
        let mut busiest = self.hosts.clone();
        busiest.sort_by_key(|&id| Reverse(self.leads.of(id)));
        busiest.into_iter().find_map(|source| {
            let mut chains = BTreeMap::from([(source, Vec::new())]);
            let mut queue = VecDeque::from([source]);
            while let Some(from) = queue.pop_front() {
                for &to in &self.hosts {
                    if !chains.contains_key(&to)
                        && let Some(&index) = handovers.get(&(from, to)).and_then(BTreeSet::first)
                    {
                        chains.insert(to, [&chains[&from][..], &[(index, to)]].concat());
                        queue.push_back(to);
                    }
                }
            }
            let ends = chains.into_iter().map(|(id, chain)| (self.leads.of(id), chain));
            let (leads, chain) = ends.min_by_key(|(leads, chain)| (*leads, chain.len()))?;
            (leads + 1 < self.leads.of(source)).then_some(chain)
        })
    }

    fn pairs(&self, index: usize) -> impl Iterator<Item = (BrokerId, BrokerId)> {
        let replicas = &self.partitions[index].1;
        replicas.iter().skip(1).map(|&follower| (replicas[0], follower))
    }

    fn prefer(&mut self, index: usize, leader: BrokerId) {
        let mut replicas = self.partitions[index].1.clone();
        replicas.sort_by_key(|&id| id != leader);
        self.set(index, replicas);
    }
}
