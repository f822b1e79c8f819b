//! Compaction that meets a crash, damage, a full disk, an unclean election or a reader.

use std::pin::pin;

use super::*;
use crate::testing::{run_for, stepping_disk};

/// One replica, on a disk that can be stopped at any step.
fn alone() -> Table {
    let mut table = Table::new(EAGER);
    table.cluster.state.replicas.truncate(1);
    table.cluster.nodes[0] = table.cluster.start(0, Some(stepping_disk()));
    table.cluster.elect(0, &[]);
    table
}

fn before_a_pass() -> Table {
    let (mut table, mut rng) = (alone(), Rng::with_seed(1));
    for round in 0..2 {
        // The second pass removes the tombstones that the first has left.
        table.wait(round);
        (0..40).for_each(|_| table.write_at_random(&mut rng, 30));
        [10, 11].into_iter().for_each(|producer| table.end(producer, producer == 10));
    }
    table.put(0, 10);
    table
}

/// Runs the next tick's pass for so many steps, and says whether it is over.
fn run_pass(table: &mut Table, steps: usize) -> bool {
    let Cluster { nodes, pool, now, .. } = &mut table.cluster;
    nodes[0].writing = None;
    pool.run_until_stalled();
    now.set(now.get() + Duration::from_secs(1));
    let engine = &nodes[0].engine;
    engine.tick();
    assert!(run_for(steps, engine.run()).is_none());
    let manager = engine.manager.borrow();
    let stored = manager.store.get(partition(0));
    stored.saved_cleaned == stored.log.end
        && nodes[0].disk.names().iter().filter(|name| name.ends_with(".log")).count()
            == stored.log.segments.len()
}

#[test]
fn a_power_cut_at_any_step_of_a_pass_loses_nothing_and_leaves_nothing_behind() {
    for steps in 0.. {
        let mut table = before_a_pass();
        let is_over = run_pass(&mut table, steps);
        table.cluster.nodes[0].disk.lose_power(&mut Rng::with_seed(steps as u64));
        table.cluster.restart(0);
        table.cluster.elect(0, &[]);
        table.check(0);
        assert!(latest(&table.consume(1000)) == latest(&table.committed));

        table.wait(5);
        table.check(0);
        assert_eq!(table.offsets(0).len(), latest(&table.committed).len());
        let manager = table.cluster.leader().manager.borrow();
        assert_eq!(table.files(0).len(), manager.store.get(partition(0)).log.segments.len());
        if is_over {
            assert!(steps > 20, "a pass has many steps");
            break;
        }
    }
}

#[test]
fn a_pass_gives_its_space_back_when_the_disk_fills_and_begins_again_later() {
    let mut table = alone();
    table.cluster.config.segment_bytes = 1 << 30;
    table.cluster.publish();
    (0..60).for_each(|number| table.put(number % 50, 20_000));
    table.cluster.now.set(Duration::from_secs(1));
    let engine = table.cluster.leader().clone();
    table.cluster.nodes[0].writing = None;
    table.cluster.settle();
    engine.tick();
    let mut running = pin!(engine.run());
    while table.files(0).len() == 1 {
        assert!(run_for(1, &mut running).is_none());
    }
    table.cluster.nodes[0].disk.set_full(true);
    let mut wait = |table: &mut Table, seconds| {
        for _ in 0..seconds {
            table.wait(1);
            assert!(run_for(1000, &mut running).is_none());
        }
        (table.files(0).len(), table.offsets(0).len())
    };
    assert_eq!(wait(&mut table, 30), (1, 60));
    table.cluster.nodes[0].disk.set_full(false);
    assert_eq!(wait(&mut table, 2), (1, 50));
}

#[test]
fn a_fetch_that_a_pass_overtakes_shows_no_aborted_record_and_finds_no_damage() {
    for steps in 0.. {
        let mut table = alone();
        table.write(Some(10), &[(0, 10)]);
        table.end(10, false);
        table.put(1, 10);
        table.cluster.restart(0);
        table.cluster.elect(0, &[]);
        let (engine, id) = (table.cluster.leader().clone(), partition(0));
        let mut fetch =
            pin!(engine.fetch_isolated(id, None, Isolation::Committed, Offset(0), 1000, true));
        assert!(run_for(1, &mut fetch).is_none());
        let is_over = run_pass(&mut table, steps);
        assert!(visible(&block_on(fetch).unwrap()) == table.committed);
        assert_eq!(engine.counters().damage_found, 0);
        if is_over {
            break;
        }
    }
}

