//! Parsers that a broker's settings and a client's properties share.
//!
//! What they read holds secrets, so a [`Problem`](crate::Problem) quotes none of it.

pub mod jaas;
pub mod properties;
pub mod providers;
pub mod store;
pub mod trust;
