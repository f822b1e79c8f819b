//! Probes the other nodes, and stops a node that finds itself in the wrong cluster.
//!
//! Nodes of two different [foundings](super) answer each other's probes and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use openraft::async_runtime::watch::WatchReceiver;
use stave_protocol::{BrokerId, Problem};
use uuid::Uuid;

use super::detours::Sightings;
use super::peer::Peer;
use super::wire::Report;
use super::{Identity, Quorum, RaftId, StopReason};
use crate::metadata::Predecessor;
use crate::net::Address;

/// Enough for the rounds of probes that may overlap, and for a request to join.
const CONNECTIONS_MAX: usize = 4;

pub(super) const REJOIN: &str = "empty its log.dirs to have it copy everything from the others; or, \
                                 to keep its logs, run `stave recover --rejoin` on it while they are up";

pub(super) type Reports = BTreeMap<BrokerId, Report>;

/// What one round of probes found.
pub(super) struct Round {
    /// The other nodes that answered.
    pub(super) reports: Reports,
    /// The connections that gave each of those reports.
    pub(super) peers: BTreeMap<BrokerId, Peer>,
    /// What answered at each bootstrap server, which may be the node itself.
    pub(super) at_servers: Vec<Option<Report>>,
}

/// How another node's founding is related to this one's.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Lineage {
    /// The same, or one of the two nodes has none yet.
    Same,
    /// This node's founding was recovered from the other's.
    Ancestor,
    /// The other's founding was recovered from this node's, and kept the log up to this entry.
    Successor(Predecessor),
    /// Each was recovered from the same cluster.
    Sibling,
    Unrelated,
}

pub(super) fn lineage(own: Option<Uuid>, ancestors: &[Predecessor], report: &Report) -> Lineage {
    let theirs = report.details.as_ref().map_or(&[][..], |details| &details.predecessors);
    let find = |among: &[Predecessor], id| among.iter().find(|one| one.founding == id).copied();
    let root = |among: &[Predecessor]| among.first().map(|first| first.founding);
    match (own, report.founding) {
        (Some(own), Some(other)) if own != other => match find(theirs, own) {
            Some(kept) => Lineage::Successor(kept),
            None if find(ancestors, other).is_some() => Lineage::Ancestor,
            None if !theirs.is_empty() && root(theirs) == root(ancestors) => Lineage::Sibling,
            None => Lineage::Unrelated,
        },
        _ => Lineage::Same,
    }
}

impl Identity {
    pub(super) fn server_peers(self: &Arc<Self>) -> Vec<Peer> {
        let peer = |server: &Address| Peer::new(self.clone(), server.clone(), CONNECTIONS_MAX);
        self.bootstrap_servers.iter().map(peer).collect()
    }
}

impl Quorum {
    /// Probes the nodes in the settings, and the voters in this node's log and in each other's logs.
    /// It stops early at a report that is `enough`, and notes any voter that has moved.
    pub(super) async fn probe_voters(
        &self,
        enough: impl Fn(&Report) -> bool,
    ) -> Result<Round, StopReason> {
        let identity = &self.identity;
        let probe = async |peer: &Peer| {
            let (report, round_trip) = peer.timed_probe().await.ok()?;
            self.timers().handle_round_trip(round_trip);
            Some(report)
        };
        let probe_voter = async |node: BrokerId, address: Address| {
            let peer = self.cached_peer(node, &address);
            let report = probe(&peer).await.filter(|report| report.id.node == node)?;
            Some((None, peer, report))
        };
        let probe_server = async |index: usize| {
            let peer = self.servers[index].clone();
            let report = probe(&peer).await?;
            Some((Some(index), peer, report))
        };
        let mut recorded = self.voters();
        let mut wanted = Vec::from_iter(identity.voters.clone());
        wanted.extend(recorded.iter().map(|(id, address)| (id.node, address.clone())));
        recorded.retain(|id, _| identity.listed(id.node).is_none());
        let mut sightings = Sightings::new(recorded);
        let (mut asked, mut probes) = (Vec::new(), FuturesUnordered::new());
        probes.extend((0..self.servers.len()).map(|index| probe_server(index).left_future()));
        let (mut reports, mut peers) = (Reports::new(), BTreeMap::new());
        let mut at_servers = vec![None; self.servers.len()];
        let is_complete = loop {
            // Two logs may have different addresses for one voter, and either may be the later.
            for (node, address) in wanted.drain(..) {
                let target = (node, identity.listed(node).cloned().unwrap_or(address));
                if node != identity.id.node
                    && !reports.contains_key(&node)
                    && !asked.contains(&target)
                {
                    probes.push(probe_voter(node, target.1.clone()).right_future());
                    asked.push(target);
                }
            }
            let Some(answer) = probes.next().await else { break true };
            let Some((server, peer, report)) = answer else { continue };
            if let Some(index) = server {
                at_servers[index] = Some(report.clone());
            }
            if report.id.node == identity.id.node {
                continue;
            }
            self.check_lineage(&report)?;
            if let (Lineage::Same, Some(details)) = (self.lineage(&report), &report.details) {
                wanted
                    .extend(details.voters.iter().map(|(id, address)| (id.node, address.clone())));
            }
            let is_ours =
                |one: &Report| one.founding.is_some() && one.founding == identity.founding();
            if is_ours(&report) {
                sightings.handle_answer(report.id, peer.address().clone());
            } else if reports.get(&report.id.node).is_some_and(is_ours) {
                // A stranger with the same `node.id` has taken over an address that the voter left.
                continue;
            }
            let is_enough = enough(&report) && !sightings.may_have_moved(report.id);
            peers.insert(report.id.node, peer);
            reports.insert(report.id.node, report);
            if is_enough {
                break false;
            }
        };
        self.check_same_cluster(&reports)?;
        self.revise_detours(&sightings, is_complete);
        Ok(Round { reports, peers, at_servers })
    }

