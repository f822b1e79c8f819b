//! `stave recover`: a new founding around one stopped node, when most voters' disks are gone.
//!
//! The survivor's metadata may lack the last changes. So every broker starts fenced, and every epoch
//! and producer id jumps past any that those changes could have given out. The new Raft files are
//! written beside the old ones, and one change to the identity file switches between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::{LogId, StoredMembership};
use serde::Serialize;
use stave_protocol::{BrokerId, Problem};
use uuid::Uuid;

use super::peer::Connection;
use super::probing::{Lineage, lineage};
use super::store::{self, Stored};
use super::wire::Report;
use super::{Host, Membership, RaftId, quorum_setting};
use crate::cluster::controller::{Controller, ControllerConfig};
use crate::config::Config;
use crate::metadata::{ClusterTime, Format, Image, Predecessor};
use crate::net::Address;

/// More changes to one partition than a survivor can plausibly have missed.
const EPOCH_JUMP: i32 = 1_000_000;
/// The jump for broker epochs and producer ids, which have 64 bits.
const ID_JUMP: i64 = 1 << 32;
/// How much that jump grows for each second of the metadata's age.
const IDS_A_SECOND: i64 = 1_000_000;
/// 2026-01-01, for metadata that has no date of its own.
const FIRST_DATE_MS: i64 = 1_767_225_600_000;

/// What `stave recover` does to a node, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RecoveryPlan {
    /// The node's id.
    pub node: i32,
    /// What the recovery does to the node.
    pub action: RecoveryAction,
    /// The cluster's id, which does not change.
    pub cluster_id: String,
    /// The voters, as this node last knew them.
    pub voters: Vec<i32>,
    /// The nodes from before the recovery that still run.
    pub running: Vec<i32>,
    /// How many entries of the metadata log the recovered cluster has.
    pub entries_kept: u64,
    /// How many more entries some node is known to have. Others may be lost that no node shows.
    pub entries_lost: u64,
    /// How many topics this node's metadata has.
    pub topics: usize,
    /// How many partitions this node was known to hold all acknowledged records of.
    pub partitions_complete_here: usize,
    /// The other partitions. Each needs another broker's disk, or else an unclean election.
    pub partitions_at_risk: Vec<PartitionAtRisk>,
}

/// What becomes of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryAction {
    /// It becomes the only voter of a new quorum, with its own metadata.
    Rebuild,
    /// Another node has rebuilt the quorum. This one takes that metadata, and keeps its logs.
    Rejoin,
}

/// A partition of which the node may lack acknowledged records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PartitionAtRisk {
    /// Its topic's name.
    pub topic: String,
    /// Its number in the topic.
    pub partition: i32,
    /// Its replicas.
    pub replicas: Vec<i32>,
    /// The replicas that were known to hold all acknowledged records.
    pub complete_on: Vec<i32>,
}

/// Plans the recovery of a stopped node, and carries it out if `execute` is true.
pub(crate) async fn recover(
    config: &Config,
    host: &Arc<dyn Host>,
    settings: ControllerConfig,
    action: RecoveryAction,
    execute: bool,
) -> Result<RecoveryPlan, Problem> {
    let member_info = host.member_info();
    let id = RaftId { node: config.node_id, directory: member_info.member };
    let directory = member_info.raft_directory(host.metadata().0);
    let stored = store::read(&directory).map_err(store::refuse)?;
    let (Some(founding), Some(last_log)) = (member_info.founding, stored.last_log) else {
        return Err(Problem::new(
            format!("{:?} has no metadata of any cluster", host.metadata().0),
            "run this on a node that still has its disk; an empty one rejoins by itself",
        ));
    };
    let reports = probe_all(config, &**host, &stored.membership).await;
    let lineage = |report| lineage(Some(founding), &stored.image.predecessors, report);
    let old = Vec::from_iter(reports.iter().filter(|one| one.founding == Some(founding)));
    let mut plan = describe(id.node, &stored, &old);

    let recovered = reports.iter().find_map(|report| match lineage(report) {
        Lineage::Successor(kept) => Some((report.founding?, kept.index + 1)),
        Lineage::Sibling => Some((report.founding?, 0)),
        _ => None,
    });
    match (action, recovered) {
        (RecoveryAction::Rebuild, Some(_)) => {
            return Err(Problem::new(
                "another node has already rebuilt the quorum",
                "add --rejoin, to have this node join it and keep its logs",
            ));
        }
        (RecoveryAction::Rejoin, None) => {
            return Err(Problem::new(
                "no node of a rebuilt quorum answers",
                "start the node that was recovered, and list it in controller.quorum.voters here",
            ));
        }
        _ => {}
    }
    if let Some((theirs, entries_kept)) = recovered {
        let entries_lost = plan.entries_kept.saturating_sub(entries_kept);
        plan = RecoveryPlan { action, entries_kept, entries_lost, ..plan };
        if execute {
            store::begin_founding(host, theirs, None).await?;
        }
        return Ok(plan);
    }

    check_rebuild(config, id, &stored, &old)?;
    check_listed(config, &reports)?;
    if execute {
        let kept = Predecessor { founding, term: last_log.leader_id.term, index: last_log.index };
        let term = stored.vote.map_or(0, |vote| vote.leader_id.term).max(kept.term) + 1;
        let first = Some(LogId::new(LeaderId { term, node_id: id }, kept.index + 1));
        let membership = StoredMembership::new(first, sole_voter(config, id, &stored.membership));
        let image = recovered_image(stored.image, kept, settings, host.date_ms());
        store::begin_founding(host, host.random_id(), Some((membership, image))).await?;
    }
    Ok(plan)
}

