//! The `stave` binary as its users meet it: real processes, real disks and librdkafka.
//!
//! Tests wait for conditions, never for time to pass, so a slow machine only makes them slow.

mod admin;
mod bench;
mod chaos;
mod cleanup;
mod commands;
mod compaction;
mod dates;
mod deployment;
mod durability;
mod follower_reads;
mod groups;
mod harness;
mod instrument;
mod internal_topics;
mod limits;
mod metrics;
mod monitoring;
mod moves;
mod node_logins;
mod profile;
mod protocol;
mod records;
mod reports;
mod restarts;
mod sasl;
mod soak;
mod startup;
mod tls;
mod topics;
mod transactions;
