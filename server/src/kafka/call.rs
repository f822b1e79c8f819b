//! One request, from its frame to the API that answers it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::{HeaderVersion, Request};

use super::access::Bound;
use super::apis::{self, APIS, Api};
use super::connection::Answer;
use super::wire::Response;
use super::wire::shape::{Malformed, Walk};
use super::{Fault, Session, listing};
use crate::admission::memory::Charge;
use crate::net;
use crate::security::sasl::Authenticator;

/// A request whose body has the right shape.
pub(super) struct Call {
    pub(super) session: Rc<Session>,
    pub(super) api: &'static Api,
    pub(super) version: i16,
    /// A request's own time limits run from here, however long it waits for its turn.
    pub(super) received_at: Instant,
    /// For the request's bytes.
    pub(super) charge: Charge,
    /// Set at the first check.
    pub(super) bound: OnceCell<Option<Bound>>,
    correlation_id: i32,
    /// From the client id on, until it is decoded.
    frame: Bytes,
    header_bytes: usize,
}

/// When an API does its work.
pub(super) enum Work {
    /// Once every earlier request on the connection is answered.
    InTurn(Answer),
    /// Partly at once, before the next request is read, and the rest in turn.
    AtOnce(LocalBoxFuture<'static, Result<Answer, Fault>>),
}

/// Checks a request, and does as much of it as must come before the next.
pub(super) async fn start(
    session: &Rc<Session>,
    mut frame: Bytes,
    received_at: Instant,
) -> Result<Answer, Fault> {
    if session.gate.is(Authenticator::expects_raw_token) {
        return session.raw_token(&frame).boxed_local().await;
    }
    let (Ok(key), Ok(version), Ok(correlation_id)) =
        (frame.try_get_i16(), frame.try_get_i16(), frame.try_get_i32())
    else {
        return Err(Malformed::CutShort.into());
    };
    session.gate.admit(key, received_at)?;
    let Some(api) = APIS.iter().find(|api| api.key == key && api.versions.contains(&version))
    else {
        let response = apis::unsupported(key, version, correlation_id)?;
        return Ok(ready(Ok(Some(response))).boxed_local());
    };
    let mut walk = Walk::new(&frame, version, api.is_flexible(version));
    walk.header_end()?;
    let header_bytes = frame.len() - walk.rest().len();
    // Bytes after the last field are ignored, as in Kafka. Some of librdkafka's requests have them.
    walk.structure(api.shape)?;

    let (session, charge) =
        (session.clone(), net::charge_frame(&session.shard.requests, frame.len()));
    let call = Call {
        session,
        api,
        version,
        received_at,
        charge,
        bound: OnceCell::new(),
        correlation_id,
        frame,
        header_bytes,
    };
    if listing::is_listing(key) {
        return Ok(listing::answer(call, key, api.work));
    }
    match (api.work)(call) {
        Work::InTurn(answer) => Ok(answer),
        Work::AtOnce(start) => start.await,
    }
}

/// Whether a request keeps its memory until its turn. A Produce gives it up as it starts.
pub(super) fn is_kept(frame: &[u8]) -> bool {
    !frame.starts_with(&ProduceRequest::KEY.to_be_bytes())
}

/// The version in which to code `R`. A served version that the codec does not know has the layout
/// of the last one that it does.
pub(super) fn layout<R: Request>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

impl Call {
    /// The usual way to serve an API: in its turn, from a decoded request to a decoded response.
    pub(super) fn in_turn<R: Request + 'static>(
        mut self,
        answer: impl AsyncFnOnce(&Self, R) -> Result<R::Response, Fault> + 'static,
    ) -> Work {
        Work::InTurn(Box::pin(async move {
            let request = self.decode()?;
            let response = answer(&self, request).await?;
            self.encode::<R>(&response).map(Some)
        }))
    }

    /// A copy that can be answered in its place. Only the original is charged.
    pub(super) fn again(&self) -> Self {
        let (session, frame) = (self.session.clone(), self.frame.clone());
        Self {
            session,
            frame,
            charge: self.charge.pool().charge(0),
            bound: OnceCell::new(),
            ..*self
        }
    }

    pub(super) fn body_bytes(&self) -> usize {
        self.frame.len() - self.header_bytes
    }

    /// Empty if it is null, and once the request is decoded.
    pub(super) fn client_id(&self) -> Cow<'_, str> {
        let mut header = &self.frame[..];
        let length = header.try_get_i16().unwrap_or(0).try_into().unwrap_or(0);
        String::from_utf8_lossy(&header[..length])
    }

    pub(super) fn decode<R: Request>(&mut self) -> Result<R, Fault> {
        let mut body = std::mem::take(&mut self.frame);
        body.advance(self.header_bytes);
        R::decode(&mut body, layout::<R>(self.version))
            .map_err(|error| Fault::Codec(error.to_string()))
    }

    /// A response to this call that has only its header so far.
    pub(super) fn response<R: Request>(&self) -> Response {
        Response::new(self.correlation_id, R::Response::header_version(self.version) > 0)
    }

    pub(super) fn encode<R: Request>(&self, body: &R::Response) -> Result<Response, Fault> {
        let mut response = self.response::<R>();
        response.encode(body, layout::<R>(self.version))?;
        Ok(response)
    }
}
