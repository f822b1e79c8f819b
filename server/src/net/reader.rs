//! Cuts a socket's bytes into frames.
//!
//! Every frame has an allocation of exactly its size, so keeping one pins no other, and a connection
//! between frames holds no buffer. Small frames arrive many to a read, through one buffer for the
//! whole core. The bulk of a large frame is read straight into place, unless it is encrypted.
//!
//! A reader charges a pool for what it holds. While that is spent, a large frame waits in the socket.
//! What gathers there meanwhile shows whether its sender has stalled, at no cost in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{io, mem, slice};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;

use super::{Leaving, Socket, Stream, timeout, yield_to_reactor};
use crate::memory::{Charge, Pool};

const SCRATCH_BYTES: usize = 64 << 10;
/// A frame up to this size is read whatever the pool says, so small requests are never shut out.
pub(crate) const FREE_BYTES: usize = 4 << 10;
/// While others wait for memory, a frame that holds some must grow by a scratch buffer this often.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
/// By then, one that waits must have this much in its socket, which even a small buffer can take.
const WAITING_BYTES_MIN: usize = 16 << 10;
const FIRST_LOOK: Duration = Duration::from_millis(1);
/// A read that may bring new frames, while the pool is spent.
const SHORT_READ_BYTES: usize = 256;
/// What a whole frame takes up beside its bytes.
const FRAME_OVERHEAD_BYTES: usize = 96;
/// A frame's buffer is at most this many times what has arrived of it, whatever size it claims.
const GROWTH: usize = 128;
/// How much a reader takes in without waiting, before it lets the rest of the core run.
const TURN_BYTES: usize = 256 << 10;
/// What handling a frame counts for in a turn, beside its bytes.
const FRAME_COST_BYTES: usize = 2 << 10;
const IDLE_QUEUE_FRAMES: usize = 16;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]);
}

/// The limit that a frame passed. It comes inside an error of the kind `InvalidData`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Overrun {
    #[error("a frame of {size} bytes is over the limit of {max_bytes}")]
    Size { size: usize, max_bytes: usize },
    #[error("a request is arriving too slowly, while others wait for its memory")]
    Time,
}

impl From<Overrun> for io::Error {
    fn from(overrun: Overrun) -> Self {
        Self::new(io::ErrorKind::InvalidData, overrun)
    }
}

/// The receiving half of a connection.
pub(crate) struct FrameReader {
    socket: Socket,
    frames: Frames,
    charge: Charge,
    /// The next frame is likely to be large too, and so is worth reading into place.
    was_large: bool,
    /// It is left unread for long spells, so it takes in little ahead.
    is_sparing: bool,
    /// The admitted frame depends on its sender for the rest.
    is_promised: bool,
    /// When the admitted frame is next checked, and how much of it must have arrived by then.
    milestone: (Instant, usize),
    turn_bytes: usize,
    arrived_at: Instant,
}

impl FrameReader {
    pub(super) fn new(socket: Socket) -> io::Result<Self> {
        let (charge, now) = (Pool::unlimited().charge(0), Instant::now());
        let mut frames = Frames::default();
        frames.absorb_records(&mut socket.borrow_mut(), &[], now)?;
        Ok(Self {
            socket,
            frames,
            charge,
            was_large: false,
            is_sparing: false,
            is_promised: false,
            milestone: (now, 0),
            turn_bytes: 0,
            arrived_at: now,
        })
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
        self.frames.absorb_records(&mut self.socket.borrow_mut(), &[], Instant::now())?;
        Ok(shown)
    }

    pub(crate) fn charge_to(&mut self, pool: &Pool) {
        self.charge = pool.charge(0);
    }

    /// The next frame without its size, or `None` if the peer closed between frames. Cancel-safe.
    pub(crate) async fn next(&mut self, max_bytes: usize) -> io::Result<Option<Bytes>> {
        loop {
            if self.turn_bytes >= TURN_BYTES {
                self.turn_bytes = 0;
                yield_to_reactor().await;
            }
            let popped = self.frames.pop(max_bytes)?;
            self.settle_charge();
            if let Some((arrived_at, frame)) = popped {
                self.was_large = frame.len() > SCRATCH_BYTES && !self.has_tls();
                self.arrived_at = arrived_at;
                self.turn_bytes += FRAME_COST_BYTES;
                return Ok(Some(frame));
            }
            if self.frames.needs_room(self.charge.pool()) {
                self.is_promised = !self.wait_for_room().await?;
                self.frames.admit();
                self.settle_charge();
                self.milestone = (Instant::now() + PATIENCE, SCRATCH_BYTES);
            }
            match self.receive().await? {
                0 if self.frames.prefix_bytes == 0 => return Ok(None),
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                received => self.turn_bytes += received,
            }
        }
    }

    /// Before a long spell without reading, in which the little that it holds must hold nobody up.
    pub(crate) fn rest(&mut self) {
        self.is_sparing = true;
        self.charge.set(0);
    }

