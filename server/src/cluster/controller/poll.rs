//! Which replica leads a partition that has slack, once its leader is lost.
//!
//! The controller first commits "no leader" in a new leader epoch. Each replica's shard then drops
//! its role, and reports its log's end. Any `slack + 1` eligible replicas include one that has every
//! committed record, and one without which the old leader can commit nothing more. So a log that
//! ranks at least as high as theirs has every record that the old leader will ever acknowledge.
//!
//! A replica that has restarted may be short without knowing it. If one of those is counted, the poll
//! needs one answer more, or else the answers of all.

use stave_protocol::{BrokerId, PartitionId};

use super::candidates::{Choice, ElectionContext, Unclean, active, first_greatest};

pub(super) fn choose(
    id: PartitionId,
    slack: u8,
    eligible: &[BrokerId],
    context: ElectionContext<'_>,
) -> Choice {
    let ElectionContext { image, reports, unclean, .. } = context;
    let end = |broker| reports.report(id, broker).map(|report| report.end);
    let rank = |broker| reports.report(id, broker).map(|it| (it.end, it.start, it.disk_healthy));
    let present = active(eligible, context);
    let Some(best) = first_greatest(&present, rank) else { return Choice::Nobody };

    let is_no_higher = |&broker: &BrokerId| end(broker).is_some() && end(broker) <= end(best);
    let answers = Vec::from_iter(eligible.iter().copied().filter(is_no_higher));
    let trusted = answers.iter().filter(|&&broker| reports.stayed_up(id, broker)).count();
    let (slack, is_complete) = (usize::from(slack), answers.len() == eligible.len());
    // While enough replicas are active for a poll, only an operator ends the wait for their answers.
    let may_succeed = present.len() > slack && unclean != Unclean::Forced;
    let is_awaited = |&broker: &BrokerId| {
        (may_succeed && end(broker).is_none()) || reports.expects_report(image, id, broker)
    };
    if trusted > slack || answers.len() > slack + usize::from(!is_complete) {
        Choice::Clean(best)
    } else if present.iter().any(is_awaited) {
        Choice::Deferred
    } else {
        Choice::Nobody
    }
}

/// Whether a replica enters the ISR together with the winner, so that writes resume at once. One that
/// has restarted waits for the leader's proposal, since being in the ISR would make it trusted.
pub(super) fn follows_winner(
    id: PartitionId,
    broker: BrokerId,
    context: ElectionContext<'_>,
) -> bool {
    context.image.is_active(broker)
        && context.reports.report(id, broker).is_some_and(|it| it.was_in_isr && it.disk_healthy)
}
