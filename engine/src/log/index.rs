//! A segment's sparse index, by offset and by time at once.
//!
//! Entries are grouped into pages. A finished page moves to the segment's index file and leaves
//! only its first entry in memory, so a terabyte of log costs about six megabytes.

use stave_protocol::Offset;

/// The least distance between entries.
pub(crate) const INTERVAL_BYTES: u64 = 64 << 10;
/// An upper bound on that distance: the interval, a batch of 2 GiB, and padding.
const INTERVAL_BYTES_MAX: u64 = 1 << 32;
const PAGE_ENTRIES: usize = 64;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    /// The greatest timestamp before it in the segment. Unlike the records' own, it never falls.
    pub(crate) max_timestamp_before_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    /// The first entry of each page in the file.
    pages: Vec<Entry>,
    /// The entries after those pages.
    recent: Vec<Entry>,
}

/// Consecutive entries around one that was looked for.
pub(crate) struct IndexSpan {
    /// The index page that has the entries, if they are on disk. Then `entries` holds only the
    /// first.
    pub(crate) page: Option<u64>,
    pub(crate) entries: Vec<Entry>,
    /// The entry after them.
    pub(crate) next: Option<Entry>,
}

/// Whether entries begin at `start`, and rise within a file of `bytes`.
pub(crate) fn are_sound(entries: &[Entry], start: Offset, bytes: u64) -> bool {
    entries.first().is_some_and(|first| first.offset == start)
        && entries.is_sorted_by(|a, b| a.offset < b.offset && a.position < b.position)
        && entries.last().is_some_and(|last| last.position < bytes)
}

impl Index {
    pub(super) fn is_sound(&self, start: Offset, bytes: u64) -> bool {
        let entries_max = self.pages.len() * PAGE_ENTRIES + self.recent.len();
        are_sound(&[&self.pages[..], &self.recent].concat(), start, bytes)
            && bytes.div_ceil(INTERVAL_BYTES_MAX) <= entries_max as u64
    }

    pub(super) fn note(&mut self, batch: Entry) {
        if self.recent.last().is_none_or(|last| batch.position >= last.position + INTERVAL_BYTES) {
            self.recent.push(batch);
        }
    }

    /// The span that holds the last entry for which `is_before` is true, or else the first.
    pub(crate) fn find(&self, is_before: impl Fn(&Entry) -> bool) -> IndexSpan {
        if self.pages.is_empty() || self.recent.first().is_some_and(&is_before) {
            return IndexSpan { page: None, entries: self.recent.clone(), next: None };
        }
        let page = self.pages.partition_point(is_before).saturating_sub(1);
        let next = self.pages.get(page + 1).or(self.recent.first()).copied();
        IndexSpan { page: Some(page as u64), entries: vec![self.pages[page]], next }
    }

    /// The last entry in memory that is at or before `offset`.
    pub(super) fn known_before(&self, offset: Offset) -> Option<&Entry> {
        self.pages.iter().chain(&self.recent).rfind(|entry| entry.offset <= offset)
    }

    /// Takes the next finished page, with its number, to be written to the file.
    pub(super) fn take_page(&mut self, segment_closed: bool) -> Option<(u64, Vec<Entry>)> {
        let finished = self.recent.len() > if segment_closed { 1 } else { PAGE_ENTRIES };
        finished.then(|| {
            self.pages.push(self.recent[0]);
            let entries = self.recent.drain(..PAGE_ENTRIES.min(self.recent.len())).collect();
            (self.pages.len() as u64 - 1, entries)
        })
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Entry {
            offset: Offset,
            position: u64,
            max_timestamp_before_ms: i64,
        }

        struct Index {
            pages: Vec<Entry>,
            recent: Vec<Entry>,
        }
    }
}
