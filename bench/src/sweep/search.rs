//! The search for the highest rate that holds a p99.

use serde::{Deserialize, Serialize};

use crate::Acks;

/// What one search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// Of its runs.
    pub acks: Acks,
    /// Of its runs.
    pub partitions: usize,
    /// The ack latency that 99 records in 100 had to keep to.
    pub p99_limit_us: u64,
    /// The highest rate that held, if any did.
    pub rate: Option<u64>,
    /// The lowest rate that did not, if the search met one.
    pub failed_rate: Option<u64>,
    /// Whether the generator was the limit at `failed_rate`, so that the cluster may hold more.
    pub generator_limited: bool,
}
