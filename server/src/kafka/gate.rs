//! What stands between a socket and the APIs on a listener with SASL.
//!
//! Every frame passes here before anything decodes it. A SASL request is settled before the next
//! frame is read, so one that is pipelined behind it meets the state that it left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use futures::FutureExt;
use futures::future::ready;
use kafka_protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;

use super::connection::Answer;
use super::wire::Response;
use super::{Fault, Session};
use crate::config::Config;
use crate::net;
use crate::security::Principal;
use crate::security::sasl::{self, Asked, Authenticator, SaslError, Step};

/// One connection's SASL. It is empty on a listener that has none.
pub(super) struct Gate {
    authenticator: Option<RefCell<Authenticator>>,
    /// The largest request that may come next.
    pub(super) request_bytes: Rc<Cell<usize>>,
    open_request_bytes: usize,
}

/// A broker's token.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) token: Vec<u8>,
    /// With the last one, how long the session lasts, if it ends.
    pub(super) lifetime: Option<Duration>,
}

impl Gate {
    /// `carried` is what the connection brings from another shard.
    pub(super) fn new(config: &Config, listener: &str, carried: Option<Authenticator>) -> Self {
        let fresh = || config.sasl.get(listener).cloned().map(Authenticator::new);
        let gate = Self {
            authenticator: carried.or_else(fresh).map(RefCell::new),
            request_bytes: Rc::new(config.request_max_bytes.into()),
            open_request_bytes: config.request_max_bytes,
        };
        gate.update(|_| ());
        gate
    }

    /// Takes the state out, for another shard, and leaves this gate shut.
    pub(super) fn carry(&self) -> Option<Authenticator> {
        let shut = |old: &mut Authenticator| Authenticator::new(old.policy().clone());
        Some(self.authenticator.as_ref()?.replace_with(shut))
    }

    /// Whether the client has proved who it is, or need not.
    pub(super) fn is_passed(&self) -> bool {
        self.authenticator.as_ref().is_none_or(|own| own.borrow().has_succeeded())
    }

    /// Whether there is SASL, and `holds` is true of it.
    pub(super) fn is(&self, holds: impl FnOnce(&Authenticator) -> bool) -> bool {
        self.authenticator.as_ref().is_some_and(|own| holds(&own.borrow()))
    }

    /// Refuses a request with this API key, unless it is its turn.
    pub(super) fn admit(&self, key: i16, arrived_at: Instant) -> Result<(), SaslError> {
        let Some(own) = &self.authenticator else { return Ok(()) };
        let asked = match key {
            ApiVersionsRequest::KEY => Asked::Versions,
            SaslHandshakeRequest::KEY => Asked::Handshake,
            SaslAuthenticateRequest::KEY => Asked::Token,
            _ => Asked::Other,
        };
        own.borrow_mut().admit(asked, arrived_at)
    }

    /// The listener's mechanisms.
    pub(super) fn mechanisms(&self) -> Vec<&'static str> {
        let names = |own: &mut Authenticator| {
            own.policy().offers.iter().map(|offer| offer.mechanism.name()).collect()
        };
        self.update(names).unwrap_or_default()
    }

    pub(super) async fn handshake(&self, mechanism: &str, is_raw: bool) -> Result<(), SaslError> {
        let outcome = self.update(|own| own.handle_handshake(mechanism, is_raw));
        self.delay_failure(Instant::now(), outcome.unwrap_or(Err(SaslError::OutOfTurn))).await
    }

    /// The delay runs from before the check, and so hides how long that took.
    async fn delay_failure<T>(
        &self,
        began_at: Instant,
        outcome: Result<T, SaslError>,
    ) -> Result<T, SaslError> {
        if let (Err(_), Some(delay)) = (&outcome, self.update(|own| own.policy().failure_delay)) {
            net::sleep_until(began_at + delay).await;
        }
        outcome
    }

    /// Acts on the authenticator, if there is one, and keeps the size limit true to it.
    fn update<T>(&self, act: impl FnOnce(&mut Authenticator) -> T) -> Option<T> {
        let mut own = self.authenticator.as_ref()?.borrow_mut();
        let output = act(&mut own);
        let limit = if own.is_open() { usize::MAX } else { own.policy().request_max_bytes };
        self.request_bytes.set(limit.min(self.open_request_bytes));
        Some(output)
    }
}

impl Session {
    /// Answers a token that came in a frame of its own. Only a close can tell of a failure.
    pub(super) async fn raw_token(&self, token: &[u8]) -> Result<Answer, Fault> {
        let response = Response::raw(self.token(token).await?.token);
        Ok(ready(Ok(Some(response))).boxed_local())
    }

    pub(super) async fn token(&self, token: &[u8]) -> Result<Reply, SaslError> {
        self.gate.delay_failure(Instant::now(), self.judge(token).await).await
    }

    async fn judge(&self, token: &[u8]) -> Result<Reply, SaslError> {
        // The control thread's image has a user as soon as this broker has said that it is made.
        let image = self.shard.control.views().borrow().image.clone();
        let stored =
            sasl::StoredUsers { users: &image.users, first_founding: image.first_founding };
        let step = sasl::random().and_then(|random| {
            self.gate.update(|own| own.handle_token(token, &BASE64.encode(&random[..24]), stored))
        });
        drop(image);
        let verdict = match step {
            Some(Step::Challenge(token)) => return Ok(Reply { token, lifetime: None }),
            Some(Step::Decided(verdict)) => verdict,
            Some(Step::Slow(check)) => sasl::stretch(check).await,
            None => Err(SaslError::Unavailable),
        };
        let conclude = |own: &mut Authenticator| {
            own.handle_verdict(verdict, Instant::now()).map(|proof| (proof, own.lifetime()))
        };
        let (proof, lifetime) = self.gate.update(conclude).unwrap_or(Err(SaslError::OutOfTurn))?;
        self.principal.replace(Principal::user(&proof.user));
        Ok(Reply { token: proof.reply, lifetime })
    }
}
