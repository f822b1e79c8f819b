//! What a client has shown of its reading, and what that gets it while memory for responses is short.
//!
//! A large response that is never read holds its memory until the client is dropped. So those who are
//! known to read do not queue behind newcomers, and those who have not caught up do not queue at all.

use std::future::pending;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::connection::{READ_BYTES_MIN, UNREAD_PATIENCE};
use super::{Fault, Session};
use crate::admission::memory::{Charge, Claim, Pool};
use crate::net;

/// What a response may still have once their pool is spent. It keeps a consumer at the tail going.
pub(super) const RATION_BYTES: usize = 64 << 10;
/// The same once the pool is well overspent, as it soon is when thousands take that ration.
pub(super) const LAST_RATION_BYTES: usize = 2 << 10;
/// More than a socket's buffer takes by default, with nobody reading.
const PROOF_BYTES: usize = 512 << 10;
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// How often a reader in the queue looks whether it may leave it.
const READER_LOOK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// Its socket still has earlier responses to send.
    Behind,
    Newcomer,
    Reader,
}

impl Standing {
    /// The most that it may be given without waiting. `None` while memory is not short.
    pub(super) fn ration_bytes(self, responses: &Pool) -> Option<usize> {
        let last_from_percent = match self {
            Self::Behind => 100,
            Self::Newcomer => 125,
            Self::Reader => 200,
        };
        match responses.used_percent() {
            ..100 => None,
            used if used < last_from_percent => Some(RATION_BYTES),
            _ => Some(LAST_RATION_BYTES),
        }
    }

    /// The same for a listing. A producer is sent too little to prove itself, and needs its Metadata.
    pub(super) fn listing_ration_bytes(self, responses: &Pool) -> Option<usize> {
        if self == Self::Behind { self } else { Self::Reader }.ration_bytes(responses)
    }

    /// Waits for the memory of a response that is over its ration.
    pub(super) async fn admit(self, responses: &Pool, bytes: usize) -> Charge {
        match self {
            Self::Behind => pending().await,
            Self::Newcomer => responses.admit(Claim::Promised, bytes).await,
            Self::Reader => {
                let mut queued = pin!(responses.admit(Claim::Admitted, bytes));
                while !responses.is_mostly_promised() {
                    if let Some(charge) = net::timeout(READER_LOOK, &mut queued).await {
                        return charge;
                    }
                }
                responses.claim(Claim::Admitted, bytes)
            }
        }
    }
}

impl Session {
    pub(super) fn standing(&self) -> Standing {
        if self.bytes_behind() > 0 {
            Standing::Behind
        } else if !self.has_proved_itself() {
            Standing::Newcomer
        } else {
            Standing::Reader
        }
    }

    /// Waits until the client is not [`Standing::Behind`], and fails if it reads too little meanwhile.
    pub(super) async fn until_caught_up(&self) -> Result<(), Fault> {
        until_drained(|| self.bytes_behind()).await
    }

    fn has_proved_itself(&self) -> bool {
        let flushed_bytes = self.backlog.flushed_bytes();
        if !self.is_reader.get() && flushed_bytes >= PROOF_BYTES {
            self.is_reader.set(flushed_bytes >= PROOF_BYTES + self.backlog.bytes());
        }
        self.is_reader.get()
    }

    /// Asking the kernel costs a system call, so nobody is behind while there is memory.
    fn bytes_behind(&self) -> usize {
        if self.shard.responses.is_spent() { self.backlog.bytes() } else { 0 }
    }
}

/// The kernel gives no sign of that.
async fn until_drained(mut bytes_behind: impl FnMut() -> usize) -> Result<(), Fault> {
    let (mut pause, mut marked_at, mut marked_bytes) = (FIRST_LOOK, Instant::now(), bytes_behind());
    loop {
        net::sleep(pause).await;
        pause = (UNREAD_PATIENCE / 2).min(2 * pause);
        match bytes_behind() {
            0 => return Ok(()),
            // It grows only if the client has made room for more.
            bytes if bytes > marked_bytes || bytes + READ_BYTES_MIN <= marked_bytes => {
                (marked_at, marked_bytes) = (Instant::now(), bytes);
            }
            _ if marked_at.elapsed() >= UNREAD_PATIENCE => return Err(Fault::NotReading),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rations_shrink_first_for_those_who_are_behind_and_last_for_readers() {
        let (pool, mut charges) = (Pool::new(100), Vec::new());
        let mut after = |bytes| {
            charges.extend((0..bytes).map(|_| pool.charge(1)));
            [Standing::Behind, Standing::Newcomer, Standing::Reader]
                .map(|one| one.ration_bytes(&pool))
        };
        let (full, last) = (Some(RATION_BYTES), Some(LAST_RATION_BYTES));
        assert_eq!(after(99), [None; 3]);
        assert_eq!(after(1), [last, full, full]);
        assert_eq!(after(25), [last, last, full]);
        assert_eq!(after(75), [last; 3]);
    }

    #[test]
    fn a_reader_in_the_queue_passes_newcomers_once_other_readers_are_done() {
        net::block_on(async {
            let pool = Pool::new(100);
            let _newcomers = [50; 2].map(|bytes| pool.claim(Claim::Promised, bytes));
            let other_reader = pool.claim(Claim::Admitted, 50);
            let mut admission = pin!(Standing::Reader.admit(&pool, 10));
            assert!(futures::poll!(&mut admission).is_pending());
            drop(other_reader);
            assert!(net::timeout(Duration::from_secs(60), admission).await.is_some());
        });
    }

    #[test]
    fn a_client_that_is_behind_is_waited_for_only_while_it_reads() {
        // Eleven looks take longer than its patience.
        let reading = |bytes_each: usize| {
            let mut left = (1..=11).rev().map(move |looks| looks * bytes_each);
            until_drained(move || left.next().unwrap_or(0))
        };
        let ends = net::block_on(async { futures::join!(reading(READ_BYTES_MIN), reading(100)) });
        assert!(matches!(ends, (Ok(()), Err(Fault::NotReading))));
    }
}
