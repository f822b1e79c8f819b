//! The answers that a connection owes, and the responses that its client has yet to read.
//!
//! Both count against the broker's memory. While that is short, a response is built only when the
//! last one has left, and a client is dropped if it reads too little or parks requests behind a long wait.

use std::cell::Cell;
use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::{
    Answer, Limits, MAX_IN_FLIGHT_BYTES, MAX_IN_FLIGHT_REQUESTS, MAX_UNSENT_BYTES, READ_BYTES_MIN,
    UNREAD_PATIENCE,
};
use crate::admission::memory::Charge;
use crate::kafka::Fault;
use crate::kafka::wire::WhenSent;
use crate::net::{self, FrameWriter, Sleep};

/// How long requests may wait for their turn, while others wait for their memory. It outlasts a long
/// poll, which then ends early, and a coordinator's wait for replication.
pub(super) const TURN_PATIENCE: Duration = Duration::from_secs(10);
/// Roughly what an answer takes up while it waits behind another.
const QUEUED_ANSWER_BYTES: usize = 1 << 10;
const IDLE_QUEUE_REQUESTS: usize = 16;

pub(super) struct Owed {
    answer: Answer,
    request_bytes: usize,
    /// `None` if the request has given up its memory.
    kept_since: Option<Instant>,
    /// It may now have a place in a queue, so it is polled however much is unsent.
    has_begun: bool,
}

impl Owed {
    fn kept_bytes(&self) -> usize {
        self.kept_since.map_or(0, |_| self.request_bytes)
    }
}

pub(super) struct Outbox<'a> {
    limits: &'a Limits,
    /// `None` once a write has failed.
    pub(super) writer: Option<FrameWriter>,
    /// Oldest first.
    pub(super) answers: VecDeque<Owed>,
    request_bytes: usize,
    /// The part of that which is still in memory.
    kept_bytes: usize,
    /// What has been read of later requests, which have not been started.
    pub(super) ahead_bytes: usize,
    /// Runs while much of those two is behind the first answer.
    held_up: Option<Sleep>,
    /// For the answers behind the first.
    queued: Charge,
    /// What the writer holds apart from records, which have charges of their own.
    field_bytes: usize,
    /// For those, once the socket has refused them.
    unsent: Charge,
    /// Of the responses that the writer still holds, each with where it ends in the stream.
    when_sent: VecDeque<(usize, WhenSent)>,
    sent_bytes: usize,
    /// Runs while the socket is full, until `sent_bytes` reaches the number.
    unread: Option<(Sleep, usize)>,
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
            kept_bytes: 0,
            ahead_bytes: 0,
            held_up: None,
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

    pub(super) fn push(&mut self, request_bytes: usize, is_kept: bool, answer: Answer) {
        if self.writer.is_some() {
            self.request_bytes += request_bytes;
            let kept_since = is_kept.then(Instant::now);
            let owed = Owed { answer, request_bytes, kept_since, has_begun: false };
            self.kept_bytes += owed.kept_bytes();
            self.answers.push_back(owed);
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
                && let Some(owed) = self.answers.front_mut()
                && (owed.has_begun || writer.unsent_bytes() < unsent_max)
            {
                owed.has_begun = true;
                let Poll::Ready(answer) = owed.answer.poll_unpin(context) else { break };
                self.request_bytes -= owed.request_bytes;
                self.kept_bytes -= owed.kept_bytes();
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
                self.unread.take_if(|(_, milestone)| self.sent_bytes >= *milestone);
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
            self.unread = None;
            if flushed.is_err() {
                (self.writer, self.request_bytes, self.kept_bytes) = (None, 0, 0);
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
            return self.poll_held_up(context).map(Err);
        }
        self.held_up = None;
        self.answers.shrink_to(IDLE_QUEUE_REQUESTS);
        Poll::Ready(Ok(()))
    }

    /// Ready once requests have kept scarce memory for too long behind the first answer, whose wait may
    /// be of the client's choosing. A write's wait for its acks is not, so that never counts.
    fn poll_held_up(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let first_bytes = self.answers.front().map_or(0, Owed::kept_bytes);
        if first_bytes == 0 || self.kept_bytes - first_bytes + self.ahead_bytes <= net::FREE_BYTES {
            self.held_up = None;
            return Poll::Pending;
        }
        // With TLS a whole record must be taken in, so only this bounds what thousands can send ahead.
        if self.ahead_bytes > net::FREE_BYTES && self.limits.requests.is_spent_twice() {
            return Poll::Ready(Fault::HeldUp);
        }
        let is_late =
            |owed: &&Owed| owed.kept_since.is_some_and(|since| since.elapsed() >= TURN_PATIENCE);
        loop {
            let check = self.held_up.get_or_insert_with(|| net::sleep(net::PATIENCE));
            ready!(check.poll_unpin(context));
            let started = self.answers.iter().skip(1).filter(is_late).map(Owed::kept_bytes);
            let ahead = self.answers.back().filter(is_late).map(|_| self.ahead_bytes);
            if self.limits.requests.is_spent()
                && started.chain(ahead).sum::<usize>() > net::FREE_BYTES
            {
                return Poll::Ready(Fault::HeldUp);
            }
            self.held_up = None;
        }
    }

    /// Ready once the client has left a response unread for too long.
    fn poll_unread(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let Limits { requests, responses, .. } = self.limits;
        // What it has sent ahead is already in memory, and thousands like it could not be waited for.
        if requests.is_spent_twice() && !self.answers.is_empty() {
            return Poll::Ready(Fault::NotReading);
        }
        loop {
            let milestone = self.sent_bytes + READ_BYTES_MIN;
            let (check, _) =
                self.unread.get_or_insert_with(|| (net::sleep(UNREAD_PATIENCE), milestone));
            ready!(check.poll_unpin(context));
            if responses.is_spent() || (requests.is_spent() && !self.answers.is_empty()) {
                return Poll::Ready(Fault::NotReading);
            }
            self.unread = None;
        }
    }
}
