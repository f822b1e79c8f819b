//! The bytes of a segment and of its index.
//!
//! A segment is a short header and then Kafka's batches, with two differences. Each batch's CRC
//! is XORed with a seal, a checksum of its place and of the fields that Kafka's CRC leaves out.
//! And padding may fill a block, so that a block is written once and never again.

use std::cell::Cell;
use std::ops::Range;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use stave_protocol::PartitionId;
use stave_protocol::batch::{Batch, Header};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::envelope;
use crate::disk::{BLOCK, Disk, DiskError, WRITES_IN_FLIGHT};
use crate::log::SegmentId;
use crate::log::index::Entry;

pub(super) const DIRECTORY: &str = crate::disk::SEGMENTS;
/// Where the first batch starts.
pub(super) const FILE_HEADER_BYTES: u64 = 64;
/// No batch starts with this byte, since offsets are not negative.
pub(super) const PADDING: u8 = 0xff;
const SEGMENT_MAGIC: [u8; 8] = *b"STAVESEG";
pub(super) const INDEX_MAGIC: [u8; 8] = *b"STAVEIDX";

/// The name of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentFile {
    pub(crate) partition: PartitionId,
    pub(crate) id: SegmentId,
}

/// What a seal covers, beside the partition's index. It is aligned, so that it is summed by words.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Sealed {
    topic: [u8; 16],
    id: u64,
    position: u64,
    fields: [u8; Header::CRC_START],
    padding: [u8; 7],
}

impl SegmentFile {
    pub(crate) fn name(&self) -> String {
        format!("{DIRECTORY}/{}-{:012}.log", self.partition, self.id.0)
    }

    pub(super) fn index_name(&self) -> String {
        format!("{DIRECTORY}/{}-{:012}.index", self.partition, self.id.0)
    }

    /// The name of a scratch file, which recovery removes.
    pub(crate) fn draft_name(&self) -> String {
        format!("{DIRECTORY}/{}-{:012}.draft", self.partition, self.id.0)
    }

    /// The id in a segment's or an index's name.
    pub(super) fn id_in(name: &str) -> Option<SegmentId> {
        let stem = name.strip_suffix(".log").or(name.strip_suffix(".index"))?;
        stem.rsplit_once('-')?.1.parse().ok().map(SegmentId)
    }

    /// Seals a header, or unseals a sealed one.
    pub(super) fn toggle_seal(&self, mut header: Header, position: u64) -> Header {
        let (topic, id) = (*self.partition.topic.0.as_bytes(), self.id.0.to_le());
        let fields = *header.as_bytes().first_chunk().expect("a header has these fields");
        let sealed = Sealed { topic, id, position: position.to_le(), fields, padding: [0; 7] };
        let bytes = &sealed.as_bytes()[..std::mem::offset_of!(Sealed, padding)];
        header.crc ^= crc32c::crc32c_append(self.partition.index.cast_unsigned(), bytes);
        header
    }

    /// The intact batches in `bytes`, which were read at `position`. It steps over padding and
    /// damage alike, so damage shows as a gap in the offsets.
    pub(super) fn batches(&self, bytes: Bytes, position: u64) -> impl Iterator<Item = Batch> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let magic_bytes = bytes.get(next + Header::MAGIC_START..)?;
            let (start, batch) = (next..)
                .zip(magic_bytes)
                .filter(|&(_, &magic)| magic == Header::MAGIC)
                .find_map(|(start, _)| Some((start, self.batch_at(&bytes, start, position)?)))?;
            next = start + batch.size();
            Some(batch)
        })
    }

    fn batch_at(&self, bytes: &Bytes, start: usize, position: u64) -> Option<Batch> {
        let (sealed, _) = Header::ref_from_prefix(&bytes[start..]).ok()?;
        let end = start + sealed.batch_bytes()?;
        if !sealed.is_plausible() || end > bytes.len() {
            return None;
        }
        let header = self.toggle_seal(*sealed, position + start as u64);
        Some(Batch { header, body: bytes.slice(start + Header::BYTES..end) })
            .filter(Batch::is_intact)
    }

    pub(super) async fn write_page(
        &self,
        disk: &impl Disk,
        page: u64,
        entries: &[Entry],
    ) -> Result<(), DiskError> {
        let bytes = envelope::wrap(INDEX_MAGIC, &envelope::encode(&(self, page, entries)));
        let fill = |block: &mut [u8]| envelope::fill(block, &bytes);
        disk.write(&self.index_name(), page * BLOCK, BLOCK as usize, fill).await
    }

    /// `None` if the page cannot be had. That only makes a read longer.
    pub(super) async fn read_page(&self, disk: &impl Disk, page: u64) -> Option<Vec<Entry>> {
        let block = disk.read(&self.index_name(), page * BLOCK, BLOCK as usize).await.ok()?;
        let (_, body) = envelope::unwrap(INDEX_MAGIC, &block).ok()?;
        let (file, number, entries): (Self, u64, _) = postcard::from_bytes(body).ok()?;
        (file == *self && number == page).then_some(entries)
    }
}

