//! The fuzzer's targets for files: a sound data directory, with one part of it replaced.

use futures::executor::block_on;
use stave_protocol::batch::{Batch, Header};
use stave_protocol::{LeaderEpoch, Offset, PartitionEpoch};
use zerocopy::{FromBytes, IntoBytes};

use super::journal::{self, Cursor, JournalRecord};
use super::segment_file::{FILE_HEADER_BYTES, INDEX_MAGIC, SegmentFile};
use super::{Store, envelope, recover};
use crate::disk::{BLOCK, MemoryDisk};
use crate::fuzzing::Target;
use crate::log::{Change, CleanerOffsets, Log, SegmentId};
use crate::testing::{batch, config, partition};

/// One group: the length of its records as a `u16`, the records, and their data.
pub const JOURNAL: Target = Target { name: "journal", run: journal, seeds: journal_seeds };
/// What follows a segment's header.
pub const SEGMENTS: Target = Target { name: "segments", run: segments, seeds: segment_seeds };
/// The body of an index page.
pub const INDEXES: Target = Target { name: "indexes", run: indexes, seeds: index_seeds };

const JOURNAL_BYTES: u64 = 16 << 10;
const SALT: u64 = 2;
/// A sound group can append gigabytes, which a disk in memory has no room for. It has for these.
const APPENDED_BYTES_MAX: usize = 32 << 20;

fn first_segment() -> SegmentFile {
    SegmentFile { partition: partition(0), id: SegmentId(0) }
}

fn open(disk: &MemoryDisk, salt: u64) -> (Store, bool) {
    let mut recovery = block_on(recover(disk, 1, JOURNAL_BYTES, salt)).expect("it has a layout");
    (Store::new(recovery.shards.remove(0), 0), recovery.damage().is_none())
}

fn placed(value_bytes: usize, offset: i64) -> Batch {
    let mut batch = batch(1, value_bytes, offset);
    (batch.header.base_offset, batch.header.leader_epoch) = (offset.into(), 0.into());
    batch
}

/// A closed segment of three batches, and an empty journal.
fn directory(value_bytes: usize) -> (MemoryDisk, Store) {
    let (disk, id) = (MemoryDisk::default(), partition(0));
    let (mut store, _) = open(&disk, 1);
    store.open(id);
    (0..3).for_each(|offset| store.append(id, placed(value_bytes, offset), &config(1 << 20), 0));
    store.change(id, Change::Close);
    while let Some(commit) = store.take_commit() {
        block_on(commit.run(&disk, async {})).expect("the disk has no fault");
        store.finish_commit(&commit);
        if let Some(checkpoint) = commit.checkpoint {
            block_on(checkpoint.run(&disk)).expect("the disk has no fault");
            store.finish_checkpoint(&checkpoint);
        }
    }
    let (store, _) = open(&disk, SALT);
    (disk, store)
}

/// What a read from each of the first few offsets gives, after a check that it starts there.
fn read_each(store: &Store, disk: &MemoryDisk) -> Vec<Option<Batch>> {
    let mut firsts = Vec::new();
    for id in store.partitions() {
        let Log { start, end, .. } = store.get(id).log;
        if let Some(search) = store.seek_time(id, start..end, 1) {
            block_on(search.skip_before(disk, 1));
        }
        for offset in (start.0..end.0).take(5).map(Offset) {
            let batches = block_on(store.read(id, offset..end, 1 << 20).run(disk)).ok();
            let first = batches.map(|batches| batches[0].clone());
            if let Some(first) = &first {
                assert!((first.base_offset()..first.end_offset()).contains(&offset));
                assert!(first.is_intact());
            }
            firsts.push(first);
        }
    }
    firsts
}

fn journal(input: &[u8]) -> bool {
    thread_local!(static SOUND: MemoryDisk = directory(10).0);
    let Some((&length, rest)) = input.split_first_chunk() else { return false };
    let rest = &rest[..rest.len().min(BLOCK as usize)];
    let (records, data) = rest.split_at(rest.len().min(u16::from_le_bytes(length).into()));
    journal::scan(input, Cursor { salt: 0, sequence: 0 });

    let disk = SOUND.with(MemoryDisk::copy);
    let group = journal::forge(Cursor { salt: SALT, sequence: 0 }, BLOCK, records, data);
    disk.edit("journals/1-0.journal", |file| {
        file[BLOCK as usize..][..group.len()].copy_from_slice(&group)
    });
    let mut recovery = match block_on(recover(&disk, 1, JOURNAL_BYTES, SALT + 1)) {
        Ok(recovery) => recovery,
        Err(_) if appended_bytes(records) > APPENDED_BYTES_MAX => return false,
        Err(error) => panic!("the disk has no fault, but: {error}"),
    };
    read_each(&Store::new(recovery.shards.remove(0), 0), &disk);
    recovery.damage().is_none()
}

