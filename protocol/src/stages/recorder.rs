//! One shard's histograms.

use std::collections::BTreeMap;
use std::time::Duration;

use super::distribution::{Times, nanoseconds};
use super::snapshot::{PathSums, Snapshot};
use super::{Stage, Timeline};
use crate::BrokerId;

/// The stages of one answered Produce request, taken from its batch that was ready last.
#[derive(Debug)]
pub struct Write {
    /// [`Stage::Decode`].
    pub decode: Duration,
    /// [`Stage::Hop`].
    pub hop: Duration,
    /// [`Stage::Append`].
    pub append: Duration,
    /// The stages that the owning shard timed.
    pub timeline: Timeline,
    /// [`Stage::Response`].
    pub response: Duration,
    /// The whole request, timed apart from the stages.
    pub total: Duration,
}

/// The writes that one shard has answered.
pub struct Recorder {
    leader: BrokerId,
    total: Times,
    stages: BTreeMap<(Stage, BrokerId), Times>,
    paths: BTreeMap<(u64, BrokerId), PathSums>,
}

/// Rounds down to one of sixteen steps in each doubling.
fn band(total: Duration) -> u64 {
    let total_ns = nanoseconds(total);
    let dropped_bits = total_ns.checked_ilog2().unwrap_or(0).saturating_sub(4);
    total_ns >> dropped_bits << dropped_bits
}

impl Recorder {
    /// For a shard of the broker `leader`.
    pub fn new(leader: BrokerId) -> Self {
        Self { leader, total: Times::default(), stages: BTreeMap::new(), paths: BTreeMap::new() }
    }

    /// Counts one write.
    pub fn record(&mut self, write: &Write) {
        let Timeline { legs, last_replica, watermark, .. } = &write.timeline;
        let shared = [
            (Stage::Decode, write.decode),
            (Stage::Hop, write.hop),
            (Stage::Append, write.append),
            (Stage::Watermark, *watermark),
            (Stage::Response, write.response),
        ];
        self.total.record(write.total);
        for (stage, time) in shared {
            self.stages.entry((stage, self.leader)).or_default().record(time);
        }
        for leg in legs {
            for (stage, time) in leg.stages() {
                self.stages.entry((stage, leg.replica)).or_default().record(time);
            }
        }

        let last = legs.last().expect("a timeline has a leg");
        let path = self.paths.entry((band(write.total), *last_replica)).or_default();
        path.writes += 1;
        path.total_ns = path.total_ns.wrapping_add(nanoseconds(write.total));
        for (stage, time) in shared.into_iter().chain(last.stages()) {
            let sum_ns = &mut path.stages_ns[stage as usize];
            *sum_ns = sum_ns.wrapping_add(nanoseconds(time));
        }
    }

    /// Everything so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            total: self.total.distribution(),
            stages: self.stages.iter().map(|(&key, times)| (key, times.distribution())).collect(),
            paths: self.paths.clone(),
        }
    }
}
