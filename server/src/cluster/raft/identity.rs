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
    /// Random for each run of the process.
    pub(crate) incarnation: Uuid,
    /// Where other brokers reach the internal port.
    pub(crate) address: Address,
    /// As the settings list them.
    pub(super) voters: BTreeMap<BrokerId, Address>,
    /// Whether it has the controller's role, and so may be given a vote.
    pub(super) is_controller: bool,
    pub(super) timeouts: QuorumTimeouts,
    pub(crate) host: Arc<dyn Host>,
    founding: OnceCell<Uuid>,
}

impl Identity {
    /// `port` is the one that the internal listener really has, which stands in for port 0.
    pub(crate) fn new(
        config: &Config,
        mut voters: BTreeMap<BrokerId, Address>,
        host: Arc<dyn Host>,
        port: u16,
    ) -> Self {
        let mut address = config.internal_advertised.clone();
        for any in voters.values_mut().chain([&mut address]).filter(|at| at.port == 0) {
            any.port = port;
        }
        let affiliation = host.affiliation();
        Self {
            id: RaftId { node: config.node_id, directory: affiliation.member },
            incarnation: host.random_id(),
            address,
            voters,
            is_controller: config.is_controller,
            timeouts: config.quorum_timeouts,
            founding: OnceCell::new_with(affiliation.founding),
            host,
        }
    }

    /// What the controller knows this node's disk by. It changes when the disk cannot be trusted.
    pub(crate) fn directory(&self) -> Uuid {
        self.id.directory
    }

    /// A cluster's first founding also gives it its cluster id.
    pub(crate) fn founding(&self) -> Option<Uuid> {
        self.founding.get().copied()
    }

    /// Makes `offered` this node's founding, durably, unless it has one. Returns the one it now has.
    pub(super) async fn adopt_founding(&self, offered: Uuid) -> Result<Uuid, Problem> {
        let record = || async {
            let recorded =
                store::amend(&self.host, move |own| _ = own.founding.get_or_insert(offered));
            recorded.await.map_err(store::cannot_write)?;
            Ok(self.host.affiliation().founding.unwrap_or(offered))
        };
        self.founding.get_or_try_init(record).await.copied()
    }

    /// A listed voter is where the settings say, so that it can be moved while there is no quorum.
    /// Any other node is where it last said.
    pub(super) fn locate<'a>(&'a self, node: BrokerId, recorded: &'a Address) -> &'a Address {
        self.voters.get(&node).unwrap_or(recorded)
    }
}
