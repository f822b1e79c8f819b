//! A broker: shards, Kafka's API, the peer protocol and the controller.

mod config;
mod control;
mod controller;
mod format;
mod kafka;
mod metadata;
mod net;
<<<<<<< HEAD
mod shard;
=======
mod quorum;
>>>>>>> 5a57cd1 (Add the controller, the metadata quorum and the control thread)
mod startup;

pub use config::Config;
pub use startup::StartError;
