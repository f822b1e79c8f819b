//! When a connection may read and start its next request.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use crate::admission::memory::{Pool, Reservation, SMALL_BYTES, ShardMemory};
use crate::net;

/// The state that a connection shares with its requests.
pub(in crate::kafka) struct FlowControl {
    /// The size limit. SASL changes it from one request to the next.
    pub(super) request_bytes: Rc<Cell<usize>>,
    pub(super) idle: Duration,
    pub(super) memory: Rc<ShardMemory>,
    /// While this is set, it takes the place of a longer `idle` whenever the client is owed nothing.
    pub(in crate::kafka) silence: Cell<Option<Duration>>,
    /// No request is started before this. It is cleared once it has passed.
    pub(in crate::kafka) muted_until: Cell<Option<Instant>>,
    /// Set once no more requests will come, so that a long poll stops waiting.
    pub(in crate::kafka) hung_up: SetOnce<()>,
    /// When the socket last accepted a part of a response.
    pub(in crate::kafka) answered_at: Cell<Option<Instant>>,
    /// The requests that have started, and whose responses the socket does not have yet.
    pub(super) in_flight: Cell<usize>,
    /// Whether the next request waits for that count to fall.
    pub(super) is_paused: Cell<bool>,
}

impl FlowControl {
    pub(in crate::kafka) fn new(
        request_bytes: Rc<Cell<usize>>,
        idle: Duration,
        memory: Rc<ShardMemory>,
    ) -> Self {
        let (silence, muted_until, hung_up, answered_at, in_flight, is_paused) = Default::default();
        Self {
            request_bytes,
            idle,
            memory,
            silence,
            muted_until,
            hung_up,
            answered_at,
            in_flight,
            is_paused,
        }
    }

    /// Reserves the memory of a decoded request.
    pub(in crate::kafka) async fn reserve_request(&self, bytes: usize) -> Option<Reservation> {
        let spare = self.until_alone_or_spare(&self.memory.requests, bytes).await;
        if spare.is_some() || bytes <= SMALL_BYTES {
            return spare;
        }
        Some(Box::pin(self.memory.requests.reserve(bytes)).await)
    }

    /// A request that is pipelined behind others takes only spare memory, since those may wait for
    /// a long time. If there is none, this waits until they are answered, and gives `None`.
    pub(super) async fn until_alone_or_spare(
        &self,
        pool: &Pool,
        bytes: usize,
    ) -> Option<Reservation> {
        let mut spare = None;
        self.until(|in_flight| {
            spare = (in_flight > 0).then(|| pool.try_reserve_spare(bytes)).flatten();
            in_flight == 0 || spare.is_some()
        })
        .await;
        spare
    }

    /// Waits until `may_go_on` accepts the count of requests in flight. This needs no waker,
    /// because the connection polls it again whenever the count has fallen.
    pub(super) async fn until(&self, mut may_go_on: impl FnMut(usize) -> bool) {
        poll_fn(|_| {
            self.is_paused.set(!may_go_on(self.in_flight.get()));
            if self.is_paused.get() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Waits while the connection is muted. Says when that ended, if it was.
    pub(super) async fn until_unmuted(&self) -> Option<Instant> {
        loop {
            let until = self.muted_until.get()?;
            net::sleep_until(until).await;
            if self.muted_until.get() == Some(until) {
                return self.muted_until.take();
            }
        }
    }
}
