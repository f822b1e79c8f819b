//! Every API at every version, over loopback, against real shards and a scripted control thread.

mod aborts;
mod access;
mod admin;
mod broker;
mod client;
mod cluster;
mod compression;
mod dynamic;
mod fetch;
mod fetch_sessions;
mod groups;
mod limits;
mod log_dirs;
mod memory;
mod names;
mod offsets;
mod produce;
mod quotas;
mod sasl;
mod transactions;
