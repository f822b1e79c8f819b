//! Cuts a socket's bytes into frames.
//!
//! Every frame has an allocation of exactly its size, so keeping one pins no other, and a connection
//! between frames holds no buffer. Small frames arrive many to a read, through one buffer for the
//! whole core. The bulk of a large frame is read straight into place, unless it is encrypted.
//!
//! A reader charges a pool for what it holds. While that is spent, a large frame waits in the socket.
//! What gathers there meanwhile shows whether its sender has stalled.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;

use super::frames::Frames;
use super::{Leaving, Socket, Stall, timeout, yield_to_reactor};
use crate::admission::memory::{Charge, Claim, Pool};

const SCRATCH_BYTES: usize = 64 << 10;
/// A frame up to this size is read whatever the pool says, so small requests are never shut out.
pub(crate) const FREE_BYTES: usize = 4 << 10;
/// While others wait for memory, a frame that holds some must grow by a scratch buffer this often.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
/// By then, one that waits must have this much in its socket, which even a small buffer can take.
const WAITING_BYTES_MIN: usize = 16 << 10;
/// A frame up to this size may gather whole in its socket. Clients keep to 1 MiB by default.
const GATHER_BYTES_MAX: usize = 2 << 20;
const FIRST_LOOK: Duration = Duration::from_millis(1);
/// A read that may bring new frames, while the pool is spent.
const SHORT_READ_BYTES: usize = 256;
/// A reader that has given this many frames since its last rest reads ahead again.
const SPARING_FRAMES: u8 = 16;
/// How much a reader takes in without waiting, before it lets the rest of the core run.
const TURN_BYTES: usize = 256 << 10;
/// What handling a frame counts for in a turn, beside its bytes.
const FRAME_COST_BYTES: usize = 2 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]);
}

/// Counts a frame, or a part of one, after its reader has given it up.
pub(crate) fn charge_frame(pool: &Pool, bytes: usize) -> Charge {
    pool.claim(if bytes > FREE_BYTES { Claim::Admitted } else { Claim::Taken }, bytes)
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
    /// It is left unread for long spells, so for this many more frames it takes in little ahead.
    sparing_frames: u8,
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
            sparing_frames: 0,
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
        let shown =
            self.await_peer(|own, context| own.socket.borrow_mut().poll_handshake(context)).await?;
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
                self.sparing_frames = self.sparing_frames.saturating_sub(1);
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
            let (poll, received_bytes) =
                (next.as_mut().poll(context), socket.borrow().received_bytes);
            if poll.is_pending()
                && std::mem::replace(&mut seen_bytes, received_bytes) != received_bytes
            {
                on_progress();
            }
            poll
        })
        .await
    }

    /// Before a long spell without reading, in which the little that it holds must hold nobody up.
    pub(crate) fn rest(&mut self) {
        self.sparing_frames = SPARING_FRAMES;
        self.charge.set(0);
    }

    /// Whether it holds nothing that it has read.
    pub(crate) fn is_empty(&self) -> bool {
        self.frames.whole.is_empty() && self.frames.prefix_bytes == 0
    }

    /// What it has read ahead of the last frame.
    pub(crate) fn held_bytes(&self) -> usize {
        self.frames.held_bytes()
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
        let claim = match (self.frames.admitted, self.is_promised) {
            (false, _) => Claim::Taken,
            (true, false) => Claim::Admitted,
            (true, true) => Claim::Promised,
        };
        self.charge.change(claim, self.frames.held_bytes());
    }

    /// Says whether all of the frame is known to be in the socket. Such a frame cannot stall, so it
    /// does not queue behind those that may have.
    async fn wait_for_room(&mut self) -> io::Result<bool> {
        // A frame that waits counts for nothing, or such frames could fill the pool for good.
        self.charge.set(0);
        let pool = self.charge.pool().clone();
        let (mut room, mut pause, mut waited) =
            (pin!(pool.admit(Claim::Admitted, 0)), FIRST_LOOK, Duration::ZERO);
        let mut stall: Option<Stall> = None;
        // Once all of it fits its socket, only its sender holds it up: by when it must have how much.
        let mut gathering: Option<(Duration, usize)> = None;
        loop {
            let bytes = self.frames.body.len() + self.socket.borrow().undecrypted_bytes;
            let end = poll_fn(|context| match (room.as_mut().poll(context), &mut stall) {
                (Poll::Pending, Some(stall)) => stall.poll(context, bytes).map(Err),
                (room, _) => room.map(Ok),
            });
            if let Some(end) = timeout(pause, end).await {
                return Ok(end.map(|_| false)?);
            }
            let (missing, waiting) =
                (self.frames.missing_bytes(), self.socket.borrow().waiting_bytes()?);
            if waiting >= missing && pool.is_mostly_promised() {
                return Ok(true);
            }
            waited += pause;
            let is_gathering = match gathering {
                Some((_, least_bytes)) => waiting >= missing.min(least_bytes),
                None if missing > GATHER_BYTES_MAX || !pool.is_mostly_promised() => false,
                None => self.socket.borrow().make_room_for(missing)?,
            };
            if is_gathering {
                gathering = Some((waited + PATIENCE, waiting + SCRATCH_BYTES));
            }
            let is_starved = waiting < missing.min(WAITING_BYTES_MIN);
            if is_starved && waited >= PATIENCE || gathering.is_some_and(|(due, _)| waited >= due) {
                return Err(Overrun::Time.into());
            }
            // If it is the broker that is slow, and no sender, then nobody is dropped for waiting.
            if is_starved || pool.is_mostly_promised() {
                stall.get_or_insert_with(|| Stall::beside(&pool));
            } else {
                stall = None;
            }
            pause = waited.min(PATIENCE / 4);
        }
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
        self.await_peer(Self::poll_receive).await
    }

    /// Waits for `poll`, unless the core needs back what this connection holds meanwhile.
    async fn await_peer<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let mut stall = Stall::beside(self.charge.pool());
        poll_fn(|context| match poll(self, context) {
            Poll::Pending => {
                let bytes = self.frames.body.len() + self.socket.borrow().undecrypted_bytes;
                stall.poll(context, bytes).map(|overrun| Err(overrun.into()))
            }
            ready => ready,
        })
        .await
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut socket = self.socket.borrow_mut();
        let has_tls = socket.has_tls();
        let mut end_turn_if_pending = |poll: Poll<io::Result<usize>>| {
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
                let most_bytes = if self.sparing_frames > 0 || self.charge.pool().is_spent() {
                    let allowed = if frames.admitted { SCRATCH_BYTES } else { FREE_BYTES };
                    frames.missing_bytes().clamp(SHORT_READ_BYTES, allowed)
                } else if self.was_large && !frames.admitted {
                    2 * FREE_BYTES
                } else {
                    SCRATCH_BYTES
                };
                let scratch = &mut scratch[..most_bytes];
                let received = ready!(end_turn_if_pending(socket.poll_read(context, scratch)))?;
                if has_tls {
                    frames.absorb_records(&mut socket, &scratch[..received], now)?;
                } else {
                    frames.absorb(&scratch[..received], now);
                }
                Poll::Ready(Ok(received))
            });
        }
        let received =
            ready!(end_turn_if_pending(socket.poll_append(context, &mut frames.body, room)))?;
        frames.finish_if_whole();
        Poll::Ready(Ok(received))
    }
}
