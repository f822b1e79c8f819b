//! The machines of one run, and the processes on them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stave_protocol::{BrokerId, Problem};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep;
use tracing::Instrument;

use super::host::{Disk, SimulatedHost, Site, address};
use super::ledger::Ledger;
use super::network::Endpoint;
use crate::cluster::control::node::Node;
use crate::cluster::control::{Control, View, now};
use crate::cluster::controller::NodeClock;
use crate::cluster::raft::{Host, Quorum, Store};
use crate::config::Config;
use crate::metadata::Preset;
use crate::net::greeting;
use crate::seeds::Counts;

pub(super) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub(super) struct World {
    pub(super) site: Arc<Site>,
    /// Every disk is a directory in here.
    pub(super) root: TempDir,
    pub(super) machines: BTreeMap<BrokerId, Machine>,
    /// Whether the settings list bootstrap servers, and no voters.
    pub(super) lists_servers: bool,
    pub(super) preset: Preset,
    /// Who should vote, by what the operator has done.
    pub(super) voters: RefCell<BTreeSet<BrokerId>>,
    /// The current round trip plus the current flush time.
    pub(super) delay: Cell<Duration>,
    pub(super) ledger: RefCell<Ledger>,
    pub(super) counts: RefCell<Counts>,
}

pub(super) struct Machine {
    pub(super) is_broker: bool,
    pub(super) is_controller: bool,
    /// The nodes in its `controller.quorum.voters`, or in its bootstrap servers.
    pub(super) listed: RefCell<BTreeSet<BrokerId>>,
    pub(super) disk: RefCell<Option<Arc<Disk>>>,
    pub(super) process: RefCell<Option<Process>>,
    /// Why its last process stopped, if that was for good.
    pub(super) failure: RefCell<Option<Problem>>,
}

/// Dropping this kills the process.
pub(super) struct Process {
    control: Control,
    port: Port,
}

type Port = Rc<RefCell<mpsc::UnboundedReceiver<DuplexStream>>>;

impl Drop for Process {
    fn drop(&mut self) {
        self.port.borrow_mut().close();
    }
}

impl World {
    pub(super) fn draw(&self, range: Range<u64>) -> u64 {
        self.site.rng.lock().unwrap().u64(range)
    }

    pub(super) fn one_in(&self, chances: u64) -> bool {
        self.draw(0..chances) == 0
    }

