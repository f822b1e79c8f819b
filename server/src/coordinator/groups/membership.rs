//! Dispatches each member's request to the protocol that its group uses.
//!
//! A group with no members adopts the protocol of the next member, and keeps its offsets. For a
//! group that has members, see [`migration`].

use std::collections::BTreeSet;
use std::time::Duration;

use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::classic::{self, Classic};
use super::consumer::{self, Consumer};
use super::identity::{Caller, Leaver};
use super::records::{Key, Records};
use super::{Commit, GroupConfig, Groups, Step, migration};
use crate::cluster::controller::ApiError;
use crate::coordinator::Context;
use crate::metadata::Image;

pub(super) enum Membership {
    Classic(Classic),
    Consumer(Consumer),
}

/// As in Kafka, a group that only keeps offsets is a classic one.
impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

impl Membership {
    pub(super) fn is_vacant(&self) -> bool {
        matches!(self, Self::Classic(group) if group.is_empty() && group.stored_at_ms.is_none())
    }

    /// As in Kafka, a client that has only been given its id (KIP-394) is not a member yet.
    pub(super) fn has_members(&self) -> bool {
        match self {
            Self::Classic(group) => group.has_members(),
            Self::Consumer(group) => !group.is_empty(),
        }
    }

    /// `None` if the group has members, or is about to get one.
    pub(super) fn empty_since_ms(&self) -> Option<i64> {
        match self {
            Self::Classic(group) => group.is_empty().then(|| group.stored_at_ms.unwrap_or(0)),
            Self::Consumer(group) => group.is_empty().then_some(group.assigned_at_ms),
        }
    }

    /// The topics that the members subscribe to, or the error for an operator while those are not
    /// known: the members are not consumers, or a pattern is still being matched.
    pub(super) fn topics<'a>(&'a self, image: &'a Image) -> Result<BTreeSet<&'a str>, Code> {
        match self {
            Self::Classic(group) => group.topics().ok_or(Code::NonEmptyGroup),
            Self::Consumer(group) => group.topics(image).ok_or(Code::CoordinatorLoadInProgress),
        }
    }

    /// Writes the tombstones of a group that has no members.
    pub(super) fn erase(&mut self, records: &mut Records<'_>) {
        match std::mem::take(self) {
            Self::Classic(group) if group.stored_at_ms.is_none() => {}
            Self::Classic(_) => records.erase(Key::Classic),
            Self::Consumer(group) => group.erase(records),
        }
    }

    /// Replays any record but an offset's. Returns `None` if the record is malformed.
    pub(super) fn replay(&mut self, key: Key<'_>, value: Option<&[u8]>) -> Option<()> {
        match (&mut *self, key, value) {
            (_, Key::Classic, Some(value)) => *self = Self::Classic(Classic::decode(value)?),
            (Self::Classic(_), Key::Classic, None)
            | (Self::Consumer(_), Key::Epoch | Key::TargetEpoch, None) => *self = Self::default(),
            (Self::Consumer(group), ..) => group.replay(key, value)?,
            (Self::Classic(_), _, Some(_)) => {
                *self = Self::Consumer(Consumer::default());
                self.replay(key, value)?;
            }
            (Self::Classic(_), _, None) => {}
        }
        Some(())
    }

    /// After a replay, gives every member a whole session in which to find this coordinator.
    pub(super) fn resume(&mut self, step: &Step<'_>) {
        match self {
            Self::Classic(group) => group.resume(step.now.monotonic),
            Self::Consumer(group) => group.resume(step.now.monotonic),
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        match self {
            Self::Classic(group) => group.tick(step),
            Self::Consumer(group) => group.tick(step),
        }
    }

    pub(super) fn deadline(&self, settings: &GroupConfig) -> Option<Duration> {
        match self {
            Self::Classic(group) => group.deadline(),
            Self::Consumer(group) => group.deadline(settings),
        }
    }
}

impl Groups {
    pub(crate) fn join(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller,
        request: &JoinGroupRequest,
        reply: Sender<JoinGroupResponse>,
    ) {
        let refuse = |reply: Sender<_>, code| _ = reply.send(classic::reject_join(request, code));
        if let Err(code) = self.check_joinable(&request.group_id) {
            return refuse(reply, code);
        }
        self.with_group(context, &request.group_id, |group, step| match &mut group.membership {
            Membership::Classic(group) => group.join(step, caller, request, reply),
            Membership::Consumer(group) if !group.is_empty() => {
                if !migration::admits_classic_members(step) {
                    return refuse(reply, Code::InconsistentGroupProtocol);
                }
                match group.classic_join(step, caller, request) {
                    Ok(joined) => _ = reply.send(joined),
                    Err(code) => refuse(reply, code),
                }
            }
            former => {
                let mut group = Classic::default();
                group.join(step, caller, request, reply);
                if !group.is_empty() {
                    former.erase(&mut step.records);
                    group.store_empty(step);
                    *former = Membership::Classic(group);
                }
            }
        });
    }

