//! The metadata log: an openraft group with its storage, its transport and its membership.
//!
//! Every node is a member. Voters elect the controller and commit; the others are learners (Kafka's
//! observers), to which the leader pushes the same log. A *founding* is one history of that log,
//! with a random id. A cluster gets its first when it forms, and a new one from `stave recover`.

mod admission;
mod calls;
mod detours;
mod discovery;
mod elections;
mod founding;
mod host;
mod identity;
mod joining;
mod network;
mod operators;
mod peer;
mod probing;
mod recovery;
mod restart;
mod schema;
mod service;
mod store;
mod timers;
mod voters;
mod watching;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use calls::Caller;
pub(crate) use calls::Calls;
pub(crate) use discovery::find_voters;
#[cfg(test)]
pub(crate) use host::Duplex;
pub(crate) use host::{Host, System, machine_date_ms};
pub(crate) use identity::Identity;
use network::Network;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::type_config::alias::LogIdOf;
use openraft::{ReadPolicy, SnapshotPolicy};
use openraft_rt::deterministic_rng::DeterministicRng;
use openraft_rt_tokio::TokioRuntime;
use peer::Peer;
pub(crate) use recovery::recover;
pub use recovery::{PartitionAtRisk, RecoveryAction, RecoveryPlan};
use restart::LogFloor;
use stave_protocol::{BrokerId, Problem};
use store::StateMachine;
pub(crate) use store::{Store, read_metadata};
use timers::Timers;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use uuid::Uuid;
use wire::{Envelope, Message, Reply};
pub(crate) use wire::{MemberStatus, QuorumStatus, Unchanged, VoterChange};

use super::controller::{Answer, Request};
use crate::config::QuorumTimeouts;
use crate::metadata::{Change, Image};
use crate::net::Address;

pub(crate) const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 128;
const RETRY_BACKOFF_MAX: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTIONS_TO_CONTROLLER_MAX: usize = 16;

/// A member of the group. A node whose disk is empty, or is an older copy, has forgotten votes and
/// entries, so it must not pass for the member that it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RaftId {
    node: BrokerId,
    directory: Uuid,
}

impl RaftId {
    /// A placeholder learner, which reserves a vote for the next member with this `node.id`.
    fn vacancy(node: BrokerId) -> Self {
        Self { node, directory: Uuid::nil() }
    }

    fn is_vacancy(&self) -> bool {
        self.directory.is_nil()
    }
}

impl fmt::Display for RaftId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.node, self.directory)
    }
}

/// openraft draws its random numbers from a seed, so that a simulated run replays exactly.
type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    /// An entry's response says whether the image accepted its change.
    pub(crate) Types: D = Change, R = bool, NodeId = RaftId, Node = Address, AsyncRuntime = Runtime
);

type Membership = openraft::Membership<RaftId, Address>;

/// The nodes that have a vote, or a vacancy.
fn voter_nodes(membership: &Membership) -> BTreeSet<BrokerId> {
    let vacancies = membership.learner_ids().filter(RaftId::is_vacancy);
    membership.voter_ids().chain(vacancies).map(|id| id.node).collect()
}

/// Why a node must stop being its current Raft member.
#[derive(Debug)]
pub(crate) enum StopReason {
    Failed(Problem),
    /// The node's files are an older copy.
    RolledBack,
    /// The cluster has lost entries that this node has applied.
    Diverged,
    /// The cluster has been recovered, and is now this founding.
    Recovered(Uuid),
}

impl From<Problem> for StopReason {
    fn from(error: Problem) -> Self {
        Self::Failed(error)
    }
}

impl StopReason {
    /// Changes a stopped node's files so that it can join again. Returns the reason, for the log.
    pub(crate) async fn prepare_rejoin(self, host: &Arc<dyn Host>) -> Result<&str, Problem> {
        match self {
            Self::Failed(error) => Err(error),
            Self::Diverged => {
                store::renew_member(host).await?;
                let founding = host.member_info().founding.expect("it has applied entries");
                store::begin_founding(host, founding, None).await?;
                Ok("the cluster has lost metadata that this node has, so it must copy theirs anew")
            }
            Self::RolledBack => {
                store::renew_member(host).await?;
                Ok("this node's files are an older copy, so it must join as a new member")
            }
            Self::Recovered(founding) => {
                store::begin_founding(host, founding, None).await?;
                Ok("the cluster has been recovered, so this node must copy its metadata anew")
            }
        }
    }
}

