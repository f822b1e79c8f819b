//! ConsumerGroupHeartbeat, by which a member joins, subscribes, revokes, is assigned and leaves.
//!
//! A field that a request leaves out has not changed since the last one.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use stave_protocol::{PartitionId, TopicId};

use super::assignor::Assignor;
use super::subscription::{PATTERNS_MAX, Subscription};
use super::{Consumer, ConsumerMember, Partitions, Profile, by_topic, patterns};
use crate::cluster::controller::ApiError;
use crate::coordinator::groups::{Caller, NAME_MAX_BYTES, STATE_MAX_BYTES, Step, duration, text};

pub(in crate::coordinator::groups) const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// The epoch of a static member that will return. It keeps its partitions until its session ends.
const STATIC_LEAVING: i32 = -2;

/// The validation that needs no group state.
pub(in crate::coordinator::groups) fn check(
    request: &Request,
    version: i16,
) -> Result<(), ApiError> {
    let is_joining = request.member_epoch == JOINING;
    let is_given_an_id = version == 0 && is_joining && request.member_id.is_empty();
    let member = Some(&*request.member_id).filter(|_| !is_given_an_id);
    let (instance, rack) = (request.instance_id.as_deref(), request.rack_id.as_deref());
    let mut names = [Some(&**request.group_id), member, instance, rack].into_iter().flatten();
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let problem = if names.any(|name| name.trim().is_empty() || name.len() > NAME_MAX_BYTES) {
        "the id of the group, member, instance or rack is empty or too long"
    } else if request.member_epoch < STATIC_LEAVING
        || (request.member_epoch == STATIC_LEAVING && instance.is_none())
    {
        "this member cannot have that epoch"
    } else if is_joining && (request.rebalance_timeout_ms < 0 || !subscribes) {
        "a member joins with a rebalance timeout and a subscription"
    } else if is_joining && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        "a member joins with an empty list of partitions"
    } else if request.server_assignor.as_deref().is_some_and(|it| Assignor::named(it).is_none()) {
        return Err(ApiError::new(
            Code::UnsupportedAssignor,
            "the assignors are uniform and range",
        ));
    } else {
        return Ok(());
    };
    Err(ApiError::new(Code::InvalidRequest, problem))
}

