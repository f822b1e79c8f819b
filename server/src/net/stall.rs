//! Bounds what a core's connections hold that no pool is charged for, while they wait for their peers.
//!
//! That is the start of a frame that has not been admitted, and an unfinished TLS record or handshake.
//! It cannot be left in the socket, and waiting for room would let it fill a pool for good. So past a
//! limit, the connection that has been stalled for longest is closed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

use super::{FREE_BYTES, Overrun};
use crate::admission::memory::Pool;

thread_local! {
    static STALLS: RefCell<Stalls> = RefCell::default();
}

#[derive(Default)]
struct Stalls {
    /// Oldest first.
    waiting: BTreeMap<u64, (usize, Waker)>,
    bytes: usize,
    serial: u64,
}

/// One wait for a peer.
pub(super) struct Stall {
    /// `None` on a link between nodes.
    limit_bytes: Option<usize>,
    serial: Option<u64>,
}

impl Stall {
    /// The core's stalled connections may hold as much again as `pool`.
    pub(super) fn beside(pool: &Pool) -> Self {
        let limit_bytes = Some(pool.limit_bytes()).filter(|&limit| limit < usize::MAX);
        Self { limit_bytes, serial: None }
    }

    /// Takes what the connection holds now, and is ready once it must be closed.
    pub(super) fn poll(&mut self, context: &Context<'_>, bytes: usize) -> Poll<Overrun> {
        let is_counted = bytes > FREE_BYTES || self.serial.is_some();
        let Some(limit_bytes) = self.limit_bytes.filter(|_| is_counted) else {
            return Poll::Pending;
        };
        let mut dismissed = Vec::new();
        let stays = STALLS.with_borrow_mut(|stalls| {
            if self.serial.is_some_and(|serial| stalls.remove(serial).is_none()) {
                return false;
            }
            stalls.serial += 1;
            while stalls.bytes + bytes > limit_bytes
                && let Some(&oldest) = stalls.waiting.keys().next()
            {
                dismissed.extend(stalls.remove(oldest));
            }
            let serial = *self.serial.get_or_insert(stalls.serial);
            stalls.waiting.insert(serial, (bytes, context.waker().clone()));
            stalls.bytes += bytes;
            true
        });
        dismissed.into_iter().for_each(Waker::wake);
        if stays { Poll::Pending } else { Poll::Ready(Overrun::Time) }
    }
}

impl Stalls {
    fn remove(&mut self, serial: u64) -> Option<Waker> {
        let (bytes, waker) = self.waiting.remove(&serial)?;
        self.bytes -= bytes;
        Some(waker)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            // The waker is dropped after the borrow ends, since it may be the last of its task's.
            drop(STALLS.with_borrow_mut(|stalls| stalls.remove(serial)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_stall_ends_first_and_small_ones_and_links_never_do() {
        let (pool, context) = (Pool::new(25_000), Context::from_waker(Waker::noop()));
        let is_over = |stall: &mut Stall, bytes| stall.poll(&context, bytes).is_ready();
        let [mut small, mut first, mut second, mut third] = [&pool; 4].map(Stall::beside);
        let mut link = Stall::beside(&Pool::unlimited());
        for _ in 0..2 {
            assert!(!is_over(&mut small, FREE_BYTES) && !is_over(&mut link, 1 << 30));
            assert!(!is_over(&mut first, 10_000) && !is_over(&mut second, 10_000));
        }
        assert!(!is_over(&mut third, 10_000));
        assert!(is_over(&mut first, 10_000) && !is_over(&mut second, 10_000));
        assert!(!is_over(&mut small, FREE_BYTES) && !is_over(&mut link, 1 << 30));
        drop((first, second, third));
        assert_eq!(STALLS.with_borrow(|stalls| (stalls.bytes, stalls.waiting.len())), (0, 0));
    }
}
