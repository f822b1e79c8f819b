//! Holds a request to its client's quota.
//!
//! As in KIP-219, the response goes at once and says how long to wait, and the connection is not read
//! for that long. So a client that ignores the number, or gets no response, is slowed all the same.

use std::sync::Arc;
use std::time::Instant;

use super::Session;
use super::call::Call;
use crate::quotas::{Flow, Quotas};
use crate::security::Principal;

/// The quota of one request.
pub(super) struct Meter {
    quotas: Arc<Quotas>,
    principal: Principal,
    client_id: String,
    flow: Flow,
    pub(super) bytes_per_s: usize,
}

impl Meter {
    /// `None` if no quota applies. The request must not have been decoded yet.
    pub(super) fn of(call: &Call, flow: Flow) -> Option<Box<Self>> {
        let quotas = &call.session.shard.view.borrow().image.quotas;
        if quotas.all().is_empty() {
            return None;
        }
        let (principal, client_id) = (call.session.principal(), call.client_id());
        let bytes_per_s = quotas.account(principal.name(), &client_id, flow)?.bytes_per_s.get();
        Some(Box::new(Self {
            quotas: quotas.clone(),
            principal,
            client_id: client_id.into_owned(),
            flow,
            bytes_per_s: bytes_per_s.try_into().unwrap_or(usize::MAX),
        }))
    }

    /// Books `bytes`, mutes the connection if they are too many, and gives `throttle_time_ms`.
    pub(super) fn charge(&self, session: &Session, bytes: usize) -> i32 {
        let account = self.quotas.account(self.principal.name(), &self.client_id, self.flow);
        let (account, now) = (account.expect("these quotas had one"), Instant::now());
        let wait = session.shard.commons.ledger.charge(account, bytes, now);
        if !wait.is_zero() {
            session.muted_until.update(|until| until.max(Some(now + wait)));
        }
        wait.as_millis() as i32
    }
}
