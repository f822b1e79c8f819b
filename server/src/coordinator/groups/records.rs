//! The keys of `__consumer_offsets`, as Kafka has them, and the records that one step writes.
//!
//! Each kind of state encodes its own values. Compaction keeps any subset of the older records, so
//! a replay must not depend on the order of records with different keys.

use bytes::Bytes;
use stave_protocol::batch::Builder;

use super::codec::{Reader, Writer};

const SPLIT_BYTES: usize = 256 << 10;

/// What a record is about, within its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key<'a> {
    /// OffsetCommitKey, with a topic and a partition.
    Offset(&'a str, i32),
    /// GroupMetadataKey.
    Classic,
    /// ConsumerGroupMetadataKey.
    Epoch,
    /// ConsumerGroupMemberMetadataKey, with a member id.
    Member(&'a str),
    /// ConsumerGroupTargetAssignmentMetadataKey.
    TargetEpoch,
    /// ConsumerGroupTargetAssignmentMemberKey.
    Target(&'a str),
    /// ConsumerGroupCurrentMemberAssignmentKey.
    Current(&'a str),
}

impl<'a> Key<'a> {
    fn encode(self, group: &str) -> Vec<u8> {
        let (kind, name) = match self {
            Self::Offset(topic, _) => (1, Some(topic)),
            Self::Classic => (2, None),
            Self::Epoch => (3, None),
            Self::Member(member) => (5, Some(member)),
            Self::TargetEpoch => (6, None),
            Self::Target(member) => (7, Some(member)),
            Self::Current(member) => (8, Some(member)),
        };
        let mut key = Writer::new(kind, false);
        key.string(group);
        if let Some(name) = name {
            key.string(name);
        }
        if let Self::Offset(_, partition) = self {
            key.i32(partition);
        }
        key.bytes
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Option<(&'a str, Self)> {
        let (kind, mut key) = Reader::new(bytes, false)?;
        let group = key.string()?;
        let key = match kind {
            1 => Self::Offset(key.string()?, key.i32()?),
            2 => Self::Classic,
            3 => Self::Epoch,
            5 => Self::Member(key.string()?),
            6 => Self::TargetEpoch,
            7 => Self::Target(key.string()?),
            8 => Self::Current(key.string()?),
            _ => return None,
        };
        Some((group, key))
    }
}

/// The records of one group's step. The records in one batch are replayed all or not at all.
pub(super) struct Records<'a> {
    group: &'a str,
    now_ms: i64,
    pub(super) batch: Builder,
    earlier: Vec<Bytes>,
}

impl<'a> Records<'a> {
    pub(super) fn new(group: &'a str, now_ms: i64) -> Self {
        Self { group, now_ms, batch: Builder::default(), earlier: Vec::new() }
    }

    pub(super) fn put(&mut self, key: Key<'_>, value: &Writer) {
        self.batch.push(self.now_ms, Some(&key.encode(self.group)), Some(&value.bytes));
    }

    pub(super) fn erase(&mut self, key: Key<'_>) {
        self.batch.push(self.now_ms, Some(&key.encode(self.group)), None);
    }

    /// Drops all that the step has written so far.
    pub(super) fn discard(&mut self) {
        *self = Self::new(self.group, self.now_ms);
    }

    /// Ends the batch if it is large. Call this only where the records need not be atomic.
    pub(super) fn may_split(&mut self) {
        if self.batch.size() > SPLIT_BYTES {
            self.earlier.push(std::mem::take(&mut self.batch).finish(None));
        }
    }

    pub(super) fn into_batches(self) -> impl Iterator<Item = Bytes> {
        self.earlier.into_iter().chain((!self.batch.is_empty()).then(|| self.batch.finish(None)))
    }
}
