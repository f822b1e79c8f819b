//! Broker 1 with two real shards, in a cluster that exists only as metadata.
//!
//! Broker 2 is active but never follows, and broker 3 is fenced. Each topic has four partitions:
//! `own` is here alone, `slow` is led here with broker 2 in its ISR, `away` is led by broker 2, and
//! `offline` has no leader. A thread plays the controller, as simply as it can.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::FutureExt;
use kafka_protocol::ResponseError as Code;
use stave_engine::{
    BrokerInfo, DirectDisk, Engine, MetadataUpdate, Moment, PartitionState, Recovered, Reserve,
};
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardId, TopicId};
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

use super::client::Client;
use crate::admission::memory::ShardMemory;
use crate::cluster::control::{
    self, ApiError, Command, Control, CreatedTopic, NewTopic, TopicRef, View,
};
use crate::cluster::controller::{Admin, Answer, Controller, Request};
use crate::config::Config;
use crate::coordinator::transactions;
use crate::metadata::{BrokerStatus, Image, Partition, Topic};
use crate::net::Address;
use crate::shard::{self, BrokerShared, Mailboxes, Shard};
use crate::{kafka, metadata, net};

/// The leader epoch of every partition.
pub(super) const EPOCH: i32 = 5;
const HERE: BrokerId = BrokerId(1);
const SHARDS: u16 = 2;
const LISTENER: &str = "INSIDE";

pub(super) fn topic_id(name: &str) -> TopicId {
    TopicId(Uuid::from_u128(crc32c::crc32c(name.as_bytes()).into()))
}

pub(super) struct Broker {
    address: SocketAddr,
    mailboxes: Mailboxes,
    views: watch::Sender<View>,
    /// Each shard runs until its sender is dropped.
    shards: Vec<(flume::Sender<()>, JoinHandle<()>)>,
    _directory: TempDir,
}

impl Broker {
    pub(super) fn start() -> Self {
        Self::start_with(&[])
    }

    pub(super) fn start_with(settings: &[&str]) -> Self {
        let broker = Self::launch(settings);
        broker.register();
        broker
    }

    pub(super) fn start_with_client() -> (Self, Client) {
        let broker = Self::start();
        let client = broker.client();
        (broker, client)
    }

    pub(super) fn start_unregistered() -> Self {
        Self::launch(&[])
    }

