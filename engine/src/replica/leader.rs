//! What a leader knows in one epoch, and where that puts HW.
//!
//! The *electable* replicas are the ISR and the ELR. HW is the highest offset that all but `slack` of
//! them have flushed, so slack 0 is Kafka's rule. Only the controller changes the ISR and the slack.
//! While the leader wants a change or has proposed one, HW obeys both the old rule and the new. So HW
//! is safe whichever way the proposal ends.

use std::collections::BTreeMap;
use std::time::Duration;

use stave_protocol::{BrokerEpoch, BrokerId, Offset};

use super::lag::AppendTimes;
use super::proposal::Proposal;
use super::traces::Traces;
use super::{LinkId, Members};
use crate::{CommitQuorum, PartitionState};

pub(crate) struct Leader {
    /// The log's end at the election.
    pub(crate) epoch_start: Offset,
    pub(crate) followers: Vec<Progress>,
    pub(crate) traces: Traces,
    /// For each producer, the coordinator epoch and the serial of its last marker in this epoch.
    pub(crate) decisions: BTreeMap<i64, (i32, u64)>,
    pub(super) appends: AppendTimes,
    pub(super) proposal: Option<Proposal>,
}

/// What a leader knows of one follower.
pub(crate) struct Progress {
    pub(crate) broker: BrokerId,
    /// Everything below this is on the follower's disk, and is the same as on the leader's.
    pub(crate) durable_end: Option<Offset>,
    /// Whether the follower's disk shows that it has [joined](crate::log::Log::joined) this epoch.
    pub(crate) has_joined: bool,
    /// The follower's log start offset at that time. An earlier leader may have moved it past this
    /// leader's, which is the only one that the follower adopts from then on.
    pub(crate) start_when_joined: Offset,
    /// How far the follower's log is durably compacted.
    pub(crate) cleaned: Offset,
    /// How far the follower's records are durably deleted.
    pub(crate) deleted: Offset,
    pub(crate) pull: Option<Pull>,
}

/// A replication stream: a follower's open request for everything from some offset on.
pub(crate) struct Pull {
    pub(crate) link: LinkId,
    pub(crate) serial: u64,
    pub(crate) broker_epoch: BrokerEpoch,
    /// Whether the follower's disk can take records.
    pub(crate) disk_healthy: bool,
    /// The first offset that has not been sent.
    pub(crate) next: Offset,
    /// The leader's LEO when the pull began, when the follower left the ISR, or when a throttle last
    /// held it back. A follower that has not reached this is reading a backlog.
    pub(crate) backlog_end: Offset,
}

/// All that a leader's decisions depend on, beside its own state.
pub(crate) struct LeaderContext<'a> {
    pub(crate) me: BrokerId,
    /// Whether this shard's disk can take records, with no missing file and no corruption above HW.
    pub(crate) disk_healthy: bool,
    pub(crate) state: &'a PartitionState,
    pub(crate) members: &'a Members,
    pub(crate) min_isr: usize,
    pub(crate) commit_quorum: CommitQuorum,
    /// `None` until the leader's own disk shows that it has joined this epoch.
    pub(crate) durable_end: Option<Offset>,
    pub(crate) high_watermark: Offset,
    pub(crate) deleted_before: Offset,
    /// Where the first range at or above HW starts of which no replica has an intact copy.
    pub(crate) lost_from: Option<Offset>,
    pub(crate) now: Duration,
}

impl Leader {
    pub(crate) fn new(end: Offset, now: Duration, lag_max: Duration) -> Self {
        Self {
            epoch_start: end,
            followers: Vec::new(),
            traces: Traces::default(),
            decisions: BTreeMap::new(),
            appends: AppendTimes::new(end, now, lag_max),
            proposal: None,
        }
    }

    /// Takes a state with a higher partition epoch. That settles any proposal: it is in this state,
    /// or it can no longer apply.
    pub(crate) fn adopt(&mut self, state: &PartitionState) {
        self.proposal = None;
        self.followers.retain(|follower| state.replicas.contains(&follower.broker));
        for &broker in &state.replicas {
            if Some(broker) != state.leader && self.follower(broker).is_none() {
                self.followers.push(Progress {
                    broker,
                    durable_end: None,
                    has_joined: false,
                    start_when_joined: Offset(0),
                    cleaned: Offset(0),
                    deleted: Offset(0),
                    pull: None,
                });
            }
        }
    }

    pub(crate) fn follower(&mut self, broker: BrokerId) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|follower| follower.broker == broker)
    }

    /// A follower that has left the ISR must read up to the present `end` before HW waits for it again.
    pub(crate) fn left_isr(&mut self, broker: BrokerId, end: Offset) {
        let pull = self.follower(broker).and_then(|follower| follower.pull.as_mut());
        pull.into_iter().for_each(|pull| pull.backlog_end = end);
    }

    pub(crate) fn appended(&mut self, end: Offset, now: Duration) {
        self.appends.record(end, now);
    }

    /// How far the log is committed, unless HW must stand still.
    ///
    /// Only members of the ISR count, so HW stops once the ISR is below its minimum. That is what
    /// keeps the replicas outside a small ISR eligible for election (KIP-966).
    pub(crate) fn high_watermark(&self, context: &LeaderContext<'_>) -> Option<Offset> {
        let state = context.state;
        let needed = state.electable().count().saturating_sub(state.slack.into());
        let current = self.flushed_by(needed.max(context.min_isr), &state.isr, context)?;
        match &self.proposal {
            Some(new) if new.needed() > 0 => {
                Some(current.min(self.flushed_by(new.needed(), &new.isr, context)?))
            }
            _ => Some(current),
        }
    }

    /// The highest offset that `count` of the replicas in `isr` have flushed.
    fn flushed_by(
        &self,
        count: usize,
        isr: &[BrokerId],
        context: &LeaderContext<'_>,
    ) -> Option<Offset> {
        let members = self.followers.iter().filter(|follower| isr.contains(&follower.broker));
        let own = context.durable_end.filter(|_| isr.contains(&context.me));
        let mut ends = Vec::from_iter(members.filter_map(Progress::counted_end).chain(own));
        ends.sort_unstable();
        Some(ends[ends.len().checked_sub(count)?])
    }

    /// Whether HW may have to wait for `broker`.
    pub(crate) fn waits_for(&self, broker: BrokerId, state: &PartitionState) -> bool {
        state.isr.contains(&broker)
            || self.proposal.as_ref().is_some_and(|new| new.isr.contains(&broker))
    }

    /// The followers that are in the ISR or the ELR, or may be by now.
    pub(crate) fn electable(&self, state: &PartitionState) -> impl Iterator<Item = &Progress> {
        let proposed = self.proposal.iter().filter(|new| new.is_sent).flat_map(|new| &new.isr);
        let electable = Vec::from_iter(state.electable().chain(proposed.copied()));
        self.followers.iter().filter(move |follower| electable.contains(&follower.broker))
    }
}

impl Progress {
    /// How far the follower counts towards a commit.
    pub(crate) fn counted_end(&self) -> Option<Offset> {
        self.durable_end.filter(|_| self.has_joined)
    }

    /// The pull, if it comes from the current broker epoch and the broker may join an ISR (KIP-903).
    pub(crate) fn eligible_pull(&self, members: &Members) -> Option<&Pull> {
        let (pull, member) = (self.pull.as_ref()?, members.get(&self.broker)?);
        (pull.disk_healthy && member.eligible && member.epoch == pull.broker_epoch).then_some(pull)
    }
}
