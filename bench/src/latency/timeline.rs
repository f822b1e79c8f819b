//! Latencies by the time at which they ended, in a bounded number of intervals.
//!
//! Only the newest interval has a whole histogram. The others keep just their filled buckets.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Latencies;

const STEP_NS: u64 = 100_000_000;
/// A longer load gets wider intervals.
const INTERVALS_MAX: u64 = 600;

/// Pairs of a latency in microseconds and its count.
type Buckets = Vec<(u64, u64)>;

/// The measured records that were acknowledged in one stretch of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Interval {
    /// When it begins, from the start of the warm-up.
    pub(crate) at_s: f64,
    /// The same for all the intervals of a run.
    pub(crate) length_s: f64,
    /// How many there were. With none, the latencies are zero.
    pub(crate) acked: u64,
    pub(crate) p50_us: u64,
    pub(crate) p99_us: u64,
    pub(crate) max_us: u64,
    #[serde(skip)]
    buckets: Buckets,
}

impl Interval {
    /// Their latencies in microseconds. Empty if the interval was read from JSON.
    pub(crate) fn histogram(&self) -> Histogram<u64> {
        unpack(&self.buckets).0
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    from_ns: u64,
    length_ns: u64,
    closed: Vec<Buckets>,
    open: Latencies,
}

impl Timeline {
    /// For a measured load between these moments.
    pub(crate) fn new(from_ns: u64, end_ns: u64) -> Self {
        let length_ns = (end_ns - from_ns).div_ceil(INTERVALS_MAX).next_multiple_of(STEP_NS);
        Self { from_ns, length_ns, ..Self::default() }
    }

    /// `now_ns` must never fall.
    pub(crate) fn record(&mut self, due_ns: u64, now_ns: u64) {
        while now_ns >= self.from_ns + (self.closed.len() as u64 + 1) * self.length_ns {
            self.closed.push(pack(&self.open));
            self.open.0.reset();
        }
        self.open.record(due_ns, now_ns);
    }

    /// The sum of timelines that were made alike, up to the last acknowledgement.
    pub(crate) fn intervals(parts: &[&Self]) -> Vec<Interval> {
        let used = parts.iter().filter(|part| part.open.count() > 0);
        let Some(longest) = used.max_by_key(|part| part.closed.len()) else { return Vec::new() };
        let interval = |index: usize| {
            let mut sum = unpack(parts.iter().filter_map(|part| part.closed.get(index)).flatten());
            let open = parts.iter().filter(|part| part.closed.len() == index);
            open.for_each(|part| sum.merge(&part.open));
            let latency = sum.percentiles();
            Interval {
                at_s: (longest.from_ns + index as u64 * longest.length_ns) as f64 / 1e9,
                length_s: longest.length_ns as f64 / 1e9,
                acked: sum.count(),
                p50_us: latency.p50,
                p99_us: latency.p99,
                max_us: latency.max,
                buckets: pack(&sum),
            }
        };
        (0..=longest.closed.len()).map(interval).collect()
    }
}

fn pack(latencies: &Latencies) -> Buckets {
    let filled = latencies.0.iter_recorded();
    filled.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
}

fn unpack<'a>(buckets: impl IntoIterator<Item = &'a (u64, u64)>) -> Latencies {
    let mut latencies = Latencies::default();
    for &(latency_us, count) in buckets {
        latencies.0.record_n(latency_us, count).expect("the histogram grows to fit");
    }
    latencies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timelines_add_up_interval_by_interval() {
        let [mut early, mut late] = [(); 2].map(|()| Timeline::new(STEP_NS, 10 * STEP_NS));
        early.record(STEP_NS, STEP_NS + 5000);
        late.record(STEP_NS, STEP_NS + 7000);
        late.record(3 * STEP_NS - 9000, 3 * STEP_NS);
        let intervals = Timeline::intervals(&[&early, &late]);
        let rows: Vec<_> = intervals.iter().map(|one| (one.at_s, one.acked, one.max_us)).collect();
        assert_eq!(rows, [(0.1, 2, 7), (0.2, 0, 0), (0.3, 1, 9)]);
        assert_eq!(intervals[0].histogram().count_at(5), 1);
    }

    #[test]
    fn a_week_has_no_more_intervals_than_a_minute() {
        for end_ns in [60, 7 * 24 * 3600].map(|seconds| seconds * 1_000_000_000) {
            let mut timeline = Timeline::new(0, end_ns);
            timeline.record(0, end_ns - 1);
            assert_eq!(Timeline::intervals(&[&timeline]).len() as u64, INTERVALS_MAX);
        }
    }
}