    fn revise_detours(&self, sightings: &Sightings, is_complete: bool) {
        self.identity.detours.send_if_modified(|detours| {
            let old = detours.clone();
            sightings.revise(detours, is_complete);
            for (node, at) in detours.iter().filter(|(node, at)| old.get(node) != Some(at)) {
                tracing::info!("voter {node} answers at {at}, and not at its address in the log");
            }
            *detours != old
        });
    }

    /// The other voters as this node's log has them, or else as its settings do.
    pub(super) fn awaited_voters(&self) -> BTreeSet<BrokerId> {
        let mut nodes = BTreeSet::from_iter(self.voters().keys().map(|id| id.node));
        if nodes.is_empty() {
            nodes.extend(self.identity.voters.keys());
        }
        nodes.remove(&self.identity.id.node);
        nodes
    }

    /// The connections to a node, which are reused for as long as it is probed at one address.
    fn cached_peer(&self, node: BrokerId, address: &Address) -> Peer {
        let mut peers = self.probed_peers.lock().expect("no holder panics");
        let kept = peers.remove(&node).filter(|peer| peer.address() == address);
        let new = || Peer::new(self.identity.clone(), address.clone(), CONNECTIONS_MAX);
        peers.entry(node).or_insert(kept.unwrap_or_else(new)).clone()
    }

    /// The reports of all the other members that answer, observers too.
    pub(super) async fn probe_members(&self) -> Vec<Report> {
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let others = members.nodes().filter(|(id, _)| **id != self.identity.id && !id.is_vacancy());
        let peers = Vec::from_iter(others.map(|(id, recorded)| {
            self.cached_peer(id.node, &self.identity.locate(id.node, recorded))
        }));
        let reports = join_all(peers.iter().map(Peer::probe)).await.into_iter().flatten();
        reports.filter(|report| report.founding == self.identity.founding()).collect()
    }

    /// A member's report, if that very member answers.
    pub(super) async fn probe_member(&self, id: RaftId, recorded: &Address) -> Option<Report> {
        if id == self.identity.id {
            return Some(self.report());
        }
        let report = self.identity.peer(id.node, recorded, 1).probe().await.ok()?;
        (report.id == id && report.founding == self.identity.founding()).then_some(report)
    }

    fn lineage(&self, report: &Report) -> Lineage {
        lineage(self.identity.founding(), &self.images.borrow().predecessors, report)
    }

    /// Stops a node whose cluster was recovered without it. The node rejoins by itself only if it
    /// was no voter, and has no entry that the recovery lost.
    fn check_lineage(&self, report: &Report) -> Result<(), StopReason> {
        let (node, path) = (report.id.node, self.identity.host.metadata().0);
        let (Lineage::Successor(kept), Some(founding)) = (self.lineage(report), report.founding)
        else {
            return Ok(());
        };
        let own = self.last_log().map(|last| (last.leader_id.term, last.index));
        if !self.is_voter() && own <= Some((kept.term, kept.index)) {
            return Err(StopReason::Recovered(founding));
        }
        let cause =
            format!("{path:?} is from before the cluster was recovered, as node {node} shows");
        Err(Problem::new(cause, REJOIN).into())
    }

    /// Stops a starting node if the voters that it finds all belong to other foundings.
    fn check_same_cluster(&self, reports: &Reports) -> Result<(), Problem> {
        let Some(own) = self.identity.founding() else { return Ok(()) };
        let sibling = reports.values().find(|one| self.lineage(one) == Lineage::Sibling);
        let two_clusters = sibling.map(|Report { id: RaftId { node, .. }, .. }| {
            let cause =
                format!("this node and node {node} are from different recoveries of the cluster");
            Problem::new(cause, format!("stop the one that should go, and {REJOIN}"))
        });
        if self.has_joined() {
            two_clusters.iter().for_each(|error| tracing::error!("{error}"));
            return Ok(());
        }
        if reports.values().any(|one| one.founding == Some(own)) {
            return Ok(());
        }
        if let Some(error) = two_clusters {
            return Err(error);
        }
        let unrelated = reports.values().filter(|one| self.lineage(one) == Lineage::Unrelated);
        let foundings = Vec::from_iter(unrelated.filter_map(|report| report.founding));
        let listed = self.identity.voters.len().max(self.identity.founding_servers().len());
        let is_majority =
            |id: &&Uuid| foundings.iter().filter(|other| other == id).count() > listed / 2;
        match foundings.iter().find(is_majority) {
            None => Ok(()),
            Some(theirs) => Err(Problem::new(
                format!(
                    "{:?} holds the data of cluster {own}, but the voters are cluster {theirs} \
                     (these are founding ids, which differ even if the cluster ids are the same)",
                    self.identity.host.metadata().0
                ),
                "correct controller.quorum.voters or .bootstrap.servers, or log.dirs",
            )),
        }
    }
}
