//! How a broker keeps within `memory.bytes`.
//!
//! A [`Budget`] divides the setting. The cache keeps to its share by itself. Requests and responses
//! each have a [`Pool`]: whoever holds their bytes holds a [`Charge`], and whoever would add many
//! more waits for room first.
//!
//! Small requests and rations never wait, so a crowd of them could keep a pool spent for good. Half of
//! a pool is therefore always open to those who do wait, whatever the others hold.

use std::mem::replace;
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

/// Returns the allocator's free pages to the kernel. It takes milliseconds.
pub(crate) fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A limit on bytes that many tasks hold. Clones share it.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Level>);

struct Level {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    /// The part of that which is [`Claim::Admitted`].
    admitted_bytes: AtomicUsize,
    /// The part which is [`Claim::Promised`].
    promised_bytes: AtomicUsize,
    room: Notify,
    queue: Mutex<()>,
}

/// Bytes that count against a pool until this is dropped, on whichever thread.
pub(crate) struct Charge {
    pool: Pool,
    bytes: usize,
    claim: Claim,
}

/// How bytes came to be held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Without waiting for room.
    Taken,
    /// After waiting for room.
    Admitted,
    /// The same, for bytes that a peer may never send, or never read.
    Promised,
}

impl Pool {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Level {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            admitted_bytes: AtomicUsize::new(0),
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
        self.used_percent() >= 200
    }

    pub(crate) fn used_percent(&self) -> usize {
        self.0.used_bytes.load(Ordering::Acquire) * 100 / self.0.limit_bytes
    }

    /// Whether less than half holds bytes that waited for room and depend on no doubtful peer.
    pub(crate) fn is_mostly_promised(&self) -> bool {
        self.0.admitted_bytes.load(Ordering::Acquire) < self.0.limit_bytes / 2
    }

    fn has_room(&self) -> bool {
        let Level { limit_bytes, admitted_bytes, promised_bytes, .. } = &*self.0;
        let waited_bytes =
            admitted_bytes.load(Ordering::Acquire) + promised_bytes.load(Ordering::Acquire);
        !self.is_spent() || waited_bytes < limit_bytes / 2
    }

    /// Waits for room. Waiters are served in order.
    pub(crate) async fn admit(&self, claim: Claim, bytes: usize) -> Charge {
        let _first = self.0.queue.lock().await;
        while !self.has_room() {
            self.0.room.notified().await;
        }
        self.claim(claim, bytes)
    }

    /// Counts bytes that are already held, whether or not there is room.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.claim(Claim::Taken, bytes)
    }

    /// The same for bytes that may have waited for room under another charge.
    pub(crate) fn claim(&self, claim: Claim, bytes: usize) -> Charge {
        let mut charge = Charge { pool: self.clone(), bytes: 0, claim };
        charge.set(bytes);
        charge
    }
}

impl Level {
    fn part(&self, claim: Claim) -> Option<&AtomicUsize> {
        match claim {
            Claim::Taken => None,
            Claim::Admitted => Some(&self.admitted_bytes),
            Claim::Promised => Some(&self.promised_bytes),
        }
    }
}

impl Charge {
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        self.change(self.claim, bytes);
    }

    /// One charge counts for half the pool at most, so that one giant shuts nobody out.
    pub(crate) fn change(&mut self, claim: Claim, bytes: usize) {
        let level = &*self.pool.0;
        let new = bytes.min(level.limit_bytes / 2);
        let (old, old_claim) = (replace(&mut self.bytes, new), replace(&mut self.claim, claim));
        if old == new && (old_claim == claim || new == 0) {
            return;
        }
        if let Some(part) = level.part(claim) {
            part.fetch_add(new, Ordering::AcqRel);
        }
        if let Some(part) = level.part(old_claim) {
            part.fetch_sub(old, Ordering::AcqRel);
        }
        if level.used_bytes.fetch_add(new.wrapping_sub(old), Ordering::AcqRel) >= level.limit_bytes
            && (new < old || old_claim != claim)
        {
            level.room.notify_one();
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
    fn promises_spend_a_pool_but_are_told_apart() {
        let pool = Pool::new(100);
        let mut charges = [50, 50, 0, 0].map(|bytes| pool.claim(Claim::Promised, bytes));
        assert!(pool.is_spent() && pool.is_mostly_promised());
        charges.iter_mut().for_each(|charge| charge.change(Claim::Admitted, 50));
        assert!(!pool.is_mostly_promised());
    }

    #[test]
    fn every_waiter_goes_on_once_a_spent_pool_has_room() {
        let pool = Pool::new(100);
        let giant = pool.claim(Claim::Admitted, 1000);
        assert!(!pool.is_spent());
        let _other = pool.claim(Claim::Admitted, 50);
        let mut waiters =
            [pin!(pool.admit(Claim::Admitted, 1)), pin!(pool.admit(Claim::Admitted, 1))];
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop(giant);
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_some()));
    }

    #[test]
    fn half_of_a_pool_is_open_to_waiters_whatever_others_have_taken() {
        let pool = Pool::new(100);
        let _crowd = [50; 6].map(|bytes| pool.charge(bytes));
        let [mut first, _second] =
            [30; 2].map(|bytes| pool.admit(Claim::Admitted, bytes).now_or_never().unwrap());
        let mut third = pin!(pool.admit(Claim::Admitted, 30));
        assert!(third.as_mut().now_or_never().is_none());
        first.change(Claim::Taken, 30);
        assert!(third.now_or_never().is_some());
    }
}
