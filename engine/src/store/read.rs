//! Reading a log: from its tail if that has the offset, and otherwise from a segment.
//!
//! Recovery checks no segment, so every batch that comes from one is checked here.

use std::ops::Range;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use super::Store;
use super::segment_file::SegmentFile;
use crate::disk::{BLOCK, Disk, DiskError, block_start};
use crate::log::Segment;
use crate::log::index::{Entry, INTERVAL_BYTES, IndexSpan, are_sound};

/// The most that is asked of the disk at once.
const PIECE_BYTES: usize = 16 << 20;

/// The start of a read. It gives the batch that holds the first offset, however large, and as
/// many more as fit.
pub(crate) enum Read {
    Cached(Vec<Batch>),
    /// The log may change while this runs: check its generation and its start afterwards.
    OnDisk(SegmentRead),
}

impl Read {
    pub(crate) async fn run(self, disk: &impl Disk) -> Result<Vec<Batch>, ReadError> {
        match self {
            Self::Cached(batches) => Ok(batches),
            Self::OnDisk(read) => read.run(disk).await,
        }
    }
}

pub(crate) struct SegmentRead {
    file: SegmentFile,
    span: IndexSpan,
    /// Where the readable part of the span ends, in the log and in the file.
    end: (Offset, u64),
    /// The offsets around the first that the log reads from this file. The others come from patches.
    run: Range<Offset>,
    offsets: Range<Offset>,
    max_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("offsets {} to {} in {name} are damaged", offsets.start, offsets.end.0 - 1)]
    Damaged { name: String, offsets: Range<Offset> },
    #[error(transparent)]
    Disk(DiskError),
}

/// Takes the batches that start before the end of `offsets`, while they fit. A filler is cut to
/// `offsets`, because another replica's batches may start or end inside it.
pub(crate) fn fitting(
    batches: impl Iterator<Item = Batch>,
    offsets: Range<Offset>,
    max_bytes: usize,
) -> Vec<Batch> {
    let mut bytes = 0;
    let fits = |batch: &Batch| {
        let is_first = bytes == 0;
        bytes += batch.size();
        batch.base_offset() < offsets.end && (is_first || bytes <= max_bytes)
    };
    let mut batches = Vec::from_iter(batches.take_while(fits));
    batches.iter_mut().for_each(|batch| batch.clip(&offsets));
    batches
}

