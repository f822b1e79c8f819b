//! One request, as the API that answers it sees it.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures::future::LocalBoxFuture;
use kafka_protocol::protocol::{HeaderVersion, Request};

use super::connection::Answer;
use super::errors::ErrorCodes;
use super::wire::Response;
use super::wire::shape::Shape;
use super::work_quotas::WorkMeters;
use super::{Fault, Session};
use crate::admission::memory::Reservation;
use crate::security::acl::{Operation, ResourceType, Subject};
use crate::shard::AclSnapshot;

/// What a request is taken to need once it is decoded, with the work that it causes and its response:
/// this much, and so much for each array element. A partition of a long poll needs the most.
pub(super) const REQUEST_BYTES: usize = 1 << 10;
pub(super) const ELEMENT_BYTES: usize = 768;

/// The operation that an API needs on each type of resource that its requests name.
pub(super) type Rule = &'static [(ResourceType, Operation)];

/// A sender that is subject to ACLs, and those ACLs.
pub(super) type Bound = (Subject, AclSnapshot);

/// A request whose body has the right shape.
pub(super) struct Call {
    pub(super) session: Rc<Session>,
    pub(super) api: &'static Api,
    pub(super) version: i16,
    /// A request's own time limits run from here, however long it waits for its turn.
    pub(super) received_at: Instant,
    /// For the frame, and for the decoded request. `None` is within the connection's allowance.
    pub(super) frame_memory: Option<Reservation>,
    pub(super) request_memory: Cell<Option<Reservation>>,
    /// Set at the first check.
    pub(super) bound: OnceCell<Option<Bound>>,
    pub(super) work_meters: Option<Rc<WorkMeters>>,
    pub(super) correlation_id: i32,
    /// From the client id on, until it is decoded.
    pub(super) frame: Bytes,
    pub(super) header_bytes: usize,
}

/// One row of the table of APIs.
pub(super) struct Api {
    pub(super) key: i16,
    pub(super) versions: RangeInclusive<i16>,
    pub(super) rule: Rule,
    pub(super) shape: Shape,
    pub(super) work: fn(Call) -> Work,
    pub(super) advertised_from: i16,
    header_version: fn(i16) -> i16,
    /// Decodes a body and encodes it again.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) recode: fn(&mut bytes::Bytes, i16) -> Option<Vec<u8>>,
}

impl Api {
    pub(super) const fn new<R: Request>(
        versions: RangeInclusive<i16>,
        rule: Rule,
        shape: Shape,
        work: fn(Call) -> Work,
    ) -> Self {
        Self {
            key: R::KEY,
            advertised_from: *versions.start(),
            versions,
            rule,
            shape,
            work,
            header_version: R::header_version,
            #[cfg(any(test, feature = "fuzzing"))]
            recode: |body, version| {
                let (layout, mut bytes) = (layout::<R>(version), Vec::new());
                R::decode(body, layout).ok()?.encode(&mut bytes, layout).ok()?;
                Some(bytes)
            },
        }
    }

    pub(super) const fn advertised_from(self, advertised_from: i16) -> Self {
        Self { advertised_from, ..self }
    }

    /// Whether this version has compact lengths and tagged fields.
    pub(super) fn is_flexible(&self, version: i16) -> bool {
        (self.header_version)(version) >= 2
    }
}

/// When an API does its work.
pub(super) enum Work {
    /// When its answer is first polled.
    InTurn(Answer),
    /// Partly before the next request is read, and the rest when its answer is polled.
    AtOnce(LocalBoxFuture<'static, Result<Answer, Fault>>),
}

/// The version in which to code `R`. A served version that the codec does not know has the layout
/// of the last one that it does.
pub(super) fn layout<R: Request>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

impl Call {
    /// The usual way to serve an API: in its turn, from a decoded request to a decoded response.
    pub(super) fn in_turn<R: Request<Response: ErrorCodes> + 'static>(
        mut self,
        answer: impl AsyncFnOnce(&Self, R) -> Result<R::Response, Fault> + 'static,
    ) -> Work {
        Work::InTurn(Box::pin(async move {
            let request = self.decode()?;
            let response = answer(&self, request).await?;
            self.encode::<R>(response).map(Some)
        }))
    }

    /// A copy that can be answered in its place. The reservations stay with the original.
    pub(super) fn again(&self) -> Self {
        let (session, frame) = (self.session.clone(), self.frame.clone());
        let (frame_memory, request_memory, bound) = Default::default();
        let work_meters = self.work_meters.clone();
        Self { session, frame, frame_memory, request_memory, bound, work_meters, ..*self }
    }

    pub(super) fn holds_memory(&self) -> bool {
        self.frame_memory.is_some() || self.reserved_bytes() > 0
    }

    /// For a request that waits for others, whose own requests may need its memory. That is then
    /// released as soon as the decoded request, which is made of slices of the frame, is dropped.
    pub(super) fn release_memory_with_frame(&mut self) {
        struct Reserved(
            Bytes,
            #[expect(dead_code, reason = "it is only dropped")] [Option<Reservation>; 2],
        );
        impl AsRef<[u8]> for Reserved {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let memory = [self.frame_memory.take(), self.request_memory.take()];
        self.frame = Bytes::from_owner(Reserved(std::mem::take(&mut self.frame), memory));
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

    /// Counts an error code of the response, unless it is zero.
    pub(super) fn count_error(&self, code: i16) {
        if code != 0 {
            self.session.shard.requests.borrow_mut().count_error(self.api.key, code);
        }
    }

    /// Charges the time that the request has taken, and gives the response's `throttle_time_ms`.
    /// [`Self::encode`] does this itself.
    pub(super) fn throttle_time_ms(&self) -> i32 {
        self.work_meters.as_ref().map_or(0, |meters| meters.throttle_time_ms())
    }

    /// A response to this call that has only its header so far.
    pub(super) fn response<R: Request>(&self) -> Response {
        Response::new(self.correlation_id, R::Response::header_version(self.version) > 0)
    }

    pub(super) fn encode<R: Request<Response: ErrorCodes>>(
        &self,
        mut body: R::Response,
    ) -> Result<Response, Fault> {
        body.each_error_code(&mut |code| self.count_error(code));
        body.throttle_for_at_least(self.throttle_time_ms());
        let mut response = self.response::<R>();
        response.encode(&body, layout::<R>(self.version))?;
        self.pay_for(&mut response);
        Ok(response)
    }
}