    /// Not registered yet.
    pub(super) fn launch(settings: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let log_dirs = vec![directory.path().to_owned()];
        // The shards' clocks stand still.
        let settings = ["group.initial.rebalance.delay.ms=0"].iter().chain(settings);
        let config = Config::load(None, &Vec::from_iter(settings.map(|&one| one.into()))).unwrap();
        let config = Arc::new(Config { log_dirs, shards: SHARDS, ..config });
        let recovery = async { stave_engine::recover(&disk(&config), SHARDS, 1 << 20, 1).await };
        let recovered = net::block_on(recovery).unwrap().shards;

        let (control, ends) = Control::channel();
        let views = ends.views.clone();
        thread::spawn(move || play_controller(ends.commands, &ends.views));
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, mut socket) = (socket.local_addr().unwrap(), Some(socket));
        let (mailboxes, inboxes) = shard::mailboxes(SHARDS);
        let shared = BrokerShared::new(&config);
        let shards = (0..).zip(recovered).zip(inboxes).map(|((id, recovered), inbox)| {
            let (config, control, mailboxes) = (config.clone(), control.clone(), mailboxes.clone());
            let (socket, (stop, stopped)) = (socket.take(), flume::bounded(0));
            let shared = shared.clone();
            let run = async move || {
                let engine = engine(&config, recovered);
                let shard =
                    Shard::new(ShardId(id), config, engine.clone(), control, mailboxes, shared);
                let accept =
                    |socket| net::spawn(kafka::accept(shard.clone(), LISTENER.into(), socket));
                let _tasks = (socket.map(accept), net::spawn(shard.clone().serve(inbox)));
                let sender = shard.clone();
                let _markers = net::spawn(async move { transactions::send_markers(&sender).await });
                let _views = net::spawn(follow_views(shard));
                futures::select! {
                    error = engine.run().fuse() => panic!("{error}"),
                    _ = stopped.recv_async().fuse() => {}
                }
            };
            (stop, thread::spawn(|| net::block_on(run())))
        });
        let shards = shards.collect();
        Self { address, mailboxes, views, shards, _directory: directory }
    }

    pub(super) fn register(&self) {
        let image = Image { acls: self.image().acls.clone(), ..image() };
        let view = View {
            image: image.into(),
            epoch: Some(BrokerEpoch(1)),
            controller: None,
            is_current: true,
        };
        self.views.send_replace(view);
    }

    pub(super) fn image(&self) -> Arc<Image> {
        self.views.borrow().image.clone()
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut Image)) {
        self.views.send_modify(|view| edit(Arc::make_mut(&mut view.image)));
    }

    /// Waits until every shard has applied the latest metadata.
    pub(super) fn settle(&self) {
        for id in 0..SHARDS {
            let ask = || self.mailboxes.ask(ShardId(id), |shard| shard.view.borrow().image.clone());
            while !Arc::ptr_eq(&futures::executor::block_on(ask()).unwrap(), &self.image()) {}
        }
    }

    /// Has this broker lead both internal topics, alone.
    pub(super) fn coordinate(&self) {
        self.views.send_modify(|view| {
            for name in crate::metadata::INTERNAL_TOPICS {
                add_topic(Arc::make_mut(&mut view.image), name, Some(1), &[1]);
            }
        });
    }

    /// Creates the topic `name`, or moves it, so that the first of `replicas` leads it.
    pub(super) fn lead(&self, name: &str, replicas: &[i32]) {
        self.views.send_modify(|view| {
            let image = Arc::make_mut(&mut view.image);
            add_topic(image, name, Some(replicas[0]), replicas);
            image.version += 1;
            let topic = Arc::make_mut(image.topics.get_mut(&topic_id(name)).unwrap());
            for Partition { state, .. } in topic.partitions.iter_mut() {
                state.leader_epoch.0 += image.version as i32;
                state.partition_epoch.0 += image.version as i32;
            }
        });
    }

    /// What `take` gives for each shard's memory, such as reservations.
    pub(super) fn take_memory<T: Send + 'static>(&self, take: fn(&ShardMemory) -> T) -> Vec<T> {
        let on = |id| self.mailboxes.ask(ShardId(id), move |shard| take(&shard.memory));
        futures::executor::block_on(futures::future::try_join_all((0..SHARDS).map(on))).unwrap()
    }

    pub(super) fn client(&self) -> Client {
        Client::connect(self.address)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        for (stop, thread) in self.shards.drain(..) {
            drop(stop);
            assert!(thread.join().is_ok() || thread::panicking());
        }
    }
}

fn disk(config: &Config) -> DirectDisk {
    let reserve = Reserve::open(&config.log_dirs[0], 0).unwrap();
    DirectDisk::new(config.log_dirs[0].clone(), reserve.into(), 16)
}

fn engine(config: &Config, recovered: Recovered) -> Rc<Engine<DirectDisk>> {
    let clock = || Moment::agreed(Duration::ZERO, 1000);
    Rc::new(Engine::new(config.engine_config(), recovered, disk(config), clock))
}

async fn follow_views(shard: Rc<Shard>) {
    let mut views = shard.control.views();
    while views.changed().await.is_ok() {
        let view = views.borrow_and_update().clone();
        let mut update = MetadataUpdate::default();
        for (&id, broker) in &view.image.brokers {
            let eligible = view.image.is_active(id);
            update.members.insert(id, BrokerInfo { epoch: broker.epoch, eligible, shards: SHARDS });
        }
        for topic in view.image.topics.values() {
            for (index, Partition { state, .. }) in (0..).zip(topic.partitions.iter()) {
                let id = PartitionId { topic: topic.id, index };
                if id.shard(SHARDS) == shard.id && state.replicas.contains(&HERE) {
                    let defaults = shard.config.topic_defaults.overlaid(&view.image, HERE);
                    let config = defaults.log_config(topic);
                    update.assigned.push((id, state.clone(), config));
                }
            }
        }
        shard.engine.update(update);
        shard.update_coordinators(&view.image);
        shard.view.replace(view);
    }
}

