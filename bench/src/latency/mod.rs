//! Latencies, kept in an HDR histogram to three significant figures.

mod timeline;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
pub(crate) use timeline::{Interval, Timeline};

/// How many points a curve has each time that the share of slower records halves.
const CURVE_STEPS: f64 = 4.0;

#[derive(Clone)]
pub(crate) struct Latencies(Histogram<u64>);

/// A summary of latencies, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Percentiles {
    /// The median.
    pub p50: u64,
    pub(crate) p90: u64,
    /// 99 in 100 took no longer.
    pub p99: u64,
    pub(crate) p999: u64,
    /// The slowest.
    pub max: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three figures is a supported precision"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, due_ns: u64, now_ns: u64) {
        let latency_us = now_ns.saturating_sub(due_ns).div_ceil(1000);
        self.0.record(latency_us).expect("the histogram grows to fit");
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len()
    }

    pub(crate) fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.merge(part));
        all
    }

    /// The mean of the latencies up to a quantile.
    pub(crate) fn trimmed_mean_us(&self, quantile: f64) -> f64 {
        let (limit_us, mut kept) = (self.0.value_at_quantile(quantile), self.0.clone());
        kept.clear();
        for bucket in self.0.iter_recorded().take_while(|one| one.value_iterated_to() <= limit_us) {
            kept.saturating_record_n(bucket.value_iterated_to(), bucket.count_at_value());
        }
        kept.mean()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows to fit");
    }

    /// Percentiles with their latencies, ever denser towards the last, which is 100.
    pub(crate) fn curve(&self) -> Vec<(f64, u64)> {
        let slower = (0..).map(|step| 0.5f64.powf(f64::from(step) / CURVE_STEPS));
        let known = slower.take_while(|share| share * self.count() as f64 >= 1.0);
        let quantiles = known.map(|share| 1.0 - share).chain((self.count() > 0).then_some(1.0));
        quantiles.map(|quantile| (100.0 * quantile, self.0.value_at_quantile(quantile))).collect()
    }

    pub(crate) fn percentiles(&self) -> Percentiles {
        let at = |quantile| self.0.value_at_quantile(quantile);
        Percentiles {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: self.0.max(),
        }
    }
}
