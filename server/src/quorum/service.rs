//! Answering other nodes' control threads.
//!
//! Nothing from another cluster gets further than a probe. A node with no cluster takes the id from
//! the first Raft message that names its own directory id, which only those that it asked can know.

use std::error::Error;
use std::io;
use std::time::Duration;

use openraft::Snapshot;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use uuid::Uuid;

use super::wire::{self, Envelope, Message, Reply, Report, Rpc};
use super::{Quorum, RaftId};
use crate::metadata::{Format, InFormat};

/// Frees the connections of nodes that vanished without closing them.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const OTHER_CLUSTER: &str = "the two nodes are not in the same cluster";

type Refusal = Box<dyn Error + Send + Sync>;

impl Quorum {
    /// Serves a connection whose greeting has been read, until it fails or ends.
    pub(crate) async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let envelope = tokio::time::timeout(IDLE_TIMEOUT, wire::read(&mut stream)).await??;
            let reply = self.reply(envelope).await;
            let frame = wire::encode(&reply.unwrap_or_else(|why| Reply::Refused(why.to_string())))?;
            tokio::time::timeout(IDLE_TIMEOUT, wire::send(&mut stream, &frame)).await??;
        }
    }

    pub(super) fn report(&self) -> Report {
        Report {
            id: self.identity.id,
            incarnation: self.identity.incarnation,
            cluster: self.identity.cluster(),
            voters: self.identity.voters.clone(),
            leads: self.raft.is_leader(),
            version: Format::NEWEST.0,
        }
    }

    pub(super) async fn reply(
        &self,
        Envelope { cluster, message }: Envelope,
    ) -> Result<Reply, Refusal> {
        let ours = cluster.is_some() && cluster == self.identity.cluster();
        match (message, cluster) {
            (Message::Probe, _) => Ok(Reply::Report(self.report())),
            (Message::Join(applicant), _) if ours || cluster.is_none() => {
                Ok(Reply::Admission(self.admit(&applicant).await))
            }
            (Message::Raft(target, rpc), Some(cluster)) => self.raft(cluster, target, rpc).await,
            (Message::Controller(request), _) if ours => {
                Ok(Reply::Controller(self.ask_here(request).await))
            }
            (Message::Status, _) if ours => Ok(Reply::Status(self.own_status().await)),
            (Message::Dismiss(node), _) if ours => {
                Ok(Reply::Dismissed(self.remove_learner(node).await))
            }
            _ => Err(OTHER_CLUSTER.into()),
        }
    }

    async fn raft(&self, cluster: Uuid, target: RaftId, rpc: Rpc) -> Result<Reply, Refusal> {
        if target != self.identity.id {
            return Err(format!("this is member {}, not {target}", self.identity.id).into());
        }
        let own = self.identity.adopt_cluster(cluster).await;
        if own.inspect_err(|error| tracing::error!("cannot join the cluster: {error}"))? != cluster
        {
            return Err(OTHER_CLUSTER.into());
        }
        Ok(match rpc {
            Rpc::Append(request) => Reply::Append(self.raft.append_entries(request).await?),
            Rpc::PreVote(request) => Reply::Vote(self.raft.pre_vote(request).await?),
            Rpc::Vote(request) => Reply::Vote(self.raft.vote(request).await?),
            Rpc::Transfer(request) => {
                Reply::Transfer(self.raft.handle_transfer_leader(request).await?)
            }
            Rpc::Snapshot(vote, meta, InFormat(snapshot))
            | Rpc::SnapshotV2(vote, meta, InFormat(snapshot)) => {
                let snapshot = Snapshot { meta, snapshot };
                Reply::Snapshot(self.raft.install_full_snapshot(vote, snapshot).await?)
            }
        })
    }
}