    pub(crate) fn sync(
        &mut self,
        context: &mut Context<'_>,
        request: &SyncGroupRequest,
        reply: Sender<SyncGroupResponse>,
    ) {
        self.with_group(context, &request.group_id, |group, step| match &mut group.membership {
            Membership::Classic(group) => group.sync(step, request, reply),
            Membership::Consumer(group) => {
                _ = reply
                    .send(group.classic_sync(step, request).unwrap_or_else(classic::sync_error));
            }
        });
    }

    pub(crate) fn heartbeat(
        &mut self,
        context: &mut Context<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), Code> {
        match self.membership(&request.group_id).ok_or(Code::UnknownMemberId)? {
            Membership::Classic(group) => group.heartbeat(context.now.monotonic, request),
            Membership::Consumer(_) => {
                self.with_group(context, &request.group_id, |group, step| {
                    let Membership::Consumer(group) = &mut group.membership else {
                        unreachable!("nothing has changed the group's type");
                    };
                    group.classic_heartbeat(step, request)
                })
            }
        }
    }

    /// Removes members, for a LeaveGroup from a member or from an admin client.
    pub(crate) fn leave<'a>(
        &mut self,
        context: &mut Context<'_>,
        name: &str,
        leavers: impl Iterator<Item = Leaver<'a>>,
    ) -> Vec<Result<(), Code>> {
        self.with_group(context, name, |group, step| match &mut group.membership {
            Membership::Classic(group) => group.leave(step, leavers),
            Membership::Consumer(group) => group.evict(step, leavers),
        })
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        consumer::check(request, caller.version)?;
        self.check_joinable(&request.group_id).map_err(|code| {
            ApiError::new(code, "the group id is too long, or there are too many groups")
        })?;
        self.with_group(context, &request.group_id, |group, step| match &mut group.membership {
            Membership::Consumer(group) => group.heartbeat(step, caller, request),
            Membership::Classic(classic) if classic.has_members() => {
                // This may be a member whose removal downgraded the group. It will join again.
                if request.member_epoch != consumer::JOINING {
                    return Err(ApiError::new(
                        Code::UnknownMemberId,
                        "the group has no such member",
                    ));
                }
                let (upgraded, response) = migration::upgrade(step, classic, caller, request)?;
                group.membership = Membership::Consumer(upgraded);
                Ok(response)
            }
            former => {
                let mut group = Consumer::default();
                let response = group.heartbeat(step, caller, request)?;
                former.erase(&mut step.records);
                *former = Membership::Consumer(group);
                Ok(response)
            }
        })
    }

    pub(super) fn admit_commit(
        &mut self,
        context: &Context<'_>,
        commit: &Commit,
        is_transactional: bool,
    ) -> Result<(), Code> {
        self.check_room(&commit.group)?;
        let Some(membership) = self.membership(&commit.group) else {
            return if commit.generation < 0 { Ok(()) } else { Err(Code::GroupIdNotFound) };
        };
        // Older transactional producers cannot name a member, and are fenced by their epoch alone.
        let is_anonymous = commit.member.is_empty() && commit.instance.is_none();
        let is_open = !membership.has_members() || (is_transactional && is_anonymous);
        match membership {
            _ if commit.generation < 0 && is_open => Ok(()),
            Membership::Classic(group) => {
                group.admit_commit(context.now.monotonic, commit, is_transactional)
            }
            Membership::Consumer(group) => group.admit_commit(context.image, commit),
        }
    }

    /// Whether a client that says it is a member, in `epoch`, may fetch its group's offsets.
    pub(crate) fn admit_fetch(&mut self, name: &str, member: &str, epoch: i32) -> Result<(), Code> {
        match self.membership(name) {
            _ if member.is_empty() && epoch < 0 => Ok(()),
            Some(Membership::Consumer(group)) => group.admit_fetch(member, epoch),
            _ => Ok(()),
        }
    }

    fn check_joinable(&self, name: &str) -> Result<(), Code> {
        if name.is_empty() { Err(Code::InvalidGroupId) } else { self.check_room(name) }
    }

    /// Bypasses `with_group`, so the caller must write nothing and bring no deadline nearer.
    fn membership(&mut self, name: &str) -> Option<&mut Membership> {
        self.groups.get_mut(name).map(|group| &mut group.membership)
    }
}