#[test]
fn damage_to_any_batch_of_a_cleaned_segment_is_found_and_repaired() {
    let cleaned = || {
        let mut table = Table::new(EAGER);
        for number in [0, 0, 1, 0, 0, 2, 0] {
            table.write((number == 2).then_some(1), &[(number, 10), (0, 10)]);
        }
        table.wait(3);
        table
    };
    let (before, mut position) = (cleaned().cluster.log(0), 64);
    assert!(before.iter().any(|batch| batch.header.is_empty()));
    for batch in &before {
        let mut table = cleaned();
        let rot = |bytes: &mut Vec<u8>| bytes[position + 25] ^= 1;
        table.cluster.nodes[0].disk.edit(&table.files(0)[0], rot);
        position += batch.size();
        let offset = batch.base_offset();
        assert_eq!(table.cluster.fetch(offset.0), damaged(offset.0..batch.end_offset().0, false));
        table.cluster.settle();
        assert!(table.cluster.log(0) == before);

        table.put(0, 10);
        table.wait(3);
        table.check(0);
        assert_eq!(table.files(0).len(), 1, "the next pass takes the patch in");
    }
}

#[test]
fn a_repair_waits_until_the_other_replica_has_removed_what_was_aborted() {
    let mut table = Table::new(EAGER);
    table.write(Some(10), &[(0, 10)]);
    table.end(10, false);
    table.put(1, 10);
    let followers = [1, 2].map(|node| table.cluster.nodes[node].disk.clone());
    followers.iter().for_each(|disk| disk.set_full(true));
    table.wait(3);
    table.cluster.nodes[0].disk.edit(&table.files(0)[0], |bytes| bytes[80] ^= 1);
    for _ in 0..3 {
        assert_eq!(table.cluster.fetch(0), damaged(0..1, false));
        table.wait(1);
    }
    followers.iter().for_each(|disk| disk.set_full(false));
    table.wait(5);
    assert!(table.consume(1000) == table.committed);
}

#[test]
fn a_pass_that_meets_damage_goes_on_once_a_more_compacted_replica_has_repaired_it() {
    let mut table = Table::new(EAGER);
    (0..6).for_each(|_| table.put(0, 2500));
    table.cluster.restart(1);
    table.cluster.elect(0, &[1, 2]);
    table.cluster.nodes[1].disk.edit(&table.files(1)[1], |bytes| bytes[1000] ^= 1);
    table.wait(6);
    assert_eq!(table.cluster.nodes[1].engine.counters().repairs, 1);
    assert_eq!((table.offsets(1), table.files(1).len()), (vec![5], 1));
}

#[test]
fn compaction_goes_on_past_a_range_with_no_intact_copy_and_leaves_it_unreadable() {
    let mut table = Table::new(EAGER);
    (0..6).for_each(|number| table.put(number / 2, 2500));
    for node in 0..3 {
        table.cluster.restart(node);
        table.cluster.nodes[node].disk.edit(&table.files(node)[1], |bytes| bytes[1000] ^= 1);
    }
    table.cluster.elect(0, &[1, 2]);
    for end in 7..9 {
        table.put(0, 10);
        table.wait(10);
        for (node, Node { engine, .. }) in table.cluster.nodes.iter().enumerate() {
            assert_eq!(engine.cleaner_offsets(partition(0)).unwrap().cleaned, Offset(end));
            let read = |offset| block_on(engine.inspect(partition(0), Offset(offset)));
            assert!(read(0).unwrap().iter().all(|batch| batch.header.is_empty()), "{node}");
            assert!(read(2).is_none() && !read(3).unwrap()[0].header.is_empty(), "{node}");
        }
        assert_eq!(table.cluster.fetch(0), damaged(2..3, true));
    }
}

#[test]
fn a_new_follower_stops_at_a_lost_range_that_may_hold_the_marker_of_an_open_transaction() {
    let mut table = Table::new(EAGER);
    table.cluster.config.compaction = None;
    table.cluster.publish();
    table.write(Some(10), &[(0, 10)]);
    table.end(10, false);
    table.put(1, 10);
    table.cluster.pass(Duration::from_secs(3));
    let position = 64 + table.cluster.log(0)[0].size() + 30;
    for node in 0..2 {
        table.cluster.restart(node);
    }
    table.cluster.nodes[2] = table.cluster.start(2, None);
    for node in 0..2 {
        table.cluster.nodes[node].disk.edit(&table.files(node)[0], |bytes| bytes[position] ^= 1);
    }
    table.cluster.elect(0, &[1]);
    table.cluster.connect(2);
    table.wait(10);
    assert_eq!(table.cluster.fetch(1), damaged(1..2, true));
    assert_eq!(table.cluster.nodes[2].engine.position(partition(0)).unwrap().end, Offset(1));
}

