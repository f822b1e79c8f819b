//! Bounds the connections to the internal port that have not sent their greeting yet.
//!
//! A node sends its greeting at once. At the limit the oldest connection is closed, so idle
//! connections can neither keep a node out nor use up the file descriptors.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::descriptors;

/// No connection is closed sooner, or a burst of nodes would push each other out.
const GRACE: Duration = Duration::from_millis(200);

pub(crate) struct PendingHandshakes {
    limit: usize,
    /// Oldest first. Dropping a sender closes its connection.
    pending: VecDeque<(Instant, oneshot::Sender<()>)>,
}

/// The right of one connection to wait for its greeting.
pub(crate) struct HandshakePermit(oneshot::Receiver<()>);

impl PendingHandshakes {
    pub(crate) const LIMIT_MAX: usize = 512;

    pub(crate) fn new() -> Self {
        Self::with_limit(descriptors::for_pending_handshakes().clamp(1, Self::LIMIT_MAX))
    }

    fn with_limit(limit: usize) -> Self {
        Self { limit, pending: VecDeque::new() }
    }

    /// At the limit this waits for the oldest connection, for no longer than [`GRACE`].
    pub(crate) async fn enter(&mut self) -> HandshakePermit {
        self.pending.retain(|(_, caller)| !caller.is_closed());
        if self.pending.len() >= self.limit
            && let Some((entered_at, mut oldest)) = self.pending.pop_front()
        {
            _ = timeout_at(entered_at + GRACE, oldest.closed()).await;
        }
        let (closer, permit) = oneshot::channel();
        self.pending.push_back((Instant::now(), closer));
        HandshakePermit(permit)
    }
}

impl HandshakePermit {
    /// The output of `step`, unless this connection must be closed first.
    pub(crate) async fn hold<T>(&mut self, step: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            biased;
            output = step => Ok(output),
            _ = &mut self.0 => {
                let cause = "it has not greeted the internal port, and others are waiting to";
                Err(io::Error::new(io::ErrorKind::InvalidData, cause))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_oldest_connection_is_closed_and_only_at_the_limit() {
        let mut handshakes = PendingHandshakes::with_limit(2);
        let is_closed =
            |permit: &mut HandshakePermit| permit.hold(pending::<()>()).now_or_never().is_some();
        let mut first = handshakes.enter().await;
        for node in 0..10 {
            assert_eq!(handshakes.enter().await.hold(ready(node)).await.unwrap(), node);
        }
        let mut second = handshakes.enter().await;
        assert!(!is_closed(&mut first));
        let _third = handshakes.enter().await;
        assert!(is_closed(&mut first) && !is_closed(&mut second));
    }
}
