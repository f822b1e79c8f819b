//! Paces and times one trial, and ends it on time or on a signal.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use stave_client::runtime::{Interrupts, block_on, nanoseconds};
use stave_client::{Context, Error};
use tokio::sync::oneshot;

use super::{Row, Trial};
use crate::latency::Latencies;

/// The stopwatch of one trial.
pub struct Meter<'a> {
    duration: Duration,
    interval: Duration,
    stop: &'a AtomicBool,
    /// Set by the first operation, so that opening a file or a connection does not count.
    started: OnceCell<Instant>,
    due_after: Cell<Duration>,
    elapsed: Cell<Duration>,
    latencies: RefCell<Latencies>,
}

impl<'a> Meter<'a> {
    /// For operations that follow each other at once.
    pub(super) fn new(duration: Duration, stop: &'a AtomicBool) -> Self {
        let (interval, started, due_after, elapsed, latencies) = Default::default();
        Self { duration, interval, stop, started, due_after, elapsed, latencies }
    }

    /// Lets the thread sleep between operations, so only one may be in flight.
    pub(super) fn paced(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Waits for the next operation's turn and gives its start, or nothing once the trial is over.
    pub fn begin(&self) -> Option<Instant> {
        let elapsed = self.started.get().map_or(Duration::ZERO, Instant::elapsed);
        if elapsed >= self.duration || self.stop.load(Ordering::Relaxed) {
            return None;
        }
        let due_after = self.due_after.replace(self.due_after.get() + self.interval);
        if due_after > elapsed {
            thread::sleep(due_after - elapsed);
        }
        let now = Instant::now();
        self.started.get_or_init(|| now);
        Some(now)
    }

    /// Records that the operation which `began` then is complete.
    pub fn end(&self, began: Instant) {
        let now = Instant::now();
        self.elapsed.set(now - *self.started.get().expect("an operation began"));
        self.latencies.borrow_mut().record(0, nanoseconds(now - began));
    }

    /// Fails if the trial was cut short by a signal.
    pub(super) fn finish(self, trial: Trial) -> Result<Row, Error> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(Error::new("stopped"));
        }
        let latencies = self.latencies.into_inner();
        let (operations, duration_s) = (latencies.count(), self.elapsed.get().as_secs_f64());
        let operations_per_s = operations as f64 / duration_s;
        Ok(Row {
            trial,
            operations,
            duration_s,
            operations_per_s,
            mb_per_s: operations_per_s * trial.size_bytes.0 as f64 / 1e6,
            latency_us: latencies.percentiles(),
        })
    }
}

/// Runs `work` on a thread of its own. A signal raises its flag, and then waits for it to clean up.
pub(super) fn interruptible<T: Send>(
    work: impl FnOnce(&AtomicBool) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let outcome = block_on(async {
            let mut interrupts = Interrupts::listen()?;
            let (sender, receiver) = oneshot::channel();
            scope.spawn(|| drop(sender.send(work(&stop))));
            interrupts.guard(async { receiver.await.context("the probe gave no result")? }).await
        });
        stop.store(true, Ordering::Relaxed);
        outcome
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::{Size, Test};

    const TRIAL: Trial = Trial { test: Test::Overwrite, size_bytes: Size(4096), depth: 1 };

    #[test]
    fn even_the_shortest_trial_has_one_operation_and_counts_all_of_its_time() {
        let stop = AtomicBool::new(false);
        let meter = Meter::new(Duration::from_nanos(1), &stop);
        let began = meter.begin().unwrap();
        thread::sleep(Duration::from_millis(2));
        meter.end(began);
        assert_eq!(meter.begin(), None);
        let row = meter.finish(TRIAL).unwrap();
        assert!(row.operations == 1 && row.latency_us.p50 >= 2000, "{row:?}");
        assert!((row.mb_per_s * row.duration_s - 0.004096).abs() < 1e-9, "{row:?}");
    }

    #[test]
    fn a_stopped_trial_begins_nothing_and_gives_no_row() {
        let stop = AtomicBool::new(true);
        let meter = Meter::new(Duration::MAX, &stop);
        assert_eq!(meter.begin(), None);
        assert!(meter.finish(TRIAL).is_err());
    }
}
