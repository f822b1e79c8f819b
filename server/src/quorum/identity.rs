//! Who this node is, which cluster it belongs to, and where it finds the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use stave_engine::BrokerId;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::RaftId;
use super::peer::Peer;
use crate::StartError;
use crate::config::Config;
use crate::metadata::Address;
use crate::security::tls::Tls;
use crate::startup::DataDir;

pub(crate) struct Identity {
    pub(super) id: RaftId,
    /// Random for each run of the process.
    pub(crate) incarnation: Uuid,
    /// Where other brokers reach the internal port.
    pub(crate) address: Address,
    pub(super) voters: BTreeMap<BrokerId, Address>,
    pub(super) tls: Option<Arc<Tls>>,
    pub(crate) data_dir: Arc<DataDir>,
    cluster: OnceCell<Uuid>,
}

impl Identity {
    /// `port` is the one that the internal listener really has, which stands in for port 0.
    pub(crate) fn new(
        config: &Config,
        mut voters: BTreeMap<BrokerId, Address>,
        data_dir: Arc<DataDir>,
        port: u16,
    ) -> Self {
        let mut address = config.internal_advertised.clone();
        for any in voters.values_mut().chain([&mut address]).filter(|at| at.port == 0) {
            any.port = port;
        }
        Self {
            id: RaftId { node: config.node_id, directory: data_dir.directory_id() },
            incarnation: Uuid::new_v4(),
            address,
            voters,
            tls: config.protection.internal.clone(),
            cluster: OnceCell::new_with(data_dir.cluster_id()),
            data_dir,
        }
    }

    pub(crate) fn cluster(&self) -> Option<Uuid> {
        self.cluster.get().copied()
    }

    /// Makes `offered` this node's cluster, durably, unless it has one. Returns the one it now has.
    pub(super) async fn adopt_cluster(&self, offered: Uuid) -> Result<Uuid, StartError> {
        let record = || async {
            let data_dir = self.data_dir.clone();
            let recording = tokio::task::spawn_blocking(move || data_dir.join_cluster(offered));
            recording.await.expect("recording the cluster id does not panic").map(|()| offered)
        };
        self.cluster.get_or_try_init(record).await.copied()
    }

    /// A voter is where the configuration says, so that it can be moved while there is no quorum.
    /// Any other node is where it last said.
    pub(super) fn locate<'a>(&'a self, node: BrokerId, recorded: &'a Address) -> &'a Address {
        self.voters.get(&node).unwrap_or(recorded)
    }

    pub(super) fn peer(self: &Arc<Self>, node: BrokerId, recorded: &Address, limit: usize) -> Peer {
        Peer::new(self.clone(), self.locate(node, recorded).clone(), limit)
    }
}
