//! DeleteRecords, through elections, restarts and followers that are behind.

use futures::future::LocalBoxFuture;
use stave_protocol::batch::Builder;

use super::*;

type Outcome = Result<i64, PartitionError>;

impl Cluster {
    /// Commits one batch with a record for each timestamp.
    fn write_at(&mut self, timestamps_ms: &[i64]) {
        let mut builder = Builder::default();
        timestamps_ms.iter().for_each(|&at_ms| builder.push(at_ms, None, Some(b"value")));
        self.leader().append(partition(0), builder.finish(None), Acks::All).unwrap();
        self.settle();
    }

    /// Starts a deletion, which does not yet have an answer.
    fn begin_deleting(&mut self, before: i64) -> LocalBoxFuture<'static, Outcome> {
        let engine = self.leader().clone();
        let deleting =
            async move { Ok(engine.delete_records(partition(0), Some(Offset(before))).await?.0) };
        let mut deleting = deleting.boxed_local();
        assert_eq!((&mut deleting).now_or_never(), None);
        self.settle();
        assert_eq!((&mut deleting).now_or_never(), None);
        deleting
    }

    pub(super) fn delete(&mut self, before: Option<i64>) -> Outcome {
        let engine = self.leader().clone();
        let mut deleting = engine.delete_records(partition(0), before.map(Offset)).boxed_local();
        let outcome = (&mut deleting).now_or_never().or_else(|| {
            self.settle();
            deleting.now_or_never()
        });
        outcome.expect("nothing holds it up").map(|start| start.0)
    }

    fn starts(&self) -> Vec<i64> {
        self.nodes.iter().map(|node| node.engine.position(partition(0)).unwrap().start.0).collect()
    }
}

#[test]
fn a_start_inside_a_batch_hides_its_first_records_from_every_query() {
    let mut cluster = Cluster::new();
    cluster.write_at(&[10, 90, 30, 50, 40]);
    assert_eq!(cluster.delete(Some(2)), Ok(2));
    assert_eq!(
        (cluster.fetch(1), cluster.fetch(2)),
        (Err(PartitionError::OffsetOutOfRange), Ok(1))
    );
    assert_eq!(cluster.list(OffsetQuery::Earliest), Ok(Some(2)));
    assert_eq!(cluster.list(OffsetQuery::Time(0)), Ok(Some(2)));
    assert_eq!(cluster.list(OffsetQuery::Time(60)), Ok(None));
    assert_eq!(cluster.list(OffsetQuery::MaxTimestamp), Ok(Some(3)));
}

#[test]
fn the_start_never_goes_back_or_past_hw() {
    let mut cluster = Cluster::new();
    assert_eq!(cluster.delete(None), Ok(0));
    cluster.write_at(&[1, 2, 3]);
    cluster.wires.remove(&1);
    cluster.write_at(&[4]);
    assert_eq!(cluster.delete(Some(4)), Err(PartitionError::OffsetOutOfRange));
    assert_eq!(cluster.delete(Some(-2)), Err(PartitionError::OffsetOutOfRange));
    cluster.connect(1);
    cluster.settle();
    assert_eq!((cluster.delete(None), cluster.delete(Some(1))), (Ok(4), Ok(4)));
    assert_eq!(cluster.write(Acks::All), Some(Ok(4)));
}

#[test]
fn the_answer_waits_for_the_disk_of_each_replica_in_the_isr_and_outlasts_a_power_cut() {
    for slow in 0..3 {
        let mut cluster = Cluster::new();
        cluster.write_at(&[1, 2, 3]);
        let stall = cluster.nodes[slow].gate.try_lock_owned().unwrap();
        let deleting = cluster.begin_deleting(2);
        drop(stall);
        cluster.settle();
        assert_eq!(deleting.now_or_never(), Some(Ok(2)));
        cluster.wires.clear();
        for node in 0..3 {
            cluster.nodes[node].disk.lose_power(&mut fastrand::Rng::with_seed(1));
            cluster.restart(node);
        }
        assert_eq!(cluster.starts(), [2, 2, 2]);
    }
}

