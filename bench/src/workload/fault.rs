//! The faults that `--fault` can name. Their steps are in `crate::fault`.

use std::fmt;
use std::str::FromStr;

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
    /// A follower is frozen for a second.
    PauseFollower,
    /// What is sent to a follower arrives late.
    SlowFollower,
}

impl Fault {
    const ALL: [Self; 4] =
        [Self::KillLeader, Self::IsolateThenKillLeader, Self::PauseFollower, Self::SlowFollower];

    /// Whether another replica is elected, so that acks=1 may lose records.
    pub(crate) fn takes_leader(self) -> bool {
        matches!(self, Self::KillLeader | Self::IsolateThenKillLeader)
    }

    pub(crate) fn needs_relays(self) -> bool {
        matches!(self, Self::IsolateThenKillLeader | Self::SlowFollower)
    }

    fn name(self) -> &'static str {
        match self {
            Self::KillLeader => "kill-leader",
            Self::IsolateThenKillLeader => "isolate-then-kill-leader",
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