impl Consumer {
    /// `request` has passed [`check`].
    pub(in crate::coordinator::groups) fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        caller: &Caller,
        request: &Request,
    ) -> Result<Response, ApiError> {
        let id = &match &*request.member_id {
            "" => caller.token.to_string(),
            id => id.to_owned(),
        };
        let response = Response::default().with_member_id(Some(text(id)));
        if request.member_epoch <= LEAVING {
            self.leave(step, request)?;
            return Ok(response.with_member_epoch(request.member_epoch));
        }
        let owned = request.topic_partitions.as_ref().map(|topics| {
            Partitions::from_iter(topics.iter().flat_map(|owned| {
                let topic = TopicId(owned.topic_id);
                owned.partitions.iter().map(move |&index| PartitionId { topic, index })
            }))
        });
        let former = match request.member_epoch {
            JOINING => self.admit_joiner(step, id, request.instance_id.as_deref())?,
            _ => self.admit_member(request, owned.as_ref()).map(|()| Some(id.clone()))?,
        };
        let profile = self.revise(step, former.as_deref(), caller, request)?;

        self.update_member(step, former.as_deref(), id, profile);
        let has_moved =
            self.reconcile_member(step, id, owned.as_ref(), former.as_ref() != Some(id));
        let member = &self.members[id];
        // A client that may have missed a response sends every field, the timeout included.
        let may_be_behind =
            request.member_epoch != member.epoch || request.rebalance_timeout_ms >= 0;
        let mut interval = step.settings.consumer_heartbeat_interval;
        // Heartbeats drive the matching of patterns, so the group should send one for each slice.
        if self.patterns.is_busy() {
            interval = interval.min(patterns::PAUSE * self.members.len() as u32);
        }
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(interval.as_millis() as i32)
            .with_assignment((has_moved || may_be_behind).then(|| member.assignment())))
    }

    /// Gives the member `id` its profile, and the group a new target if that calls for one. The
    /// member is new, or takes the place of `former`, which may be its own id.
    pub(super) fn update_member(
        &mut self,
        step: &mut Step<'_>,
        former: Option<&str>,
        id: &str,
        profile: Profile,
    ) {
        let is_new_id = former != Some(id);
        if let Some(former) = former.filter(|_| is_new_id) {
            self.replace_static(step, former, id);
        }
        let member = self.members.entry(id.to_owned()).or_default();
        (member.seen_at, member.is_restored) = (step.now.monotonic, false);
        member.granted_session = step.settings.consumer_session_timeout;
        let old = std::mem::replace(&mut member.profile, profile);
        if is_new_id || old != member.profile {
            member.store_profile(id, &mut step.records);
        }
        let has_changed = former.is_none()
            || (old.subscription, old.assignor)
                != (member.profile.subscription.clone(), member.profile.assignor);
        self.retarget(step, has_changed);
    }

    /// Reconciles a member that has just been heard from. Returns whether it has moved.
    pub(super) fn reconcile_member(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        owned: Option<&Partitions>,
        is_new_id: bool,
    ) -> bool {
        let member = self.members.get_mut(id).expect("it has just been heard from");
        let has_moved =
            member.reconcile(step.now.monotonic, self.target_epoch, owned, &mut self.held);
        if has_moved || is_new_id {
            member.store_current(id, &mut step.records);
        }
        has_moved
    }

    /// Returns the id of the member that the joining one replaces, which may be its own id.
    fn admit_joiner(
        &self,
        step: &Step<'_>,
        id: &str,
        instance: Option<&str>,
    ) -> Result<Option<String>, ApiError> {
        let members_max = step.settings.consumer_members_max;
        let (code, message) =
            match (self.members.get(id), instance.and_then(|it| self.static_member(it))) {
                (Some(member), _) if member.profile.instance.as_deref() == instance => {
                    return Ok(Some(id.to_owned()));
                }
                (Some(_), _) => {
                    (Code::FencedInstanceId, "this member has another instance id".into())
                }
                // A static classic member does not say when it stops, so it is fenced (KIP-345).
                (None, Some(holder))
                    if self.members[holder].epoch == STATIC_LEAVING
                        || self.members[holder].is_classic() =>
                {
                    return Ok(Some(holder.clone()));
                }
                (None, Some(_)) => {
                    (Code::UnreleasedInstanceId, "another member still has this instance id".into())
                }
                (None, None) if self.members.len() < members_max => return Ok(None),
                (None, None) => (
                    Code::GroupMaxSizeReached,
                    format!("a group has at most {members_max} members"),
                ),
            };
        Err(ApiError::new(code, message))
    }

    /// Accepts the previous epoch too, if the member owns only partitions that it is assigned.
    fn admit_member(&self, request: &Request, owned: Option<&Partitions>) -> Result<(), ApiError> {
        let member = self.sender(request)?;
        let missed_an_answer = request.member_epoch == member.previous_epoch
            && member.epoch != STATIC_LEAVING
            && owned.is_some_and(|owned| owned.iter().all(|id| member.assigned.contains_key(id)));
        if request.member_epoch == member.epoch || missed_an_answer {
            return Ok(());
        }
        let message = format!("the member's epoch is {}: revoke all and rejoin", member.epoch);
        Err(ApiError::new(Code::FencedMemberEpoch, message))
    }

    fn sender(&self, request: &Request) -> Result<&ConsumerMember, ApiError> {
        let member = self.identify(&request.member_id, request.instance_id.as_deref());
        let member =
            member.and_then(|one| (!one.is_classic()).then_some(one).ok_or(Code::UnknownMemberId));
        member.map_err(|code| ApiError::new(code, "the group has no such member"))
    }

    /// Applies `request` to the profile of the member `former`, or to an empty profile.
    fn revise(
        &self,
        step: &Step<'_>,
        former: Option<&str>,
        caller: &Caller,
        request: &Request,
    ) -> Result<Profile, ApiError> {
        let kept = former.filter(|_| request.member_epoch != JOINING);
        let old = kept.map_or_else(Profile::default, |id| self.members[id].profile.clone());
        let subscription =
            match old.subscription.revise(request, &caller.subject, step.image.format)? {
                Some(revised) => self.admit_subscription(former, revised)?,
                None => old.subscription,
            };
        Ok(Profile {
            instance: request.instance_id.as_deref().map(str::to_owned).or(old.instance),
            rack: request.rack_id.as_deref().map(str::to_owned).or(old.rack),
            client: caller.client.clone(),
            subscription,
            rebalance_timeout: duration(request.rebalance_timeout_ms)
                .unwrap_or(old.rebalance_timeout),
            assignor: request.server_assignor.as_deref().and_then(Assignor::named).or(old.assignor),
            classic: None,
        })
    }

    pub(super) fn admit_subscription(
        &self,
        former: Option<&str>,
        new: Subscription,
    ) -> Result<Rc<Subscription>, ApiError> {
        let others = self.members.iter().filter(|(id, _)| Some(id.as_str()) != former);
        let all = others.map(|(_, member)| &*member.profile.subscription).chain([&new]);
        let patterns =
            all.clone().filter_map(|one| Some((one.bytes, one.pattern.as_ref()?, &one.names)));
        let patterns = BTreeSet::from_iter(patterns);
        if patterns.len() > PATTERNS_MAX
            || all.map(|one| one.bytes).sum::<usize>() > STATE_MAX_BYTES
        {
            let message = "the group's subscriptions have too many patterns or bytes";
            return Err(ApiError::new(Code::InvalidRequest, message));
        }
        Ok(self.resolved.get_key_value(&new).map_or_else(|| new.into(), |(same, _)| same.clone()))
    }

    /// Moves a restarted static member's assignment to its new member id, with no new epoch.
    fn replace_static(&mut self, step: &mut Step<'_>, former: &str, id: &str) {
        let mut member = self.remove(step, former).expect("it was admitted");
        member.revoking.clear();
        self.held.extend(member.assigned.keys());
        member.store_target(id, &mut step.records);
        self.members.insert(id.to_owned(), member);
    }

    fn leave(&mut self, step: &mut Step<'_>, request: &Request) -> Result<(), ApiError> {
        self.sender(request)?;
        let id = &*request.member_id;
        if request.member_epoch == LEAVING {
            self.remove(step, id);
            self.retarget(step, true);
        } else if let Some(member) = self.members.get_mut(id) {
            (member.epoch, member.seen_at) = (STATIC_LEAVING, step.now.monotonic);
            member.release(&mut self.held);
            member.store_current(id, &mut step.records);
        }
        Ok(())
    }
}

