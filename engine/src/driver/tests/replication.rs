//! Acks, elections, truncation and idempotence.

use super::*;

/// NATS#7567, which acknowledged first and flushed later.
#[test]
fn acks_all_waits_for_the_flush_of_every_member_the_leader_included() {
    for slow in 0..3 {
        let mut cluster = Cluster::new();
        cluster.nodes[slow].writing = None;
        assert_eq!(cluster.write(Acks::All), None, "disk {slow}");
        assert_eq!(cluster.log(2).len(), 1, "followers do not wait for the leader's flush");
        assert_eq!(cluster.write(Acks::Leader), (slow != 0).then_some(Ok(1)));
        assert_eq!(cluster.fetch(0), Ok(0));

        cluster.resume_disk(slow);
        assert_eq!(cluster.write(Acks::All), Some(Ok(2)));
        assert_eq!(cluster.fetch(0), Ok(3));
    }
}

/// PostgreSQL's "fsyncgate", and Redpanda 4339ff15d1.
#[test]
fn a_failed_flush_is_never_acknowledged() {
    let mut cluster = Cluster::new();
    cluster.nodes[0].disk.fail_next_write();
    assert_eq!(cluster.write(Acks::Leader), None);
    assert_eq!(cluster.write(Acks::Leader), None);
    assert!(cluster.nodes[0].writing.take().unwrap().now_or_never().is_some());
}

#[test]
fn a_fetch_between_hw_and_the_end_is_empty_and_one_past_it_is_out_of_range() {
    let mut cluster = Cluster::new();
    cluster.wires.clear();
    cluster.write(Acks::Leader);
    assert_eq!(
        (cluster.fetch(1), cluster.fetch(2)),
        (Ok(0), Err(PartitionError::OffsetOutOfRange))
    );
}

#[test]
fn below_the_minimum_isr_acks_all_is_refused_and_appends_nothing() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[]);
    assert_eq!(cluster.write(Acks::All), Some(Err(PartitionError::NotEnoughReplicas)));
    assert_eq!(cluster.write(Acks::Leader), Some(Ok(0)));
    assert_eq!(cluster.fetch(0), Ok(0));
}

#[test]
fn a_deposed_leader_releases_its_producers_with_an_error() {
    let mut cluster = Cluster::new();
    cluster.wires.clear();
    let appended = cluster.append(10, None, Acks::All).unwrap();
    cluster.elect(1, &[0, 2]);
    cluster.write(Acks::All);
    cluster.elect(0, &[1, 2]);
    assert_eq!(
        cluster.leader().acknowledged(&appended).now_or_never(),
        Some(Err(PartitionError::NotLeader))
    );
}

#[test]
fn a_restarted_follower_catches_up_from_the_leaders_disk_and_is_proposed_for_the_isr() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[1]);
    for _ in 0..300 {
        cluster.append(30_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    cluster.restart(2);
    cluster.publish();
    assert_eq!(cluster.leader().proposals().now_or_never(), None);
    cluster.connect(2);
    cluster.settle();
    assert!(cluster.log(2).len() == 300 && cluster.log(2) == cluster.log(0));
    assert_eq!(cluster.leader().proposals().now_or_never().unwrap()[0].isr.len(), 3);
}

/// KIP-279: each side has epochs that the other never saw, so one round of truncation is too few.
#[test]
fn replicas_that_led_in_turn_while_apart_end_up_the_same() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    for leader in [0, 1, 0, 1, 0] {
        cluster.elect(leader, &[]);
        (0..=leader).for_each(|_| _ = cluster.write(Acks::Leader));
    }
    cluster.elect(0, &[1, 2]);
    assert_eq!(cluster.write(Acks::All), Some(Ok(4)));
    assert_eq!(cluster.log(1), cluster.log(0));
}

/// KAFKA-14704.
#[test]
fn a_dirty_tail_never_counts_as_an_acknowledgement() {
    let mut cluster = Cluster::new();
    cluster.wires.clear();
    (0..5).for_each(|_| _ = cluster.write(Acks::Leader));
    cluster.nodes[0].writing = None;
    cluster.elect(1, &[0, 2]);
    assert_eq!(cluster.write(Acks::All), None);
}