    pub(super) fn pick<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.site.rng.lock().unwrap().choice(Vec::from_iter(items))
    }

    pub(super) async fn pause(&self, milliseconds: Range<u64>) {
        sleep(ms(self.draw(milliseconds))).await;
    }

    pub(super) fn record(&self, what: &'static str, detail: impl std::fmt::Debug) {
        tracing::info!("== {what}: {detail:?}");
        *self.counts.borrow_mut().entry(what).or_default() += 1;
    }

    pub(super) fn nodes(&self) -> Vec<BrokerId> {
        self.machines.keys().copied().collect()
    }

    pub(super) fn voters(&self) -> Vec<BrokerId> {
        self.voters.borrow().iter().copied().collect()
    }

    /// `None` while the node is stopped.
    pub(super) fn control(&self, node: BrokerId) -> Option<Control> {
        self.machines[&node].process.borrow().as_ref().map(|process| process.control.clone())
    }

    pub(super) fn view(&self, node: BrokerId) -> Option<View> {
        Some(self.control(node)?.views().borrow().clone())
    }

    /// A node that takes itself for the controller.
    pub(super) fn controller(&self) -> Option<BrokerId> {
        let leads =
            |&node: &BrokerId| self.view(node).is_some_and(|it| it.controller == Some(node));
        self.nodes().into_iter().find(leads)
    }

    pub(super) fn config(&self, node: BrokerId) -> Config {
        let machine = &self.machines[&node];
        let listed = machine.listed.borrow();
        let listed = listed.iter().map(|&id| (id, address(id)));
        let (servers, voters): (BTreeMap<_, _>, _) = listed.partition(|_| self.lists_servers);
        Config {
            node_id: node,
            is_broker: machine.is_broker,
            is_controller: machine.is_controller,
            voters,
            bootstrap_servers: servers.into_values().collect(),
            internal_advertised: self.site.advertised(node),
            shards: 1,
            ..Config::load(None, &[]).unwrap()
        }
    }

    /// The machine as a process finds it, for as long as the port stays open.
    pub(super) fn host(&self, node: BrokerId) -> (Arc<SimulatedHost>, Port) {
        self.site.network.faults.send_modify(|faults| _ = faults.powered_off.remove(&node));
        let (port, connections) = mpsc::unbounded_channel();
        let (site, disk) = (self.site.clone(), self.disk(node));
        let host = SimulatedHost { site, disk, endpoint: Endpoint { node, port } };
        (Arc::new(host), Rc::new(RefCell::new(connections)))
    }

    /// Starts the node, unless it runs.
    pub(super) fn start(self: &Rc<Self>, node: BrokerId) {
        if self.control(node).is_some() {
            return;
        }
        let ((host, port), (control, channels)) = (self.host(node), Control::channel());
        let endpoint = host.endpoint.clone();
        self.site.network.listen(endpoint.clone());
        channels.clock.send_replace(NodeClock::new(now(), host.date_ms()));
        control.recovered(Vec::new(), 1, BTreeMap::new());
        spawn_local(self.clone().audit(node, control.views()));
        self.machines[&node].process.replace(Some(Process { control, port: port.clone() }));

        let (world, config, host) = (self.clone(), self.config(node), host as Arc<dyn Host>);
        let span = tracing::info_span!("node", id = node.0);
        let store = span.in_scope(|| Store::open(&host)).unwrap();
        let run = async move {
            let process = Node {
                config: &config,
                preset: &world.preset,
                host,
                port: node.0 as u16,
                channels,
            };
            let accept = async |quorum| accept(&port, quorum).await;
            let outcome = process.run(store, accept, endpoint.port.closed()).await;
            if !endpoint.port.is_closed() {
                world.handle_exit(node, outcome);
            }
        };
        spawn_local(run.instrument(span));
    }

    /// Restarts a node that asks for it, as a service manager would, or else records its failure.
    fn handle_exit(self: &Rc<Self>, node: BrokerId, outcome: Result<(), Problem>) {
        self.kill(node);
        let Err(error) = outcome else { return };
        tracing::info!("stopped: {error}");
        if error.to_string().contains("start it again") {
            self.start(node);
        } else {
            self.machines[&node].failure.replace(Some(error));
        }
    }

    /// Checks each image that one process publishes.
    async fn audit(self: Rc<Self>, node: BrokerId, mut views: watch::Receiver<View>) {
        let disk = self.disk(node);
        while views.changed().await.is_ok() {
            let image = views.borrow_and_update().image.clone();
            let founding = disk.member_info.lock().unwrap().founding;
            self.ledger.borrow_mut().check(node, founding, &image);
        }
    }

    pub(super) fn kill(&self, node: BrokerId) {
        self.machines[&node].process.take();
    }

    pub(super) fn cut_power(&self, node: BrokerId) {
        self.site.network.faults.send_modify(|faults| _ = faults.powered_off.insert(node));
        self.kill(node);
    }

    /// Mends the network, and starts every node.
    pub(super) fn heal(self: &Rc<Self>) {
        self.site.network.faults.send_replace(Default::default());
        self.nodes().into_iter().for_each(|node| self.start(node));
    }
}

async fn accept(port: &Port, quorum: Arc<Quorum>) -> Infallible {
    let mut connections = JoinSet::new();
    while let Some(mut stream) =
        std::future::poll_fn(|task| port.borrow_mut().poll_recv(task)).await
    {
        while connections.try_join_next().is_some() {}
        let quorum = quorum.clone();
        let serve = async move {
            stream.read_exact(&mut [0; greeting::BYTES]).await?;
            quorum.serve(stream).await
        };
        connections.spawn(serve.in_current_span());
    }
    std::future::pending().await
}
