//! What all the shards of a broker share.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Semaphore;

use crate::admission::memory::Pool;
use crate::admission::quotas::Ledger;
use crate::admission::{ConnectionPermits, descriptors};
use crate::config::Config;

/// How many answers that describe the cluster may be under way at once.
pub(crate) const LISTINGS_MAX: usize = 16;

/// How many fetches may read from disk at once while memory for responses is short.
const RATIONED_READS_MAX: usize = 4;

/// What all the cores of a broker draw on.
pub(crate) struct BrokerShared {
    pub(crate) responses: Pool,
    pub(crate) seats: Arc<ConnectionPermits>,
    pub(crate) ledger: Ledger,
    pub(crate) listings: Semaphore,
    pub(crate) rationed_reads: Semaphore,
}

impl BrokerShared {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let descriptors_each = descriptors::descriptors_for_clients() / config.listeners.len();
        Arc::new(Self {
            responses: Pool::new(config.memory.response_bytes),
            seats: ConnectionPermits::new(config.connections.clone(), descriptors_each),
            ledger: Ledger::new(Instant::now()),
            listings: Semaphore::new(LISTINGS_MAX),
            rationed_reads: Semaphore::new(RATIONED_READS_MAX),
        })
    }
}
