//! A load generator and verifier that reaches a broker only over the network.
//!
//! [`run`] is one benchmark from start to end. [`LocalCluster`] is the cluster of real processes
//! that it measures when it is given no other. [`admin`] looks at a running cluster and changes it,
//! and [`console`] writes and reads its records.

pub mod admin;
mod client;
mod cluster;
pub mod console;
mod consumer;
mod error;
mod fault;
mod latency;
mod options;
mod payload;
pub mod probe;
mod producer;
mod report;
mod run;
mod runtime;
mod sweep;
mod verifier;
mod watch;

pub use client::Bootstrap;
#[doc(hidden)]
pub use cluster::{Authority, Issued};
pub use cluster::{
    ClusterOptions, DataDirectory, Link, LocalCluster, Port, Site, run_until_interrupted,
};
pub use error::Error;
pub use fault::{Fault, FaultEvent, FaultRecord};
pub use latency::Percentiles;
pub use options::{Acks, Compression, Rate, Target, Tuning, Workload};
pub use report::{Format, Report, ReportFile, Run, compare};
pub use run::{Progress, run};
pub use sweep::Sweep;
pub use watch::{ReplicaSample, Sample};
