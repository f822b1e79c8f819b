//! What keeps one client, or a stranger, from using up a broker. `docs/reference/limits.md` has the table.
//!
//! [`ConnectionPermits`] count clients' connections, and a [`PendingHandshakes`] holds callers of the internal port until they
//! have said who they are. Whatever enforces a limit reports a [`Refusal`].

mod close_reason;
mod connections;
pub(crate) mod descriptors;
mod handshakes;
pub(crate) mod memory;
pub(crate) mod quotas;

pub(crate) use close_reason::CloseReason;
pub(crate) use connections::{ConnectionLimits, ConnectionPermit, ConnectionPermits};
pub(crate) use handshakes::{PendingHandshakes, Place};
