//! Who is at the other end of a connection, and what they may do.

mod principal;

pub(crate) use principal::Principal;
