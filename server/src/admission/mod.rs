//! What keeps one client, or a stranger, from using up a broker. `docs/security.md` has the table.
//!
//! [`Seats`] count clients' connections, and a [`Lobby`] holds callers of the internal port until they
//! have said who they are. Whatever enforces a limit reports a [`Refusal`].

pub(crate) mod descriptors;
mod lobby;
pub(crate) mod memory;
pub(crate) mod quotas;
mod refusal;
mod seats;

pub(crate) use lobby::{Lobby, Place};
pub(crate) use refusal::Refusal;
pub(crate) use seats::{ConnectionLimits, Seat, Seats};
