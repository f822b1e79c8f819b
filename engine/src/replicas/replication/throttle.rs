//! Limits on how fast leaders send to followers that are catching up.
//!
//! Batches are whole, so a limit can be overdrawn by one, and is then paid back. A follower that HW
//! waits for is never held back, whatever the limits say: producers would wait with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stave_protocol::{BrokerId, PartitionId};

use crate::replica::Replica;
use crate::replicas::{Moment, ReplicaManager};

/// An unused limit accumulates for no longer than this.
const BURST: Duration = Duration::from_millis(250);

/// One shard's share of a broker's limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throttle {
    /// The limit for all of `copies` together.
    pub bytes_per_second: u64,
    /// Partitions that this shard leads, each with a follower.
    pub copies: BTreeSet<(PartitionId, BrokerId)>,
}

#[derive(Default)]
pub(crate) struct Throttles {
    /// Keyed by the broker whose limit it is: this broker, or a follower.
    buckets: BTreeMap<BrokerId, Bucket>,
    /// Partitions with a follower that waits for the next refill.
    held: BTreeSet<PartitionId>,
    refilled_at: Duration,
}

struct Bucket {
    throttle: Throttle,
    /// Fractional, because a tiny share would otherwise always round to zero.
    balance_bytes: f64,
}

impl ReplicaManager {
    /// A negative balance carries over. Otherwise each metadata update would reset it.
    pub(crate) fn set_throttles(&mut self, throttles: BTreeMap<BrokerId, Throttle>) {
        let old = std::mem::take(&mut self.throttles.buckets);
        let bucket = |(broker, throttle)| {
            let balance_bytes = old.get(&broker).map_or(0.0, |old| old.balance_bytes);
            (broker, Bucket { throttle, balance_bytes })
        };
        self.throttles.buckets = throttles.into_iter().map(bucket).collect();
        self.release_held();
    }

    pub(crate) fn refill_throttles(&mut self, now: Moment) {
        let since = std::mem::replace(&mut self.throttles.refilled_at, now.monotonic);
        let elapsed = now.monotonic.saturating_sub(since);
        for Bucket { throttle, balance_bytes } in self.throttles.buckets.values_mut() {
            let earned = |time: Duration| throttle.bytes_per_second as f64 * time.as_secs_f64();
            *balance_bytes = (*balance_bytes + earned(elapsed)).min(earned(BURST).ceil());
        }
        self.release_held();
    }

    fn release_held(&mut self) {
        for partition in std::mem::take(&mut self.throttles.held) {
            if self.replicas.contains_key(&partition) {
                self.offer(partition);
            }
        }
    }

    /// The buckets that a follower draws on now.
    fn buckets(
        &mut self,
        copy @ (partition, follower): (PartitionId, BrokerId),
    ) -> impl Iterator<Item = &mut Bucket> {
        let replicas = &self.replicas;
        let is_awaited = move || {
            let replica = &replicas[&partition];
            let leader = replica.leader().expect("it has a follower");
            leader.waits_for(follower, &replica.state)
        };
        let buckets = self.throttles.buckets.values_mut();
        buckets.filter(move |bucket| bucket.throttle.copies.contains(&copy) && !is_awaited())
    }

    /// How much an active pull may be sent now. With `None`, its partition is offered again later.
    pub(super) fn allowance(
        &mut self,
        copy @ (partition, follower): (PartitionId, BrokerId),
    ) -> Option<usize> {
        let balances = self.buckets(copy).map(|bucket| bucket.balance_bytes as usize);
        if let bytes @ 1.. = balances.min().unwrap_or(usize::MAX) {
            return Some(bytes);
        }
        // What a throttle holds back counts as backlog, so HW does not start to wait for it.
        let leader = self.replicas.get_mut(&partition).and_then(Replica::leader_mut)?;
        leader.follower(follower)?.pull.as_mut()?.backlog_end = self.store.get(partition).log.end;
        self.throttles.held.insert(partition);
        None
    }

    pub(super) fn charge(&mut self, copy: (PartitionId, BrokerId), bytes: usize) {
        self.buckets(copy).for_each(|bucket| bucket.balance_bytes -= bytes as f64);
    }
}