    /// Whether it holds nothing that it has read.
    pub(crate) fn is_empty(&self) -> bool {
        self.frames.whole.is_empty() && self.frames.prefix_bytes == 0
    }

    /// Another handle to the connection, by which it may move to another core.
    pub(crate) fn share_socket(&self) -> io::Result<Leaving> {
        Leaving::new(&self.socket)
    }

    /// When the read began that brought the start of the last frame.
    pub(crate) fn arrived_at(&self) -> Instant {
        self.arrived_at
    }

    fn settle_charge(&mut self) {
        if self.frames.admitted && self.is_promised {
            self.charge.promise(self.frames.held_bytes());
        } else {
            self.charge.set(self.frames.held_bytes());
        }
    }

    /// Says whether all of the frame is known to be in the socket. Such a frame cannot stall, so it
    /// does not queue behind those that may have.
    async fn wait_for_room(&mut self) -> io::Result<bool> {
        // A frame that waits counts for nothing, or such frames could fill the pool for good.
        self.charge.set(0);
        let pool = self.charge.pool().clone();
        let (mut room, mut pause, mut waited) = (pin!(pool.room()), FIRST_LOOK, Duration::ZERO);
        while timeout(pause, &mut room).await.is_none() {
            let (missing, waiting) =
                (self.frames.missing_bytes(), self.socket.borrow().waiting_bytes()?);
            if waiting >= missing && pool.is_mostly_promised() {
                return Ok(true);
            }
            waited += pause;
            if waited >= PATIENCE && waiting < missing.min(WAITING_BYTES_MIN) {
                return Err(Overrun::Time.into());
            }
            pause = waited.min(PATIENCE / 4);
        }
        Ok(false)
    }

    async fn receive(&mut self) -> io::Result<usize> {
        while self.frames.admitted {
            let (check_at, least_bytes) = self.milestone;
            let patience = check_at.saturating_duration_since(Instant::now());
            if let Some(received) =
                timeout(patience, poll_fn(|context| self.poll_receive(context))).await
            {
                return received;
            }
            let arrived = self.frames.body.len();
            if arrived < least_bytes && self.charge.pool().is_spent() {
                return Err(Overrun::Time.into());
            }
            self.milestone = (Instant::now() + PATIENCE, arrived + SCRATCH_BYTES);
        }
        poll_fn(|context| self.poll_receive(context)).await
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut socket = self.socket.borrow_mut();
        let has_tls = socket.has_tls();
        let mut receive = |socket: &mut Stream, into: &mut [u8]| {
            let poll = socket.poll_read(context, into);
            if poll.is_pending() {
                self.turn_bytes = 0;
            }
            poll
        };
        let frames = &mut self.frames;
        let room = frames.room_bytes();
        if has_tls || room < SCRATCH_BYTES / 2 {
            let now = Instant::now();
            return SCRATCH.with_borrow_mut(|scratch| {
                let most_bytes = if self.is_sparing || self.charge.pool().is_spent() {
                    let rest = frames.missing_bytes();
                    rest.clamp(
                        SHORT_READ_BYTES,
                        if frames.admitted { SCRATCH_BYTES } else { FREE_BYTES },
                    )
                } else if self.was_large && !frames.admitted {
                    2 * FREE_BYTES
                } else {
                    SCRATCH_BYTES
                };
                let scratch = &mut scratch[..most_bytes];
                let received = ready!(receive(&mut socket, scratch))?;
                if has_tls {
                    frames.absorb_records(&mut socket, &scratch[..received], now)?;
                } else {
                    frames.absorb(&scratch[..received], now);
                }
                Poll::Ready(Ok(received))
            });
        }
        let spare = frames.body.spare_capacity_mut()[..room].as_mut_ptr().cast();
        // SAFETY: these `room` bytes belong to the vector. The socket only hands their address to
        // recv(2), so nothing reads them while they are uninitialised.
        let spare = unsafe { slice::from_raw_parts_mut(spare, room) };
        let received = ready!(receive(&mut socket, spare))?;
        // SAFETY: the kernel has written the first `received` of them.
        unsafe { frames.body.set_len(frames.body.len() + received) };
        frames.finish_if_whole();
        Poll::Ready(Ok(received))
    }
}

/// The whole frames of the last read, and the start of the next.
#[derive(Default)]
struct Frames {
    whole: VecDeque<(Instant, Bytes)>,
    whole_bytes: usize,
    began_at: Option<Instant>,
    prefix: [u8; 4],
    prefix_bytes: usize,
    body: Vec<u8>,
    /// Whether the pool has been charged for all of the unfinished frame.
    admitted: bool,
    /// Read and not yet decrypted. Making room for these too saves moving a frame for each record.
    coming_bytes: usize,
}

impl Frames {
    /// The size of the unfinished frame, once that has arrived.
    fn claimed_bytes(&self) -> Option<usize> {
        (self.prefix_bytes == self.prefix.len()).then(|| u32::from_be_bytes(self.prefix) as usize)
    }

    fn missing_bytes(&self) -> usize {
        self.claimed_bytes().map_or(0, |size| size - self.body.len())
    }

