//! What the controller knows of the replicas of partitions that have no leader.
//!
//! None of this is in the metadata. A new controller starts with nothing, so it trusts no replica
//! until the brokers have sent their reports again. Format 1 has no such request: there the
//! controller knows only the log ends in the registrations that it has taken itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};

use super::{LogEnd, LogEnds, ReplicaReport};
use crate::metadata::{Format, Image, Partition};

/// An unclean election loses records, so it waits this many times as long for a better candidate.
const UNCLEAN_GRACE_FACTOR: u32 = 5;

pub(super) struct Reports {
    now: Instant,
    grace: Duration,
    offline: BTreeMap<PartitionId, Offline>,
    brokers: BTreeMap<BrokerId, Incarnation>,
    /// Until this time, an election may be waiting for a grace period to end.
    review_until: Option<Instant>,
}

/// One leader epoch in which a partition has no leader. No replica's log changes during it.
struct Offline {
    leader_epoch: LeaderEpoch,
    since: Instant,
    reports: BTreeMap<BrokerId, ReplicaReport>,
    /// Whether the operator has been told which brokers the partition waits for.
    is_announced: bool,
}

/// What this controller knows of a broker in its current broker epoch.
#[derive(Default)]
struct Incarnation {
    registered_at: Option<Instant>,
    /// The log ends in the registration, kept only in format 1. Whether an eligible replica has
    /// every committed record cannot have changed since, so these ends are still good to compare.
    recovered_ends: Option<LogEnds>,
    /// The partitions for which the broker is eligible because it left the ISR in this epoch.
    left_isr: BTreeSet<PartitionId>,
}

/// Orders the replicas of a partition. Of two logs with the same end, the one that starts later
/// knows of more deletions.
pub(super) type LogLength = (LogEnd, Offset);

impl Reports {
    pub(super) fn new(image: &Image, grace: Duration, now: Instant) -> Self {
        let (offline, brokers) = Default::default();
        let mut reports = Self { now, grace, offline, brokers, review_until: None };
        image.partitions().for_each(|(id, partition)| reports.track_leader(id, partition));
        reports
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.now = now;
    }

    /// Forgets the reports of the broker's previous incarnation. `image` has the new registration.
    pub(super) fn register(&mut self, image: &Image, broker: BrokerId, ends: LogEnds) {
        self.offline.values_mut().for_each(|offline| _ = offline.reports.remove(&broker));
        let incarnation = Incarnation {
            registered_at: Some(self.now),
            recovered_ends: (image.format == Format::V1).then_some(ends),
            left_isr: BTreeSet::new(),
        };
        self.brokers.insert(broker, incarnation);
        self.schedule_review();
    }

    /// Keeps a report from the broker's current epoch, unless it is about another leader epoch.
    /// Returns whether it was kept.
    pub(super) fn insert(&mut self, broker: BrokerId, report: ReplicaReport) -> bool {
        let offline = self.offline.get_mut(&report.partition);
        let offline = offline.filter(|offline| offline.leader_epoch == report.leader_epoch);
        offline.map(|offline| offline.reports.insert(broker, report)).is_some()
    }

    /// Tracks who joins or leaves the ELR, and whether the partition has a leader.
    pub(super) fn observe(&mut self, id: PartitionId, old: &Partition, new: &Partition) {
        for broker in
            old.state.eligible.iter().filter(|broker| !new.state.eligible.contains(broker))
        {
            self.brokers.entry(*broker).or_default().left_isr.remove(&id);
        }
        for broker in old.state.isr.iter().filter(|broker| new.state.eligible.contains(broker)) {
            self.brokers.entry(*broker).or_default().left_isr.insert(id);
        }
        self.track_leader(id, new);
    }

    pub(super) fn forget_topic(&mut self, topic: TopicId) {
        self.offline.retain(|id, _| id.topic != topic);
        self.brokers.values_mut().for_each(|one| one.left_isr.retain(|id| id.topic != topic));
    }

