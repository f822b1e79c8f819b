//! How long calls and retries may take.

use std::time::Duration;

/// How long a request is retried while the cluster is unavailable.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before a retry.
pub const BACKOFF: Duration = Duration::from_millis(20);
/// Longer than a broker waits for its replicas, so silence means that the broker is gone.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the deletion of a topic or a group is retried. Someone who pressed Ctrl-C is waiting.
pub const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