impl ConsumerMember {
    /// Moves the member as near to its target assignment as is safe, given the partitions that it
    /// reports as `owned`. Returns whether anything changed.
    fn reconcile(
        &mut self,
        now: Duration,
        target_epoch: i32,
        owned: Option<&Partitions>,
        held: &mut Partitions,
    ) -> bool {
        let has_revoked = |member: &Self| {
            member.revoking.keys().all(|id| owned.is_some_and(|owned| !owned.contains(id)))
        };
        if self.has_reached(target_epoch) || !has_revoked(self) {
            return false;
        }
        let before = (self.epoch, self.assigned.len());
        let had_revoked = !self.revoking.is_empty();
        self.release(held);

        self.revoking.extend(self.assigned.extract_if(.., |id, _| !self.target.contains(id)));
        self.revoking_since = now;
        let must_revoke = !self.revoking.is_empty();
        if has_revoked(self) {
            self.release(held);
            let free = self.target.iter().filter(|&&partition| held.insert(partition));
            self.assigned.extend(free.map(|&partition| (partition, target_epoch)));
            if self.epoch != target_epoch {
                self.previous_epoch = std::mem::replace(&mut self.epoch, target_epoch);
            }
        }
        had_revoked || must_revoke || before != (self.epoch, self.assigned.len())
    }

    fn release(&mut self, held: &mut Partitions) {
        std::mem::take(&mut self.revoking).keys().for_each(|partition| _ = held.remove(partition));
    }

    fn assignment(&self) -> Assignment {
        let topics = by_topic(self.assigned.keys()).into_iter().map(|(topic, indexes)| {
            TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    }
}
