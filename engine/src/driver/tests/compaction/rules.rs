//! When a log is compacted, and what stays.

use super::*;

const PATIENT: Compaction = Compaction { max_lag_ms: i64::MAX, ..EAGER };

fn passes(table: &Table) -> u64 {
    table.cluster.leader().counters().cleanings
}

#[test]
fn a_pass_waits_for_the_dirty_ratio_and_leaves_the_open_segment_alone() {
    let mut table = Table::new(Compaction { min_dirty_ratio: 0.5, ..PATIENT });
    (0..5).for_each(|number| table.put(number, 5000));
    table.wait(3);
    assert_eq!(passes(&table), 1);
    (0..2).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!((passes(&table), table.offsets(0).len()), (1, 7));
    (0..4).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!(table.offsets(0), [1, 2, 3, 4, 9, 10]);
    table.wait(100);
    assert_eq!(passes(&table), 2);
}

#[test]
fn a_shorter_backoff_does_not_wait_for_the_longer_one_to_end() {
    let mut table = Table::new(EAGER);
    let set_backoff = |table: &Table, seconds| {
        table
            .cluster
            .leader()
            .set_intervals(Duration::from_secs(1000), Duration::from_secs(seconds));
    };
    set_backoff(&table, 500);
    table.wait(3);
    (0..5).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!(passes(&table), 0);
    set_backoff(&table, 1);
    table.wait(3);
    assert!(passes(&table) > 0);
}

#[test]
fn a_record_is_compacted_between_the_least_lag_and_the_greatest() {
    let lags = Compaction { min_dirty_ratio: 1.0, min_lag_ms: 10_000, max_lag_ms: 20_000, ..EAGER };
    let mut table = Table::new(lags);
    (0..3).for_each(|_| table.put(0, 10));
    table.wait(19);
    table.put(0, 10);
    table.wait(9);
    assert_eq!(table.offsets(0), [0, 1, 2, 3]);
    table.wait(4);
    (0..3).for_each(|node| assert_eq!(table.offsets(node), [3]));
}

#[test]
fn a_tombstone_stays_for_its_retention_even_across_a_restart() {
    let mut table = Table::new(Compaction { delete_retention_ms: 30_000, ..EAGER });
    table.write(None, &[(0, 10), (0, 0), (1, 10)]);
    table.wait(20);
    (0..3).for_each(|node| table.cluster.restart(node));
    table.cluster.elect(1, &[0, 2]);
    table.wait(10);
    assert_eq!(table.offsets(1), [1, 2]);
    table.wait(6);
    (0..3).for_each(|node| assert_eq!(table.offsets(node), [2]));
}

#[test]
fn a_replica_that_is_away_misses_no_tombstone_and_no_marker() {
    let mut table = Table::new(EAGER);
    table.put(0, 10);
    table.write(Some(10), &[(1, 10)]);
    table.cluster.elect(0, &[1]);
    table.end(10, false);
    table.write(None, &[(0, 0), (2, 10)]);
    table.wait(1100);
    assert_eq!(table.offsets(0), [3, 4]);

    table.cluster.elect(0, &[1, 2]);
    table.check(2);
    table.wait(10);
    (0..3).for_each(|node| assert_eq!(table.offsets(node), [4]));
    assert!(!table.cluster.log(0).iter().any(Batch::is_control));
}

#[test]
fn nothing_is_compacted_from_an_open_transaction_on_or_above_hw() {
    let mut table = Table::new(PATIENT);
    (0..2).for_each(|_| table.put(0, 5000));
    table.write(Some(10), &[(0, 5000)]);
    (0..2).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!(table.offsets(0), [1, 3, 4]);
    table.end(10, true);
    table.cluster.wires.clear();
    (0..3).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!(table.offsets(0), [4, 6, 7, 8]);
}

#[test]
fn a_replica_that_is_rebuilt_from_a_compacted_log_knows_its_producers() {
    let mut table = Table::new(EAGER);
    let sent = Vec::from_iter((0..30).map(|_| table.write(Some(1), &[(0, 10), (0, 10)])));
    table.write(Some(10), &[(0, 10)]);
    table.end(10, true);
    table.put(0, 10);
    table.wait(10);
    assert_eq!(table.offsets(0), [62]);
    let known = |table: &Table| {
        let producers = table.cluster.leader().producers(partition(0)).unwrap();
        Vec::from_iter(producers.iter().map(|p| (p.id, p.last_sequence, p.coordinator_epoch)))
    };
    let before = known(&table);

    table.replace_disk(2);
    table.cluster.elect(0, &[1, 2]);
    table.cluster.elect(2, &[0, 1]);
    assert_eq!(known(&table), before);
    let retry = table.cluster.leader().append(partition(0), sent[25].clone(), Acks::All);
    assert_eq!(retry.unwrap().base_offset, Offset(50));
}

#[test]
fn small_cleaned_segments_are_merged_and_large_ones_are_not() {
    let mut table = Table::new(PATIENT);
    (0..40).for_each(|_| table.put(0, 5000));
    table.wait(3);
    assert_eq!(table.files(0).len(), 2);
    (0..40).for_each(|number| table.put(number, 5000));
    table.wait(3);
    assert_eq!(table.files(0).len(), 40);
}

#[test]
fn a_search_by_time_finds_only_records_that_are_left() {
    let mut table = Table::new(EAGER);
    let mut write = |key: &[u8], timestamp_ms, sequence| {
        let mut builder = Builder::default();
        builder.push(timestamp_ms, Some(key), Some(b"value"));
        table.cluster.leader().append(partition(0), builder.finish(sequence), Acks::All).unwrap();
        table.cluster.settle();
    };
    write(b"a", 900, Some(Sequence { producer_id: 1, producer_epoch: 0, first: 0 }));
    [(b"a", 100), (b"b", 300), (b"a", 200)].into_iter().for_each(|(key, ms)| write(key, ms, None));
    table.wait(3);
    let find = |query| table.cluster.list(query).unwrap();
    assert_eq!([0, 301].map(OffsetQuery::Time).map(find), [Some(2), None]);
    assert_eq!([OffsetQuery::Earliest, OffsetQuery::MaxTimestamp].map(find), [Some(0), Some(2)]);
}

#[test]
fn with_both_policies_old_records_expire_although_new_ones_are_cleaned_all_the_time() {
    let mut table = Table::new(EAGER);
    table.cluster.config.retention_ms = Some(40_000);
    table.cluster.config.segment_ms = 1000;
    table.cluster.publish();
    table.put(1, 10);
    for second in 0..50 {
        table.cluster.stamps = second * 1000;
        table.put(0, 10);
        table.wait(1);
        assert!(second > 38 || table.offsets(0)[0] == 0);
    }
    table.wait(3);
    (0..3).for_each(|node| assert_eq!(table.offsets(node), [50]));
}
