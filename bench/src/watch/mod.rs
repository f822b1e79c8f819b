//! Looks at the cluster while the load runs, and lets a fault happen meanwhile.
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
use history::History;
pub(crate) use history::Status;
use inquiry::Inquirer;
pub use sample::{ReplicaSample, Sample};
use stave_protocol::stages::Summary;
use stave_protocol::tags::POSITIONS_TAG;
use tally::Tally;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::client::PATIENCE;
use crate::run::Load;
use crate::{Acks, Error, FaultRecord, LocalCluster, Run};

const ROUND: Duration = Duration::from_millis(250);
const ROUND_IN_FAULT: Duration = Duration::from_millis(50);
/// An answer lists every partition, so a large topic is looked at less often.
const ROUND_PER_PARTITION_AND_BROKER: Duration = Duration::from_micros(100);
/// A broker that dies takes at most this much of its stages with it.
const TALLY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stopped load waits for the brokers' last stages.
const TALLY_GRACE: Duration = Duration::from_millis(500);

/// What was seen beside one load.
pub(crate) struct Watched {
    stages: Option<Summary>,
    smallest_isr: Option<usize>,
    fault: Option<FaultRecord>,
    replication: Vec<Sample>,
    warnings: Vec<String>,
}

impl Watched {
    /// Completes `run`, whose topic has `replicas` of each partition.
    pub(crate) fn add_to(self, run: &mut Run, replicas: usize) {
        let shrunk = self.smallest_isr.filter(|&isr| isr < replicas && run.acks == Acks::All);
        run.warnings.extend(shrunk.map(|isr| {
            format!("an ISR shrank to {isr} of {replicas} replicas, so some writes waited for fewer disks")
        }));
        let relayed =
            self.fault.as_ref().map(|fault| fault.kind).filter(|kind| kind.needs_relays());
        run.warnings.extend(relayed.map(|kind| {
            format!("for {kind} the brokers reach each other through relays, which add latency to the whole run")
        }));
        run.warnings.extend(self.warnings);
        run.stages = self.stages;
        run.smallest_isr = self.smallest_isr;
        run.fault = self.fault;
        run.replication = self.replication;
    }
}

/// Runs `producers`, and the workload's fault if `cluster` is the bench's own. Returns once they
/// have ended and the fault has healed, or soon after the load is stopped.
pub(crate) async fn beside<T>(
    load: &Load,
    cluster: Option<&RefCell<LocalCluster>>,
    producers: impl Future<Output = Result<T, Error>>,
) -> Result<(T, Watched), Error> {
    let watcher = Watcher::new(load);
    let measured = async {
        let outcome = tokio::select! {
            outcome = producers => outcome?,
            never = watcher.keep_tally() => match never {},
        };
        watcher.load_ended.send_replace(true);
        tokio::select! {
            () = watcher.tally.update() => {}
            () = async { load.stopped().await; sleep(TALLY_GRACE).await } => {}
        }
        Ok::<_, Error>((outcome, watcher.tally.summary().await))
    };
    let fault = async {
        let Some((fault, cluster)) = load.workload.fault.zip(cluster) else { return Ok(None) };
        let record = fault.inject(cluster, &watcher).await;
        if record.is_none() {
            watcher.warn(format!("{fault} did not happen: the load ended before it could strike"));
        }
        Ok(record)
    };
    let mut history = History::default();
    let ((outcome, stages), fault) = tokio::select! {
        biased;
        never = watcher.keep_history(&mut history) => match never {},
        both = async { tokio::try_join!(measured, fault) } => both?,
    };
    let (smallest_isr, replication) = history.finish();
    let warnings = watcher.warnings.take();
    Ok((outcome, Watched { stages, smallest_isr, fault, replication, warnings }))
}

/// What the tasks beside one load share.
pub(crate) struct Watcher<'a> {
    pub(crate) load: &'a Load,
    pub(crate) tally: Tally,
    /// Makes the rounds finer.
    pub(crate) in_fault: Cell<bool>,
    status: watch::Sender<Option<Status>>,
    load_ended: watch::Sender<bool>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Watcher<'a> {
    fn new(load: &'a Load) -> Self {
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

    async fn keep_tally(&self) -> Infallible {
        sleep(self.load.workload.warm_up.saturating_sub(self.load.elapsed())).await;
        loop {
            self.tally.update().await;
            sleep(TALLY_INTERVAL).await;
        }
    }

    /// Each round asks the brokers that owe no answer, and takes what arrives before the next.
    async fn keep_history(&self, history: &mut History) -> Infallible {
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
