//! The checks between a producer and the log.
//!
//! A batch that passes can be read by every client, and its header tells the truth about its
//! records. So nothing after this point needs to look inside the body.

use bytes::Bytes;

use super::BatchError::{Corrupt, Invalid};
use super::{
    BadRecord, BadRecords, Batch, BatchError, Header, NO_TIMESTAMP, RecordFault, Rules, Timestamps,
    codec,
};

/// Checks that `records` is exactly one v2 batch that a client may write, and dates it.
///
/// The maximum timestamp, the timestamp type and the CRC are corrected where they must be. The
/// offset and the leader epoch stay as they came. What the batch may decompress to is up to the
/// [`Allowance`](super::Allowance) in force, or else the default.
pub fn validate(records: Bytes, rules: &Rules, now_ms: i64) -> Result<Batch, BatchError> {
    let mut batch = intact_batch(records, rules.max_bytes)?;
    let newest_ms = check_records(&batch, rules, now_ms)?;

    let sent = batch.header;
    let attributes = sent.attributes.get();
    let (attributes, max_timestamp_ms) = match rules.timestamps {
        Timestamps::CreateTime { .. } => (attributes & !Header::LOG_APPEND_TIME, newest_ms),
        Timestamps::LogAppendTime => (attributes | Header::LOG_APPEND_TIME, now_ms),
    };
    batch.header.attributes.set(attributes);
    batch.header.max_timestamp.set(max_timestamp_ms);
    if batch.header != sent {
        batch.header.crc = batch.header.checksum(&batch.body).into();
    }
    Ok(batch)
}

/// All the checks that need no look at the records.
#[inline]
pub(super) fn intact_batch(records: Bytes, max_bytes: usize) -> Result<Batch, BatchError> {
    let batch = only_batch(records)?;
    if batch.size() > max_bytes {
        return Err(BatchError::TooLarge { limit: max_bytes });
    }
    if !batch.is_intact() {
        return Err(Corrupt("its CRC does not match"));
    }
    check_header(&batch.header)?;
    Ok(batch)
}

fn only_batch(mut records: Bytes) -> Result<Batch, BatchError> {
    if records.is_empty() {
        return Err(Invalid("there are no records"));
    }
    // Before the length, because a whole message of an older format can be shorter than a header.
    if records.get(Header::MAGIC_START).is_some_and(|&magic| magic != Header::MAGIC) {
        return Err(Invalid("only record format v2 is supported"));
    }
    let batch = Batch::split_from(&mut records)?.ok_or(Corrupt("it is cut short"))?;
    if !records.is_empty() {
        return Err(Invalid("a request may carry only one batch for a partition"));
    }
    Ok(batch)
}

fn check_header(header: &Header) -> Result<(), BatchError> {
    let count = header.record_count.get();
    if count < 1 {
        return Err(Invalid("it counts no records"));
    }
    if header.last_offset_delta.get() != count - 1 {
        return Err(Invalid("its offset range and its record count disagree"));
    }
    if header.has(Header::CONTROL) {
        return Err(Invalid("only a broker may write control records"));
    }
    if header.has(Header::DELETE_HORIZON) {
        return Err(Invalid("only a broker may set a delete horizon"));
    }
    match header.producer_id.get() {
        ..-1 => Err(Invalid("its producer id is negative")),
        -1 if header.is_transactional() => Err(Invalid("it is transactional but has no producer")),
        // Without a producer, clients fill the epoch and the sequence with -1 or with 0.
        -1 => Ok(()),
        _ if header.producer_epoch.get() < 0 => Err(Invalid("its producer epoch is negative")),
        _ if header.base_sequence.get() < 0 => Err(Invalid("its sequence number is negative")),
        _ => Ok(()),
    }
}

/// Gives the greatest timestamp.
fn check_records(batch: &Batch, rules: &Rules, now_ms: i64) -> Result<i64, BatchError> {
    let allowed_ms = match rules.timestamps {
        Timestamps::CreateTime { before_max_ms, after_max_ms } => {
            now_ms.saturating_sub(before_max_ms)..=now_ms.saturating_add(after_max_ms)
        }
        Timestamps::LogAppendTime => i64::MIN..=i64::MAX,
    };
    let (mut index, mut newest_ms, mut bad) = (0, NO_TIMESTAMP, None);
    batch.walk(codec::produced_max_bytes(), |record| {
        let timestamp_ms = record.timestamp_ms;
        let mut refuse = |fault| BadRecords::note(&mut bad, BadRecord { index, fault });
        if record.offset_delta != index {
            refuse(RecordFault::Offset);
        } else if rules.keys_required && record.key.is_none() {
            refuse(RecordFault::NoKey);
        } else if !allowed_ms.contains(&timestamp_ms) && timestamp_ms != NO_TIMESTAMP {
            refuse(match timestamp_ms < *allowed_ms.start() {
                true => RecordFault::TooOld(timestamp_ms),
                false => RecordFault::TooNew(timestamp_ms),
            });
        }
        index += 1;
        newest_ms = newest_ms.max(timestamp_ms);
        Ok(())
    })?;
    bad.map_or(Ok(newest_ms), |bad| Err(BatchError::Records(bad)))
}
