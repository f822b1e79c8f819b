//! Runs Raft's heartbeats and elections by the [`Timers`], and says who the controller is.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use tokio::time::{Instant, sleep_until, timeout};

use super::joining::WARNING_INTERVAL;
use super::peer::Peer;
use super::timers::{Role, Timers};
use super::wire::Report;
use super::{CONNECTIONS_TO_CONTROLLER_MAX, Leader, Quorum, RaftId, Route, Types};

/// The longest time between two checks of the timers.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

type Metrics = RaftServerMetrics<Types>;

pub(super) fn role(metrics: &Metrics) -> Role {
    match metrics.current_leader {
        _ if metrics.state.is_leader() => Role::Leader,
        Some(leader) if leader != metrics.id => Role::Follower,
        _ => Role::Undecided,
    }
}

impl Quorum {
    pub(super) async fn run_timers(&self) -> Infallible {
        let mut changes = self.raft.server_metrics();
        let key = |metrics: &Metrics| (metrics.vote, role(metrics));
        let mut known = None;
        let (mut heartbeat_at, mut warn_at) = (Instant::now(), Instant::now() + WARNING_INTERVAL);
        loop {
            let (metrics, now) = (changes.borrow_watched().clone(), Instant::now());
            if known.replace(key(&metrics)).is_some_and(|old| old != key(&metrics)) {
                self.timers().handle_vote(metrics.vote.leader_id.term, role(&metrics), now);
            }
            self.timers().handle_flush(*self.flush_time.borrow());

            let mut wake_at = now + REVIEW_INTERVAL;
            if role(&metrics) == Role::Leader {
                if now >= heartbeat_at {
                    heartbeat_at = now + self.identity.timeouts.heartbeat_interval();
                    // If Raft has stopped, `until_failure` says why.
                    _ = self.raft.trigger().heartbeat().await;
                }
                wake_at = wake_at.min(heartbeat_at);
            } else if let Some(campaign_at) = self.campaign_at(&metrics, now) {
                if now >= campaign_at {
                    self.timers().handle_candidacy(now);
                    self.release_lease().await;
                    _ = self.raft.trigger().elect(true).await;
                } else {
                    wake_at = wake_at.min(campaign_at);
                }
            }

            self.publish_controller(&metrics);
            if self.leader.borrow().is_some() || !self.has_joined() {
                warn_at = now + WARNING_INTERVAL;
            } else if now >= warn_at {
                warn_at = now + WARNING_INTERVAL;
                self.warn_of_no_controller(&metrics);
            }
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {}
                () = self.wake_timers.notified() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// `None` unless this node is a voter, and its log is as long as any that it has heard of.
    fn campaign_at(&self, metrics: &Metrics, now: Instant) -> Option<Instant> {
        let members = &metrics.membership_config;
        // A voter that is being removed may be the only one with the entry that removes it.
        let voters = members.voter_ids().chain(metrics.committed_membership_config.voter_ids());
        let successors =
            BTreeSet::from_iter(voters.filter(|&id| Some(id) != metrics.current_leader));
        // The highest id goes first, since it also wins when two campaign in one term.
        let rank = successors.iter().rev().position(|&id| id == self.identity.id)?;
        if !self.is_long_enough(self.last_log()) {
            return None;
        }
        // A lone voter has nobody to wait for.
        if members.voter_ids().eq([self.identity.id]) && self.timers().is_fresh() {
            return Some(now);
        }
        self.timers().campaign_at(rank as u32, now)
    }

    /// Rejects a candidate before openraft sees its request, and gives the reason.
    pub(super) async fn check_candidate(
        &self,
        request: &VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<(), &'static str> {
        let now = Instant::now();
        if !self.is_long_enough(request.last_log_id) {
            return Err("another voter has a longer log");
        }
        if !request.leadership_transfer && self.timers().has_lease(now) {
            return Err("the leader is alive");
        }
        if is_pre_vote && self.timers().is_awaiting_result(now) {
            return Err("an election is under way");
        }
        if !is_pre_vote && request.last_log_id >= self.last_log() {
            self.timers().handle_election(request.vote.leader_id.term, now);
        }
        self.release_lease().await;
        Ok(())
    }

    /// openraft's lease is as long as its fixed timeouts, so the [`Timers`] decide in its place. A
    /// transfer of leadership to the leader itself elects nobody, and ends the lease.
    pub(super) async fn release_lease(&self) {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        if let Some(leader) = metrics.current_leader.filter(|&id| id != self.identity.id) {
            let transfer = TransferLeaderRequest::new(metrics.vote, leader, None);
            _ = self.raft.handle_transfer_leader(transfer).await;
        }
    }

    /// Whether this node leads Raft, and a majority has answered it lately.
    pub(super) fn is_controller(&self) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let silence = metrics.last_quorum_acked.map(|at| openraft::Instant::elapsed(&*at));
        let is_alone = metrics.membership_config.voter_ids().eq([self.identity.id]);
        metrics.state.is_leader()
            && (is_alone || self.timers().has_majority(silence, Instant::now()))
    }

    fn publish_controller(&self, metrics: &Metrics) {
        let is_alive = match role(metrics) {
            Role::Leader => self.is_controller(),
            _ => self.timers().has_leader(Instant::now()),
        };
        let term = metrics.vote.leader_id.term;
        let controller = metrics.current_leader.filter(|_| is_alive).and_then(|id| {
            let address = self.identity.locate(id.node, metrics.membership_config.get_node(&id)?);
            Some((id.node, (id != self.identity.id).then_some(address)))
        });
        let old = self.leader.borrow().as_ref().map(|old| (old.id, old.term));
        if controller.as_ref().map(|(node, _)| (*node, term)) == old {
            // A leader that has moved records its new address only after it is elected.
            let address = controller.as_ref().and_then(|(_, address)| address.as_ref());
            if self.leader.borrow().as_ref().and_then(Leader::address) == address {
                return;
            }
        } else if let Some((node, _)) = &controller {
            tracing::info!("node {node} is the controller, in term {term}");
        } else if let Some((node, old_term)) = old
            && old_term == term
            && role(metrics) == Role::Leader
        {
            tracing::warn!("node {node} is no longer the controller: no majority answers it");
        }
        self.leader.send_replace(controller.map(|(id, address)| {
            let route = address.map(|address| {
                let peer = |limit| Peer::new(self.identity.clone(), address.clone(), limit);
                Route { heartbeats: peer(2), requests: peer(CONNECTIONS_TO_CONTROLLER_MAX) }
            });
            Leader { id, term, route }
        }));
    }

    fn warn_of_no_controller(&self, metrics: &Metrics) {
        let why = match (role(metrics), metrics.current_leader) {
            (Role::Follower, Some(RaftId { node, .. })) => {
                format!("node {node} led last, but is out of reach or has no majority")
            }
            (Role::Leader, _) => "no majority of the voters answers this node".to_owned(),
            _ => "no voter has won an election".to_owned(),
        };
        let voters = Vec::from_iter(metrics.membership_config.voter_ids().map(|id| id.node.0));
        let (round_trip, flush) = (self.timers().round_trip(), *self.flush_time.borrow());
        tracing::warn!(
            ?voters,
            ?round_trip,
            ?flush,
            "there is no controller, so no partition can change its leader or its ISR: {why}"
        );
    }

    /// About how long another node takes to learn that this one leads, and to reach it, beyond what it
    /// would take on a LAN with fast disks.
    pub(crate) fn takeover_delay(&self) -> Duration {
        8 * self.timers().round_trip() + 4 * *self.flush_time.borrow()
    }

    pub(super) fn timers(&self) -> std::sync::MutexGuard<'_, Timers> {
        self.timers.lock().expect("no holder panics")
    }

