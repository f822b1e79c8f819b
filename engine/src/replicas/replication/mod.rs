//! Replication between shards.

pub(super) mod following;
pub(super) mod frame;
pub(super) mod leading;
pub(super) mod throttle;
pub(super) mod truncation;
