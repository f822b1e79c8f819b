//! One request, from its frame to the API that answers it.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use kafka_protocol::protocol::{HeaderVersion, Request};

use super::access::Bound;
use super::apis::{self, APIS, Api};
use super::connection::{Answer, Frame};
use super::wire::Response;
use super::wire::shape::{Malformed, Walk};
use super::{Fault, Session, listing};
use crate::admission::memory::Reservation;
use crate::security::sasl::Authenticator;

/// What a request is taken to need once it is decoded, with the work that it causes and its response:
/// this much, and so much for each array element. A partition of a long poll needs the most.
const REQUEST_BYTES: usize = 1 << 10;
pub(super) const ELEMENT_BYTES: usize = 768;

/// A request whose body has the right shape.
pub(super) struct Call {
    pub(super) session: Rc<Session>,
    pub(super) api: &'static Api,
    pub(super) version: i16,
    /// A request's own time limits run from here, however long it waits for its turn.
    pub(super) received_at: Instant,
    /// For the frame, and for the decoded request. `None` is within the connection's allowance.
    pub(super) frame_memory: Option<Reservation>,
    request_memory: Cell<Option<Reservation>>,
    /// Set at the first check.
    pub(super) bound: OnceCell<Option<Bound>>,
    correlation_id: i32,
    /// From the client id on, until it is decoded.
    frame: Bytes,
    header_bytes: usize,
}

/// When an API does its work.
pub(super) enum Work {
    /// When its answer is first polled.
    InTurn(Answer),
    /// Partly before the next request is read, and the rest when its answer is polled.
    AtOnce(LocalBoxFuture<'static, Result<Answer, Fault>>),
}

/// Checks a request, and does as much of it as must come before the next.
pub(super) async fn start(
    session: &Rc<Session>,
    Frame { bytes: mut frame, memory: frame_memory, arrived_at: received_at }: Frame,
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

    let decoded_bytes = REQUEST_BYTES + walk.elements_passed() * ELEMENT_BYTES;
    let call = Call {
        request_memory: session.flow.reserve_request(decoded_bytes).await.into(),
        session: session.clone(),
        api,
        version,
        received_at,
        frame_memory,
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

    /// A copy that can be answered in its place. The reservations stay with the original.
    pub(super) fn again(&self) -> Self {
        let (session, frame) = (self.session.clone(), self.frame.clone());
        let (frame_memory, request_memory, bound) = Default::default();
        Self { session, frame, frame_memory, request_memory, bound, ..*self }
    }

    pub(super) fn holds_memory(&self) -> bool {
        self.frame_memory.is_some() || self.reserved_bytes() > 0
    }

    /// For a request that waits for others, whose own requests may need this memory.
    pub(super) fn release_memory(&mut self) {
        (self.frame_memory, self.request_memory) = Default::default();
    }

    /// Moves a Fetch that is about to wait into the memory for long polls, if that has room.
    pub(super) fn park(&mut self) -> bool {
        if self.holds_memory() {
            let pool = &self.session.shard.memory.long_polls;
            let Some(parked) = pool.try_reserve(self.reserved_bytes()) else { return false };
            (self.frame_memory, self.request_memory) = (None, Cell::new(Some(parked)));
        }
        true
    }

    fn reserved_bytes(&self) -> usize {
        let request = self.request_memory.take();
        let bytes = self.frame_memory.iter().chain(&request).map(Reservation::bytes).sum();
        self.request_memory.set(request);
        bytes
    }

    /// Hands the request's reservation on to the encoded fields of its response.
    pub(super) fn pay_for(&self, response: &mut Response) {
        if let Some(mut memory) = self.request_memory.take() {
            memory.shrink_to(REQUEST_BYTES + response.fields.len());
            response.memory.push(memory);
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
        self.pay_for(&mut response);
        Ok(response)
    }
}