    /// Voters that cannot dial their leader elect another, but observers cannot. So a controller
    /// that most brokers cannot dial steps down before it fences them. So does one that is no longer
    /// a voter, since starting nodes look for the controller only among the voters.
    pub(super) async fn yield_if_out_of_reach(&self) {
        if !self.is_voter() {
            // A round of replication first shows which voters have the whole log.
            _ = timeout(self.identity.timeouts.call(), self.latest()).await;
            tracing::info!("this controller has been removed from the voters, so it hands over");
            return self.hand_over().await;
        } else if self.voters().len() == 1 {
            return;
        }
        let (mut reports, image) = (self.probe_members().await, self.images.borrow().clone());
        reports.push(self.report());
        reports.retain(|report| image.brokers.contains_key(&report.id.node));
        let vote = self.log.vote();
        let cannot_dial = |one: &&Report| {
            one.details.as_ref().is_some_and(|it| it.cannot_dial_leader && Some(it.vote) == vote)
        };
        let nodes = Vec::from_iter(reports.iter().filter(cannot_dial).map(|one| one.id.node.0));
        if 2 * nodes.len() > reports.len() && self.is_controller() {
            tracing::warn!("brokers {nodes:?} cannot reach this controller, so it hands over");
            self.hand_over().await;
        }
    }

    /// If this node leads, transfers leadership to the voter with the longest log, preferring
    /// active brokers and dedicated controllers. Ties go to the voter that answered last.
    pub(crate) async fn hand_over(&self) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (Some(matched), image) = (metrics.replication, self.images.borrow().clone()) else {
            return;
        };
        let voters = metrics.membership_config.voter_ids();
        let is_up = |node| image.is_active(node) || !image.brokers.contains_key(&node);
        let successors = voters.filter(|id| *id != self.identity.id);
        let heard_at = |id: &RaftId| Some(**metrics.heartbeat.as_ref()?.get(id)?.as_ref()?);
        let rank = |id: &RaftId| (is_up(id.node), matched.get(id), heard_at(id));
        if let Some(successor) = successors.max_by_key(rank) {
            // If Raft has stopped, the others will hold an election.
            let _ = self.raft.trigger().transfer_leader(successor).await;
        }
    }
}