impl Store {
    /// `offsets` must be inside the log.
    pub(crate) fn read(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Read {
        let stored = self.get(partition);
        if offsets.is_empty() {
            return Read::Cached(Vec::new());
        }
        let mut read = match stored.tail.from(offsets.start).map(Iterator::peekable) {
            None => self.read_file(partition, offsets, max_bytes).expect("it has left the tail"),
            Some(mut batches) => {
                let Some(first) = batches.next_if(|first| first.header.is_placeholder()) else {
                    let real = batches.take_while(|batch| !batch.header.is_placeholder());
                    return Read::Cached(fitting(real.cloned(), offsets, max_bytes));
                };
                self.read_file(partition, offsets.clone(), max_bytes).unwrap_or_else(|| {
                    // No file has the placeholder yet, so this read finds nothing, as it would there.
                    let read =
                        SegmentRead::at(partition, stored.log.source_at(offsets.start), offsets, 0);
                    let run = first.base_offset()..first.end_offset();
                    SegmentRead { end: (run.start, 0), run, ..read }
                })
            }
        };
        // What the cache has can be read, whatever has become of its file.
        read.run.end = read.run.end.min(self.next_cached(partition, read.offsets.start));
        Read::OnDisk(read)
    }

    /// Where the cache next has an intact batch after `offset`, or else the log's end.
    pub(crate) fn next_cached(&self, partition: PartitionId, offset: Offset) -> Offset {
        let stored = self.get(partition);
        let next = stored.tail.after(offset).find(|batch| !batch.header.is_placeholder());
        next.map_or(stored.log.end, Batch::base_offset)
    }

    pub(crate) fn is_cached(&self, partition: PartitionId, offset: Offset) -> bool {
        self.get(partition).tail.from(offset).is_some()
    }

    /// Bypasses the cache. `None` if no file has the first offset yet.
    pub(crate) fn read_file(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Option<SegmentRead> {
        let stored = self.get(partition);
        let unwritten = stored.tail.first_unwritten();
        if offsets.start >= unwritten.map_or(stored.log.end, |cached| cached.batch.base_offset()) {
            return None;
        }
        let segment = stored.log.segment_at(offsets.start).expect("segments cover the log");
        let run = stored.log.run_at(offsets.start);
        let mut read =
            SegmentRead { run, ..SegmentRead::at(partition, segment, offsets, max_bytes) };
        if let Some(cached) = unwritten.filter(|cached| cached.segment == segment.id) {
            read.end = read.end.min((cached.batch.base_offset(), cached.position));
            read.run.end = read.run.end.min(cached.batch.base_offset());
        }
        Some(read)
    }

    /// Starts a search of `offsets` for a time, unless no segment there reaches it.
    pub(crate) fn seek_time(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        timestamp_ms: i64,
    ) -> Option<SegmentRead> {
        let reaches =
            |s: &&Segment| s.offsets.end > offsets.start && s.max_timestamp_ms >= timestamp_ms;
        let segment = self.get(partition).log.segments.iter().find(reaches)?;
        let span = segment.index.find(|entry| entry.max_timestamp_before_ms < timestamp_ms);
        Some(SegmentRead::new(partition, segment, span, offsets, 0))
    }
}

/// Reads a range a block at a time. A block that is lost reads as zeroes, so that it costs no other.
pub(super) async fn read_blocks(
    disk: &impl Disk,
    name: &str,
    range: Range<u64>,
) -> Result<Vec<u8>, DiskError> {
    let mut bytes = Vec::new();
    for block in (block_start(range.start)..range.end).step_by(BLOCK as usize) {
        let start = block.max(range.start);
        let length = (range.end.min(block + BLOCK) - start) as usize;
        bytes.extend(match disk.read(name, start, length).await {
            Err(error) if error.is_loss() => vec![0; length],
            part => part?,
        });
    }
    Ok(bytes)
}

/// Where the batches end in a segment whose file has only `length` bytes.
pub(super) async fn end_within(
    disk: &impl Disk,
    partition: PartitionId,
    segment: &Segment,
    length: u64,
) -> Result<Offset, DiskError> {
    let is_inside = |entry: &Entry| entry.position <= length;
    let span = segment.index.find(is_inside);
    let read = SegmentRead::new(partition, segment, span, segment.offsets.clone(), 0);
    let Some(entry) = read.entries(disk).await.into_iter().rfind(is_inside) else {
        return Ok(segment.offsets.start);
    };
    let bytes = read.read_range(disk, entry.position..length).await?;
    let last = read.file.batches(bytes.into(), entry.position).last();
    Ok(last.map_or(entry.offset, |last| last.end_offset()))
}

impl SegmentRead {
    fn at(
        partition: PartitionId,
        segment: &Segment,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Self {
        let span = segment.index.find(|entry| entry.offset <= offsets.start);
        Self::new(partition, segment, span, offsets, max_bytes)
    }

    fn new(
        partition: PartitionId,
        segment: &Segment,
        span: IndexSpan,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Self {
        let file = SegmentFile { partition, id: segment.id };
        let end = span.next.map_or((segment.offsets.end, segment.bytes), |next| {
            (next.offset.min(segment.offsets.end), next.position)
        });
        Self { file, span, end, run: segment.offsets.clone(), offsets, max_bytes }
    }

    async fn entries(&self, disk: &impl Disk) -> Vec<Entry> {
        let stored = match self.span.page {
            Some(page) => self.file.read_page(disk, page).await,
            None => None,
        };
        let is_sound = |page: &Vec<Entry>| are_sound(page, self.span.entries[0].offset, self.end.1);
        stored.filter(is_sound).unwrap_or_else(|| self.span.entries.clone())
    }

    /// An offset before which the search can find nothing.
    pub(crate) async fn skip_before(&self, disk: &impl Disk, timestamp_ms: i64) -> Offset {
        let entries = self.entries(disk).await;
        let last = entries.iter().rfind(|entry| entry.max_timestamp_before_ms < timestamp_ms);
        last.unwrap_or(&entries[0]).offset.min(self.end.0).max(self.offsets.start)
    }

    /// As much of a range as the file has, read in pieces. A read allocates its whole length, and
    /// only the end of the file shows that a length from the index is false.
    async fn read_range(&self, disk: &impl Disk, range: Range<u64>) -> Result<Vec<u8>, DiskError> {
        let (name, mut bytes) = (self.file.name(), Vec::new());
        for start in range.clone().step_by(PIECE_BYTES) {
            let length = PIECE_BYTES.min((range.end - start) as usize);
            let piece = match disk.read(&name, start, length).await {
                Err(error) if error.is_not_found() => break,
                Err(error) if error.is_loss() => {
                    read_blocks(disk, &name, start..start + length as u64).await?
                }
                piece => piece?,
            };
            let is_short = piece.len() < length;
            if bytes.is_empty() {
                bytes = piece;
            } else {
                bytes.extend(piece);
            }
            if is_short {
                break;
            }
        }
        Ok(bytes)
    }

    /// Gives at least one batch. Damage is an error only if it covers the first offset.
    pub(crate) async fn run(&self, disk: &impl Disk) -> Result<Vec<Batch>, ReadError> {
        let damaged = |offsets: Range<Offset>| ReadError::Damaged {
            name: self.file.name(),
            offsets: offsets.start.max(self.run.start)..offsets.end.min(self.run.end),
        };
        if self.offsets.start >= self.end.0 {
            return Err(damaged(self.run.clone()));
        }
        // Reading from one entry to another takes whole batches, and trusts no length on disk.
        let entries = self.entries(disk).await;
        let bounds = entries.iter().map(|entry| (entry.offset, entry.position));
        let bounds: Vec<_> = bounds.filter(|&bound| bound < self.end).chain([self.end]).collect();
        let first = bounds.partition_point(|&(offset, _)| offset <= self.offsets.start) - 1;
        let (mut expected, start) = bounds[first];
        let reach = start + INTERVAL_BYTES + self.max_bytes as u64;
        let last = bounds.partition_point(|&(_, position)| position <= reach) - 1;
        let (end_offset, end) = bounds[last.max(first + 1)];

        let bytes = self.read_range(disk, start..end).await.map_err(ReadError::Disk)?;
        let is_short = (bytes.len() as u64) < end - start;
        let mut batches = self.file.batches(bytes.into(), start).peekable();
        while let Some(earlier) = batches.next_if(|batch| batch.end_offset() <= self.offsets.start)
        {
            expected = earlier.end_offset();
        }
        let resumes = match batches.peek() {
            Some(batch) => batch.base_offset().min(end_offset),
            None if is_short => self.run.end,
            None => end_offset,
        };
        if resumes > self.offsets.start {
            return Err(damaged(expected..resumes));
        }
        expected = resumes;
        let consecutive = batches.take_while(|batch| {
            std::mem::replace(&mut expected, batch.end_offset()) == batch.base_offset()
        });
        let offsets = self.offsets.start..self.offsets.end.min(end_offset);
        let mut batches = fitting(consecutive, offsets, self.max_bytes);
        if 2 * batches.iter().map(Batch::size).sum::<usize>() < (end - start) as usize {
            batches.iter_mut().for_each(Batch::detach);
        }
        Ok(batches)
    }
}
