//! The timeouts of the metadata quorum.

use std::time::Duration;

/// Kafka's `controller.quorum.*` settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QuorumTimeouts {
    /// A voter stands for election after at least this much silence from the leader.
    pub(crate) fetch: Duration,
    /// An election has at least this long before the next may begin.
    pub(crate) election: Duration,
    /// A random time up to this is added, so that two voters seldom stand together.
    pub(crate) election_backoff_max: Duration,
    /// The timeout for the reply to a Raft call.
    pub(crate) request: Duration,
    /// The first pause before the leader calls a node again that did not answer.
    pub(crate) retry_backoff: Duration,
}
