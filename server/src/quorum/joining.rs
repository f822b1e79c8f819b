//! How a node finds its place at every start: it asks the voters who they are, and then either
//! applies to their leader or, if there is no cluster yet, founds one.
//!
//! Only the lowest voter founds, and only once *every* voter says that it knows of no cluster. So a
//! voter that lost its disk cannot start a second cluster beside the first.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use stave_engine::BrokerId;
use tokio::time::Instant;
use uuid::Uuid;

use super::peer::Peer;
use super::wire::{Admission, Applicant, Message, Reply, Report};
use super::{CALL_TIMEOUT, Quorum, duplicate_node, store};
use crate::StartError;

const RETRY_DELAY_MIN: Duration = Duration::from_millis(10);
pub(super) const RETRY_DELAY_MAX: Duration = Duration::from_millis(100);
pub(super) const WARNING_INTERVAL: Duration = Duration::from_secs(5);

type Reports = BTreeMap<BrokerId, Report>;

impl Quorum {
    /// Returns once this node is a member, with its vote if it is to have one.
    pub(crate) async fn join(&self) -> Result<(), StartError> {
        let identity = &self.identity;
        let holder = identity.peer(identity.id.node, &identity.address, 1).probe().await;
        if holder.is_ok_and(|holder| holder.is_rival_of(identity.id.node, identity.incarnation)) {
            return Err(duplicate_node(identity.id.node, &identity.address));
        }

        let others = identity.voters.iter().filter(|(node, _)| **node != identity.id.node);
        let others = others.map(|(&node, at)| (node, identity.peer(node, at, 1))).collect();
        let started = Instant::now();
        let mut warn_at = started + WARNING_INTERVAL;
        loop {
            // A stalled voter holds up a survey, but an election in the meantime need not wait.
            let mut leaders = self.leaders();
            let admission = tokio::select! {
                admission = self.try_joining(&others) => admission?,
                _ = leaders.changed() => continue,
            };
            let reason = match admission {
                Admission::Member => return Ok(()),
                Admission::Duplicate(at) => return Err(duplicate_node(identity.id.node, &at)),
                Admission::Later(reason) => reason,
            };
            if Instant::now() >= warn_at {
                tracing::warn!("waiting to join the cluster: {reason}");
                warn_at = Instant::now() + WARNING_INTERVAL;
            }
            let delay = (started.elapsed() / 20).clamp(RETRY_DELAY_MIN, RETRY_DELAY_MAX);
            tokio::time::sleep(delay).await;
        }
    }

    async fn try_joining(
        &self,
        others: &BTreeMap<BrokerId, Peer>,
    ) -> Result<Admission, StartError> {
        let identity = &self.identity;
        let applicant = Applicant {
            id: identity.id,
            incarnation: identity.incarnation,
            address: identity.address.clone(),
        };
        if self.raft.is_leader() {
            return Ok(self.admit(&applicant).await);
        }
        let reports = self.survey(others).await?;
        if let Some((node, _)) = reports.iter().find(|(_, report)| self.may_follow(report)) {
            return Ok(match others[node].call(Message::Join(applicant), CALL_TIMEOUT).await {
                Ok(Reply::Admission(admission)) => admission,
                Ok(_) => Admission::Later(format!("voter {node} gave a wrong reply")),
                Err(error) => Admission::Later(format!("voter {node} failed to answer: {error}")),
            });
        }

        let own = self.report();
        let obstacle = others.keys().find_map(|node| match reports.get(node) {
            None => Some(format!("voter {node} does not answer at {}", identity.voters[node])),
            Some(report) if report.voters.keys().ne(own.voters.keys()) => {
                Some(format!("voter {node} has other ids in controller.quorum.voters"))
            }
            Some(_) => None,
        });
        let lowest = own.voters.keys().next() == Some(&identity.id.node);
        if lowest && obstacle.is_none() && reports.values().all(|one| one.cluster.is_none()) {
            self.found(&reports).await?;
        }
        Ok(Admission::Later(obstacle.unwrap_or_else(|| "the voters have no leader".to_owned())))
    }

    /// The other voters' reports, up to the first from a leader.
    async fn survey(&self, others: &BTreeMap<BrokerId, Peer>) -> Result<Reports, StartError> {
        let probe = async |(&node, peer): (&BrokerId, &Peer)| {
            peer.probe().await.ok().filter(|report| report.id.node == node)
        };
        let mut probes: FuturesUnordered<_> = others.iter().map(probe).collect();
        let mut reports = Reports::new();
        while let Some(report) = probes.next().await {
            let Some(report) = report else { continue };
            let enough = self.may_follow(&report);
            reports.insert(report.id.node, report);
            if enough {
                break;
            }
        }
        self.check_cluster(&reports)?;
        Ok(reports)
    }

    fn may_follow(&self, report: &Report) -> bool {
        report.leads && self.identity.cluster().is_none_or(|own| Some(own) == report.cluster)
    }

    /// Where two nodes disagree on the cluster, the one that most voters contradict is wrong.
    fn check_cluster(&self, reports: &Reports) -> Result<(), StartError> {
        let Some(own) = self.identity.cluster() else { return Ok(()) };
        let clusters = || reports.values().filter_map(|report| report.cluster);
        let majority = |id: &Uuid| {
            clusters().filter(|other| other == id).count() > self.identity.voters.len() / 2
        };
        match clusters().filter(|&id| id != own).find(majority) {
            None => Ok(()),
            Some(theirs) => Err(StartError::new(
                format!(
                    "{:?} holds the data of cluster {own}, but the voters are cluster {theirs}",
                    self.identity.data_dir.path()
                ),
                "correct controller.quorum.voters or log.dirs",
            )),
        }
    }

    async fn found(&self, others: &Reports) -> Result<(), StartError> {
        if self.raft.is_initialized().await.map_err(store::unusable)? {
            return Ok(());
        }
        let identity = &self.identity;
        let cluster = identity.adopt_cluster(Uuid::new_v4()).await?;
        let ids = others.values().map(|report| report.id).chain([identity.id]);
        let voters: BTreeMap<_, _> =
            ids.map(|id| (id, identity.voters[&id.node].clone())).collect();
        self.raft.initialize(voters).await.map_err(store::unusable)?;
        tracing::info!("founded cluster {cluster}");
        Ok(())
    }
}

impl Report {
    /// Whether this is another process than `incarnation`, under the same `node.id`.
    pub(super) fn is_rival_of(&self, node: BrokerId, incarnation: Uuid) -> bool {
        self.id.node == node && self.incarnation != incarnation
    }
}
