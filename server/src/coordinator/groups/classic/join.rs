//! JoinGroup: who may join, whether that starts a rebalance, and when a new generation begins.

use std::cmp::Reverse;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Classic, ClassicMember, Phase, Protocols, sync_error};
use crate::coordinator::groups::{
    Caller, GroupConfig, NAME_MAX_BYTES, STATE_MAX_BYTES, Step, duration, text,
};

const PROTOCOLS_MAX: usize = 16;
/// From this version a new member must rejoin with its id, so a lost response leaks none (KIP-394).
const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

/// Versions before 7 cannot have a null protocol.
pub(in crate::coordinator::groups) fn join_error(code: Code) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(code.code()).with_protocol_name(Some(text("")))
}

pub(in crate::coordinator::groups) fn reject_join(
    request: &JoinGroupRequest,
    code: Code,
) -> JoinGroupResponse {
    join_error(code).with_member_id(request.member_id.clone())
}

/// The validation that needs no group state.
pub(in crate::coordinator::groups) fn check_join(
    settings: &GroupConfig,
    request: &JoinGroupRequest,
) -> Result<(), Code> {
    let sessions = settings.session_timeout_min..=settings.session_timeout_max;
    if !duration(request.session_timeout_ms).is_some_and(|asked| sessions.contains(&asked)) {
        return Err(Code::InvalidSessionTimeout);
    }
    let names = request.protocols.iter().map(|protocol| &*protocol.name);
    let mut names =
        names.chain(request.group_instance_id.as_deref()).chain([&*request.protocol_type]);
    if request.protocols.len() > PROTOCOLS_MAX || names.any(|name| name.len() > NAME_MAX_BYTES) {
        return Err(Code::InvalidRequest);
    }
    Ok(())
}

/// Checks that a member shares a protocol with all the `others`, and that its metadata fits.
pub(in crate::coordinator::groups) fn check_protocols<'a>(
    request: &JoinGroupRequest,
    others: impl Iterator<Item = &'a Protocols> + Clone,
) -> Result<(), Code> {
    let is_shared =
        |name: &str| others.clone().all(|other| other.iter().any(|(offered, _)| offered == name));
    if !request.protocols.iter().any(|protocol| is_shared(&protocol.name)) {
        return Err(Code::InconsistentGroupProtocol);
    }
    let kept = others.flatten().map(|(_, metadata)| metadata.len());
    let sent = request.protocols.iter().map(|protocol| protocol.metadata.len());
    (kept.chain(sent).sum::<usize>() <= STATE_MAX_BYTES).then_some(()).ok_or(Code::MessageTooLarge)
}

/// A copy of the request's protocols, which does not keep its frame in memory.
pub(in crate::coordinator::groups) fn protocols(request: &JoinGroupRequest) -> Protocols {
    let protocols = request.protocols.iter();
    protocols.map(|one| (one.name.to_string(), Bytes::copy_from_slice(&one.metadata))).collect()
}

/// The id that the request has, or else a new one.
pub(in crate::coordinator::groups) fn member_id(
    caller: &Caller,
    request: &JoinGroupRequest,
) -> String {
    match (&*request.member_id, request.group_instance_id.as_deref()) {
        ("", Some(instance)) => format!("{instance}-{}", caller.token),
        ("", None) => format!("{}-{}", caller.client.id, caller.token),
        (id, _) => id.to_owned(),
    }
}

/// The response that gives a new member its `id`, if it must rejoin with that.
pub(in crate::coordinator::groups) fn require_member_id(
    caller: &Caller,
    request: &JoinGroupRequest,
    id: &str,
) -> Option<JoinGroupResponse> {
    let is_required = request.member_id.is_empty()
        && request.group_instance_id.is_none()
        && caller.version >= MEMBER_ID_REQUIRED_SINCE;
    is_required.then(|| join_error(Code::MemberIdRequired).with_member_id(text(id)))
}

