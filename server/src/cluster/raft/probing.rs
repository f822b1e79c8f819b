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
    /// What answered at each of a controller's bootstrap servers, which may be the node itself.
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
    /// It stops early at a report that is `enough`.
    pub(super) async fn probe_voters(
        &self,
        enough: impl Fn(&Report) -> bool,
    ) -> Result<Round, StopReason> {
        let probe = async |peer: Peer| {
            let (report, round_trip) = peer.timed_probe().await.ok()?;
            self.timers().handle_round_trip(round_trip);
            Some(report)
        };
        let probe_voter = async |node: BrokerId, address: Address| {
            let report = probe(self.cached_peer(node, &address)).await;
            Some((None, report.filter(|report| report.id.node == node)?))
        };
        let probe_server =
            async |index: usize| Some((Some(index), probe(self.servers[index].clone()).await?));
        let mut wanted = Vec::from_iter(self.identity.voters.clone());
        wanted.extend(self.voters().into_iter().map(|(id, address)| (id.node, address)));
        let (mut asked, mut probes) =
            (BTreeSet::from([self.identity.id.node]), FuturesUnordered::new());
        probes.extend((0..self.servers.len()).map(|index| probe_server(index).left_future()));
        let (mut reports, mut at_servers) = (Reports::new(), vec![None; self.servers.len()]);
        loop {
            let new = wanted.drain(..).filter(|(node, _)| asked.insert(*node));
            probes.extend(new.map(|(node, address)| probe_voter(node, address).right_future()));
            let Some(answer) = probes.next().await else { break };
            let Some((server, report)) = answer else { continue };
            if let Some(index) = server {
                at_servers[index] = Some(report.clone());
            }
            if report.id.node == self.identity.id.node {
                continue;
            }
            asked.insert(report.id.node);
            self.check_lineage(&report)?;
            if let (Lineage::Same, Some(details)) = (self.lineage(&report), &report.details) {
                wanted
                    .extend(details.voters.iter().map(|(id, address)| (id.node, address.clone())));
            }
            let is_enough = enough(&report);
            reports.insert(report.id.node, report);
            if is_enough {
                break;
            }
        }
        self.check_same_cluster(&reports)?;
        Ok(Round { reports, at_servers })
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

    /// The connections to a node, which are reused from one round of probes to the next.
    fn cached_peer(&self, node: BrokerId, recorded: &Address) -> Peer {
        let mut peers = self.probed_peers.lock().expect("no holder panics");
        let address = self.identity.locate(node, recorded);
        let kept = peers.remove(&node).filter(|peer| peer.address() == address);
        let peer = kept.unwrap_or_else(|| self.identity.peer(node, address, CONNECTIONS_MAX));
        peers.entry(node).or_insert(peer).clone()
    }

    /// The reports of all the other members that answer, observers too.
    pub(super) async fn probe_members(&self) -> Vec<Report> {
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let others = members.nodes().filter(|(id, _)| **id != self.identity.id && !id.is_vacancy());
        let peers = Vec::from_iter(others.map(|(id, address)| self.cached_peer(id.node, address)));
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
        let listed = self.identity.voters.len().max(self.servers.len());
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
