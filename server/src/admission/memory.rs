//! How a broker keeps within `memory.bytes`.
//!
//! A [`Budget`] divides the setting. Each connection has a fixed allowance, which covers one small
//! request and its response. Anything larger is first reserved from a [`Pool`] of the connection's
//! shard. A request takes from the pools in the order of [`ShardMemory`]'s fields, so waits for
//! them cannot form a cycle.
//!
//! Memory that a client could hold for as long as it likes comes only from a pool's *spare* half.
//! The other half therefore keeps turning over, whatever such clients do.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::net::{self, Sleep};

const MIB: usize = 1 << 20;
/// Code, metadata and Raft.
const BROKER_OVERHEAD_BYTES: usize = 24 * MIB;
/// Buffers for the disk and for decompression, histograms, and what the allocator keeps.
const SHARD_OVERHEAD_BYTES: usize = 25 * MIB;
const SHARD_MIN_BYTES: usize = 2 * MIB;
const DEFAULT_BYTES_PER_SHARD: usize = 80 * MIB;

/// What a connection is charged when it is accepted. One with TLS is charged twice as much.
pub(crate) const CONNECTION_BYTES: usize = 16 << 10;
/// A request or a response up to this size is within its connection's allowance.
pub(crate) const SMALL_BYTES: usize = 4 << 10;
/// How many of a shard's answers that describe the cluster may be under construction at once.
pub(crate) const LISTINGS_MAX: usize = 8;

/// While others wait for memory, a client that holds some has this long
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// to send or read this much.
pub(crate) const PROGRESS_BYTES: usize = 64 << 10;
/// How often to look for a change that wakes nobody: spare memory, or a new waiter.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The shares of a broker's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    /// For the allowances of all the broker's connections.
    pub(crate) connection_bytes: usize,
    /// For each shard's tail cache.
    pub(crate) cache_bytes: usize,
    /// For each of a shard's four pools.
    pub(crate) pool_bytes: usize,
}

impl Budget {
    /// Fails with the least total that would do.
    pub(crate) fn divide(total_bytes: Option<usize>, shards: usize) -> Result<Self, usize> {
        let total = total_bytes.unwrap_or(BROKER_OVERHEAD_BYTES + shards * DEFAULT_BYTES_PER_SHARD);
        let overhead = BROKER_OVERHEAD_BYTES + shards * SHARD_OVERHEAD_BYTES;
        let least = (overhead + shards * SHARD_MIN_BYTES).div_ceil(3) * 4;
        if total < least {
            return Err(least);
        }
        let each = (total - total / 4 - overhead) / shards;
        Ok(Self { connection_bytes: total / 4, cache_bytes: each / 2, pool_bytes: each / 8 })
    }
}

/// The memory for one shard's connections.
pub(crate) struct ShardMemory {
    /// Requests as they arrive, until their records are in a log or they are answered.
    pub(crate) frames: Pool,
    /// Decoded requests and the work that they cause, until their responses are sent.
    pub(crate) requests: Pool,
    /// Fetch requests that wait for records, and fetch sessions.
    pub(crate) long_polls: Pool,
    /// Fetched records and listings, until they are sent.
    pub(crate) responses: Pool,
    /// A listing's size is known only once it is built, so only a few are built at once.
    pub(crate) listings: Semaphore,
}

impl ShardMemory {
    pub(crate) fn new(pool_bytes: usize) -> Self {
        let [frames, requests, long_polls, responses] = [pool_bytes; 4].map(Pool::new);
        Self { frames, requests, long_polls, responses, listings: Semaphore::new(LISTINGS_MAX) }
    }

    pub(crate) fn has_waiters(&self) -> bool {
        [&self.frames, &self.requests, &self.responses].into_iter().any(Pool::has_waiters)
    }
}

/// A semaphore of bytes, which serves its waiters in order. Clones share it.
///
/// One reservation at a time may exceed the limit. That is how a request or a batch that is
/// larger than half the pool gets through, without shutting the others out.
#[derive(Clone)]
pub(crate) struct Pool {
    limit_bytes: usize,
    bytes: Arc<Semaphore>,
    outside: Arc<Semaphore>,
    waiters: Arc<AtomicUsize>,
}

/// Memory that is held until this is dropped, on whichever thread.
pub(crate) struct Reservation {
    permit: OwnedSemaphorePermit,
    bytes: usize,
}

impl Pool {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        let [bytes, outside] = [limit_bytes, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { limit_bytes, bytes, outside, waiters: Arc::default() }
    }

    /// The largest reservation that is made within the limit.
    pub(crate) fn half_bytes(&self) -> usize {
        (self.limit_bytes / 2).min(u32::MAX as usize)
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.bytes.available_permits()
    }

    /// What can be taken while half of the pool stays free.
    pub(crate) fn spare_bytes(&self) -> usize {
        self.free_bytes().saturating_sub(self.limit_bytes - self.half_bytes())
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters.load(Ordering::Relaxed) > 0
    }

