//! Starts, ends and targets that no correct leader gives, and those that come closest.

use super::*;
use crate::log::Change;
use crate::replicas::bounds_frame;

/// Batches at offsets 0 and 2, and a leader that sets no target.
fn two_batches() -> Table {
    let mut table = Table::new(EAGER);
    table.cluster.config.compaction = None;
    table.cluster.publish();
    table.write(None, &[(0, 10), (1, 10)]);
    table.write(None, &[(2, 10), (2, 0)]);
    table
}

fn tell_follower(
    table: &Table,
    log_start: i64,
    target: CleanerOffsets,
) -> Result<(), ProtocolError> {
    let frame = Bytes::from(bounds_frame(Offset(log_start), target).concat());
    table.cluster.wires[&1].follower.0.receive(frame.slice(4..))
}

fn target(cleaned: i64, purged: i64) -> CleanerOffsets {
    CleanerOffsets { cleaned: Offset(cleaned), purged: Offset(purged) }
}

fn cleaned(table: &Table, node: usize) -> i64 {
    table.cluster.nodes[node].engine.cleaner_offsets(partition(0)).unwrap().cleaned.0
}

#[test]
fn a_follower_that_is_given_a_start_inside_a_batch_compacts_all_the_same() {
    let mut table = two_batches();
    tell_follower(&table, 1, target(4, 0)).unwrap();
    table.wait(2);
    let writing = table.cluster.nodes[1].writing.as_mut().unwrap();
    assert!(writing.now_or_never().is_none(), "the engine still runs");
    for _ in 0..2 {
        assert_eq!((cleaned(&table, 1), table.offsets(1)), (4, vec![0, 1, 3]));
        table.cluster.restart(1);
    }
}

#[test]
fn a_pass_over_a_segment_that_was_cut_inside_a_batch_ends_and_changes_nothing() {
    let mut table = two_batches();
    table.cluster.wires.clear();
    let engine = table.cluster.nodes[1].engine.clone();
    engine.step(|manager, _| {
        manager.store.change(partition(0), Change::Truncate(Offset(3)));
        manager.store.raise_watermark(partition(0), Offset(3));
        manager.store.change(partition(0), Change::CompactionTarget(target(3, 0)));
    });
    table.wait(3);
    let writing = table.cluster.nodes[1].writing.as_mut().unwrap();
    assert!(writing.now_or_never().is_none(), "the engine still runs");
    assert_eq!((cleaned(&table, 1), table.offsets(1)), (0, vec![0, 1, 2, 3]));
    assert_eq!(table.files(1).len(), 1);
}

/// Each replica has segments of its own, so the leader's start may be inside another's filler.
#[test]
fn deletions_at_any_offset_between_passes_stop_no_replica_from_compacting() {
    for seed in 0..10 {
        let (mut table, mut rng) = (Table::new(EAGER), Rng::with_seed(seed));
        for round in 1..12 {
            for _ in 0..rng.usize(1..8) {
                table.write(None, &[(); 3].map(|()| (rng.u32(..4), rng.usize(1..900))));
            }
            let Position { start, end, .. } =
                table.cluster.leader().position(partition(0)).unwrap();
            table.cluster.delete(Some(rng.i64(start.0..end.0))).unwrap();
            if rng.bool() {
                table.wait(3);
                assert!((0..3).all(|node| cleaned(&table, node) == end.0), "seed {seed}");
            }
            if rng.u8(..4) == 0 {
                table.replace_disk((round + 1) % 3);
            }
            table.cluster.elect(round % 3, &[(round + 1) % 3, (round + 2) % 3]);
        }
    }
}

#[test]
fn a_compaction_target_that_purges_more_than_it_cleans_closes_the_link_and_is_not_adopted() {
    let table = two_batches();
    let cleaner_offsets = || table.cluster.nodes[1].engine.cleaner_offsets(partition(0)).unwrap();
    for purged in [3, i64::MAX] {
        assert!(tell_follower(&table, 0, target(2, purged)).is_err());
        assert_eq!(cleaner_offsets(), target(0, 0));
    }
    tell_follower(&table, 0, target(2, 2)).unwrap();
    assert_eq!(cleaner_offsets(), target(2, 2));
}

#[test]
fn replay_admits_no_cleaner_offsets_that_are_out_of_order_or_beyond_the_log() {
    let table = two_batches();
    let log = table.cluster.leader().manager.borrow().store.get(partition(0)).log.clone();
    for (cleaner_offsets, is_sound) in
        [(target(4, 4), true), (target(2, 3), false), (target(5, 0), false)]
    {
        let (mut targeted, done) = (log.cleaning.clone(), log.cleaning.reaching(cleaner_offsets));
        targeted.target = cleaner_offsets;
        let [targeted, done] = [targeted, done].map(|cleaning| Change::Cleaned(cleaning.into()));
        for change in [Change::CompactionTarget(cleaner_offsets), targeted, done] {
            assert_eq!(log.admits(&change), is_sound, "{change:?}");
        }
    }
}