impl Classic {
    pub(in crate::coordinator::groups) fn join(
        &mut self,
        step: &mut Step<'_>,
        caller: &Caller,
        request: &JoinGroupRequest,
        reply: Sender<JoinGroupResponse>,
    ) {
        let former = match self.admit(step, request) {
            Ok(former) => former,
            Err(code) => return drop(reply.send(reject_join(request, code))),
        };
        let (now, mut member) = (step.now.monotonic, ClassicMember::from_request(caller, request));
        member.renew_session(now);
        let id = member_id(caller, request);
        if let Some(response) = require_member_id(caller, request, &id) {
            _ = reply.send(response);
            self.pending.insert(id, now + member.session_timeout);
            return;
        }
        self.pending.remove(&id);
        self.protocol_type = request.protocol_type.to_string();
        let answer = match former {
            None => self.add(step, &id, member),
            Some(former) if former == id => self.rejoin(&id, member),
            Some(former) => self.replace(step, caller, (&former, &id), member),
        };
        match answer {
            Some(answer) => _ = reply.send(answer),
            None => {
                self.members.get_mut(&id).expect("it has just joined").joining = Some(reply);
                self.rebalance(step);
                self.end_joining_if_due(step);
            }
        }
    }

    /// Validates a JoinGroup. Returns the id of the member that is rejoining or being replaced.
    fn admit(&self, step: &Step<'_>, request: &JoinGroupRequest) -> Result<Option<String>, Code> {
        let (settings, instance) = (step.settings, request.group_instance_id.as_deref());
        check_join(settings, request)?;
        let former = match (&*request.member_id, instance) {
            ("", instance) => instance.and_then(|instance| self.static_member(instance)).cloned(),
            (id, None) if self.pending.contains_key(id) => None,
            (id, instance) => self.identify(id, instance).map(|_| Some(id.to_owned()))?,
        };
        if request.protocol_type.is_empty()
            || (!self.members.is_empty() && *request.protocol_type != *self.protocol_type)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        let others = self.members.iter().filter(|(id, _)| Some(*id) != former.as_ref());
        check_protocols(request, others.map(|(_, member)| &member.protocols))?;
        let is_new = request.member_id.is_empty() && former.is_none();
        if is_new && self.members.len() + self.pending.len() >= settings.classic_members_max {
            return Err(Code::GroupMaxSizeReached);
        }
        Ok(former)
    }

    /// Adds a member. Like `rejoin` and `replace`, this returns `None` if a rebalance is needed.
    fn add(
        &mut self,
        step: &Step<'_>,
        id: &str,
        member: ClassicMember,
    ) -> Option<JoinGroupResponse> {
        if let Phase::Joining { delay_until: Some(until), .. } = &mut self.phase {
            *until = step.now.monotonic + step.settings.initial_rebalance_delay;
        }
        self.members.insert(id.to_owned(), member);
        None
    }

    /// An unchanged member may only have missed its response, and needs no rebalance. The exception
    /// is a stable group's leader, which rejoins when it has seen the topics change.
    fn rejoin(&mut self, id: &str, new: ClassicMember) -> Option<JoinGroupResponse> {
        let member = self.members.get_mut(id).expect("it was admitted");
        member.renew_session(new.seen_at);
        let may_skip =
            self.phase == Phase::Syncing || (self.phase == Phase::Stable && self.leader != id);
        if may_skip && member.protocols == new.protocols {
            return Some(self.join_response(id));
        }
        member.fail_requests(Code::RebalanceInProgress);
        *member = ClassicMember { instance: member.instance.take(), ..new };
        None
    }

    /// Replaces a restarted static member, with no rebalance if its topics are the same (KIP-345).
    fn replace(
        &mut self,
        step: &mut Step<'_>,
        caller: &Caller,
        (former, id): (&str, &str),
        new: ClassicMember,
    ) -> Option<JoinGroupResponse> {
        let mut old = self.members.remove(former).expect("it was admitted");
        old.fail_requests(Code::FencedInstanceId);
        let same_topics = self.subscription(&old.protocols) == self.subscription(&new.protocols);
        self.members.insert(id.to_owned(), ClassicMember { assignment: old.assignment, ..new });
        if self.phase != Phase::Stable || !same_topics || self.pick_protocol() != self.protocol {
            return None;
        }
        // Before KIP-814 a leader always assigns, so such a client is not told that it leads.
        let as_follower = self.join_response(id);
        let leads = self.leader == former;
        if leads {
            id.clone_into(&mut self.leader);
        }
        self.store(step);
        Some(match leads && caller.version >= SKIP_ASSIGNMENT_SINCE {
            true => self.join_response(id).with_skip_assignment(true),
            false => as_follower,
        })
    }

