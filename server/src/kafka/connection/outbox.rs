//! The answers that a connection owes, and the responses that its socket has not accepted yet.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::FutureExt;

use super::{Answer, FlowControl};
use crate::admission::memory::{Reservation, SMALL_BYTES, StallTimer};
use crate::kafka::Fault;
use crate::kafka::wire::WhenSent;
use crate::net::FrameWriter;

/// The queues keep room for this many entries while they are empty.
const IDLE_QUEUE_ENTRIES: usize = 4;

/// A response that the writer still holds.
struct Unsent {
    /// Where it ends in the stream.
    end: usize,
    memory: Vec<Reservation>,
    when_sent: Option<WhenSent>,
}

pub(super) struct Outbox<'a> {
    flow: &'a FlowControl,
    /// `None` once a write has failed.
    writer: Option<FrameWriter>,
    /// Oldest first.
    answers: VecDeque<Answer>,
    unsent: VecDeque<Unsent>,
    sent_bytes: usize,
    stall: StallTimer,
    /// Why an answer failed. It ends the connection once the earlier ones are sent.
    fault: Option<Fault>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(writer: FrameWriter, flow: &'a FlowControl) -> Self {
        let (answers, unsent, stall) = Default::default();
        Self { flow, writer: Some(writer), answers, unsent, sent_bytes: 0, stall, fault: None }
    }

    pub(super) fn has_writer(&self) -> bool {
        self.writer.is_some()
    }

    pub(super) fn push(&mut self, answer: Answer) {
        if self.has_writer() {
            self.answers.push_back(answer);
            self.count_in_flight();
        }
    }

    /// Sends every answer that is ready, together. Ready when nothing more is owed.
    pub(super) fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let Some(writer) = &mut self.writer else { return Poll::Ready(Ok(())) };
        while self.fault.is_none()
            && let Some(Poll::Ready(answer)) =
                self.answers.front_mut().map(|first| first.poll_unpin(context))
        {
            self.answers.pop_front();
            let queued = answer.transpose().map(|response| {
                let mut response = response?;
                response.queue_on(writer)?;
                let (end, when_sent) =
                    (self.sent_bytes + writer.unsent_bytes(), response.when_sent.take());
                self.unsent.push_back(Unsent { end, memory: response.memory, when_sent });
                response.then_close.map_or(Ok(()), |fault| Err(*fault))
            });
            self.fault = queued.and_then(Result::err);
        }
        let queued_bytes = writer.unsent_bytes();
        let flushed = writer.poll_flush(context);
        let unsent_bytes = writer.unsent_bytes();
        if unsent_bytes < queued_bytes {
            self.flow.answered_at.set(Some(Instant::now()));
            self.sent_bytes += queued_bytes - unsent_bytes;
        }
        while let Some(sent) = self.unsent.pop_front_if(|first| first.end <= self.sent_bytes) {
            sent.when_sent.into_iter().for_each(|report| report());
        }
        if let Poll::Ready(Err(_)) = flushed {
            self.writer = None;
            self.answers.clear();
            self.unsent.clear();
        }
        self.count_in_flight();
        if flushed.is_pending() {
            return self.poll_not_reading(context, unsent_bytes).map(Err);
        }
        self.stall = StallTimer::default();
        if let Some(fault) = self.fault.take() {
            return Poll::Ready(Err(fault));
        }
        if !self.answers.is_empty() {
            return Poll::Pending;
        }
        self.answers.shrink_to(IDLE_QUEUE_ENTRIES);
        self.unsent.shrink_to(IDLE_QUEUE_ENTRIES);
        Poll::Ready(Ok(()))
    }

    /// After a fault, no request may start.
    fn count_in_flight(&self) {
        let count = self.answers.len() + self.unsent.len();
        self.flow.in_flight.set(if self.fault.is_some() { usize::MAX } else { count });
    }

    /// Ready once a client whose socket is full must give up the memory of its responses.
    fn poll_not_reading(&mut self, context: &mut Context<'_>, unsent_bytes: usize) -> Poll<Fault> {
        let held = self.unsent.iter().flat_map(|unsent| &unsent.memory);
        let held_bytes: usize = held.map(Reservation::bytes).sum();
        let (memory, mut is_unreserved) = (&self.flow.memory, false);
        // A few responses are larger than their requests let us expect, such as a group's members.
        if unsent_bytes > held_bytes + SMALL_BYTES {
            let more = memory.requests.try_reserve(unsent_bytes - held_bytes);
            is_unreserved = more.is_none();
            self.unsent.back_mut().expect("its bytes are unsent").memory.extend(more);
        } else if held_bytes == 0 && self.answers.is_empty() {
            return Poll::Pending;
        }
        let is_wanted = || is_unreserved || memory.has_waiters();
        self.stall.poll(context, self.sent_bytes, is_wanted).map(|()| Fault::NotReading)
    }
}
