//! What is known about one partition's log, apart from its bytes.
//!
//! A [`Log`] changes only by a [`Change`]. The journal stores those, so appending and recovering
//! run the same code. Always `start <= high_watermark <= end`, and the segments cover that range
//! without a gap. The start is where a batch starts, so that a replica can be copied from there;
//! a follower takes its leader's word for that. Clients may see less: a deletion hides the records
//! before any offset up to HW.

mod admission;
mod cleaning;
mod epochs;
pub(crate) mod index;
mod producers;
mod segment;
mod transactions;

use std::ops::Range;

use stave_protocol::batch::{Batch, Header, Marker, NO_TIMESTAMP};
use stave_protocol::{LeaderEpoch, Offset, PartitionEpoch};

pub use self::cleaning::CleanerOffsets;
use self::cleaning::Cleaning;
use self::epochs::Epochs;
pub use self::producers::ProducerStatus;
pub(crate) use self::producers::{BatchMetadata, MarkerMetadata, Producers};
pub(crate) use self::segment::{Segment, SegmentId, SegmentState};
pub use self::transactions::EndedTransaction;
use self::transactions::Transactions;
use crate::LogConfig;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Log {
    pub(crate) start: Offset,
    /// Clients see nothing before this, which may be inside a batch.
    pub(crate) deleted_before: Offset,
    pub(crate) high_watermark: Offset,
    /// The LEO: the end of what is appended, durable or not.
    pub(crate) end: Offset,
    pub(crate) segments: Vec<Segment>,
    /// Good copies of damaged ranges of the segments, oldest first.
    pub(crate) patches: Vec<Segment>,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) cleaning: Cleaning,
    /// The partition epoch that assigned this replica to this broker.
    pub(crate) added_in: PartitionEpoch,
    /// The last leader epoch whose leader's log this one matched up to where that epoch starts.
    ///
    /// A replica counts towards a commit only once it has joined, and elections rank logs by this
    /// before their length. Otherwise a log with uncommitted records of a later epoch could beat
    /// one whose older records have since been committed: figure 8 of the Raft paper. KIP-595 cures
    /// that with a control record, which would take an offset that clients see. A truncation leaves
    /// the mark alone, since it removes no committed record.
    pub(crate) joined: Option<LeaderEpoch>,
}

/// A log's start, with what it remembers of the records before that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) start: Offset,
    epochs: Epochs,
    producers: Producers,
    transactions: Transactions,
}

/// One change to a log, as the journal stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Opens a new segment at the end.
    Roll {
        segment: SegmentId,
        now_ms: i64,
    },
    /// Adds a batch to the open segment.
    Append {
        header: Header,
        position: u64,
        now_ms: i64,
        /// The decoded marker, if it is a control batch.
        marker: Option<Marker>,
    },
    /// A leader epoch begins at LEO.
    Epoch(LeaderEpoch),
    HighWatermark(Offset),
    /// Moves the start up, and drops the segments that are wholly before it.
    Start(Offset),
    /// Moves the end back to a batch boundary.
    Truncate(Offset),
    /// Drops everything, and starts again where the leader's log does.
    Reset(Origin),
    /// Forgets the producers that have been idle since this time.
    ExpireProducers {
        cutoff_ms: i64,
    },
    /// Adds a patch, whose file is already durable.
    Patch(Segment),
    /// Ends the open segment.
    Close,
    /// Sets the compaction target.
    CompactionTarget(CleanerOffsets),
    /// Puts a cleaned segment, whose file is already durable, in place of those that it covers.
    Replace(Segment),
    /// A pass of compaction is over.
    Cleaned(Box<Cleaning>),
    /// Hides the records before a committed offset.
    DeleteBefore(Offset),
    /// The first change to the log of a replica that a reassignment has added.
    Added(PartitionEpoch),
    /// From format 2: sets [`Log::joined`].
    Join(LeaderEpoch),
}

