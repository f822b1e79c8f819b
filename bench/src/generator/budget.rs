//! How much a run may write. Its producers stop when that is spent.

use std::sync::atomic::{AtomicU64, Ordering};

use stave_client::Error;

/// What sets a [`Budget`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    FreeSpace,
    /// `--max-write`.
    Flag,
    /// The default for brokers that do not tell their free space.
    Caution,
}

/// In bytes of batches, before replication.
pub(crate) struct Budget {
    written: AtomicU64,
    /// What the brokers' free space allows. It changes as the load runs.
    room: AtomicU64,
    limit: Option<(u64, Bound)>,
}

impl Budget {
    pub(crate) fn new(room: u64, limit: Option<(u64, Bound)>) -> Self {
        Self { written: AtomicU64::new(0), room: AtomicU64::new(room), limit }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    pub(crate) fn set_room(&self, bytes: u64) {
        self.room.store(bytes, Ordering::Relaxed);
    }

    /// All that may be written, and why no more.
    pub(crate) fn allowed(&self) -> (u64, Bound) {
        let room = (self.room.load(Ordering::Relaxed), Bound::FreeSpace);
        self.limit.filter(|limit| limit.0 < room.0).unwrap_or(room)
    }

    /// Call this before sending. It fails if the bytes may not be sent.
    pub(crate) fn spend(&self, bytes: usize) -> Result<(), Error> {
        let (before, (allowed, bound)) =
            (self.written.fetch_add(bytes as u64, Ordering::Relaxed), self.allowed());
        if before + bytes as u64 <= allowed {
            return Ok(());
        }
        let (why, fix) = match bound {
            Bound::FreeSpace => ("more could fill a broker's disk", "free some space"),
            Bound::Flag => ("that is --max-write", "raise --max-write"),
            Bound::Caution => (
                "the brokers do not tell their free space",
                "give --max-write what they have room for",
            ),
        };
        Err(Error::with_fix(
            format!("the load was stopped after {} MB, since {why}", before / 1_000_000),
            format!("{fix}, or lower --rate or --duration"),
        ))
    }
}
