//! The stages of a run's writes, as one time for each broker and each link.

use std::collections::{BTreeMap, BTreeSet};

use stave_protocol::BrokerId;
use stave_protocol::stages::{Distribution, Snapshot, Stage};

use super::TYPICAL;
use super::outliers::Link;

/// Which writes a figure stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    /// The mean of all but the slowest tenth.
    Typical,
    /// The 99th percentile.
    Tail,
}

impl Measure {
    pub(super) fn of(self, times: &Distribution) -> f64 {
        match self {
            Self::Typical => times.trimmed_mean_us(TYPICAL),
            Self::Tail => times.quantile_us(0.99),
        }
    }
}

/// In microseconds for each write.
pub(super) struct Figures {
    pub(super) in_broker: f64,
    /// The leaders, and the followers that many writes waited for. Under acks=1 there are none of
    /// those, and a majority goes on without a slow one.
    pub(super) awaited: BTreeSet<BrokerId>,
    /// A flush, and the wait for the one before it.
    pub(super) disk: BTreeMap<BrokerId, f64>,
    /// Pauses of a starved shard can lengthen some flushes, and only its disk lengthens most of them.
    pub(super) median_flush: BTreeMap<BrokerId, f64>,
    /// The waits for a CPU during a flush.
    pub(super) cpu: BTreeMap<BrokerId, f64>,
    /// From a leader to a follower and back.
    pub(super) links: BTreeMap<Link, f64>,
}

impl Figures {
    pub(super) fn new(by_leader: &BTreeMap<BrokerId, Snapshot>, measure: Measure) -> Self {
        let (mut total, mut links) = (Distribution::default(), BTreeMap::new());
        let [mut waits, mut flushes, mut cpu_waits] = [(); 3].map(|()| BTreeMap::new());
        for (&leader, writes) in by_leader {
            total.add(writes.total());
            for (stage, replica, times) in writes.stages() {
                let merged: &mut BTreeMap<BrokerId, Distribution> = match stage {
                    Stage::JournalWait | Stage::FollowerWait => &mut waits,
                    Stage::JournalWrite | Stage::FollowerWrite => &mut flushes,
                    Stage::LeaderCpu | Stage::FollowerCpu => &mut cpu_waits,
                    Stage::FollowerWay => {
                        links.insert((leader, replica), measure.of(times));
                        continue;
                    }
                    _ => continue,
                };
                merged.entry(replica).or_default().add(times);
            }
        }
        let wait = |id| waits.get(&id).map_or(0.0, |times| measure.of(times));
        let leaders = by_leader.iter().filter(|(_, writes)| writes.total().count() > 0);
        let followers = flushes.iter().filter(|(_, times)| 5 * times.count() >= total.count());
        Self {
            awaited: leaders.map(|(&id, _)| id).chain(followers.map(|(&id, _)| id)).collect(),
            in_broker: measure.of(&total),
            disk: flushes.iter().map(|(&id, times)| (id, wait(id) + measure.of(times))).collect(),
            median_flush: flushes.iter().map(|(&id, times)| (id, times.quantile_us(0.5))).collect(),
            cpu: cpu_waits.iter().map(|(&id, times)| (id, measure.of(times))).collect(),
            links,
        }
    }
}
