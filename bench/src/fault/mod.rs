//! What a benchmark can do to its own cluster while the load runs.

mod injection;
mod schedule;

use std::time::Duration;

pub(crate) use schedule::Schedule;
use serde::{Deserialize, Serialize};
use stave_client::Error;
use stave_protocol::BrokerId;

use crate::cluster::Target;
use crate::workload::{Fault, Workload};

/// Leaves room for a fault between a quarter of the way and the end.
const LOAD_MIN: Duration = Duration::from_secs(2);
/// With fewer, the metadata quorum has no majority without the leader's broker.
const BROKERS_FOR_AN_ELECTION: usize = 3;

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
    pub(crate) fn check(self, target: &Target, workload: &Workload) -> Result<(), Error> {
        let (need, fix) = match target {
            Target::Remote(_) => {
                ("the bench's own brokers", "leave out --bootstrap-server or --fault")
            }
            Target::Local(cluster)
                if self.takes_leader() && cluster.brokers < BROKERS_FOR_AN_ELECTION =>
            {
                ("a controller that outlives the leader", "give --brokers 3 or more")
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
