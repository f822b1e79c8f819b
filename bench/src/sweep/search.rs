//! The search for the highest rate that holds a p99.
//!
//! It doubles or halves the rate until one has held and one has not, and then bisects.

use std::num::NonZeroU64;

use crate::report::{Capacity, Run, Variant};
use crate::workload::{RATE_MAX, Rate, Workload};

/// How many rates one search may try.
pub(super) const STEPS_MAX: usize = 20;
/// It ends when the rate is known to one part in this many.
const RESOLUTION: u64 = 20;
/// The share of the offered rate that counts as keeping up.
const KEPT_UP: f64 = 0.95;
/// A run of fewer records has no p99, so the search goes no lower.
const RECORDS_MIN: f64 = 100.0;

pub(super) struct Search {
    workload: Workload,
    repeats: usize,
    found: Capacity,
    /// None once it has ended.
    trying: Option<NonZeroU64>,
    repeats_held: usize,
    steps: usize,
}

impl Search {
    /// It starts at the rate of `workload`.
    pub(super) fn new(workload: Workload, p99_limit_us: u64, repeats: usize) -> Self {
        let Workload { acks, commit_quorum, partitions, rate, .. } = workload;
        let Rate::PerSecond(first) = rate else {
            panic!("a search starts at a fixed rate");
        };
        let found = Capacity {
            variant: Variant {
                acks,
                commit_quorum,
                idempotence: workload.is_idempotent(),
                partitions,
            },
            p99_limit_us,
            rate: None,
            failed_rate: None,
            generator_limited: false,
        };
        Self { workload, repeats, found, trying: Some(first), repeats_held: 0, steps: 0 }
    }

    pub(super) fn next_workload(&self) -> Option<Workload> {
        Some(Workload { rate: Rate::PerSecond(self.trying?), ..self.workload.clone() })
    }

    /// A rate holds if each of its repeats does.
    pub(super) fn handle_run(&mut self, run: &Run) {
        let rate = self.trying.map(NonZeroU64::get);
        // Only a run knows the commit quorum that the cluster gives a topic by default.
        self.found.variant = run.variant();
        if self.holds(run) {
            self.repeats_held += 1;
            if self.repeats_held < self.repeats {
                return;
            }
            self.found.rate = rate;
        } else {
            self.found.failed_rate = rate;
            self.found.generator_limited = run.generator.warning(run.ack_latency_us.p99).is_some();
        }
        self.repeats_held = 0;
        self.steps += 1;
        self.trying = self.next_rate().filter(|_| self.steps < STEPS_MAX).and_then(NonZeroU64::new);
    }

    pub(super) fn capacity(&self) -> Option<Capacity> {
        (self.steps > 0).then(|| self.found.clone())
    }

    fn holds(&self, run: &Run) -> bool {
        let offered_per_s = run.sent as f64 / self.workload.duration.as_secs_f64();
        run.ack_latency_us.p99 <= self.found.p99_limit_us
            && run.records_per_s >= KEPT_UP * offered_per_s
            && (run.failed, run.findings.lost) == (0, 0)
            && run.check().is_ok()
    }

    fn next_rate(&self) -> Option<u64> {
        let has_p99 = |rate| rate as f64 * self.workload.duration.as_secs_f64() >= RECORDS_MIN;
        match (self.found.rate, self.found.failed_rate) {
            (Some(held), Some(failed)) => {
                (failed - held > (held / RESOLUTION).max(1)).then(|| held.midpoint(failed))
            }
            (Some(held), None) => Some(2 * held).filter(|&rate| rate <= RATE_MAX),
            (None, failed) => Some(failed? / 2).filter(|&rate| has_p99(rate)),
        }
    }
}