/// KAFKA-18991.
#[test]
fn a_divergence_from_an_earlier_epoch_truncates_nothing() {
    let mut cluster = Cluster::new();
    cluster.wires.clear();
    cluster.write(Acks::Leader);
    cluster.elect(1, &[]);
    cluster.connect(0);
    let mut wire = cluster.wires.remove(&0).unwrap();
    wire.leader.0.receive(take_frame(&mut wire.follower.1).unwrap()).unwrap();
    let held = take_frame(&mut wire.leader.1).unwrap();

    cluster.state.leader_epoch.0 += 2;
    cluster.publish();
    take_frame(&mut wire.follower.1).unwrap();
    wire.follower.0.receive(held).unwrap();
    assert_eq!(cluster.log(0).len(), 1);
}

/// Redpanda #3039.
#[test]
fn a_retry_gets_its_first_offset_after_a_failover_a_restart_and_retention() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[1]);
    cluster.write(Acks::All);
    cluster.append(10, Some(0), Acks::All).unwrap();
    cluster.settle();
    cluster.config.retention_bytes = Some(0);
    cluster.publish();
    cluster.leader().tick();
    assert_eq!(cluster.list(OffsetQuery::Earliest), Ok(Some(2)));

    // This one never had the batch, and must learn of it when it starts again at offset 2.
    cluster.connect(2);
    cluster.settle();
    cluster.restart(2);
    cluster.elect(2, &[0, 1]);
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(1));
    assert_eq!(cluster.append(10, Some(1), Acks::All).unwrap().base_offset, Offset(2));
}

#[test]
fn a_new_producers_second_batch_cannot_overtake_its_refused_first() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[]);
    assert_eq!(cluster.append(10, Some(0), Acks::All), Err(PartitionError::NotEnoughReplicas));
    cluster.elect(0, &[1]);
    let overtaking = cluster.append(10, Some(1), Acks::All);
    assert_eq!(overtaking, Err(PartitionError::OutOfOrderSequence { expected: 0, found: 1 }));
    assert!(cluster.append(10, Some(0), Acks::All).is_ok());
}

/// KIP-207.
#[test]
fn a_new_leader_gives_no_latest_offset_until_its_hw_has_caught_up() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    cluster.elect(1, &[]);
    assert_eq!(cluster.list(OffsetQuery::Latest), Err(PartitionError::OffsetNotAvailable));
    assert_eq!(cluster.list(OffsetQuery::Earliest), Ok(Some(0)));
    cluster.elect(1, &[2]);
    assert_eq!(cluster.list(OffsetQuery::Latest), Ok(Some(1)));
}

#[test]
fn searches_by_time_see_neither_truncated_records_nor_those_above_hw() {
    let mut cluster = Cluster::new();
    let write = |cluster: &mut Cluster, timestamp_ms: i64| {
        cluster.stamps = timestamp_ms - 1;
        cluster.append(20_000, None, Acks::Leader).unwrap();
        cluster.settle();
    };
    [100, 300, 200, 500, 400].into_iter().for_each(|time| write(&mut cluster, time));
    cluster.wires.clear();
    write(&mut cluster, 9000);
    assert_eq!(cluster.list(OffsetQuery::MaxTimestamp), Ok(Some(3)));
    cluster.elect(1, &[0, 2]);
    write(&mut cluster, 450);
    cluster.elect(0, &[1, 2]);
    assert_eq!(cluster.list(OffsetQuery::MaxTimestamp), Ok(Some(3)));
    for (time, offset) in [(0, Some(0)), (150, Some(1)), (301, Some(3)), (501, None)] {
        assert_eq!(cluster.list(OffsetQuery::Time(time)), Ok(offset), "at {time}");
    }
}

#[test]
fn a_silent_link_closes_and_its_follower_is_proposed_for_removal() {
    let mut cluster = Cluster::new();
    let silent = cluster.wires.remove(&2).unwrap();
    cluster.write(Acks::All);
    cluster.pass(Duration::from_secs(13));
    assert!(silent.leader.0.maintain().now_or_never().is_some());
    assert!(cluster.wires[&1].leader.0.maintain().now_or_never().is_none());
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1]));
}

