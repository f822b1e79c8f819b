//! A machine with a disk and a clock, and the broker process that comes and goes on it.

mod host;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Fuse, RemoteHandle};
use stave_engine::{Disk, Engine, EngineConfig, MemoryDisk, Peer, Recovery, RecoveryError};
use stave_protocol::{BrokerEpoch, BrokerId, PartitionId, ShardId};
use tokio::sync::Notify;
use uuid::Uuid;

pub(super) use self::host::SimulatedHost;
use super::dates::Clocks;
use super::executor::Process;
use super::network::{self, Socket};
use super::plan::{GROUPS, LAG_MAX, SESSION, TICK, TRANSACTIONS};
use super::{SimulatedEngine, World, ms};
use crate::cluster::controller::{Answer, BrokerSession, Damage, LogEnd, Registration, Request};
use crate::coordinator::Coordinators;
use crate::coordinator::transactions::send_markers;
use crate::metadata::{Format, Image};
use crate::net::Address;
use crate::shard::updates::Updates;

#[derive(Default)]
pub(super) struct Node {
    pub(super) disk: RefCell<MemoryDisk>,
    pub(super) directory: Cell<Uuid>,
    /// The disk has silently lost recent writes, or files, at some time.
    pub(super) rolled_back: Cell<bool>,
    pub(super) stalled_until: Cell<Duration>,
    pub(super) clocks: Clocks,
    pub(super) is_on: Cell<bool>,
    /// The machine is up and the process is not, so connections are refused.
    pub(super) refuses: Cell<bool>,
    /// The running process, once it has recovered.
    pub(super) broker: RefCell<Option<Rc<Broker>>>,
}

pub(super) struct Broker {
    node: usize,
    pub(super) engines: Vec<SimulatedEngine>,
    /// One for each shard.
    pub(super) coordinators: Vec<Rc<Coordinators<MemoryDisk>>>,
    pub(super) epoch: Cell<Option<BrokerEpoch>>,
    /// Begins a controlled shutdown.
    pub(super) terminate: Notify,
    /// Set when the controlled shutdown is over, and the process would exit.
    pub(super) has_left: Cell<bool>,
}

impl Broker {
    pub(super) fn engine(&self, partition: PartitionId) -> &SimulatedEngine {
        &self.engines[usize::from(partition.shard(self.engines.len() as u16).0)]
    }

    pub(super) fn coordinators(&self, partition: PartitionId) -> &Rc<Coordinators<MemoryDisk>> {
        &self.coordinators[usize::from(partition.shard(self.engines.len() as u16).0)]
    }

    pub(super) fn process(&self) -> Process {
        Process::Broker(self.node)
    }

    fn id(&self) -> BrokerId {
        BrokerId(self.node as i32)
    }
}

impl World {
    pub(super) fn broker(&self, id: BrokerId) -> Option<Rc<Broker>> {
        self.nodes[id.0 as usize].broker.borrow().clone()
    }

    pub(super) fn uuid(&self) -> Uuid {
        Uuid::from_u128(self.rng.borrow_mut().u128(..))
    }

    /// The node must be off.
    pub(super) fn install_disk(self: &Rc<Self>, node: usize) {
        let world = Rc::downgrade(self);
        let delay = move || {
            let world = world.upgrade().unwrap();
            let stall = world.nodes[node].stalled_until.get().saturating_sub(world.now());
            let most_us = if world.one_in(50) { 30_000 } else { 1500 };
            world.sleep(stall + Duration::from_micros(world.draw(20..most_us))).boxed_local()
        };
        self.nodes[node].disk.replace(MemoryDisk::with_delay(delay));
        self.nodes[node].directory.set(self.uuid());
    }

    pub(super) fn start(self: &Rc<Self>, node: usize) {
        if !self.nodes[node].is_on.replace(true) {
            self.note(format_args!("{node} starts"));
            self.nodes[node].refuses.set(false);
            self.start_clock(node);
            self.spawn(Process::Broker(node), async move |world| world.run_broker(node).await);
        }
    }

    pub(super) fn stop(&self, node: usize, power_lost: bool) {
        self.note(format_args!("{node} stops, power lost: {power_lost}"));
        self.nodes[node].is_on.set(false);
        self.nodes[node].refuses.set(!power_lost);
        self.executor.kill(Process::Broker(node));
        for engine in self.nodes[node].broker.take().iter().flat_map(|broker| &broker.engines) {
            let counters = engine.counters();
            self.count("truncations", counters.truncations);
            self.count("restarts at the leader's first offset", counters.resets);
            self.count("repairs", counters.repairs);
            self.count("passes of compaction", counters.cleanings);
            self.count("periods with an unhealthy disk", counters.disk_unhealthy_periods);
        }
        let (disk, mut rng) = (self.nodes[node].disk.borrow(), self.rng.borrow_mut().fork());
        if power_lost {
            self.count("torn writes", disk.lose_power(&mut rng) as u64);
        } else {
            disk.crash(&mut rng);
        }
    }

