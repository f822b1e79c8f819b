//! One client's socket: requests come in, and their answers leave in the same order.
//!
//! Each request is started as it is read, before the next one, which is what keeps appends in order
//! while many are in flight. Starting gives an [`Answer`], and only the oldest answer is polled, so
//! a connection builds one response at a time. All of it is one task with one standing timer.

#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::TcpStream;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::SetOnce;

use super::Fault;
use super::wire::{Response, WhenSent};
use crate::memory::Pool;
use crate::net::{self, FrameReader, FrameWriter, Sleep};

/// Reading pauses while this many requests are unanswered,
pub(super) const MAX_IN_FLIGHT_REQUESTS: usize = 1024;
/// or while they add up to this much.
pub(super) const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
/// Answering pauses while the client leaves this much unread.
pub(super) const MAX_UNSENT_BYTES: usize = 1 << 20;
/// The idle limit once the client has stopped sending, when it has most likely gone.
const HUNG_UP_IDLE: Duration = Duration::from_secs(30);
/// How long a client may read nothing of a response, while others wait for its memory.
const UNREAD_PATIENCE: Duration = Duration::from_secs(2);
const IDLE_QUEUE_REQUESTS: usize = 16;

/// The rest of a started request's work. It gives `None` if the request takes no response.
pub(super) type Answer = LocalBoxFuture<'static, Result<Option<Response>, Fault>>;

pub(super) struct Limits {
    /// It may change from one request to the next.
    pub(super) request_bytes: Rc<Cell<usize>>,
    pub(super) idle: Duration,
    /// While this is set, it takes the place of a longer `idle` whenever the client is owed nothing.
    pub(super) silence: Rc<Cell<Option<Duration>>>,
    pub(super) requests: Pool,
    pub(super) responses: Pool,
}

