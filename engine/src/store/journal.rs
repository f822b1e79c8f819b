//! A shard's journal: a ring of numbered groups in a file that was written once beforehand.
//!
//! Overwriting allocated blocks is the cheapest durable write that a file system offers. A group
//! starts on a block and shares none, and the next is written only when it is durable. So a bad
//! last group is a torn write, and a bad group before a good one is damage.

use std::collections::BTreeMap;
use std::ops::Range;

use stave_protocol::PartitionId;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::envelope;
use super::segment_file::{Extent, SegmentFile};
use crate::disk::{BLOCK, Disk, DiskError, block_end};
use crate::log::Change;

pub(super) const DIRECTORY: &str = crate::disk::JOURNALS;
const MAGIC: [u8; 8] = *b"STAVEJNL";

/// One item in a group.
#[derive(Debug)]
pub(super) enum JournalRecord {
    Change(PartitionId, Change),
    Delete(PartitionId),
    /// The group's data carries this range of a segment.
    Carried(SegmentFile, Range<u64>),
    /// These whole blocks are durable in the segment itself.
    Written(SegmentFile, Range<u64>),
}

impl JournalRecord {
    /// The most that `Carried` or `Written` takes.
    pub(super) const RANGE_BYTES: usize = 64;

    pub(super) fn append_to(&self, records: &mut Vec<u8>) {
        envelope::encode_to(records, self);
    }
}

/// Where replay starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    /// Random for each incarnation, because the ring still holds valid groups from earlier ones.
    pub(super) salt: u64,
    pub(super) sequence: u64,
}

/// Followed by the records, then their data, then zeroes to the end of the block.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct GroupHeader {
    /// Covers the group's position and everything after this field, except the zeroes.
    crc: U32,
    salt: U64,
    sequence: U64,
    records_bytes: U32,
    data_bytes: U32,
}

impl GroupHeader {
    fn new(cursor: Cursor, records: &[u8], data: &[u8]) -> Self {
        Self {
            crc: U32::ZERO,
            salt: cursor.salt.into(),
            sequence: cursor.sequence.into(),
            records_bytes: (records.len() as u32).into(),
            data_bytes: (data.len() as u32).into(),
        }
    }
}

pub(super) const GROUP_HEADER_BYTES: usize = size_of::<GroupHeader>();

fn checksum(position: u64, group: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&position.to_le_bytes()), &group[size_of::<U32>()..])
}

fn seal(position: u64, group: &mut [u8]) {
    let crc = checksum(position, group);
    group[..size_of::<U32>()].copy_from_slice(&crc.to_le_bytes());
}

/// Which part of the ring is in use. Positions in `used` keep rising from one lap to the next.
#[derive(Debug)]
pub(super) struct Ring {
    capacity: u64,
    used: Range<u64>,
    pub(super) next: Cursor,
}

impl Ring {
    pub(super) fn new(file_bytes: u64, next: Cursor) -> Self {
        Self { capacity: file_bytes - BLOCK, used: 0..0, next }
    }

    /// Where a group would go. One that would wrap starts the next lap instead.
    fn span(&self, bytes: usize) -> Range<u64> {
        let bytes = block_end(bytes as u64);
        let wraps = self.used.end % self.capacity + bytes > self.capacity;
        let start =
            if wraps { self.used.end.next_multiple_of(self.capacity) } else { self.used.end };
        start..start + bytes
    }

    pub(super) fn fits(&self, bytes: usize) -> bool {
        self.span(bytes).end - self.used.start <= self.capacity
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.used.end - self.used.start >= self.capacity / 2
    }

    pub(super) fn end(&self) -> u64 {
        self.used.end
    }

    pub(super) fn release(&mut self, end: u64) {
        self.used.start = end;
    }

