//! How a node joins at every start: it probes the voters, and then either asks their leader to
//! admit it or, if there is no cluster yet, founds one.
//!
//! [`founding`] decides which of the two. After the founding, the settings say only where to look:
//! the log says who votes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use stave_protocol::{BrokerId, Problem};
use tokio::time::{Instant, sleep, timeout};

use super::founding::{self, NO_LEADER};
use super::probing::Round;
use super::wire::{Admission, Applicant, Message, Reply, Report};
use super::{CALL_TIMEOUT, Quorum, RaftId, StopReason, duplicate_node, store};
use crate::net::Address;

const RETRY_DELAY_MIN: Duration = Duration::from_millis(10);
pub(super) const RETRY_DELAY_MAX: Duration = Duration::from_millis(100);
pub(super) const WARNING_INTERVAL: Duration = Duration::from_secs(5);
/// How often the leader, and a member that has no leader or has a detour, probe the voters again.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

impl Quorum {
    /// Returns once this node is a member, with its vote if it is to have one.
    pub(crate) async fn until_joined(&self) {
        _ = self.joined.subscribe().wait_for(|&joined| joined).await;
    }

    pub(crate) fn has_joined(&self) -> bool {
        *self.joined.borrow()
    }

    /// Joins, and from then on watches for what would end this node's membership.
    pub(super) async fn stay_joined(&self) -> Result<Infallible, StopReason> {
        let mut leaders = self.leaders();
        self.join().await?;
        self.joined.send_replace(true);
        let mut has_compared = false;
        loop {
            let leads_without_a_vote = async {
                while leaders.changed().await.is_ok() && (self.is_voter() || !self.raft.is_leader())
                {
                }
            };
            _ = timeout(REVIEW_INTERVAL, leads_without_a_vote).await;
            if self.raft.is_leader() {
                tokio::join!(self.probe_voters(|_| false), self.yield_if_out_of_reach()).0?;
                self.finish_membership_change().await;
            } else if self.leader.borrow().is_none() || self.is_refusing_log.load(Ordering::Relaxed)
            {
                // The voters may have changed or been recovered, or this disk rolled back.
                self.try_join().await?;
            } else if !self.identity.detours.borrow().is_empty() {
                // A detour that is no longer needed could be out of date by the next election.
                self.probe_voters(|_| false).await?;
            }
            if !std::mem::replace(&mut has_compared, true) {
                self.compare_settings();
            }
        }
    }

    async fn join(&self) -> Result<(), StopReason> {
        let identity = &self.identity;
        let holder = identity.peer(identity.id.node, &identity.address, 1).probe().await;
        if holder.is_ok_and(|holder| holder.is_duplicate_of(identity.id.node, identity.incarnation))
        {
            return Err(duplicate_node(identity.id.node, &identity.address).into());
        }
        let started = Instant::now();
        let mut warn_at = started + WARNING_INTERVAL;
        loop {
            // A stalled voter delays the probes, so start again as soon as a leader is elected.
            let mut leaders = self.leaders();
            let obstacle = tokio::select! {
                biased;
                obstacle = self.try_join() => obstacle?,
                _ = leaders.changed() => continue,
            };
            let Some(obstacle) = obstacle else { return Ok(()) };
            if Instant::now() >= warn_at {
                tracing::warn!("waiting to join the cluster: {obstacle}");
                warn_at = Instant::now() + WARNING_INTERVAL;
            }
            sleep((started.elapsed() / 20).clamp(RETRY_DELAY_MIN, RETRY_DELAY_MAX)).await;
        }
    }

    /// Tries once to join. Returns the reason if this node is not a member yet.
    async fn try_join(&self) -> Result<Option<String>, StopReason> {
        match self.ask_for_admission().await? {
            Admission::Member => Ok(None),
            Admission::Later(obstacle) => Ok(Some(obstacle)),
            Admission::Duplicate(at) => Err(duplicate_node(self.identity.id.node, &at).into()),
            Admission::RolledBack => Err(StopReason::RolledBack),
        }
    }

