//! Writes uncompressed batches, as a producer would.

use bytes::Bytes;
use zerocopy::IntoBytes;

use super::Header;

/// The producer id, epoch and base sequence of an idempotent batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// From InitProducerId.
    pub producer_id: i64,
    /// From InitProducerId.
    pub producer_epoch: i16,
    /// The first record's sequence number.
    pub first: i32,
}

impl Sequence {
    const NONE: Self = Self { producer_id: -1, producer_epoch: -1, first: -1 };
}

/// Collects records into one batch.
#[derive(Debug, Default)]
pub struct Builder {
    /// Empty until the first record. Then room for the header, followed by the records.
    bytes: Vec<u8>,
    records: usize,
    base_timestamp_ms: i64,
    max_timestamp_ms: i64,
}

impl Builder {
    /// Adds a record with no headers.
    pub fn push(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers::<&str>(timestamp_ms, key, value, &[]);
    }

    /// Adds a record with headers, each a name and a value.
    pub fn push_with_headers<Name: AsRef<[u8]>>(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(Name, Option<&[u8]>)],
    ) {
        if self.is_empty() {
            (self.base_timestamp_ms, self.max_timestamp_ms) = (timestamp_ms, timestamp_ms);
        }
        let timestamp_delta = timestamp_ms - self.base_timestamp_ms;
        let offset_delta = self.records as i64;
        let header_fields = headers.iter().flat_map(|(name, value)| [Some(name.as_ref()), *value]);
        // The attributes are a zero byte.
        let length = 1
            + varint_bytes(timestamp_delta)
            + varint_bytes(offset_delta)
            + field_bytes(key)
            + field_bytes(value)
            + varint_bytes(headers.len() as i64)
            + header_fields.clone().map(field_bytes).sum::<usize>();

        let start = self.size();
        self.bytes.reserve(start - self.bytes.len() + varint_bytes(length as i64) + length);
        self.bytes.resize(start, 0);
        self.put_varint(length as i64);
        self.bytes.push(0);
        self.put_varint(timestamp_delta);
        self.put_varint(offset_delta);
        self.put_field(key);
        self.put_field(value);
        self.put_varint(headers.len() as i64);
        header_fields.for_each(|field| self.put_field(field));

        self.records += 1;
        self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);
    }

    /// The size that the batch would have on the wire.
    pub fn size(&self) -> usize {
        self.bytes.len().max(Header::BYTES)
    }

    /// How many records it holds.
    pub fn records(&self) -> usize {
        self.records
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// The whole batch, at offset zero.
    ///
    /// # Panics
    ///
    /// If it holds no record, or more than 2 GiB.
    pub fn finish(self, sequence: Option<Sequence>) -> Bytes {
        self.finish_with(sequence.unwrap_or(Sequence::NONE), 0)
    }

    /// [`Self::finish`], for a batch in a transaction. A coordinator's own has -1 as its sequence.
    pub fn finish_in_transaction(self, sequence: Sequence) -> Bytes {
        self.finish_with(sequence, Header::TRANSACTIONAL)
    }

    pub(super) fn finish_with(mut self, sequence: Sequence, attributes: i16) -> Bytes {
        assert!(!self.is_empty(), "a batch needs a record");
        let length = i32::try_from(self.size() - Header::LENGTH_END).expect("a batch under 2 GiB");
        let count = self.records as i32;

        let mut header = Header {
            base_offset: 0.into(),
            length: length.into(),
            leader_epoch: (-1).into(),
            magic: Header::MAGIC,
            crc: 0.into(),
            attributes: attributes.into(),
            last_offset_delta: (count - 1).into(),
            base_timestamp: self.base_timestamp_ms.into(),
            max_timestamp: self.max_timestamp_ms.into(),
            producer_id: sequence.producer_id.into(),
            producer_epoch: sequence.producer_epoch.into(),
            base_sequence: sequence.first.into(),
            record_count: count.into(),
        };
        let (front, body) = self.bytes.split_at_mut(Header::BYTES);
        header.crc = header.checksum(body).into();
        front.copy_from_slice(header.as_bytes());
        self.bytes.into()
    }

    fn put_field(&mut self, field: Option<&[u8]>) {
        self.put_varint(field_length(field));
        self.bytes.extend_from_slice(field.unwrap_or_default());
    }

    fn put_varint(&mut self, value: i64) {
        let mut rest = zigzag(value);
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

fn field_length(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    varint_bytes(field_length(field)) + field.map_or(0, <[u8]>::len)
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}
