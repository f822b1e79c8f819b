//! What all the shards of a broker share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use stave_protocol::machine::{Drive, Machine};
use stave_protocol::usage::{GroupLag, Server};
use uuid::Uuid;

use super::probe::Leases;
use super::recompress::Recompressor;
use crate::admission::quotas::Ledger;
use crate::admission::{ConnectionPermits, descriptors};
use crate::config::Config;

/// The limits and the observations that concern a broker as a whole.
pub(crate) struct BrokerShared {
    pub(crate) connections: Arc<ConnectionPermits>,
    /// What each client owes of its quota.
    pub(crate) ledger: Ledger,
    /// When a replication link to a leader last broke, and the version of the metadata then.
    pub(crate) broken_link: Mutex<Option<(Instant, u64)>>,
    pub(crate) probe_leases: Leases,
    pub(super) recompressor: Recompressor,
    /// The groups' lags, and when they were measured.
    pub(super) lags: tokio::sync::Mutex<Option<(Instant, Vec<GroupLag>)>>,
    pub(super) server: Server,
    /// Tells this process's counters from those of an earlier one.
    pub(super) incarnation: Uuid,
    pub(super) started_at: Instant,
}

impl BrokerShared {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let descriptors_each = descriptors::for_all_clients() / config.listeners.len();
        Arc::new(Self {
            connections: ConnectionPermits::new(descriptors_each),
            ledger: Ledger::new(Instant::now()),
            broken_link: Mutex::default(),
            probe_leases: Leases::default(),
            recompressor: Recompressor::new(config.shards.into()),
            lags: Default::default(),
            server: Server {
                machine: Machine::observe(),
                shards: config.shards,
                drives: config.log_dirs.iter().map(|path| Drive::under(path)).collect(),
                debug_build: cfg!(debug_assertions),
            },
            incarnation: Uuid::new_v4(),
            started_at: Instant::now(),
        })
    }
}
