//! What a benchmark can do to its own cluster while the load runs.

mod injection;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stave_protocol::BrokerId;

use crate::{Error, Target, Workload};

/// Leaves room for a fault between a quarter of the way and the end.
const LOAD_MIN: Duration = Duration::from_secs(2);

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

/// What a fault did to one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultRecord {
    /// The fault.
    pub(crate) kind: Fault,
    /// The broker that it struck.
    pub broker: BrokerId,
    /// Its steps, in order.
    pub events: Vec<FaultEvent>,
}

/// One step of a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultEvent {
    /// Since the warm-up began.
    pub at_s: f64,
    /// In words.
    pub(crate) what: String,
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

    pub(crate) fn check(self, target: &Target, workload: &Workload) -> Result<(), Error> {
        let (need, fix) = match target {
            Target::Remote(_) => {
                ("the bench's own brokers", "leave out --bootstrap-server or --fault")
            }
            Target::Local(cluster) if workload.replicas(cluster.brokers)? < 2 => {
                ("a follower", "give --replication-factor 2 or more")
            }
            Target::Local(cluster) if cluster.tls && self.needs_relays() => (
                "to see which follower is calling, which TLS hides",
                "leave out --tls, or choose another fault",
            ),
            Target::Local(_) if workload.duration < LOAD_MIN => {
                ("a longer load", "give --duration 2s or more")
            }
            Target::Local(_) => return Ok(()),
        };
        Err(Error::with_fix(format!("--fault {self} needs {need}"), fix))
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
