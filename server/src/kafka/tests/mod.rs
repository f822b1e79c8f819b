//! Every API at every version, over loopback, against real shards and a scripted control thread.

mod access;
mod admin;
mod broker;
mod client;
mod cluster;
mod dynamic;
mod compression;
mod fetch;
mod fetch_sessions;
mod groups;
mod limits;
mod memory;
mod offsets;
mod produce;
mod quotas;
mod sasl;
mod transactions;
