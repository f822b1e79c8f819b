//! Operators' requests to Raft: describe the quorum, and remove a learner that is gone for good.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ChangeMembers, Instant};
use stave_protocol::BrokerId;

use super::wire::{MemberStatus, Message, QuorumStatus, Reply};
use super::{Quorum, RaftId};
use crate::metadata::Format;
use crate::net::Address;

impl Quorum {
    /// Asks the leader, once.
    pub(crate) async fn status(&self) -> Option<QuorumStatus> {
        match self.ask_leader(Message::Status).await? {
            Reply::Status(status) => status,
            _ => None,
        }
    }

    /// Asks the leader, once, to stop sending the log to a node that is no longer registered.
    pub(crate) async fn forget_learner(&self, node: BrokerId) -> Option<()> {
        matches!(self.ask_leader(Message::Dismiss(node)).await?, Reply::Dismissed(true))
            .then_some(())
    }

    /// Waits until every voter reports that it knows `format`.
    pub(crate) async fn until_voters_know(&self, format: Format) {
        loop {
            let voters = self.voters();
            let reports = join_all(voters.iter().map(|(&id, at)| self.probe_member(id, at))).await;
            if reports.iter().all(|one| one.as_ref().is_some_and(|one| one.version >= format.0)) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// `None` unless a majority confirms that this node leads.
    pub(super) async fn own_status(&self) -> Option<QuorumStatus> {
        self.latest().await?;
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (matched, heard) = (metrics.replication?, metrics.heartbeat?);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let membership = metrics.membership_config.membership();
        let member = |(id, address): (&RaftId, &Address)| {
            let (last, silence) = if *id == self.identity.id {
                (metrics.last_log_index, Some(Duration::ZERO))
            } else {
                let last = matched.get(id).and_then(Option::as_ref).map(|last| last.index);
                (last, heard.get(id).and_then(Option::as_ref).map(|at| Instant::elapsed(&**at)))
            };
            MemberStatus {
                node: id.node,
                directory: id.directory,
                address: self.identity.locate(id.node, address),
                is_voter: membership.voter_ids().any(|voter| voter == *id),
                entries: last.map(|index| index + 1),
                heard_at: silence.map(|silence| now.saturating_sub(silence)),
            }
        };
        Some(QuorumStatus {
            leader: self.identity.id.node,
            term: metrics.current_term,
            committed: metrics.local_committed.map_or(0, |last| last.index + 1),
            members: membership.nodes().filter(|(id, _)| !id.is_vacancy()).map(member).collect(),
        })
    }

    /// Removes an unregistered learner, or returns false to be retried. A voter stays. So does a
    /// learner that answers: it has restarted and will register, or has yet to learn to stop.
    pub(super) async fn remove_learner(&self, node: BrokerId) -> bool {
        let _guard = self.changing_members.lock().await;
        let (Some(image), Ok(membership)) = (self.latest().await, self.membership().await) else {
            return false;
        };
        let learner = membership.learner_ids().find(|id| id.node == node && !id.is_vacancy());
        let Some(learner) = learner.filter(|_| !image.brokers.contains_key(&node)) else {
            return true;
        };
        let address = membership.get_node(&learner).expect("a learner is a member");
        if self.probe_member(learner, address).await.is_some() {
            return true;
        }
        let removal = ChangeMembers::RemoveNodes([learner].into());
        self.raft.change_membership(removal, false).await.is_ok()
    }
}
