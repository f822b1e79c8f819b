//! The records inside a batch.
//!
//! Every length is checked against the bytes that are there, and nothing is copied.

use super::{Batch, BatchError, Header, codec};
use crate::Offset;

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: Offset,
    /// The producer's time, or the broker's if the batch has LogAppendTime.
    pub timestamp_ms: i64,
    /// `None` is not the same as empty.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Well formed, and without their count.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Each header's name and value, in order. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut reader = Reader(self.headers);
        std::iter::from_fn(move || Some((reader.bytes()?, reader.nullable_bytes()?)))
    }
}

impl Batch {
    /// Visits the records in order, decompressing them if need be. Does not check the CRC.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), BatchError> {
        self.walk(codec::PLAIN_MAX_BYTES, |sent| {
            visit(sent.placed(&self.header));
            Ok(())
        })
    }

    /// Visits exactly as many records as the header counts, and fails if any byte is left over.
    pub(super) fn walk(
        &self,
        plain_max_bytes: usize,
        mut visit: impl FnMut(Sent<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        codec::with_plain(self.header.codec()?, &self.body, plain_max_bytes, |plain| {
            let mut reader = Reader(plain);
            for _ in 0..self.header.record_count.get() {
                if reader.0.is_empty() {
                    return Err(BatchError::Invalid("it holds fewer records than it counts"));
                }
                let record = reader.record(self.header.base_timestamp.get());
                visit(record.ok_or(BatchError::Invalid("a record is malformed"))?)?;
            }
            match reader.0 {
                [] => Ok(()),
                _ => Err(BatchError::Invalid("bytes follow its last record")),
            }
        })
    }
}

/// A record as its producer wrote it.
pub(super) struct Sent<'a> {
    pub(super) offset_delta: i32,
    pub(super) timestamp_ms: i64,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    headers: &'a [u8],
    /// The whole encoded record, with its length and its headers.
    pub(super) bytes: &'a [u8],
}

impl<'a> Sent<'a> {
    /// The record as a consumer sees it, with its absolute offset and timestamp.
    pub(super) fn placed(&self, header: &Header) -> Record<'a> {
        let broker_dates = header.has(Header::LOG_APPEND_TIME);
        Record {
            offset: Offset(header.base_offset.get().saturating_add(self.offset_delta.into())),
            timestamp_ms: if broker_dates { header.max_timestamp.get() } else { self.timestamp_ms },
            key: self.key,
            value: self.value,
            headers: self.headers,
        }
    }
}

/// The bytes still to be read. Each method gives `None` if they are malformed.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn record(&mut self, base_timestamp_ms: i64) -> Option<Sent<'a>> {
        let start = self.0;
        let mut fields = Reader(self.bytes()?);
        let bytes = start.get(..start.len() - self.0.len())?;
        let _attributes = fields.0.split_off_first()?;
        let timestamp_ms = base_timestamp_ms.checked_add(fields.varlong()?)?;
        let offset_delta = fields.varint()?;
        let key = fields.nullable_bytes()?;
        let value = fields.nullable_bytes()?;
        let (header_count, headers) = (u32::try_from(fields.varint()?).ok()?, fields.0);
        for _ in 0..header_count {
            let _header = (fields.bytes()?, fields.nullable_bytes()?);
        }
        fields.0.is_empty().then_some(Sent {
            offset_delta,
            timestamp_ms,
            key,
            value,
            headers,
            bytes,
        })
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.nullable_bytes()?
    }

    #[inline]
    fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag::<32>().map(|value| value as i32)
    }

    #[inline]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag::<64>()
    }

    /// Refuses bits beyond `BITS`: some clients would drop them and others would not.
    #[inline]
    fn zigzag<const BITS: u32>(&mut self) -> Option<i64> {
        let (mut encoded, mut shift) = (0u64, 0);
        loop {
            let byte = *self.0.split_off_first()?;
            if shift + 7 > BITS && byte >> (BITS - shift) != 0 {
                return None;
            }
            encoded |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((encoded >> 1).cast_signed() ^ -(encoded & 1).cast_signed());
            }
            shift += 7;
        }
    }
}
