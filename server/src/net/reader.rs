//! Cuts a socket's bytes into frames.
//!
//! A frame is read in two steps, first its size and then its body, so that the caller can reserve
//! memory in between. Every frame has an allocation of its own, so keeping one pins no other, and a
//! connection between frames holds no buffer. The bulk of a large frame is read straight into
//! place, unless it is encrypted.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;
use std::{io, mem};

use bytes::{Buf, Bytes, BytesMut};
use rustls::pki_types::CertificateDer;

use super::{Leaving, Socket, SocketInfo, yield_to_reactor};

const SCRATCH_BYTES: usize = 64 << 10;
/// The start of a frame that [`FrameReader::peek`] shows: enough for a request's API key.
const PEEK_BYTES: usize = 2;
/// A frame's buffer starts at no more than this, and then is at most this many times what has
/// arrived, whatever size the frame claims.
const FIRST_BUFFER_BYTES: usize = 2 << 20;
const BUFFER_GROWTH: usize = 64;
/// How much a reader takes in without waiting, before it lets the shard's other tasks run.
const TIME_SLICE_BYTES: usize = 256 << 10;
/// What handling a frame counts for in a time slice, beside its bytes.
const FRAME_COST_BYTES: usize = 2 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]);
}

/// It comes inside an error of the kind `InvalidData`.
#[derive(Debug, thiserror::Error)]
#[error("a frame of {size} bytes is over the limit of {max_bytes}")]
pub(crate) struct FrameTooLarge {
    size: usize,
    max_bytes: usize,
}

pub(crate) struct FrameReader {
    socket: Socket,
    /// What has been read and is in no frame yet.
    ahead: BytesMut,
    read_ahead_bytes: usize,
    /// The part of a frame's body that has arrived, and how much of it is missing.
    body: Vec<u8>,
    missing_bytes: usize,
    slice_bytes: usize,
    read_at: Instant,
}

impl FrameReader {
    pub(super) fn new(socket: Socket) -> io::Result<Self> {
        let mut reader = Self {
            socket,
            ahead: BytesMut::new(),
            read_ahead_bytes: SCRATCH_BYTES,
            body: Vec::new(),
            missing_bytes: 0,
            slice_bytes: 0,
            read_at: Instant::now(),
        };
        reader.absorb(&[])?;
        Ok(reader)
    }

    /// From now on it takes at most this much from the socket beyond the frame that it was asked for.
    pub(crate) fn limit_read_ahead(&mut self, bytes: usize) {
        self.read_ahead_bytes = bytes;
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.socket.borrow().has_tls()
    }

