//! Why a broker left the ISR during a run.

use serde::{Deserialize, Serialize};
use stave_protocol::BrokerId;
use stave_protocol::usage::Usage;

use super::{Cause, Finding};

/// A shard whose timer was this late has stopped for long enough to hold back its broker's heartbeats.
const PAUSE_MIN_US: f64 = 400_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Departure {
    pub(crate) broker: BrokerId,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    Restarted,
    DiskStalled,
    Paused,
    Fenced,
    FellBehind,
    Unknown,
}

impl Reason {
    /// Takes the broker's usage at the start of the load and at its end, and whether it was fenced.
    pub(crate) fn from(usage: Option<(&Usage, &Usage)>, was_fenced: bool) -> Self {
        let load = usage.and_then(|(first, last)| last.since(first));
        match (usage, load) {
            (Some((first, last)), _) if first.incarnation != last.incarnation => Self::Restarted,
            (_, Some(load)) if load.timer_delays.quantile_us(1.0) >= PAUSE_MIN_US => Self::Paused,
            (_, Some(load)) if load.disk_stalls > 0 => Self::DiskStalled,
            _ if was_fenced => Self::Fenced,
            (_, Some(_)) => Self::FellBehind,
            (_, None) => Self::Unknown,
        }
    }
}

impl Departure {
    pub(super) fn finding(&self) -> Finding {
        const SEE_LOG: &str = "See that broker's log.";
        let (cause, why, advice) = match self.reason {
            Reason::Restarted => (Cause::None, "because its process was restarted", SEE_LOG),
            Reason::DiskStalled => (
                Cause::Disk,
                "because its disk was full or had stalled",
                "Check that disk and its free space.",
            ),
            Reason::Paused => (
                Cause::Cpu,
                "because its process did not run for a time",
                "Look for what paused it, such as swapping, a container's CPU limit or a hypervisor.",
            ),
            Reason::Fenced => (
                Cause::None,
                "because the controller fenced it when it stopped or was cut off",
                "Check that it runs and that it reaches the controller.",
            ),
            Reason::FellBehind => (
                Cause::None,
                "because it fell further behind than replica.lag.time.max.ms allows",
                "Run `stave profile cluster` to check its disk and its links.",
            ),
            Reason::Unknown => (Cause::None, "and the brokers did not say why", SEE_LOG),
        };
        let claim = format!("broker {} left the ISR, {why}", self.broker);
        Finding { cause, broker: Some(self.broker), cost_us: 0.0, claim, advice }
    }
}
