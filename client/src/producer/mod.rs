//! The parts of a producer.
//!
//! A [`Source`] makes batches, a [`Router`] decides what to send to which broker, and [`Wires`]
//! sends it. A [`Session`] writes in transactions, and takes the place of all three.

mod pipeline;
mod request;
mod router;
#[cfg(test)]
mod tests;
mod transaction;
mod transport;
mod window;

pub use request::{Acks, Hint, produce_errors};
pub use router::{Action, Answer, REQUEST_BYTES, REQUEST_TIMEOUT_NS, Router, Source};
pub use transaction::{Generation, Session};
pub use transport::Wires;
pub use window::Outgoing;

/// How many batches a broker remembers when it looks for a repeat.
pub const IDEMPOTENT_IN_FLIGHT_MAX: usize = 5;
