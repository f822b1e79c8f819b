//! One shard's logs and replicas in the Stave broker. It knows no socket.
//!
//! [`recover`] opens a data directory, and gives each [`Engine`] its share. From the bottom up:
//!
//! | module | job |
//! |---|---|
//! | [`runtime`] | a shard's tasks, and how it sleeps |
//! | `disk` | all file IO |
//! | `log` | what is known about one log: segments, epochs and producers |
//! | `store` | all of a shard's logs, their journal, and recovery |
//! | `replica` | one replica's role, and a leader's decisions about HW and the ISR |
//! | `replicas` | the state machine: client requests, replication, the cleaner, repair and the scrubber |
//! | `driver` | [`Engine`]: the futures that run the state machine on a disk and a clock |

mod disk;
mod driver;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod log;
mod moment;
mod partition;
mod replica;
mod replicas;
pub mod runtime;
mod store;
#[cfg(any(test, feature = "fuzzing"))]
mod testing;

#[cfg(any(test, feature = "simulation"))]
pub use self::disk::MemoryDisk;
pub use self::disk::{Blocks, DirectDisk, Directories, Disk, DiskError, Reserve};
pub use self::driver::{Engine, Inbound, Outbound, ReplicaStatus, Watch};
pub use self::error::PartitionError;
pub use self::log::{CleanerOffsets, EndedTransaction, ProducerStatus};
pub use self::moment::{ClockAgreement, Moment};
pub use self::partition::{
    CommitQuorum, Compaction, IsrOutcome, IsrProposal, LogConfig, PartitionState,
};
pub use self::replica::{BrokerInfo, Peer};
pub use self::replicas::{
    Acks, Appended, Bounds, Counters, EngineConfig, Fetched, Found, Isolation, MetadataUpdate,
    OffsetQuery, OpenTransaction, ProtocolError, ReadOptions, ReadPosition, Throttle,
    TransactionVersion, VerificationGuard,
};
pub use self::store::{
    Damage, Gap, Inspection, LAYOUT_FILE, Recovered, Recovery, RecoveryError, check_formats,
    recover,
};
