//! The latency floor, as a report holds it. `crate::probe` measures it.

use serde::{Deserialize, Serialize};
use stave_client::CommitQuorum;

use super::environment::Environment;
use crate::workload::Rate;

/// What an acks=all write would take if the broker's own work took no time. All are medians.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    /// When a write waits for every replica.
    #[serde(flatten)]
    pub(crate) isr: Terms,
    /// When it waits for a majority. None in a report from before there was such a topic.
    pub(crate) majority: Option<Terms>,
    /// How many replicas a majority does not wait for.
    #[serde(default)]
    pub(crate) slack: usize,
    /// How the figures were derived, in a sentence.
    pub(crate) method: String,
    /// The load whose pace it was measured at. Saved profiles have none.
    pub(crate) rate: Option<Rate>,
    #[serde(default)]
    pub(crate) profiles: Vec<Source>,
}

/// The floor under one commit quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// The whole write.
    pub(crate) ack_all_us: u64,
    /// The durable write that completes the quorum.
    pub(crate) disk_write_us: u64,
    /// A round trip that carries a record: the mean of the client's and the follower's.
    pub(crate) round_trip_us: u64,
}

impl Floor {
    pub(super) fn under(&self, quorum: CommitQuorum) -> Option<Terms> {
        match quorum {
            CommitQuorum::Isr => Some(self.isr),
            CommitQuorum::Majority => self.majority,
        }
    }
}

/// A saved profile that a floor comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) file: String,
    /// The other end, or "loopback", if it is of the network.
    pub(crate) peer: Option<String>,
    pub(crate) environment: Environment,
}
