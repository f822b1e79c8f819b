//! A broker: shards, Kafka's API, the peer protocol and the controller.

mod broker;
mod config;
mod control;
mod controller;
mod coordinator;
mod format;
mod groups;
mod kafka;
mod limits;
mod memory;
mod metadata;
mod metrics;
mod net;
pub mod offline;
pub mod probe;
mod quorum;
mod quotas;
mod security;
#[cfg(test)]
mod seeds;
mod shard;
#[cfg(test)]
mod simulation;
mod startup;
mod transactions;

pub use broker::serve;
pub use config::Config;
pub use control::recover;
pub use quorum::{PartitionAtRisk, RecoveryAction, RecoveryPlan};
pub use startup::{Check, CheckStatus, StartError, doctor};
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub use {kafka::REQUESTS, security::sasl::fuzzing::LOGINS};