impl Log {
    /// Returns the segments that the log no longer needs.
    pub(crate) fn apply(&mut self, change: &Change) -> Vec<Segment> {
        // Otherwise recovery would take this log's own journal for damage.
        assert!(self.admits(change), "{change:?} cannot follow {:?}", self.start..self.end);
        let mut dropped = Vec::new();
        match *change {
            Change::Roll { segment, now_ms } => self.roll(segment, now_ms),
            Change::Append { ref header, position, now_ms, marker } => {
                self.append(header, position, now_ms, marker);
            }
            Change::Epoch(epoch) => self.epochs.extend(epoch, self.end),
            Change::HighWatermark(offset) => self.high_watermark = offset,
            Change::Start(start) => {
                self.start = start;
                self.high_watermark = self.high_watermark.max(start);
                self.epochs.forget_before(start);
                self.transactions.forget_before(start);
                for files in [&mut self.segments, &mut self.patches] {
                    dropped.extend(files.extract_if(.., |old| old.offsets.end <= start));
                }
            }
            Change::Truncate(end) => dropped = self.truncate(end),
            Change::Reset(Origin { start, ref epochs, ref producers, ref transactions }) => {
                dropped.extend(self.segments.drain(..).chain(self.patches.drain(..)));
                // A log that goes back gives up committed records, which the mark would vouch for.
                self.joined.take_if(|_| start < self.end);
                (self.start, self.high_watermark, self.end) = (start, start, start);
                self.deleted_before = self.deleted_before.min(start);
                (self.epochs, self.producers) = (epochs.clone(), producers.clone());
                (self.transactions, self.cleaning) = (transactions.clone(), Cleaning::default());
            }
            Change::ExpireProducers { cutoff_ms } => {
                self.producers.expire(cutoff_ms, |id| self.transactions.open_since(id).is_some());
            }
            Change::Patch(ref patch) => {
                let Range { start, end } = patch.offsets;
                let is_hidden =
                    |old: &mut Segment| start <= old.offsets.start && old.offsets.end <= end;
                dropped.extend(self.patches.extract_if(.., is_hidden));
                self.patches.push(patch.clone());
            }
            Change::Close => self.close(),
            Change::CompactionTarget(target) => self.cleaning.target = target,
            Change::Replace(ref cleaned) => dropped = self.replace(cleaned),
            Change::Cleaned(ref cleaning) => {
                self.cleaning.clone_from(cleaning);
                self.transactions.forget_before(cleaning.done.cleaned);
            }
            Change::DeleteBefore(offset) => {
                self.deleted_before = offset;
                // The journal has HW only at the end of each group.
                self.high_watermark = self.high_watermark.max(offset);
            }
            Change::Added(epoch) => self.added_in = epoch,
            Change::Join(epoch) => self.joined = Some(epoch),
        }
        self.transactions.settle(self.high_watermark);
        assert!(self.start <= self.high_watermark && self.high_watermark <= self.end);
        dropped
    }

    fn close(&mut self) {
        if let Some(last) = self.segments.last_mut().filter(|s| s.state == SegmentState::Open) {
            last.state = SegmentState::Closed;
        }
    }

    fn roll(&mut self, id: SegmentId, now_ms: i64) {
        self.close();
        self.segments.push(Segment::new(id, self.end, now_ms));
    }

    fn replace(&mut self, cleaned: &Segment) -> Vec<Segment> {
        let Range { start, end } = cleaned.offsets;
        let after = |offset| self.segments.partition_point(|old| old.offsets.end <= offset);
        let covered = after(start)..after(end);
        let mut dropped = Vec::from_iter(self.segments.splice(covered, [cleaned.clone()]));
        assert!(dropped.last().is_some_and(|last| last.offsets.end == end));
        dropped.extend(
            self.patches.extract_if(.., |old| start < old.offsets.end && old.offsets.end <= end),
        );
        dropped
    }

    fn append(&mut self, header: &Header, position: u64, now_ms: i64, marker: Option<Marker>) {
        let segment = self.segments.last_mut().expect("a roll comes before the first append");
        segment.append(header, position, now_ms);
        self.epochs.extend(header.leader_epoch(), self.end);
        let offset = header.base_offset();
        self.producers.make_room(|id| self.transactions.open_since(id).is_some());
        if let Some(marker) = marker {
            self.producers.record_marker(marker, offset, now_ms);
            self.transactions.end(marker.producer_id, offset, marker.committed);
        } else if !header.is_control() {
            self.producers.record(header, now_ms);
            if header.is_transactional() {
                self.transactions.write(header.producer_id.get(), offset);
            }
        }
        self.end = header.end_offset();
        if header.is_filtered() {
            self.cleaning.copied = self.end;
        }
    }

    fn truncate(&mut self, end: Offset) -> Vec<Segment> {
        assert!(end <= self.end);
        let mut dropped = Vec::new();
        for files in [&mut self.segments, &mut self.patches] {
            dropped.extend(files.extract_if(.., |new| new.offsets.start >= end));
            for cut in files.iter_mut().filter(|file| file.offsets.end > end) {
                (cut.offsets.end, cut.state) = (end, SegmentState::Cut);
            }
        }
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.transactions.truncate(end);
        self.cleaning.truncate(end);
        self.start = self.start.min(end);
        self.deleted_before = self.deleted_before.min(end);
        self.high_watermark = self.high_watermark.min(end);
        self.end = end;
        dropped
    }

    pub(crate) fn origin(&self) -> Origin {
        self.origin_at(self.start)
    }

    /// `start` must not be after the log's own.
    pub(crate) fn origin_at(&self, start: Offset) -> Origin {
        let (mut epochs, mut producers) = (self.epochs.clone(), self.producers.clone());
        epochs.truncate(start);
        producers.truncate(start);
        let mut transactions = self.transactions.clone();
        transactions.truncate(start);
        Origin { start, epochs, producers, transactions }
    }

    /// Kafka's log start offset.
    pub(crate) fn first_visible(&self) -> Offset {
        self.start.max(self.deleted_before)
    }

    /// Where the log may start, without the segments of which every record is deleted.
    pub(crate) fn start_after_deletion(&self) -> Offset {
        let gone = self.segments.iter().take_while(|old| old.offsets.end <= self.deleted_before);
        gone.last().map_or(self.start, |segment| segment.offsets.end.max(self.start))
    }

