//! The metadata log: an openraft group with its storage, its transport and its membership.
//!
//! Every node is a member. Voters elect the controller and commit; the others are learners, to
//! which the leader pushes the same log. So each node learns of a change as soon as it commits.

mod admission;
mod discovery;
mod identity;
mod joining;
mod network;
mod operators;
mod peer;
mod service;
mod store;
mod succession;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ReadPolicy, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use stave_engine::BrokerId;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use uuid::Uuid;

pub(crate) use discovery::find_voters;
pub(crate) use identity::Identity;
use network::Network;
pub(crate) use operators::{MemberStatus, QuorumStatus};
use peer::Peer;
use store::StateMachine;
pub(crate) use store::{Store, read_metadata};
use wire::{Message, Reply};

use crate::StartError;
use crate::controller::{Answer, Request};
use crate::metadata::{Address, Change, Image};

/// A follower stands for election after the longer timeout plus a draw between the two.
const ELECTION_TIMEOUT_MIN_MS: u64 = 120;
const ELECTION_TIMEOUT_MAX_MS: u64 = 230;
const HEARTBEAT_INTERVAL_MS: u64 = 60;
pub(crate) const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 128;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const QUEUED_CALLS_MAX: usize = 1024;
const CONNECTIONS_TO_CONTROLLER_MAX: usize = 16;

/// A member of the group. A node that has lost its disk has forgotten its votes and its log, so it
/// must not pass for the member that it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RaftId {
    node: BrokerId,
    directory: Uuid,
}

impl fmt::Display for RaftId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.node, self.directory)
    }
}

openraft::declare_raft_types!(
    /// An entry's response says whether the image accepted its change.
    pub(crate) Types: D = Change, R = bool, NodeId = RaftId, Node = Address
);

/// A request for the controller on this node. To drop it is to answer `NotController`.
pub(crate) type Call = (Request, oneshot::Sender<Answer>);

/// One term's leader, which is the controller.
#[derive(Clone)]
pub(crate) struct Leader {
    pub(crate) id: BrokerId,
    term: u64,
    /// `None` when it is this node.
    route: Option<Route>,
}

/// Heartbeats have connections of their own, so that they never queue behind a slow commit.
#[derive(Clone)]
struct Route {
    heartbeats: Peer,
    requests: Peer,
}

impl Leader {
    pub(crate) fn is_local(&self) -> bool {
        self.route.is_none()
    }
}

/// This node's part in the group.
pub(crate) struct Quorum {
    raft: openraft::Raft<Types, StateMachine>,
    identity: Arc<Identity>,
    images: watch::Receiver<Arc<Image>>,
    leader: watch::Sender<Option<Leader>>,
    calls: mpsc::Sender<Call>,
    /// Raft allows one change of membership at a time.
    admitting: Mutex<()>,
}

impl Quorum {
    /// Starts Raft. The receiver gets the requests that are meant for the controller.
    pub(crate) async fn start(
        identity: Arc<Identity>,
        store: Store,
    ) -> Result<(Self, mpsc::Receiver<Call>), StartError> {
        let config = openraft::Config {
            election_timeout_min: ELECTION_TIMEOUT_MIN_MS,
            election_timeout_max: ELECTION_TIMEOUT_MAX_MS,
            heartbeat_interval: HEARTBEAT_INTERVAL_MS,
            enable_pre_vote: Some(true),
            // The commit index is not stored, so a restarted leader must find it by an election.
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
            max_in_snapshot_log_to_keep: ENTRIES_BETWEEN_SNAPSHOTS / 4,
            install_snapshot_timeout: network::SNAPSHOT_TIMEOUT.as_millis() as u64,
            backoff: "10ms 20ms ...500ms".to_owned(),
            ..Default::default()
        };
        let config = Arc::new(config.validate().expect("the Raft settings are valid"));
        let images = store.machine.images();
        let network = Network(identity.clone());
        let raft = openraft::Raft::new(identity.id, config, network, store.log, store.machine);
        let raft = raft.await.map_err(store::unusable)?;
        let (calls, receiver) = mpsc::channel(QUEUED_CALLS_MAX);
        let (leader, admitting) = (watch::Sender::new(None), Mutex::new(()));
        Ok((Self { raft, identity, images, leader, calls, admitting }, receiver))
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The committed metadata. After a restart it begins at the last snapshot.
    pub(crate) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.clone()
    }

