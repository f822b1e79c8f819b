//! Whether this shard's disk can take records.
//!
//! A shard whose disk is full or stalled refuses writes, hands each partition that it leads to a
//! healthy member of the ISR, and tells its leaders to stop waiting for it. Where no replica can
//! take over it goes on leading, so that consumers can read and retention can make room.

use std::time::Duration;

use super::{Moment, ReplicaManager, Wake};

#[derive(Default)]
pub(super) struct DiskHealth {
    is_unhealthy: bool,
    /// When a tick first saw the disk work that is still outstanding, and the commit counter then.
    busy_since: Option<(Duration, u64)>,
}

impl ReplicaManager {
    pub(crate) fn is_disk_healthy(&self) -> bool {
        !self.disk_health.is_unhealthy
    }

    /// Whether to take more batches from producers and leaders.
    pub(crate) fn takes_batches(&self) -> bool {
        self.is_disk_healthy() && self.store.has_room()
    }

    /// Whether a producer should wait, as opposed to being served or refused.
    pub(crate) fn is_congested(&self) -> bool {
        self.is_disk_healthy() && !self.store.has_room()
    }

    pub(super) fn check_disk_health(&mut self, disk_full: bool, now: Moment) {
        let outstanding = self.store.outstanding_work();
        let same_work = self.disk_health.busy_since.filter(|&(_, work)| Some(work) == outstanding);
        self.disk_health.busy_since = same_work.or(outstanding.map(|work| (now.monotonic, work)));
        // A stall is noticed before a leader would remove this replica from the ISR for lag.
        let timeout = self.config.replica_lag_max / 2;
        let stalled = same_work.is_some_and(|(since, _)| now.monotonic > since + timeout);

        let is_unhealthy = disk_full || stalled;
        if std::mem::replace(&mut self.disk_health.is_unhealthy, is_unhealthy) == is_unhealthy {
            return;
        }
        match (is_unhealthy, stalled) {
            (true, true) => tracing::warn!("the disk has finished no write for {timeout:?}"),
            (true, false) => {}
            (false, _) => tracing::info!("the disk is healthy: this shard takes records again"),
        }
        self.counters.disk_unhealthy_periods += u64::from(is_unhealthy);
        self.links.notify_leaders(&mut self.wakes);
        self.wakes.push(Wake::Room);
        self.review_all(now);
    }
}