    async fn ask_for_admission(&self) -> Result<Admission, StopReason> {
        let identity = &self.identity;
        let applicant = Applicant {
            id: identity.id,
            incarnation: identity.incarnation,
            address: identity.address.clone(),
        };
        if self.is_controller() {
            return Ok(self.admit(&applicant).await);
        }
        let may_follow = |report: &Report| {
            report.leads && identity.founding().is_none_or(|own| Some(own) == report.founding)
        };
        let round = self.probe_voters(may_follow).await?;
        if let Some((node, report)) = round.reports.iter().find(|(_, report)| may_follow(report)) {
            self.check_cluster_id(report)?;
            let leader = &round.peers[node];
            return Ok(match leader.call(Message::Join(applicant), CALL_TIMEOUT).await {
                Ok(Reply::Admission(admission)) => admission,
                Ok(_) => Admission::Later(format!("voter {node} gave a wrong reply")),
                Err(error) => Admission::Later(format!("voter {node} failed to answer: {error}")),
            });
        }

        let awaited = self.awaited_voters();
        if let Some(&node) = awaited.iter().find(|node| !round.reports.contains_key(node)) {
            let address = self.voter_address(node);
            return Ok(Admission::Later(format!("voter {node} does not answer at {address}")));
        }
        let has_had_metadata =
            !self.voters().is_empty() || identity.host.member_info().recoveries > 0;
        if !has_had_metadata {
            match self.first_voters(&round) {
                Ok(voters) => self.found(voters).await?,
                Err(obstacle) => return Ok(Admission::Later(obstacle)),
            }
        }
        Ok(Admission::Later(NO_LEADER.to_owned()))
    }

    /// Keeps a new node out of another cluster than the one that it was meant for.
    fn check_cluster_id(&self, leader: &Report) -> Result<(), Problem> {
        let theirs = leader.details.as_ref().and_then(|details| details.cluster_id.as_ref());
        match self.identity.given_cluster_id.as_ref().zip(theirs) {
            Some((given, theirs)) if given != theirs && self.identity.founding().is_none() => {
                Err(Problem::new(
                    format!(
                        "this node was given the cluster id {given}, but found cluster {theirs}"
                    ),
                    "correct the controllers' addresses, or else CLUSTER_ID, cluster.id or the \
                     directory's meta.properties",
                ))
            }
            _ => Ok(()),
        }
    }

    fn first_voters(&self, round: &Round) -> Result<BTreeMap<RaftId, Address>, String> {
        let (identity, own) = (&self.identity, self.report());
        let answer_of =
            |node| if node == identity.id.node { Some(&own) } else { round.reports.get(&node) };
        let listed = identity.voters.iter().map(|(&node, address)| (address, answer_of(node)));
        let answers = round.at_servers.iter().map(Option::as_ref);
        founding::first_voters(&own, listed.chain(identity.founding_servers().iter().zip(answers)))
    }

    fn voter_address(&self, node: BrokerId) -> String {
        let peers = self.probed_peers.lock().expect("no holder panics");
        peers.get(&node).map_or_else(|| "its address".to_owned(), |peer| peer.address().to_string())
    }

    async fn found(&self, voters: BTreeMap<RaftId, Address>) -> Result<(), StopReason> {
        if self.raft.is_initialized().await.map_err(store::unusable)? {
            return Ok(());
        }
        let offered = founding::new_id(self.identity.id, self.identity.host.random_id());
        let founding = self.identity.adopt_founding(offered).await?;
        // A leader may have reached this node since the probes.
        if !founding::is_made_by(self.identity.id, founding) {
            return Ok(());
        }
        self.raft.initialize(voters).await.map_err(store::unusable)?;
        tracing::info!("founded a cluster, with the founding id {founding}");
        Ok(())
    }

    fn compare_settings(&self) {
        let image = self.images.borrow().clone();
        if let Some(given) = &self.identity.given_cluster_id
            && !image.first_founding.is_nil()
            && *given != image.cluster_id()
        {
            tracing::warn!(
                "this node was given the cluster id {given}, but a cluster keeps the id that it was \
                 founded with, which is {}",
                image.cluster_id()
            );
        }
        let voters = BTreeSet::from_iter(self.voter_nodes().into_iter().map(|node| node.0));
        let listed = BTreeSet::from_iter(self.identity.voters.keys().map(|node| node.0));
        if voters != listed && self.servers.is_empty() {
            tracing::warn!(
                "controller.quorum.voters lists {listed:?}, and the voters are {voters:?}. The \
                 setting only founds a cluster and finds it: `stave cluster add-voter` and \
                 `remove-voter` change who votes"
            );
        }
    }
}