#[test]
fn the_answer_waits_while_the_isr_is_too_small_and_ends_with_the_epoch() {
    let mut cluster = Cluster::new();
    cluster.write_at(&[1, 2, 3]);
    cluster.elect(0, &[]);
    let deleting = cluster.begin_deleting(2);
    cluster.elect(1, &[0, 2]);
    assert_eq!(deleting.now_or_never(), Some(Err(PartitionError::NotLeader)));
}

#[test]
fn a_follower_with_every_record_joins_the_isr_only_once_it_has_the_deletion() {
    let mut cluster = Cluster::new();
    cluster.write_at(&[1, 2, 3]);
    cluster.elect(0, &[1]);
    assert_eq!(cluster.delete(Some(2)), Ok(2));
    let stall = cluster.nodes[2].gate.try_lock_owned().unwrap();
    cluster.connect(2);
    cluster.settle();
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.proposed_isr(), None);
    drop(stall);
    cluster.settle();
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1, 2]));
}

/// KAFKA-6975 and KAFKA-9491.
#[test]
fn a_follower_that_was_down_for_a_deletion_inside_a_batch_rejoins_leads_and_serves() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[1]);
    for sequence in 0..3 {
        cluster.append(30_000, Some(sequence), Acks::All).unwrap();
    }
    cluster.write_at(&[1, 2, 3]);
    assert_eq!(cluster.delete(Some(5)), Ok(5));
    cluster.connect(2);
    cluster.pass(Duration::from_secs(1));
    assert_eq!((cluster.starts(), cluster.nodes[2].engine.counters().resets), (vec![5, 5, 5], 1));

    cluster.elect(2, &[0, 1]);
    assert_eq!(
        (cluster.fetch(4), cluster.fetch(5)),
        (Err(PartitionError::OffsetOutOfRange), Ok(1))
    );
    let retry = cluster.append(30_000, Some(1), Acks::All).unwrap();
    assert_eq!((retry.is_retry(), retry.base_offset), (true, Offset(1)));
    assert_eq!(cluster.write(Acks::All), Some(Ok(6)));
}

#[test]
fn segments_that_hold_only_deleted_records_leave_every_disk() {
    let mut cluster = Cluster::new();
    for _ in 0..5 {
        cluster.append(30_000, None, Acks::All).unwrap();
    }
    cluster.settle();
    assert_eq!(cluster.delete(None), Ok(5));
    for node in &cluster.nodes {
        assert!(!node.disk.names().iter().any(|name| name.ends_with(".log")));
    }
}

#[test]
fn compaction_goes_on_in_a_log_that_starts_inside_a_batch() {
    let mut cluster = Cluster::new();
    for keys in [["a", "b", "c"], ["c", "d", "d"]] {
        let mut builder = Builder::default();
        keys.iter().for_each(|key| builder.push(0, Some(key.as_bytes()), Some(b"value")));
        cluster.leader().append(partition(0), builder.finish(None), Acks::All).unwrap();
    }
    cluster.settle();
    assert_eq!(cluster.delete(Some(1)), Ok(1));
    let eager =
        Compaction { min_dirty_ratio: 0.0, min_lag_ms: 0, max_lag_ms: 1, delete_retention_ms: 0 };
    cluster.config.compaction = Some(eager);
    cluster.publish();
    cluster.pass(Duration::from_secs(5));
    assert_eq!(cluster.starts(), [1, 1, 1]);
    for node in 0..3 {
        let mut offsets = Vec::new();
        for batch in cluster.log(node) {
            batch.for_each_record(|record| offsets.push(record.offset.0)).unwrap();
        }
        offsets.retain(|&offset| offset >= 1);
        assert_eq!(offsets, [1, 3, 5]);
    }
}