    fn held_bytes(&self) -> usize {
        let unfinished = match self.body.len() {
            arrived if self.admitted => arrived + self.missing_bytes(),
            ..FREE_BYTES => 0,
            arrived => arrived,
        };
        self.whole_bytes + self.whole.len() * FRAME_OVERHEAD_BYTES + unfinished
    }

    /// Whether the pool must be charged before any more of the unfinished frame is read.
    fn needs_room(&self, pool: &Pool) -> bool {
        let is_large = self.claimed_bytes().is_some_and(|size| size > FREE_BYTES);
        is_large && !self.admitted && (self.body.len() >= FREE_BYTES || pool.is_spent())
    }

    fn admit(&mut self) {
        self.admitted = true;
        self.grow(self.body.len());
    }

    /// Makes the buffer as large as it may be once `arrived` bytes are in it.
    fn grow(&mut self, arrived: usize) {
        let arrived = arrived + self.coming_bytes;
        let allowed = if self.admitted { arrived * GROWTH } else { arrived.max(FREE_BYTES) };
        let size = self.claimed_bytes().expect("its size has arrived");
        self.body.reserve_exact(size.min(allowed) - self.body.len());
    }

    /// How much more of the unfinished frame its buffer can take as it is.
    fn room_bytes(&self) -> usize {
        self.claimed_bytes().map_or(0, |size| size.min(self.body.capacity()) - self.body.len())
    }

    fn absorb(&mut self, mut bytes: &[u8], now: Instant) {
        while let Some((&first, after_first)) = bytes.split_first() {
            if let Some(size) = self.claimed_bytes() {
                let (part, rest) = bytes.split_at(bytes.len().min(size - self.body.len()));
                let arrived = self.body.len() + part.len();
                if arrived > self.body.capacity() {
                    self.grow(arrived);
                }
                self.body.extend_from_slice(part);
                bytes = rest;
            } else {
                self.began_at.get_or_insert(now);
                self.prefix[self.prefix_bytes] = first;
                self.prefix_bytes += 1;
                bytes = after_first;
            }
            self.finish_if_whole();
        }
    }

    fn absorb_records(
        &mut self,
        from: &mut Stream,
        records: &[u8],
        now: Instant,
    ) -> io::Result<()> {
        from.decrypt(records, |contents, coming_bytes| {
            self.coming_bytes = coming_bytes;
            self.absorb(contents, now);
            self.coming_bytes = 0;
        })
    }

    /// Whether the unfinished frame is the start of a TLS handshake: a record's header, read as a
    /// size of 352 MiB, and then a ClientHello's. No frame of that size begins so.
    fn is_tls_hello(&self) -> bool {
        self.whole.is_empty()
            && self.prefix.starts_with(&[0x16, 0x03])
            && self.body.get(1..3) == Some(&[0x01, 0x00])
    }

    fn finish_if_whole(&mut self) {
        if self.claimed_bytes() == Some(self.body.len()) {
            let began_at = self.began_at.take().expect("its size has arrived");
            self.whole_bytes += self.body.len();
            self.admitted = false;
            self.whole.push_back((began_at, mem::take(&mut self.body).into()));
            self.prefix_bytes = 0;
        }
    }

    fn pop(&mut self, max_bytes: usize) -> io::Result<Option<(Instant, Bytes)>> {
        if self.is_tls_hello() {
            let cause = "the other end began a TLS handshake, and this port has no TLS";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        let size =
            self.whole.front().map(|(_, frame)| frame.len()).or(self.claimed_bytes()).unwrap_or(0);
        if size > max_bytes {
            return Err(Overrun::Size { size, max_bytes }.into());
        }
        if self.whole.is_empty() {
            self.whole.shrink_to(IDLE_QUEUE_FRAMES);
        }
        Ok(self.whole.pop_front().inspect(|(_, frame)| self.whole_bytes -= frame.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_being_cut_at_every_byte() {
        let stream = b"\0\0\0\x02hi\0\0\0\0\0\0\0\x05there";
        for cut in 0..=stream.len() {
            let mut frames = Frames::default();
            frames.absorb(&stream[..cut], Instant::now());
            frames.absorb(&stream[cut..], Instant::now());
            assert_eq!(
                Vec::from_iter(frames.whole.iter().map(|(_, frame)| frame)),
                [&b"hi"[..], b"", b"there"]
            );
            assert_eq!(frames.body.capacity(), 0);
        }
    }

    #[test]
    fn a_claimed_size_reserves_nothing_until_bytes_arrive() {
        let mut frames = Frames::default();
        frames.absorb(&100_000_000_u32.to_be_bytes(), Instant::now());
        assert_eq!(frames.body.capacity(), 0);
        frames.absorb(&[0; 10], Instant::now());
        assert_eq!(frames.body.capacity(), FREE_BYTES);
        frames.absorb(&[0; FREE_BYTES], Instant::now());
        frames.admit();
        assert_eq!(frames.body.capacity(), (10 + FREE_BYTES) * GROWTH);
    }
}
