//! Guards, markers, LSO and the aborted list, through elections, restarts and resets.

use stave_protocol::batch::{Builder, Marker};

use super::*;
use crate::TransactionVersion::{V1, V2};

const ABORT: bool = false;
const COMMIT: bool = true;

fn batch(producer_id: i64, producer_epoch: i16, first: i32) -> Bytes {
    let mut builder = Builder::default();
    builder.push(0, None, Some(b"value"));
    builder.finish_in_transaction(Sequence { producer_id, producer_epoch, first })
}

fn marker(producer_id: i64, producer_epoch: i16, committed: bool) -> Marker {
    Marker { producer_id, producer_epoch, coordinator_epoch: 5, committed }
}

impl Cluster {
    fn guard(&self, version: TransactionVersion) -> VerificationGuard {
        self.leader().guard(partition(0), version).unwrap()
    }

    fn offer(
        &mut self,
        records: Bytes,
        guard: Option<VerificationGuard>,
    ) -> Result<i64, PartitionError> {
        let appended = match guard {
            Some(guard) => self.leader().append_guarded(partition(0), records, Acks::All, guard),
            None => self.leader().append(partition(0), records, Acks::All),
        };
        self.settle();
        Ok(appended?.base_offset.0)
    }

    /// A write that its coordinator has confirmed, in epoch 0.
    pub(super) fn transact(&mut self, producer_id: i64, sequence: i32) {
        self.offer(batch(producer_id, 0, sequence), Some(self.guard(V1))).unwrap();
    }

    fn mark(&mut self, marker: Marker, version: TransactionVersion) -> Result<i64, PartitionError> {
        let appended = self.leader().append_marker(partition(0), marker, version);
        self.settle();
        Ok(appended?.base_offset.0)
    }

    pub(super) fn end(&mut self, producer_id: i64, committed: bool) {
        self.mark(marker(producer_id, 0, committed), V1).unwrap();
    }

    fn lso_and_hw(&self) -> (i64, i64) {
        let bounds = self.leader().bounds(partition(0), None).unwrap();
        (bounds.last_stable.0, bounds.high_watermark.0)
    }

    /// How many batches a reader of committed records gets, and the aborted transactions with them.
    fn committed(&self, offset: i64, max_bytes: usize) -> (usize, Vec<(i64, i64)>) {
        let (engine, level) = (self.leader(), Isolation::Committed);
        let fetch =
            engine.fetch_isolated(partition(0), None, level, Offset(offset), max_bytes, true);
        let Fetched { batches, aborted, .. } = block_on(fetch).unwrap();
        (batches.len(), aborted.iter().map(|one| (one.producer_id, one.first.0)).collect())
    }
}

/// Redpanda #3036 and KAFKA-9807, which showed the record at LSO.
#[test]
fn lso_is_exclusive_and_moves_when_the_marker_is_replicated() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    cluster.transact(1, 0);
    cluster.write(Acks::All);
    assert_eq!((cluster.lso_and_hw(), cluster.committed(0, 9999)), ((1, 3), (1, vec![])));
    assert_eq!(cluster.committed(2, 9999), (0, vec![]));
    let engine = cluster.leader().clone();
    let list = |query| {
        let found = engine.list_isolated_offset(partition(0), None, Isolation::Committed, query);
        block_on(found).unwrap().map(|found| found.offset.0)
    };
    assert_eq!(
        (list(OffsetQuery::Latest), list(OffsetQuery::Time(cluster.stamps))),
        (Some(1), None)
    );

    cluster.nodes[2].writing = None;
    cluster.end(1, ABORT);
    assert_eq!(cluster.lso_and_hw(), (1, 3));
    cluster.resume_disk(2);
    cluster.settle();
    assert_eq!((cluster.lso_and_hw(), cluster.committed(0, 9999)), ((4, 4), (4, vec![(1, 1)])));
    assert_eq!(list(OffsetQuery::Time(cluster.stamps)), Some(2));
}

#[test]
fn a_fetch_is_told_of_exactly_the_aborted_transactions_that_overlap_it() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|producer| cluster.transact(producer, 0));
    cluster.end(2, ABORT);
    cluster.end(3, COMMIT);
    cluster.end(1, ABORT);
    cluster.end(4, ABORT);
    assert_eq!(cluster.committed(0, 1), (1, vec![(1, 0)]));
    assert_eq!(cluster.committed(0, 9999), (7, vec![(2, 1), (1, 0)]));
    assert_eq!(cluster.committed(4, 9999), (3, vec![(1, 0)]));
    assert_eq!(cluster.committed(6, 9999), (1, vec![]));
}

