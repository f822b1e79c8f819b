//! Logs with more dirty keys than the cleaner has memory for.

use super::*;

/// One replica, whose cleaner holds 896 keys in memory.
fn table() -> Table {
    let mut table = Table::new(Compaction { delete_retention_ms: i64::MAX, ..EAGER });
    (table.cluster.cache_bytes, table.cluster.config.segment_bytes) = (60_000, 100_000);
    table.cluster.state.replicas.truncate(1);
    table.cluster.restart(0);
    table.cluster.elect(0, &[]);
    table
}

fn write(table: &mut Table, keys: impl Iterator<Item = u32>) {
    let records = Vec::from_iter(keys.map(|key| (key, 10)));
    records.chunks(100).for_each(|batch| _ = table.write(None, batch));
}

/// Checks that only the latest values are left, and returns the number of passes so far.
fn compact(table: &mut Table) -> u64 {
    table.wait(5);
    table.check(0);
    assert_eq!(table.offsets(0).len(), latest(&table.committed).len());
    assert!(!table.cluster.nodes[0].disk.names().iter().any(|name| name.ends_with(".draft")));
    table.cluster.leader().counters().cleanings
}

#[test]
fn one_pass_compacts_several_times_the_keys_that_fit_in_memory() {
    let (mut table, mut rng) = (table(), Rng::with_seed(1));
    write(&mut table, (0..3000).map(|_| rng.u32(..2500)));
    assert_eq!(compact(&mut table), 1);
    // These replace records of the clean part too.
    write(&mut table, (0..3000).map(|_| rng.u32(..4000)));
    assert_eq!(compact(&mut table), 2);
}

#[test]
fn a_hot_key_does_not_end_a_pass_early() {
    let mut table = table();
    write(&mut table, (0..12_000).map(|number| if number % 6 == 0 { number } else { 1 }));
    assert_eq!(compact(&mut table), 1);
}

#[test]
fn keys_beyond_what_one_spill_holds_take_further_passes() {
    let (mut table, mut rng) = (table(), Rng::with_seed(2));
    write(&mut table, (0..10_000).map(|_| rng.u32(..8000)));
    assert!((2..=4).contains(&compact(&mut table)));
}

#[test]
fn damage_to_the_scratch_file_removes_no_record() {
    let (mut table, mut rng) = (table(), Rng::with_seed(3));
    table.cluster.nodes[0] = table.cluster.start(0, Some(crate::testing::stepping_disk()));
    table.cluster.elect(0, &[]);
    write(&mut table, (0..3000).map(|_| rng.u32(..2500)));
    table.cluster.nodes[0].writing = None;
    table.cluster.settle();
    table.cluster.now.set(Duration::from_secs(1));
    let (engine, disk) = (table.cluster.leader().clone(), table.cluster.nodes[0].disk.clone());
    engine.tick();
    let mut running = Box::pin(engine.run());
    let is_written = |name: &String| {
        name.starts_with("segments/")
            && name.ends_with(".draft")
            && disk.edit(name, |it| it.len() > 50_000)
    };
    while !disk.names().iter().any(is_written) {
        assert!(crate::testing::run_for(1, &mut running).is_none());
    }
    assert!(crate::testing::run_for(3, &mut running).is_none());
    disk.edit(&disk.names().into_iter().find(is_written).unwrap(), |bytes| bytes[100] ^= 1);
    assert!(crate::testing::run_for(10_000, &mut running).is_none());
    assert_eq!((engine.counters().cleanings, table.offsets(0).len()), (0, 3000));
    drop(running);
    table.cluster.resume_disk(0);
    assert_eq!(compact(&mut table), 1);
}

#[test]
fn after_a_full_disk_the_next_pass_needs_no_scratch_file() {
    let (mut table, mut rng) = (table(), Rng::with_seed(4));
    table.cluster.nodes[0] = table.cluster.start(0, Some(crate::testing::stepping_disk()));
    table.cluster.elect(0, &[]);
    write(&mut table, (0..1500).map(|_| rng.u32(..2500)));
    table.cluster.nodes[0].writing = None;
    table.cluster.settle();
    table.cluster.now.set(Duration::from_secs(1));
    let (engine, disk) = (table.cluster.leader().clone(), table.cluster.nodes[0].disk.clone());
    engine.tick();
    let mut running = Box::pin(engine.run());
    while !disk.names().iter().any(|name| name.starts_with("segments/") && name.ends_with(".draft"))
    {
        assert!(crate::testing::run_for(1, &mut running).is_none());
    }
    disk.set_full(true);
    assert!(crate::testing::run_for(1000, &mut running).is_none());
    disk.set_full(false);
    drop(running);
    table.cluster.resume_disk(0);
    table.wait(30);
    assert_eq!(compact(&mut table), 2);
}