/// Probes every other node in the log or the settings, and then the voters that they name.
async fn probe_all(config: &Config, host: &dyn Host, membership: &Membership) -> Vec<Report> {
    let members = membership.nodes().map(|(id, address)| (id.node, address.clone()));
    let mut nodes = BTreeMap::from_iter(members.chain(config.voters.clone()));
    nodes.remove(&config.node_id);
    let probe = async |address: &Address| {
        let mut connection =
            Connection::open(host, address, config.quorum_timeouts.probe()).await.ok()?;
        Some(connection.probe().await.ok()?.0)
    };
    let first =
        join_all(Vec::from_iter(nodes.values().chain(&config.bootstrap_servers).map(probe))).await;
    let named =
        first.iter().flatten().filter_map(|one| one.details.as_ref()).flat_map(|it| &it.voters);
    let unasked =
        named.filter(|(id, _)| id.node != config.node_id && !nodes.contains_key(&id.node));
    let second = join_all(BTreeMap::from_iter(unasked).into_values().map(probe)).await;
    // A bootstrap server may be one of the nodes that the log names.
    let reports = first.into_iter().chain(second).flatten();
    BTreeMap::from_iter(reports.map(|report| (report.id, report))).into_values().collect()
}

/// `old` are the reports of the running nodes of the same founding.
fn check_rebuild(
    config: &Config,
    id: RaftId,
    stored: &Stored,
    old: &[&Report],
) -> Result<(), Problem> {
    let present = BTreeSet::from_iter(old.iter().map(|report| report.id).chain([id]));
    let is_majority = |voters: &BTreeSet<RaftId>| 2 * (voters & &present).len() > voters.len();
    let has_majority = stored.membership.get_joint_config().iter().all(is_majority);
    // A lone voter is always a majority, but needs recovery when it is restored from a backup.
    let is_alone = stored.membership.voter_ids().eq([id]);
    if (has_majority && !is_alone) || old.iter().any(|report| report.leads) {
        let nodes = Vec::from_iter(old.iter().map(|report| report.id.node.0));
        return Err(Problem::new(
            format!(
                "the cluster needs no recovery: with this node and {nodes:?} it has a majority"
            ),
            "start this node as it is; one whose disk is lost rejoins with empty log.dirs",
        ));
    }
    if !config.is_controller {
        return Err(Problem::new(
            format!("node {} is only a broker, so it cannot be the new quorum's voter", id.node),
            "add controller to its process.roles, or run this on a voter that has its disk",
        ));
    }
    let is_ahead = |report: &&&Report| {
        report.details.as_ref().is_some_and(|it| it.is_controller && it.last_log > stored.last_log)
    };
    match old.iter().find(is_ahead) {
        None => Ok(()),
        Some(Report { id: RaftId { node, .. }, .. }) => Err(Problem::new(
            format!("node {node} has later metadata than this one"),
            format!("stop node {node}, and run this there"),
        )),
    }
}

