//! Paces the operations of one trial, and sums up their times.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use stave_protocol::probe::{Timing, Trial};
use stave_protocol::stages::Times;

pub(super) struct Stopwatch {
    trial: Trial,
    started_at: Instant,
    due_after: Cell<Option<Duration>>,
    times: RefCell<Times>,
}

impl Stopwatch {
    pub(super) fn start(trial: Trial) -> Self {
        Self {
            trial,
            started_at: Instant::now(),
            due_after: None.into(),
            times: RefCell::default(),
        }
    }

    /// When the next operation is to begin, unless the trial is over. There is always a first.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let due_after = match self.due_after.get() {
            None => Duration::ZERO,
            Some(last) => Some((last + self.trial.interval).max(self.started_at.elapsed()))
                .filter(|&due_after| due_after < self.trial.duration)?,
        };
        self.due_after.set(Some(due_after));
        Some(self.started_at + due_after)
    }

    pub(super) fn record(&self, time: Duration) {
        self.times.borrow_mut().record(time);
    }

    pub(super) fn finish(self) -> Timing {
        let (elapsed, times) = (self.started_at.elapsed(), self.times.borrow().distribution());
        let megabytes = times.count() as f64 * self.trial.bytes as f64 / 1e6;
        Timing {
            operations: times.count(),
            p50_us: times.quantile_us(0.5),
            p99_us: times.quantile_us(0.99),
            mb_per_s: megabytes / elapsed.as_secs_f64(),
        }
    }
}
