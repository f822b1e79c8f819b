//! A classic group's side of a change of protocol: it hands its members over, or takes them back.

use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::JoinGroupResponse;

use super::{Classic, ClassicMember, Phase, Protocols};
use crate::coordinator::groups::identity::Client;
use crate::coordinator::groups::{CONSUMER, Step};

/// A classic member, as either type of group hands it to the other.
pub(in crate::coordinator::groups) struct Migrant {
    pub(crate) id: String,
    pub(crate) instance: Option<String>,
    pub(crate) client: Client,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocols: Protocols,
    /// Empty from the member's JoinGroup until the leader's SyncGroup.
    pub(crate) assignment: Bytes,
    pub(crate) seen_at: Duration,
    pub(crate) is_restored: bool,
}

/// The members of a live classic group, which are all in one generation.
pub(in crate::coordinator::groups) struct Generation {
    pub(crate) number: i32,
    pub(crate) members: Vec<Migrant>,
}

impl Classic {
    pub(in crate::coordinator::groups) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(in crate::coordinator::groups) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    /// The assignor of this generation, or of the first if that has not begun.
    pub(in crate::coordinator::groups) fn assignor(&self) -> String {
        if self.protocol.is_empty() { self.pick_protocol() } else { self.protocol.clone() }
    }

    /// A copy of the members, from which to build a `consumer` group.
    pub(in crate::coordinator::groups) fn generation(&self, now: Duration) -> Generation {
        let members = self.members.iter().map(|(id, member)| Migrant {
            id: id.clone(),
            instance: member.instance.clone(),
            client: member.client.clone(),
            session_timeout: member.session_timeout,
            rebalance_timeout: member.rebalance_timeout,
            protocols: member.protocols.clone(),
            assignment: member.assignment.clone(),
            // A member that waits for an answer sends no heartbeats.
            seen_at: member.deadline().map_or(now, |_| member.seen_at),
            is_restored: member.is_restored,
        });
        Generation { number: self.generation, members: members.collect() }
    }

    /// Ends a group that has been upgraded. Each member that waits in a SyncGroup is told to
    /// rejoin. Returns the waiting JoinGroups by member id, for the `consumer` group to answer.
    pub(in crate::coordinator::groups) fn take_joins(
        &mut self,
    ) -> Vec<(String, Sender<JoinGroupResponse>)> {
        let joins = self.members.iter_mut().filter_map(|(id, member)| {
            let joining = member.joining.take();
            member.fail_requests(Code::RebalanceInProgress);
            Some((id.clone(), joining?))
        });
        joins.collect()
    }

    /// Takes over from a `consumer` group, whose members must share a protocol.
    ///
    /// The group starts with a rebalance, because none of its members knows that it has to lead and
    /// to watch the topics. The generation stays, so that they can commit before they rejoin.
    pub(in crate::coordinator::groups) fn downgraded(
        step: &mut Step<'_>,
        generation: Generation,
    ) -> Self {
        let members = generation.members.into_iter().map(|migrant| {
            let member = ClassicMember {
                instance: migrant.instance,
                client: migrant.client,
                session_timeout: migrant.session_timeout,
                rebalance_timeout: migrant.rebalance_timeout,
                protocols: migrant.protocols,
                assignment: migrant.assignment,
                seen_at: migrant.seen_at,
                is_restored: migrant.is_restored,
                ..ClassicMember::default()
            };
            (migrant.id, member)
        });
        let mut group = Self {
            protocol_type: CONSUMER.to_owned(),
            phase: Phase::Stable,
            generation: generation.number,
            members: members.collect(),
            ..Self::default()
        };
        group.protocol = group.pick_protocol();
        group.rebalance(step);
        group.store(step);
        group
    }
}