/// An emptied node founds a cluster once all those in its settings are empty too, so they must name
/// the survivor. The settings of nodes that are stopped cannot be seen, but are mostly the same.
fn check_listed(config: &Config, reports: &[Report]) -> Result<(), Problem> {
    let (survivor, address) = (config.node_id, &config.internal_advertised);
    let emptied = reports.iter().filter(|one| one.founding.is_none());
    let lists = emptied.map(|one| (one.id.node, &one.listed, one.bootstrap_servers()));
    let mut lists = lists.chain([(survivor, &config.voters, &config.bootstrap_servers[..])]);
    // The survivor is stopped, so a bootstrap server counts only if it is spelt as advertised.
    match lists.find(|(_, ids, servers)| !ids.contains_key(&survivor) && !servers.contains(address))
    {
        None => Ok(()),
        Some((node, _, servers)) => Err(Problem::new(
            format!(
                "{} on node {node} lacks node {survivor}, so emptied nodes would found a second \
                 cluster",
                quorum_setting(servers)
            ),
            format!(
                "add node {survivor}, at {address}, to that setting on every node, before any of \
                 them starts"
            ),
        )),
    }
}

fn describe(node: BrokerId, stored: &Stored, old: &[&Report]) -> RecoveryPlan {
    let numbers = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
    let (mut partitions_complete_here, mut partitions_at_risk) = (0, Vec::new());
    for topic in stored.image.topic_ids.values().map(|id| &stored.image.topics[id]) {
        for (index, partition) in (0..).zip(topic.partitions.iter()) {
            // With slack, no single replica is known to have every committed record.
            let complete_on = numbers(&Vec::from_iter(
                partition.state.electable().filter(|_| partition.state.slack == 0),
            ));
            if complete_on.contains(&node.0) {
                partitions_complete_here += 1;
            } else {
                let (topic, replicas) =
                    (topic.name.to_string(), numbers(&partition.state.replicas));
                partitions_at_risk.push(PartitionAtRisk {
                    topic,
                    partition: index,
                    replicas,
                    complete_on,
                });
            }
        }
    }
    let entries_kept = stored.last_log.map_or(0, |last| last.index + 1);
    let ends = old.iter().filter_map(|report| Some(report.details.as_ref()?.last_log?.index + 1));
    RecoveryPlan {
        node: node.0,
        action: RecoveryAction::Rebuild,
        cluster_id: stored.image.cluster_id(),
        voters: super::voter_nodes(&stored.membership).into_iter().map(|id| id.0).collect(),
        running: old.iter().map(|report| report.id.node.0).collect(),
        entries_kept,
        entries_lost: ends.max().unwrap_or(0).saturating_sub(entries_kept),
        topics: stored.image.topics.len(),
        partitions_complete_here,
        partitions_at_risk,
    }
}

/// The survivor is the only voter. Each other voter leaves a vacancy, to fill when it rejoins.
fn sole_voter(config: &Config, id: RaftId, old: &Membership) -> Membership {
    let voters = super::voter_nodes(old);
    let others =
        old.nodes().filter(|(other, _)| other.node != id.node && voters.contains(&other.node));
    let vacancies = others.map(|(other, address)| (RaftId::vacancy(other.node), address.clone()));
    let nodes = BTreeMap::from_iter(vacancies.chain([(id, config.internal_advertised.clone())]));
    Membership::new(vec![[id].into()], nodes).expect("the voter is among the nodes")
}

/// The new founding's first image.
fn recovered_image(
    mut image: Image,
    kept: Predecessor,
    settings: ControllerConfig,
    date_ms: i64,
) -> Image {
    let now = tokio::time::Instant::now().into_std();
    let brokers = Vec::from_iter(image.brokers.iter().map(|(&id, broker)| (id, broker.epoch)));
    let first_founding: Uuid = image.predecessors.first().unwrap_or(&kept).founding;
    let mut controller = Controller::<()>::new(image.clone(), first_founding, settings, now);
    controller.handle_gone(&brokers);
    controller.poll_change().iter().for_each(|fencing| assert!(image.apply(fencing)));

    // The same backup can be recovered twice. So the jump grows with the backup's age, faster than
    // any cluster uses up epochs and ids.
    let age_ms = date_ms.saturating_sub(image.time.map_or(FIRST_DATE_MS, ClusterTime::unix_ms));
    let age_seconds = (age_ms / 1000).clamp(0, 1 << 28) as i32;
    for id in Vec::from_iter(image.topics.keys().copied()) {
        for partition in Arc::make_mut(&mut image.topics[&id]).partitions.iter_mut() {
            partition.state.leader_epoch.0 += EPOCH_JUMP + age_seconds;
            partition.state.partition_epoch.0 += EPOCH_JUMP + age_seconds;
        }
    }
    let id_jump = ID_JUMP + i64::from(age_seconds) * IDS_A_SECOND;
    image.last_broker_epoch.0 += id_jump;
    image.next_producer_id += id_jump;
    image.format = image.format.max(Format::V2);
    image.predecessors.push(kept);
    image.version += 1;
    image
}