    /// The process ends, and its supervisor starts another.
    fn exit_on_failed_flush(self: &Rc<Self>, node: usize) {
        self.count("failed flushes", 1);
        self.executor.pause(Process::Broker(node));
        self.spawn(Process::Outside, async move |world| {
            world.stop(node, false);
            world.sleep_ms(0..300).await;
            world.start(node);
        });
    }

    pub(super) async fn recover(
        &self,
        disk: &impl Disk,
        shards: u16,
    ) -> Result<Recovery, RecoveryError> {
        stave_engine::recover(disk, shards, self.plan.journal_bytes, self.draw(0..u64::MAX)).await
    }

    async fn run_broker(self: Rc<Self>, node: usize) {
        let disk = self.nodes[node].disk.borrow().clone();
        let shards = if self.one_in(5) { self.draw(1..4) as u16 } else { self.plan.shards };
        let mut recovery = match self.recover(&disk, shards).await {
            Ok(recovery) => recovery,
            Err(RecoveryError::Disk(_)) => return self.exit_on_failed_flush(node),
            Err(error) => panic!("{error}"),
        };
        self.count("recoveries that found damage", recovery.damage().is_some().into());
        let damage = recovery.damage().map_or(Damage::default(), |damage| Damage {
            shards: damage.shards.clone(),
            shards_then: damage.shards_then,
        });
        let registration = Registration {
            broker: BrokerId(node as i32),
            version: Format::NEWEST.0,
            incarnation: self.uuid(),
            directory: self.nodes[node].directory.get(),
            listeners: BTreeMap::new(),
            internal: Address { host: String::new(), port: node as u16 },
            shards,
            rack: None,
            cluster_defaults: Default::default(),
            damage,
            ends: LogEnd::all(&recovery),
        };
        let settings = self.settings(registration.broker);
        let engines = recovery.shards.drain(..).map(|recovered| {
            Rc::new(Engine::new(settings, recovered, disk.clone(), self.clock(node)))
        });
        let engines = Vec::from_iter(engines);
        let broker = Rc::new(Broker {
            node,
            coordinators: engines
                .iter()
                .map(|engine| Coordinators::new(engine, GROUPS, TRANSACTIONS))
                .collect(),
            engines,
            epoch: Cell::new(None),
            terminate: Notify::new(),
            has_left: Cell::new(false),
        });
        self.nodes[node].broker.replace(Some(broker.clone()));
        (0..shards).for_each(|shard| self.run_shard(&broker, ShardId(shard)));
        self.spawn(broker.process(), {
            let broker = broker.clone();
            async move |world| world.keep_session(&broker, registration).await
        });

        let mut recovery = Some(recovery);
        loop {
            self.sleep(TICK).await;
            broker.engines.iter().for_each(|engine| engine.tick());
            broker.coordinators.iter().for_each(|all| all.tick());
            if let Some(recovery) = recovery.take_if(|_| broker.epoch.get().is_some()) {
                let disk = disk.clone();
                self.spawn(broker.process(), async move |_| {
                    _ = recovery.forget_damage(&disk).await
                });
            }
        }
    }

    pub(super) fn settings(&self, broker: BrokerId) -> EngineConfig {
        EngineConfig {
            broker,
            cache_bytes: self.plan.cache_bytes,
            replica_lag_max: LAG_MAX,
            follower_reads: self.plan.follower_reads,
            retention_check_interval: ms(200),
            producer_id_expiration: Duration::from_secs(24 * 3600),
            scrub_interval: ms(1500),
            cleaner_enabled: true,
            cleaner_backoff: ms(150),
        }
    }

