//! Holds a request to its client's quota.
//!
//! As in KIP-219, the response goes at once and says how long to wait, and the connection is not read
//! for that long. So a client that ignores the number, or gets no response, is slowed all the same.
//!
//! Muting does not bind a client that opens another connection. So once an account is overdrawn, a
//! Produce waits before it is decoded and a Fetch gets no records, on any connection. Neither adds
//! to the debt meanwhile.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::{Fault, Session};
use crate::admission::quotas::{Account, Flow, Quotas};
use crate::net;
use crate::security::Principal;

/// The pause before a waiting Produce looks at its account again. It is random, so that all the
/// connections of an account have the same chance of being next.
const RETRY_DELAY_MS: std::ops::Range<u64> = 50..500;

/// The quota of one request.
pub(super) struct Meter {
    quotas: Arc<Quotas>,
    principal: Principal,
    client_id: String,
    flow: Flow,
}

impl Meter {
    /// `None` if no quota applies. The request must not have been decoded yet.
    pub(super) fn of(call: &Call, flow: Flow) -> Option<Box<Self>> {
        let view = call.session.shard.view.borrow();
        let quotas = view.image.quotas_on(flow);
        if quotas.all().is_empty() {
            return None;
        }
        let (principal, client_id) = (call.session.principal(), call.client_id());
        quotas.account(principal.name(), &client_id, flow)?;
        Some(Box::new(Self {
            quotas: quotas.clone(),
            principal,
            client_id: client_id.into_owned(),
            flow,
        }))
    }

    /// The meter of a Produce, once its account is not overdrawn. The request waits for as long as
    /// its client does, unless others need its memory. Then the connection ends, since an error for
    /// this request alone would let those behind it overtake it.
    pub(super) async fn admit_produce(call: &mut Call) -> Result<Option<Box<Self>>, Fault> {
        loop {
            // The quota may have been changed or removed during the wait.
            let meter = Self::of(call, Flow::Produce);
            if !meter.as_ref().is_some_and(|meter| meter.is_overdrawn(&call.session)) {
                return Ok(meter);
            }
            net::sleep(Duration::from_millis(fastrand::u64(RETRY_DELAY_MS))).await;
            if call.session.socket.has_peer_closed() {
                return Err(io::Error::from(io::ErrorKind::ConnectionAborted).into());
            }
            if call.holds_memory() && call.session.shard.memory.has_waiters() {
                return Err(Fault::OverQuota);
            }
            // As with muting, the wait counts neither for the request's timeout nor for its stages.
            call.received_at = Instant::now();
        }
    }

    /// Whether the client must be served nothing for now.
    pub(super) fn is_overdrawn(&self, session: &Session) -> bool {
        session.shard.shared.ledger.is_overdrawn(self.account(), Instant::now())
    }

    /// The rate of a quota on bytes.
    pub(super) fn bytes_per_s(&self) -> usize {
        self.account().rate.get().try_into().unwrap_or(usize::MAX)
    }

    fn account(&self) -> Account<'_> {
        let account = self.quotas.account(self.principal.name(), &self.client_id, self.flow);
        account.expect("these quotas had one")
    }

    /// Books `amount`, mutes the connection if it is too much, and gives `throttle_time_ms`.
    pub(super) fn charge(&self, session: &Session, amount: usize) -> i32 {
        self.throttle(session, self.book(session, amount))
    }

    /// Books `amount`, and says how long the client would have to wait.
    pub(super) fn book(&self, session: &Session, amount: usize) -> Duration {
        session.shard.shared.ledger.book(self.account(), amount, Instant::now())
    }

    pub(super) fn refund(&self, session: &Session, amount: usize) {
        session.shard.shared.ledger.refund(self.account(), amount, Instant::now());
    }

    /// Mutes the connection for `wait`, and gives `throttle_time_ms`.
    pub(super) fn throttle(&self, session: &Session, wait: Duration) -> i32 {
        if !wait.is_zero() {
            session.shard.shared.ledger.count_throttle(self.flow, wait);
            session.mute(wait);
        }
        wait.as_millis() as i32
    }
}