/// One term's leader, which is the controller.
#[derive(Clone)]
pub(crate) struct Leader {
    pub(crate) id: BrokerId,
    term: u64,
    /// `None` when the leader is this node.
    route: Option<Route>,
}

/// Heartbeats have connections of their own, so that they never queue behind a slow commit.
#[derive(Clone)]
struct Route {
    heartbeats: Peer,
    requests: Peer,
}

impl Leader {
    fn address(&self) -> Option<&Address> {
        self.route.as_ref().map(|route| route.requests.address())
    }

    pub(crate) fn is_local(&self) -> bool {
        self.route.is_none()
    }
}

/// This node's member of the Raft group.
pub(crate) struct Quorum {
    raft: openraft::Raft<Types, StateMachine>,
    identity: Arc<Identity>,
    network: Network,
    log: store::Reader,
    log_writer: Mutex<JoinHandle<()>>,
    flush_time: watch::Receiver<Duration>,
    images: watch::Receiver<Arc<Image>>,
    leader: watch::Sender<Option<Leader>>,
    controller: Caller,

    timers: std::sync::Mutex<Timers>,
    /// Wakes the timer task after an event that may bring a deadline forward.
    wake_timers: Notify,
    joined: watch::Sender<bool>,
    log_floor: watch::Sender<LogFloor>,
    /// Whether the leader's last AppendEntries conflicted with this node's log.
    is_refusing_log: AtomicBool,
    /// The leader's log contradicts what this node has applied.
    diverged: Notify,
    probed_peers: std::sync::Mutex<BTreeMap<BrokerId, Peer>>,
    /// One for each bootstrap server.
    servers: Vec<Peer>,
    /// Raft allows one change of membership at a time.
    changing_members: Mutex<()>,
}

impl Quorum {
    /// Starts Raft. The receiver gets the requests that are meant for the controller.
    pub(crate) async fn start(
        identity: Arc<Identity>,
        store: Store,
    ) -> Result<(Self, Calls), Problem> {
        let Store { log, machine, flush_time, writer } = store;
        let (images, reader) = (machine.images(), log.reader());
        let (config, network) = (raft_config(identity.timeouts), Network::new(identity.clone()));
        let raft = openraft::Raft::new(identity.id, config, network.clone(), log, machine);
        let seed = identity.incarnation.as_u64_pair().1;
        let raft = Runtime::scope(seed, raft).await.map_err(store::unusable)?;
        // Raft's metrics show nothing of the stored log until its task has answered once.
        raft.is_initialized().await.map_err(store::unusable)?;
        network.follow(raft.server_metrics());

        let metrics = raft.server_metrics().borrow_watched().clone();
        let (term, role) = (metrics.vote.leader_id.term, elections::role(&metrics));
        let timers = Timers::new(identity.timeouts, seed, term, role, Instant::now());
        let (controller, calls) = calls::queues();
        let quorum = Self {
            raft,
            servers: identity.server_peers(),
            identity,
            network,
            log: reader,
            log_writer: Mutex::new(writer),
            flush_time,
            images,
            leader: watch::Sender::new(None),
            controller,
            timers: timers.into(),
            wake_timers: Notify::new(),
            joined: watch::Sender::new(false),
            log_floor: watch::Sender::new(LogFloor::Unknown),
            is_refusing_log: AtomicBool::new(false),
            diverged: Notify::new(),
            probed_peers: std::sync::Mutex::default(),
            changing_members: Mutex::new(()),
        };
        Ok((quorum, calls))
    }

    /// Joins the group and takes part in it, until this member must stop.
    pub(crate) async fn run(&self) -> StopReason {
        tokio::select! {
            biased;
            error = self.until_failure() => error.into(),
            () = self.diverged.notified() => StopReason::Diverged,
            never = self.run_timers() => match never {},
            never = self.watch_leader() => match never {},
            Err(stop) = self.catch_up_after_restart() => stop,
            Err(stop) = self.stay_joined() => stop,
        }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The committed metadata. After a restart it begins at the last snapshot.
    pub(crate) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.clone()
    }

