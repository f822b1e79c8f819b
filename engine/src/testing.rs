//! Values that many tests need, and the fuzzer.

#[cfg(test)]
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use stave_protocol::batch::{Batch, Builder, Rules, Sequence, Timestamps};
use stave_protocol::{PartitionId, TopicId};
use uuid::Uuid;

use crate::{CommitQuorum, LogConfig};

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
        compaction: None,
        min_insync_replicas: 2,
        commit_quorum: CommitQuorum::Isr,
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

/// Each operation takes two polls, so that a test can stop between any two.
#[cfg(test)]
pub(crate) fn stepping_disk() -> crate::MemoryDisk {
    crate::MemoryDisk::with_delay(|| {
        let mut waited = false;
        let step = std::future::poll_fn(move |context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }
        });
        Box::pin(step)
    })
}

/// The output, unless the work needs more than `steps`.
#[cfg(test)]
pub(crate) fn run_for<T>(steps: usize, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut context) = (std::pin::pin!(work), Context::from_waker(Waker::noop()));
    (0..steps).find_map(|_| match work.as_mut().poll(&mut context) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    })
}
