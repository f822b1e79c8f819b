//! Files that no longer hold what was written.

use super::*;

#[test]
fn damage_before_the_last_group_is_reported_until_the_controller_knows() {
    let mut rig = Rig::new(1 << 20);
    for _ in 0..3 {
        rig.append(0, 1, 100);
        rig.settle();
    }
    rig.disk.edit(JOURNAL, |bytes| bytes[2 * BLOCK as usize + 60] ^= 1);
    let damage = Damage { shards: vec![ShardId(0)], shards_then: 1 };
    assert_eq!(reopen(&rig.disk, 1).damage(), Some(&damage));
    let again = reopen(&rig.disk, 2);
    assert_eq!(again.damage(), Some(&damage));
    block_on(again.forget_damage(&rig.disk)).unwrap();
    assert_eq!(recovered_contents(&rig.disk, 1)[&partition(0)], rig.model[&partition(0)][..1]);
}

#[test]
fn a_manifest_survives_damage_to_one_copy_and_losing_both_deletes_no_record() {
    let mut rig = Rig::new(1 << 20);
    rig.append(0, 1, 100);
    rig.settle();
    rig.restart();
    rig.disk.edit(MANIFEST, |bytes| bytes[30] ^= 1);
    assert_eq!(recovered_contents(&rig.disk, 1), rig.model);

    let segment = rig.segment_names().remove(0);
    rig.disk.edit(MANIFEST, |bytes| bytes.fill(0));
    assert!(reopen(&rig.disk, 1).damage().is_some());
    assert!(rig.disk.names().contains(&format!("{segment}.orphan")));
}

#[test]
fn files_without_their_layout_are_refused_and_left_alone() {
    let mut rig = Rig::new(1 << 20);
    rig.append(0, 1, 100);
    rig.settle();
    block_on(rig.disk.remove(layout::NAME)).unwrap();
    let names = rig.disk.names();
    let refusal = block_on(recover(&rig.disk, 1, JOURNAL_BYTES, 99));
    assert!(matches!(refusal, Err(RecoveryError::NoLayout)));
    assert_eq!(rig.disk.names(), names);
}

#[test]
fn every_flipped_bit_in_a_segment_costs_its_batch_and_no_other() {
    let mut rig = Rig::new(1 << 20);
    (0..3).for_each(|_| rig.append(0, 2, 10));
    rig.settle();
    rig.restart();
    let (id, name) = (partition(0), rig.segment_names().remove(0));
    let batches = &rig.model[&id];
    let middle = FILE_HEADER_BYTES as usize + batches[0].size();
    for bit in 0..8 * batches[1].size() {
        let flip = |bytes: &mut Vec<u8>| bytes[middle + bit / 8] ^= 1 << (bit % 8);
        rig.disk.edit(&name, flip);
        let from = |offset| read(&rig.store, &rig.disk, id, Offset(offset), 1 << 20);
        assert_eq!(from(0).unwrap(), batches[..1], "bit {bit}");
        assert!(
            matches!(from(3), Err(ReadError::Damaged { offsets, .. }) if offsets == (Offset(2)..Offset(4)))
        );
        assert_eq!(from(4).unwrap(), batches[2..], "bit {bit}");
        rig.disk.edit(&name, flip);
    }
}

#[test]
fn a_long_segment_is_read_through_its_index_pages_and_also_without_them() {
    let mut rig = Rig::new(1 << 30);
    for _ in 0..400 {
        rig.append(0, 3, 10_000);
        rig.settle();
    }
    rig.restart();
    let (id, batches) = (partition(0), &rig.model[&partition(0)]);
    let index = rig.disk.names().into_iter().find(|name| name.ends_with(".index")).unwrap();
    for damaged in [false, true] {
        for batch in batches.iter().step_by(if damaged { 37 } else { 1 }) {
            let inside = Offset(batch.base_offset().0 + 1);
            assert_eq!(
                read(&rig.store, &rig.disk, id, inside, 1).unwrap(),
                std::slice::from_ref(batch)
            );
            let time_ms = batch.header.max_timestamp.get();
            let seek = rig.store.seek_time(id, Offset(0)..Offset(1200), time_ms).unwrap();
            let behind = batch.base_offset().0 - block_on(seek.skip_before(&rig.disk, time_ms)).0;
            assert!(behind >= 0 && (damaged || behind < 9));
        }
        rig.disk.edit(&index, |bytes| bytes.fill(1));
    }
}