    /// Puts both halves within TLS, before either is used. Gives the peer's certificate, if any.
    pub(crate) async fn handshake(
        &mut self,
        session: rustls::Connection,
    ) -> io::Result<Option<CertificateDer<'static>>> {
        self.socket.borrow_mut().begin_tls(session);
        let shown = poll_fn(|context| self.socket.borrow_mut().poll_handshake(context)).await?;
        // The first frames may have come with the handshake's end.
        self.absorb(&[])?;
        Ok(shown)
    }

    /// The next frame without its size, or `None` if the peer closed between frames. Cancel-safe.
    pub(crate) async fn next(&mut self, max_bytes: usize) -> io::Result<Option<Bytes>> {
        if self.is_between_frames() && self.peek(max_bytes).await?.is_none() {
            return Ok(None);
        }
        self.body().await.map(Some)
    }

    /// [`Self::next`], which calls `on_progress` whenever it has read more and must wait again.
    pub(crate) async fn next_with_progress(
        &mut self,
        max_bytes: usize,
        on_progress: impl Fn(),
    ) -> io::Result<Option<Bytes>> {
        let socket = self.socket.clone();
        let mut seen_bytes = socket.borrow().received_bytes;
        let mut next = pin!(self.next(max_bytes));
        poll_fn(|context| {
            let poll = next.as_mut().poll(context);
            let received_bytes = socket.borrow().received_bytes;
            if poll.is_pending() && mem::replace(&mut seen_bytes, received_bytes) != received_bytes
            {
                on_progress();
            }
            poll
        })
        .await
    }

    /// The next frame's size and at least its first two bytes, or `None` if the peer closed between
    /// frames. Cancel-safe.
    pub(crate) async fn peek(&mut self, max_bytes: usize) -> io::Result<Option<(usize, &[u8])>> {
        self.slice_bytes += FRAME_COST_BYTES;
        self.yield_if_due().await;
        loop {
            if let Some(size) = self.next_size(max_bytes)?
                && self.ahead.len() >= 4 + size.min(PEEK_BYTES)
            {
                return Ok(Some((size, &self.ahead[4..self.ahead.len().min(4 + size)])));
            }
            if self.receive().await? == 0 {
                let cut_short = io::ErrorKind::UnexpectedEof.into();
                return if self.ahead.is_empty() { Ok(None) } else { Err(cut_short) };
            }
        }
    }

    /// The frame that [`Self::peek`] has shown. Cancel-safe.
    pub(crate) async fn body(&mut self) -> io::Result<Bytes> {
        if self.is_between_frames() {
            let size = self.ahead.get_u32() as usize;
            if size == self.ahead.len() && self.ahead.capacity() <= 2 * size {
                return Ok(mem::take(&mut self.ahead).freeze());
            }
            let arrived = size.min(self.ahead.len());
            self.missing_bytes = size - arrived;
            self.body.reserve_exact(size.min(FIRST_BUFFER_BYTES));
            self.body.extend_from_slice(&self.ahead[..arrived]);
            self.ahead.advance(arrived);
            if self.ahead.is_empty() {
                self.ahead = BytesMut::new();
            }
        }
        while self.missing_bytes > 0 {
            self.yield_if_due().await;
            if self.receive().await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(mem::take(&mut self.body).into())
    }

    /// Whether it holds nothing that it has read.
    pub(crate) fn is_empty(&self) -> bool {
        self.ahead.is_empty() && self.is_between_frames()
    }

    /// When the last read from the socket began.
    pub(crate) fn read_at(&self) -> Instant {
        self.read_at
    }

    pub(crate) fn socket_info(&self) -> SocketInfo {
        SocketInfo::of(&self.socket)
    }

    /// Another handle to the connection, by which it may move to another shard.
    pub(crate) fn share_socket(&self) -> io::Result<Leaving> {
        Leaving::new(&self.socket)
    }

    fn is_between_frames(&self) -> bool {
        self.missing_bytes == 0 && self.body.is_empty()
    }

    fn next_size(&self, max_bytes: usize) -> io::Result<Option<usize>> {
        // A TLS record's header reads as a size of 352 MiB, and a ClientHello's header follows it.
        if let [0x16, 0x03, _, _, _, 0x01, 0x00, ..] = self.ahead[..] {
            let cause = "the other end began a TLS handshake, and this port has no TLS";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        match self.ahead.first_chunk().map(|&size| u32::from_be_bytes(size) as usize) {
            Some(size) if size > max_bytes => {
                Err(io::Error::new(io::ErrorKind::InvalidData, FrameTooLarge { size, max_bytes }))
            }
            size => Ok(size),
        }
    }

    async fn yield_if_due(&mut self) {
        if self.slice_bytes >= TIME_SLICE_BYTES {
            self.slice_bytes = 0;
            yield_to_reactor().await;
        }
    }

    async fn receive(&mut self) -> io::Result<usize> {
        poll_fn(|context| {
            let poll = self.poll_receive(context);
            self.slice_bytes = match poll {
                Poll::Ready(Ok(received)) => self.slice_bytes + received,
                _ => 0,
            };
            poll
        })
        .await
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let missing_bytes = self.missing_bytes;
        if self.body.capacity() - self.body.len() < missing_bytes.min(2 * SCRATCH_BYTES) {
            self.body.reserve_exact(missing_bytes.min(self.body.len() * BUFFER_GROWTH));
        }
        if missing_bytes > 0 && !self.has_tls() {
            let room = missing_bytes.min(self.body.capacity() - self.body.len());
            let received =
                ready!(self.socket.borrow_mut().poll_append(context, &mut self.body, room))?;
            self.missing_bytes -= received;
            return Poll::Ready(Ok(received));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut scratch[..missing_bytes.clamp(self.read_ahead_bytes, SCRATCH_BYTES)];
            let began_at = Instant::now();
            let received = ready!(self.socket.borrow_mut().poll_read(context, scratch))?;
            self.read_at = began_at;
            self.absorb(&scratch[..received])?;
            Poll::Ready(Ok(received))
        })
    }

    /// Takes bytes as they are on the wire: first into the frame that is being read, then ahead.
    fn absorb(&mut self, wire_bytes: &[u8]) -> io::Result<()> {
        self.socket.borrow_mut().decrypt(wire_bytes, |bytes| {
            let (own, later) = bytes.split_at(bytes.len().min(self.missing_bytes));
            self.missing_bytes -= own.len();
            self.body.extend_from_slice(own);
            self.ahead.extend_from_slice(later);
        })
    }
}
