//! The leader's side of joining. Each `node.id` has one member, which inherits the last one's vote.
//!
//! A node with a new member id first becomes a learner, then takes its old member's place by a
//! joint change. Each step can be repeated, so a later leader finishes what an earlier one began.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::watch::WatchReceiver;

use super::peer::Peer;
use super::wire::{Admission, Applicant, Report};
use super::{Membership, Quorum, RaftId};
use crate::metadata::{BrokerStatus, Image};
use crate::net::Address;

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(8);

type Step = ChangeMembers<RaftId, Address>;

impl Quorum {
    pub(super) async fn admit(&self, applicant: &Applicant) -> Admission {
        let admission = async {
            // A lone voter dials itself on loopback, but the log must say where others reach it.
            let mut address = &applicant.address;
            if applicant.incarnation != self.identity.incarnation {
                // A detour is not recorded, since it may work only from this node.
                address = self.identity.listed(applicant.id.node).unwrap_or(address);
                self.check_applicant(applicant, address).await?;
            }
            let _guard = self.changing_members.lock().await;
            loop {
                let membership = self.membership().await.map_err(Admission::Later)?;
                let step = next_step(applicant.id, address, &membership, &self.images.borrow())?;
                let Some(step) = step else { break };
                tracing::info!("admitting {}: {step}", applicant.id);
                let changed = self.raft.change_membership(step, false).await;
                changed.map_err(|error| Admission::Later(error.to_string()))?;
            }
            // The applicant is reachable again, so end the replication back-off for it.
            let _ = self.raft.trigger().reset_backoff([applicant.id]).await;
            Ok(Admission::Member)
        };
        match tokio::time::timeout(ADMISSION_TIMEOUT, admission).await {
            Ok(Ok(admission) | Err(admission)) => admission,
            Err(_) => Admission::Later("the controller cannot reach a majority".to_owned()),
        }
    }

    /// The committed membership, once any joint change has been taken to its end. The caller holds
    /// `changing_members`.
    pub(super) async fn membership(&self) -> Result<Membership, String> {
        loop {
            let committed = self.raft.with_raft_state(|state| {
                let members = &state.membership_state;
                let latest = members.effective();
                (latest.log_id() == members.committed().log_id())
                    .then(|| latest.membership().clone())
            });
            let membership = committed.await.ok().flatten();
            let membership = membership.ok_or("a change of membership is under way")?;
            let [_, last] = &membership.get_joint_config()[..] else { return Ok(membership) };
            let finish = ChangeMembers::ReplaceAllVoters(last.clone());
            self.raft.change_membership(finish, true).await.map_err(|error| error.to_string())?;
        }
    }

    /// openraft leaves a joint change half done if its leader, or the caller, goes away.
    pub(super) async fn finish_membership_change(&self) {
        if let Ok(_guard) = self.changing_members.try_lock() {
            _ = tokio::time::timeout(ADMISSION_TIMEOUT, self.membership()).await;
        }
    }

    /// The applicant must know the cluster's format, and still have all that it has acknowledged.
    async fn check_applicant(&self, applicant: &Applicant, at: &Address) -> Result<(), Admission> {
        // Read this before probing the applicant, whose log can only have grown in between.
        let acknowledged =
            self.log.vote().and_then(|vote| self.network.acknowledged(vote, applicant.id));
        let report = self.find_applicant(applicant, at).await?;
        let format = self.images.borrow().format.0;
        if report.version < format {
            return Err(Admission::Later(format!(
                "the cluster uses format {format}, which this release does not know: upgrade it"
            )));
        }
        match report.details {
            Some(details) if details.last_log < acknowledged => Err(Admission::RolledBack),
            _ => Ok(()),
        }
    }

    /// The applicant must answer at `at`, and no other process at its `node.id`'s old address.
    async fn find_applicant(
        &self,
        applicant: &Applicant,
        at: &Address,
    ) -> Result<Report, Admission> {
        let node = applicant.id.node;
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let earlier = members.nodes().filter(|(id, old)| id.node == node && *old != at);
        for address in Vec::from_iter(earlier.map(|(_, address)| address).chain([at])) {
            match Peer::new(self.identity.clone(), address.clone(), 1).probe().await {
                Ok(report)
                    if report.is_duplicate_of(node, applicant.incarnation)
                        && report.founding == self.identity.founding() =>
                {
                    return Err(Admission::Duplicate(address.clone()));
                }
                Ok(report) if address == at && report.incarnation == applicant.incarnation => {
                    return Ok(report);
                }
                _ => {}
            }
        }
        Err(Admission::Later(format!("the controller cannot reach this node at {at}")))
    }
}

/// The next membership change that the applicant needs, or `None` if it is fully admitted.
fn next_step(
    id: RaftId,
    address: &Address,
    membership: &Membership,
    image: &Image,
) -> Result<Option<Step>, Admission> {
    let is_stale = |other: &RaftId| other.node == id.node && *other != id;
    let stale: BTreeSet<_> = membership.nodes().map(|(id, _)| *id).filter(is_stale).collect();
    let voters: BTreeSet<_> = membership.voter_ids().collect();
    let inherits_vote = stale.iter().any(|old| voters.contains(old) || old.is_vacancy());

    // A removed learner gets no more metadata, so a broker that still serves must not be removed.
    let serves = |other: &RaftId| {
        image.brokers.get(&other.node).is_some_and(|broker| {
            broker.directory == other.directory && broker.status != BrokerStatus::Fenced
        })
    };
    if !inherits_vote && stale.iter().any(serves) {
        return Err(Admission::Later("this node.id's last session has not ended".to_owned()));
    }

    let mut wanted: BTreeSet<_> = voters.difference(&stale).copied().collect();
    wanted.extend(inherits_vote.then_some(id));
    let node = || [(id, address.clone())].into();
    Ok(match membership.get_node(&id) {
        None => Some(Step::AddNodes(node())),
        // Every message names the member that it is meant for, so a new address confuses nobody.
        Some(recorded) if recorded != address => Some(Step::SetNodes(node())),
        _ if wanted != voters => Some(Step::ReplaceAllVoters(wanted)),
        _ if !stale.is_empty() => Some(Step::RemoveNodes(stale)),
        _ => None,
    })
}
