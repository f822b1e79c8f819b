//! What the threads of a running load share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stave_client::runtime::{Clock, on_thread, unix_time_ms};
use stave_client::{Bootstrap, Error, Layout, Topic};
use tokio::sync::watch;

use super::{Budget, ThreadEffort};
use crate::workload::Workload;
use crate::workload::payload::Payloads;

pub(crate) struct Load {
    pub(crate) workload: Workload,
    pub(crate) topic: Topic,
    /// The leaders at the start of the load.
    pub(crate) layout: Layout,
    pub(crate) payloads: Arc<Payloads>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) clock: Clock,
    pub(crate) start_unix_ms: i64,
    stopped_by: watch::Sender<Option<Error>>,
    /// The partitions that a member of the group has read to their end.
    consumed: watch::Sender<BTreeSet<usize>>,
}

impl Load {
    /// Starts the clock.
    pub(crate) fn start(
        workload: &Workload,
        topic: &Topic,
        layout: Layout,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            workload: workload.clone(),
            topic: topic.clone(),
            layout,
            payloads: Arc::new(Payloads::new(workload, fastrand::u64(..))),
            budget,
            clock: Clock::start(),
            start_unix_ms: unix_time_ms(),
            stopped_by: watch::Sender::new(None),
            consumed: watch::Sender::default(),
        }
    }

    pub(crate) fn bootstrap(&self) -> Bootstrap {
        self.layout.bootstrap.clone()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.clock.now_ns())
    }

    /// Makes every thread return at once with what it has. The first cause is kept.
    pub(crate) fn stop(&self, cause: Error) {
        self.stopped_by.send_modify(|first| _ = first.get_or_insert(cause));
    }

    /// Fails if the load was stopped.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.stopped_by.borrow().clone().map_or(Ok(()), Err)
    }

    pub(crate) async fn stopped(&self) {
        _ = self.stopped_by.subscribe().wait_for(Option::is_some).await;
    }

    /// Notes that `consumed` have been read to their end, and waits until all the others have.
    pub(crate) async fn await_other_consumers(&self, consumed: Vec<usize>) {
        self.consumed.send_modify(|all| all.extend(consumed));
        _ = self.consumed.subscribe().wait_for(|all| all.len() == self.topic.partitions).await;
    }

    /// Drops `work` if the load is stopped, and stops the load if `work` fails.
    pub(crate) async fn unless_stopped(&self, work: impl Future<Output = Result<(), Error>>) {
        tokio::select! {
            biased;
            () = self.stopped() => {}
            outcome = work => outcome.unwrap_or_else(|cause| self.stop(cause)),
        }
    }

    /// Starts `work` on a thread of its own, and gives that thread's CPU use with the result.
    pub(crate) fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        name: String,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> impl Future<Output = Result<(T, ThreadEffort), Error>> {
        let load = self.clone();
        on_thread(
            name,
            async move { Ok((work.await?, ThreadEffort::of_this_thread(load.elapsed()))) },
        )
    }
}