/// Serves a connection to its end, or until `may_leave` says so between two requests. Then it gives
/// the socket back, with nothing read from it that is not answered.
///
/// When the input ends, well or badly, `hung_up` is set and earlier requests are still answered.
/// When the output fails, what the client had sent is still read and started.
pub(super) async fn serve(
    mut reader: FrameReader,
    writer: FrameWriter,
    limits: Limits,
    hung_up: &SetOnce<()>,
    mut may_leave: impl FnMut() -> bool,
    mut start: impl AsyncFnMut(Bytes, Instant) -> Result<Answer, Fault>,
) -> Result<Option<TcpStream>, Fault> {
    reader.charge_to(&limits.requests);
    let outbox = RefCell::new(Outbox::new(writer, &limits));
    let is_paused = Cell::new(false);
    let active_at = Cell::new(Instant::now());
    let mut intake = pin!(async {
        loop {
            // This needs no waker: the loop below polls again as soon as it has made room.
            poll_fn(|_| {
                is_paused.set(outbox.borrow().is_full());
                if is_paused.get() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            let Some(frame) = reader.next(limits.request_bytes.get()).await? else {
                return Ok(None);
            };
            active_at.set(reader.arrived_at());
            let request_bytes = frame.len();
            let answer = start(frame, reader.arrived_at()).await?;
            outbox.borrow_mut().push(request_bytes, answer);
            if reader.is_empty()
                && may_leave()
                && let Ok(socket) = reader.share_socket()
            {
                return Ok(Some(socket));
            }
        }
    });
    let mut input_end: Option<Result<_, Fault>> = None;
    let (mut idle, mut idle_check) = (limits.idle, net::sleep(limits.idle));

    poll_fn(|context| {
        loop {
            if input_end.is_none()
                && let Poll::Ready(end) = intake.poll_unpin(context)
            {
                if !matches!(end, Ok(Some(_))) {
                    hung_up.set(()).expect("the input ends once");
                }
                input_end = Some(end);
            }
            let mut outbox = outbox.borrow_mut();

            if outbox.poll_drain(context, &active_at)?.is_ready()
                && let Some(end) = input_end.take()
            {
                // Without a writer, the answers were dropped and not awaited: no core may overtake them.
                return Poll::Ready(end.map(|socket| socket.filter(|_| outbox.writer.is_some())));
            }
            if !is_paused.get() || outbox.is_full() {
                break;
            }
        }
        let silence = limits.silence.get().filter(|_| outbox.borrow().answers.is_empty());
        let shorter = silence.or(hung_up.initialized().then_some(HUNG_UP_IDLE));
        let last_idle =
            std::mem::replace(&mut idle, limits.idle.min(shorter.unwrap_or(Duration::MAX)));
        if idle < last_idle {
            idle_check = net::sleep(idle);
        }
        loop {
            ready!(idle_check.poll_unpin(context));
            let Some(left) = idle.checked_sub(active_at.get().elapsed()) else {
                return Poll::Ready(Err(Fault::Idle));
            };
            idle_check = net::sleep(left);
        }
    })
    .await
}

/// The answers that a client is owed.
struct Outbox<'a> {
    limits: &'a Limits,
    /// `None` once a write has failed.
    writer: Option<FrameWriter>,
    /// Oldest first, each with the size of its request.
    answers: VecDeque<(usize, Answer)>,
    request_bytes: usize,
    /// Of the responses that the writer still holds, each with where it ends in the stream.
    when_sent: VecDeque<(usize, WhenSent)>,
    sent_bytes: usize,
    /// Runs while the socket takes nothing.
    unread: Option<Sleep>,
    /// Why an answer failed. It ends the connection once the earlier ones are sent.
    fault: Option<Fault>,
}

impl<'a> Outbox<'a> {
    fn new(writer: FrameWriter, limits: &'a Limits) -> Self {
        Self {
            limits,
            writer: Some(writer),
            answers: VecDeque::new(),
            request_bytes: 0,
            when_sent: VecDeque::new(),
            sent_bytes: 0,
            unread: None,
            fault: None,
        }
    }

    fn is_full(&self) -> bool {
        self.answers.len() >= MAX_IN_FLIGHT_REQUESTS
            || self.request_bytes >= MAX_IN_FLIGHT_BYTES
            || self.fault.is_some()
            || (!self.answers.is_empty() && self.limits.requests.is_spent())
    }

    fn push(&mut self, request_bytes: usize, answer: Answer) {
        if self.writer.is_some() {
            self.request_bytes += request_bytes;
            self.answers.push_back((request_bytes, answer));
        }
    }

    /// Sends every answer that is ready, together. Ready when nothing more is owed.
    fn poll_drain(
        &mut self,
        context: &mut Context<'_>,
        active_at: &Cell<Instant>,
    ) -> Poll<Result<(), Fault>> {
        while let Some(writer) = &mut self.writer {
            while self.fault.is_none()
                && writer.unsent_bytes() < MAX_UNSENT_BYTES
                && let Some((request_bytes, answer)) = self.answers.front_mut()
                && let Poll::Ready(answer) = answer.poll_unpin(context)
            {
                self.request_bytes -= *request_bytes;
                self.answers.pop_front();
                let queued = answer.transpose().map(|response| {
                    let mut response = response?;
                    let (when_sent, fault) =
                        (response.when_sent.take(), response.then_close.take());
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
            let Poll::Ready(flushed) = flushed else { return self.poll_unread(context).map(Err) };
            if flushed.is_err() {
                (self.writer, self.request_bytes) = (None, 0);
                self.answers.clear();
                self.when_sent.clear();
            } else if unsent_bytes < MAX_UNSENT_BYTES {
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
        loop {
            ready!(
                self.unread.get_or_insert_with(|| net::sleep(UNREAD_PATIENCE)).poll_unpin(context)
            );
            if self.limits.responses.is_spent() && !self.when_sent.is_empty() {
                return Poll::Ready(Fault::NotReading);
            }
            self.unread = None;
        }
    }
}