/// KIP-890.
#[test]
fn a_late_write_cannot_open_a_transaction() {
    let mut cluster = Cluster::new();
    let refused = Err(PartitionError::NoOpenTransaction);
    assert_eq!(cluster.offer(batch(1, 0, 0), None), refused);
    let before_the_marker = cluster.guard(V1);
    cluster.end(1, ABORT);
    assert_eq!(cluster.offer(batch(1, 0, 0), Some(before_the_marker)), refused);
    let from_a_deposed_coordinator = cluster.guard(V1).confirmed(4, 9);
    assert_eq!(cluster.offer(batch(1, 0, 0), Some(from_a_deposed_coordinator)), refused);
    let from_another_leader_epoch = cluster.guard(V1);
    cluster.elect(0, &[1, 2]);
    assert_eq!(cluster.offer(batch(1, 0, 0), Some(from_another_leader_epoch)), refused);
    assert_eq!(cluster.lso_and_hw(), (1, 1));

    assert_eq!(cluster.offer(batch(1, 0, 0), Some(cluster.guard(V1).confirmed(5, 0))), Ok(1));
    assert_eq!(cluster.offer(batch(1, 0, 1), None), Ok(2));
    assert_eq!(cluster.offer(batch(1, 1, 0), None), refused);
}

/// Redpanda #5026.
#[test]
fn a_sequence_that_is_reused_after_an_abort_does_not_pass_for_the_aborted_batch() {
    let mut cluster = Cluster::new();
    cluster.transact(1, 0);
    assert_eq!(cluster.offer(batch(1, 0, 0), None), Ok(0));
    cluster.end(1, ABORT);
    let reused = cluster.offer(batch(1, 0, 0), Some(cluster.guard(V1)));
    assert_eq!(reused, Err(PartitionError::OutOfOrderSequence { expected: 1, found: 0 }));
    assert_eq!(cluster.offer(batch(1, 1, 0), Some(cluster.guard(V1))), Ok(2));
    cluster.mark(marker(1, 1, COMMIT), V1).unwrap();
    assert_eq!(cluster.committed(2, 9999), (2, vec![]));
}

/// KAFKA-19999, and KAFKA-19690 for the error that an old epoch gets.
#[test]
fn a_marker_of_transaction_version_2_raises_the_epoch_and_may_be_repeated() {
    let mut cluster = Cluster::new();
    let unknown = cluster.offer(batch(2, 0, 3), Some(cluster.guard(V2)));
    assert_eq!(unknown, Err(PartitionError::OutOfOrderSequence { expected: 0, found: 3 }));
    cluster.transact(1, 0);
    assert_eq!(cluster.mark(marker(1, 0, COMMIT), V2), Err(PartitionError::InvalidProducerEpoch));
    assert_eq!(cluster.mark(marker(1, 1, COMMIT), V2), Ok(1));
    assert_eq!(cluster.mark(marker(1, 1, COMMIT), V2), Ok(2));
    assert_eq!(cluster.offer(batch(1, 0, 1), None), Err(PartitionError::InvalidProducerEpoch));
    assert_eq!(cluster.offer(batch(1, 1, 0), Some(cluster.guard(V2))), Ok(3));
    assert_eq!(cluster.mark(marker(1, 1, COMMIT), V2), Err(PartitionError::InvalidProducerEpoch));
    let deposed = Marker { coordinator_epoch: 4, ..marker(1, 2, ABORT) };
    assert_eq!(cluster.mark(deposed, V2), Err(PartitionError::CoordinatorFenced));
    assert_eq!(cluster.lso_and_hw(), (3, 4));
}

#[test]
fn a_late_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut cluster = Cluster::new();
    let epoch = cluster.state.leader_epoch;
    let copy = |cluster: &Cluster| {
        let engine = cluster.leader();
        let appended =
            engine.append_marker_once(partition(0), epoch, marker(1, 0, COMMIT), V1, 9)?;
        Ok((appended.base_offset.0, appended.is_retry()))
    };
    cluster.transact(1, 0);
    assert_eq!(copy(&cluster), Ok((1, false)));
    cluster.transact(1, 1);
    assert_eq!(copy(&cluster), Ok((1, true)));
    cluster.elect(1, &[0, 2]);
    assert_eq!(copy(&cluster), Err(PartitionError::FencedLeaderEpoch));
    assert_eq!(cluster.lso_and_hw(), (2, 3));
}

