//! Answering other nodes' control threads.
//!
//! A node of another founding may only probe. A node with no founding adopts that of the first Raft
//! message addressed to its member id, which only the nodes that it contacted can know.

use std::error::Error;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use openraft::type_config::alias::VoteOf;
use openraft::{Snapshot, Vote};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::time::Instant;
use uuid::Uuid;

use super::wire::{self, Details, Envelope, Message, Reply, Report, Rpc};
use super::{Quorum, RaftId, Types};
use crate::metadata::{Format, InFormat};

/// Frees the connections of nodes that vanished without closing them.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const OTHER_CLUSTER: &str = "the two nodes are not in the same cluster";

type ServeError = Box<dyn Error + Send + Sync>;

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
        let identity = &self.identity;
        let vote = self.log.vote().unwrap_or(Vote::new(0, identity.id));
        let cannot_dial_leader =
            self.timers().cannot_dial_leader(vote.leader_id.term, Instant::now());
        let image = self.images.borrow().clone();
        let details = Details {
            is_controller: identity.is_controller,
            is_voter: self.is_voter(),
            voters: self.voters(),
            vote,
            last_log: self.last_log(),
            applied: self.applied(),
            cannot_dial_leader,
            predecessors: image.predecessors.clone(),
            bootstrap_servers: identity.founding_servers().to_vec(),
            given_cluster_id: identity.given_cluster_id.clone(),
            // Until the founding has committed, the id will be the one that was given.
            cluster_id: image.assigned_id.clone().or_else(|| {
                identity.given_cluster_id.clone().filter(|_| image.first_founding.is_nil())
            }),
        };
        Report {
            id: identity.id,
            incarnation: identity.incarnation,
            founding: identity.founding(),
            listed: identity.voters.clone(),
            leads: self.is_controller(),
            version: Format::NEWEST.0,
            details: Some(details),
        }
    }

    pub(super) async fn reply(&self, envelope: Envelope) -> Result<Reply, ServeError> {
        let Envelope { founding, message } = envelope;
        let ours = founding.is_some() && founding == self.identity.founding();
        match (message, founding) {
            (Message::Probe, _) => Ok(Reply::Report(Box::new(self.report()))),
            (Message::Join(applicant), _) if ours || founding.is_none() => {
                Ok(Reply::Admission(self.admit(&applicant).await))
            }
            (Message::Raft(target, rpc), Some(founding)) => self.raft(founding, target, rpc).await,
            (Message::Controller(request), _) if ours => {
                Ok(Reply::Controller(self.controller.ask(request).await))
            }
            (Message::Status, _) if ours => Ok(Reply::Status(self.own_status().await)),
            (Message::Dismiss(node), _) if ours => {
                Ok(Reply::Dismissed(self.remove_learner(node).await))
            }
            (Message::ChangeVoters(change), _) if ours => {
                Ok(Reply::VotersChanged(self.change_voters_here(change).await))
            }
            _ => Err(OTHER_CLUSTER.into()),
        }
    }

    async fn raft(&self, founding: Uuid, target: RaftId, rpc: Rpc) -> Result<Reply, ServeError> {
        if target != self.identity.id {
            return Err(format!("this is member {}, not {target}", self.identity.id).into());
        }
        let own = self.identity.adopt_founding(founding).await;
        let own = own.inspect_err(|error| tracing::error!("cannot join the cluster: {error}"))?;
        if own != founding {
            return Err(OTHER_CLUSTER.into());
        }
        self.until_log_floor_is_known().await;
        Ok(match rpc {
            Rpc::Append(request) => Reply::Append(self.append(request).await?),
            Rpc::PreVote(request) => {
                self.check_candidate(&request, true).await?;
                Reply::Vote(self.raft.pre_vote(request).await?)
            }
            Rpc::Vote(request) => {
                self.check_candidate(&request, false).await?;
                Reply::Vote(self.raft.vote(request).await?)
            }
            Rpc::Transfer(request) => {
                self.timers()
                    .handle_election(request.from_leader().leader_id.term + 1, Instant::now());
                Reply::Transfer(self.raft.handle_transfer_leader(request).await?)
            }
            Rpc::Snapshot(vote, meta, InFormat(snapshot))
            | Rpc::SnapshotV2(vote, meta, InFormat(snapshot)) => {
                let (_call, snapshot) = (self.begin_leader_call(vote), Snapshot { meta, snapshot });
                Reply::Snapshot(self.raft.install_full_snapshot(vote, snapshot).await?)
            }
        })
    }

    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendEntriesResponse<Types>, ServeError> {
        let pre_voting_until = self.timers().pre_voting_until(Instant::now());
        if let Some(until) = pre_voting_until.filter(|_| self.log.vote() == Some(request.vote)) {
            tokio::time::sleep_until(until).await;
        }
        let call = self.begin_leader_call(request.vote);
        if call.is_some() {
            self.check_history(&request)?;
        }
        let response = self.raft.append_entries(request).await?;
        self.is_refusing_log.store(response.is_conflict(), Ordering::Relaxed);
        Ok(response)
    }

    /// Tells the timers of a leader's call, unless this node knows that the leader is deposed.
    fn begin_leader_call(&self, vote: VoteOf<Types>) -> Option<LeaderCall<'_>> {
        if self.log.vote().is_some_and(|own| own.leader_id > vote.leader_id) {
            return None;
        }
        self.timers().handle_leader_call();
        Some(LeaderCall(self))
    }
}

/// Marks a call from the leader as running, until it is dropped.
struct LeaderCall<'a>(&'a Quorum);

impl Drop for LeaderCall<'_> {
    fn drop(&mut self) {
        self.0.timers().handle_leader_call_end(Instant::now());
    }
}
