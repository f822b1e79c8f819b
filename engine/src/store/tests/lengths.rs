//! Lengths and positions that have a good checksum, and that no file can have.

use super::*;
use crate::disk::block_end;
use crate::log::Segment;

const FAR: u64 = 1 << 50;

/// One open segment of one batch, and an empty journal.
fn one_batch() -> (Rig, Segment) {
    let mut rig = Rig::new(1 << 30);
    rig.append(0, 1, 100);
    rig.settle();
    rig.restart();
    let segment = rig.store.get(partition(0)).log.segments[0].clone();
    (rig, segment)
}

/// Whether recovery takes a first group of these records for damage.
fn is_damage(rig: &Rig, records: &[JournalRecord], data: &[u8]) -> bool {
    let (disk, mut bytes) = (rig.disk.copy(), Vec::new());
    records.iter().for_each(|record| record.append_to(&mut bytes));
    let group = journal::forge(rig.store.ring.next, BLOCK, &bytes, data);
    disk.edit(JOURNAL, |file| file[BLOCK as usize..][..group.len()].copy_from_slice(&group));
    reopen(&disk, 1).damage().is_some()
}

#[test]
fn an_append_that_leaves_more_than_padding_before_it_is_damage() {
    let (rig, segment) = one_batch();
    let file = SegmentFile { partition: partition(0), id: segment.id };
    let is_damage_at = |position: u64| {
        let mut next = batch(1, 10, 0);
        next.header.base_offset = 1.into();
        let append = Change::Append { header: next.header, position, now_ms: 0, marker: None };
        let carried = JournalRecord::Carried(file, position..position + next.size() as u64);
        is_damage(
            &rig,
            &[JournalRecord::Change(file.partition, append), carried],
            &vec![0; next.size()],
        )
    };
    let end = block_end(segment.bytes);
    assert_eq!([FAR, end + 1, end].map(is_damage_at), [true, true, false]);
}

#[test]
fn a_cleaned_segment_or_a_patch_that_is_too_long_for_its_index_is_damage() {
    let (rig, segment) = one_batch();
    for change in [Change::Replace, Change::Patch] {
        let is_damage_with = |bytes| {
            let state = crate::log::SegmentState::Closed;
            let change = change(Segment { bytes, state, ..segment.clone() });
            is_damage(&rig, &[JournalRecord::Change(partition(0), change)], &[])
        };
        // One batch can take 2 GiB.
        assert_eq!([FAR, (2 << 30) + (1 << 20)].map(is_damage_with), [true, false]);
    }
}

#[test]
fn carried_bytes_that_no_append_of_their_group_accounts_for_are_damage() {
    let (rig, segment) = one_batch();
    let file = SegmentFile { partition: partition(0), id: segment.id };
    assert!(is_damage(&rig, &[JournalRecord::Carried(file, 100..101)], &[0]));

    let (mut next, position) = (batch(1, 10, 0), block_end(segment.bytes));
    next.header.base_offset = 1.into();
    let is_damage_with = |bytes: usize| {
        let append = Change::Append { header: next.header, position, now_ms: 0, marker: None };
        let carried = JournalRecord::Carried(file, position..position + bytes as u64);
        is_damage(&rig, &[JournalRecord::Change(file.partition, append), carried], &vec![0; bytes])
    };
    assert_eq!([next.size(), next.size() + 1].map(is_damage_with), [false, true]);
}

#[test]
fn a_read_takes_no_more_memory_than_the_file_has_whatever_the_manifest_says() {
    let ((mut rig, _), id) = (one_batch(), partition(0));
    rig.store.logs.get_mut(&id).unwrap().log.segments[0].bytes = FAR;
    assert_eq!(read(&rig.store, &rig.disk, id, Offset(0), 1).unwrap(), rig.model[&id]);
    rig.disk.edit(&rig.segment_names()[0], |bytes| bytes[100] ^= 1);
    let damaged = read(&rig.store, &rig.disk, id, Offset(0), 1);
    assert!(matches!(damaged, Err(ReadError::Damaged { .. })));
}

#[test]
fn a_batch_that_takes_several_reads_comes_whole() {
    let mut rig = Rig::new(1 << 30);
    rig.append(0, 1, 20 << 20);
    rig.settle();
    assert!(recovered_contents(&rig.disk, 1) == rig.model);
}
