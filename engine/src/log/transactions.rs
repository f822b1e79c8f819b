//! Which of a log's transactions are undecided, and which were aborted.
//!
//! A transaction holds the last stable offset back until its marker is below HW. Until then a
//! truncation may also take the marker away, and the transaction is open again.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use stave_protocol::Offset;
use stave_protocol::batch::Header;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transactions {
    /// The first offset of each open transaction, by producer id.
    open: BTreeMap<i64, Offset>,
    /// Transactions whose marker is not below HW yet, in marker order.
    ending: VecDeque<EndedTransaction>,
    /// Aborted transactions in marker order, until retention or compaction has passed the marker.
    aborted: VecDeque<EndedTransaction>,
}

/// A transaction that has its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndedTransaction {
    /// The producer id.
    pub producer_id: i64,
    /// The offset of the transaction's first record.
    pub first: Offset,
    pub(crate) marker: Offset,
    /// No transaction that ends later starts before this.
    stable_after: Offset,
}

impl Transactions {
    pub(super) fn write(&mut self, producer_id: i64, offset: Offset) {
        self.open.entry(producer_id).or_insert(offset);
    }

    pub(super) fn end(&mut self, producer_id: i64, marker: Offset, committed: bool) {
        let Some(first) = self.open.remove(&producer_id) else { return };
        let stable_after = self.open.values().copied().min().unwrap_or(marker);
        let ended = EndedTransaction { producer_id, first, marker, stable_after };
        self.ending.push_back(ended);
        self.aborted.extend((!committed).then_some(ended));
    }

    pub(super) fn settle(&mut self, high_watermark: Offset) {
        while self.ending.pop_front_if(|ended| ended.marker < high_watermark).is_some() {}
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.open.retain(|_, first| *first < end);
        for list in [&mut self.ending, &mut self.aborted] {
            while let Some(cut) = list.pop_back_if(|ended| ended.marker >= end) {
                self.open.extend((cut.first < end).then_some((cut.producer_id, cut.first)));
            }
        }
    }

    pub(super) fn forget_before(&mut self, start: Offset) {
        while self.aborted.pop_front_if(|ended| ended.marker < start).is_some() {}
    }

    /// Where a producer's open transaction starts.
    pub(crate) fn open_since(&self, producer_id: i64) -> Option<Offset> {
        self.open.get(&producer_id).copied()
    }

    pub(crate) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn first_undecided(&self) -> Option<Offset> {
        self.open.values().copied().chain(self.ending.iter().map(|ended| ended.first)).min()
    }

    /// Whether a batch of records belongs to an aborted transaction.
    pub(crate) fn is_aborted(&self, header: &Header) -> bool {
        header.is_transactional()
            && (self.aborted_in(header.base_offset()..header.end_offset()).iter())
                .any(|ended| ended.producer_id == header.producer_id.get())
    }

    /// The aborted transactions that a reader of `offsets` may meet.
    pub(crate) fn aborted_in(&self, offsets: Range<Offset>) -> Vec<EndedTransaction> {
        let mut found = Vec::new();
        let first = self.aborted.partition_point(|ended| ended.marker < offsets.start);
        for ended in self.aborted.range(first..) {
            found.extend((ended.first < offsets.end).then_some(*ended));
            if ended.stable_after >= offsets.end {
                break;
            }
        }
        found
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Transactions {
            open: BTreeMap<i64, Offset>,
            ending: VecDeque<EndedTransaction>,
            aborted: VecDeque<EndedTransaction>,
        }

        struct EndedTransaction {
            producer_id: i64,
            first: Offset,
            marker: Offset,
            stable_after: Offset,
        }
    }
}
