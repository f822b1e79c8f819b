//! One client's socket: requests come in, and their answers leave in the same order.
//!
//! A Produce is started as soon as it is read, before the next request, which keeps appends in order
//! while many are in flight. Any other request waits until the earlier ones are answered, as in
//! Kafka. Starting gives an [`Answer`], and only the oldest answer is polled. All of this is one task.

mod flow;
mod outbox;
mod receive;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;

pub(super) use self::flow::FlowControl;
use self::outbox::Outbox;
use super::Fault;
use super::wire::Response;
use crate::admission::memory::{Reservation, SMALL_BYTES};
use crate::net::{self, Connection, FrameReader, FrameWriter, Leaving};

/// Reading pauses while this many Produce requests are unanswered.
pub(super) const MAX_IN_FLIGHT_REQUESTS: usize = 1024;
/// The idle limit once the client has stopped sending, when it has most likely gone.
const HUNG_UP_IDLE: Duration = Duration::from_secs(30);

/// The rest of a started request's work. It gives `None` if the request takes no response.
pub(super) type Answer = LocalBoxFuture<'static, Result<Option<Response>, Fault>>;

/// A request as it was read.
pub(super) struct Frame {
    pub(super) bytes: Bytes,
    /// `None` if the frame is within the connection's allowance.
    pub(super) memory: Option<Reservation>,
    pub(super) arrived_at: Instant,
}

/// Serves a connection to its end, or until `may_leave` says so between two requests. Then it gives
/// the socket back, with nothing read from it that is not answered.
///
/// When the input ends, well or badly, `hung_up` is set and earlier requests are still answered.
/// When the output fails, what the client had sent is still read and started.
pub(super) async fn serve(
    mut reader: FrameReader,
    writer: FrameWriter,
    flow: &FlowControl,
    mut may_leave: impl FnMut() -> bool,
    mut start: impl AsyncFnMut(Frame) -> Result<Answer, Fault>,
) -> Result<Option<Connection>, Fault> {
    let outbox = RefCell::new(Outbox::new(writer, flow));
    let last_request_at = Cell::new(Instant::now());
    let mut intake = pin!(async {
        let mut unmuted_at = None;
        while let Some((size, first_bytes)) = reader.peek(flow.request_bytes.get()).await? {
            let is_produce = first_bytes.starts_with(&ProduceRequest::KEY.to_be_bytes());
            let (arrived_bytes, read_at) = (first_bytes.len(), reader.read_at());
            let in_flight_max = if is_produce { MAX_IN_FLIGHT_REQUESTS } else { 1 };
            flow.until(|in_flight| in_flight < in_flight_max).await;
            unmuted_at = flow.until_unmuted().await.or(unmuted_at);

            let (bytes, memory) = if size <= SMALL_BYTES {
                (reader.body().await?, None)
            } else {
                let spare = flow.until_alone_or_spare(&flow.memory.frames, size).await;
                // Boxed, or every connection would carry room for this state.
                let read = receive::reserve_and_read(
                    &mut reader,
                    size,
                    arrived_bytes,
                    spare,
                    &flow.memory,
                );
                Box::pin(read).await.map(|(bytes, memory)| (bytes, Some(memory)))?
            };
            let arrived_at = read_at.max(unmuted_at.unwrap_or(read_at));
            last_request_at.set(arrived_at);
            let answer = start(Frame { bytes, memory, arrived_at }).await?;
            outbox.borrow_mut().push(answer);
            if reader.is_empty()
                && flow.muted_until.get().is_none()
                && may_leave()
                && let Ok(socket) = reader.share_socket()
            {
                return Ok(Some(socket));
            }
        }
        Ok(None)
    });
    let mut input_end: Option<Result<_, Fault>> = None;
    let (mut idle, mut idle_check) = (flow.idle, net::sleep(flow.idle));

    poll_fn(|context| {
        loop {
            if input_end.is_none()
                && let Poll::Ready(end) = intake.poll_unpin(context)
            {
                if !matches!(end, Ok(Some(_))) {
                    flow.hung_up.set(()).expect("the input ends once");
                }
                input_end = Some(end);
            }
            let (mut outbox, in_flight) = (outbox.borrow_mut(), flow.in_flight.get());
            if outbox.poll_drain(context)?.is_ready()
                && let Some(end) = input_end.take()
            {
                // Without a writer, the answers were dropped and not awaited: no shard may overtake them.
                let leaving = end?.filter(|_| outbox.has_writer());
                return Poll::Ready(Ok(leaving.map(Leaving::depart)));
            }
            if !flow.is_paused.get() || flow.in_flight.get() == in_flight {
                break;
            }
        }
        let is_awaited = || flow.in_flight.get() == 0 && flow.muted_until.get().is_none();
        let silence = flow.silence.get().filter(|_| is_awaited());
        let shorter = silence.or(flow.hung_up.initialized().then_some(HUNG_UP_IDLE));
        let last_idle =
            std::mem::replace(&mut idle, flow.idle.min(shorter.unwrap_or(Duration::MAX)));
        if idle < last_idle {
            idle_check = net::sleep(idle);
        }
        loop {
            ready!(idle_check.poll_unpin(context));
            let active_at =
                last_request_at.get().max(flow.answered_at.get().unwrap_or(last_request_at.get()));
            let Some(left) = idle.checked_sub(active_at.elapsed()) else {
                return Poll::Ready(Err(Fault::Idle));
            };
            idle_check = net::sleep(left);
        }
    })
    .await
}
