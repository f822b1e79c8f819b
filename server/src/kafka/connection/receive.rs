//! Reads a request's body into memory that is reserved first.
//!
//! A client may stop sending at any byte, so an unfinished request gets only spare memory. When
//! there is none, the request gathers in its socket. Once all of it is there it cannot stall, and
//! may take from the other half of the pool.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use crate::admission::memory::{Reservation, STALL_TIMEOUT, ShardMemory, StallTimer};
use crate::kafka::Fault;
use crate::net::{self, FrameReader, SocketInfo};

/// How much of a request may gather in its socket. Clients keep to 1 MiB by default.
const GATHER_MAX_BYTES: usize = 2 << 20;
/// What any socket can hold, even one whose buffer may not grow.
const GATHER_MIN_BYTES: usize = 16 << 10;
/// With TLS, up to one record has left the socket and is not decrypted yet.
const TLS_RECORD_BYTES: usize = 17 << 10;
const FIRST_CHECK: Duration = Duration::from_millis(1);

/// The frame of `size` bytes that the reader has peeked at, of which it has read `arrived_bytes`.
pub(super) async fn reserve_and_read(
    reader: &mut FrameReader,
    size: usize,
    arrived_bytes: usize,
    spare: Option<Reservation>,
    memory: &ShardMemory,
) -> Result<(Bytes, Reservation), Fault> {
    let socket = reader.socket_info();
    let reservation = match spare.or_else(|| memory.frames.try_reserve_spare(size)) {
        Some(spare) => spare,
        None => {
            let taken_bytes = arrived_bytes + if reader.has_tls() { TLS_RECORD_BYTES } else { 0 };
            wait_for_memory(&socket, size, size.saturating_sub(taken_bytes), memory).await?
        }
    };
    let (mut body, mut stall) = (pin!(reader.body()), StallTimer::default());
    let frame = poll_fn(|context| match body.as_mut().poll(context) {
        Poll::Ready(frame) => Poll::Ready(Ok(frame?)),
        Poll::Pending => stall
            .poll(context, socket.received_bytes(), || memory.has_waiters())
            .map(|()| Err(Fault::SlowRequest)),
    });
    Ok((frame.await?, reservation))
}

async fn wait_for_memory(
    socket: &SocketInfo,
    size: usize,
    missing_bytes: usize,
    memory: &ShardMemory,
) -> Result<Reservation, Fault> {
    let wanted_bytes = missing_bytes.min(GATHER_MAX_BYTES);
    let has_room = socket.unread_bytes() >= wanted_bytes || socket.make_room_for(wanted_bytes);
    let expected_bytes = if has_room { wanted_bytes } else { wanted_bytes.min(GATHER_MIN_BYTES) };
    let mut spare = Box::pin(memory.frames.reserve_spare(size));
    let (mut stall, mut pause) = (StallTimer::default(), FIRST_CHECK);
    // The kernel wakes nobody for bytes that stay unread, so this looks at intervals.
    while let unread_bytes = socket.unread_bytes()
        && unread_bytes < missing_bytes
    {
        let end = poll_fn(|context| match spare.as_mut().poll(context) {
            Poll::Pending if unread_bytes < expected_bytes => stall
                .poll(context, unread_bytes, || memory.has_waiters())
                .map(|()| Err(Fault::SlowRequest)),
            poll => poll.map(Ok),
        });
        if let Some(end) = net::timeout(pause, end).await {
            return end;
        }
        pause = (2 * pause).min(STALL_TIMEOUT / 4);
    }
    drop(spare);
    Ok(memory.frames.reserve(size).await)
}
