//! Adding and removing voters: Kafka's AddRaftVoter and RemoveRaftVoter (KIP-853).

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kafka_protocol::ResponseError as Code;
use openraft::ChangeMembers;
use openraft::type_config::alias::LogIdOf;
use stave_protocol::BrokerId;

use super::peer::Peer;
use super::wire::{Message, Reply, Report, Unchanged, VoterChange};
use super::{Membership, Quorum, RaftId, Types, quorum_setting};
use crate::cluster::controller::ApiError;
use crate::metadata::Format;
use crate::net::Address;

impl Quorum {
    /// Asks the leader, once. `None` if there is none to ask.
    pub(crate) async fn change_voters(&self, change: VoterChange) -> Option<Result<(), Unchanged>> {
        let Reply::Report(controller) = self.ask_leader(Message::Probe).await? else { return None };
        // A controller of an older release could not read the request.
        if controller.version < Format::V2.0 {
            return Some(Err(not_upgraded()));
        }
        Some(match self.ask_leader(Message::ChangeVoters(change)).await {
            Some(Reply::VotersChanged(outcome)) => outcome,
            _ => Err(Unchanged::Later("the controller did not answer".to_owned())),
        })
    }

    pub(super) async fn change_voters_here(&self, change: VoterChange) -> Result<(), Unchanged> {
        let later = |why: &str| Unchanged::Later(why.to_owned());
        let guard = self.changing_members.lock().await;
        let image = self.latest().await.ok_or_else(|| later("the controller has no majority"))?;
        if image.format < Format::V2 {
            return Err(not_upgraded());
        }
        let membership = self.membership().await.map_err(Unchanged::Later)?;
        let last_log = self.last_log();
        let reports = self.probe_concerned(&membership, change.node).await;
        let voters = plan(change, &membership, &reports, last_log)?;

        // A leader that is being removed first transfers leadership, and its successor removes it.
        if !voters.contains(&self.identity.id) {
            let successor = voters.iter().filter_map(|id| Some((id, reports.get(id)?)));
            let successor =
                successor.max_by_key(|(_, one)| one.details.as_ref().map(|it| it.last_log));
            let (&successor, _) = successor.expect("a majority of the voters answers");
            _ = self.raft.trigger().transfer_leader(successor).await;
            return Err(later("the controller is handing over, since it is the one to be removed"));
        }
        let vacancy = RaftId::vacancy(change.node);
        let step = match membership.get_node(&vacancy) {
            Some(_) if !change.votes && voters.iter().copied().eq(membership.voter_ids()) => {
                ChangeMembers::RemoveNodes([vacancy].into())
            }
            _ => ChangeMembers::ReplaceAllVoters(voters),
        };
        tracing::info!("changing the voters, as an operator asks: {step}");
        let changed = self.raft.change_membership(step, true).await;
        changed.map_err(|error| Unchanged::Later(error.to_string()))?;
        drop(guard);
        if !change.votes {
            self.remove_learner(change.node).await;
        }
        Ok(())
    }

    /// The reports of the voters and of `node`, from those that answer.
    async fn probe_concerned(
        &self,
        membership: &Membership,
        node: BrokerId,
    ) -> BTreeMap<RaftId, Report> {
        let voters = BTreeSet::from_iter(membership.voter_ids());
        let concerned = membership.nodes().filter(|(id, _)| voters.contains(id) || id.node == node);
        let probe = async |id: RaftId, address: &Address| self.probe_member(id, address).await;
        let reports = join_all(concerned.map(|(&id, address)| probe(id, address))).await;
        let reports = reports.into_iter().flatten().map(|one| self.list_servers(membership, one));
        join_all(reports).await.into_iter().map(|report| (report.id, report)).collect()
    }

