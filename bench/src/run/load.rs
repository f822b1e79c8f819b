//! The threads of a running load, and what they share.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::sync::watch;

use super::backlog::Backlog;
use crate::client::{Bootstrap, Client, Layout, Member, Session, Topic};
use crate::consumer::consume;
use crate::error::{Context, Error};
use crate::latency::Latencies;
use crate::payload::{CLOSING, Payloads};
use crate::producer::{Identity, Outcome, produce, transact};
use crate::runtime::{Clock, on_thread, thread_busy_ns, unix_time_ms};
use crate::watch::{Watched, beside};
use crate::{LocalCluster, Workload};

pub(crate) struct Load {
    pub(crate) workload: Workload,
    pub(crate) topic: Topic,
    /// As it was at the start.
    pub(crate) layout: Layout,
    pub(crate) payloads: Arc<Payloads>,
    pub(crate) clock: Clock,
    pub(crate) start_unix_ms: i64,
    stopped_by: watch::Sender<Option<Error>>,
    /// The partitions that a member of the group has read to their end.
    consumed: watch::Sender<BTreeSet<usize>>,
    /// Of the busiest thread that has ended.
    cpu_percent: AtomicU64,
}

/// What each thread of a load is given, all of it made before the clock starts.
pub(super) struct Cast {
    /// With a session each, if they use transactions.
    pub(super) producers: Vec<(Identity, Option<Session>)>,
    /// One for each consumer, if they are a group.
    pub(super) members: Vec<Member>,
}

/// What the threads of a load did.
pub(super) struct Written {
    pub(super) producers: Vec<Outcome>,
    pub(super) consumers: Vec<Latencies>,
    /// Until the last producer ended.
    pub(super) elapsed: Duration,
    /// Of the busiest producer or consumer.
    pub(super) cpu_percent: u64,
    pub(super) backlog_mb_per_s: Option<f64>,
    pub(super) watched: Watched,
}

impl Load {
    /// Starts the clock.
    pub(super) fn start(workload: &Workload, topic: &Topic, layout: Layout) -> Self {
        Self {
            workload: workload.clone(),
            topic: topic.clone(),
            layout,
            payloads: Arc::new(Payloads::new(workload, fastrand::u64(..))),
            clock: Clock::start(),
            start_unix_ms: unix_time_ms(),
            stopped_by: watch::Sender::new(None),
            consumed: watch::Sender::default(),
            cpu_percent: AtomicU64::new(0),
        }
    }

    pub(crate) fn bootstrap(&self) -> Bootstrap {
        self.layout.bootstrap.clone()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.clock.now_ns())
    }

    /// Makes every thread return at once with what it has. The first cause is kept.
    pub(super) fn stop(&self, cause: Error) {
        self.stopped_by.send_modify(|first| _ = first.get_or_insert(cause));
    }

    /// Fails if the load was stopped.
    pub(super) fn check(&self) -> Result<(), Error> {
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

    /// Runs the producers and readers, and closes every partition behind the producers.
    pub(super) async fn write(
        self: &Arc<Self>,
        client: &mut Client,
        cluster: Option<&RefCell<LocalCluster>>,
        cast: Cast,
        backlog: Option<&Arc<Backlog>>,
    ) -> Result<Written, Error> {
        let mut members = cast.members.into_iter();
        let consumer = |index| {
            self.spawn(format!("consumer-{index}"), consume(self.clone(), index, members.next()))
        };
        let consumers = try_join_all((0..self.workload.consumers).map(consumer));
        let producer = |(identity, session): (Identity, _)| {
            let work = match session {
                Some(session) => transact(self.clone(), identity, session).left_future(),
                None => produce(self.clone(), identity).right_future(),
            };
            self.spawn(format!("producer-{}", identity.index), work)
        };
        let producers = try_join_all(cast.producers.into_iter().map(producer));
        let producers = async {
            let outcomes = match backlog {
                Some(backlog) => backlog.read_during(self, producers).await?,
                None => producers.await?,
            };
            Ok((outcomes, self.elapsed()))
        };
        let producers = async {
            let ((outcomes, elapsed), watched) = beside(self, cluster, producers).await?;
            let failure = "the read-back could not start, since the topic takes no more writes";
            let close = async { self.topic.mark(client, CLOSING).await.context(failure) };
            self.unless_stopped(close).await;
            Ok((outcomes, elapsed, watched))
        };
        let ((producers, elapsed, watched), consumers) = tokio::try_join!(producers, consumers)?;
        let backlog_mb_per_s = backlog.map(|backlog| backlog.read_mb() / elapsed.as_secs_f64());
        let cpu_percent = self.cpu_percent.load(Ordering::Relaxed);
        Ok(Written { producers, consumers, elapsed, cpu_percent, backlog_mb_per_s, watched })
    }

    /// Starts `work` on a thread of its own, and notes how busy it kept that.
    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        name: String,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> {
        let load = self.clone();
        on_thread(name, async move {
            let outcome = work.await;
            let percent = 100 * thread_busy_ns() / load.clock.now_ns();
            load.cpu_percent.fetch_max(percent, Ordering::Relaxed);
            outcome
        })
    }
}
