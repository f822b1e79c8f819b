//! Parsers that a broker's settings and a client's properties share.
//!
//! What they read holds secrets, so a [`Problem`](crate::Problem) quotes none of it.

pub mod jaas;
pub mod properties;
pub mod providers;
pub mod store;
pub mod trust;

/// The documentation that DescribeConfigs gives for a setting that a broker only stores.
pub const NO_EFFECT: &str = "This setting is accepted and stored, and has no effect in Stave.";
