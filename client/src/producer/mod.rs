//! The parts of a producer.
//!
//! A [`Source`] makes batches, a [`Router`] decides what to send to which broker, and [`Transport`]
//! sends it. A [`TransactionalProducer`] writes in transactions, and takes the place of all three.

mod fencing;
mod pipeline;
mod request;
mod router;
#[cfg(test)]
mod tests;
mod transaction;
mod transport;
mod window;

pub use request::{Acks, LeaderHint, produce_errors};
pub use router::{Action, Answer, REQUEST_BYTES, REQUEST_TIMEOUT_NS, Router, Source};
pub use transaction::{TransactionVersion, TransactionalProducer};
pub use transport::Transport;
pub use window::Outgoing;

/// How many batches a broker remembers when it looks for a repeat.
pub const IDEMPOTENT_IN_FLIGHT_MAX: usize = 5;
