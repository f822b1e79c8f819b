//! What keeps one client from using up a broker. `docs/reference/limits.md` has the limits.
//!
//! [`memory`] bounds requests and responses, and [`quotas`] their rates. [`ConnectionPermits`] counts
//! client connections, and [`PendingHandshakes`] those on the internal port that are not identified
//! yet. Whatever closes a connection for passing a limit reports a [`CloseReason`].

mod close_reason;
mod connections;
pub(crate) mod descriptors;
mod handshakes;
pub(crate) mod memory;
pub(crate) mod quotas;

pub(crate) use close_reason::CloseReason;
pub(crate) use connections::{ConnectionLimits, ConnectionPermit, ConnectionPermits};
pub(crate) use handshakes::{HandshakePermit, PendingHandshakes};
