//! The consumer protocol (KIP-848): the broker computes a target assignment for each member.
//!
//! The group epoch rises with every change of members, subscriptions or topics, and the target
//! follows. In its heartbeats a member first revokes the partitions that it has lost. Only then
//! does it reach the target's epoch and get free ones, so no partition ever has two owners.

mod assignor;
mod classic_members;
mod describe;
mod heartbeat;
mod migration;
mod pattern_queue;
mod patterns;
mod records;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use assignor::{Assignor, Subscriber};
use classic_members::ClassicProfile;
pub(super) use heartbeat::{JOINING, check};
use kafka_protocol::ResponseError as Code;
pub(super) use pattern_queue::PatternQueue;
use patterns::Patterns;
use stave_protocol::{PartitionId, TopicId};
use subscription::{Subscription, Topics};

use super::identity::{Client, Instances, Leaver};
use super::sweep::fingerprint;
use super::{Commit, GroupConfig, NewOffset, Step, commits};
use crate::metadata::Image;

/// A group with more partitions gets a new target at most once in `LARGE_GROUP_INTERVAL`.
const LARGE_GROUP_PARTITIONS: usize = 5000;
const LARGE_GROUP_INTERVAL: Duration = Duration::from_secs(1);

type Partitions = BTreeSet<PartitionId>;
/// Each partition with the epoch in which its member got it.
type PartitionEpochs = BTreeMap<PartitionId, i32>;

#[derive(Default)]
pub(super) struct Consumer {
    epoch: i32,
    /// A hash of the subscribed topics as they were in `epoch`.
    fingerprint: i64,
    /// The epoch for which the members' targets were computed.
    target_epoch: i32,
    pub(super) assigned_at_ms: i64,
    members: BTreeMap<String, ConsumerMember>,
    /// Every partition that some member is assigned or has yet to revoke.
    held: Partitions,
    /// The topics that each member's subscription matches, as of `topics_hash`.
    resolved: BTreeMap<Rc<Subscription>, Topics>,
    patterns: Patterns,
    /// The hash of all topics, and the version of the ACLs.
    topics_hash: Option<(i64, u64)>,
    assign_at: Duration,
    /// Ids given to classic members with MEMBER_ID_REQUIRED, each with the time when it expires.
    pending: BTreeMap<String, Duration>,
}

#[derive(Default)]
struct ConsumerMember {
    profile: Profile,
    epoch: i32,
    /// The epoch that the client still has if it missed a response.
    previous_epoch: i32,
    target: Partitions,
    assigned: PartitionEpochs,
    revoking: PartitionEpochs,
    /// When the current revocation began.
    revoking_since: Duration,
    seen_at: Duration,
    /// The session timeout at its last heartbeat. A shorter one applies only from its next, when it
    /// also learns the interval that goes with it.
    granted_session: Duration,
    /// The deadline for the JoinGroup or the SyncGroup that a classic member has to send next.
    due_at: Option<Duration>,
    /// A classic member that has been silent since a replay. The classic group that it came from
    /// may not have stored a newer holder of its instance id.
    is_restored: bool,
}

/// The metadata that a member sends in its heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Profile {
    instance: Option<String>,
    rack: Option<String>,
    client: Client,
    subscription: Rc<Subscription>,
    rebalance_timeout: Duration,
    assignor: Option<Assignor>,
    /// `None` for a member that speaks the consumer protocol.
    classic: Option<ClassicProfile>,
}

impl ConsumerMember {
    fn deadline(&self, settings: &GroupConfig) -> Duration {
        if let Some(classic) = &self.profile.classic {
            return self.classic_deadline(classic);
        }
        let session_end =
            self.seen_at + settings.consumer_session_timeout.max(self.granted_session);
        match self.revoking.is_empty() {
            true => session_end,
            false => session_end.min(self.revoking_since + self.profile.rebalance_timeout),
        }
    }

    /// The error for a request in the wrong epoch.
    fn stale_epoch(&self) -> Code {
        if self.is_classic() { Code::IllegalGeneration } else { Code::StaleMemberEpoch }
    }

    fn has_reached(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch
            && self.revoking.is_empty()
            && self.assigned.len() == self.target.len()
    }
}

impl Consumer {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    fn static_member(&self, instance: &str) -> Option<&String> {
        let has_it =
            |(_, one): &(_, &ConsumerMember)| one.profile.instance.as_deref() == Some(instance);
        self.members.iter().find(has_it).map(|(id, _)| id)
    }

    fn identify(&self, id: &str, instance: Option<&str>) -> Result<&ConsumerMember, Code> {
        let fits = |one: &&ConsumerMember| {
            instance.is_none() || one.profile.instance.as_deref() == instance
        };
        self.members.get(id).filter(fits).ok_or_else(|| {
            let holder = instance.and_then(|instance| self.static_member(instance));
            let holder = holder.filter(|&id| !self.members[id].is_restored);
            holder.map_or(Code::UnknownMemberId, |_| Code::FencedInstanceId)
        })
    }

