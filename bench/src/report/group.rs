//! What several runs add up to: the spread among repeats, and the result of a search.

use serde::{Deserialize, Serialize};

use crate::report::{Run, Variant};
use crate::workload::Rate;

/// The finished runs of one workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    #[serde(flatten)]
    pub(crate) variant: Variant,
    pub(crate) rate: Rate,
    /// Their places among the report's runs, from zero.
    pub(crate) runs: Vec<usize>,
    pub(crate) p50_us: Spread,
    pub(crate) p99_us: Spread,
    pub(crate) records_per_s: Spread,
}

/// One figure over several runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) least: f64,
    pub(crate) greatest: f64,
}

impl Group {
    /// In the order of their first runs. An interrupted run is in none.
    pub(crate) fn all(runs: &[Run]) -> Vec<Self> {
        let workload = |index: usize| (runs[index].variant(), runs[index].rate);
        let mut sets = Vec::<Vec<usize>>::new();
        for index in (0..runs.len()).filter(|&index| !runs[index].interrupted) {
            match sets.iter_mut().find(|set| workload(set[0]) == workload(index)) {
                Some(set) => set.push(index),
                None => sets.push(vec![index]),
            }
        }
        let group = |set: Vec<usize>| {
            let (variant, rate) = workload(set[0]);
            let spread = |figure: fn(&Run) -> f64| {
                Spread::of(set.iter().map(|&index| figure(&runs[index])).collect())
            };
            let p50_us = spread(|run| run.ack_latency_us.p50 as f64);
            let p99_us = spread(|run| run.ack_latency_us.p99 as f64);
            let records_per_s = spread(|run| run.records_per_s);
            Self { variant, rate, runs: set, p50_us, p99_us, records_per_s }
        };
        sets.into_iter().map(group).collect()
    }
}

impl Spread {
    pub(crate) fn of(mut figures: Vec<f64>) -> Self {
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        let median = figures[last / 2].midpoint(figures[last.div_ceil(2)]);
        Self { median, least: figures[0], greatest: figures[last] }
    }
}

/// What one search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capacity {
    #[serde(flatten)]
    pub(crate) variant: Variant,
    /// The ack latency that 99 records in 100 had to keep to.
    pub(crate) p99_limit_us: u64,
    /// The highest rate that held, if any did.
    pub(crate) rate: Option<u64>,
    /// The lowest rate that did not, if the search met one.
    pub(crate) failed_rate: Option<u64>,
    /// Whether the generator was the limit at `failed_rate`, so that the cluster may hold more.
    pub(crate) generator_limited: bool,
}
