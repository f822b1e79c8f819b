//! Raft's outgoing calls.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::metrics::RaftServerMetrics;
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, VoteOf, WatchReceiverOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::peer::{Peer, wrong_reply};
use super::wire::{Message, Reply, Rpc};
use super::{Identity, RaftId, Types};
use crate::metadata::{Format, Image, InFormat};
use crate::net::Address;

pub(super) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

/// What all of a node's [`Client`]s share.
#[derive(Clone)]
pub(super) struct Network {
    identity: Arc<Identity>,
    /// openraft's view of the membership, set once it has started.
    members: Arc<OnceLock<WatchReceiverOf<Types, RaftServerMetrics<Types>>>>,
    acknowledged: Arc<Mutex<Acknowledged>>,
}

/// The last entry that each member has acknowledged to this node, while it has led under one vote.
#[derive(Default)]
struct Acknowledged {
    vote: Option<VoteOf<Types>>,
    entries: BTreeMap<RaftId, Option<LogIdOf<Types>>>,
    /// The members that have since denied having that entry.
    rolled_back: BTreeSet<RaftId>,
}

impl Network {
    pub(super) fn new(identity: Arc<Identity>) -> Self {
        Self { identity, members: Arc::default(), acknowledged: Arc::default() }
    }

    pub(super) fn follow(&self, members: WatchReceiverOf<Types, RaftServerMetrics<Types>>) {
        _ = self.members.set(members);
    }

    /// The last entry that `member` has acknowledged under `vote`.
    pub(super) fn acknowledged(
        &self,
        vote: VoteOf<Types>,
        member: RaftId,
    ) -> Option<LogIdOf<Types>> {
        let acknowledged = self.lock();
        let last = *acknowledged.entries.get(&member)?;
        last.filter(|_| acknowledged.vote == Some(vote))
    }

    fn acknowledge(&self, vote: VoteOf<Types>, member: RaftId, last: Option<LogIdOf<Types>>) {
        let mut acknowledged = self.lock();
        if acknowledged.vote.is_none_or(|old| old.leader_id < vote.leader_id) {
            *acknowledged = Acknowledged { vote: Some(vote), ..Acknowledged::default() };
        }
        if acknowledged.vote == Some(vote) {
            let entry = acknowledged.entries.entry(member).or_default();
            *entry = last.max(*entry);
        }
    }

    /// The error for a member that denies having an entry that it has acknowledged.
    fn rolled_back(&self, member: RaftId) -> io::Error {
        let cause = format!("node {} has lost metadata that it had acknowledged", member.node);
        if self.lock().rolled_back.insert(member) {
            tracing::warn!("{cause}, so its files are an older copy: it must join as a new member");
        }
        io::Error::other(cause)
    }

    fn lock(&self) -> MutexGuard<'_, Acknowledged> {
        self.acknowledged.lock().expect("no holder panics")
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: RaftId, recorded: &Address) -> Client {
        Client { target, peer: self.identity.peer(target.node, recorded, 1), network: self.clone() }
    }
}

pub(super) struct Client {
    target: RaftId,
    peer: Peer,
    network: Network,
}

impl Client {
    async fn call(&mut self, rpc: Rpc, timeout: Duration) -> Result<Reply, Unreachable<Types>> {
        if self.target.is_vacancy() {
            return Err(unreachable(io::ErrorKind::NotFound.into()));
        }
        self.follow_move();
        self.peer.call(Message::Raft(self.target, rpc), timeout).await.map_err(unreachable)
    }

    /// Raft keeps a client for as long as the member stays, even if its address changes.
    fn follow_move(&mut self) {
        let Network { identity, members, .. } = &self.network;
        if let Some(members) = members.get().map(WatchReceiver::borrow_watched)
            && let Some(recorded) = members.membership_config.get_node(&self.target)
            && identity.locate(self.target.node, recorded) != *self.peer.address()
        {
            self.peer = identity.peer(self.target.node, recorded, 1);
        }
    }

    fn timeout(&self) -> Duration {
        self.network.identity.timeouts.call()
    }

    async fn request_vote(&mut self, rpc: Rpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(rpc, self.timeout()).await? {
            Reply::Vote(response) => Ok(response),
            _ => Err(unreachable(wrong_reply()).into()),
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let (vote, previous) = (request.vote, request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let acknowledged = self.network.acknowledged(vote, self.target);
        let Reply::Append(response) = self.call(Rpc::Append(request), self.timeout()).await? else {
            return Err(unreachable(wrong_reply()).into());
        };
        match response {
            AppendEntriesResponse::Success => self.network.acknowledge(vote, self.target, last),
            // openraft would either panic at this conflict, or retry in a tight loop for ever.
            AppendEntriesResponse::Conflict if previous <= acknowledged => {
                return Err(unreachable(self.network.rolled_back(self.target)).into());
            }
            _ => {}
        }
        Ok(response)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Rpc::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Rpc::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Rpc::Transfer(request), self.timeout()).await? {
            Reply::Transfer(response) => Ok(response),
            _ => Err(unreachable(wrong_reply()).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Arc<Image>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (meta, image) = (snapshot.meta, snapshot.snapshot);
        let last = meta.last_log_id;
        let rpc = match image.format {
            Format::V1 => Rpc::Snapshot(vote, meta, InFormat(image)),
            _ => Rpc::SnapshotV2(vote, meta, InFormat(image)),
        };
        let reply = tokio::select! {
            reply = self.call(rpc, SNAPSHOT_TIMEOUT) => reply?,
            closed = cancel => return Err(closed.into()),
        };
        let Reply::Snapshot(response) = reply else {
            return Err(unreachable(wrong_reply()).into());
        };
        if response.vote == vote {
            self.network.acknowledge(vote, self.target, last);
        }
        Ok(response)
    }
}

/// Every failure is reported as `Unreachable`, the only error after which openraft backs off.
fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}
