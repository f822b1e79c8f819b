//! One partition's replication at one moment.

use serde::{Deserialize, Serialize};
use stave_protocol::{BrokerId, Offset};

/// A partition, as the brokers that answered described it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Since the warm-up began.
    pub(crate) at_s: f64,
    /// Its number in the topic.
    pub partition: usize,
    /// `None` while the partition has no leader.
    pub(crate) leader: Option<BrokerId>,
    /// The in-sync replicas.
    pub isr: Vec<BrokerId>,
    /// The leader's high watermark, if the leader is a Stave broker and answered.
    pub high_watermark: Option<Offset>,
    /// The replicas on Stave brokers that answered.
    pub replicas: Vec<ReplicaSample>,
}

impl Sample {
    /// None if the broker has no replica, or did not answer.
    pub(crate) fn replica(&self, broker: BrokerId) -> Option<ReplicaSample> {
        self.replicas.iter().find(|replica| replica.broker == broker).copied()
    }
}

/// How far one replica's log reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplicaSample {
    /// Where it is.
    pub broker: BrokerId,
    /// LEO.
    pub end: Offset,
    /// The end of what would survive a power cut.
    pub durable_end: Offset,
}