    pub(super) fn offline_partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.offline.keys().copied()
    }

    /// The offline partitions, if a grace period may have ended for one of them.
    pub(super) fn take_due(&mut self) -> Vec<PartitionId> {
        let is_due = self.review_until.is_some();
        self.review_until.take_if(|until| self.now >= *until);
        if is_due { self.offline_partitions().collect() } else { Vec::new() }
    }

    /// Returns true only the first time in each leader epoch.
    pub(super) fn announce(&mut self, id: PartitionId) -> bool {
        let offline = self.offline.get_mut(&id);
        offline.is_some_and(|offline| !std::mem::replace(&mut offline.is_announced, true))
    }

    /// The offline partitions of which the broker has a replica.
    pub(super) fn offline_on(
        &self,
        image: &Image,
        broker: BrokerId,
    ) -> impl Iterator<Item = PartitionId> {
        self.offline_partitions().filter(move |&id| {
            image.partition(id).is_some_and(|(_, one)| one.state.replicas.contains(&broker))
        })
    }

    /// Whether the broker has a replica of an offline partition that it has not reported.
    pub(super) fn lacks_any(&self, image: &Image, broker: BrokerId) -> bool {
        image.format >= Format::V2
            && self.offline_on(image, broker).any(|id| self.report(id, broker).is_none())
    }

    /// Whether the broker's current process has been in the partition's ISR.
    pub(super) fn stayed_up(&self, id: PartitionId, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|one| one.left_isr.contains(&id))
            || self.report(id, broker).is_some_and(|report| report.was_in_isr)
    }

    pub(super) fn length(
        &self,
        image: &Image,
        id: PartitionId,
        broker: BrokerId,
    ) -> Option<LogLength> {
        if image.format >= Format::V2 {
            return self.report(id, broker).map(|report| (report.end, report.start));
        }
        let ends = self.brokers.get(&broker)?.recovered_ends.as_ref()?;
        Some((ends.get(&id).copied().unwrap_or_default(), Offset(0)))
    }

    /// Whether the partition went offline, or all of `brokers` registered, less than a grace
    /// period ago. Its other replicas may then be only a moment behind.
    pub(super) fn is_in_grace(&self, id: PartitionId, brokers: &[BrokerId]) -> bool {
        self.is_recent(self.offline_since(id).max(self.first_registration(brokers)), self.grace)
    }

    /// Whether all of `brokers` registered so recently that an unclean election should wait.
    pub(super) fn have_just_returned(&self, brokers: &[BrokerId]) -> bool {
        self.is_recent(self.first_registration(brokers), self.unclean_grace())
    }

    /// Whether an unclean election should wait for the broker's report. The wait has a time limit,
    /// because a broker with a stuck shard never reports.
    pub(super) fn expects_report(&self, image: &Image, id: PartitionId, broker: BrokerId) -> bool {
        let since = self.offline_since(id).max(self.first_registration(&[broker]));
        image.format >= Format::V2
            && self.report(id, broker).is_none()
            && self.is_recent(since, self.unclean_grace())
    }

    pub(super) fn report(&self, id: PartitionId, broker: BrokerId) -> Option<&ReplicaReport> {
        self.offline.get(&id)?.reports.get(&broker)
    }

    /// A partition that is not listed yet is losing its leader now.
    fn offline_since(&self, id: PartitionId) -> Option<Instant> {
        Some(self.offline.get(&id).map_or(self.now, |offline| offline.since))
    }

    /// `None` if any of `brokers` registered with an earlier controller.
    fn first_registration(&self, brokers: &[BrokerId]) -> Option<Instant> {
        brokers.iter().map(|broker| self.brokers.get(broker)?.registered_at).min().flatten()
    }

    fn is_recent(&self, event: Option<Instant>, period: Duration) -> bool {
        event.is_some_and(|at| self.now < at + period)
    }

    fn unclean_grace(&self) -> Duration {
        UNCLEAN_GRACE_FACTOR * self.grace
    }

    fn track_leader(&mut self, id: PartitionId, partition: &Partition) {
        let leader_epoch = partition.state.leader_epoch;
        if partition.state.leader.is_some() {
            self.offline.remove(&id);
        } else if self.offline.get(&id).is_none_or(|known| known.leader_epoch != leader_epoch) {
            let (since, reports) = (self.now, BTreeMap::new());
            self.offline.insert(id, Offline { leader_epoch, since, reports, is_announced: false });
            self.schedule_review();
        }
    }

    pub(super) fn schedule_review(&mut self) {
        self.review_until = Some(self.now + self.unclean_grace());
    }
}