    /// An older epoch is accepted for partitions that the member has held ever since (KIP-1251).
    pub(super) fn admit_commit(&self, image: &Image, commit: &Commit) -> Result<(), Code> {
        let member = self.identify(&commit.member, commit.instance.as_deref())?;
        let was_held = |new: &NewOffset| {
            let partition = commits::find(image, &new.topic, new.partition);
            let since =
                partition.and_then(|id| member.assigned.get(&id).or(member.revoking.get(&id)));
            since.is_some_and(|&since| (since..member.epoch).contains(&commit.generation))
        };
        let is_current = commit.generation == member.epoch || commit.offsets.iter().all(was_held);
        is_current.then_some(()).ok_or(member.stale_epoch())
    }

    pub(super) fn admit_fetch(&self, id: &str, epoch: i32) -> Result<(), Code> {
        let member = self.identify(id, None)?;
        (member.epoch == epoch).then_some(()).ok_or(member.stale_epoch())
    }

    /// Removes the members that an operator names, as a LeaveGroup does.
    pub(super) fn evict<'a>(
        &mut self,
        step: &mut Step<'_>,
        leavers: impl Iterator<Item = Leaver<'a>>,
    ) -> Vec<Result<(), Code>> {
        let members = self.members.iter();
        let instances = Instances::of(members.map(|(id, one)| (id, &one.profile.instance)));
        let results = Vec::from_iter(leavers.map(|leaver| {
            self.remove(step, instances.member_id(leaver)?).map(drop).ok_or(Code::UnknownMemberId)
        }));
        if results.contains(&Ok(())) {
            self.retarget(step, true);
        }
        results
    }

    /// Removes a member and frees its partitions. The caller must [`Self::retarget`].
    fn remove(&mut self, step: &mut Step<'_>, id: &str) -> Option<ConsumerMember> {
        let member = self.members.remove(id)?;
        for partition in member.assigned.keys().chain(member.revoking.keys()) {
            self.held.remove(partition);
        }
        ConsumerMember::erase(id, &mut step.records);
        Some(member)
    }

    pub(super) fn resume(&mut self, now: Duration) {
        for member in self.members.values_mut() {
            (member.seen_at, member.revoking_since, member.due_at) = (now, now, None);
            self.held.extend(member.assigned.keys().chain(member.revoking.keys()));
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let is_late =
            |(_, one): &(_, &ConsumerMember)| one.deadline(step.settings) <= step.now.monotonic;
        let late = Vec::from_iter(self.members.iter().filter(is_late).map(|(id, _)| id.clone()));
        late.iter().for_each(|id| _ = self.remove(step, id));
        if !late.is_empty() {
            self.retarget(step, true);
        }
    }

    pub(super) fn deadline(&self, settings: &GroupConfig) -> Option<Duration> {
        self.members.values().map(|member| member.deadline(settings)).min()
    }

    /// Bumps the group epoch if the members `have_changed` or their topics have, and computes the
    /// target assignment for the new epoch. With no change this costs nothing.
    fn retarget(&mut self, step: &mut Step<'_>, have_changed: bool) {
        let topics_hash = (step.topics_hash, step.image.acls.version());
        let topics_may_differ = self.topics_hash.replace(topics_hash) != Some(topics_hash);
        if have_changed || topics_may_differ {
            let texts = self.members.values().map(|one| &one.profile.subscription.pattern);
            self.patterns.follow(texts.filter_map(Option::as_deref), step.image);
        }
        let has_finished = self.patterns.advance(step.now.monotonic, &step.pattern_queue);
        let topics_may_differ = has_finished || topics_may_differ;
        if topics_may_differ {
            self.resolved.clear();
        }
        if have_changed || topics_may_differ {
            let fingerprint = self.resolve(step.image);
            if have_changed || (fingerprint != self.fingerprint && !self.target_stands(step.image))
            {
                (self.epoch, self.fingerprint) = (self.epoch + 1, fingerprint);
                self.store_epoch(&mut step.records);
            }
        }
        if self.target_epoch < self.epoch
            && (step.now.monotonic >= self.assign_at || self.is_empty())
        {
            self.assign(step);
        }
    }

    /// The topics that a member keeps until its pattern has been tried on them. They are not
    /// shared with the other members of its subscription, since the pattern may not match them.
    fn unconfirmed(&self, image: &Image, member: &ConsumerMember) -> Topics {
        let subscription = &member.profile.subscription;
        subscription.unconfirmed(
            image,
            &self.patterns,
            &self.resolved[subscription],
            &member.target,
        )
    }

    /// Whether the target is up to date if the patterns confirm every topic that the members keep.
    /// So a new coordinator, which matches them again, starts no epoch for that.
    fn target_stands(&self, image: &Image) -> bool {
        self.patterns.is_busy() && self.target_epoch == self.epoch && {
            let mut confirmed = self.resolved.clone();
            for member in self.members.values() {
                let topics = confirmed.entry(member.profile.subscription.clone()).or_default();
                topics.extend(self.unconfirmed(image, member));
            }
            fingerprint_of(&confirmed) == self.fingerprint
        }
    }

    /// Brings `resolved` up to date, and gives the fingerprint of the members' topics.
    fn resolve(&mut self, image: &Image) -> i64 {
        let mut known = std::mem::take(&mut self.resolved);
        for ConsumerMember { profile: Profile { subscription, .. }, .. } in self.members.values() {
            self.resolved.entry(subscription.clone()).or_insert_with(|| {
                known
                    .remove(subscription)
                    .unwrap_or_else(|| subscription.resolve(image, &self.patterns))
            });
        }
        // A topic that was kept and turns out not to match must start an epoch too.
        let unconfirmed = self.members.values().map(|one| self.unconfirmed(image, one).len());
        fingerprint_of(&self.resolved).wrapping_add(unconfirmed.sum::<usize>() as i64)
    }

    fn assign(&mut self, step: &mut Step<'_>) {
        let subscriptions = Vec::from_iter(self.resolved.keys());
        // Static members keep their order, and so their ranges, when their member ids change.
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|&(id, member)| member.profile.instance.as_ref().unwrap_or(id));
        let subscribers = Vec::from_iter(members.iter().map(|(_, member)| {
            Subscriber {
                subscription: (subscriptions.binary_search(&&member.profile.subscription))
                    .expect("every subscription is resolved"),
                extra: self.unconfirmed(step.image, member),
                current: &member.target,
            }
        }));
        let targets = self.assignor().assign(&Vec::from_iter(self.resolved.values()), &subscribers);

        self.assign_at = step.now.monotonic + step.settings.consumer_assignment_interval;
        if targets.iter().map(Partitions::len).sum::<usize>() > LARGE_GROUP_PARTITIONS {
            self.assign_at = self.assign_at.max(step.now.monotonic + LARGE_GROUP_INTERVAL);
        }
        let moved = members.into_iter().zip(targets).filter(|((_, one), new)| one.target != *new);
        for (id, target) in Vec::from_iter(moved.map(|((id, _), target)| (id.clone(), target))) {
            let member = self.members.get_mut(&id).expect("it was just listed");
            member.target = target;
            member.store_target(&id, &mut step.records);
        }
        (self.target_epoch, self.assigned_at_ms) = (self.epoch, step.now.stamp_ms());
        self.store_target_epoch(&mut step.records);
    }

    fn assignor(&self) -> Assignor {
        let votes = |assignor| {
            self.members.values().filter(|one| one.profile.assignor == Some(assignor)).count()
        };
        match votes(Assignor::Range) > votes(Assignor::Uniform) {
            true => Assignor::Range,
            false => Assignor::Uniform,
        }
    }

    /// The topics that the members subscribe to or are to read, or `None` until every pattern has
    /// been matched.
    pub(super) fn topics<'a>(&'a self, image: &'a Image) -> Option<BTreeSet<&'a str>> {
        let subscriptions = || self.members.values().map(|member| &member.profile.subscription);
        let mut texts = subscriptions().filter_map(|one| one.pattern.as_deref());
        if !texts.all(|text| self.patterns.is_finished(text)) {
            return None;
        }
        let named = subscriptions().flat_map(|one| &one.names).map(String::as_str);
        let targets = self.members.values().flat_map(|member| &member.target);
        let ids = self.resolved.values().flat_map(Topics::keys).chain(targets.map(|it| &it.topic));
        Some(named.chain(ids.filter_map(|id| Some(&*image.topics.get(id)?.name))).collect())
    }
}