#[test]
fn a_follower_whose_log_ends_inside_a_removed_range_goes_on_from_there() {
    let mut table = Table::new(EAGER);
    (0..3).for_each(|_| table.put(0, 10));
    table.cluster.wires.remove(&2);
    table.cluster.state.isr.retain(|broker| broker.0 != 2);
    table.cluster.publish();
    (0..3).for_each(|_| table.put(0, 10));
    table.wait(3);
    assert_eq!(table.cluster.log(0).len(), 2);
    table.cluster.connect(2);
    table.cluster.settle();
    assert_eq!(table.offsets(2), [0, 1, 2, 5]);
}

#[test]
fn an_unclean_election_below_the_cleaned_point_brings_the_older_values_back() {
    let mut table = Table::new(EAGER);
    table.write(None, &[(0, 10), (1, 10)]);
    let old = table.committed.clone();
    table.cluster.elect(0, &[1]);
    table.write(None, &[(0, 10), (1, 0), (2, 10)]);
    table.wait(3);
    assert_eq!(table.offsets(1), [2, 3, 4]);

    table.committed = old;
    table.cluster.elect(2, &[0, 1]);
    table.put(3, 10);
    table.wait(3);
    (0..3).for_each(|node| table.check(node));
}

#[test]
fn a_replica_that_missed_its_removal_brings_back_no_deleted_key_when_it_is_added_again() {
    let mut table = Table::new(EAGER);
    table.put(5, 10);
    table.write(Some(10), &[(6, 10)]);
    table.cluster.remove_unnoticed(2);
    table.put(5, 0);
    table.end(10, false);
    table.put(7, 10);
    table.wait(10);
    assert_eq!(table.offsets(0), [4]);

    table.cluster.restart(2);
    table.cluster.add(2);
    table.check(2);
    assert_eq!(table.offsets(2), [4]);
}

#[test]
fn a_replica_restored_from_before_a_purge_brings_back_no_deleted_key() {
    let mut table = Table::new(EAGER);
    table.put(5, 10);
    table.write(Some(10), &[(6, 10)]);
    let backup = table.cluster.nodes[2].disk.copy();
    table.put(5, 0);
    table.end(10, false);
    table.put(7, 10);
    table.wait(10);
    assert_eq!(table.offsets(0), [4]);

    table.cluster.nodes[2] = table.cluster.start(2, Some(backup));
    table.cluster.elect(0, &[1, 2]);
    table.check(2);
    assert_eq!(table.offsets(2), [4]);
    assert_eq!(table.cluster.nodes[2].engine.counters().resets, 1);
}

#[test]
fn a_pass_that_gets_no_further_is_not_repeated_before_the_next_survey() {
    let mut table = alone();
    // More keys than the map has room for, all at one offset. Only a faulty leader sends that.
    let mut builder = Builder::default();
    (0..8).for_each(|key| builder.push(0, Some(&[key]), None));
    let mut batch = Batch::split_from(&mut builder.finish(None)).unwrap().unwrap();
    let mut body = batch.body.to_vec();
    body.chunks_mut(batch.body.len() / 8).for_each(|record| record[3] = 0);
    (batch.header.last_offset_delta, batch.header.leader_epoch) = (0.into(), 2.into());
    (batch.header.crc, batch.body) = (batch.header.checksum(&body).into(), body.into());
    let Cluster { nodes, config, .. } = &table.cluster;
    nodes[0].engine.step(|manager, _| manager.store.append(partition(0), batch, config, 0));
    table.cluster.settle();
    run_pass(&mut table, 1000);
    assert_eq!(table.cluster.leader().counters().cleanings, 1);
}

#[test]
fn a_restored_log_that_is_corrupt_at_a_removed_tombstone_does_not_bring_the_key_back() {
    for leader in [0, 2] {
        let mut table = Table::new(EAGER);
        [(0, 2500), (1, 2500), (2, 2500), (0, 0), (3, 10)]
            .into_iter()
            .for_each(|(number, size)| table.put(number, size));
        table.cluster.restart(2);
        table.cluster.elect(0, &[1, 2]);
        let (backup, files) = (table.cluster.nodes[2].disk.copy(), table.files(2));
        table.wait(10);
        assert_eq!(table.offsets(0), [1, 2, 4]);

        backup.edit(&files[1], |bytes| bytes[64..].fill(7));
        table.cluster.wires.remove(&2);
        table.cluster.nodes[2] = table.cluster.start(2, Some(backup));
        table.cluster.elect(leader, &[1, 2 - leader]);
        table.wait(20);
        (0..3).for_each(|node| table.check(node));
    }
}
