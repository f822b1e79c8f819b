//! Readers for what both a broker's and a client's settings are made of.
//!
//! They are here only because neither of those may depend on the other, and are no part of the
//! stable interface. What they read holds secrets, so a [`Problem`] quotes none of it.

pub mod jaas;
pub mod pem;
pub mod properties;
pub mod providers;
pub mod trust;

use std::fmt::Display;

/// Why something cannot be read.
#[derive(Debug)]
pub struct Problem {
    /// What is wrong.
    pub cause: String,
    /// What the user can do about it.
    pub fix: String,
}

impl Problem {
    fn new(cause: impl Display, fix: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }
}
