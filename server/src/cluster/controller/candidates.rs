//! Which replica leads a partition whose ISR is empty.
//!
//! A restarted replica may lack records without knowing it: its disk may be an older copy, have a
//! corrupt last journal write, or lack a file. So it is not elected alone while another eligible
//! replica may return. One fault shortens only one replica, so the longer of two has every
//! committed record. Timers only delay an election that is already allowed, and never allow one.

use stave_engine::PartitionState;
use stave_protocol::{BrokerId, LeaderEpoch, PartitionId};

use super::reports::Reports;
use super::{LogEnd, poll};
use crate::metadata::{Format, Image, Partition, Topic};

/// Whether a replica that may lack acknowledged records can lead, when no other can.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unclean {
    Forbidden,
    /// `unclean.leader.election.enable` is true.
    Allowed,
    /// An operator asked for the election, and chose not to wait for the brokers that are down.
    Forced,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    Clean(BrokerId),
    Unclean(BrokerId),
    /// An election is allowed, and waits briefly for a replica that may be longer.
    Deferred,
    /// There is no leader until another replica returns.
    Nobody,
}

/// `eligible` are the replicas that had every committed record when they left the ISR, but for the
/// partition's slack.
pub(super) fn choose(
    id: PartitionId,
    partition: &Partition,
    eligible: &[BrokerId],
    context: ElectionContext<'_>,
) -> Choice {
    let clean = match *eligible {
        _ if partition.state.slack > 0 => {
            poll::choose(id, partition.state.slack, eligible, context)
        }
        [only] => choose_beside_only(id, partition, only, context),
        _ => choose_clean(id, eligible, context),
    };
    match clean {
        Choice::Nobody if context.unclean != Unclean::Forbidden => {
            choose_unclean(id, partition, context)
        }
        choice => choice,
    }
}

/// With `min.insync.replicas=1` only the last replica to leave the ISR is eligible, even if the others
/// stopped in the same instant. It is not made to wait long for them. But another replica leads if its
/// log shows that the eligible one has lost records, as by a restore from an older copy.
fn choose_beside_only(
    id: PartitionId,
    partition: &Partition,
    only: BrokerId,
    context: ElectionContext<'_>,
) -> Choice {
    let ElectionContext { image, reports, unclean, .. } = context;
    let replicas = &partition.state.replicas;
    if !image.is_active(only) {
        return Choice::Nobody;
    } else if replicas.len() == 1 || reports.stayed_up(id, only) {
        return Choice::Clean(only);
    }
    let length = |broker| Some(reports.length(image, id, broker)?.0);
    let mut present = active(replicas, context);
    let is_any_unknown =
        present.len() < replicas.len() || present.iter().any(|&one| length(one).is_none());
    if is_any_unknown && unclean != Unclean::Forced && reports.is_in_grace(id, &[only]) {
        return Choice::Deferred;
    }
    // A later epoch proves nothing by itself: its leader may never have committed those records.
    let PartitionState { leader, leader_epoch, .. } = partition.state;
    let last_led = leader.is_none().then_some(LeaderEpoch(leader_epoch.0 - 1));
    let extends = |own: LogEnd, other: LogEnd| {
        other > own && (other.epoch == own.epoch || (last_led.is_some() && other.epoch == last_led))
    };
    present.retain(|&one| {
        length(only).zip(length(one)).is_some_and(|(own, other)| extends(own, other))
    });
    Choice::Clean(first_greatest(&present, length).unwrap_or(only))
}

fn choose_clean(id: PartitionId, eligible: &[BrokerId], context: ElectionContext<'_>) -> Choice {
    let ElectionContext { image, reports, unclean, .. } = context;
    let mut present = active(eligible, context);
    if let Some(&trusted) = present.iter().find(|&&broker| reports.stayed_up(id, broker)) {
        return Choice::Clean(trusted);
    }
    // In format 1, a broker that registered with an earlier controller has no way to report. It is
    // the likeliest to have stayed up, so it counts as the longest.
    let length = |broker| reports.length(image, id, broker);
    present.retain(|&broker| length(broker).is_some() || image.format == Format::V1);
    if present.len() < 2 {
        return Choice::Nobody;
    }
    // A third log may have records that were acknowledged with acks=1.
    let is_any_missing = present.len() < eligible.len();
    if is_any_missing && unclean != Unclean::Forced && reports.is_in_grace(id, &present) {
        return Choice::Deferred;
    }
    let rank = |broker| (length(broker).is_none(), length(broker));
    first_greatest(&present, rank).map_or(Choice::Nobody, Choice::Clean)
}

fn choose_unclean(id: PartitionId, partition: &Partition, context: ElectionContext<'_>) -> Choice {
    let ElectionContext { image, reports, unclean, .. } = context;
    let present = active(&partition.state.replicas, context);
    let may_be_joined = unclean == Unclean::Allowed
        && present.len() < partition.state.replicas.len()
        && reports.have_just_returned(&present);
    if may_be_joined || present.iter().any(|&broker| reports.expects_report(image, id, broker)) {
        return Choice::Deferred;
    }
    // A log of unknown length beats only an empty one, and not if a reassignment is adding it.
    let rank = |broker| match reports.length(image, id, broker) {
        Some(length) => (length, false),
        None => (Default::default(), partition.original().contains(&broker)),
    };
    first_greatest(&present, rank).map_or(Choice::Nobody, Choice::Unclean)
}

/// The absent eligible replicas that a partition waits for, if those that are up are not enough.
pub(super) fn awaited(
    id: PartitionId,
    partition: &Partition,
    context: ElectionContext<'_>,
) -> Vec<BrokerId> {
    let present = active(&partition.state.eligible, context);
    let is_waiting = !present.is_empty()
        && !context.reports.is_in_grace(id, &present)
        && choose(id, partition, &partition.state.eligible, context) == Choice::Nobody;
    let absent = partition.state.eligible.iter().filter(|broker| !present.contains(broker));
    absent.copied().filter(|_| is_waiting).collect()
}

pub(super) fn active(brokers: &[BrokerId], context: ElectionContext<'_>) -> Vec<BrokerId> {
    brokers.iter().copied().filter(|&broker| context.image.is_active(broker)).collect()
}

/// Ties go to the first in the assignment. `max_by_key` alone would take the last.
pub(super) fn first_greatest<K: Ord>(
    brokers: &[BrokerId],
    rank: impl Fn(BrokerId) -> K,
) -> Option<BrokerId> {
    brokers.iter().copied().rev().max_by_key(|&broker| rank(broker))
}

#[derive(Clone, Copy)]
pub(super) struct ElectionContext<'a> {
    pub(super) image: &'a Image,
    pub(super) reports: &'a Reports,
    pub(super) topic: &'a Topic,
    pub(super) unclean: Unclean,
}
