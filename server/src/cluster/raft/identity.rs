//! Who this node is, which founding it belongs to, and where it finds the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use stave_protocol::{BrokerId, Problem};
use tokio::sync::{OnceCell, watch};
use uuid::Uuid;

use super::detours::Detours;
use super::{Host, RaftId, store};
use crate::config::{Config, QuorumTimeouts};
use crate::net::Address;

pub(crate) struct Identity {
    pub(super) id: RaftId,
    /// Random for each start of the process.
    pub(crate) incarnation: Uuid,
    /// Where other brokers reach the internal port.
    pub(crate) address: Address,
    /// The voters in `controller.quorum.voters`, or those that a broker
    /// [discovered](super::discovery) at its start.
    pub(super) voters: BTreeMap<BrokerId, Address>,
    /// `controller.quorum.bootstrap.servers`, unless `controller.quorum.voters` is set.
    pub(super) bootstrap_servers: Vec<Address>,
    pub(super) detours: watch::Sender<Detours>,
    /// The id for a cluster that this node helps to found.
    pub(super) given_cluster_id: Option<String>,
    /// Whether `process.roles` has `controller`, so that the node may become a voter.
    pub(super) is_controller: bool,
    pub(super) timeouts: QuorumTimeouts,
    pub(crate) host: Arc<dyn Host>,
    founding: OnceCell<Uuid>,
}

impl Identity {
    /// `port` is the internal listener's bound port, which replaces port 0 in any address.
    pub(crate) fn new(
        config: &Config,
        mut voters: BTreeMap<BrokerId, Address>,
        given_cluster_id: Option<String>,
        host: Arc<dyn Host>,
        port: u16,
    ) -> Self {
        let mut address = config.internal_advertised.clone();
        for any in voters.values_mut().chain([&mut address]).filter(|at| at.port == 0) {
            any.port = port;
        }
        let member_info = host.member_info();
        // What a broker has discovered may go out of date, so it holds only as long as a detour does.
        let discovered =
            voters.clone().into_iter().filter(|_| !config.bootstrap_servers.is_empty());
        Self {
            id: RaftId { node: config.node_id, directory: member_info.member },
            incarnation: host.random_id(),
            address,
            voters,
            bootstrap_servers: config.bootstrap_servers.clone(),
            detours: watch::Sender::new(discovered.collect()),
            given_cluster_id,
            is_controller: config.is_controller,
            timeouts: config.quorum_timeouts,
            founding: OnceCell::new_with(member_info.founding),
            host,
        }
    }

    /// The controller's id for this node's disk. It changes if the disk cannot be trusted.
    pub(crate) fn directory(&self) -> Uuid {
        self.id.directory
    }

    /// `None` until the node first hears from its cluster.
    pub(crate) fn founding(&self) -> Option<Uuid> {
        self.founding.get().copied()
    }

    /// Durably adopts `offered`, unless this node has a founding. Returns the node's founding.
    pub(super) async fn adopt_founding(&self, offered: Uuid) -> Result<Uuid, Problem> {
        let record = || async {
            let recorded =
                store::amend(&self.host, move |own| _ = own.founding.get_or_insert(offered));
            recorded.await.map_err(store::cannot_write)?;
            Ok(self.host.member_info().founding.unwrap_or(offered))
        };
        self.founding.get_or_try_init(record).await.copied()
    }

    /// The bootstrap servers with which this node may found a cluster. A broker has none.
    pub(super) fn founding_servers(&self) -> &[Address] {
        if self.is_controller { &self.bootstrap_servers } else { &[] }
    }

    /// A node's address in `controller.quorum.voters`.
    pub(super) fn listed(&self, node: BrokerId) -> Option<&Address> {
        self.voters.get(&node).filter(|_| self.bootstrap_servers.is_empty())
    }

    /// Where to dial a node. The settings and the [detours](super::detours) override the log, so that
    /// voters can move without a quorum.
    pub(super) fn locate(&self, node: BrokerId, recorded: &Address) -> Address {
        let detours = self.detours.borrow();
        self.listed(node).or(detours.get(&node)).unwrap_or(recorded).clone()
    }
}
