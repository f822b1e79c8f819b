//! A `consumer` group's side of a change of protocol: it is built from a live classic group, or
//! gives its members back to one.
//!
//! A cooperative member may still be revoking partitions that its last assignment left out. So an
//! upgrade holds both what a member is assigned and what its last JoinGroup said that it owned.

use std::cmp::Reverse;

use super::classic_members::{ClassicProfile, find_all};
use super::subscription::Topics;
use super::{Consumer, ConsumerMember, PartitionEpochs, Partitions, Profile};
use crate::coordinator::groups::classic::{Classic, Generation, Migrant};
use crate::coordinator::groups::embedded::{ClassicAssignment, ClassicSubscription};
use crate::coordinator::groups::records::{Key, Records};
use crate::coordinator::groups::{CONSUMER, Step};

/// Assignors whose members need nothing from an assignment but its partitions. With these,
/// librdkafka's leader copies each member's user data into its assignment, and nothing reads it.
const STANDARD_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl Consumer {
    /// A group with the members and the assignments of `classic`, which has members. Nothing is
    /// written yet. An error says why the group cannot be upgraded.
    pub(in crate::coordinator::groups) fn upgraded(
        step: &Step<'_>,
        classic: &Classic,
    ) -> Result<Self, &'static str> {
        if classic.protocol_type != CONSUMER {
            return Err("its members are not consumers. Use another group id");
        }
        let Generation { number: epoch, members } = classic.generation(step.now.monotonic);
        if members.len() > step.settings.consumer_members_max {
            return Err("it has more members than group.consumer.max.size. Raise that setting");
        }
        let is_custom = !STANDARD_ASSIGNORS.contains(&&*classic.assignor());
        let assigned_at_ms = step.now.stamp_ms();
        let mut group = Self { epoch, target_epoch: epoch, assigned_at_ms, ..Self::default() };
        let mut claims = Vec::new();
        for migrant in &members {
            let malformed = "a member's subscription or assignment is malformed. Stop that member";
            let metadata = migrant.protocols.first().ok_or(malformed)?;
            let subscription = ClassicSubscription::decode(&metadata.1).ok_or(malformed)?;
            let assignment = ClassicAssignment::decode(&migrant.assignment).ok_or(malformed)?;
            // In a rebalance there is no assignment to judge by.
            let may_get_user_data = migrant.assignment.is_empty() && subscription.has_user_data;
            if is_custom && (assignment.has_user_data || may_get_user_data) {
                return Err("its custom assignor has data that would be lost. \
                            Move its members to a standard assignor first");
            }
            let assigned = find_all(step.image, &assignment.partitions);
            if !assigned.iter().all(|&partition| group.held.insert(partition)) {
                return Err("its assignor gives a partition to several members. \
                            Move its members to a standard assignor first");
            }
            let member = ConsumerMember::migrated(step, migrant, &subscription, epoch, assigned);
            group.members.insert(migrant.id.clone(), member);
            let owned = find_all(step.image, &subscription.owned);
            claims.push((subscription.generation, migrant, owned));
        }

        // As in the cooperative assignors, the claim from the later generation is the true one.
        claims.sort_by_key(|&(generation, ..)| Reverse(generation));
        for (_, migrant, mut owned) in claims {
            owned.retain(|&partition| group.held.insert(partition));
            let member = group.members.get_mut(&migrant.id).expect("it was just inserted");
            if migrant.assignment.is_empty() {
                (member.assigned, member.target) = (since(epoch, &owned), owned);
            } else {
                member.revoking = since(epoch, &owned);
            }
        }
        // Without its fingerprint, the group starts a new epoch at the next heartbeat.
        let fingerprint = group.resolve(step.image);
        if classic.is_stable() && group.has_complete_target() {
            group.fingerprint = fingerprint;
        }
        Ok(group)
    }

    /// Whether every subscribed partition is in the target of a member that subscribes to it.
    fn has_complete_target(&self) -> bool {
        let topics = self.resolved.values().flatten().map(|(&id, &partitions)| (id, partitions));
        let subscribed: usize = Topics::from_iter(topics).values().map(|&n| n as usize).sum();
        let is_wanted = |member: &ConsumerMember| {
            let topics = &self.resolved[&member.profile.subscription];
            member.target.iter().all(|partition| topics.contains_key(&partition.topic))
        };
        self.members.values().all(is_wanted)
            && self.members.values().map(|member| member.target.len()).sum::<usize>() == subscribed
    }

    /// Writes every record of a group that has been upgraded.
    pub(in crate::coordinator::groups) fn store(&self, records: &mut Records<'_>) {
        self.store_epoch(records);
        self.store_target_epoch(records);
        for (id, member) in &self.members {
            member.store_profile(id, records);
            member.store_target(id, records);
            member.store_current(id, records);
        }
    }

    /// The members for a classic group, if all are classic ones and have the same epoch. Such a
    /// group has one generation, and would fence a member in another before it could commit.
    pub(in crate::coordinator::groups) fn generation(&self, step: &Step<'_>) -> Option<Generation> {
        let first = self.members.values().next()?;
        let all = |test: &dyn Fn(&ConsumerMember) -> bool| self.members.values().all(test);
        let is_shared = |name: &str| {
            all(&|member| member.profile.classic.as_ref().is_some_and(|one| one.offers(name)))
        };
        if self.members.len() > step.settings.classic_members_max
            || !first.profile.classic.as_ref()?.protocols.iter().any(|(name, _)| is_shared(name))
            || !all(&|member| member.epoch == first.epoch)
        {
            return None;
        }
        let members = self.members.iter().map(|(id, member)| {
            let ClassicProfile { session_timeout, protocols } = member.profile.classic.clone()?;
            Some(Migrant {
                id: id.clone(),
                instance: member.profile.instance.clone(),
                client: member.profile.client.clone(),
                session_timeout,
                rebalance_timeout: member.profile.rebalance_timeout,
                protocols,
                assignment: member.classic_assignment(step.image),
                seen_at: member.seen_at,
                is_restored: member.is_restored,
            })
        });
        Some(Generation { number: first.epoch, members: members.collect::<Option<_>>()? })
    }

    /// Writes the tombstones of the group and of its members.
    pub(in crate::coordinator::groups) fn erase(&self, records: &mut Records<'_>) {
        self.members.keys().for_each(|id| ConsumerMember::erase(id, records));
        records.erase(Key::TargetEpoch);
        records.erase(Key::Epoch);
    }
}

impl ConsumerMember {
    fn migrated(
        step: &Step<'_>,
        migrant: &Migrant,
        subscription: &ClassicSubscription<'_>,
        epoch: i32,
        assigned: Partitions,
    ) -> Self {
        let (session_timeout, protocols) = (migrant.session_timeout, migrant.protocols.clone());
        Self {
            profile: Profile {
                instance: migrant.instance.clone(),
                rack: subscription.displayed_rack(),
                client: migrant.client.clone(),
                subscription: subscription.names().into(),
                rebalance_timeout: migrant.rebalance_timeout,
                assignor: None,
                classic: Some(ClassicProfile { session_timeout, protocols }),
            },
            epoch,
            previous_epoch: epoch,
            assigned: since(epoch, &assigned),
            target: assigned,
            revoking_since: step.now.monotonic,
            seen_at: migrant.seen_at,
            is_restored: migrant.is_restored,
            ..Self::default()
        }
    }
}

fn since(epoch: i32, partitions: &Partitions) -> PartitionEpochs {
    partitions.iter().map(|&partition| (partition, epoch)).collect()
}