    /// Starts a rebalance, unless one is already waiting for members to join.
    pub(super) fn rebalance(&mut self, step: &Step<'_>) {
        if matches!(self.phase, Phase::Joining { .. }) {
            return;
        }
        let now = step.now.monotonic;
        for member in self.members.values_mut() {
            member.sync_by = None;
            if let Some(reply) = member.syncing.take() {
                _ = reply.send(sync_error(Code::RebalanceInProgress));
                member.renew_session(now);
            }
        }
        let delay_until =
            (self.phase == Phase::Empty).then(|| now + step.settings.initial_rebalance_delay);
        self.phase = Phase::Joining { until: now + self.rebalance_timeout(), delay_until };
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    pub(super) fn end_joining_if_due(&mut self, step: &mut Step<'_>) {
        let Phase::Joining { until, delay_until } = &mut self.phase else { return };
        let (now, has_joined) =
            (step.now.monotonic, |member: &ClassicMember| member.joining.is_some());
        delay_until.take_if(|until| *until <= now);
        let is_complete = delay_until.is_none()
            && self.pending.is_empty()
            && self.members.values().all(has_joined);
        if !(is_complete || now >= *until || self.members.is_empty()) {
            return;
        }
        // A static member keeps its membership and its assignment until its session expires.
        self.members.retain(|_, member| has_joined(member) || member.instance.is_some());
        let present = self.members.iter().filter(|(_, member)| has_joined(member));
        match present.map(|(id, _)| id).min_by_key(|&id| *id != self.leader) {
            Some(leader) => self.begin_generation(now, leader.clone()),
            None if self.members.is_empty() => {
                (self.phase, self.generation) = (Phase::Empty, self.generation + 1);
                (self.protocol, self.leader) = Default::default();
                self.store(step);
            }
            None => {
                let until = now + self.rebalance_timeout();
                self.phase = Phase::Joining { until, delay_until: None };
            }
        }
    }

    fn begin_generation(&mut self, now: Duration, leader: String) {
        (self.phase, self.generation) = (Phase::Syncing, self.generation + 1);
        (self.protocol, self.leader) = (self.pick_protocol(), leader);
        let (sync_by, mut replies) = (now + self.rebalance_timeout(), Vec::new());
        for (id, member) in &mut self.members {
            if let Some(reply) = member.joining.take() {
                (member.seen_at, member.sync_by) = (now, Some(sync_by));
                replies.push((id.clone(), reply));
            }
        }
        for (id, reply) in replies {
            _ = reply.send(self.join_response(&id));
        }
    }

    /// Of the protocols that every member offers, the one that most of them prefer.
    pub(super) fn pick_protocol(&self) -> String {
        let members = || self.members.values();
        let offered = members().take(1).flat_map(|member| &member.protocols).map(|(name, _)| name);
        let common = Vec::from_iter(
            offered.filter(|name| members().all(|one| one.metadata(name).is_some())),
        );
        let choices = Vec::from_iter(members().filter_map(|member| {
            member.protocols.iter().map(|(name, _)| name).find(|name| common.contains(name))
        }));
        let votes = |name| choices.iter().filter(|&&choice| choice == name).count();
        let winner = common.iter().min_by_key(|&&name| Reverse(votes(name)));
        winner.expect("members share a protocol").to_string()
    }

    /// Only the leader's response lists the members.
    fn join_response(&self, id: &str) -> JoinGroupResponse {
        let members = self.members.iter().take_while(|_| id == self.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance.as_deref().map(text))
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(&self.protocol)))
            .with_leader(text(&self.leader))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}

impl ClassicMember {
    fn from_request(caller: &Caller, request: &JoinGroupRequest) -> Self {
        let session_timeout = duration(request.session_timeout_ms).unwrap_or_default();
        Self {
            instance: request.group_instance_id.as_deref().map(str::to_owned),
            client: caller.client.clone(),
            session_timeout,
            // JoinGroup v0 has no rebalance timeout.
            rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            protocols: protocols(request),
            ..Self::default()
        }
    }
}