/// A good group, one that has rotted, and then a commit that went straight to the segment.
fn with_bulk_after_a_damaged_group() -> (Rig, String) {
    let mut rig = Rig::new(1 << 20);
    for value_bytes in [5000, 100, 50_000] {
        rig.append(0, 1, value_bytes);
        rig.settle();
    }
    rig.disk.edit(JOURNAL, |bytes| bytes[3 * BLOCK as usize + 60] ^= 1);
    let segment = rig.segment_names().remove(0);
    (rig, segment)
}

/// What a power cut would leave of the orphans among the segments.
fn orphans(disk: &MemoryDisk) -> Vec<Vec<u8>> {
    let disk = disk.copy();
    let is_orphan = |name: &&String| name.starts_with("segments") && name.ends_with(".orphan");
    disk.names().iter().filter(is_orphan).map(|name| disk.edit(name, |all| all.clone())).collect()
}

#[test]
fn what_a_segment_has_after_a_damaged_group_is_set_aside_through_a_power_cut_at_any_step() {
    for steps in 0.. {
        let (mut rig, segment) = with_bulk_after_a_damaged_group();
        // The first batch ends inside the second block, where replay pads over the next two.
        let tail = rig.disk.edit(&segment, |bytes| bytes[BLOCK as usize..].to_vec());
        let is_over = run_for(steps, recover(&rig.disk, 1, JOURNAL_BYTES, u64::MAX)).is_some();
        assert!(!is_over || rig.disk.copy().names().contains(&format!("{JOURNAL}.orphan")));
        rig.disk.lose_power(&mut Rng::with_seed(steps as u64));
        rig.restart();
        assert!(orphans(&rig.disk) == [tail], "{steps} steps");
        assert!(contents(&rig.store, &rig.disk)[&partition(0)] == rig.model[&partition(0)][..1]);
        if is_over {
            break;
        }
    }
}

#[test]
fn a_second_loss_at_the_same_place_leaves_the_first_orphan_alone() {
    let (mut rig, _) = with_bulk_after_a_damaged_group();
    for set in 2..4 {
        rig.restart();
        let earlier = orphans(&rig.disk);
        rig.append(0, 1, 50_000);
        rig.settle();
        block_on(rig.disk.remove(&format!("journals/{set}-0.journal"))).unwrap();
        rig.restart();
        assert!(orphans(&rig.disk).split_last().is_some_and(|(_, rest)| rest == earlier));
    }
}

#[test]
fn a_lost_sector_costs_an_orphan_only_its_own_block() {
    let ((mut rig, segment), block) = (with_bulk_after_a_damaged_group(), BLOCK as usize);
    let mut tail = rig.disk.edit(&segment, |bytes| bytes[block..].to_vec());
    tail[2 * block..3 * block].fill(0);
    rig.disk.lose_sector(&segment, 3 * BLOCK + 512);
    rig.restart();
    assert!(orphans(&rig.disk) == [tail]);
}

#[test]
fn space_that_was_only_allocated_is_not_set_aside() {
    let (mut rig, segment) = with_bulk_after_a_damaged_group();
    rig.disk.edit(&segment, |bytes| bytes.fill(0));
    rig.restart();
    assert!(orphans(&rig.disk).is_empty());
}

#[test]
fn records_that_were_set_aside_never_pass_for_a_newer_format() {
    let (mut rig, segment) = with_bulk_after_a_damaged_group();
    let mut newer = [&b"STAVESEG"[..], &9u32.to_le_bytes(), &[0; 4]].concat();
    newer.extend(crc32c::crc32c(&newer).to_le_bytes());
    assert!(matches!(
        envelope::unwrap(*b"STAVESEG", &newer),
        Err(envelope::Unreadable::Newer { .. })
    ));
    rig.disk.edit(&segment, |bytes| bytes[BLOCK as usize..][..20].copy_from_slice(&newer));
    rig.restart();
    assert!(orphans(&rig.disk)[0].starts_with(&newer));

    let root = tempfile::tempdir().unwrap();
    for name in rig.disk.names() {
        let path = root.path().join(&name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        rig.disk.edit(&name, |bytes| std::fs::write(path, bytes)).unwrap();
    }
    check_formats(&[root.path().into()]).unwrap();
}
