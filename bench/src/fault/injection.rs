//! The steps of each fault, from its start until every ISR is complete again.

use std::cell::RefCell;
use std::time::Duration;

use stave_client::Error;
use stave_client::producer::Acks;
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_protocol::{BrokerId, Offset};
use tokio::time::{sleep, timeout};

use super::{Fault, FaultEvent, FaultRecord, Schedule};
use crate::cluster::{LinkState, LocalCluster};
use crate::watch::{ReplicaSample, Sample, Status, Watcher};

const CUT_MIN: Duration = Duration::from_millis(400);
/// Two of these end within the session timeout that [`Fault::cluster`] gives the brokers.
const CUT_MAX: Duration = Duration::from_secs(2);

impl Fault {
    /// Strikes after its delay, or later once every ISR is whole, unless the load has ended by then.
    /// A stopped load leaves the cluster as it is, to be removed.
    pub(crate) async fn inject(
        self,
        cluster: &RefCell<LocalCluster>,
        watcher: &Watcher<'_>,
    ) -> Option<FaultRecord> {
        let workload = &watcher.load.workload;
        let schedule = Schedule::new(self, workload);
        let start = workload.warm_up + Duration::from_secs_f64(schedule.delay_s);
        // Choosing the broker takes a round of polling, so it is done before the wait.
        let chosen = watcher.until(|status| {
            self.victim(status).map(|broker| (broker, status.leaders.contains(&broker)))
        });
        let (broker, is_a_leader) = chosen.await?;
        if !watcher.load_outlasts(start.saturating_sub(watcher.load.elapsed())).await {
            return None;
        }
        if self == Self::PauseFollower && is_a_leader {
            watcher.warn(format!(
                "broker {broker} also leads a partition, which its pause stalls whatever the commit \
                 quorum; with --partitions 1 it is only a follower"
            ));
        }
        watcher.in_fault.set(true);
        let mut injection = Injection { cluster, watcher, broker, schedule, events: Vec::new() };
        watcher.load.unless_stopped(injection.run(self)).await;
        watcher.in_fault.set(false);
        let events = injection.events;
        (!events.is_empty()).then_some(FaultRecord {
            kind: self,
            broker,
            schedule: Some(schedule),
            events,
        })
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
    schedule: Schedule,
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
            Fault::PauseLeader | Fault::PauseFollower => self.pause().await?,
            Fault::SlowFollower => self.slow_down().await,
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
        self.watcher.totals.update().await;
        self.cluster.borrow_mut().kill(&[node])?;
        self.note(format!("broker {broker} is killed"));

        let elected = self.watcher.until(|status| status.first.leader.filter(|&new| new != broker));
        let successor = elected.await.ok_or_else(|| self.failure("is dead, and still leads"))?;
        self.note(format!("broker {successor} leads partition 0"));
        self.hold().await;

        self.cluster.borrow().restore_links();
        self.cluster.borrow_mut().restart(node, &[])?;
        self.note(format!("broker {broker} starts again"));
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), Error> {
        self.cluster.borrow_mut().pause(self.node())?;
        self.note(format!("broker {} is paused", self.broker));
        self.hold().await;
        self.cluster.borrow_mut().resume(self.node())?;
        self.note(format!("broker {} goes on", self.broker));
        Ok(())
    }

    async fn slow_down(&mut self) {
        let latency = Duration::from_secs_f64(self.schedule.latency_s.unwrap_or_default());
        self.cluster.borrow().delay_follower(self.node(), latency);
        self.note(format!("batches reach broker {} {latency:?} late", self.broker));
        self.hold().await;
        self.cluster.borrow().restore_links();
        self.note("the delay ends".into());
    }

    /// Waits for the fault's length, or until the load ends.
    async fn hold(&self) {
        self.watcher.load_outlasts(Duration::from_secs_f64(self.schedule.length_s)).await;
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
