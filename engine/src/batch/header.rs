//! The fixed part of a v2 batch, in Kafka's byte order.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zerocopy::big_endian::{I16, I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::BatchError;
use super::codec::Codec;
use crate::log::{NO_TIMESTAMP, NUMBER_MAX};
use crate::{LeaderEpoch, Offset};

/// A batch's header, as on the wire.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) base_offset: I64,
    /// Of everything after this field.
    pub(crate) length: I32,
    pub(crate) leader_epoch: I32,
    pub(crate) magic: u8,
    /// Of everything after this field, so not of the offset, length or epoch.
    pub(crate) crc: U32,
    pub(crate) attributes: I16,
    pub(crate) last_offset_delta: I32,
    pub(crate) base_timestamp: I64,
    pub(crate) max_timestamp: I64,
    pub(crate) producer_id: I64,
    pub(crate) producer_epoch: I16,
    pub(crate) base_sequence: I32,
    pub(crate) record_count: I32,
}

impl Header {
    pub(crate) const BYTES: usize = size_of::<Self>();
    /// The bytes that `length` does not count.
    pub(crate) const LENGTH_END: usize = std::mem::offset_of!(Self, leader_epoch);
    /// Where the CRC field starts.
    pub(crate) const CRC_START: usize = std::mem::offset_of!(Self, crc);
    /// Where the bytes that the CRC covers start.
    pub(crate) const CRC_END: usize = std::mem::offset_of!(Self, attributes);
    /// Where the magic byte is, in this format and in the older ones.
    pub(super) const MAGIC_START: usize = std::mem::offset_of!(Self, magic);
    pub(super) const MAGIC: u8 = 2;

    pub(super) const CODEC: i16 = 0x07;
    pub(super) const LOG_APPEND_TIME: i16 = 0x08;
    pub(super) const TRANSACTIONAL: i16 = 0x10;
    pub(super) const CONTROL: i16 = 0x20;
    /// Set by Kafka's cleaner, and never by Stave's.
    pub(super) const DELETE_HORIZON: i16 = 0x40;

    pub(crate) fn base_offset(&self) -> Offset {
        Offset(self.base_offset.get())
    }

    /// The offset after the last record.
    pub(crate) fn end_offset(&self) -> Offset {
        Offset(self.base_offset.get().saturating_add(i64::from(self.last_offset_delta.get()) + 1))
    }

    pub(crate) fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.get())
    }

    /// The size of the whole batch, unless `length` is too small for a header.
    pub(crate) fn batch_bytes(&self) -> Option<usize> {
        let bytes = usize::try_from(self.length.get()).ok()? + Self::LENGTH_END;
        (bytes >= Self::BYTES).then_some(bytes)
    }

    /// Whether a log could hold it: it is of format v2, and covers at least one real offset.
    pub(crate) fn is_plausible(&self) -> bool {
        self.magic == Self::MAGIC
            && self.base_offset.get().cast_unsigned() <= NUMBER_MAX
            && (0..i32::MAX).contains(&self.last_offset_delta.get())
    }

    /// Whether compaction has taken a record out of it.
    pub(crate) fn is_thinned(&self) -> bool {
        self.record_count.get() <= self.last_offset_delta.get() && !self.is_placeholder()
    }

    /// The `base_sequence` of a placeholder. Every other batch without a producer has -1.
    pub(super) const PLACEHOLDER_SEQUENCE: i32 = -2;

    /// Whether it stands for batches that are corrupt. See [`super::Batch::placeholder`].
    pub(crate) fn is_placeholder(&self) -> bool {
        self.is_empty()
            && self.producer_id == -1
            && self.base_sequence == Self::PLACEHOLDER_SEQUENCE
    }

    /// Whether compaction has left it no record.
    pub(crate) fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// The greatest timestamp of the records that it still has.
    pub(crate) fn newest_ms(&self) -> i64 {
        if self.is_empty() { NO_TIMESTAMP } else { self.max_timestamp.get() }
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.has(Self::TRANSACTIONAL)
    }

    pub(crate) fn is_control(&self) -> bool {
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
    pub(crate) fn checksum(&self, body: &[u8]) -> u32 {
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
