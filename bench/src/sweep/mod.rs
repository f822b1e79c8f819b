//! Which runs a benchmark makes, and what they add up to. Does no IO.

mod group;
mod search;

pub use group::{Group, Spread};
pub use search::Capacity;