    /// Changes with each election, also when the same node wins again.
    pub(crate) fn leaders(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    /// Keeps [`Self::leaders`] current. Returns only if Raft fails, which a disk error makes it do.
    pub(crate) async fn watch_raft(&self) -> StartError {
        let mut metrics = self.raft.server_metrics();
        loop {
            let latest = metrics.borrow_watched().clone();
            let term = latest.vote.leader_id.term;
            let leader = latest.current_leader.and_then(|id| {
                let recorded = latest.membership_config.get_node(&id)?;
                let peer = |connections| self.identity.peer(id.node, recorded, connections);
                let route = (id != self.identity.id).then(|| Route {
                    heartbeats: peer(2),
                    requests: peer(CONNECTIONS_TO_CONTROLLER_MAX),
                });
                Some(Leader { id: id.node, term, route })
            });
            let key = |leader: &Option<Leader>| leader.as_ref().map(|one| (one.id, one.term));
            if key(&leader) != key(&self.leader.borrow()) {
                if let Some(Leader { id, .. }) = leader {
                    tracing::info!("node {id} is the controller, in term {term}");
                }
                self.leader.send_replace(leader);
            }
            if metrics.changed().await.is_err() {
                let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
                let failure = failure.unwrap_or(openraft::errors::Fatal::Stopped);
                return StartError::new(
                    format!("the metadata log has stopped: {failure}"),
                    "check that the disk under log.dirs works and has room, then start again",
                );
            }
        }
    }

    /// The latest image that any node has committed, if this one can show that it leads.
    pub(crate) async fn latest(&self) -> Option<Arc<Image>> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
        Some(self.images.borrow().clone())
    }

    /// Whether the change committed and the image accepted it. After `false` it still may.
    pub(crate) async fn commit(&self, change: Change) -> bool {
        if change.records.is_empty() {
            return self.latest().await.is_some_and(|image| image.version == change.based_on);
        }
        self.raft.client_write(change).await.is_ok_and(|response| response.data)
    }

    /// Sends a request to the controller, once. Any failure reads as `NotController`.
    pub(crate) async fn ask(&self, request: Request) -> Answer {
        let mut leaders = self.leaders();
        let Some(leader) = leaders.borrow_and_update().clone() else {
            return Answer::NotController;
        };
        let peer = match (&leader.route, &request) {
            (None, _) => return self.ask_here(request).await,
            (Some(route), Request::Heartbeat { .. } | Request::ShutDown { .. }) => {
                &route.heartbeats
            }
            (Some(route), _) => &route.requests,
        };
        tokio::select! {
            reply = peer.call(Message::Controller(request), CALL_TIMEOUT) => match reply {
                Ok(Reply::Controller(answer)) => answer,
                _ => Answer::NotController,
            },
            _ = leaders.changed() => Answer::NotController,
        }
    }

    async fn ask_here(&self, request: Request) -> Answer {
        let (reply, answer) = oneshot::channel();
        // A call that finds no receiver is dropped, which answers it.
        let _ = self.calls.send((request, reply)).await;
        answer.await.unwrap_or(Answer::NotController)
    }

    /// Stops Raft, and waits for the log's last write.
    pub(crate) async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("the metadata log did not stop cleanly: {error}");
        }
    }
}

/// The error for a `node.id` that the process at `holder` has too.
pub(crate) fn duplicate_node(node: BrokerId, holder: &Address) -> StartError {
    StartError::new(
        format!("node.id={node} is in use by another broker, at {holder}"),
        "give each broker its own node.id and data directory, or stop the other one first",
    )
}
