//! What a benchmark can do to its own cluster while the load runs.

mod injection;
mod schedule;

use std::time::Duration;

pub(crate) use schedule::Schedule;
use serde::{Deserialize, Serialize};
use stave_client::Error;
use stave_protocol::BrokerId;

use crate::cluster::{ClusterOptions, Target};
use crate::workload::{Fault, Workload};

/// Leaves room for a fault between a quarter of the way and the end.
const LOAD_MIN: Duration = Duration::from_secs(2);
/// With fewer, the metadata quorum has no majority without the broker that is hit, so no leader is
/// elected and no ISR shrinks.
const BROKERS_FOR_A_CONTROLLER: usize = 3;
/// Kafka's default. An isolated leader must not be fenced before it is killed.
const ISOLATION_SESSION_TIMEOUT_MS: &str = "9000";

/// What a fault did to one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultRecord {
    pub(crate) kind: Fault,
    /// The broker that was targeted.
    pub broker: BrokerId,
    /// None in a report from before a fault's times could be chosen.
    pub(crate) schedule: Option<Schedule>,
    /// Its steps, in order.
    pub events: Vec<FaultEvent>,
}

/// One step of a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultEvent {
    /// Since the warm-up began.
    pub at_s: f64,
    pub(crate) what: String,
}

impl Fault {
    /// The user's cluster, with what this fault needs of it.
    pub(crate) fn cluster(self, given: &ClusterOptions) -> ClusterOptions {
        let mut options = ClusterOptions { relayed: self.needs_relays(), ..given.clone() };
        if self == Self::IsolateThenKillLeader {
            options.override_by_default("broker.session.timeout.ms", ISOLATION_SESSION_TIMEOUT_MS);
        }
        options
    }

    pub(crate) fn check(self, target: &Target, workload: &Workload) -> Result<(), Error> {
        let (need, fix) = match target {
            Target::Remote(_) => {
                ("the bench's own brokers", "leave out --bootstrap-server or --fault")
            }
            Target::Local(cluster)
                if self != Self::SlowFollower && cluster.brokers < BROKERS_FOR_A_CONTROLLER =>
            {
                ("a controller while one broker is out", "give --brokers 3 or more")
            }
            Target::Local(cluster) if cluster.brokers < 2 => {
                ("a follower", "give --brokers 2 or more")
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
            Target::Local(_) => return Schedule::check(self, workload),
        };
        Err(Error::with_fix(format!("--fault {self} needs {need}"), fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_isolated_leader_gets_a_long_session_and_the_user_may_choose_another() {
        let mut given = ClusterOptions::default();
        assert!(Fault::PauseLeader.cluster(&given).overrides.is_empty());
        let overrides = Fault::IsolateThenKillLeader.cluster(&given).overrides;
        assert_eq!(overrides, ["broker.session.timeout.ms=9000"]);
        given.overrides.push("broker.session.timeout.ms=700".into());
        assert_eq!(Fault::IsolateThenKillLeader.cluster(&given).overrides, given.overrides);
    }
}