/// A range of a segment's bytes, held as the batches that touch it.
#[derive(Debug)]
pub(super) struct Extent {
    pub(super) file: SegmentFile,
    pub(super) range: Range<u64>,
    /// The batches with their positions, in order.
    pub(super) batches: Vec<(u64, Batch)>,
}

impl Extent {
    pub(super) fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Sets `buffer` to the segment's bytes from `start` on.
    pub(super) fn fill(&self, start: u64, buffer: &mut [u8]) {
        let (end, mut filled) = (start + buffer.len() as u64, 0);
        let mut place = |position: u64, bytes: &[u8]| {
            let (from, to) = (position.max(start), (position + bytes.len() as u64).min(end));
            if from < to {
                let target = (from - start) as usize..(to - start) as usize;
                buffer[filled..target.start].fill(PADDING);
                filled = target.end;
                buffer[target]
                    .copy_from_slice(&bytes[(from - position) as usize..][..(to - from) as usize]);
            }
        };
        if start < FILE_HEADER_BYTES {
            place(0, &envelope::wrap(SEGMENT_MAGIC, &envelope::encode(&self.file)));
        }
        let first = self.batches.partition_point(|(at, batch)| at + batch.size() as u64 <= start);
        for (position, batch) in self.batches[first..].iter().take_while(|(at, _)| *at < end) {
            place(*position, self.file.toggle_seal(batch.header, *position).as_bytes());
            place(position + Header::BYTES as u64, &batch.body);
        }
        buffer[filled..].fill(PADDING);
    }
}

/// How hard a set of writes may push the device.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    piece_bytes: u64,
    in_flight_bytes: u64,
}

impl Pace {
    /// Two commits together have no more in flight than an urgent checkpoint.
    pub(super) const COMMIT: Self = Self { piece_bytes: 2 << 20, in_flight_bytes: 4 << 20 };
    /// An acknowledgement is waiting for a checkpoint.
    pub(super) const URGENT: Self = Self { piece_bytes: 2 << 20, in_flight_bytes: 8 << 20 };
    /// Little is in flight, so a commit that comes meanwhile does not queue for long.
    pub(super) const BACKGROUND: Self = Self { piece_bytes: 256 << 10, in_flight_bytes: 256 << 10 };
}

/// A large file grows in steps of up to an eighth, since each is a trip to a kernel thread.
fn allocation(length: u64) -> u64 {
    let step = match length >> 20 {
        0..8 => BLOCK,
        8..64 => 1 << 20,
        _ => 8 << 20,
    };
    length.next_multiple_of(step)
}

/// Writes extents of whole blocks to their segments. The pace may change meanwhile.
pub(super) async fn write_extents(
    disk: &impl Disk,
    extents: &[Extent],
    pace: &Cell<Pace>,
) -> Result<(), DiskError> {
    let (mut in_flight, mut in_flight_bytes) = (FuturesUnordered::new(), 0);
    for extent in extents {
        let mut next = extent.range.start;
        while next < extent.range.end {
            let (start, pace) = (next, pace.get());
            let length = pace.piece_bytes.min(extent.range.end - start);
            next += length;
            while in_flight.len() == WRITES_IN_FLIGHT
                || in_flight_bytes + length > pace.in_flight_bytes
            {
                in_flight_bytes -= in_flight.next().await.expect("one piece always fits")?;
            }
            in_flight_bytes += length;
            in_flight.push(async move {
                let fill = |buffer: &mut [u8]| extent.fill(start, buffer);
                let name = extent.file.name();
                disk.expect_length(&name, allocation(extent.range.end)).await;
                disk.write(&name, start, length as usize, fill).await.map(|()| length)
            });
        }
    }
    in_flight.try_for_each(async |_| Ok(())).await
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct SegmentFile {
            partition: PartitionId,
            id: SegmentId,
        }
    }
}
