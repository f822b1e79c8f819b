//! Queues bytes for a socket and sends them with few system calls.
//!
//! Small chunks are copied together, which is cheaper than the kernel's work for each entry of a
//! vectored write. Large ones are sent from where they lie. The caller bounds the queue.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};

use super::Socket;

const COPY_BELOW_BYTES: usize = 2 << 10;
const CHUNKS_PER_WRITE: usize = 128;
/// The buffer for copies is kept between flushes unless more than this went through it.
const IDLE_BUFFER_BYTES: usize = 2 << 10;
const IDLE_QUEUE_CHUNKS: usize = 16;

/// The sending half of a connection. It takes raw bytes: the caller writes each frame's size.
pub(crate) struct FrameWriter {
    socket: Socket,
    chunks: VecDeque<Bytes>,
    /// The small chunks that follow `chunks`.
    tail: BytesMut,
    copied_bytes: usize,
    unsent_bytes: usize,
}

impl FrameWriter {
    pub(super) fn new(socket: Socket) -> Self {
        let (chunks, tail) = Default::default();
        Self { socket, chunks, tail, copied_bytes: 0, unsent_bytes: 0 }
    }

    /// Queues `chunk`. Nothing is sent before a flush.
    pub(crate) fn push(&mut self, chunk: Bytes) {
        if chunk.len() < COPY_BELOW_BYTES {
            return self.push_copy(&chunk);
        }
        self.seal_tail();
        self.unsent_bytes += chunk.len();
        self.chunks.push_back(chunk);
    }

    pub(crate) fn push_copy(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        self.copied_bytes += bytes.len();
        self.unsent_bytes += bytes.len();
    }

    /// What is queued and not yet with the kernel.
    pub(crate) fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    /// Hands everything that is queued to the kernel. Cancel-safe.
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// [`Self::flush`], for a caller that goes on queueing meanwhile.
    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unsent_bytes > 0 {
            match ready!(self.poll_send(context))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.advance(sent),
            }
        }
        self.chunks.shrink_to(IDLE_QUEUE_CHUNKS);
        if std::mem::take(&mut self.copied_bytes) > IDLE_BUFFER_BYTES {
            self.tail = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut socket = self.socket.borrow_mut();
        if self.chunks.is_empty() {
            return socket.poll_write(context, &[IoSlice::new(&self.tail)]);
        }
        let mut slices = [IoSlice::new(&[]); CHUNKS_PER_WRITE];
        let queued = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
        for (slice, bytes) in slices.iter_mut().zip(queued) {
            *slice = IoSlice::new(bytes);
        }
        let used = CHUNKS_PER_WRITE.min(self.chunks.len() + 1);
        socket.poll_write(context, &slices[..used])
    }

    fn advance(&mut self, mut sent: usize) {
        self.unsent_bytes -= sent;
        while let Some(chunk) = self.chunks.front_mut() {
            if sent < chunk.len() {
                return chunk.advance(sent);
            }
            sent -= chunk.len();
            self.chunks.pop_front();
        }
        if sent == self.tail.len() {
            self.tail.clear();
        } else {
            self.tail.advance(sent);
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(self.tail.split().freeze());
        }
    }
}
