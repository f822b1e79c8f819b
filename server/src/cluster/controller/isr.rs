//! Leaders' proposals for a new ISR, like Kafka's AlterPartition (KIP-497).
//!
//! A leader rolls back on [`IsrOutcome::Ineligible`], though a delayed copy of its proposal may
//! still arrive. So that outcome is given only for permanent reasons. Any other rejection bumps the
//! partition epoch, which invalidates every copy.

use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{BrokerEpoch, BrokerId};

use super::draft::Draft;
use super::election;
use crate::metadata::{MetadataRecord, Partition, Topic};

pub(super) fn alter(
    draft: &mut Draft,
    sender: (BrokerId, BrokerEpoch),
    proposal: &IsrProposal,
) -> IsrOutcome {
    let image = draft.image();
    let Some((topic, partition)) = image.partition(proposal.partition) else {
        return IsrOutcome::Settled;
    };
    let state = &partition.state;
    if (state.leader_epoch, state.partition_epoch)
        != (proposal.leader_epoch, proposal.partition_epoch)
    {
        return IsrOutcome::Settled;
    }

    let epoch_of = |id| image.brokers.get(&id).map(|broker| broker.epoch);
    let members: Vec<_> = proposal.isr.iter().map(|&(id, _)| id).collect();
    // Leader and assignment are fixed within a partition epoch, and broker epochs only rise.
    let assigned = state.replicas.iter().filter(|id| members.contains(id)).count();
    let malformed = members.is_empty() || assigned != members.len();
    let superseded = |&(id, epoch): &(BrokerId, BrokerEpoch)| Some(epoch) < epoch_of(id);
    if state.leader != Some(sender.0)
        || malformed
        || superseded(&sender)
        || proposal.isr.iter().any(superseded)
    {
        return IsrOutcome::Ineligible;
    }

    let may_join =
        |&(id, epoch): &(BrokerId, BrokerEpoch)| image.is_active(id) && epoch_of(id) == Some(epoch);
    let mut next = partition.clone();
    if proposal.isr.iter().all(may_join) {
        if replaces_electable(partition, topic, &members, proposal.slack) {
            next.state.isr =
                state.replicas.iter().copied().filter(|id| members.contains(id)).collect();
            (next.state.eligible, next.state.slack) = (Vec::new(), proposal.slack);
        }
        let context = draft.context(topic);
        if let Some(outcome) =
            election::next(proposal.partition, &next, &members, |_| false, context)
        {
            next = outcome.partition;
        }
    }
    next.state.partition_epoch.0 = state.partition_epoch.0 + 1;
    draft.push(MetadataRecord::Partition(proposal.partition, next));
    IsrOutcome::Settled
}

/// Whether, in a partition that has or gets slack, only the proposed ISR may be elected from now on.
///
/// The leader has checked a new slack or a new member against its ISR alone. So this must hold for
/// them even if the minimum has risen since. Only a removal below the minimum is sent unchecked.
fn replaces_electable(old: &Partition, topic: &Topic, isr: &[BrokerId], slack: u8) -> bool {
    let adds_any = isr.iter().any(|id| !old.state.isr.contains(id));
    slack != old.state.slack || (slack > 0 && (adds_any || isr.len() >= old.min_isr(topic)))
}