    /// Follows the metadata log, from some old image on, and keeps the broker registered.
    async fn keep_session(self: Rc<Self>, broker: &Broker, registration: Registration) {
        let (process, shards) = (broker.process(), registration.shards);
        let mut updates =
            Vec::from_iter((0..shards).map(|id| Updates::new(broker.id(), ShardId(id), shards)));
        let mut member = BrokerSession::new(registration, SESSION, self.instant());
        let next_image = async |known: u64| {
            let latest =
                *self.quorum.versions.subscribe().wait_for(|&latest| latest > known).await.unwrap();
            while !self.travel(Process::Controller, process).await {
                self.sleep(ms(50)).await;
            }
            let image = self.quorum.image(if self.one_in(3) {
                self.draw(known + 1..latest + 1)
            } else {
                latest
            });
            self.until_clock_is_ready(broker.node, &image).await;
            image
        };
        let mut following = Box::pin(next_image(0));
        let mut asking = Box::pin(Fuse::terminated());
        let mut reporting = Box::pin(Fuse::terminated());
        loop {
            if let Some(request) = member.poll_request(self.instant()) {
                asking.set(self.ask(process, request).fuse());
            }
            if let Some(request) = member.poll_report() {
                reporting.set(self.ask(process, request).fuse());
            }
            let is_current = member.is_current(self.instant());
            broker.engines.iter().for_each(|engine| engine.set_metadata_current(is_current));
            broker.has_left.set(member.has_left());
            if member.has_left() {
                return;
            }
            tokio::select! {
                biased;
                () = broker.terminate.notified() => member.leave(self.instant()),
                image = &mut following => {
                    member.handle_image(&image, self.instant()).expect("ids are unique");
                    broker.epoch.set(member.epoch());
                    if member.epoch().is_some() {
                        for (updates, engine) in updates.iter_mut().zip(&broker.engines) {
                            let reports = updates.apply(engine, &image, |topic| self.plan.log_config(topic));
                            // A replica that has answered a poll must help to commit nothing more.
                            assert!(reports.iter().all(|one| engine.is_idle(one.partition)), "it has kept its role");
                            member.handle_reports(reports);
                        }
                        self.note_commits();
                        self.update_coordinators(broker, &image);
                    }
                    following.set(next_image(image.version));
                }
                answer = &mut reporting => member.handle_report_answer(&answer, self.instant()),
                answer = &mut asking => member.handle_answer(answer, self.instant()).expect("ids are unique"),
                () = self.sleep(member.deadline().saturating_duration_since(self.instant())) => {}
            }
        }
    }

    fn update_coordinators(self: &Rc<Self>, broker: &Broker, image: &Arc<Image>) {
        let world = self.clone();
        let pause = async move |failed| world.sleep_ms(if failed { 20..60 } else { 0..2 }).await;
        for load in broker.coordinators.iter().flat_map(|all| all.update(image, pause.clone())) {
            self.executor.spawn(broker.process(), load);
        }
    }

    fn run_shard(self: &Rc<Self>, broker: &Rc<Broker>, shard: ShardId) {
        let host = SimulatedHost::new(self, broker, shard);
        self.spawn(broker.process(), async move |_| send_markers(&host).await);
        let parts = || (broker.clone(), broker.engines[usize::from(shard.0)].clone());
        let (owner, engine) = parts();
        self.spawn(broker.process(), async move |world| {
            engine.run().await;
            world.exit_on_failed_flush(owner.node);
        });
        let (owner, engine) = parts();
        self.spawn(broker.process(), async move |world| world.propose(&owner, &engine).await);
        let (owner, engine) = parts();
        self.spawn(broker.process(), async move |world| {
            let (mut leaders, mut tasks) =
                (BTreeSet::new(), BTreeMap::<_, RemoteHandle<()>>::new());
            loop {
                leaders = engine.leaders(&leaders).await;
                tasks.retain(|leader, _| leaders.contains(leader));
                let me = Peer { broker: owner.id(), epoch: owner.epoch.get().unwrap(), shard };
                for &leader in &leaders {
                    tasks.entry(leader).or_insert_with(|| {
                        let (task, handle) =
                            world.clone().follow(engine.clone(), me, leader).remote_handle();
                        world.executor.spawn(owner.process(), task);
                        handle
                    });
                }
            }
        });
    }

    async fn propose(self: Rc<Self>, broker: &Broker, engine: &SimulatedEngine) {
        loop {
            let proposals = engine.proposals().await;
            network::delay_isr_addition(&self, broker.process(), &proposals[0]).await;
            let epoch = broker.epoch.get().unwrap();
            let request = Request::alter_isr(broker.id(), epoch, proposals.clone());
            let outcomes = loop {
                match self.ask(broker.process(), request.clone()).await {
                    Answer::Isr(outcomes) => break outcomes,
                    _ => self.sleep(ms(25)).await,
                }
            };
            for (proposal, outcome) in proposals.iter().zip(outcomes) {
                engine.handle_isr_outcome(proposal, outcome);
            }
        }
    }

    async fn follow(self: Rc<Self>, engine: SimulatedEngine, me: Peer, leader: Peer) {
        let [here, there] = [me, leader].map(|peer| Process::Broker(peer.broker.0 as usize));
        loop {
            if self.travel(here, there).await && self.travel(there, here).await {
                let (near, far) = network::connection(here, there);
                self.accept(far, me, leader);
                self.carry(near, engine.follow(leader)).await;
            }
            self.sleep_ms(5..100).await;
        }
    }

    fn accept(self: &Rc<Self>, socket: Socket, follower: Peer, leader: Peer) {
        let Some(broker) = self.broker(leader.broker) else { return };
        self.spawn(broker.process(), async move |world| {
            // Two connections can be accepted out of order.
            world.sleep_ms(0..8).await;
            if broker.epoch.get() == Some(leader.epoch) {
                world
                    .carry(socket, broker.engines[usize::from(leader.shard.0)].lead(follower))
                    .await;
            }
        });
    }
}
