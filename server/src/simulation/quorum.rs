//! A model of Raft's guarantees: one ordered log, with delays, lost replies and changes of leader.
//!
//! A change can commit after the controller that made it has been replaced.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::{mpsc, oneshot};
use futures::future::Fuse;
use futures::{FutureExt, StreamExt};
use stave_protocol::{BrokerEpoch, BrokerId};
use tokio::sync::watch;
use uuid::Uuid;

use super::executor::Process;
use super::plan::SESSION;
use super::{World, ms};
use crate::cluster::controller::{Answer, Controller, ControllerConfig, Request};
use crate::metadata::{BrokerStatus, Change, Format, Image};

type Call = (Request, oneshot::Sender<Answer>);

pub(super) struct Quorum {
    /// Every image there has been, by version.
    images: RefCell<Vec<Arc<Image>>>,
    pub(super) versions: watch::Sender<u64>,
    calls: RefCell<Option<mpsc::UnboundedSender<Call>>>,
}

impl Quorum {
    pub(super) fn new() -> Self {
        let images = RefCell::new(vec![Arc::default()]);
        Self { images, versions: watch::Sender::new(0), calls: RefCell::default() }
    }

    pub(super) fn image(&self, version: u64) -> Arc<Image> {
        self.images.borrow()[version as usize].clone()
    }

    pub(super) fn latest(&self) -> Arc<Image> {
        self.image(*self.versions.borrow())
    }
}

impl World {
    /// Sends a request once. A late request still arrives, after its sender has given up.
    pub(super) async fn ask(self: &Rc<Self>, sender: Process, request: Request) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.spawn(Process::Outside, async move |world| {
            if world.travel(sender, Process::Controller).await
                && let Some(calls) = &*world.quorum.calls.borrow()
            {
                _ = calls.unbounded_send((request, reply));
            }
        });
        let exchange = async {
            let answer = answer.await.ok()?;
            self.travel(Process::Controller, sender).await.then_some(answer)
        };
        self.executor.timeout(ms(200), exchange).await.flatten().unwrap_or(Answer::NotController)
    }

    pub(super) fn elect_controller(self: &Rc<Self>) {
        self.executor.kill(Process::Controller);
        self.spawn(Process::Controller, async |world| {
            loop {
                world.control().await;
            }
        });
    }

    /// Acts as the controller for one term, which ends when a change is not accepted.
    async fn control(self: &Rc<Self>) {
        let (sender, mut calls) = mpsc::unbounded();
        self.quorum.calls.replace(Some(sender));
        let settings = ControllerConfig {
            session_timeout: SESSION.fixed_timeout,
            commit_quorum: self.plan.commit_quorum,
            voters: 3,
            default_partitions: 1,
            cluster_defaults: Default::default(),
            unclean_leader_election: self.plan.unclean,
            election_grace: Some(ms(100)),
            leader_balance_interval: Some(ms(300)),
        };
        let image = Image::clone(&self.quorum.latest());
        let mut controller = Controller::new(image, Uuid::max(), settings, self.instant());
        controller.handle_voters_format(Format::NEWEST);
        let mut tick = self.sleep(controller.tick_interval());
        let mut commit = Fuse::terminated();
        loop {
            if let Some(change) = controller.poll_change() {
                commit = self.commit(change).fuse();
            }
            tokio::select! {
                biased;
                accepted = &mut commit => if accepted == Ok(true) { drop(controller.committed()) } else { return },
                () = &mut tick => {
                    controller.handle_gone(&self.refusals());
                    controller.tick(self.instant());
                    tick = self.sleep(controller.tick_interval());
                }
                Some((request, reply)) = calls.next() => controller.handle(reply, request, self.instant()),
            }
            while let Some((reply, answer)) = controller.poll_answer() {
                _ = reply.send(answer);
            }
        }
    }

    /// The brokers whose ports refuse the controller now. A machine with no power only stays silent.
    fn refusals(&self) -> Vec<(BrokerId, BrokerEpoch)> {
        let image = self.quorum.latest();
        let refusing = image.brokers.iter().filter(|(id, broker)| {
            broker.status != BrokerStatus::Fenced && self.nodes[id.0 as usize].refuses.get()
        });
        let gone = Vec::from_iter(refusing.map(|(&id, broker)| (id, broker.epoch)));
        self.count("refused connections", gone.len() as u64);
        gone
    }

    fn commit(self: &Rc<Self>, change: Change) -> oneshot::Receiver<bool> {
        let (reply, accepted) = oneshot::channel();
        self.spawn(Process::Outside, async move |world| {
            let slow = world.network.unreliable.get() && world.one_in(10);
            world.sleep_ms(if slow { 0..200 } else { 0..3 }).await;
            let old = world.quorum.latest();
            let mut new = Image::clone(&old);
            _ = reply.send(new.apply(&change));
            if new.version > old.version {
                world.compare(&old, &new);
                world.quorum.images.borrow_mut().push(Arc::new(new));
                world.quorum.versions.send_replace(old.version + 1);
                world.check_eligible_replicas();
                world.count_short_candidates(&world.quorum.latest());
            }
        });
        accepted
    }

    fn compare(&self, old: &Image, new: &Image) {
        for id in self.partitions() {
            let (Some((_, old)), Some((_, new))) = (old.partition(id), new.partition(id)) else {
                continue;
            };
            if old != new {
                self.note(format_args!("{id} is {new:?}"));
            }
            self.observe_move(old, new);
            let is_planned = old.planned.is_some() && old.state.leader != new.state.leader;
            self.count(
                "leaders changed after giving up slack",
                (is_planned && new.state.leader.is_some()).into(),
            );
            let (old, new) = (&old.state, &new.state);
            self.count("slack raised", (new.slack > old.slack).into());
            self.count("slack lowered", (new.slack < old.slack).into());
            self.count("slack raised to 2", (new.slack == 2 && old.slack < 2).into());
            let elected = new.leader.filter(|_| new.leader != old.leader);
            self.count("elections", elected.is_some().into());
            self.count("polls won", (elected.is_some() && new.slack > 0).into());
            let outsider = elected.is_some_and(|leader| !old.isr.contains(&leader));
            self.count("elections from outside the ISR", outsider.into());
            self.count("ISR shrinks", (new.isr.len() < old.isr.len()).into());
            self.count("ISR expansions", (new.isr.len() > old.isr.len()).into());
        }
    }
}

pub(super) async fn lose_controller(world: Rc<World>) -> bool {
    world.executor.kill(Process::Controller);
    world.outage_time().await;
    world.elect_controller();
    true
}
