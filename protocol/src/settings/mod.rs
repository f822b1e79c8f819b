//! Readers for what both a broker's and a client's settings are made of.
//!
//! They are here only because neither of those may depend on the other, and are no part of the
//! stable interface. What they read holds secrets, so a [`Problem`] quotes none of it.

pub mod jaas;
pub mod pem;
pub mod properties;
pub mod providers;
pub mod trust;