fn image() -> Image {
    let mut image = Image::default();
    for (id, status) in
        (1..).zip([BrokerStatus::Active, BrokerStatus::Active, BrokerStatus::Fenced])
    {
        let address = |host: &str| Address { host: format!("{host}{id}"), port: 9092 };
        let broker = metadata::Broker {
            epoch: BrokerEpoch(1),
            status,
            listeners: [("A".into(), address("other")), (LISTENER.into(), address("host"))].into(),
            internal: address("internal"),
            shards: SHARDS,
            rack: Some("rack".into()),
            cluster_defaults: Default::default(),
            version: 1,
            incarnation: Uuid::nil(),
            directory: Uuid::nil(),
        };
        image.brokers.insert(BrokerId(id), broker);
    }
    add_topic(&mut image, "own", Some(1), &[1]);
    add_topic(&mut image, "slow", Some(1), &[1, 2]);
    add_topic(&mut image, "away", Some(2), &[2]);
    add_topic(&mut image, "offline", None, &[3]);
    image
}

fn add_topic(image: &mut Image, name: &str, leader: Option<i32>, replicas: &[i32]) {
    let replicas: Vec<_> = replicas.iter().copied().map(BrokerId).collect();
    let state = PartitionState {
        isr: replicas.clone(),
        replicas,
        leader: leader.map(BrokerId),
        leader_epoch: LeaderEpoch(EPOCH),
        ..PartitionState::default()
    };
    let topic = Topic {
        id: topic_id(name),
        name: name.into(),
        settings: Default::default(),
        min_insync_replicas: 1,
        commit_quorum: Default::default(),
        partitions: vec![Partition::new(state); 4].into_iter().collect(),
    };
    image.topic_ids.insert(topic.name.clone(), topic.id);
    image.topics.insert(topic.id, topic.into());
}

/// Creates any topic with no slash in its name, and only says that it deletes `own`.
fn play_controller(mut commands: mpsc::Receiver<Command>, views: &watch::Sender<View>) {
    let create = |NewTopic { name, .. }| {
        if name.contains('/') {
            return Err(ApiError::new(Code::InvalidTopicException, "a slash"));
        }
        views.send_modify(|view| add_topic(Arc::make_mut(&mut view.image), &name, Some(2), &[2]));
        Ok(CreatedTopic { id: topic_id(&name), partitions: 4, replication_factor: 1 })
    };
    let own = [TopicRef::Name("own".into()), TopicRef::Id(topic_id("own"))];
    let delete = |topic| {
        let unknown = ApiError::new(Code::UnknownTopicOrPartition, "not own");
        own.contains(&topic).then(|| (topic_id("own"), "own".into())).ok_or(unknown)
    };
    let mut producer_ids = 0..;
    while let Some(command) = commands.blocking_recv() {
        match command {
            Command::CreateTopics { topics, reply, .. } => {
                reply.send(topics.into_iter().map(create).collect()).unwrap();
            }
            Command::DeleteTopics { topics, reply, .. } => {
                reply.send(topics.into_iter().map(delete).collect()).unwrap();
            }
            Command::Admin { change, reply, .. } => reply.send(administer(change, views)).unwrap(),
            Command::QuorumStatus { reply, .. } => {
                reply.send(Err(ApiError::new(Code::RequestTimedOut, "no Raft"))).unwrap();
            }
            Command::ChangeVoters { change, reply, .. } => {
                let message = format!("no Raft for {change:?}");
                reply.send(Err(ApiError::new(Code::RequestTimedOut, message))).unwrap();
            }
            Command::CatchUp { reply, .. } => reply.send(None).unwrap(),
            Command::ProducerId { reply } => reply.send(Ok(producer_ids.next().unwrap())).unwrap(),
            Command::AlterIsr { .. } => unreachable!("nothing sends the shards' proposals"),
        }
    }
}

/// Leaves an operator's change to a real controller.
fn administer(change: Admin, views: &watch::Sender<View>) -> Vec<Result<(), ApiError>> {
    let settings = control::controller_settings(&Config::load(None, &[]).unwrap());
    let (mut image, now) = (Image::clone(&views.borrow().image), Instant::now());
    let mut controller = Controller::new(image.clone(), image.first_founding, settings, now);
    controller.handle((), Request::Admin { request: Uuid::new_v4(), change }, now);
    assert!(image.apply(&controller.poll_change().unwrap()));
    controller.committed();
    views.send_modify(|view| view.image = image.into());
    match controller.poll_answer() {
        Some(((), Answer::Administered { results, .. })) => results,
        other => panic!("{other:?}"),
    }
}
