//! The steps of each fault, from its start until every ISR is complete again.

use std::cell::RefCell;
use std::time::Duration;

use stave_client::Error;
use stave_client::producer::Acks;
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_protocol::{BrokerId, Offset};
use tokio::time::{sleep, timeout};

use super::{Fault, FaultEvent, FaultRecord};
use crate::cluster::{LinkState, LocalCluster};
use crate::watch::{ReplicaSample, Sample, Status, Watcher};

const PAUSE: Duration = Duration::from_secs(1);
const DELAY: Duration = Duration::from_millis(50);
/// From the election of another leader until the old one starts again.
const DOWNTIME: Duration = Duration::from_secs(1);
const CUT_MIN: Duration = Duration::from_millis(400);
/// Two of these are well below the time after which a silent broker is fenced.
const CUT_MAX: Duration = Duration::from_secs(2);

impl Fault {
    /// Strikes a quarter of the way into the measured load, or later once every ISR is whole, unless
    /// the load has ended by then. A stopped load leaves the cluster as it is, to be removed.
    pub(crate) async fn inject(
        self,
        cluster: &RefCell<LocalCluster>,
        watcher: &Watcher<'_>,
    ) -> Option<FaultRecord> {
        let workload = &watcher.load.workload;
        let start = workload.warm_up + workload.duration / 4;
        // Choosing the broker takes a round of polling, so it is done before the wait.
        let broker = watcher.until(|status| self.victim(status)).await?;
        if !watcher.load_outlasts(start.saturating_sub(watcher.load.elapsed())).await {
            return None;
        }
        watcher.in_fault.set(true);
        let mut injection = Injection { cluster, watcher, broker, events: Vec::new() };
        watcher.load.unless_stopped(injection.run(self)).await;
        watcher.in_fault.set(false);
        let events = injection.events;
        (!events.is_empty()).then_some(FaultRecord { kind: self, broker, events })
    }

    fn victim(self, status: &Status) -> Option<BrokerId> {
        let leader = status.first.leader.filter(|_| status.is_whole)?;
        let follower = status.first.isr.iter().copied().rfind(|&broker| broker != leader);
        if self.takes_leader() { Some(leader) } else { follower }
    }
}

struct Injection<'a> {
    cluster: &'a RefCell<LocalCluster>,
    watcher: &'a Watcher<'a>,
    broker: BrokerId,
    events: Vec<FaultEvent>,
}

impl Injection<'_> {
    async fn run(&mut self, fault: Fault) -> Result<(), Error> {
        match fault {
            Fault::KillLeader => self.kill().await?,
            Fault::IsolateThenKillLeader => {
                self.isolate().await;
                self.kill().await?;
            }
            Fault::PauseFollower => self.pause().await?,
            Fault::SlowFollower => {
                self.slow_down(self.watcher.load.workload.duration * 2 / 3).await
            }
        }
        if self.watcher.until(|status| status.is_whole.then_some(())).await.is_some() {
            self.note("every ISR is whole".into());
        } else {
            let broker = self.broker;
            let late =
                format!("broker {broker} is not in every ISR {RETRY_TIMEOUT:?} after the load");
            self.note(late.clone());
            self.watcher.warn(late);
        }
        Ok(())
    }

    /// Cuts the leader's inbound links first, so that the followers get batches which the leader
    /// cannot acknowledge with acks=all, and which a retry repeats. Then it cuts the outbound
    /// links, so that the leader alone has what it acknowledges with acks=1.
    async fn isolate(&mut self) {
        let (broker, node) = (self.broker, self.node());
        self.cut(|other| (other, node));
        self.note(format!("broker {broker} hears no other"));
        self.hold_cut(|sample| {
            let ends = durable_ends(sample, |replica| replica.broker != broker);
            sample.high_watermark.zip(ends.min()).is_some_and(|(committed, end)| end > committed)
        })
        .await;

        self.cut(|other| (node, other));
        self.note(format!("broker {broker} is cut off"));
        // By now a producer that waits for the followers has stopped sending.
        let is_stalled = self.watcher.load.workload.acks == Acks::All;
        self.hold_cut(|sample| {
            let own = durable_ends(sample, |replica| replica.broker == broker).max();
            let others = durable_ends(sample, |replica| replica.broker != broker).max();
            is_stalled || own.zip(others).is_some_and(|(own, others)| own > others)
        })
        .await;
    }

    /// Waits longer where a slow machine or a thin load has kept the cut from having an effect.
    async fn hold_cut(&self, has_effect: impl Fn(&Sample) -> bool) {
        sleep(CUT_MIN).await;
        let effect = self.watcher.until(|status| has_effect(&status.first).then_some(()));
        _ = timeout(CUT_MAX - CUT_MIN, effect).await;
    }

    async fn kill(&mut self) -> Result<(), Error> {
        let (broker, node) = (self.broker, self.node());
        // A broker's stage timings are lost when it is killed, so they are collected first.
        self.watcher.stage_totals.update().await;
        self.cluster.borrow_mut().kill(&[node])?;
        self.note(format!("broker {broker} is killed"));

        let elected = self.watcher.until(|status| status.first.leader.filter(|&new| new != broker));
        let successor = elected.await.ok_or_else(|| self.failure("is dead, and still leads"))?;
        self.note(format!("broker {successor} leads partition 0"));
        self.watcher.load_outlasts(DOWNTIME).await;

        self.cluster.borrow().restore_links();
        self.cluster.borrow_mut().restart(node, &[])?;
        self.note(format!("broker {broker} starts again"));
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), Error> {
        self.cluster.borrow_mut().pause(self.node())?;
        self.note(format!("broker {} is paused", self.broker));
        sleep(PAUSE).await;
        self.cluster.borrow_mut().resume(self.node())?;
        self.note(format!("broker {} goes on", self.broker));
        Ok(())
    }

    async fn slow_down(&mut self, time: Duration) {
        self.cluster.borrow().delay_follower(self.node(), DELAY);
        self.note(format!("batches reach broker {} {DELAY:?} late", self.broker));
        self.watcher.load_outlasts(time).await;
        self.cluster.borrow().restore_links();
        self.note("the delay ends".into());
    }

    fn cut(&self, direction: impl Fn(usize) -> (usize, usize)) {
        let cluster = self.cluster.borrow();
        let others = (1..=cluster.site().brokers).filter(|&other| other != self.node());
        others.map(direction).for_each(|(from, to)| cluster.set_link(from, to, LinkState::Cut));
    }

    fn node(&self) -> usize {
        self.broker.0 as usize
    }

    fn note(&mut self, what: String) {
        self.events.push(FaultEvent { at_s: self.watcher.load.elapsed().as_secs_f64(), what });
    }

    fn failure(&self, what: &str) -> Error {
        self.cluster.borrow().failure(self.node(), what)
    }
}

fn durable_ends(
    sample: &Sample,
    wanted: impl FnMut(&&ReplicaSample) -> bool,
) -> impl Iterator<Item = Offset> {
    sample.replicas.iter().filter(wanted).map(|replica| replica.durable_end)
}
