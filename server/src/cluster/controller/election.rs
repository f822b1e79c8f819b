//! Computes a partition's next state. Every change of ISR, ELR or leader passes through here.
//!
//! Afterwards the ISR holds only active brokers, and the leader is one of them. Each member of the
//! ISR or the eligible set has everything below HW, unless the election was unclean. The
//! exception is an eligible replica that has restarted, which [`candidates`] allows for.

use stave_engine::PartitionState;
use stave_protocol::{BrokerId, PartitionId};

use super::candidates::{self, Choice, ElectionContext};
use crate::metadata::{Partition, Reassignment};

pub(super) struct Outcome {
    pub(super) partition: Partition,
    /// Whether its new leader may lack committed records.
    pub(super) is_unclean: bool,
}

impl Outcome {
    pub(super) fn clean(partition: Partition) -> Self {
        Self { partition, is_unclean: false }
    }
}

/// The state that follows `old` when `wanted_isr` is asked for, or `None` if nothing changes.
/// `lost` returns true for a replica whose log can no longer be trusted.
pub(super) fn next(
    id: PartitionId,
    old: &Partition,
    wanted_isr: &[BrokerId],
    lost: impl Fn(BrokerId) -> bool,
    context: ElectionContext<'_>,
) -> Option<Outcome> {
    let elected = elect(id, old, wanted_isr, lost, context);
    let latest = elected.as_ref().map_or(old, |outcome| &outcome.partition);
    let is_unclean = elected.as_ref().is_some_and(|outcome| outcome.is_unclean);
    let advanced = advance_reassignment(latest, context.min_insync_replicas);
    advanced.map(|partition| Outcome { partition, is_unclean }).or(elected)
}

fn elect(
    id: PartitionId,
    old: &Partition,
    wanted_isr: &[BrokerId],
    lost: impl Fn(BrokerId) -> bool,
    context: ElectionContext<'_>,
) -> Option<Outcome> {
    let state = &old.state;
    let replicas = || state.replicas.iter().copied();
    let active = |id| context.image.is_active(id);
    let complete = |id| (state.isr.contains(&id) || old.eligible.contains(&id)) && !lost(id);

    let mut isr: Vec<_> =
        replicas().filter(|&id| wanted_isr.contains(&id) && active(id) && !lost(id)).collect();
    let mut leader = state.leader.filter(|id| isr.contains(id)).or(isr.first().copied());
    let mut unclean = false;
    if leader.is_none() {
        let eligible = Vec::from_iter(replicas().filter(|&id| complete(id)));
        (leader, unclean) = match candidates::choose(id, old, &eligible, context) {
            Choice::Clean(leader) => (Some(leader), false),
            Choice::Unclean(leader) => (Some(leader), true),
            Choice::Deferred | Choice::Nobody => (None, false),
        };
        isr.extend(leader);
    }

    // Below the minimum ISR, HW cannot advance, so replicas that leave now stay eligible (KIP-966).
    // After an unclean election none does, since their logs may differ from the leader's.
    let frozen = isr.len() < old.min_isr(context.min_insync_replicas);
    let eligible: Vec<_> =
        replicas().filter(|&id| frozen && !unclean && complete(id) && !isr.contains(&id)).collect();

    if (leader, &isr, &eligible) == (state.leader, &state.isr, &old.eligible) {
        return None;
    }
    let mut state = PartitionState { isr, leader, ..state.clone() };
    state.partition_epoch.0 += 1;
    state.leader_epoch.0 += i32::from(leader != old.state.leader);
    let partition = Partition { state, eligible, reassignment: old.reassignment.clone() };
    Some(Outcome { partition, is_unclean: unclean })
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

/// Removes the replicas that a reassignment no longer needs, and completes it if it can.
fn advance_reassignment(old: &Partition, min_insync_replicas: usize) -> Option<Partition> {
    let Reassignment { original, target } = old.reassignment.as_deref()?;
    let is_over = can_end(old, min_insync_replicas);
    // A replica that an earlier target added stays only while it is in the ISR or the ELR.
    let is_needed = |id: &BrokerId| {
        original.contains(id) || old.state.isr.contains(id) || old.eligible.contains(id)
    };
    let stays = |id: &BrokerId| target.contains(id) || (!is_over && is_needed(id));
    let loses_any = !old.state.replicas.iter().all(stays);
    if !is_over && !loses_any {
        return None;
    }

    let mut new = old.clone();
    let state = &mut new.state;
    for replicas in [&mut state.replicas, &mut state.isr, &mut new.eligible] {
        replicas.retain(stays);
    }
    state.added.retain(|(id, _)| stays(id));
    state.leader = state.leader.filter(stays).or(state.isr.first().copied());
    state.leader_epoch.0 += i32::from(loses_any);
    state.partition_epoch.0 += 1;
    new.reassignment.take_if(|_| is_over);
    if new.state.isr.len() >= new.min_isr(min_insync_replicas) {
        new.eligible.clear();
    }
    Some(new)
}

fn can_end(partition: &Partition, min_insync_replicas: usize) -> bool {
    let (isr, target) = (&partition.state.isr, partition.target());
    let staying = target.iter().filter(|id| isr.contains(id)).count();
    let needed = if partition.removing().next().is_none() {
        0
    } else if target.len() < partition.original().len() {
        target.len()
    } else {
        min_insync_replicas.clamp(1, target.len())
    };
    staying >= needed && partition.adding().all(|id| isr.contains(&id))
}
