//! A leader's decisions in one epoch: where HW is, and who should be in the ISR.
//!
//! Only the controller changes the ISR. While a proposal is out, the leader counts a follower that
//! it may have added and still counts one that it may have removed. So HW is safe whichever way
//! the proposal ends.

use std::collections::BTreeMap;
use std::time::Duration;

use stave_protocol::{BrokerEpoch, BrokerId, Offset};

use super::lag::AppendTimes;
use super::traces::Traces;
use super::{LinkId, Members};
use crate::PartitionState;

pub(crate) struct Leader {
    /// The log's end at the election.
    pub(crate) epoch_start: Offset,
    pub(crate) followers: Vec<Progress>,
    pub(crate) traces: Traces,
    /// For each producer, the coordinator epoch and the serial of its last marker in this epoch.
    pub(crate) decisions: BTreeMap<i64, (i32, u64)>,
    appends: AppendTimes,
    /// The ISR that was asked for, until it is refused or the partition epoch rises.
    proposed: Option<Vec<BrokerId>>,
}

/// What a leader knows of one follower.
pub(crate) struct Progress {
    pub(crate) broker: BrokerId,
    /// Everything below this is on the follower's disk, and is the same as on the leader's.
    pub(crate) durable_end: Option<Offset>,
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
    /// The leader's LEO when the pull began, or when a throttle last held it back. A follower that
    /// has not reached this is reading a backlog.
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
    pub(crate) durable_end: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) deleted_before: Offset,
    /// Where the first range at or above HW starts of which no replica has an intact copy.
    pub(crate) lost_from: Option<Offset>,
    pub(crate) now: Duration,
}

impl Leader {
    pub(crate) fn new(end: Offset, now: Duration, lag_max: Duration) -> Self {
        let appends = AppendTimes::new(end, now, lag_max);
        Self {
            epoch_start: end,
            followers: Vec::new(),
            traces: Traces::default(),
            decisions: BTreeMap::new(),
            appends,
            proposed: None,
        }
    }

    /// Takes a state with a higher partition epoch. That settles any proposal: it is in this state,
    /// or it can no longer apply.
    pub(crate) fn adopt(&mut self, state: &PartitionState) {
        self.proposed = None;
        self.followers.retain(|follower| state.replicas.contains(&follower.broker));
        for &broker in &state.replicas {
            if Some(broker) != state.leader && self.follower(broker).is_none() {
                self.followers.push(Progress {
                    broker,
                    durable_end: None,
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

    pub(crate) fn appended(&mut self, end: Offset, now: Duration) {
        self.appends.record(end, now);
    }

    /// The least durable end among the replicas that count, unless HW must stand still.
    pub(crate) fn high_watermark(&self, context: &LeaderContext<'_>) -> Option<Offset> {
        // Replicas outside a small ISR stay eligible for election only because HW stops here
        // (KIP-966).
        if context.state.isr.len() < context.min_isr {
            return None;
        }
        let LeaderContext { state, members, now, .. } = *context;
        let mut counted = self.followers.iter().filter(|f| self.counts(f, state, members, now));
        counted.try_fold(context.durable_end, |least, f| Some(least.min(f.durable_end?)))
    }

    /// Whether HW cannot pass what `broker` has.
    pub(crate) fn waits_for(
        &self,
        broker: BrokerId,
        state: &PartitionState,
        members: &Members,
        now: Duration,
    ) -> bool {
        self.followers.iter().any(|f| f.broker == broker && self.counts(f, state, members, now))
    }

    fn counts(
        &self,
        follower: &Progress,
        state: &PartitionState,
        members: &Members,
        now: Duration,
    ) -> bool {
        self.may_be_in_isr(follower, state) || self.is_about_to_join(follower, members, now)
    }

    /// The followers that are in the ISR, or may be by now.
    pub(crate) fn electable(&self, state: &PartitionState) -> impl Iterator<Item = &Progress> {
        self.followers.iter().filter(|follower| self.may_be_in_isr(follower, state))
    }

    fn may_be_in_isr(&self, follower: &Progress, state: &PartitionState) -> bool {
        state.isr.contains(&follower.broker)
            || self.proposed.as_ref().is_some_and(|isr| isr.contains(&follower.broker))
    }

    /// HW waits for a follower that has nearly caught up, which might otherwise never reach HW.
    fn is_about_to_join(&self, follower: &Progress, members: &Members, now: Duration) -> bool {
        follower.eligible_pull(members).is_some_and(|pull| {
            follower.durable_end >= Some(pull.backlog_end)
                && !self.appends.is_lagging(follower.durable_end, now)
        })
    }

    /// A better ISR to ask for, if there is one and no proposal is out. One without this
    /// broker gives up leadership.
    pub(crate) fn propose(&mut self, context: &LeaderContext<'_>) -> Option<&[BrokerId]> {
        if self.proposed.is_some() {
            return None;
        }
        let was_in = |follower: &Progress| context.state.isr.contains(&follower.broker);
        // A new leader's HW can be below records that its predecessor acknowledged.
        let entry = context.high_watermark.max(self.epoch_start);
        let belongs = |follower: &&Progress| {
            // No follower can copy past a lost range. One that has reached it joins, so it can take
            // over.
            let has_all = context.lost_from.is_some_and(|lost| follower.durable_end >= Some(lost));
            let joins = || {
                follower.eligible_pull(context.members).is_some()
                    && (has_all || follower.durable_end >= Some(entry))
                    && follower.deleted >= context.deleted_before
            };
            (was_in(follower) || joins())
                && follower.pull.as_ref().is_none_or(|pull| pull.disk_healthy)
                && (has_all || !self.appends.is_lagging(follower.durable_end, context.now))
        };
        let is_successor = |follower: &&Progress| {
            was_in(follower)
                && belongs(follower)
                && follower.eligible_pull(context.members).is_some()
        };
        self.proposed = if !context.disk_healthy && self.followers.iter().any(|f| is_successor(&f))
        {
            Some(
                self.followers
                    .iter()
                    .filter(is_successor)
                    .map(|follower| follower.broker)
                    .collect(),
            )
        } else if self.followers.iter().any(|follower| belongs(&follower) != was_in(follower)) {
            let followers = self.followers.iter().filter(belongs).map(|follower| follower.broker);
            Some([context.me].into_iter().chain(followers).collect())
        } else {
            None
        };
        self.proposed.as_deref()
    }

    /// The controller has proved that the proposal will never apply.
    pub(crate) fn withdraw(&mut self) {
        self.proposed = None;
    }
}

impl Progress {
    /// The pull, if it comes from the current broker epoch and the broker may join an ISR (KIP-903).
    fn eligible_pull(&self, members: &Members) -> Option<&Pull> {
        let (pull, member) = (self.pull.as_ref()?, members.get(&self.broker)?);
        (pull.disk_healthy && member.eligible && member.epoch == pull.broker_epoch).then_some(pull)
    }
}
