//! What all the shards of a broker share.

use std::sync::Arc;
use std::time::Instant;

use crate::admission::quotas::Ledger;
use crate::admission::{ConnectionPermits, descriptors};
use crate::config::Config;

/// The limits that hold for a broker as a whole.
pub(crate) struct BrokerShared {
    pub(crate) connections: Arc<ConnectionPermits>,
    /// What each client owes of its quota.
    pub(crate) ledger: Ledger,
}

impl BrokerShared {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let descriptors_each = descriptors::for_all_clients() / config.listeners.len();
        Arc::new(Self {
            connections: ConnectionPermits::new(config.connections.clone(), descriptors_each),
            ledger: Ledger::new(Instant::now()),
        })
    }
}
