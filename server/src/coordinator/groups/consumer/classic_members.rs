//! Members that speak the classic protocol in a `consumer` group, while the group migrates.
//!
//! Such a member's generation is its member epoch. Its JoinGroup says what it still owns, as a
//! ConsumerGroupHeartbeat does, and is answered at once. Its SyncGroup fetches what it is assigned,
//! and its Heartbeat tells it to rejoin whenever it can move nearer to its target. None is a leader.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::subscription::Subscription;
use super::{Consumer, ConsumerMember, Partitions, Profile, by_topic};
use crate::coordinator::groups::classic::{self, Protocols};
use crate::coordinator::groups::embedded::{
    ClassicAssignment, ClassicSubscription, NamedPartitions,
};
use crate::coordinator::groups::{CONSUMER, Caller, NAME_MAX_BYTES, Step, commits, duration, text};
use crate::metadata::Image;

/// What only a classic member has in its profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClassicProfile {
    pub(super) session_timeout: Duration,
    /// As in its last JoinGroup. There is at least one.
    pub(super) protocols: Protocols,
}

impl ClassicProfile {
    /// Every protocol's metadata has the same topics and owned partitions.
    pub(super) fn subscription(&self) -> Option<ClassicSubscription<'_>> {
        ClassicSubscription::decode(&self.protocols.first()?.1)
    }

    pub(super) fn offers(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|(name, _)| name == protocol)
    }
}

impl ClassicSubscription<'_> {
    pub(super) fn names(&self) -> Subscription {
        Subscription::new(self.topics.iter().map(|&name| name.to_owned()).collect(), None, None)
    }

    /// The rack is only displayed, so one that is too long is left out.
    pub(super) fn displayed_rack(&self) -> Option<String> {
        self.rack.filter(|rack| (1..=NAME_MAX_BYTES).contains(&rack.len())).map(str::to_owned)
    }
}

/// Those of the named partitions that exist.
pub(super) fn find_all(image: &Image, named: &NamedPartitions<'_>) -> Partitions {
    let found = named.iter().flat_map(|(topic, indexes)| {
        indexes.iter().filter_map(|&index| commits::find(image, topic, index))
    });
    found.collect()
}

impl Consumer {
    pub(in crate::coordinator::groups) fn classic_join(
        &mut self,
        step: &mut Step<'_>,
        caller: &Caller,
        request: &JoinGroupRequest,
    ) -> Result<JoinGroupResponse, Code> {
        self.pending.retain(|_, until| step.now.monotonic < *until);
        let former = self.admit_classic(step, request)?;
        let session_timeout = duration(request.session_timeout_ms).unwrap_or_default();
        let classic = ClassicProfile { session_timeout, protocols: classic::protocols(request) };
        let wanted = classic.subscription().ok_or(Code::InconsistentGroupProtocol)?;
        let subscription = self.admit_subscription(former.as_deref(), wanted.names());
        let kept_instance = || self.members[former.as_ref()?].profile.instance.clone();
        let profile = Profile {
            instance: request
                .group_instance_id
                .as_deref()
                .map(str::to_owned)
                .or_else(kept_instance),
            rack: wanted.displayed_rack(),
            client: caller.client.clone(),
            subscription: subscription.map_err(|_| Code::MessageTooLarge)?,
            rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            assignor: None,
            classic: Some(classic),
        };

        let id = classic::member_id(caller, request);
        if let Some(response) = classic::require_member_id(caller, request, &id) {
            self.pending.insert(id, step.now.monotonic + session_timeout);
            return Ok(response);
        }
        self.pending.remove(&id);
        self.update_member(step, former.as_deref(), &id, profile);
        Ok(self.answer_join(step, &id, former.as_ref() != Some(&id)))
    }

    /// Validates a JoinGroup. Returns the id of the member that is rejoining or being replaced.
    fn admit_classic(
        &self,
        step: &Step<'_>,
        request: &JoinGroupRequest,
    ) -> Result<Option<String>, Code> {
        classic::check_join(step.settings, request)?;
        let former = match (&*request.member_id, request.group_instance_id.as_deref()) {
            ("", instance) => instance.and_then(|instance| self.static_member(instance)).cloned(),
            (id, None) if self.pending.contains_key(id) => None,
            // A member that was removed must learn so here, or it would keep what it owned.
            (id, instance) => self.identify_classic(id, instance).map(|_| Some(id.to_owned()))?,
        };
        if *request.protocol_type != *CONSUMER {
            return Err(Code::InconsistentGroupProtocol);
        }
        let others = self.members.iter().filter(|(id, _)| Some(*id) != former.as_ref());
        let others = others.filter_map(|(_, one)| Some(&one.profile.classic.as_ref()?.protocols));
        classic::check_protocols(request, others)?;
        let waiting = if request.member_id.is_empty() { self.pending.len() } else { 0 };
        if former.is_none() && self.members.len() + waiting >= step.settings.consumer_members_max {
            return Err(Code::GroupMaxSizeReached);
        }
        Ok(former)
    }

