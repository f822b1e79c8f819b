//! The least time that the hardware needs for an acks=all write.

use serde::{Deserialize, Serialize};

/// What an acks=all write would take if the broker's own work took no time. All are medians.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    /// The whole write.
    pub ack_all_us: u64,
    /// The slowest of the replicas' durable writes.
    pub disk_write_us: u64,
    /// One round trip that carries a record.
    pub round_trip_us: u64,
    /// How the figures were derived, in a sentence.
    pub method: String,
}