#[test]
fn only_a_marker_that_was_decided_after_the_coordinators_answer_voids_its_guard() {
    let mut cluster = Cluster::new();
    let (guard, epoch) = (cluster.guard(V2), cluster.state.leader_epoch);
    cluster.leader().append_marker_once(partition(0), epoch, marker(1, 1, COMMIT), V2, 9).unwrap();
    let refused = cluster.offer(batch(1, 1, 0), Some(guard.confirmed(5, 8)));
    assert_eq!(refused, Err(PartitionError::NoOpenTransaction));
    assert_eq!(cluster.offer(batch(1, 1, 0), Some(guard.confirmed(5, 9))), Ok(1));
}

#[test]
fn an_open_transaction_keeps_its_producer_from_plain_writes_and_from_expiry() {
    let mut cluster = Cluster::new();
    cluster.transact(7, 0);
    assert_eq!(cluster.append(10, Some(1), Acks::All), Err(PartitionError::TransactionIsOpen));
    cluster.transact(8, 0);
    cluster.end(8, COMMIT);
    cluster.pass(Duration::from_secs(1002));
    let producers = cluster.leader().producers(partition(0)).unwrap();
    let facts = producers.iter().map(|one| (one.id, one.last_sequence, one.open_since));
    assert_eq!(Vec::from_iter(facts), [(7, 0, Some(Offset(0)))]);
}

#[test]
fn a_transaction_is_open_again_when_its_marker_is_truncated() {
    for committed in [ABORT, COMMIT] {
        let mut cluster = Cluster::new();
        cluster.transact(1, 0);
        cluster.wires.clear();
        cluster.mark(marker(1, 1, committed), V2).unwrap();
        cluster.transact(2, 0);
        cluster.elect(1, &[0, 2]);
        cluster.write(Acks::All);
        cluster.elect(0, &[1, 2]);
        assert_eq!(cluster.lso_and_hw(), (0, 2));
        assert_eq!(cluster.offer(batch(1, 0, 1), None), Ok(2));
        cluster.end(1, COMMIT);
        assert_eq!(cluster.committed(0, 9999), (4, vec![]));
    }
}

#[test]
fn transactions_are_recovered_from_the_journal_and_from_the_manifest() {
    let mut cluster = Cluster::new();
    cluster.transact(1, 0);
    cluster.end(1, ABORT);
    cluster.transact(2, 0);
    // The first recovery replays the journal and saves a manifest, which is all that the next has.
    for _ in 0..2 {
        cluster.restart(0);
        cluster.elect(0, &[1, 2]);
        assert_eq!((cluster.lso_and_hw(), cluster.committed(0, 9999)), ((2, 3), (2, vec![(1, 0)])));
        let deposed = Marker { coordinator_epoch: 4, ..marker(1, 0, COMMIT) };
        assert_eq!(cluster.mark(deposed, V1), Err(PartitionError::CoordinatorFenced));
    }
}

#[test]
fn a_follower_that_starts_again_learns_of_transactions_that_began_before_the_logs_start() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[1]);
    cluster.transact(1, 0);
    cluster.transact(2, 0);
    cluster.config.retention_bytes = Some(0);
    cluster.publish();
    cluster.leader().tick();
    cluster.config.retention_bytes = None;
    cluster.publish();
    cluster.transact(1, 1);
    cluster.end(1, ABORT);

    cluster.connect(2);
    cluster.settle();
    assert_eq!(cluster.nodes[2].engine.counters().resets, 1);
    let open = |node: &Node| {
        Vec::from_iter(
            node.engine.producers(partition(0)).unwrap().iter().map(|one| one.open_since),
        )
    };
    assert_eq!(open(&cluster.nodes[2]), [None, Some(Offset(1))]);
    cluster.elect(2, &[0, 1]);
    assert_eq!(cluster.lso_and_hw(), (2, 4));
    cluster.end(2, COMMIT);
    assert_eq!(cluster.committed(2, 9999), (3, vec![(1, 0)]));
}

#[test]
fn a_transaction_that_began_in_deleted_records_still_holds_lso_and_can_abort() {
    let mut cluster = Cluster::new();
    (0..3).for_each(|sequence| cluster.transact(1, sequence));
    assert_eq!(cluster.delete(Some(2)), Ok(2));
    assert_eq!((cluster.lso_and_hw(), cluster.committed(2, 9999)), ((2, 3), (0, vec![])));
    cluster.elect(1, &[0, 2]);
    cluster.end(1, ABORT);
    assert_eq!((cluster.lso_and_hw(), cluster.committed(2, 9999)), ((4, 4), (2, vec![(1, 0)])));
}
