//! Which ISR and slack a leader wants, and when it may propose them.
//!
//! A proposal makes its ISR the only electable replicas, so all but `slack` of them must first have
//! every committed record. HW obeys the proposal from the moment that the leader wants it. Otherwise
//! a follower that is always a moment behind would never reach HW.

use std::time::Duration;

use stave_protocol::{BrokerId, Offset};

use super::leader::{Leader, LeaderContext, Progress};
use crate::CommitQuorum;

/// How long writes wait for a slow member of the ISR when the slack must fall to 0.
const CATCH_UP_MAX: Duration = Duration::from_millis(100);

pub(crate) struct Proposal {
    /// Without the leader, this gives up leadership.
    pub(crate) isr: Vec<BrokerId>,
    pub(crate) slack: u8,
    /// Since when the leader has wanted this slack.
    since: Duration,
    /// Once it is sent, it stands until it is refused or the partition epoch rises.
    pub(super) is_sent: bool,
}

impl Proposal {
    /// How many of its members must have a record for that to be committed.
    pub(super) fn needed(&self) -> usize {
        self.isr.len().saturating_sub(self.slack.into())
    }
}

impl Leader {
    /// Decides again what to ask for, unless a proposal is out.
    pub(crate) fn revise_proposal(&mut self, context: &LeaderContext<'_>) {
        if self.proposal.as_ref().is_some_and(|proposal| proposal.is_sent) {
            return;
        }
        let (state, (mut isr, slack)) = (context.state, self.best_isr_and_slack(context));
        let earlier = self.proposal.take().filter(|earlier| earlier.slack == slack);
        let since = earlier.map_or(context.now, |earlier| earlier.since);
        if state.slack > 0 && slack == 0 && context.now >= since + CATCH_UP_MAX {
            let is_ready = |&broker: &BrokerId| self.has_committed(broker, context);
            if isr.iter().filter(|broker| is_ready(broker)).count() >= context.min_isr {
                isr.retain(|broker| *broker == context.me || is_ready(broker));
            }
        }
        let drops_eligible = !state.eligible.is_empty() && isr.len() >= context.min_isr;
        if slack != state.slack || drops_eligible || !is_same_set(&isr, &state.isr) {
            self.proposal = Some(Proposal { isr, slack, since, is_sent: false });
        }
    }

    fn best_isr_and_slack(&self, context: &LeaderContext<'_>) -> (Vec<BrokerId>, u8) {
        let LeaderContext { state, min_isr, .. } = *context;
        let was_in = |broker: &BrokerId| state.isr.contains(broker);
        let in_sync = || self.followers.iter().filter(|one| self.is_in_sync(one, context));
        if !context.disk_healthy {
            let able = in_sync().filter(|one| one.eligible_pull(context.members).is_some());
            // With slack, a newcomer may be needed, and the proposal waits until it has caught up.
            let may_succeed = |broker: &BrokerId| state.slack > 0 || was_in(broker);
            let successors = Vec::from_iter(able.map(|one| one.broker).filter(may_succeed));
            // With slack, fewer would have to be polled, and this replica might win again.
            if successors.len() >= if state.slack == 0 { 1 } else { min_isr } {
                return (successors, 0);
            }
        }
        let mut isr = Vec::with_capacity(state.replicas.len());
        isr.extend([context.me].into_iter().chain(in_sync().map(|one| one.broker)));
        if state.slack > 0 && isr.len() < min_isr {
            // Those who leave stay eligible, so the electable replicas and the slack are unchanged.
            isr.retain(was_in);
            return (isr, state.slack);
        }
        let spare = u8::try_from(isr.len().saturating_sub(min_isr)).unwrap_or(u8::MAX);
        let wants_slack = context.commit_quorum == CommitQuorum::Majority && context.disk_healthy;
        (isr, if wants_slack { spare } else { 0 })
    }

    /// Whether a follower should stay in the ISR, or is close enough to join it.
    fn is_in_sync(&self, follower: &Progress, context: &LeaderContext<'_>) -> bool {
        let is_stopped = has_reached_loss(follower, context);
        let may_join = || {
            follower.eligible_pull(context.members).is_some_and(|pull| {
                let near = pull.backlog_end.min(self.committed_at_most(context));
                (is_stopped || follower.counted_end() >= Some(near))
                    && follower.deleted >= context.deleted_before
            })
        };
        // A follower that has not joined the epoch holds HW back, however long its log is.
        let end = follower.counted_end().or(follower.durable_end.min(Some(context.high_watermark)));
        (context.state.isr.contains(&follower.broker) || may_join())
            && follower.pull.as_ref().is_none_or(|pull| pull.disk_healthy)
            && (is_stopped || !self.appends.is_lagging(end, context.now))
    }

    /// A new leader's HW can be below records that its predecessor acknowledged.
    fn committed_at_most(&self, context: &LeaderContext<'_>) -> Offset {
        context.high_watermark.max(self.epoch_start)
    }

    /// Whether a replica is known to have flushed every committed record.
    fn has_committed(&self, broker: BrokerId, context: &LeaderContext<'_>) -> bool {
        let committed = Some(self.committed_at_most(context));
        match self.followers.iter().find(|follower| follower.broker == broker) {
            Some(one) => one.counted_end() >= committed || has_reached_loss(one, context),
            None => context.durable_end >= committed,
        }
    }

    /// The proposal to send now, if there is one.
    pub(crate) fn propose(&mut self, context: &LeaderContext<'_>) -> Option<&Proposal> {
        let (state, wanted) = (context.state, self.proposal.as_ref().filter(|one| !one.is_sent)?);
        let is_ready = |broker: &BrokerId| self.has_committed(*broker, context);
        let mut isr = wanted.isr.clone();
        if (state.slack, wanted.slack) == (0, 0) {
            // Every member has all that is committed. A removal does not wait for a newcomer.
            isr.retain(|broker| state.isr.contains(broker) || is_ready(broker));
            if is_same_set(&isr, &state.isr) {
                return None;
            }
        } else if isr.len() >= context.min_isr
            && isr.iter().filter(|broker| is_ready(broker)).count() < wanted.needed()
        {
            return None;
        }
        Some(self.proposal.insert(Proposal { isr, is_sent: true, ..*wanted }))
    }

    /// The controller has proved that the proposal will never apply.
    pub(crate) fn withdraw(&mut self) {
        self.proposal = None;
    }

    /// Whether the proposal may change by the passing of time alone, within [`CATCH_UP_MAX`].
    pub(crate) fn is_giving_up_slack(&self, context: &LeaderContext<'_>) -> bool {
        context.state.slack > 0
            && self.proposal.as_ref().is_some_and(|one| !one.is_sent && one.slack == 0)
    }
}

/// No follower can copy past a lost range. One that has reached it joins, so that it can take over.
fn has_reached_loss(follower: &Progress, context: &LeaderContext<'_>) -> bool {
    context.lost_from.is_some_and(|lost| follower.durable_end >= Some(lost))
}

fn is_same_set(one: &[BrokerId], other: &[BrokerId]) -> bool {
    one.len() == other.len() && one.iter().all(|broker| other.contains(broker))
}
