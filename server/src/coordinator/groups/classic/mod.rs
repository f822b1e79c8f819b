//! The classic protocol: all members join, the leader assigns, and all fetch their assignments.
//!
//! The broker does not read what they exchange, so eager and cooperative rebalances are the same
//! to it. At least one protocol is always common to all members. A group is stored when it becomes
//! stable or empty, or is downgraded, and a new coordinator goes on from there.

mod join;
mod migration;
mod record;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot::Sender;
pub(super) use join::{
    check_join, check_protocols, join_error, member_id, protocols, reject_join, require_member_id,
};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupResponse, SyncGroupResponse};
pub(super) use migration::{Generation, Migrant};
pub(super) use sync::sync_error;

use super::codec::Reader;
use super::identity::{Client, Instances, Leaver};
use super::{CONSUMER, Commit, Step, text};

/// Protocol names and metadata, in a member's order of preference.
pub(super) type Protocols = Vec<(String, Bytes)>;

#[derive(Default)]
pub(super) struct Classic {
    pub(super) protocol_type: String,
    /// When the group's record was written, if it has one.
    pub(super) stored_at_ms: Option<i64>,
    phase: Phase,
    generation: i32,
    /// The protocol and the leader of this generation. Both are empty in an empty group, and a
    /// group that has just been downgraded has no leader.
    protocol: String,
    leader: String,
    members: BTreeMap<String, ClassicMember>,
    /// Ids given out with MEMBER_ID_REQUIRED, each with the time by which it must be used.
    pending: BTreeMap<String, Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for every member's JoinGroup, at most `until`. A group that was empty also waits out
    /// `group.initial.rebalance.delay.ms`.
    Joining {
        until: Duration,
        delay_until: Option<Duration>,
    },
    /// Waiting for the leader's SyncGroup.
    Syncing,
    Stable,
}

#[derive(Default)]
struct ClassicMember {
    instance: Option<String>,
    client: Client,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    protocols: Protocols,
    assignment: Bytes,
    seen_at: Duration,
    /// The member was replayed from the log, which may lack a newer holder of its instance id.
    is_restored: bool,
    /// The deadline for this generation's SyncGroup, until the member has sent it.
    sync_by: Option<Duration>,
    joining: Option<Sender<JoinGroupResponse>>,
    syncing: Option<Sender<SyncGroupResponse>>,
}

impl ClassicMember {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    fn renew_session(&mut self, now: Duration) {
        (self.seen_at, self.is_restored) = (now, false);
    }

    /// A member that waits for an answer sends no heartbeats.
    fn deadline(&self) -> Option<Duration> {
        let is_waiting = self.joining.is_some() || self.syncing.is_some();
        let session_end = self.seen_at + self.session_timeout;
        (!is_waiting).then(|| self.sync_by.unwrap_or(Duration::MAX).min(session_end))
    }

    fn fail_requests(&mut self, code: Code) {
        if let Some(reply) = self.joining.take() {
            _ = reply.send(join::join_error(code));
        }
        if let Some(reply) = self.syncing.take() {
            _ = reply.send(sync_error(code));
        }
    }
}

