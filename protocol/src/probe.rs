//! What a command asks of a broker to have it measure its disks and its links.
//!
//! A connection first takes the broker's lease, so that only one probe runs at a time. The lease
//! ends with the connection, or after [`LEASE`].

use std::time::Duration;

use crate::BrokerId;

/// How long one connection may keep a broker for its probe.
pub const LEASE: Duration = Duration::from_secs(120);
/// The longest trial.
pub const TRIAL_MAX: Duration = Duration::from_secs(2);
/// A broker gives up on a step after this, which leaves time to set a trial up and to finish it.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(8);
/// The most bytes that a trial has in flight.
pub const IN_FLIGHT_MAX_BYTES: usize = 4 << 20;
const DEPTH_MAX: usize = 16;

/// One step of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Takes the lease. It measures nothing.
    Begin,
    /// Durable overwrites of a temporary file, one at a time, in this one of `log.dirs`.
    Disk(usize, Trial),
    /// Messages to another member of the cluster, each of which gets a short answer.
    Link(BrokerId, Trial),
}

/// A series of writes or messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trial {
    /// The size of each.
    pub bytes: usize,
    /// How many messages may be unanswered.
    pub depth: usize,
    /// From the start of one to the start of the next, or zero for no pause.
    pub interval: Duration,
    /// None starts later than this after the first.
    pub duration: Duration,
}

impl Trial {
    /// Whether a broker will run it.
    pub fn is_bounded(&self) -> bool {
        (1..=DEPTH_MAX).contains(&self.depth)
            && (1..=IN_FLIGHT_MAX_BYTES / self.depth).contains(&self.bytes)
            && self.duration.max(self.interval) <= TRIAL_MAX
    }
}

/// The result of a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// Writes or messages.
    pub operations: u64,
    /// The median time of one.
    pub p50_us: f64,
    /// Its 99th percentile.
    pub p99_us: f64,
    /// Millions of bytes a second.
    pub mb_per_s: f64,
}

/// Why a broker did not do a step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The client lacks Alter on the cluster.
    #[error("this user may not alter the cluster")]
    Denied,
    /// Another connection has the lease.
    #[error("another probe is running")]
    Busy,
    /// The cause, in words.
    #[error("{0}")]
    Failed(String),
}

/// A broker's answer to a [`Request`].
pub type Answer = Result<Timing, Refusal>;

mod format_2 {
    use super::*;

    crate::schema! {
        enum Request {
            Begin,
            Disk(usize, Trial),
            Link(BrokerId, Trial),
        }

        struct Trial {
            bytes: usize,
            depth: usize,
            interval: Duration,
            duration: Duration,
        }

        struct Timing {
            operations: u64,
            p50_us: f64,
            p99_us: f64,
            mb_per_s: f64,
        }

        enum Refusal {
            Denied,
            Busy,
            Failed(String),
        }
    }
}
