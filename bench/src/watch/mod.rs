//! Looks at the cluster while the load runs.
//!
//! Everything is asked through Metadata requests on connections of its own. Stave adds tagged
//! fields to its answers and other brokers do not. A broker that is silent is only left out.

mod history;
mod inquiry;
mod sample;
mod tally;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use history::{History, Status};
use inquiry::Inquirer;
pub use sample::{ReplicaSample, Sample};
use stave_client::timeouts::PATIENCE;
use stave_protocol::tags::POSITIONS_TAG;
use tally::Tally;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::generator::Load;

const ROUND: Duration = Duration::from_millis(250);
const ROUND_IN_FAULT: Duration = Duration::from_millis(50);
/// An answer lists every partition, so a large topic is looked at less often.
const ROUND_PER_PARTITION_AND_BROKER: Duration = Duration::from_micros(100);
/// A broker that dies takes at most this much of its stages with it.
const TALLY_INTERVAL: Duration = Duration::from_secs(5);

/// What the tasks beside one load share.
pub(crate) struct Watcher<'a> {
    pub(crate) load: &'a Load,
    pub(crate) tally: Tally,
    /// Makes the rounds finer.
    pub(crate) in_fault: Cell<bool>,
    status: watch::Sender<Option<Status>>,
    pub(crate) load_ended: watch::Sender<bool>,
    pub(crate) warnings: RefCell<Vec<String>>,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(load: &'a Load) -> Self {
        Self {
            load,
            tally: Tally::new(Inquirer::of_each_broker(load)),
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

    /// The first thing that `find` sees in a round from now on. Gives up a while after the load,
    /// or as soon as that is stopped.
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
            () = async { self.end_of_load().await; sleep(PATIENCE).await } => None,
        }
    }

    async fn end_of_load(&self) {
        _ = self.load_ended.subscribe().wait_for(|&ended| ended).await;
    }

    pub(crate) async fn keep_tally(&self) -> Infallible {
        sleep(self.load.workload.warm_up.saturating_sub(self.load.elapsed())).await;
        loop {
            self.tally.update().await;
            sleep(TALLY_INTERVAL).await;
        }
    }

    /// Each round asks the brokers that owe no answer, and takes what arrives before the next.
    pub(crate) async fn keep_history(&self, history: &mut History) -> Infallible {
        let (mut idle, mut asked) = (Inquirer::of_each_broker(self.load), FuturesUnordered::new());
        let least =
            ROUND_PER_PARTITION_AND_BROKER * (self.load.topic.partitions * idle.len()) as u32;
        loop {
            let at = self.load.elapsed();
            let round = if self.in_fault.get() { ROUND_IN_FAULT } else { ROUND };
            let next_round = Instant::now() + round.max(least);
            asked.extend(idle.drain(..).map(|mut inquirer| async move {
                let answer = inquirer.ask(POSITIONS_TAG).await;
                (inquirer, answer)
            }));
            let mut answers = Vec::new();
            while let Ok(Some((inquirer, answer))) = timeout_at(next_round, asked.next()).await {
                answers.extend(answer);
                idle.push(inquirer);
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