    /// Adds the nodes that a controller's bootstrap servers lead to, as if it had listed their ids.
    async fn list_servers(&self, membership: &Membership, mut report: Report) -> Report {
        let identify = async |server: &Address| {
            let node = match membership.nodes().find(|(_, recorded)| *recorded == server) {
                Some((id, _)) => id.node,
                None => {
                    Peer::new(self.identity.clone(), server.clone(), 1).probe().await.ok()?.id.node
                }
            };
            Some((node, server.clone()))
        };
        let found = join_all(report.bootstrap_servers().iter().map(identify)).await;
        report.listed.extend(found.into_iter().flatten());
        report
    }
}

/// The voters after a change, if it is safe. `last_log` is the leader's, from before the `reports`.
fn plan(
    change: VoterChange,
    membership: &Membership,
    reports: &BTreeMap<RaftId, Report>,
    last_log: Option<LogIdOf<Types>>,
) -> Result<BTreeSet<RaftId>, Unchanged> {
    let node = change.node;
    let is_meant =
        |id: &RaftId| id.node == node && change.directory.is_none_or(|it| it == id.directory);
    let mut voters = BTreeSet::from_iter(membership.voter_ids());
    if change.votes {
        if voters.iter().any(|id| id.node == node) {
            let message = format!("node {node} is a voter already");
            return Err(Unchanged::Unneeded(ApiError::new(Code::DuplicateVoter, message)));
        }
        voters.insert(check_newcomer(
            node,
            reports.values().find(|one| is_meant(&one.id)),
            last_log,
        )?);
    } else if let Some(&id) = voters.iter().find(|id| is_meant(id)) {
        voters.remove(&id);
    } else if !membership.learner_ids().any(|id| is_meant(&id) && id.is_vacancy()) {
        let message = format!("node {node} is not a voter");
        return Err(Unchanged::Unneeded(ApiError::new(Code::VoterNotFound, message)));
    }

    let nodes = |ids: &mut dyn Iterator<Item = &RaftId>| Vec::from_iter(ids.map(|id| id.node.0));
    let silent = nodes(&mut voters.iter().filter(|id| !reports.contains_key(id)));
    if voters.is_empty() {
        return Err(refuse(format!("node {node} is the only voter")));
    }
    if 2 * silent.len() >= voters.len() {
        return Err(refuse(format!(
            "the voters would be {:?}, and {silent:?} of those do not answer, which leaves no \
             majority: start them, or remove them first",
            nodes(&mut voters.iter())
        )));
    }
    // A node with an empty disk founds a cluster once every voter in its settings is empty too.
    let could_found = |report: &&Report| {
        let mut others = voters.iter().filter(|id| id.node != report.id.node);
        voters.len() > 1
            && report.listed.contains_key(&report.id.node)
            && !others.any(|id| report.listed.contains_key(&id.node))
    };
    match voters.iter().filter_map(|id| reports.get(id)).find(could_found) {
        None => Ok(voters),
        Some(report) => Err(refuse(format!(
            "{} on node {} names none of the other voters, so with an empty disk that node would \
             found a second cluster: list {:?} there, restart it, and try again",
            quorum_setting(report.bootstrap_servers()),
            report.id.node,
            nodes(&mut voters.iter())
        ))),
    }
}

fn check_newcomer(
    node: BrokerId,
    report: Option<&Report>,
    last_log: Option<LogIdOf<Types>>,
) -> Result<RaftId, Unchanged> {
    let Some(Report { id, details: Some(details), .. }) = report else {
        return Err(refuse(format!(
            "node {node} is not an observer that answers: start it with the controller's role, \
             and wait until `stave cluster describe` lists it"
        )));
    };
    if !details.is_controller {
        return Err(refuse(format!(
            "node {node} is only a broker: add controller to its process.roles, and restart it"
        )));
    }
    if details.last_log < last_log {
        return Err(Unchanged::Later(format!("node {node} is still copying the metadata")));
    }
    Ok(*id)
}

fn not_upgraded() -> Unchanged {
    let message = "the voters can be changed only once every node has been upgraded";
    Unchanged::Refused(ApiError::new(Code::UnsupportedVersion, message))
}

fn refuse(message: String) -> Unchanged {
    Unchanged::Refused(ApiError::new(Code::InvalidRequest, message))
}
