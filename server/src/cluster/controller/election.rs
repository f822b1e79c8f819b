//! Computes a partition's next state. Every change of ISR, ELR or leader passes through here.
//!
//! Afterwards the ISR holds only active brokers, and the leader is one of them. All but `slack` members
//! of the ISR and the ELR have everything below HW, unless the election was unclean. The exception is
//! an eligible replica that has restarted, which [`candidates`] allows for.
//!
//! With slack, no member of the ISR is known to have everything. A lost leader is then replaced by a
//! [`poll`], and a [`PlannedChange`] waits until the leader has brought the slack to 0.

use stave_engine::PartitionState;
use stave_protocol::{BrokerId, PartitionId};

use super::candidates::{self, Choice, ElectionContext};
use super::poll;
use crate::metadata::{Partition, PlannedChange, Reassignment, Topic};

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
    let advanced = advance_plans(latest, context);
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
    let complete = |id| (state.isr.contains(&id) || state.eligible.contains(&id)) && !lost(id);

    let mut isr: Vec<_> =
        replicas().filter(|&id| wanted_isr.contains(&id) && active(id) && !lost(id)).collect();
    if state.slack > 0 && state.leader.is_none_or(|leader| !isr.contains(&leader)) {
        isr.clear();
    }
    let mut leader = state.leader.filter(|id| isr.contains(id)).or(isr.first().copied());
    let mut unclean = false;
    if leader.is_none() {
        let eligible = Vec::from_iter(replicas().filter(|&id| complete(id)));
        (leader, unclean) = match candidates::choose(id, old, &eligible, context) {
            Choice::Clean(leader) => (Some(leader), false),
            Choice::Unclean(leader) => (Some(leader), true),
            Choice::Deferred | Choice::Nobody => (None, false),
        };
        let is_polled = state.slack > 0 && leader.is_some() && !unclean;
        let follows =
            |broker| is_polled && complete(broker) && poll::follows_winner(id, broker, context);
        isr.extend(replicas().filter(|&broker| Some(broker) == leader || follows(broker)));
    }

    // Below the minimum ISR, HW cannot advance, so replicas that leave now stay eligible (KIP-966).
    // With slack they always do, since they may have records that the others lack. After an unclean
    // election none does, since their logs may differ from the leader's.
    let keeps_eligible = !unclean && (state.slack > 0 || isr.len() < old.min_isr(context.topic));
    let eligible: Vec<_> =
        replicas().filter(|&id| keeps_eligible && complete(id) && !isr.contains(&id)).collect();

    if (leader, &isr, &eligible) == (state.leader, &state.isr, &state.eligible) {
        return None;
    }
    let slack = if unclean { 0 } else { state.slack };
    let mut new = Partition {
        state: PartitionState { isr, eligible, slack, ..state.clone() },
        ..old.clone()
    };
    new.state.partition_epoch.0 += 1;
    if leader != state.leader {
        set_leader(&mut new, leader);
    }
    Some(Outcome { partition: new, is_unclean: unclean })
}

fn set_leader(partition: &mut Partition, leader: Option<BrokerId>) {
    (partition.state.leader, partition.planned) = (leader, None);
    partition.state.leader_epoch.0 += 1;
}

pub(super) fn can_elect_preferred(partition: &Partition) -> bool {
    let PartitionState { replicas, isr, leader, .. } = &partition.state;
    *leader != Some(replicas[0]) && isr.contains(&replicas[0])
}

/// The state in which the preferred leader takes over from another, or is planned to.
pub(super) fn preferred(old: &Partition) -> Partition {
    assert!(can_elect_preferred(old));
    let mut new = old.clone();
    if old.state.slack > 0 {
        new.planned = old.planned.max(Some(PlannedChange::PreferredElection));
    } else {
        set_leader(&mut new, Some(old.state.replicas[0]));
        new.state.partition_epoch.0 += 1;
    }
    new
}

/// Takes each step that has become possible, and drops a plan that no longer is.
fn advance_plans(old: &Partition, context: ElectionContext<'_>) -> Option<Partition> {
    if old.planned.is_none() && old.reassignment.is_none() {
        return None;
    }
    let mut new = match old.planned {
        Some(PlannedChange::PreferredElection) if can_elect_preferred(old) => preferred(old),
        Some(PlannedChange::PreferredElection) => Partition { planned: None, ..old.clone() },
        _ => old.clone(),
    };
    if let Some(moved) = advance_reassignment(&new, context.topic) {
        let electable = |partition: &Partition| partition.state.electable().count();
        if new.state.slack > 0 && electable(&moved) < electable(&new) {
            new.planned = new.planned.max(Some(PlannedChange::EndOfMove));
        } else {
            new = moved;
        }
    }
    // The plan outlasts a slow new replica's removal from the ISR, or the move would never end.
    if new.reassignment.is_none() || new.adding().any(|id| !context.image.is_active(id)) {
        new.planned.take_if(|plan| *plan == PlannedChange::EndOfMove);
    }
    (new != *old).then_some(new)
}

/// Removes the replicas that a reassignment no longer needs, and completes it if it can.
fn advance_reassignment(old: &Partition, topic: &Topic) -> Option<Partition> {
    let Reassignment { original, target } = old.reassignment.as_deref()?;
    let is_over = can_end(old, topic);
    // A replica that an earlier target added stays only while it is in the ISR or the ELR.
    let is_needed =
        |id: &BrokerId| original.contains(id) || old.state.electable().any(|one| one == *id);
    let stays = |id: &BrokerId| target.contains(id) || (!is_over && is_needed(id));
    let loses_any = !old.state.replicas.iter().all(stays);
    if !is_over && !loses_any {
        return None;
    }

    let mut new = old.clone();
    let state = &mut new.state;
    for replicas in [&mut state.replicas, &mut state.isr, &mut state.eligible] {
        replicas.retain(stays);
    }
    state.added.retain(|(id, _)| stays(id));
    state.leader = state.leader.filter(stays).or(state.isr.first().copied());
    state.leader_epoch.0 += i32::from(loses_any);
    state.partition_epoch.0 += 1;
    new.reassignment.take_if(|_| is_over);
    new.planned.take_if(|_| new.state.leader != old.state.leader);
    if new.state.slack == 0 && new.state.isr.len() >= new.min_isr(topic) {
        new.state.eligible.clear();
    }
    Some(new)
}

fn can_end(partition: &Partition, topic: &Topic) -> bool {
    let (isr, target) = (&partition.state.isr, partition.target());
    let staying = target.iter().filter(|id| isr.contains(id)).count();
    let needed = if partition.removing().next().is_none() {
        0
    } else if target.len() < partition.original().len() {
        target.len()
    } else {
        topic.min_isr(target.len())
    };
    staying >= needed && partition.adding().all(|id| isr.contains(&id))
}
