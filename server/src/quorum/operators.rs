//! What operators ask of Raft itself: how it stands, and to forget a learner that is gone for good.

use std::time::{Duration, SystemTime};

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ChangeMembers, Instant};
use serde::{Deserialize, Serialize};
use stave_engine::BrokerId;
use uuid::Uuid;

use super::wire::{Envelope, Message, Reply};
use super::{CALL_TIMEOUT, Quorum, RaftId};
use crate::metadata::{Address, Format};

/// The group, as its leader sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QuorumStatus {
    pub(crate) leader: BrokerId,
    pub(crate) term: u64,
    /// How many entries are committed.
    pub(crate) committed: u64,
    pub(crate) members: Vec<MemberStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberStatus {
    pub(crate) node: BrokerId,
    pub(crate) directory: Uuid,
    pub(crate) address: Address,
    pub(crate) is_voter: bool,
    /// How many entries it has, if it has told this leader.
    pub(crate) entries: Option<u64>,
    /// When it last answered, since the Unix epoch by the leader's clock.
    pub(crate) heard_at: Option<Duration>,
}

impl Quorum {
    /// Asks the leader, once.
    pub(crate) async fn status(&self) -> Option<QuorumStatus> {
        match self.ask_leader(Message::Status).await? {
            Reply::Status(status) => status,
            _ => None,
        }
    }

    /// Asks the leader, once, to stop sending the log to a node that is no longer registered.
    pub(crate) async fn dismiss(&self, node: BrokerId) -> Option<()> {
        matches!(self.ask_leader(Message::Dismiss(node)).await?, Reply::Dismissed(true))
            .then_some(())
    }

    /// Waits until every voter says that it knows this release's format.
    pub(crate) async fn until_voters_know(&self, format: Format) {
        loop {
            let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
            let others = members.voter_ids().filter(|id| *id != self.identity.id);
            let knows = async |id: RaftId| {
                let address = members.get_node(&id).expect("a voter is a member");
                let report = self.identity.peer(id.node, address, 1).probe().await;
                report.is_ok_and(|report| report.id == id && report.version >= format.0)
            };
            if futures::future::join_all(others.map(knows)).await.into_iter().all(|knows| knows) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn ask_leader(&self, message: Message) -> Option<Reply> {
        let leader = self.leaders().borrow().clone()?;
        match leader.route {
            Some(route) => route.requests.call(message, CALL_TIMEOUT).await.ok(),
            None => self.reply(Envelope { cluster: self.identity.cluster(), message }).await.ok(),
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
                address: self.identity.locate(id.node, address).clone(),
                is_voter: membership.voter_ids().any(|voter| voter == *id),
                entries: last.map(|index| index + 1),
                heard_at: silence.map(|silence| now.saturating_sub(silence)),
            }
        };
        Some(QuorumStatus {
            leader: self.identity.id.node,
            term: metrics.current_term,
            committed: metrics.local_committed.map_or(0, |last| last.index + 1),
            members: membership.nodes().map(member).collect(),
        })
    }

    /// Says whether that is settled. A voter stays, and so does a learner that answers: it has
    /// either started again and will register, or has yet to read that it must stop.
    pub(super) async fn remove_learner(&self, node: BrokerId) -> bool {
        let _turn = self.admitting.lock().await;
        let (Some(image), Ok(membership)) = (self.latest().await, self.membership().await) else {
            return false;
        };
        let learner = membership.learner_ids().find(|id| id.node == node);
        let Some(learner) = learner.filter(|_| !image.brokers.contains_key(&node)) else {
            return true;
        };
        let address = membership.get_node(&learner).expect("a learner is a member");
        let report = self.identity.peer(node, address, 1).probe().await;
        if report.is_ok_and(|report| report.id == learner) {
            return true;
        }
        let removal = ChangeMembers::RemoveNodes([learner].into());
        self.raft.change_membership(removal, false).await.is_ok()
    }
}