fn fingerprint_of(resolved: &BTreeMap<Rc<Subscription>, Topics>) -> i64 {
    let topics = resolved.values().flatten().map(|(&id, &partitions)| (id, partitions));
    // A pattern can gain or lose a topic that the group as a whole has all along: when its matching
    // ends, or when an ACL changes.
    let by_pattern = resolved.iter().filter(|(one, _)| one.pattern.is_some());
    let by_pattern = by_pattern
        .flat_map(|(_, topics)| topics.keys().map(|&id| (id, 0)).chain([(TopicId::default(), -1)]));
    fingerprint(Topics::from_iter(topics).into_iter().chain(by_pattern))
}

fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics = Vec::<(_, Vec<_>)>::new();
    for &PartitionId { topic, index } in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == topic => indexes.push(index),
            _ => topics.push((topic, vec![index])),
        }
    }
    topics
}

#[cfg(test)]
impl Consumer {
    /// The state that must survive a change of coordinator.
    pub(super) fn durable_state(&self) -> String {
        let members = Vec::from_iter(self.members.iter().map(|(id, member)| {
            let ConsumerMember {
                profile, epoch, previous_epoch, target, assigned, revoking, ..
            } = member;
            (id, profile, epoch, previous_epoch, target, assigned, revoking)
        }));
        let Self { epoch, fingerprint, target_epoch, assigned_at_ms, held, .. } = self;
        format!("{:?}", (epoch, fingerprint, target_epoch, assigned_at_ms, held, members))
    }
}
