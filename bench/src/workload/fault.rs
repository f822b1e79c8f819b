//! The faults that `--fault` can name. Their steps are in `crate::fault`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A fault. "The leader" and "a follower" are those of partition 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fault {
    /// The leader gets SIGKILL, and starts again later.
    KillLeader,
    /// The same, once it has been cut off from the other brokers for a while.
    IsolateThenKillLeader,
    /// The leader is frozen, and its connections stay open.
    PauseLeader,
    /// The same happens to a follower.
    PauseFollower,
    /// What is sent to a follower arrives late.
    SlowFollower,
}

/// When a fault strikes, and for how long. What is None has a default, which depends on the fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultTiming {
    /// From the start of the measured load.
    pub delay: Option<Duration>,
    /// How long a broker is paused or slow, or stays down after its successor is elected.
    pub length: Option<Duration>,
    /// How late batches reach a slow follower.
    pub latency: Option<Duration>,
}

impl Fault {
    const ALL: [Self; 5] = [
        Self::KillLeader,
        Self::IsolateThenKillLeader,
        Self::PauseLeader,
        Self::PauseFollower,
        Self::SlowFollower,
    ];

    /// Whether another replica may be elected, so that acks=1 may lose records.
    pub(crate) fn takes_leader(self) -> bool {
        matches!(self, Self::KillLeader | Self::IsolateThenKillLeader | Self::PauseLeader)
    }

    pub(crate) fn needs_relays(self) -> bool {
        matches!(self, Self::IsolateThenKillLeader | Self::SlowFollower)
    }

    fn name(self) -> &'static str {
        match self {
            Self::KillLeader => "kill-leader",
            Self::IsolateThenKillLeader => "isolate-then-kill-leader",
            Self::PauseLeader => "pause-leader",
            Self::PauseFollower => "pause-follower",
            Self::SlowFollower => "slow-follower",
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|fault| fault.name() == text);
        named.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