/// KAFKA-7415.
#[test]
fn elections_without_writes_leave_the_replicas_able_to_follow() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    [1, 2, 0, 2, 1].into_iter().for_each(|leader| cluster.elect(leader, &[]));
    cluster.elect(0, &[1, 2]);
    assert_eq!(cluster.write(Acks::All), Some(Ok(1)));
}

/// KAFKA-18723: the sender is deposed, and its log is rewritten, while its frame is on the way.
#[test]
fn batches_from_a_deposed_leader_are_dropped() {
    let mut cluster = Cluster::new();
    cluster.append(10, None, Acks::All).unwrap();
    let mut wire = cluster.wires.remove(&2).unwrap();
    let held = take_frame(&mut wire.leader.1).unwrap();
    cluster.elect(1, &[0, 2]);
    _ = wire.follower.0.receive(held);
    assert_eq!(cluster.write(Acks::All), Some(Ok(0)));
    assert!(cluster.log(0) == cluster.log(1) && cluster.log(2) == cluster.log(1));
}

/// KAFKA-13091 and KAFKA-14144: the controller's answer never comes, only its metadata.
#[test]
fn a_committed_shrink_releases_a_waiting_producer() {
    let mut cluster = Cluster::new();
    cluster.wires.remove(&2);
    let appended = cluster.append(10, None, Acks::All).unwrap();
    cluster.pass(Duration::from_secs(13));
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1]));
    assert_eq!(cluster.leader().acknowledged(&appended).now_or_never(), None);
    cluster.state.isr = vec![BrokerId(0), BrokerId(1)];
    cluster.publish();
    assert_eq!(cluster.leader().acknowledged(&appended).now_or_never(), Some(Ok(())));
}

/// KAFKA-9491.
#[test]
fn a_replica_that_started_again_at_the_leaders_first_offset_can_lead() {
    let mut cluster = Cluster::new();
    cluster.config.retention_bytes = Some(0);
    cluster.elect(0, &[1]);
    cluster.write(Acks::All);
    cluster.leader().tick();
    cluster.connect(2);
    cluster.settle();
    cluster.elect(2, &[]);
    assert_eq!(cluster.list(OffsetQuery::Latest), Ok(Some(1)));
    assert_eq!(
        (cluster.fetch(0), cluster.fetch(1)),
        (Err(PartitionError::OffsetOutOfRange), Ok(0))
    );
}

/// KAFKA-6683.
#[test]
fn a_truncated_batch_is_appended_again_when_it_is_retried_after_a_restart() {
    let mut cluster = Cluster::new();
    cluster.config.segment_bytes = 1;
    cluster.publish();
    cluster.append(10, Some(0), Acks::All).unwrap();
    cluster.settle();
    cluster.wires.clear();
    cluster.append(60_000, Some(1), Acks::All).unwrap();
    cluster.settle();
    cluster.elect(1, &[0, 2]);
    cluster.write(Acks::All);
    cluster.restart(0);
    cluster.elect(0, &[1, 2]);
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(0));
    assert_eq!(cluster.append(10, Some(1), Acks::All).unwrap().base_offset, Offset(2));
}

#[test]
fn a_shorter_expiration_applies_to_the_producers_that_are_known() {
    let mut cluster = Cluster::new();
    cluster.append(10, Some(0), Acks::All).unwrap();
    cluster.leader().set_intervals(Duration::from_secs(10), Duration::from_secs(1));
    cluster.pass(Duration::from_secs(100));
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(1));
}

#[test]
fn a_clock_that_jumps_ahead_expires_no_producer_and_time_that_passes_does() {
    let mut cluster = Cluster::new();
    cluster.append(10, Some(0), Acks::All).unwrap();
    cluster.clock_error_ms.set(5_000_000);
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(0));
    cluster.pass(Duration::from_secs(1001));
    assert_eq!(cluster.append(10, Some(0), Acks::All).unwrap().base_offset, Offset(1));
}
