//! What is known about one file of a log.

use std::ops::Range;

use stave_protocol::Offset;
use stave_protocol::batch::{Header, NO_TIMESTAMP};

use super::index::{Entry, Index};
use crate::disk::block_end;

/// Never reused, so that nothing said of one file can apply to a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub(crate) u64);

/// One file of batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    pub(crate) offsets: Range<Offset>,
    /// The file's length, once all of it is written.
    pub(crate) bytes: u64,
    pub(crate) state: SegmentState,
    pub(crate) index: Index,
    pub(crate) max_timestamp_ms: i64,
    pub(crate) created_ms: i64,
    pub(crate) appended_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentState {
    Open,
    Closed,
    /// Closed by a truncation. The file, the index and the greatest timestamp still include what
    /// was cut, because removing it would rewrite a block of acknowledged bytes.
    Cut,
}

impl Segment {
    pub(crate) fn new(id: SegmentId, start: Offset, now_ms: i64) -> Self {
        Self {
            id,
            offsets: start..start,
            bytes: 0,
            state: SegmentState::Open,
            index: Index::default(),
            max_timestamp_ms: NO_TIMESTAMP,
            created_ms: now_ms,
            appended_ms: now_ms,
        }
    }

    pub(crate) fn append(&mut self, header: &Header, position: u64, now_ms: i64) {
        let (offset, max_timestamp_before_ms) = (self.offsets.end, self.max_timestamp_ms);
        assert!(header.base_offset() == offset && position >= self.bytes);
        self.index.note(Entry { offset, position, max_timestamp_before_ms });
        self.bytes = position + header.batch_bytes().expect("checked on arrival") as u64;
        self.offsets.end = header.end_offset();
        self.max_timestamp_ms = self.max_timestamp_ms.max(header.newest_ms());
        self.appended_ms = now_ms;
    }

    /// What a checkpoint does to a segment. The next batch starts a new block, so that the last is
    /// never written again. Returns the index pages that go to the file, with their numbers.
    pub(crate) fn checkpoint(&mut self) -> Vec<(u64, Vec<Entry>)> {
        self.bytes = block_end(self.bytes);
        std::iter::from_fn(|| self.index.take_page(self.state != SegmentState::Open)).collect()
    }

    /// Ends a cleaned segment where `source` ends, and makes it as old.
    pub(crate) fn close_after(&mut self, source: &Self) {
        assert!(self.offsets.end == source.offsets.end);
        (self.state, self.appended_ms) = (SegmentState::Closed, source.appended_ms);
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct SegmentId(u64);

        struct Segment {
            id: SegmentId,
            offsets: Range<Offset>,
            bytes: u64,
            state: SegmentState,
            index: Index,
            max_timestamp_ms: i64,
            created_ms: i64,
            appended_ms: i64,
        }

        enum SegmentState {
            Open,
            Closed,
            Cut,
        }
    }
}
