//! The latency floor, as a report holds it. `crate::probe` measures it.

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use crate::workload::Rate;

/// What an acks=all write would take if the broker's own work took no time. All are medians.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    /// The whole write.
    pub(crate) ack_all_us: u64,
    /// The slowest of the replicas' durable writes.
    pub(crate) disk_write_us: u64,
    /// A round trip that carries a record: the mean of the client's and the follower's.
    pub(crate) round_trip_us: u64,
    /// How the figures were derived, in a sentence.
    pub(crate) method: String,
    /// The load whose pace it was measured at. Saved profiles have none.
    pub(crate) rate: Option<Rate>,
    #[serde(default)]
    pub(crate) profiles: Vec<Source>,
}

/// A saved profile that a floor comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) file: String,
    /// The other end, or "loopback", if it is of the network.
    pub(crate) peer: Option<String>,
    pub(crate) environment: Environment,
}
