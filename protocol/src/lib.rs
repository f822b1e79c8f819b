//! What Stave's broker and its client must agree on. It has no runtime and opens no socket.
//!
//! | module | job |
//! |---|---|
//! | [`acl`] | The resource types, operations and permissions of ACLs |
//! | [`batch`] | Kafka's record batches, and their compression |
//! | [`machine`] | A machine's hardware, and the kernel's counters of its time |
//! | [`probe`] | The steps by which a broker measures its disks and links |
//! | [`scram`] | The SASL mechanisms, and SCRAM's keys and signatures |
//! | [`settings`] | Properties files, JAAS lines, PEM and trust stores |
//! | [`stages`] | Where the time of a write goes |
//! | [`tags`] | What the commands ask of a broker beyond Kafka's APIs |
//! | [`usage`] | How hard a broker works |

pub mod acl;
pub mod batch;
mod ids;
pub mod machine;
pub mod probe;
mod problem;
mod schema;
pub mod scram;
pub mod settings;
pub mod stages;
pub mod tags;
pub mod usage;

pub use ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, NUMBER_MAX, Offset, PartitionEpoch, PartitionId, ShardId,
    TopicId,
};
pub use problem::Problem;
