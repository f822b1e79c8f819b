//! Puts a produced batch into its topic's codec.
//!
//! The records stay the same byte for byte, and so does the header apart from the codec, the length
//! and the CRC. So the result has the producer's sequence and transaction, and
//! [`validate`](super::validate) finds the same faults in it as in the original.

use bytes::Bytes;
use zerocopy::FromBytes;

use super::validate::intact_batch;
use super::{BatchError, Compression, Header, codec};

/// What a topic whose `compression.type` is not `producer` does to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recompression {
    /// The topic's codec and level.
    pub compression: Compression,
    /// `max.message.bytes`. As in Kafka, a batch must be within it both before and after.
    pub max_bytes: usize,
}

impl Recompression {
    /// Whether `records` are in another codec. As in Kafka, another level alone is no reason.
    pub fn applies_to(&self, records: &[u8]) -> bool {
        Header::read_from_prefix(records)
            .is_ok_and(|(header, _)| header.codec().is_ok_and(|it| it != self.compression.codec))
    }

    /// The same batch in the topic's codec. It has yet to be validated.
    pub fn apply(&self, records: Bytes) -> Result<Bytes, BatchError> {
        // The CRC is checked first, or the new one would vouch for bytes that were damaged.
        let batch = intact_batch(records, self.max_bytes)?;
        codec::with_plain(
            batch.header.codec()?,
            &batch.body,
            codec::produced_max_bytes(),
            |plain| {
                let body = self.compression.compress(plain);
                if Header::BYTES + body.len() > self.max_bytes {
                    return Err(BatchError::RecompressedTooLarge { limit: self.max_bytes });
                }
                Ok(self.compression.codec.seal(batch.header, &body))
            },
        )
    }
}
