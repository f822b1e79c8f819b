//! What all the shards of a broker share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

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
}

impl BrokerShared {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let descriptors_each = descriptors::for_all_clients() / config.listeners.len();
        Arc::new(Self {
            connections: ConnectionPermits::new(config.connections.clone(), descriptors_each),
            ledger: Ledger::new(Instant::now()),
            broken_link: Mutex::default(),
        })
    }
}