    /// LSO: every transaction below this is decided, by a marker that is below HW.
    pub(crate) fn last_stable(&self) -> Offset {
        let undecided = self.transactions.first_undecided();
        undecided.map_or(self.high_watermark, |first| first.clamp(self.start, self.high_watermark))
    }

    /// Whether a batch of `size` bytes must go to a new segment.
    pub(crate) fn needs_roll(&self, size: usize, config: &LogConfig, now_ms: i64) -> bool {
        self.segments.last().is_none_or(|last| {
            last.state != SegmentState::Open
                || last.bytes + size as u64 > config.segment_bytes
                || now_ms.saturating_sub(last.created_ms) >= config.segment_ms
        })
    }

    /// The file to read `offset` from.
    pub(crate) fn segment_at(&self, offset: Offset) -> Option<&Segment> {
        let segment = self.segments.partition_point(|segment| segment.offsets.end <= offset);
        let patch = self.patches.iter().rfind(|patch| patch.offsets.contains(&offset));
        patch.or(self.segments.get(segment))
    }

    /// The offsets around `offset` that are read from the same file.
    pub(crate) fn run_at(&self, offset: Offset) -> Range<Offset> {
        let file = self.segment_at(offset).expect("segments cover the log");
        let mut run = file.offsets.clone();
        for later in self.patches.iter().rev().take_while(|patch| patch.id != file.id) {
            if later.offsets.end <= offset {
                run.start = run.start.max(later.offsets.end);
            } else {
                run.end = run.end.min(later.offsets.start);
            }
        }
        run
    }

    /// The segment that covers an offset of the log, patched or not.
    pub(crate) fn source_at(&self, offset: Offset) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.offsets.end <= offset)]
    }

    pub(crate) fn open_segment(&self) -> Option<&Segment> {
        self.segments.last().filter(|last| last.state == SegmentState::Open)
    }

    /// Segments and patches.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().chain(&self.patches)
    }

    pub(crate) fn files_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.segments.iter_mut().chain(&mut self.patches)
    }

    pub(crate) fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.iter().rfind(|segment| segment.id == id)
    }

    /// The epoch of the last record, if the log has one or remembers one.
    pub(crate) fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epoch_before(self.end)
    }

    pub(crate) fn epoch_before(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(Offset(offset.0 - 1))
    }

    /// A placeholder for the first of `offsets`. It stays within one epoch, because a follower
    /// learns the epochs from its batches.
    pub(crate) fn placeholder(&self, offsets: Range<Offset>) -> Option<Batch> {
        let (epoch, epoch_end) = self.end_of_epoch(self.epochs.at(offsets.start)?)?;
        let offsets = offsets.start..offsets.end.min(epoch_end);
        (!offsets.is_empty()).then(|| Batch::placeholder(offsets, epoch))
    }

    pub(crate) fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(asked, self.end)
    }

    /// The greatest timestamp that consumers can see, as far as memory tells, and the ranges that
    /// must be read to be sure.
    pub(crate) fn max_visible_timestamp(&self) -> (i64, Vec<Range<Offset>>) {
        let (mut known_ms, mut unknown) = (NO_TIMESTAMP, Vec::new());
        for segment in self.segments.iter().filter(|s| s.offsets.start < self.high_watermark) {
            let end = segment.offsets.end.min(self.high_watermark);
            if segment.offsets.start < self.first_visible() {
                unknown.push(self.first_visible()..end);
            } else if end == segment.offsets.end && segment.state != SegmentState::Cut {
                known_ms = known_ms.max(segment.max_timestamp_ms);
            } else if let Some(entry) = segment.index.known_before(end) {
                known_ms = known_ms.max(entry.max_timestamp_before_ms);
                unknown.push(entry.offset..end);
            }
        }
        (known_ms, unknown)
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Log {
            start: Offset,
            deleted_before: Offset,
            high_watermark: Offset,
            end: Offset,
            segments: Vec<Segment>,
            patches: Vec<Segment>,
            epochs: Epochs,
            producers: Producers,
            transactions: Transactions,
            cleaning: Cleaning,
            added_in: PartitionEpoch,
            #[serde(skip)]
            joined: Option<LeaderEpoch>,
        }

        struct Origin {
            start: Offset,
            epochs: Epochs,
            producers: Producers,
            transactions: Transactions,
        }

        enum Change {
            Roll {
                segment: SegmentId,
                now_ms: i64,
            },
            Append {
                header: Header,
                position: u64,
                now_ms: i64,
                marker: Option<Marker>,
            },
            Epoch(LeaderEpoch),
            HighWatermark(Offset),
            Start(Offset),
            Truncate(Offset),
            Reset(Origin),
            ExpireProducers {
                cutoff_ms: i64,
            },
            Patch(Segment),
            Close,
            CompactionTarget(CleanerOffsets),
            Replace(Segment),
            Cleaned(Box<Cleaning>),
            DeleteBefore(Offset),
            Added(PartitionEpoch),
            // From format 2.
            Join(LeaderEpoch),
        }
    }
}