    /// Answers a JoinGroup that was waiting in the classic group when that was upgraded.
    pub(in crate::coordinator::groups) fn answer_waiting_join(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
    ) -> JoinGroupResponse {
        match self.identify_classic(id, None) {
            Ok(_) => self.answer_join(step, id, false),
            // The `consumer` member has taken over this member's instance id.
            Err(_) => classic::join_error(Code::FencedInstanceId),
        }
    }

    /// Reconciles a member whose profile is from the JoinGroup that this answers.
    fn answer_join(&mut self, step: &mut Step<'_>, id: &str, is_new_id: bool) -> JoinGroupResponse {
        let member = self.members.get_mut(id).expect("it has just joined");
        member.due_at = Some(step.now.monotonic + member.profile.rebalance_timeout);
        let classic = member.profile.classic.as_ref().expect("it joined as a classic member");
        let protocol = text(&classic.protocols[0].0);
        // A process that has only just got its member id owns nothing.
        let owned = classic.subscription().filter(|_| !is_new_id).unwrap_or_default().owned;
        let owned = find_all(step.image, &owned);
        self.reconcile_member(step, id, Some(&owned), is_new_id);
        JoinGroupResponse::default()
            .with_generation_id(self.members[id].epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(protocol))
            .with_member_id(text(id))
    }

    pub(in crate::coordinator::groups) fn classic_sync(
        &mut self,
        step: &Step<'_>,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, Code> {
        let (now, target_epoch) = (step.now.monotonic, self.target_epoch);
        let sender = (&*request.member_id, request.group_instance_id.as_deref());
        let member = self.validate_classic(now, sender, request.generation_id)?;
        // A member that has partitions to revoke must hear so before it rejoins.
        if member.epoch < target_epoch && member.revoking.is_empty() {
            return Err(member.ask_to_rejoin(now));
        }
        let classic = member.profile.classic.as_ref().expect("it was validated");
        if request.protocol_type.as_deref().is_some_and(|sent| sent != CONSUMER)
            || request.protocol_name.as_deref().is_some_and(|sent| !classic.offers(sent))
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        member.due_at = None;
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.as_deref().map(text))
            .with_protocol_name(request.protocol_name.as_deref().map(text))
            .with_assignment(member.classic_assignment(step.image)))
    }

    pub(in crate::coordinator::groups) fn classic_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), Code> {
        let (now, id) = (step.now.monotonic, &*request.member_id);
        let sender = (id, request.group_instance_id.as_deref());
        self.validate_classic(now, sender, request.generation_id)?;
        // No classic member watches the topics, and the group may have no other members.
        self.retarget(step, false);

        let member = self.members.get_mut(id).expect("it was validated");
        // An eager member stops consuming to rejoin, so it waits until all of its target is free.
        let mut missing = member.target.iter().filter(|&one| !member.assigned.contains_key(one));
        let is_waiting = member.epoch == self.target_epoch
            && member.revoking.is_empty()
            && missing.any(|partition| self.held.contains(partition));
        match member.has_reached(self.target_epoch) || is_waiting {
            true => Ok(()),
            false => Err(member.ask_to_rejoin(now)),
        }
    }

    fn identify_classic(&self, id: &str, instance: Option<&str>) -> Result<&ConsumerMember, Code> {
        let member = self.identify(id, instance)?;
        member.is_classic().then_some(member).ok_or(Code::UnknownMemberId)
    }

    /// Checks that a request is from a classic member in its generation, and renews its session.
    fn validate_classic(
        &mut self,
        now: Duration,
        (id, instance): (&str, Option<&str>),
        generation: i32,
    ) -> Result<&mut ConsumerMember, Code> {
        self.identify_classic(id, instance)?;
        let member = self.members.get_mut(id).filter(|member| member.epoch == generation);
        let member = member.ok_or(Code::IllegalGeneration)?;
        (member.seen_at, member.is_restored) = (now, false);
        Ok(member)
    }
}

impl ConsumerMember {
    pub(super) fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub(super) fn classic_deadline(&self, classic: &ClassicProfile) -> Duration {
        // A revocation takes a SyncGroup and then a JoinGroup, and each has a rebalance timeout.
        let revoked_by = self.revoking_since + 2 * self.profile.rebalance_timeout;
        let ends = self.due_at.into_iter().chain((!self.revoking.is_empty()).then_some(revoked_by));
        ends.fold(self.seen_at + classic.session_timeout, Duration::min)
    }

    fn ask_to_rejoin(&mut self, now: Duration) -> Code {
        self.due_at.get_or_insert(now + self.profile.rebalance_timeout);
        Code::RebalanceInProgress
    }

    /// The assigned partitions, as a leader would send them. A deleted topic has no name to send.
    pub(super) fn classic_assignment(&self, image: &Image) -> Bytes {
        let subscription = self.profile.classic.as_ref().and_then(ClassicProfile::subscription);
        let topics = by_topic(self.assigned.keys()).into_iter();
        let named =
            topics.filter_map(|(id, indexes)| Some((&*image.topics.get(&id)?.name, indexes)));
        ClassicAssignment::encode(subscription.unwrap_or_default().version, named.collect())
    }
}
