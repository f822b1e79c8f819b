//! Whether this core's disk can take records.
//!
//! A core that is unfit refuses writes, hands each partition that it leads to a fit member of the
//! ISR, and tells its leaders to stop waiting for it. Where no one can take over it goes on leading,
//! so that consumers can read and retention can make room.

use std::time::Duration;

use super::{Moment, ReplicaManager, Wake};

#[derive(Default)]
pub(super) struct Fitness {
    unfit: bool,
    /// When a tick first saw the disk work that is still outstanding, and the turn of that work.
    busy_since: Option<(Duration, u64)>,
}

impl ReplicaManager {
    pub(crate) fn is_fit(&self) -> bool {
        !self.fitness.unfit
    }

    /// Whether to take more batches from producers and leaders.
    pub(crate) fn takes_batches(&self) -> bool {
        self.is_fit() && self.store.has_room()
    }

    /// Whether a producer should wait, as opposed to being served or refused.
    pub(crate) fn is_congested(&self) -> bool {
        self.is_fit() && !self.store.has_room()
    }

    pub(super) fn check_fitness(&mut self, disk_full: bool, now: Moment) {
        let outstanding = self.store.outstanding_work();
        let same_work = self.fitness.busy_since.filter(|&(_, work)| Some(work) == outstanding);
        self.fitness.busy_since = same_work.or(outstanding.map(|work| (now.monotonic, work)));
        // Sooner than a leader would give up on it as a follower.
        let patience = self.settings.replica_lag_max / 2;
        let stalled = same_work.is_some_and(|(since, _)| now.monotonic > since + patience);

        let unfit = disk_full || stalled;
        if std::mem::replace(&mut self.fitness.unfit, unfit) == unfit {
            return;
        }
        match (unfit, stalled) {
            (true, true) => tracing::warn!("the disk has finished no write for {patience:?}"),
            (true, false) => {}
            (false, _) => tracing::info!("this core takes records again"),
        }
        self.counters.spells_unfit += u64::from(unfit);
        for upstream in self.upstreams.values_mut() {
            upstream.pulse.due = true;
            self.wakes.push(Wake::Link(upstream.link));
        }
        self.wakes.push(Wake::Room);
        self.review_all(now);
    }
}
