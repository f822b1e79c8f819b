//! How a broker keeps within `memory.bytes`.
//!
//! A [`Budget`] divides the setting. The cache keeps to its share by itself. Requests and responses
//! each have a [`Pool`]: whoever holds their bytes holds a [`Charge`], and whoever would add many
//! more waits for room first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, Notify};

const MIB: usize = 1 << 20;
/// Code, metadata and Raft.
const BROKER_OVERHEAD_BYTES: usize = 24 * MIB;
/// Buffers for the disk, histograms, and what the allocator keeps.
const SHARD_OVERHEAD_BYTES: usize = 48 * MIB;
const SHARD_MIN_BYTES: usize = 2 * MIB;
const SHARD_DEFAULT_BYTES: usize = 32 * MIB;
/// What may still be added at a time to a pool that is spent. It keeps a consumer at the tail going.
pub(crate) const RATION_BYTES: usize = 64 << 10;
/// The same once the pool is spent twice over, as it soon is when thousands take that ration.
pub(crate) const LAST_RATION_BYTES: usize = 2 << 10;

/// The shares of a broker's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    /// For each shard.
    pub(crate) cache_bytes: usize,
    /// For each shard.
    pub(crate) request_bytes: usize,
    /// For the whole broker.
    pub(crate) response_bytes: usize,
}

impl Budget {
    /// Fails with the least that would do.
    pub(crate) fn divide(total_bytes: Option<usize>, shards: usize) -> Result<Self, usize> {
        let overhead = BROKER_OVERHEAD_BYTES + shards * SHARD_OVERHEAD_BYTES;
        let each = total_bytes
            .map_or(SHARD_DEFAULT_BYTES, |total| total.saturating_sub(overhead) / shards);
        if each < SHARD_MIN_BYTES {
            return Err(overhead + shards * SHARD_MIN_BYTES);
        }
        Ok(Self {
            cache_bytes: each / 2,
            request_bytes: each / 4,
            response_bytes: each / 4 * shards,
        })
    }
}

/// A limit on bytes that many tasks hold. Clones share it.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Level>);

struct Level {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    /// The part of that which is set aside for bytes that may never come.
    promised_bytes: AtomicUsize,
    room: Notify,
    queue: Mutex<()>,
}

/// Bytes that count against a pool until this is dropped, on whichever thread.
pub(crate) struct Charge {
    pool: Pool,
    bytes: usize,
    is_promise: bool,
}

impl Pool {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Level {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            promised_bytes: AtomicUsize::new(0),
            room: Notify::new(),
            queue: Mutex::new(()),
        }))
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0.used_bytes.load(Ordering::Acquire) >= self.0.limit_bytes
    }

    pub(crate) fn is_spent_twice(&self) -> bool {
        self.0.used_bytes.load(Ordering::Acquire) / 2 >= self.0.limit_bytes
    }

    /// Whether less than half is taken by bytes that are really here.
    pub(crate) fn is_mostly_promised(&self) -> bool {
        let Level { limit_bytes, used_bytes, promised_bytes, .. } = &*self.0;
        used_bytes.load(Ordering::Acquire)
            < promised_bytes.load(Ordering::Acquire) + limit_bytes / 2
    }

    /// The most that one who does not wait for room may add. `None` while there is room.
    pub(crate) fn ration_bytes(&self) -> Option<usize> {
        self.is_spent()
            .then(|| if self.is_spent_twice() { LAST_RATION_BYTES } else { RATION_BYTES })
    }

    /// Waiters are served in order.
    pub(crate) async fn room(&self) {
        let _first = self.0.queue.lock().await;
        while self.is_spent() {
            self.0.room.notified().await;
        }
    }

    /// Counts bytes that are already held, whether or not there is room.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { pool: self.clone(), bytes: 0, is_promise: false };
        charge.set(bytes);
        charge
    }
}

impl Charge {
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// One charge counts for half the pool at most, so that one giant shuts nobody out.
    pub(crate) fn set(&mut self, bytes: usize) {
        self.change(bytes, false);
    }

    /// The same for bytes that are still to come.
    pub(crate) fn promise(&mut self, bytes: usize) {
        self.change(bytes, true);
    }

    fn change(&mut self, bytes: usize, is_promise: bool) {
        let Level { limit_bytes, used_bytes, promised_bytes, room, .. } = &*self.pool.0;
        let new = bytes.min(limit_bytes / 2);
        let old = std::mem::replace(&mut self.bytes, new);
        if std::mem::replace(&mut self.is_promise, is_promise) {
            promised_bytes.fetch_sub(old, Ordering::AcqRel);
        }
        if is_promise {
            promised_bytes.fetch_add(new, Ordering::AcqRel);
        }
        if new > old {
            used_bytes.fetch_add(new - old, Ordering::AcqRel);
        } else if new < old && used_bytes.fetch_sub(old - new, Ordering::AcqRel) >= *limit_bytes {
            room.notify_one();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_shares_and_the_overhead_add_up_to_the_setting() {
        let Budget { cache_bytes, request_bytes, response_bytes } =
            Budget::divide(Some(1024 * MIB), 4).unwrap();
        let shards = 4 * (cache_bytes + request_bytes + SHARD_OVERHEAD_BYTES);
        assert_eq!(shards + response_bytes + BROKER_OVERHEAD_BYTES, 1024 * MIB);
        let least = Budget::divide(Some(MIB), 4).unwrap_err();
        assert!(Budget::divide(Some(least), 4).is_ok());
        assert_eq!(Budget::divide(Some(least - 1), 4), Err(least));
    }

    #[test]
    fn promises_spend_a_pool_but_are_told_apart_and_rations_shrink() {
        let pool = Pool::new(100);
        let mut charges = [0; 4].map(|bytes| pool.charge(bytes));
        assert_eq!(pool.ration_bytes(), None);
        charges[..2].iter_mut().for_each(|charge| charge.promise(50));
        assert!(pool.is_spent() && pool.is_mostly_promised());
        assert_eq!(pool.ration_bytes(), Some(RATION_BYTES));
        charges.iter_mut().for_each(|charge| charge.set(50));
        assert!(!pool.is_mostly_promised());
        assert_eq!(pool.ration_bytes(), Some(LAST_RATION_BYTES));
    }

    #[test]
    fn every_waiter_goes_on_once_a_spent_pool_has_room() {
        let pool = Pool::new(100);
        let giant = pool.charge(1000);
        assert!(!pool.is_spent());
        let _other = pool.charge(50);
        let mut waiters = [pin!(pool.room()), pin!(pool.room())];
        assert_eq!(waiters.each_mut().map(|waiter| waiter.now_or_never()), [None; 2]);
        drop(giant);
        assert_eq!(waiters.each_mut().map(|waiter| waiter.now_or_never()), [Some(()); 2]);
    }
}
