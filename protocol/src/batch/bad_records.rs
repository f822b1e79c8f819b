//! The records for which a batch is refused, so that a producer can tell them from the rest
//! (KIP-467).

use std::fmt;

/// What is wrong with one well-formed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFault {
    /// Its offset delta is not its index.
    #[error("the record's offset is not consecutive with the start of its batch")]
    Offset,
    /// The topic is compacted.
    #[error("the record has no key, which a compacted topic requires")]
    NoKey,
    /// It has this timestamp.
    #[error("the timestamp {0} is further in the past than message.timestamp.before.max.ms allows")]
    TooOld(i64),
    /// It has this timestamp.
    #[error("the timestamp {0} is further ahead than message.timestamp.after.max.ms allows")]
    TooNew(i64),
}

impl RecordFault {
    /// Whether Kafka's code for it is INVALID_TIMESTAMP.
    pub fn is_timestamp(self) -> bool {
        matches!(self, Self::TooOld(_) | Self::TooNew(_))
    }
}

/// One record that breaks a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// Its place in the batch, from 0.
    pub index: i32,
    /// The first rule that it breaks.
    pub fault: RecordFault,
}

/// All the records of a batch that break a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecords {
    /// The first of them, in order, and no more than [`Self::NAMED_MAX`].
    pub named: Vec<BadRecord>,
    /// How many there are, named or not.
    pub count: usize,
    /// The one that decides the error code: the first with a bad timestamp, or else the first.
    pub cause: BadRecord,
}

impl BadRecords {
    /// A few kilobytes of zstd can hold a million bad records.
    pub const NAMED_MAX: usize = 1000;

    /// Adds the next bad record of a batch to those `found` so far.
    #[cold]
    pub(super) fn note(found: &mut Option<Box<Self>>, record: BadRecord) {
        let all = found
            .get_or_insert_with(|| Box::new(Self { named: Vec::new(), count: 0, cause: record }));
        all.count += 1;
        if all.named.len() < Self::NAMED_MAX {
            all.named.push(record);
        }
        if record.fault.is_timestamp() && !all.cause.fault.is_timestamp() {
            all.cause = record;
        }
    }
}

impl fmt::Display for BadRecords {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let BadRecord { index, fault } = self.cause;
        match self.count {
            1 => write!(formatter, "the batch has an invalid record at index {index}: {fault}"),
            count => write!(
                formatter,
                "the batch has {count} invalid records, such as that at index {index}: {fault}"
            ),
        }
    }
}
