//! When a fault strikes and how long it lasts: the user's choices, checked, and their defaults.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stave_client::Error;

use crate::workload::{Fault, FaultTiming, Workload};

/// Long enough for a broker with default settings to be fenced, and to be seen out of the ISR.
const PAUSE: Duration = Duration::from_secs(3);
/// From the election of another leader until the old one starts again.
const DOWNTIME: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(50);
const LATENCY_MAX: Duration = Duration::from_secs(3600);

/// A [`FaultTiming`] with its defaults filled in, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub(crate) delay_s: f64,
    /// It reaches no further than the end of the measured load.
    pub(crate) length_s: f64,
    /// Only a slow follower has one.
    pub(crate) latency_s: Option<f64>,
}

impl Schedule {
    pub(super) fn new(fault: Fault, workload: &Workload) -> Self {
        let FaultTiming { delay, length, latency } = workload.fault_timing;
        let delay = delay.unwrap_or(workload.duration / 4);
        let length = length.unwrap_or(match fault {
            Fault::KillLeader | Fault::IsolateThenKillLeader => DOWNTIME,
            Fault::PauseLeader | Fault::PauseFollower => PAUSE,
            Fault::SlowFollower => workload.duration * 2 / 3,
        });
        let latency = (fault == Fault::SlowFollower).then(|| latency.unwrap_or(LATENCY));
        Self {
            delay_s: delay.as_secs_f64(),
            length_s: length.min(workload.duration.saturating_sub(delay)).as_secs_f64(),
            latency_s: latency.map(|latency| latency.as_secs_f64()),
        }
    }

    pub(super) fn check(fault: Fault, workload: &Workload) -> Result<(), Error> {
        let FaultTiming { delay, length, latency } = workload.fault_timing;
        let (cause, fix) = if delay >= Some(workload.duration) {
            ("the load would end before the fault", "lower --fault-delay, or raise --duration")
        } else if length == Some(Duration::ZERO) {
            ("--fault-length cannot be zero", "give a time such as 3s")
        } else if latency.is_some() && fault != Fault::SlowFollower {
            ("--fault-latency is only for slow-follower", "leave it out, or give --fault-length")
        } else if latency > Some(LATENCY_MAX) {
            ("--fault-latency cannot be more than an hour", "give a time such as 50ms")
        } else {
            return Ok(());
        };
        Err(Error::with_fix(cause, fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(fault: Fault, fault_timing: FaultTiming) -> (f64, f64, Option<f64>) {
        let duration = Duration::from_secs(12);
        let workload = Workload { duration, fault_timing, ..Workload::example("100", 1) };
        let Schedule { delay_s, length_s, latency_s } = Schedule::new(fault, &workload);
        (delay_s, length_s, latency_s)
    }

    #[test]
    fn each_fault_has_its_own_default_length() {
        let default = |fault| schedule(fault, FaultTiming::default());
        assert_eq!(default(Fault::KillLeader), (3.0, 1.0, None));
        assert_eq!(default(Fault::PauseFollower), (3.0, 3.0, None));
        assert_eq!(default(Fault::SlowFollower), (3.0, 8.0, Some(0.05)));
    }

    #[test]
    fn a_fault_lasts_no_longer_than_the_load() {
        let [delay, length] = [Duration::from_secs(2), Duration::MAX].map(Some);
        let timing = FaultTiming { delay, length, latency: None };
        assert_eq!(schedule(Fault::PauseLeader, timing), (2.0, 10.0, None));
    }
}
