//! The leader's side of joining: one member for each `node.id`, with a vote if it is a voter.
//!
//! A node with a new directory id first becomes a learner, then takes its old member's place by a
//! joint change. Each step can be repeated, so a later leader finishes what an earlier one began.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::{ChangeMembers, Membership};

use super::peer::Peer;
use super::wire::{Admission, Applicant};
use super::{Quorum, RaftId};
use crate::metadata::{Address, BrokerStatus};

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(8);

impl Quorum {
    pub(super) async fn admit(&self, applicant: &Applicant) -> Admission {
        let admission = async {
            self.check_applicant(applicant).await?;
            let _turn = self.admitting.lock().await;
            while let Some(step) = self.next_step(applicant, &self.membership().await?)? {
                tracing::info!("admitting {}: {step}", applicant.id);
                let changed = self.raft.change_membership(step, false).await;
                changed.map_err(|error| Admission::Later(error.to_string()))?;
            }
            // It was out of reach until now, and has no reason to sit out the rest of a back-off.
            let _ = self.raft.trigger().reset_backoff([applicant.id]).await;
            Ok(Admission::Member)
        };
        match tokio::time::timeout(ADMISSION_TIMEOUT, admission).await {
            Ok(Ok(admission) | Err(admission)) => admission,
            Err(_) => Admission::Later("the controller cannot reach a majority".to_owned()),
        }
    }

    /// The membership, unless a change to it has yet to commit.
    pub(super) async fn membership(&self) -> Result<Membership<RaftId, Address>, Admission> {
        let settled = self.raft.with_raft_state(|state| {
            let members = &state.membership_state;
            let latest = members.effective();
            (latest.log_id() == members.committed().log_id()).then(|| latest.membership().clone())
        });
        let unsettled = || Admission::Later("a change of membership is under way".to_owned());
        settled.await.ok().flatten().ok_or_else(unsettled)
    }

    /// The applicant must answer where it is to be found, and no rival where its `node.id` was.
    async fn check_applicant(&self, applicant: &Applicant) -> Result<(), Admission> {
        if applicant.incarnation == self.identity.incarnation {
            return Ok(());
        }
        let node = applicant.id.node;
        let expected = self.identity.locate(node, &applicant.address);
        let membership = self.membership().await?;
        let earlier = membership.nodes().filter(|(id, at)| id.node == node && *at != expected);
        let mut addresses: Vec<_> = earlier.map(|(_, address)| address).collect();
        addresses.push(expected);

        for address in addresses {
            match Peer::new(self.identity.clone(), address.clone(), 1).probe().await {
                Ok(report)
                    if report.is_rival_of(node, applicant.incarnation)
                        && report.cluster == self.identity.cluster() =>
                {
                    return Err(Admission::Duplicate(address.clone()));
                }
                Ok(report)
                    if address == expected && report.incarnation == applicant.incarnation =>
                {
                    return Ok(());
                }
                _ => {}
            }
        }
        Err(Admission::Later(format!("the controller cannot reach this node at {expected}")))
    }

    /// The next change that brings the applicant nearer its place, or `None` if it is there.
    fn next_step(
        &self,
        applicant: &Applicant,
        membership: &Membership<RaftId, Address>,
    ) -> Result<Option<ChangeMembers<RaftId, Address>>, Admission> {
        let id = applicant.id;
        let is_stale = |other: &RaftId| other.node == id.node && *other != id;
        let stale: BTreeSet<_> = membership.nodes().map(|(id, _)| *id).filter(is_stale).collect();
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        let listed = self.identity.voters.contains_key(&id.node);

        // A learner that is removed hears nothing more, so it must not be one that still serves.
        let serves = |other: &RaftId| {
            let image = self.images.borrow();
            image.brokers.get(&other.node).is_some_and(|broker| {
                broker.directory == other.directory && broker.status != BrokerStatus::Fenced
            })
        };
        if !listed && stale.iter().any(serves) {
            return Err(Admission::Later("this node.id's last session has not ended".to_owned()));
        }

        let mut wanted: BTreeSet<_> = voters.difference(&stale).copied().collect();
        if listed || wanted.len() < voters.len() {
            wanted.insert(id);
        }
        Ok(match membership.get_node(&id) {
            None => Some(ChangeMembers::AddNodes([(id, applicant.address.clone())].into())),
            // Raft keeps dialling a member's first address for as long as it is a member.
            Some(at) if !wanted.contains(&id) && *at != applicant.address => {
                Some(ChangeMembers::RemoveNodes([id].into()))
            }
            _ if wanted != voters => Some(ChangeMembers::ReplaceAllVoters(wanted)),
            _ if !stale.is_empty() => Some(ChangeMembers::RemoveNodes(stale)),
            _ => None,
        })
    }
}