impl Classic {
    /// Whether the group has no members, not even pending ones.
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty() && self.pending.is_empty()
    }

    fn static_member(&self, instance: &str) -> Option<&String> {
        let has_it =
            |(_, member): &(_, &ClassicMember)| member.instance.as_deref() == Some(instance);
        self.members.iter().find(has_it).map(|(id, _)| id)
    }

    fn identify(&self, id: &str, instance: Option<&str>) -> Result<&ClassicMember, Code> {
        match (self.members.get(id), instance) {
            (Some(member), _) if instance.is_none() || member.instance.as_deref() == instance => {
                Ok(member)
            }
            (_, Some(instance))
                if self.static_member(instance).is_some_and(|id| !self.members[id].is_restored) =>
            {
                Err(Code::FencedInstanceId)
            }
            _ => Err(Code::UnknownMemberId),
        }
    }

    /// Checks that a request is from a member of this generation, and renews that member's session.
    fn validate_member(
        &mut self,
        now: Duration,
        (id, instance): (&str, Option<&str>),
        generation: i32,
    ) -> Result<&mut ClassicMember, Code> {
        self.identify(id, instance)?;
        let member = self.members.get_mut(id).filter(|_| generation == self.generation);
        let member = member.ok_or(Code::IllegalGeneration)?;
        member.renew_session(now);
        Ok(member)
    }

    pub(super) fn heartbeat(
        &mut self,
        now: Duration,
        request: &HeartbeatRequest,
    ) -> Result<(), Code> {
        let sender = (&*request.member_id, request.group_instance_id.as_deref());
        self.validate_member(now, sender, request.generation_id)?;
        match self.phase {
            Phase::Joining { .. } => Err(Code::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Members commit what they have read just before they join again, so only `Syncing` refuses.
    pub(super) fn admit_commit(
        &mut self,
        now: Duration,
        commit: &Commit,
        is_transactional: bool,
    ) -> Result<(), Code> {
        self.validate_member(now, (&commit.member, commit.instance.as_deref()), commit.generation)?;
        match self.phase {
            Phase::Syncing if !is_transactional => Err(Code::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub(super) fn leave<'a>(
        &mut self,
        step: &mut Step<'_>,
        leavers: impl Iterator<Item = Leaver<'a>>,
    ) -> Vec<Result<(), Code>> {
        let before = self.members.len();
        let instances = Instances::of(self.members.iter().map(|(id, one)| (id, &one.instance)));
        let remove = |leaver| {
            let id = instances.member_id(leaver)?;
            if self.pending.remove(id).is_some() {
                return Ok(());
            }
            self.members
                .remove(id)
                .ok_or(Code::UnknownMemberId)?
                .fail_requests(Code::UnknownMemberId);
            Ok(())
        };
        let results = leavers.map(remove).collect();
        self.after_removals(step, before);
        results
    }

    pub(super) fn resume(&mut self, now: Duration) {
        self.members.values_mut().for_each(|member| member.seen_at = now);
        if let Phase::Joining { until, .. } = &mut self.phase {
            let longest = self.members.values().map(|member| member.rebalance_timeout).max();
            *until = now + longest.unwrap_or_default();
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let (now, before) = (step.now.monotonic, self.members.len());
        self.pending.retain(|_, until| now < *until);
        self.members.retain(|_, member| member.deadline().is_none_or(|at| now < at));
        self.after_removals(step, before);
    }

    fn after_removals(&mut self, step: &mut Step<'_>, before: usize) {
        if self.members.len() < before {
            self.rebalance(step);
        }
        self.end_joining_if_due(step);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let phase_end = match self.phase {
            Phase::Joining { until, delay_until } => Some(delay_until.unwrap_or(until).min(until)),
            _ => None,
        };
        let members = self.members.values().filter_map(ClassicMember::deadline);
        members.chain(self.pending.values().copied()).chain(phase_end).min()
    }

    /// The topics that the members subscribe to, if they are consumers.
    pub(super) fn topics(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(self.subscription(&member.protocols)?);
        }
        Some(topics)
    }

    /// Every version of a consumer's metadata starts with its topics.
    fn subscription<'a>(&self, protocols: &'a [(String, Bytes)]) -> Option<BTreeSet<&'a str>> {
        let (_, metadata) = protocols.first().filter(|_| self.protocol_type == CONSUMER)?;
        Reader::new(metadata, false)?.1.array(Reader::string)
    }

    /// Kafka's name for the group's phase.
    pub(super) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Only a stable group shows its protocol, subscriptions and assignments.
    pub(super) fn describe(&self) -> DescribedGroup {
        let protocol = (self.phase == Phase::Stable).then_some(&*self.protocol);
        let members = self.members.iter().map(|(id, member)| {
            let metadata = protocol.and_then(|protocol| member.metadata(protocol));
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance.as_deref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_member_metadata(metadata.cloned().unwrap_or_default())
                .with_member_assignment(
                    protocol.map_or(Bytes::new(), |_| member.assignment.clone()),
                )
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }
}