    /// The current leader. The value changes at each election, even if the same node wins again, and
    /// when the leader's address does.
    pub(crate) fn leaders(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    /// The nodes that vote, as this node's log has them.
    pub(crate) fn voter_nodes(&self) -> BTreeSet<BrokerId> {
        voter_nodes(self.raft.server_metrics().borrow_watched().membership_config.membership())
    }

    fn voters(&self) -> BTreeMap<RaftId, Address> {
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        members.voter_ids().filter_map(|id| Some((id, members.get_node(&id)?.clone()))).collect()
    }

    fn is_voter(&self) -> bool {
        self.voters().contains_key(&self.identity.id)
    }

    fn last_log(&self) -> Option<LogIdOf<Types>> {
        self.log.last_log()
    }

    fn applied(&self) -> Option<LogIdOf<Types>> {
        self.raft.metrics().borrow_watched().last_applied
    }

    /// Returns only if Raft fails, which a disk error makes it do.
    async fn until_failure(&self) -> Problem {
        let mut metrics = self.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
        let failure = failure.unwrap_or(openraft::errors::Fatal::Stopped);
        Problem::new(
            format!("the metadata log has stopped: {failure}"),
            "check that the disk under log.dirs works and has room, then start again",
        )
    }

    /// A linearizable read of the image, or `None` unless a majority confirms that this node leads.
    pub(crate) async fn latest(&self) -> Option<Arc<Image>> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
        Some(self.images.borrow().clone())
    }

    /// Whether the change committed and applied. After `false` it may still commit later.
    pub(crate) async fn commit(&self, change: Change) -> bool {
        if change.records.is_empty() {
            return self.latest().await.is_some_and(|image| image.version == change.based_on);
        }
        self.raft.client_write(change).await.is_ok_and(|response| response.data)
    }

    /// Sends a request to the controller, once. Any failure reads as `NotController`.
    pub(crate) async fn ask(&self, request: Request) -> Answer {
        match self.ask_leader(Message::Controller(request)).await {
            Some(Reply::Controller(answer)) => answer,
            _ => Answer::NotController,
        }
    }

    /// `None` if there is no controller, or it fails to answer, or another takes its place.
    async fn ask_leader(&self, message: Message) -> Option<Reply> {
        let mut leaders = self.leaders();
        let leader = leaders.borrow_and_update().clone()?;
        let Some(route) = leader.route else {
            return self.reply(Envelope { founding: self.identity.founding(), message }).await.ok();
        };
        let peer = match &message {
            Message::Controller(request) if request.is_heartbeat() => route.heartbeats,
            _ => route.requests,
        };
        tokio::select! {
            reply = peer.call(message, CALL_TIMEOUT) => reply.ok(),
            _ = leaders.changed() => None,
        }
    }

    /// Stops Raft, and waits for the log's last write.
    pub(crate) async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("the metadata log did not stop cleanly: {error}");
        }
        _ = (&mut *self.log_writer.lock().await).await;
    }
}

fn raft_config(timeouts: QuorumTimeouts) -> Arc<openraft::Config> {
    let call_ms = timeouts.call().as_millis() as u64;
    let backoff_ms = timeouts.retry_backoff.as_millis().max(1);
    let backoff_max_ms = RETRY_BACKOFF_MAX.as_millis().max(2 * backoff_ms);
    let config = openraft::Config {
        // `Timers` schedules heartbeats and elections. These three values now set only how long
        // openraft waits for a reply, and it requires them to be in ascending order.
        enable_tick: false,
        heartbeat_interval: call_ms,
        election_timeout_min: call_ms + 1,
        election_timeout_max: call_ms + 2,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must find it by an election.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
        max_in_snapshot_log_to_keep: ENTRIES_BETWEEN_SNAPSHOTS / 4,
        install_snapshot_timeout: network::SNAPSHOT_TIMEOUT.as_millis() as u64,
        backoff: format!("{backoff_ms}ms {}ms ...{backoff_max_ms}ms", 2 * backoff_ms),
        ..Default::default()
    };
    Arc::new(config.validate().expect("the Raft settings are valid"))
}

/// The setting by which a node with these bootstrap servers, or with none, finds the quorum.
fn quorum_setting(bootstrap_servers: &[Address]) -> &'static str {
    match bootstrap_servers {
        [] => "controller.quorum.voters",
        _ => "controller.quorum.bootstrap.servers",
    }
}

/// The error for a `node.id` that the process at `holder` has too.
pub(crate) fn duplicate_node(node: BrokerId, holder: &Address) -> Problem {
    Problem::new(
        format!("node.id={node} is in use by another broker, at {holder}"),
        "give each broker its own node.id and data directory, or stop the other one first",
    )
}
