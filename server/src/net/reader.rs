//! Cuts a socket's bytes into frames.
//!
//! Every frame has an allocation of exactly its size, so keeping one pins no other, and a connection
//! between frames holds no buffer. Small frames arrive many to a read, through one buffer for the
//! whole core. The bulk of a large frame is read straight into place.
//!
//! A reader charges a pool for what it holds. While that is spent, a large frame waits in the socket.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{io, mem, slice};

use bytes::Bytes;
use futures::AsyncRead;

use super::{Socket, timeout, yield_to_reactor};
use crate::memory::{Charge, Pool};

const SCRATCH_BYTES: usize = 64 << 10;
/// This much of a frame is read whatever the pool says, so small requests are never shut out.
const FREE_BYTES: usize = 4 << 10;
/// While others wait for memory, a frame that holds some must grow by a scratch buffer this often.
const PATIENCE: Duration = Duration::from_secs(2);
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

/// The receiving half of a connection.
pub(crate) struct FrameReader {
    socket: Socket,
    frames: Frames,
    charge: Charge,
    /// The next frame is likely to be large too, and so is worth reading into place.
    was_large: bool,
    /// When the admitted frame is next checked, and how much of it must have arrived by then.
    milestone: (Instant, usize),
    turn_bytes: usize,
    arrived_at: Instant,
}

impl FrameReader {
    pub(super) fn new(socket: Socket) -> Self {
        let (charge, now) = (Pool::unlimited().charge(0), Instant::now());
        Self {
            socket,
            frames: Frames::default(),
            charge,
            was_large: false,
            milestone: (now, 0),
            turn_bytes: 0,
            arrived_at: now,
        }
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
            self.charge.set(self.frames.held_bytes());
            if let Some((arrived_at, frame)) = popped {
                self.was_large = frame.len() > SCRATCH_BYTES;
                self.arrived_at = arrived_at;
                self.turn_bytes += FRAME_COST_BYTES;
                return Ok(Some(frame));
            }
            if !self.frames.admitted && self.frames.body.len() >= FREE_BYTES {
                self.charge.pool().room().await;
                self.frames.admit();
                self.charge.set(self.frames.held_bytes());
                self.milestone = (Instant::now() + PATIENCE, SCRATCH_BYTES);
            }
            match self.receive().await? {
                0 if self.frames.prefix_bytes == 0 => return Ok(None),
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                received => self.turn_bytes += received,
            }
        }
    }

    /// Whether it holds nothing that it has read.
    pub(crate) fn is_empty(&self) -> bool {
        self.frames.whole.is_empty() && self.frames.prefix_bytes == 0
    }

    /// Another handle to the socket, which any core may adopt once both halves here are dropped.
    pub(crate) fn share_socket(&self) -> io::Result<std::net::TcpStream> {
        // SAFETY: this reader keeps the descriptor open for the whole of the call.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.socket.borrow().as_raw_fd()) };
        Ok(descriptor.try_clone_to_owned()?.into())
    }

    /// When the read began that brought the start of the last frame.
    pub(crate) fn arrived_at(&self) -> Instant {
        self.arrived_at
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
                let cause = "a request is arriving too slowly, while others wait for its memory";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            self.milestone = (Instant::now() + PATIENCE, arrived + SCRATCH_BYTES);
        }
        poll_fn(|context| self.poll_receive(context)).await
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut socket = self.socket.borrow_mut();
        let mut receive = |into: &mut [u8]| {
            let poll = Pin::new(&mut *socket).poll_read(context, into);
            if poll.is_pending() {
                self.turn_bytes = 0;
            }
            poll
        };
        let frames = &mut self.frames;
        let room = frames.room_bytes();
        if room < SCRATCH_BYTES / 2 {
            return SCRATCH.with_borrow_mut(|scratch| {
                let now = Instant::now();
                let is_wary = self.was_large || self.charge.pool().is_spent();
                let scratch = if is_wary && !frames.admitted {
                    &mut scratch[..2 * FREE_BYTES]
                } else {
                    scratch
                };
                let received = ready!(receive(scratch))?;
                frames.absorb(&scratch[..received], now);
                Poll::Ready(Ok(received))
            });
        }
        let spare = frames.body.spare_capacity_mut()[..room].as_mut_ptr().cast();
        // SAFETY: these `room` bytes belong to the vector. The socket only hands their address to
        // recv(2), so nothing reads them while they are uninitialised.
        let received = ready!(receive(unsafe { slice::from_raw_parts_mut(spare, room) }))?;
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
}

impl Frames {
    /// The size of the unfinished frame, once that has arrived.
    fn claimed_bytes(&self) -> Option<usize> {
        (self.prefix_bytes == self.prefix.len()).then(|| u32::from_be_bytes(self.prefix) as usize)
    }

    /// A frame that waits for room counts for nothing, or such frames could fill the pool for good.
    fn held_bytes(&self) -> usize {
        self.whole_bytes + self.claimed_bytes().filter(|_| self.admitted).unwrap_or(0)
    }

    fn admit(&mut self) {
        self.admitted = true;
        self.grow(self.body.len());
    }

    /// Makes the buffer as large as it may be once `arrived` bytes are in it.
    fn grow(&mut self, arrived: usize) {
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
        let size =
            self.whole.front().map(|(_, frame)| frame.len()).or(self.claimed_bytes()).unwrap_or(0);
        if size > max_bytes {
            let cause = format!("a frame of {size} bytes is over the limit of {max_bytes}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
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
