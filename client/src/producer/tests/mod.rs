//! The producer against mock brokers.

mod hung_leader;
mod sessions;
