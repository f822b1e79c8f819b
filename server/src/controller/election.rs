//! A partition's next state. Every change of ISR, eligible set or leader passes through here.
//!
//! Afterwards the ISR holds only active brokers, and the leader is one of them. Each member of the
//! ISR or the eligible set has everything below HW, unless the election was unclean.

use stave_engine::{BrokerId, PartitionId, PartitionState};

use super::reassignment;
use super::returns::Returns;
use crate::metadata::{Image, Partition};

#[derive(Clone, Copy)]
pub(super) struct Circumstances<'a> {
    pub(super) image: &'a Image,
    pub(super) returns: &'a Returns,
    pub(super) min_insync_replicas: usize,
    /// Whether a replica that may lack acknowledged records can lead, when no other can.
    pub(super) unclean: bool,
}

/// The state that follows `old` when `wanted_isr` is asked for, or `None` if that is `old` again.
/// `lost` tells of a replica whose log can no longer be trusted.
pub(super) fn next(
    id: PartitionId,
    old: &Partition,
    wanted_isr: &[BrokerId],
    lost: impl Fn(BrokerId) -> bool,
    circumstances: Circumstances<'_>,
) -> Option<Partition> {
    let elected = elect(id, old, wanted_isr, lost, circumstances);
    let latest = elected.as_ref().unwrap_or(old);
    reassignment::advance(latest, circumstances.min_insync_replicas).or(elected)
}

fn elect(
    id: PartitionId,
    old: &Partition,
    wanted_isr: &[BrokerId],
    lost: impl Fn(BrokerId) -> bool,
    circumstances: Circumstances<'_>,
) -> Option<Partition> {
    let state = &old.state;
    let replicas = || state.replicas.iter().copied();
    let active = |id| circumstances.image.is_active(id);
    let complete = |id| (state.isr.contains(&id) || old.eligible.contains(&id)) && !lost(id);

    let mut isr: Vec<_> =
        replicas().filter(|&id| wanted_isr.contains(&id) && active(id) && !lost(id)).collect();
    let mut leader = state.leader.filter(|id| isr.contains(id)).or(isr.first().copied());
    let mut unclean = false;
    if leader.is_none() {
        let (present, absent): (Vec<_>, Vec<_>) =
            replicas().filter(|&id| complete(id)).partition(|&id| active(id));
        leader = circumstances.returns.choose(id, &present, !absent.is_empty());
        if present.is_empty() && circumstances.unclean {
            // A replica that is being added may have nothing at all.
            leader = old.original().iter().copied().chain(replicas()).find(|&id| active(id));
            unclean = leader.is_some();
        }
        isr.extend(leader);
    }

    // With too small an ISR, HW stands still, so those who leave now miss nothing below it. After
    // an unclean election their logs may differ from the leader's.
    let frozen = isr.len() < old.min_isr(circumstances.min_insync_replicas);
    let eligible: Vec<_> =
        replicas().filter(|&id| frozen && !unclean && complete(id) && !isr.contains(&id)).collect();

    if (leader, &isr, &eligible) == (state.leader, &state.isr, &old.eligible) {
        return None;
    }
    let mut state = PartitionState { isr, leader, ..state.clone() };
    state.partition_epoch.0 += 1;
    state.leader_epoch.0 += i32::from(leader != old.state.leader);
    Some(Partition { state, eligible, reassignment: old.reassignment.clone() })
}

/// The state in which the preferred leader, which is in the ISR, takes over from another.
pub(super) fn preferred(old: &Partition) -> Partition {
    let mut new = old.clone();
    let preferred = old.state.replicas[0];
    assert!(old.state.isr.contains(&preferred) && old.state.leader != Some(preferred));
    new.state.leader = Some(preferred);
    new.state.partition_epoch.0 += 1;
    new.state.leader_epoch.0 += 1;
    new
}
