//! One client's socket: requests come in, and their answers leave in the same order.
//!
//! Each request is started as it is read, before the next one, which is what keeps appends in order
//! while many are in flight. Starting gives an [`Answer`], and only the oldest answer is polled, so
//! a connection builds one response at a time. All of it is one task with one standing timer.

mod outbox;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::SetOnce;

use self::outbox::Outbox;
use super::wire::Response;
use super::{Fault, call};
use crate::admission::memory::Pool;
use crate::net::{self, Connection, FrameReader, FrameWriter, Leaving};

/// Reading pauses while this many requests are unanswered,
pub(super) const MAX_IN_FLIGHT_REQUESTS: usize = 1024;
/// or while they add up to this much.
pub(super) const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
/// Answering pauses while the client leaves this much unread.
pub(super) const MAX_UNSENT_BYTES: usize = 1 << 20;
/// While others wait for the memory of its responses, a client has this long
pub(super) const UNREAD_PATIENCE: Duration = net::PATIENCE;
/// to read them all, or this much.
pub(super) const READ_BYTES_MIN: usize = 64 << 10;
/// The idle limit once the client has stopped sending, when it has most likely gone.
const HUNG_UP_IDLE: Duration = Duration::from_secs(30);

/// The rest of a started request's work. It gives `None` if the request takes no response.
pub(super) type Answer = LocalBoxFuture<'static, Result<Option<Response>, Fault>>;

pub(super) struct Limits {
    /// It may change from one request to the next.
    pub(super) request_bytes: Rc<Cell<usize>>,
    pub(super) idle: Duration,
    /// While this is set, it takes the place of a longer `idle` whenever the client is owed nothing.
    pub(super) silence: Rc<Cell<Option<Duration>>>,
    /// No request is started before this. It is cleared once it has passed.
    pub(super) muted_until: Rc<Cell<Option<Instant>>>,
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
) -> Result<Option<Connection>, Fault> {
    reader.charge_to(&limits.requests);
    let outbox = RefCell::new(Outbox::new(writer, &limits));
    let is_paused = Cell::new(false);
    let active_at = Cell::new(Instant::now());
    let mut intake = pin!(async {
        let mut unmuted_at = None;
        loop {
            // This needs no waker: the loop below polls again as soon as it has made room.
            poll_fn(|_| {
                is_paused.set(outbox.borrow().is_full());
                if is_paused.get() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            unmuted_at = wait_out(&limits.muted_until, &mut reader).await.or(unmuted_at);
            let Some(frame) = reader.next(limits.request_bytes.get()).await? else {
                return Ok(None);
            };
            // An answer may have muted it since. A large request goes on, or its memory would wait too.
            if frame.len() <= net::FREE_BYTES {
                unmuted_at = wait_out(&limits.muted_until, &mut reader).await.or(unmuted_at);
            }
            let arrived_at = reader.arrived_at().max(unmuted_at.unwrap_or(reader.arrived_at()));
            active_at.set(arrived_at);
            let (request_bytes, is_kept) = (frame.len(), call::is_kept(&frame));
            let answer = start(frame, arrived_at).await?;
            outbox.borrow_mut().push(request_bytes, is_kept, answer);
            outbox.borrow_mut().ahead_bytes = reader.held_bytes();
            if reader.is_empty()
                && limits.muted_until.get().is_none()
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
                let leaving = end?.filter(|_| outbox.writer.is_some());
                return Poll::Ready(Ok(leaving.map(Leaving::depart)));
            }
            if !is_paused.get() || outbox.is_full() {
                break;
            }
        }
        let is_awaited =
            || outbox.borrow().answers.is_empty() && limits.muted_until.get().is_none();
        let silence = limits.silence.get().filter(|_| is_awaited());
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

/// Says when the wait ended, if there was one.
async fn wait_out(
    muted_until: &Cell<Option<Instant>>,
    reader: &mut FrameReader,
) -> Option<Instant> {
    loop {
        let until = muted_until.get()?;
        reader.rest();
        net::sleep_until(until).await;
        if muted_until.get() == Some(until) {
            return muted_until.take();
        }
    }
}
