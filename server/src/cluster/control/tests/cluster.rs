//! Control threads on loopback, each with a data directory, and no shards.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stave_protocol::{BrokerId, Problem};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

use crate::cluster::control::{Control, ControlThread, CreatedTopic, View, launch};
use crate::cluster::controller::new_topic;
use crate::cluster::raft::read_metadata;
use crate::config::{Config, SessionConfig};
use crate::data_dir::DataDir;
use crate::net::Address;

/// Only a failing test waits this long.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const SLOTS: i32 = 5;

/// A slot is a port and a data directory. Slots 1 to `voters` are the voters'.
pub(super) struct Cluster {
    voters: i32,
    session_timeout: Duration,
    /// Bound and not listening, so that a stopped node's port refuses callers and stays ours.
    ports: BTreeMap<i32, TcpSocket>,
    root: TempDir,
}

pub(super) struct Node {
    pub(super) control: Control,
    /// The connections for its one shard.
    pub(super) links: flume::Receiver<crate::net::Connection>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<ControlThread>,
}

impl Cluster {
    /// No session ends, however slow the machine.
    pub(super) fn new(voters: i32) -> Self {
        Self::with_sessions_of(2 * TIMEOUT, voters)
    }

    pub(super) fn with_short_sessions(voters: i32) -> Self {
        Self::with_sessions_of(Duration::from_millis(1500), voters)
    }

    fn with_sessions_of(session_timeout: Duration, voters: i32) -> Self {
        let reserve = |slot| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.set_reuseaddr(true).unwrap();
            (slot, socket)
        };
        Self {
            voters,
            session_timeout,
            ports: (1..=SLOTS).map(reserve).collect(),
            root: tempfile::tempdir().unwrap(),
        }
    }

    pub(super) fn address(&self, slot: i32) -> Address {
        Address {
            host: "127.0.0.1".to_owned(),
            port: self.ports[&slot].local_addr().unwrap().port(),
        }
    }

    pub(super) fn data(&self, slot: i32) -> PathBuf {
        self.root.path().join(slot.to_string())
    }

    pub(super) fn start(&self, node: i32) -> Node {
        self.start_in(node, node)
    }

    pub(super) fn start_in(&self, slot: i32, node: i32) -> Node {
        let started = self.start_unrecovered(slot, node);
        started.control.recovered(Vec::new(), 1, BTreeMap::new());
        started
    }

    pub(super) fn start_unrecovered(&self, slot: i32, node: i32) -> Node {
        launch_with(self.config(slot, node))
    }

    /// Starts a node whose settings are not the usual ones.
    pub(super) fn start_with(&self, node: i32, change: impl FnOnce(&mut Config)) -> Node {
        let mut config = self.config(node, node);
        change(&mut config);
        let started = launch_with(config);
        started.control.recovered(Vec::new(), 1, BTreeMap::new());
        started
    }

    fn config(&self, slot: i32, node: i32) -> Config {
        let overrides = [
            format!("log.dirs={}", self.data(slot).display()),
            "log.dirs.allow.tmpfs=true".to_owned(),
            "broker.heartbeat.interval.ms=100".to_owned(),
        ];
        let voters = (1..=self.voters).map(|voter| (BrokerId(voter), self.address(voter)));
        let loaded = Config::load(None, &overrides).unwrap();
        Config {
            node_id: BrokerId(node),
            is_controller: node <= self.voters,
            voters: voters.collect(),
            internal: self.address(slot),
            internal_advertised: self.address(if node <= self.voters { node } else { slot }),
            session: SessionConfig { fixed_timeout: Some(self.session_timeout), ..loaded.session },
            ..loaded
        }
    }

    /// Starts the voters, and waits until each sees all of them active.
    pub(super) async fn start_voters(&self) -> BTreeMap<i32, Node> {
        let nodes: BTreeMap<_, _> =
            (1..=self.voters).rev().map(|id| (id, self.start(id))).collect();
        for node in nodes.values() {
            node.until(|view| (1..=self.voters).all(|id| view.image.is_active(BrokerId(id)))).await;
        }
        nodes
    }
}

fn launch_with(config: Config) -> Node {
    let data_dir = Arc::new(DataDir::open(&config, read_metadata).unwrap());
    let listener = crate::node::port::bind(&config.internal).unwrap();
    let ((link, links), (stop, stopped)) = (flume::bounded(1), oneshot::channel());
    let stopped = async { drop(stopped.await) };
    let launched = launch(Arc::new(config), data_dir, listener, vec![link], stopped);
    let (control, thread) = launched.unwrap();
    Node { control, links, stop: Some(stop), thread: Some(thread) }
}

impl Node {
    /// The first view, from its own registration on, of which `holds` is true.
    pub(super) async fn until(&self, holds: impl Fn(&View) -> bool) -> View {
        let mut views = self.control.views();
        let wanted = views.wait_for(|view| view.epoch.is_some() && holds(view));
        let view = tokio::time::timeout(TIMEOUT, wanted).await.map(|view| view.unwrap().clone());
        view.unwrap_or_else(|_| panic!("stuck at {:?}", *self.control.views().borrow()))
    }

    pub(super) async fn create(&self, name: &str, partitions: i32, replicas: i16) -> CreatedTopic {
        let topics = vec![new_topic(name, partitions, replicas)];
        self.control.create_topics(topics, false, TIMEOUT).await.remove(0).unwrap()
    }

    /// Waits for the thread to end by itself.
    pub(super) async fn failure(mut self) -> Problem {
        let mut views = self.control.views();
        let ended = tokio::time::timeout(TIMEOUT, views.wait_for(|_| false)).await;
        assert!(ended.is_ok(), "the node runs on");
        self.thread.take().unwrap().join().unwrap().unwrap_err()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop.take();
        let outcome = self.thread.take().map(|thread| thread.join());
        assert!(
            std::thread::panicking() || matches!(outcome, None | Some(Ok(Ok(())))),
            "{outcome:?}"
        );
    }
}
