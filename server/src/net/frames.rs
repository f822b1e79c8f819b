//! What a reader has taken in: whole frames, and the start of the next.
//!
//! A buffer grows with the bytes that arrive, and never from the size that a frame claims.

use std::collections::VecDeque;
use std::time::Instant;
use std::{io, mem};

use bytes::Bytes;

use super::{FREE_BYTES, Overrun, Stream};
use crate::admission::memory::Pool;

/// What a whole frame takes up beside its bytes.
const FRAME_OVERHEAD_BYTES: usize = 96;
/// A frame's buffer is at most this many times what has arrived of it, whatever size it claims.
const GROWTH: usize = 128;
const IDLE_QUEUE_FRAMES: usize = 16;

#[derive(Default)]
pub(super) struct Frames {
    pub(super) whole: VecDeque<(Instant, Bytes)>,
    whole_bytes: usize,
    began_at: Option<Instant>,
    prefix: [u8; 4],
    pub(super) prefix_bytes: usize,
    pub(super) body: Vec<u8>,
    /// Whether the pool has been charged for all of the unfinished frame.
    pub(super) admitted: bool,
    /// Read and not yet decrypted. Making room for these too saves moving a frame for each record.
    coming_bytes: usize,
}

impl Frames {
    /// The size of the unfinished frame, once that has arrived.
    fn claimed_bytes(&self) -> Option<usize> {
        (self.prefix_bytes == self.prefix.len()).then(|| u32::from_be_bytes(self.prefix) as usize)
    }

    pub(super) fn missing_bytes(&self) -> usize {
        self.claimed_bytes().map_or(0, |size| size - self.body.len())
    }

    pub(super) fn held_bytes(&self) -> usize {
        let unfinished = match self.body.len() {
            arrived if self.admitted => arrived + self.missing_bytes(),
            ..FREE_BYTES => 0,
            arrived => arrived,
        };
        self.whole_bytes + self.whole.len() * FRAME_OVERHEAD_BYTES + unfinished
    }

    /// Whether the pool must be charged before any more of the unfinished frame is read.
    pub(super) fn needs_room(&self, pool: &Pool) -> bool {
        let is_large = self.claimed_bytes().is_some_and(|size| size > FREE_BYTES);
        is_large && !self.admitted && (self.body.len() >= FREE_BYTES || pool.is_spent())
    }

    pub(super) fn admit(&mut self) {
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
    pub(super) fn room_bytes(&self) -> usize {
        self.claimed_bytes().map_or(0, |size| size.min(self.body.capacity()) - self.body.len())
    }

    pub(super) fn absorb(&mut self, mut bytes: &[u8], now: Instant) {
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

    pub(super) fn absorb_records(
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

    pub(super) fn finish_if_whole(&mut self) {
        if self.claimed_bytes() == Some(self.body.len()) {
            let began_at = self.began_at.take().expect("its size has arrived");
            self.whole_bytes += self.body.len();
            self.admitted = false;
            self.whole.push_back((began_at, mem::take(&mut self.body).into()));
            self.prefix_bytes = 0;
        }
    }

    pub(super) fn pop(&mut self, max_bytes: usize) -> io::Result<Option<(Instant, Bytes)>> {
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
