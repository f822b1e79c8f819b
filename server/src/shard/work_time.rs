//! Measures how long the shards work for a connection that has a `request_percentage` quota.
//!
//! The time inside each poll of a counted future is added to its [`WorkTime`], so waiting is free.
//! Work that such a future sends to another shard is counted there in the same way. For any other
//! connection no clock is read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::FutureExt;

use crate::net;

thread_local! {
    /// Whom this thread is working for, and since when that has not been counted.
    static RUNNING: RefCell<Option<(WorkTime, Instant)>> = const { RefCell::new(None) };
}

/// The nanoseconds of work that have yet to be charged to a quota.
#[derive(Clone, Default)]
pub(crate) struct WorkTime(Arc<AtomicU64>);

impl WorkTime {
    /// The one that counts the running future, if any.
    pub(super) fn current() -> Option<Self> {
        RUNNING.with_borrow(|running| running.as_ref().map(|(time, _)| time.clone()))
    }

    pub(crate) fn count<F: Future + Unpin>(self, mut work: F) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            // A task may be polled as it is spawned, which is within the poll of another.
            let outer = switch_to(Some(self.clone()));
            let poll = work.poll_unpin(context);
            switch_to(outer);
            poll
        })
    }

    pub(super) fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// Takes all the work so far, including that of the running poll.
    pub(crate) fn take(&self) -> Duration {
        switch_to(Self::current());
        Duration::from_nanos(self.0.swap(0, Relaxed))
    }
}

/// Counts the running work up to now, and returns whose it was.
fn switch_to(next: Option<WorkTime>) -> Option<WorkTime> {
    let now = Instant::now();
    let (time, since) = RUNNING.replace(next.map(|time| (time, now)))?;
    time.add(now - since);
    Some(time)
}

/// Runs `work` to its end as a task of this shard, and counts it if there is a `time`.
pub(super) fn spawn(time: Option<WorkTime>, work: impl Future<Output = ()> + 'static) {
    match time {
        None => drop(net::spawn(work).detach()),
        Some(time) => drop(net::spawn(time.count(work.boxed_local())).detach()),
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn work_is_counted_once_and_for_whom_it_is_done() {
        const WORK: Duration = Duration::from_millis(2);
        let work = || Box::pin(async { std::thread::sleep(WORK) });
        let (outer, inner, began_at) = (WorkTime::default(), WorkTime::default(), Instant::now());
        let taken_within = block_on(outer.clone().count(Box::pin(async {
            inner.clone().count(work()).await;
            work().await;
            WorkTime::current().unwrap().take()
        })));
        let (of_inner, rest) = (inner.take(), outer.take());
        assert!(taken_within >= WORK && of_inner >= WORK);
        assert!(taken_within + of_inner + rest <= began_at.elapsed());
        assert!(WorkTime::current().is_none());
        block_on(work());
        assert_eq!(outer.take(), Duration::ZERO);
    }
}
