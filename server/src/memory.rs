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
    room: Notify,
    queue: Mutex<()>,
}

/// Bytes that count against a pool until this is dropped, on whichever thread.
pub(crate) struct Charge {
    pool: Pool,
    bytes: usize,
}

impl Pool {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Level {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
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

    /// Waiters are served in order.
    pub(crate) async fn room(&self) {
        let _first = self.0.queue.lock().await;
        while self.is_spent() {
            self.0.room.notified().await;
        }
    }

    /// Counts bytes that are already held, whether or not there is room.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { pool: self.clone(), bytes: 0 };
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
        let Level { limit_bytes, used_bytes, room, .. } = &*self.pool.0;
        let new = bytes.min(limit_bytes / 2);
        let old = std::mem::replace(&mut self.bytes, new);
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
