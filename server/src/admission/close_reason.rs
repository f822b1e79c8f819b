//! Every connection that the broker closes is counted, and the first few for each reason are logged.
//!
//! Anyone who reaches a port can cause these, so a line for each would let them fill the disk.
//! The counts belong to the process, as its log does.

use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracing::{info, warn};

/// Of each kind, this many lines may come together. After that, one comes each second.
const BURST_LINES: u64 = 20;

static TALLIES: [Tally; CloseReason::ALL.len()] = [const { Tally::new() }; _];
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Why a connection was closed against its client's will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloseReason {
    Connections,
    AddressConnections,
    HandshakeTime,
    Authentication,
    RequestSize,
    BadRequest,
    SlowRequest,
    UnreadResponse,
    InternalPort,
}

impl CloseReason {
    pub(crate) const ALL: [Self; 9] = [
        Self::Connections,
        Self::AddressConnections,
        Self::HandshakeTime,
        Self::Authentication,
        Self::RequestSize,
        Self::BadRequest,
        Self::SlowRequest,
        Self::UnreadResponse,
        Self::InternalPort,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::AddressConnections => "connections_per_ip",
            Self::HandshakeTime => "handshake_time",
            Self::Authentication => "authentication",
            Self::RequestSize => "request_size",
            Self::BadRequest => "bad_request",
            Self::SlowRequest => "slow_request",
            Self::UnreadResponse => "unread_response",
            Self::InternalPort => "internal_port",
        }
    }

    pub(crate) fn report(self, client: impl Display, cause: impl Display) {
        if let Some(so_far) = TALLIES[self as usize].add(START.elapsed().as_secs()) {
            let reason = self.label();
            match self {
                Self::BadRequest => info!(%client, reason, so_far, "closed a connection: {cause}"),
                _ => warn!(%client, reason, so_far, "closed a connection: {cause}"),
            }
        }
    }

    pub(crate) fn count(self) -> u64 {
        TALLIES[self as usize].count.load(Relaxed)
    }
}

struct Tally {
    count: AtomicU64,
    /// The second at which the lines so far would have ended, at one a second.
    quiet_at: AtomicU64,
}

impl Tally {
    const fn new() -> Self {
        Self { count: AtomicU64::new(0), quiet_at: AtomicU64::new(0) }
    }

    /// The new count, if this one is to be logged.
    fn add(&self, second: u64) -> Option<u64> {
        let count = self.count.fetch_add(1, Relaxed) + 1;
        let later = |at: u64| (at < second + BURST_LINES).then_some(at.max(second) + 1);
        self.quiet_at.fetch_update(Relaxed, Relaxed, later).ok().map(|_| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_in_full_and_logged_at_a_line_a_second() {
        let tally = Tally::new();
        let lines = |second| (0..1000).filter_map(|_| tally.add(second)).count() as u64;
        assert_eq!([0, 0, 1, 2, 500].map(lines), [BURST_LINES, 0, 1, 1, BURST_LINES]);
        assert_eq!(tally.add(501), Some(5001));
    }
}
