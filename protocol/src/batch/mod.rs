//! Kafka's v2 record batches.
//!
//! A batch is a small owned header and a shared body. The broker stamps the header, and touches the
//! body only if the topic asks for another codec. Otherwise the body travels from socket to cache to
//! socket without a copy.

mod bad_records;
mod builder;
mod codec;
mod filter;
mod header;
mod marker;
mod recompress;
mod record;
#[cfg(test)]
mod tests;
mod validate;

pub use bad_records::{BadRecord, BadRecords, RecordFault};
pub use builder::{Builder, Sequence};
use bytes::{Buf, Bytes};
pub use codec::{Allowance, Codec, Compression, PLAIN_DEFAULT_MAX_BYTES, PLAIN_MAX_BYTES};
pub use header::Header;
pub use marker::Marker;
pub use recompress::Recompression;
pub use record::Record;
pub use validate::validate;
use zerocopy::{FromBytes, IntoBytes};

use crate::Offset;

/// One record batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The fixed fields, which the broker stamps.
    pub header: Header,
    /// The records, in the codec that the header names.
    pub body: Bytes,
}

impl Batch {
    /// Takes the first batch off `bytes`, or nothing if they end inside it. Checks only its length.
    pub fn split_from(bytes: &mut Bytes) -> Result<Option<Self>, BatchError> {
        let Ok((header, _)) = Header::read_from_prefix(bytes) else { return Ok(None) };
        let size = header.batch_bytes().ok_or(BatchError::Corrupt("its length is impossible"))?;
        if size > bytes.len() {
            return Ok(None);
        }
        bytes.advance(Header::BYTES);
        Ok(Some(Self { header, body: bytes.split_to(size - Header::BYTES) }))
    }

    /// The bytes that go on the wire before [`Self::body`].
    pub fn header_bytes(&self) -> &[u8] {
        self.header.as_bytes()
    }

    /// The records, in the codec that the header names.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The size on the wire.
    pub fn size(&self) -> usize {
        Header::BYTES + self.body.len()
    }

    /// How many records it holds. After compaction that may be fewer than its offsets.
    pub fn records(&self) -> u64 {
        self.header.record_count.get().try_into().unwrap_or(0)
    }

    /// The first record's offset.
    pub fn base_offset(&self) -> Offset {
        self.header.base_offset()
    }

    /// The offset after the last record.
    pub fn end_offset(&self) -> Offset {
        self.header.end_offset()
    }

    /// The producer id, epoch and base sequence, if the producer is idempotent.
    pub fn sequence(&self) -> Option<Sequence> {
        let Header { producer_id, producer_epoch, base_sequence, .. } = self.header;
        (producer_id >= 0).then(|| Sequence {
            producer_id: producer_id.get(),
            producer_epoch: producer_epoch.get(),
            first: base_sequence.get(),
        })
    }

    /// Copies the body, so that keeping it does not keep alive the larger buffer that it came in.
    pub fn detach(&mut self) {
        self.body = Bytes::copy_from_slice(&self.body);
    }

    /// Whether the bytes match the CRC.
    pub fn is_intact(&self) -> bool {
        self.header.checksum(&self.body) == self.header.crc.get()
    }

    /// Whether the records are compressed with zstd, which old request versions may not carry.
    pub fn is_zstd(&self) -> bool {
        self.header.codec() == Ok(Codec::Zstd)
    }
}

/// What a topic demands of a produced batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`.
    pub max_bytes: usize,
    /// Whose clock dates the records.
    pub timestamps: Timestamps,
    /// Compacted topics need keys.
    pub keys_required: bool,
}

/// `message.timestamp.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamps {
    /// The producer's clock, within limits.
    CreateTime {
        /// How far behind the broker's clock a record may be.
        before_max_ms: i64,
        /// How far ahead of the broker's clock a record may be.
        after_max_ms: i64,
    },
    /// The broker's clock.
    LogAppendTime,
}

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// CORRUPT_MESSAGE.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// INVALID_RECORD.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    /// MESSAGE_TOO_LARGE.
    #[error("the batch is larger than the topic's max.message.bytes, which is {limit}")]
    TooLarge {
        /// The limit that it passed as it was sent.
        limit: usize,
    },
    /// MESSAGE_TOO_LARGE.
    #[error(
        "in the topic's compression.type the batch is larger than its max.message.bytes, which is \
         {limit}"
    )]
    RecompressedTooLarge {
        /// The limit that it passed in the topic's codec.
        limit: usize,
    },
    /// MESSAGE_TOO_LARGE.
    #[error(
        "the batch decompresses to more than {limit} bytes: send smaller batches, or raise the \
         brokers' max.decompressed.batch.bytes"
    )]
    PlainTooLarge {
        /// The limit that its plain records passed.
        limit: usize,
    },
    /// MESSAGE_TOO_LARGE: the request's [`Allowance`] has too little left.
    #[error(
        "the request's batches decompress to too much together: send fewer at once, or raise the \
         brokers' max.decompressed.batch.bytes"
    )]
    AllowanceSpent,
    /// INVALID_TIMESTAMP if any record has a bad timestamp, and otherwise INVALID_RECORD.
    #[error("{0}")]
    Records(Box<BadRecords>),
}

/// Kafka's "no timestamp".
pub const NO_TIMESTAMP: i64 = -1;
