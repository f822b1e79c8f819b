//! Whether a run measured the cluster, or the generator's own limit.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stave_protocol::machine::ThreadClock;

use super::Outcome;
use crate::latency::Latencies;

const BUSY_PERCENT: u64 = 90;
/// Waking a thread on an idle machine can take this long.
const LATENESS_ALLOWED_US: u64 = 250;

/// How one of the generator's threads spent its time. The shares run from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThreadEffort {
    pub(crate) running: f64,
    pub(crate) cpu_wait: f64,
    /// Its mean wait, each time that it wanted a CPU.
    pub(crate) wake_delay_us: f64,
}

impl ThreadEffort {
    /// Of the calling thread, which has lived for about `time`.
    pub(super) fn of_this_thread(time: Duration) -> Self {
        let times = ThreadClock::of_this_thread().read();
        let [running, cpu_wait] =
            [times.running, times.waiting].map(|part| part.div_duration_f64(time));
        let wake_delay_us = times.waiting.as_secs_f64() * 1e6 / times.time_slices.max(1) as f64;
        Self { running, cpu_wait, wake_delay_us }
    }

    pub(crate) fn busiest(threads: impl IntoIterator<Item = Self>) -> Self {
        threads.into_iter().max_by(|a, b| a.busy().total_cmp(&b.busy())).unwrap_or_default()
    }

    /// On an overloaded machine the wait is most of this.
    pub(super) fn busy(self) -> f64 {
        self.running + self.cpu_wait
    }
}

/// How hard the generator worked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generator {
    /// From when a record could have been sent to when it was. Lingering, and waiting for an
    /// answer or a leader, do not count.
    pub(crate) lateness_p99_us: u64,
    /// How much of the time its busiest producer or consumer ran or waited for a CPU.
    pub(crate) cpu_percent: u64,
}

impl Generator {
    pub(crate) fn new(producers: &[Outcome], busiest: ThreadEffort) -> Self {
        let lateness = Latencies::merged(producers.iter().map(|producer| &producer.lateness));
        let cpu_percent = (100.0 * busiest.busy()) as u64;
        Self { lateness_p99_us: lateness.percentiles().p99, cpu_percent }
    }

    /// A warning, if the generator and not the cluster limited a run with this ack latency.
    pub(crate) fn warning(self, ack_p99_us: u64) -> Option<String> {
        let Self { lateness_p99_us, cpu_percent } = self;
        let cause = if cpu_percent >= BUSY_PERCENT {
            format!("one of its threads ran or waited for a CPU {cpu_percent}% of the time")
        } else if lateness_p99_us > LATENESS_ALLOWED_US.max(ack_p99_us / 3) {
            format!("its own delay in sending was {lateness_p99_us} µs at p99, of {ack_p99_us} µs")
        } else {
            return None;
        };
        Some(format!("the generator was the limit: {cause}; give it more threads or free CPUs"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_is_blamed_when_it_is_busy_or_makes_much_of_the_latency() {
        let warning = |lateness_p99_us, cpu_percent, ack_p99_us| {
            Generator { lateness_p99_us, cpu_percent }.warning(ack_p99_us)
        };
        assert!(warning(0, 95, 1000).unwrap().contains("95% of the time"));
        assert!(warning(2000, 10, 3000).unwrap().contains("2000 µs"));
        assert_eq!(warning(2000, 10, 1_000_000), None);
        assert_eq!(warning(80, 10, 100), None);
    }
}
