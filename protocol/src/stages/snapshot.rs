//! Counts that can be sent, added across shards and brokers, and subtracted over time.

use std::collections::BTreeMap;

use super::{Distribution, Stage};
use crate::BrokerId;

/// The writes that some shards have answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub(super) total: Distribution,
    /// By the broker on which the stage ran. The way to a follower counts as the follower's.
    pub(super) stages: BTreeMap<(Stage, BrokerId), Distribution>,
    /// By the band that the total falls in, and the replica that was last.
    pub(super) paths: BTreeMap<(u64, BrokerId), PathSums>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PathSums {
    pub(super) writes: u64,
    pub(super) total_ns: u64,
    pub(super) stages_ns: [u64; Stage::ALL.len()],
}

impl Snapshot {
    /// The times of whole writes.
    pub fn total(&self) -> &Distribution {
        &self.total
    }

    /// Each stage, on each broker that it ran on.
    pub fn stages(&self) -> impl Iterator<Item = (Stage, BrokerId, &Distribution)> {
        self.stages.iter().map(|(&(stage, replica), times)| (stage, replica, times))
    }

    /// Adds the snapshot of another shard or another broker.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::wrapping_add);
    }

    /// What came after `earlier`. If the broker has restarted in between, that is everything.
    pub fn since(mut self, earlier: &Self) -> Self {
        let grew = |(key, sums): (_, &PathSums)| {
            self.paths.get(key).is_some_and(|now| now.writes >= sums.writes)
        };
        if earlier.paths.iter().all(grew) {
            self.combine(earlier, u64::saturating_sub);
        }
        self
    }

    fn combine(&mut self, other: &Self, operator: fn(u64, u64) -> u64) {
        self.total.combine(&other.total, operator);
        for (&key, times) in &other.stages {
            self.stages.entry(key).or_default().combine(times, operator);
        }
        for (&key, sums) in &other.paths {
            let own = self.paths.entry(key).or_default();
            own.writes = operator(own.writes, sums.writes);
            own.total_ns = operator(own.total_ns, sums.total_ns);
            own.stages_ns =
                std::array::from_fn(|at| operator(own.stages_ns[at], sums.stages_ns[at]));
        }
        self.stages.retain(|_, times| times.count() > 0);
        self.paths.retain(|_, sums| sums.writes > 0);
    }
}

mod format_2 {
    use super::*;

    crate::schema! {
        struct Snapshot {
            total: Distribution,
            stages: BTreeMap<(Stage, BrokerId), Distribution>,
            paths: BTreeMap<(u64, BrokerId), PathSums>,
        }

        struct PathSums {
            writes: u64,
            total_ns: u64,
            stages_ns: [u64; Stage::ALL.len()],
        }
    }
}
