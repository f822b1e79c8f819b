//! What keeps one client, or a stranger, from using up a broker.
//! `docs/reference/limits.md` has the table.
//!
//! [`Seats`] count clients' connections, and a [`Lobby`] holds callers of the internal port until they
//! have said who they are. Whatever enforces a limit reports a [`Refusal`].

mod lobby;
mod refusal;
mod seats;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use lobby::{Lobby, Place};
pub(crate) use refusal::Refusal;
pub(crate) use seats::{ConnectionLimits, Seat, Seats};
use tokio::sync::Semaphore;

use crate::memory::Pool;
use crate::quotas::Ledger;
use crate::{Config, startup};

/// How many answers that describe the cluster may be under way at once.
pub(crate) const LISTINGS_MAX: usize = 16;
/// How many fetches may read from disk at once while memory for responses is short.
const RATIONED_READS_MAX: usize = 4;

/// What all the cores of a broker draw on.
pub(crate) struct Commons {
    pub(crate) responses: Pool,
    pub(crate) seats: Arc<Seats>,
    pub(crate) ledger: Ledger,
    pub(crate) listings: Semaphore,
    pub(crate) rationed_reads: Semaphore,
}

impl Commons {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let descriptors_each = startup::descriptors_for_clients() / config.listeners.len();
        Arc::new(Self {
            responses: Pool::new(config.memory.response_bytes),
            seats: Seats::new(config.connections.clone(), descriptors_each),
            ledger: Ledger::new(Instant::now()),
            listings: Semaphore::new(LISTINGS_MAX),
            rationed_reads: Semaphore::new(RATIONED_READS_MAX),
        })
    }
}
