//! Raft's outgoing calls.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::peer::{Peer, wrong_reply};
use super::wire::{Message, Reply, Rpc};
use super::{Identity, RaftId, Types};
use crate::metadata::{Address, Format, Image, InFormat};

/// Raft suggests the heartbeat interval, which a follower's flush on a busy disk does not meet.
const RPC_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Network(pub(super) Arc<Identity>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: RaftId, recorded: &Address) -> Client {
        Client { target, peer: self.0.peer(target.node, recorded, 1) }
    }
}

pub(super) struct Client {
    target: RaftId,
    peer: Peer,
}

impl Client {
    async fn call(&self, rpc: Rpc, timeout: Duration) -> Result<Reply, Unreachable<Types>> {
        self.peer.call(Message::Raft(self.target, rpc), timeout).await.map_err(unreachable)
    }

    async fn canvass(&self, rpc: Rpc) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(rpc, RPC_TIMEOUT).await? {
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
        match self.call(Rpc::Append(request), RPC_TIMEOUT).await? {
            Reply::Append(response) => Ok(response),
            _ => Err(unreachable(wrong_reply()).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Rpc::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Rpc::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Rpc::Transfer(request), RPC_TIMEOUT).await? {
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
        let rpc = match image.format {
            Format::V1 => Rpc::Snapshot(vote, meta, InFormat(image)),
            _ => Rpc::SnapshotV2(vote, meta, InFormat(image)),
        };
        tokio::select! {
            reply = self.call(rpc, SNAPSHOT_TIMEOUT) => match reply? {
                Reply::Snapshot(response) => Ok(response),
                _ => Err(unreachable(wrong_reply()).into()),
            },
            closed = cancel => Err(closed.into()),
        }
    }
}

/// Every failure takes this form, because it is the one after which Raft backs off.
fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}
