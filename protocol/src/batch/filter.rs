//! How compaction filters batches.
//!
//! A batch keeps its range of offsets and its producer, however many records it loses. A *filler*
//! has no records and no producer, and stands for consecutive batches that are gone. So a compacted
//! log has no gap, and only a filler can start or end where another replica's batch does not.

use std::ops::Range;

use bytes::Bytes;

use super::{Batch, BatchError, Header, NO_TIMESTAMP, PLAIN_MAX_BYTES, Record};
use crate::{LeaderEpoch, Offset};

impl Batch {
    /// The most offsets that one filler covers.
    pub const FILLER_MAX_OFFSETS: i64 = i32::MAX as i64;

    /// An empty batch that covers offsets whose records compaction has removed.
    pub fn filler(offsets: Range<Offset>, epoch: LeaderEpoch) -> Self {
        let count = offsets.end.0 - offsets.start.0;
        assert!((1..=Self::FILLER_MAX_OFFSETS).contains(&count));
        let header = Header {
            base_offset: offsets.start.0.into(),
            length: 0.into(),
            leader_epoch: epoch.0.into(),
            magic: Header::MAGIC,
            crc: 0.into(),
            attributes: 0.into(),
            last_offset_delta: (count as i32 - 1).into(),
            base_timestamp: NO_TIMESTAMP.into(),
            max_timestamp: NO_TIMESTAMP.into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            record_count: 0.into(),
        };
        Self::assemble(header, Bytes::new())
    }

    /// Stands for batches of which there is no intact copy, up to as many offsets as a filler.
    ///
    /// A consumer would silently skip a filler. A placeholder has a wrong CRC instead, so in a
    /// segment it is a corrupt range like the one that it stands for, and is never served.
    pub fn placeholder(offsets: Range<Offset>, epoch: LeaderEpoch) -> Self {
        let end = offsets.end.0.min(offsets.start.0.saturating_add(Self::FILLER_MAX_OFFSETS));
        let Self { mut header, body } = Self::filler(offsets.start..Offset(end), epoch);
        header.base_sequence = Header::PLACEHOLDER_SEQUENCE.into();
        header.crc = (!header.checksum(&body)).into();
        Self { header, body }
    }

    /// Sets the length and the CRC.
    fn assemble(mut header: Header, body: Bytes) -> Self {
        header.length = ((Header::BYTES - Header::LENGTH_END + body.len()) as i32).into();
        header.crc = header.checksum(&body).into();
        Self { header, body }
    }

    /// Narrows a filler to those of its offsets that are in `offsets`. Other batches stay whole.
    pub fn clip(&mut self, offsets: &Range<Offset>) {
        if self.header.is_empty() && self.sequence().is_none() {
            let within = self.base_offset().max(offsets.start)..self.end_offset().min(offsets.end);
            *self = Self::filler(within, self.header.leader_epoch());
        }
    }

    /// Whether it has a record at or after `offset`, which is before its end.
    pub fn has_record_from(&self, offset: Offset) -> bool {
        let (count, mut found) = (i64::from(self.header.record_count.get()), false);
        count > (offset.0 - self.base_offset().0).max(0)
            || self.for_each_record(|record| found |= record.offset >= offset).is_err()
            || found
    }

    /// The same batch outside its transaction, so that it needs no marker.
    pub fn without_transaction(mut self) -> Self {
        if !self.is_transactional() {
            return self;
        }
        self.header.attributes &= !Header::TRANSACTIONAL;
        Self::assemble(self.header, self.body)
    }

    /// The batch without any of its records.
    pub fn emptied(&self) -> Self {
        let mut header = self.header;
        header.attributes &= !Header::CODEC;
        header.record_count = 0.into();
        Self::assemble(header, Bytes::new())
    }

    /// Only the records to `keep`, byte for byte and in the same codec.
    pub fn filtered(&self, mut keep: impl FnMut(Record<'_>) -> bool) -> Result<Self, BatchError> {
        let (mut plain, mut count, mut newest_ms) = (Vec::new(), 0, NO_TIMESTAMP);
        self.walk(PLAIN_MAX_BYTES, |sent| {
            let record = sent.placed(&self.header);
            if keep(record) {
                plain.extend_from_slice(sent.bytes);
                (count, newest_ms) = (count + 1, newest_ms.max(record.timestamp_ms));
            }
            Ok(())
        })?;
        let mut header = self.header;
        Ok(match count {
            0 => self.emptied(),
            _ if header.record_count == count => self.clone(),
            _ => {
                (header.record_count, header.max_timestamp) = (count.into(), newest_ms.into());
                Self::assemble(header, header.codec()?.quick().compress(plain).into_owned().into())
            }
        })
    }
}
