//! Times to within one percent: a histogram to count them in, and its contents to send and add up.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

const HOUR_NS: u64 = 3_600_000_000_000;

/// Counts times of up to an hour, without allocating.
pub struct Times {
    histogram: Histogram<u64>,
    sum_ns: u64,
}

impl Default for Times {
    fn default() -> Self {
        let histogram = Histogram::new_with_bounds(8, HOUR_NS, 2).expect("the bounds are valid");
        Self { histogram, sum_ns: 0 }
    }
}

impl Times {
    /// Counts one time.
    pub fn record(&mut self, time: Duration) {
        self.histogram.saturating_record(nanoseconds(time));
        self.sum_ns = self.sum_ns.wrapping_add(nanoseconds(time));
    }

    /// Everything so far.
    pub fn distribution(&self) -> Distribution {
        let counts = self.histogram.iter_recorded().map(|bucket| {
            (self.histogram.median_equivalent(bucket.value_iterated_to()), bucket.count_at_value())
        });
        Distribution { counts: counts.collect(), sum_ns: self.sum_ns }
    }
}

pub(super) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().min(HOUR_NS.into()) as u64
}

/// What some [`Times`] have counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// How often each time was seen, keyed by nanoseconds.
    counts: BTreeMap<u64, u64>,
    sum_ns: u64,
}

impl Distribution {
    /// Each time in nanoseconds, from the least, and how often it was seen.
    pub fn counts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.counts.iter().map(|(&time_ns, &count)| (time_ns, count))
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The sum of all the times.
    pub fn sum_ns(&self) -> u64 {
        self.sum_ns
    }

    /// The time that this share of them does not exceed, or zero if there are none.
    pub fn quantile_us(&self, quantile: f64) -> f64 {
        let (rank, mut seen) = (quantile * self.count() as f64, 0);
        let reaches = |&(_, count): &(u64, u64)| {
            seen += count;
            seen as f64 >= rank
        };
        self.counts().find(reaches).map_or(0.0, |(time_ns, _)| time_ns as f64 / 1e3)
    }

    /// The mean of the times up to a quantile, or zero if there are none.
    pub fn trimmed_mean_us(&self, quantile: f64) -> f64 {
        let kept = (quantile * self.count() as f64).max(1.0);
        let (mut left, mut sum_us) = (kept, 0.0);
        for (time_ns, count) in self.counts() {
            let taken = left.min(count as f64);
            sum_us += taken * time_ns as f64 / 1e3;
            left -= taken;
        }
        sum_us / kept
    }

    /// Adds the times of `other`.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::wrapping_add);
    }

    /// The times that came after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut later = self.clone();
        later.combine(earlier, u64::saturating_sub);
        later
    }

    pub(super) fn combine(&mut self, other: &Self, operator: fn(u64, u64) -> u64) {
        self.sum_ns = operator(self.sum_ns, other.sum_ns);
        for (&time_ns, &count) in &other.counts {
            let own = self.counts.entry(time_ns).or_default();
            *own = operator(*own, count);
        }
        self.counts.retain(|_, count| *count > 0);
    }
}

mod format_2 {
    use super::*;

    crate::schema! {
        struct Distribution {
            counts: BTreeMap<u64, u64>,
            sum_ns: u64,
        }
    }
}