    pub(super) fn place(&mut self, records: Vec<u8>, carried: Vec<Extent>) -> Group {
        let data_bytes: usize = carried.iter().map(Extent::len).sum();
        let bytes = GROUP_HEADER_BYTES + records.len() + data_bytes;
        assert!(self.fits(bytes));
        let (span, cursor) = (self.span(bytes), self.next);
        self.used.end = span.end;
        self.next.sequence += 1;
        Group { cursor, position: BLOCK + span.start % self.capacity, bytes, records, carried }
    }
}

/// A group that has its place in the ring.
#[derive(Debug)]
pub(super) struct Group {
    cursor: Cursor,
    position: u64,
    bytes: usize,
    records: Vec<u8>,
    carried: Vec<Extent>,
}

impl Group {
    pub(super) async fn write(&self, disk: &impl Disk, journal: &str) -> Result<(), DiskError> {
        let length = block_end(self.bytes as u64) as usize;
        disk.commit(journal, self.position, length, |buffer| self.fill(buffer)).await
    }

    fn fill(&self, buffer: &mut [u8]) {
        let (group, zeroes) = buffer.split_at_mut(self.bytes);
        zeroes.fill(0);
        let (header, rest) = group.split_at_mut(GROUP_HEADER_BYTES);
        let (records, mut data) = rest.split_at_mut(self.records.len());
        header.copy_from_slice(GroupHeader::new(self.cursor, records, data).as_bytes());
        records.copy_from_slice(&self.records);
        for extent in &self.carried {
            let share = data.split_off_mut(..extent.len()).expect("counted when it was placed");
            extent.fill(extent.range.start, share);
        }
        seal(self.position, group);
    }
}

/// A group with a good checksum, whatever it holds.
#[cfg(any(test, feature = "fuzzing"))]
pub(super) fn forge(cursor: Cursor, position: u64, records: &[u8], data: &[u8]) -> Vec<u8> {
    let header = GroupHeader::new(cursor, records, data);
    let mut group = [header.as_bytes(), records, data].concat();
    seal(position, &mut group);
    group
}

/// Writes every block of a new journal.
pub(super) async fn create(disk: &impl Disk, name: &str, bytes: u64) -> Result<(), DiskError> {
    const PIECE_BYTES: u64 = 4 << 20;
    for start in (0..bytes).step_by(PIECE_BYTES as usize) {
        let header = if start == 0 { envelope::wrap(MAGIC, &[]) } else { Vec::new() };
        let length = PIECE_BYTES.min(bytes - start) as usize;
        disk.write(name, start, length, |buffer| envelope::fill(buffer, &header)).await?;
    }
    Ok(())
}

/// What a journal holds from some cursor on.
pub(super) struct Replay<'a> {
    /// The records and the data of each group, up to the first that is missing.
    pub(super) groups: Vec<(&'a [u8], &'a [u8])>,
    /// Whether a later group shows that the missing one had been durable.
    pub(super) damaged: bool,
}

pub(super) fn scan(file: &[u8], from: Cursor) -> Replay<'_> {
    let group_at = |position: usize| {
        let (header, rest) = GroupHeader::ref_from_prefix(&file[position..]).ok()?;
        if header.salt != from.salt || header.sequence < from.sequence {
            return None;
        }
        let (records, rest) = rest.split_at_checked(header.records_bytes.get() as usize)?;
        let data = rest.get(..header.data_bytes.get() as usize)?;
        let group = &file[position..][..GROUP_HEADER_BYTES + records.len() + data.len()];
        let intact = checksum(position as u64, group) == header.crc.get();
        intact.then_some((header.sequence.get(), (records, data)))
    };
    let mut found: BTreeMap<_, _> =
        (0..file.len()).step_by(BLOCK as usize).filter_map(group_at).collect();
    let groups = (from.sequence..).map_while(|sequence| found.remove(&sequence)).collect();
    Replay { groups, damaged: !found.is_empty() }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        enum JournalRecord {
            Change(PartitionId, Change),
            Delete(PartitionId),
            Carried(SegmentFile, Range<u64>),
            Written(SegmentFile, Range<u64>),
        }

        struct Cursor {
            salt: u64,
            sequence: u64,
        }
    }
}
