//! What a snapshot says, in microseconds.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Distribution, Snapshot, Stage};
use crate::BrokerId;

/// The writes of a [`Snapshot`], for a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Produce requests that were answered.
    pub writes: u64,
    /// The median of their time in the broker.
    pub total_p50_us: f64,
    /// Its 99th percentile.
    pub total_p99_us: f64,
    /// Each stage on each broker.
    pub stages: Vec<StageRow>,
    /// The mean path of the tenth of the writes that is nearest the median.
    pub typical: CriticalPath,
    /// The mean path of the slowest hundredth.
    pub slowest: CriticalPath,
}

/// One stage on one broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageRow {
    /// The stage.
    pub stage: Stage,
    /// Where it ran. The way to a follower counts as the follower's.
    pub broker: BrokerId,
    /// How often.
    pub(crate) count: u64,
    /// The median.
    pub p50_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
    /// The longest.
    pub max_us: f64,
}

/// What some writes waited for, on average.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CriticalPath {
    /// Their time in the broker, which was timed apart from the steps.
    pub total_us: f64,
    /// Every stage, in order. One counts only for the writes that it held up.
    pub steps: Vec<Step>,
    /// The replicas that they waited for, the most frequent first.
    pub last_replicas: Vec<LastReplica>,
}

/// A stage's part in a [`CriticalPath`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// The stage.
    pub stage: Stage,
    /// The mean time in that stage.
    pub us: f64,
}

/// A replica that was the last to flush.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LastReplica {
    /// Its broker.
    pub broker: BrokerId,
    /// The share of the writes for which it was last, from 0 to 1.
    pub share: f64,
}

impl Snapshot {
    /// `None` if there were no writes.
    pub fn summary(&self) -> Option<Summary> {
        let row = |(stage, broker, times): (_, _, &Distribution)| {
            let [p50_us, p99_us, max_us] = [0.5, 0.99, 1.0].map(|at| times.quantile_us(at));
            StageRow { stage, broker, count: times.count(), p50_us, p99_us, max_us }
        };
        (!self.paths.is_empty()).then(|| Summary {
            writes: self.total.count(),
            total_p50_us: self.total.quantile_us(0.5),
            total_p99_us: self.total.quantile_us(0.99),
            stages: self.stages().map(row).collect(),
            typical: self.critical_path(0.45..0.55),
            slowest: self.critical_path(0.99..1.0),
        })
    }

    /// The mean path of the writes between two quantiles. A band that straddles one counts in part.
    fn critical_path(&self, quantiles: Range<f64>) -> CriticalPath {
        let writes = self.paths.values().map(|sums| sums.writes as f64).sum::<f64>();
        let ranks = quantiles.start * writes..quantiles.end * writes;
        let (mut total_us, mut steps) = (0.0, Stage::ALL.map(|stage| Step { stage, us: 0.0 }));
        let (mut shares, mut below) = (BTreeMap::<_, f64>::new(), 0.0);
        for band in Vec::from_iter(&self.paths).chunk_by(|a, b| a.0.0 == b.0.0) {
            let in_band = band.iter().map(|(_, sums)| sums.writes as f64).sum::<f64>();
            let inside = (below + in_band).min(ranks.end) - f64::max(below, ranks.start);
            let weight = inside / in_band / (ranks.end - ranks.start);
            below += in_band;
            for (&(_, broker), sums) in
                band.iter().filter(|_| inside > 0.0).map(|&(key, sums)| (key, sums))
            {
                *shares.entry(broker).or_default() += weight * sums.writes as f64;
                total_us += weight * sums.total_ns as f64 / 1e3;
                for (step, sum_ns) in steps.iter_mut().zip(sums.stages_ns) {
                    step.us += weight * sum_ns as f64 / 1e3;
                }
            }
        }
        let mut last_replicas =
            Vec::from_iter(shares.into_iter().map(|(broker, share)| LastReplica { broker, share }));
        last_replicas.sort_by(|a, b| b.share.total_cmp(&a.share));
        CriticalPath { total_us, steps: steps.into(), last_replicas }
    }
}
