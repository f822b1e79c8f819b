//! Values that many tests need.

use bytes::Bytes;
use uuid::Uuid;

use crate::batch::{Batch, Builder, Rules, Sequence, Timestamps};
use crate::{LogConfig, PartitionId, TopicId};

pub(crate) fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(7)), index }
}

pub(crate) fn config(segment_bytes: u64) -> LogConfig {
    let timestamps = Timestamps::CreateTime { before_max_ms: i64::MAX, after_max_ms: i64::MAX };
    LogConfig {
        segment_bytes,
        segment_ms: i64::MAX,
        retention_bytes: None,
        retention_ms: None,
        min_insync_replicas: 2,
        batch: Rules { max_bytes: 16 << 20, timestamps, keys_required: false },
    }
}

/// A batch on the wire. Its values differ with its timestamp.
pub(crate) fn records(
    count: usize,
    value_bytes: usize,
    timestamp_ms: i64,
    sequence: Option<Sequence>,
) -> Bytes {
    let value = timestamp_ms.to_le_bytes().repeat(value_bytes / 8 + 1);
    let mut builder = Builder::default();
    (0..count).for_each(|_| builder.push(timestamp_ms, None, Some(&value[..value_bytes])));
    builder.finish(sequence)
}

pub(crate) fn batch(count: usize, value_bytes: usize, timestamp_ms: i64) -> Batch {
    Batch::split_from(&mut records(count, value_bytes, timestamp_ms, None)).unwrap().unwrap()
}
