//! One core's logs and replicas. Knows no socket.

pub mod batch;
mod ids;
mod partition;
mod refusal;

pub use ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, PartitionId, ShardId, TopicId,
};
pub use partition::{IsrOutcome, IsrProposal, LogConfig, PartitionState};
pub use refusal::Refusal;
