//! Noticing that a process has ended, and replacing Raft's leader without waiting out a timeout.
//!
//! Silence proves nothing, and neither does a reset. A refused connection shows that nothing
//! listens. Even so it only hurries things along: no promise rests on it.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::TransferLeaderRequest;
use stave_engine::BrokerId;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{Quorum, RaftId, Types, peer};
use crate::metadata::Address;

const REDIAL_DELAY_MIN: Duration = Duration::from_millis(1);
const REDIAL_DELAY_MAX: Duration = Duration::from_millis(250);
/// For the other voters to see the same refusal.
const FIRST_TURN: Duration = Duration::from_millis(5);
/// Between one voter's candidacy and the next's.
const TURN: Duration = Duration::from_millis(40);
/// Raft's own timeouts get their chance before another hurried election.
const CANDIDACY_INTERVAL: Duration = Duration::from_secs(1);

impl Quorum {
    /// Holds a connection to a node. Returns once its port refuses one, or once another process
    /// than `incarnation` answers for it.
    pub(crate) async fn until_gone(&self, node: BrokerId, at: &Address, incarnation: Option<Uuid>) {
        let at = self.identity.locate(node, at);
        let mut delay = REDIAL_DELAY_MIN;
        loop {
            let dialled_at = Instant::now();
            match peer::attend(self.identity.tls.as_deref(), at).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return,
                Err(_) => {}
                Ok((report, _)) if incarnation.is_some_and(|one| report.is_rival_of(node, one)) => {
                    return;
                }
                Ok((_, closed)) => closed.await,
            }
            let lasted = dialled_at.elapsed() > REDIAL_DELAY_MAX;
            delay = if lasted { REDIAL_DELAY_MIN } else { REDIAL_DELAY_MAX.min(2 * delay) };
            sleep(delay).await;
        }
    }

    /// Stands for election whenever the leader's process is gone.
    pub(crate) async fn succeed_dead_leaders(&self) -> Infallible {
        let mut metrics = self.raft.server_metrics();
        loop {
            let latest = metrics.borrow_watched().clone();
            tokio::select! {
                biased;
                Ok(()) = metrics.changed() => {}
                Some(never) = self.outlive(&latest) => match never {},
                else => std::future::pending().await,
            }
        }
    }

    /// Returns at once unless this node is a voter that follows another.
    async fn outlive(&self, metrics: &RaftServerMetrics<Types>) -> Option<Infallible> {
        let (leader, members) = (metrics.current_leader?, &metrics.membership_config);
        let heirs: Vec<_> = members.voter_ids().filter(|&id| id != leader).collect();
        // The highest id goes first, since it also wins when two stand in one term.
        let turn = heirs.iter().rev().position(|&id| id == self.identity.id)?;
        // A transfer to the leader itself elects nobody, and ends this node's loyalty to it. The
        // pre-vote then passes only if a majority has seen the refusal too.
        let disown = || {
            self.raft.handle_transfer_leader(TransferLeaderRequest::new(metrics.vote, leader, None))
        };
        loop {
            self.until_gone(leader.node, members.get_node(&leader)?, None).await;
            disown().await.ok()?.ok()?;
            sleep(FIRST_TURN + TURN * turn as u32).await;
            // The leader's last message may have been read in the meantime.
            disown().await.ok()?.ok()?;
            self.raft.trigger().elect(true).await.ok()?;
            sleep(CANDIDACY_INTERVAL).await;
        }
    }

    /// If this node leads, asks the voter with the longest log to take over: one with an active
    /// broker, or one that is only a controller and was heard from last.
    pub(crate) async fn hand_over(&self) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (Some(matched), image) = (metrics.replication, self.images.borrow().clone()) else {
            return;
        };
        let voters = metrics.membership_config.voter_ids();
        let is_up = |node| image.is_active(node) || !image.brokers.contains_key(&node);
        let heirs = voters.filter(|id| *id != self.identity.id && is_up(id.node));
        let heard_at = |id: &RaftId| Some(**metrics.heartbeat.as_ref()?.get(id)?.as_ref()?);
        if let Some(heir) = heirs.max_by_key(|id| (matched.get(id), heard_at(id))) {
            // If Raft has stopped, the others will hold an election.
            let _ = self.raft.trigger().transfer_leader(heir).await;
        }
    }
}