/// The size of a group's batches, by their headers.
fn appended_bytes(mut records: &[u8]) -> usize {
    let mut bytes = 0;
    while let Ok((record, rest)) = postcard::take_from_bytes(records) {
        if let JournalRecord::Change(_, Change::Append { header, .. }) = record {
            bytes += header.batch_bytes().expect("checked in decoding");
        }
        records = rest;
    }
    bytes
}

fn journal_seeds() -> Vec<Vec<u8>> {
    let (_, store) = directory(10);
    let (id, log, next) = (partition(0), &store.get(partition(0)).log, placed(10, 3));
    let (file, segment) = (SegmentFile { id: SegmentId(1), ..first_segment() }, &log.segments[0]);
    let data = [&[0; FILE_HEADER_BYTES as usize], next.header_bytes(), next.body()].concat();
    let append = Change::Append {
        header: next.header,
        position: FILE_HEADER_BYTES,
        now_ms: 0,
        marker: None,
    };
    let changes = [
        Change::Epoch(LeaderEpoch(1)),
        Change::HighWatermark(Offset(2)),
        Change::Start(Offset(1)),
        Change::Truncate(Offset(2)),
        Change::Reset(log.origin()),
        Change::ExpireProducers { cutoff_ms: 1 },
        Change::Patch(segment.clone()),
        Change::CompactionTarget(CleanerOffsets::default()),
        Change::Replace(segment.clone()),
        Change::Cleaned(Box::default()),
        Change::DeleteBefore(Offset(1)),
        Change::Added(PartitionEpoch(1)),
        Change::Join(LeaderEpoch(1)),
    ];
    let lasts = changes.map(|change| JournalRecord::Change(id, change));
    let seed = |last: JournalRecord| {
        let mut records = Vec::new();
        JournalRecord::Change(id, Change::Roll { segment: file.id, now_ms: 0 })
            .append_to(&mut records);
        JournalRecord::Change(id, append.clone()).append_to(&mut records);
        JournalRecord::Carried(file, 0..data.len() as u64).append_to(&mut records);
        last.append_to(&mut records);
        [&(records.len() as u16).to_le_bytes()[..], &records, &data].concat()
    };
    lasts
        .into_iter()
        .chain([JournalRecord::Delete(id), JournalRecord::Written(file, 0..BLOCK)])
        .map(seed)
        .collect()
}

fn segments(input: &[u8]) -> bool {
    thread_local!(static SOUND: (MemoryDisk, Store) = directory(10));
    let (file, mut bytes) = (first_segment(), input.to_vec());
    let mut start = 0;
    while let Ok((mut header, rest)) = Header::read_from_prefix(&bytes[start..])
        && let Some(body) = header.batch_bytes().and_then(|size| rest.get(..size - Header::BYTES))
    {
        let size = Header::BYTES + body.len();
        header.crc = header.checksum(body).into();
        let sealed = file.toggle_seal(header, FILE_HEADER_BYTES + start as u64);
        bytes[start..][..Header::BYTES].copy_from_slice(sealed.as_bytes());
        start += size;
    }
    SOUND.with(|(disk, store)| {
        disk.edit(&file.name(), |old| drop(old.splice(FILE_HEADER_BYTES as usize.., bytes)));
        read_each(store, disk).iter().all(Option::is_some)
    })
}

fn segment_seeds() -> Vec<Vec<u8>> {
    let bytes = |batch: Batch| [batch.header_bytes(), batch.body()].concat();
    let plain = (0..3).flat_map(|offset| bytes(placed(10, offset))).collect();
    vec![plain, bytes(Batch::filler(Offset(0)..Offset(3), LeaderEpoch(0)))]
}

/// Batches this large each get an entry.
const INDEXED_BYTES: usize = 64 << 10;

fn indexes(input: &[u8]) -> bool {
    thread_local!(static SOUND: (MemoryDisk, Store) = directory(INDEXED_BYTES));
    let page = envelope::wrap(INDEX_MAGIC, input);
    SOUND.with(|(disk, store)| {
        disk.edit(&first_segment().index_name(), |file| *file = page);
        let firsts = read_each(store, disk);
        // A page that names the wrong places may cost a read, but never gives another batch.
        for (offset, first) in (0..).zip(&firsts) {
            assert!(first.as_ref().is_none_or(|first| first.header.max_timestamp == offset));
        }
        block_on(first_segment().read_page(disk, 0)).is_some() && firsts.iter().all(Option::is_some)
    })
}

fn index_seeds() -> Vec<Vec<u8>> {
    let (disk, _) = directory(INDEXED_BYTES);
    let body =
        |file: &mut Vec<u8>| envelope::unwrap(INDEX_MAGIC, file).map(|(_, body)| body.to_vec());
    vec![disk.edit(&first_segment().index_name(), body).expect("it was just written")]
}
