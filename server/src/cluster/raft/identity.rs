//! Who this node is, which founding it belongs to, and where it finds the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use stave_protocol::{BrokerId, Problem};
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::{Host, RaftId, store};
use crate::config::{Config, QuorumTimeouts};
use crate::net::Address;

pub(crate) struct Identity {
    pub(super) id: RaftId,
    /// Random for each start of the process.
    pub(crate) incarnation: Uuid,
    /// Where other brokers reach the internal port.
    pub(crate) address: Address,
    /// The voters in `controller.quorum.voters`.
    pub(super) voters: BTreeMap<BrokerId, Address>,
    /// A controller's `controller.quorum.bootstrap.servers`, if it has no `voters`.
    pub(super) bootstrap_servers: Vec<Address>,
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
        let servers = config.bootstrap_servers.iter().filter(|_| config.is_controller);
        Self {
            id: RaftId { node: config.node_id, directory: member_info.member },
            incarnation: host.random_id(),
            address,
            voters,
            bootstrap_servers: servers.cloned().collect(),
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

    /// A node's address. The settings override the log, so that a voter can move without a quorum.
    pub(super) fn locate<'a>(&'a self, node: BrokerId, recorded: &'a Address) -> &'a Address {
        self.voters.get(&node).unwrap_or(recorded)
    }
}
