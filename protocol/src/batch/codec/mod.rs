//! Decompression of a batch's records.
//!
//! Memory follows the bytes that arrive and the bytes that they turn into, up to a limit. A size
//! that the input merely claims allocates nothing. Each thread keeps its decoders and one buffer
//! from batch to batch, and gives the buffer up after an unusually large one.

mod allowance;
mod compress;
mod gzip;
mod lz4;
mod names;
mod snappy;
#[cfg(test)]
mod tests;
mod zstandard;

use std::cell::Cell;

pub use allowance::Allowance;
pub(super) use allowance::produced_max_bytes;
use bytes::Bytes;
pub use compress::Compression;

use super::BatchError;

/// The default of `max.decompressed.batch.bytes`, which limits a batch when it is produced.
pub const PLAIN_DEFAULT_MAX_BYTES: usize = 64 << 20;
/// The highest value of that setting. A stored batch is read up to this size, so it stays readable
/// whatever the setting is later, or on another broker.
pub const PLAIN_MAX_BYTES: usize = 1 << 30;
/// Twice the largest batch that clients build by default.
const KEPT_MAX_BYTES: usize = 2 << 20;

/// How a batch's records are compressed. Each has Kafka's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the values of `compression.type`")]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Default)]
struct Scratch {
    buffer: Vec<u8>,
    gzip: Option<gzip::Decoder>,
    zstandard: Option<zstandard::Decoder>,
}

thread_local! {
    /// Taken out while in use, so that a visitor of one batch may read another.
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// Lends `read` the plain records of `body`, if they decompress to at most `limit` bytes.
pub(super) fn with_plain<T>(
    codec: Codec,
    body: &Bytes,
    limit: usize,
    read: impl FnOnce(&[u8]) -> Result<T, BatchError>,
) -> Result<T, BatchError> {
    if codec == Codec::None {
        return read(body);
    }
    let mut scratch = SCRATCH.take().unwrap_or_default();
    let allowed = limit.min(allowance::left_bytes());
    let plain = scratch.decompress(codec, body, allowed).map_err(|error| match error {
        BatchError::PlainTooLarge { .. } if allowed < limit => BatchError::AllowanceSpent,
        error => error,
    });
    let plain_bytes = plain.as_ref().ok().map(|plain| plain.len());
    let outcome = plain.and_then(read);
    // A failed decompression may have filled the whole buffer first.
    allowance::deduct(plain_bytes.unwrap_or(scratch.buffer.len().min(allowed)));
    if scratch.buffer.len() > KEPT_MAX_BYTES {
        scratch.buffer = Vec::new();
    }
    SCRATCH.set(Some(scratch));
    outcome
}

impl Scratch {
    fn decompress(
        &mut self,
        codec: Codec,
        body: &Bytes,
        limit: usize,
    ) -> Result<&[u8], BatchError> {
        let mut output = Output { buffer: &mut self.buffer, filled: 0, limit };
        match codec {
            Codec::None => unreachable!("plain records are read where they are"),
            Codec::Gzip => self.gzip.get_or_insert_default().decompress(body, &mut output),
            Codec::Snappy => snappy::decompress(body, &mut output),
            Codec::Lz4 => lz4::decompress(body, &mut output),
            Codec::Zstd => self.zstandard.get_or_insert_default().decompress(body, &mut output),
        }?;
        let filled = output.filled;
        Ok(&self.buffer[..filled])
    }
}

/// Where plain bytes go. The buffer keeps its length between batches, so it is zeroed only once.
struct Output<'a> {
    buffer: &'a mut Vec<u8>,
    filled: usize,
    limit: usize,
}

impl Output<'_> {
    /// The unfilled part, grown to at least `bytes`.
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        let needed = self.filled + bytes;
        if needed > self.buffer.len() {
            let size = needed.next_power_of_two().min(self.limit).max(needed);
            self.buffer.reserve_exact(size - self.buffer.len());
            self.buffer.resize(size, 0);
        }
        &mut self.buffer[self.filled..]
    }

    /// Fails if `bytes` more would pass the limit.
    fn admit(&self, bytes: usize) -> Result<(), BatchError> {
        if bytes > self.limit - self.filled {
            return Err(BatchError::PlainTooLarge { limit: self.limit });
        }
        Ok(())
    }

    /// Keeps the first `bytes` that were written to [`Self::room`].
    fn advance(&mut self, bytes: usize) -> Result<(), BatchError> {
        self.admit(bytes)?;
        self.filled += bytes;
        Ok(())
    }

    fn plain(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }
}
