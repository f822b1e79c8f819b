//! A broker: shards, Kafka's API, the peer protocol and the controller.

mod control;
mod controller;
mod metadata;
mod net;
