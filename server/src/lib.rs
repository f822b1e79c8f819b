//! A broker: shards, Kafka's API, the peer protocol and the controller.
//!
//! Each module uses only those below it in this table.
//!
//! | module | job |
//! |---|---|
//! | `node` | The process: start-up, threads, signals, and the commands that need no running broker |
//! | `kafka` | Client connections, and one module for each of Kafka's APIs |
//! | `metrics` | The Prometheus page and the health checks |
//! | `shard` | One shard's state, its mailboxes, and its links to other brokers |
//! | `coordinator` | The group and transaction coordinators |
//! | `cluster` | The controller, Raft, and the thread that runs them |
//! | `data_dir` | The data directories, their lock and their identity |
//! | `config` | Broker and topic settings |
//! | `metadata` | The cluster's metadata: its image, and the records that change it |
//! | `security` | TLS, SASL and ACLs |
//! | `admission` | Memory, connection limits and quotas |
//! | `net` | Sockets, tasks and timers on a shard's executor |
//! | `logging` | Which events are logged, and changes to that while running |
//! | `re2` | The patterns that clients send, in RE2's syntax |
//! | `format` | Format versions, and small files that are replaced whole |

mod admission;
mod cluster;
mod config;
mod coordinator;
mod data_dir;
mod format;
mod kafka;
mod logging;
mod metadata;
mod metrics;
mod net;
mod node;
mod re2;
mod security;
#[cfg(test)]
mod seeds;
mod shard;
#[cfg(test)]
mod simulation;

pub use self::cluster::control::recover;
pub use self::cluster::raft::{PartitionAtRisk, RecoveryAction, RecoveryPlan};
pub use self::config::Config;
pub use self::logging::log_filter;
pub use self::node::{Check, CheckStatus, doctor, offline, probe, serve};
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub use self::{
    config::credentials::fuzzing::JAAS, coordinator::groups::SUBSCRIPTIONS,
    data_dir::fuzzing::BOOTSTRAP_RECORDS, kafka::REQUESTS, re2::fuzzing::PATTERNS,
    security::sasl::fuzzing::LOGINS,
};
