//! The answers that a connection owes, and the responses that its client has yet to read.
//!
//! Both count against the broker's memory. While that is short, a response is built only when the
//! last one has left, and a client that does not read is dropped.

use std::cell::Cell;
use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::{Answer, Limits, MAX_IN_FLIGHT_BYTES, MAX_IN_FLIGHT_REQUESTS, MAX_UNSENT_BYTES};
use crate::kafka::Fault;
use crate::kafka::wire::WhenSent;
use crate::memory::Charge;
use crate::net::{self, FrameWriter, Sleep};

/// How long a client may read nothing of a response, while others wait for its memory.
pub(super) const UNREAD_PATIENCE: Duration = net::PATIENCE;
/// Roughly what an answer takes up while it waits behind another.
const QUEUED_ANSWER_BYTES: usize = 1 << 10;
const IDLE_QUEUE_REQUESTS: usize = 16;

pub(super) struct Outbox<'a> {
    limits: &'a Limits,
    /// `None` once a write has failed.
    pub(super) writer: Option<FrameWriter>,
    /// Oldest first, each with the size of its request.
    pub(super) answers: VecDeque<(usize, Answer)>,
    request_bytes: usize,
    /// For the answers behind the first.
    queued: Charge,
    /// What the writer holds apart from records, which have charges of their own.
    field_bytes: usize,
    /// For those, once the socket has refused them.
    unsent: Charge,
    /// Of the responses that the writer still holds, each with where it ends in the stream.
    when_sent: VecDeque<(usize, WhenSent)>,
    sent_bytes: usize,
    /// Runs while the socket takes nothing.
    unread: Option<Sleep>,
    /// Why an answer failed. It ends the connection once the earlier ones are sent.
    fault: Option<Fault>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(writer: FrameWriter, limits: &'a Limits) -> Self {
        Self {
            limits,
            writer: Some(writer),
            answers: VecDeque::new(),
            request_bytes: 0,
            queued: limits.requests.charge(0),
            field_bytes: 0,
            unsent: limits.responses.charge(0),
            when_sent: VecDeque::new(),
            sent_bytes: 0,
            unread: None,
            fault: None,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.answers.len() >= MAX_IN_FLIGHT_REQUESTS
            || self.request_bytes >= MAX_IN_FLIGHT_BYTES
            || self.fault.is_some()
            || (!self.answers.is_empty() && self.limits.requests.is_spent())
    }

    pub(super) fn push(&mut self, request_bytes: usize, answer: Answer) {
        if self.writer.is_some() {
            self.request_bytes += request_bytes;
            self.answers.push_back((request_bytes, answer));
        }
    }

    /// Sends every answer that is ready, together. Ready when nothing more is owed.
    pub(super) fn poll_drain(
        &mut self,
        context: &mut Context<'_>,
        active_at: &Cell<Instant>,
    ) -> Poll<Result<(), Fault>> {
        while let Some(writer) = &mut self.writer {
            let is_short = self.limits.responses.is_spent();
            let unsent_max = if is_short { 1 } else { MAX_UNSENT_BYTES };
            while self.fault.is_none()
                && writer.unsent_bytes() < unsent_max
                && let Some((request_bytes, answer)) = self.answers.front_mut()
                && let Poll::Ready(answer) = answer.poll_unpin(context)
            {
                self.request_bytes -= *request_bytes;
                self.answers.pop_front();
                let queued = answer.transpose().map(|response| {
                    let mut response = response?;
                    let (when_sent, fault) =
                        (response.when_sent.take(), response.then_close.take());
                    self.field_bytes =
                        self.field_bytes.min(writer.unsent_bytes()) + response.fields.len();
                    response.queue_on(writer)?;
                    let end = self.sent_bytes + writer.unsent_bytes();
                    self.when_sent.extend(when_sent.map(|sent| (end, sent)));
                    fault.map_or(Ok(()), |fault| Err(*fault))
                });
                self.fault = queued.and_then(Result::err);
            }
            let unsent_bytes = writer.unsent_bytes();
            let flushed = writer.poll_flush(context);
            if writer.unsent_bytes() < unsent_bytes {
                active_at.set(Instant::now());
                self.sent_bytes += unsent_bytes - writer.unsent_bytes();
                self.unread = None;
            }
            while let Some((_, sent)) =
                self.when_sent.pop_front_if(|(end, _)| *end <= self.sent_bytes)
            {
                sent();
            }
            self.queued.set(self.answers.len().saturating_sub(1) * QUEUED_ANSWER_BYTES);
            let Poll::Ready(flushed) = flushed else {
                self.unsent.set(self.field_bytes + writer.encrypted_bytes());
                return self.poll_unread(context).map(Err);
            };
            self.unsent.set(0);
            if flushed.is_err() {
                (self.writer, self.request_bytes) = (None, 0);
                self.answers.clear();
                self.when_sent.clear();
                self.queued.set(0);
            } else if unsent_bytes < unsent_max {
                break;
            }
        }
        if let Some(fault) = self.fault.take() {
            return Poll::Ready(Err(fault));
        }
        if !self.answers.is_empty() {
            return Poll::Pending;
        }
        self.answers.shrink_to(IDLE_QUEUE_REQUESTS);
        Poll::Ready(Ok(()))
    }

    /// Ready once the client has left a response unread for too long.
    fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let Limits { requests, responses, .. } = self.limits;
        // What it has sent ahead is already in memory, and thousands like it could not be waited for.
        if requests.is_spent_twice() && !self.answers.is_empty() {
            return Poll::Ready(Fault::NotReading);
        }
        loop {
            ready!(
                self.unread.get_or_insert_with(|| net::sleep(UNREAD_PATIENCE)).poll_unpin(context)
            );
            if responses.is_spent() || (requests.is_spent() && !self.answers.is_empty()) {
                return Poll::Ready(Fault::NotReading);
            }
            self.unread = None;
        }
    }
}