    /// Takes `bytes` if they are free now, within the limit or outside it.
    pub(crate) fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let outside =
            || Some(Reservation { permit: self.outside.clone().try_acquire_owned().ok()?, bytes });
        self.try_within(bytes).or_else(outside)
    }

    /// Takes `bytes` if they are spare now.
    pub(crate) fn try_reserve_spare(&self, bytes: usize) -> Option<Reservation> {
        if bytes <= self.spare_bytes() { self.try_within(bytes) } else { None }
    }

    /// Waits for memory whose release depends only on the broker, or on a client that is known to
    /// be quick.
    pub(crate) async fn reserve(&self, bytes: usize) -> Reservation {
        match self.try_within(bytes) {
            Some(reservation) => reservation,
            None if bytes > self.half_bytes() => self.wait(&self.outside, 1, bytes).await,
            None => self.wait(&self.bytes, bytes, bytes).await,
        }
    }

    /// Waits for memory that a client may be slow to release: spare bytes, or the place outside.
    pub(crate) async fn reserve_spare(&self, bytes: usize) -> Reservation {
        let mut outside = pin!(self.wait(&self.outside, 1, bytes));
        loop {
            if let Some(spare) = self.try_reserve_spare(bytes) {
                return spare;
            }
            if let Some(reservation) = net::timeout(RECHECK_INTERVAL, &mut outside).await {
                return reservation;
            }
        }
    }

    fn try_within(&self, bytes: usize) -> Option<Reservation> {
        let permits = (bytes <= self.half_bytes()).then_some(bytes as u32)?;
        Some(Reservation {
            permit: self.bytes.clone().try_acquire_many_owned(permits).ok()?,
            bytes,
        })
    }

    async fn wait(&self, semaphore: &Arc<Semaphore>, permits: usize, bytes: usize) -> Reservation {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let _waiter = Waiter(&self.waiters);
        let permit = semaphore.clone().acquire_many_owned(permits as u32).await;
        Reservation { permit: permit.expect("the semaphore is never closed"), bytes }
    }
}

struct Waiter<'a>(&'a AtomicUsize);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes over another reservation. Both must be within the limit of the same pool.
    pub(crate) fn merge(&mut self, other: Self) {
        self.permit.merge(other.permit);
        self.bytes += other.bytes;
    }

    /// Releases all but `bytes`. The one permit of a reservation outside the limit stays.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
        drop(self.permit.split(self.permit.num_permits().saturating_sub(bytes.max(1))));
    }
}

/// Watches a client that must send or read before its memory can be released.
#[derive(Default)]
pub(crate) struct StallTimer(Option<(Sleep, usize)>);

impl StallTimer {
    /// Takes the count of bytes that the client has moved. Ready once that has grown too little
    /// for [`STALL_TIMEOUT`], and its memory `is_wanted`.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        moved_bytes: usize,
        is_wanted: impl Fn() -> bool,
    ) -> Poll<()> {
        self.0.take_if(|(_, start_bytes)| moved_bytes >= *start_bytes + PROGRESS_BYTES);
        let (timer, _) = self.0.get_or_insert_with(|| (net::sleep(STALL_TIMEOUT), moved_bytes));
        loop {
            ready!(timer.poll_unpin(context));
            if is_wanted() {
                return Poll::Ready(());
            }
            *timer = net::sleep(5 * RECHECK_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_and_the_overhead_add_up_to_the_setting() {
        let Budget { connection_bytes, cache_bytes, pool_bytes } =
            Budget::divide(Some(1024 * MIB), 4).unwrap();
        let shards = 4 * (cache_bytes + 4 * pool_bytes + SHARD_OVERHEAD_BYTES);
        assert_eq!(shards + connection_bytes + BROKER_OVERHEAD_BYTES, 1024 * MIB);
        let least = Budget::divide(Some(MIB), 4).unwrap_err();
        assert!(Budget::divide(Some(least), 4).unwrap().cache_bytes >= SHARD_MIN_BYTES / 2);
        assert_eq!(Budget::divide(Some(least - 1), 4), Err(least));
    }

    #[test]
    fn waiters_go_on_in_order_as_memory_is_released() {
        let pool = Pool::new(100);
        let mut held = [50; 2].map(|bytes| pool.reserve(bytes).now_or_never().unwrap());
        let (mut first, mut second) = (pin!(pool.reserve(30)), pin!(pool.reserve(1)));
        assert!(
            first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none()
        );
        held[0].shrink_to(30);
        assert!(pool.has_waiters() && second.as_mut().now_or_never().is_none());
        held[0].shrink_to(19);
        assert!(first.now_or_never().is_some() && second.now_or_never().is_some());
        assert_eq!((pool.has_waiters(), pool.free_bytes()), (false, 31));
    }

    #[test]
    fn spare_memory_leaves_half_of_the_pool_to_the_others() {
        let pool = Pool::new(100);
        let _slow = pool.try_reserve_spare(50).unwrap();
        assert!(pool.try_reserve_spare(1).is_none());
        assert!(pool.reserve(50).now_or_never().is_some());
    }

    #[test]
    fn oversized_reservations_go_one_at_a_time_and_shut_nobody_out() {
        let pool = Pool::new(100);
        let mut first = pool.reserve(1000).now_or_never().unwrap();
        first.shrink_to(0);
        let mut second = pin!(pool.reserve(51));
        assert!(second.as_mut().now_or_never().is_none());
        assert_eq!(pool.free_bytes(), 100);
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
