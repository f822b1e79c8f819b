//! The fixed part of a v2 batch, in Kafka's byte order.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zerocopy::big_endian::{I16, I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::codec::Codec;
use super::{BatchError, NO_TIMESTAMP};
use crate::{LeaderEpoch, NUMBER_MAX, Offset};

/// A batch's header, as on the wire.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
#[allow(missing_docs, reason = "the fields have the names in Kafka's description of the format")]
pub struct Header {
    pub base_offset: I64,
    /// The size of everything after this field.
    pub length: I32,
    pub leader_epoch: I32,
    pub magic: u8,
    /// Covers everything after this field, so not the offset, length or leader epoch.
    pub crc: U32,
    pub attributes: I16,
    pub last_offset_delta: I32,
    pub base_timestamp: I64,
    pub max_timestamp: I64,
    pub producer_id: I64,
    pub producer_epoch: I16,
    pub base_sequence: I32,
    pub record_count: I32,
}

impl Header {
    /// The size of a header on the wire.
    pub const BYTES: usize = size_of::<Self>();
    /// The bytes that `length` does not count.
    pub const LENGTH_END: usize = std::mem::offset_of!(Self, leader_epoch);
    /// Where the CRC field starts.
    pub const CRC_START: usize = std::mem::offset_of!(Self, crc);
    /// Where the bytes that the CRC covers start.
    pub const CRC_END: usize = std::mem::offset_of!(Self, attributes);
    /// Where the magic byte is, in this format and in the older ones.
    pub const MAGIC_START: usize = std::mem::offset_of!(Self, magic);
    /// The value of that byte in format v2.
    pub const MAGIC: u8 = 2;

    pub(super) const CODEC: i16 = 0x07;
    pub(super) const LOG_APPEND_TIME: i16 = 0x08;
    pub(super) const TRANSACTIONAL: i16 = 0x10;
    pub(super) const CONTROL: i16 = 0x20;
    /// Set by Kafka's cleaner, and never by Stave's.
    pub(super) const DELETE_HORIZON: i16 = 0x40;

    /// The first record's offset.
    pub fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    /// The offset after the last record.
    pub fn end_offset(&self) -> Offset {
        Offset(self.base_offset.get().saturating_add(i64::from(self.last_offset_delta.get()) + 1))
    }

    /// The epoch of the leader that appended the batch.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    /// The size of the whole batch, unless `length` is too small for a header.
    pub fn batch_bytes(&self) -> Option<usize> {
        let bytes = usize::try_from(self.length.get()).ok()? + Self::LENGTH_END;
        (bytes >= Self::BYTES).then_some(bytes)
    }

    /// Whether a log could hold it: it is of format v2, and covers at least one real offset.
    pub fn is_plausible(&self) -> bool {
        self.magic == Self::MAGIC
            && self.base_offset.get().cast_unsigned() <= NUMBER_MAX
            && (0..i32::MAX).contains(&self.last_offset_delta.get())
    }

    /// Whether compaction has taken a record out of it.
    pub fn is_filtered(&self) -> bool {
        self.record_count.get() <= self.last_offset_delta.get() && !self.is_placeholder()
    }

    /// The `base_sequence` of a placeholder. Every other batch without a producer has -1.
    pub(super) const PLACEHOLDER_SEQUENCE: i32 = -2;

    /// Whether it stands for batches that are corrupt. See [`super::Batch::placeholder`].
    pub fn is_placeholder(&self) -> bool {
        self.is_empty()
            && self.producer_id == -1
            && self.base_sequence == Self::PLACEHOLDER_SEQUENCE
    }

    /// Whether compaction has left it no record.
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// The greatest timestamp of the records that it still has.
    pub fn newest_ms(&self) -> i64 {
        if self.is_empty() { NO_TIMESTAMP } else { self.max_timestamp.get() }
    }

    /// Whether the batch is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.has(Self::TRANSACTIONAL)
    }

    /// Whether the batch holds a transaction's marker.
    pub fn is_control(&self) -> bool {
        self.has(Self::CONTROL)
    }

    pub(super) fn has(&self, attribute: i16) -> bool {
        self.attributes.get() & attribute != 0
    }

    pub(super) fn codec(&self) -> Result<Codec, BatchError> {
        match self.attributes.get() & Self::CODEC {
            0 => Ok(Codec::None),
            1 => Ok(Codec::Gzip),
            2 => Ok(Codec::Snappy),
            3 => Ok(Codec::Lz4),
            4 => Ok(Codec::Zstd),
            _ => Err(BatchError::Invalid("its compression codec is unknown")),
        }
    }

    /// Kafka's CRC of this header followed by `body`.
    pub fn checksum(&self, body: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&self.as_bytes()[Self::CRC_END..]), body)
    }
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_bytes())
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read_from_bytes(<&[u8]>::deserialize(deserializer)?)
            .ok()
            .filter(|header| header.batch_bytes().is_some())
            .ok_or_else(|| de::Error::custom("not a batch header"))
    }
}
