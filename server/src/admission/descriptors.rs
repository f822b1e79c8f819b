//! How the process's descriptors are shared out, so that clients can never leave a flush without one.
//!
//! Clients get five eighths and open segments a quarter. The rest is for links, Raft and the runtime.

use rustix::process::{Resource, getrlimit};

pub(crate) fn limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(1 << 30, |limit| limit.min(1 << 30) as usize)
}

/// For each of `shards`.
pub(crate) fn for_files(shards: u16) -> usize {
    (limit() / 4 / usize::from(shards)).clamp(1, 1024)
}

pub(crate) fn for_all_clients() -> usize {
    for_clients(limit())
}

/// For callers of the internal port that have not said who they are.
pub(crate) fn for_pending_handshakes() -> usize {
    limit() / 32
}

pub(crate) fn for_clients(limit: usize) -> usize {
    limit / 8 * 5
}
