//! Who is at the other end of a connection, and what they may do.

pub(crate) mod acl;
mod principal;
pub(crate) mod sasl;
pub(crate) mod tls;

pub(crate) use principal::Principal;
