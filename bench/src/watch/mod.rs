//! Looks at the cluster while the load runs.
//!
//! Everything is asked through Metadata requests on connections of its own. Stave adds tagged
//! fields to its answers and other brokers do not. A broker that is silent is only left out.

mod history;
mod lag;
mod poller;
mod sample;
mod totals;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use history::{History, Membership, Status};
pub(crate) use lag::{Position, ReplicaLag, brokers, positions};
use poller::Poller;
pub use sample::{ReplicaSample, Sample};
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_protocol::tags::POSITIONS_TAG;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
pub(crate) use totals::BrokerTotals;
use totals::Totals;

use crate::generator::Load;

const ROUND: Duration = Duration::from_millis(250);
const ROUND_IN_FAULT: Duration = Duration::from_millis(50);
/// An answer lists every partition, so a large topic is looked at less often.
const ROUND_PER_PARTITION_AND_BROKER: Duration = Duration::from_micros(100);
/// How often stage timings are collected, which bounds how much is lost when a broker dies.
const STAGES_INTERVAL: Duration = Duration::from_secs(5);

/// What the tasks beside one load share.
pub(crate) struct Watcher<'a> {
    pub(crate) load: &'a Load,
    pub(crate) totals: Totals,
    /// While this is set, the brokers are polled more often.
    pub(crate) in_fault: Cell<bool>,
    status: watch::Sender<Option<Status>>,
    pub(crate) load_ended: watch::Sender<bool>,
    pub(crate) warnings: RefCell<Vec<String>>,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(load: &'a Load) -> Self {
        Self {
            load,
            totals: Totals::new(Poller::of_each_broker(load)),
            in_fault: Cell::new(false),
            status: watch::Sender::new(None),
            load_ended: watch::Sender::new(false),
            warnings: RefCell::default(),
        }
    }

    pub(crate) fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Sleeps for `time` or to the end of the load, and says whether the load still runs.
    pub(crate) async fn load_outlasts(&self, time: Duration) -> bool {
        tokio::time::timeout(time, self.end_of_load()).await.is_err()
    }

    /// The first result of `find` in any later round. Gives up some time after the load has ended,
    /// or as soon as the load is stopped.
    pub(crate) async fn until<T>(&self, find: impl Fn(&Status) -> Option<T>) -> Option<T> {
        let mut rounds = self.status.subscribe();
        let found = async {
            loop {
                rounds.changed().await.ok()?;
                if let Some(found) = rounds.borrow().as_ref().and_then(&find) {
                    return Some(found);
                }
            }
        };
        tokio::select! {
            found = found => found,
            () = self.load.stopped() => None,
            () = async { self.end_of_load().await; sleep(RETRY_TIMEOUT).await } => None,
        }
    }

    async fn end_of_load(&self) {
        _ = self.load_ended.subscribe().wait_for(|&ended| ended).await;
    }

    pub(crate) async fn keep_totals(&self) -> Infallible {
        let warmed_up =
            Instant::now() + self.load.workload.warm_up.saturating_sub(self.load.elapsed());
        _ = timeout_at(warmed_up, self.totals.begin()).await;
        sleep_until(warmed_up).await;
        loop {
            self.totals.update().await;
            sleep(STAGES_INTERVAL).await;
        }
    }

    /// Each round polls the brokers that have no request pending, and records the answers that
    /// arrive before the next round.
    pub(crate) async fn keep_history(&self, history: &mut History) -> Infallible {
        let (mut idle, mut asked) = (Poller::of_each_broker(self.load), FuturesUnordered::new());
        let least =
            ROUND_PER_PARTITION_AND_BROKER * (self.load.topic.partitions * idle.len()) as u32;
        loop {
            let at = self.load.elapsed();
            let round = if self.in_fault.get() { ROUND_IN_FAULT } else { ROUND };
            let next_round = Instant::now() + round.max(least);
            asked.extend(idle.drain(..).map(|mut poller| async move {
                let answer = poller.ask(POSITIONS_TAG).await;
                (poller, answer)
            }));
            let mut answers = Vec::new();
            while let Ok(Some((poller, answer))) = timeout_at(next_round, asked.next()).await {
                answers.extend(answer);
                idle.push(poller);
            }
            let is_measured =
                at + round >= self.load.workload.warm_up && !*self.load_ended.borrow();
            if let Some(status) = history.record(at, is_measured, &answers) {
                self.status.send_replace(Some(status));
            }
            sleep_until(next_round).await;
        }
    }
}
