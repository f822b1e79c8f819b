//! Disks that rot, fill up or stall.

use super::*;

/// Six batches, in segments of two, which no cache holds.
pub(super) fn cluster_with_old_records() -> Cluster {
    let mut cluster = Cluster::new();
    for _ in 0..6 {
        cluster.append(20_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    (0..3).for_each(|node| cluster.restart(node));
    cluster.elect(0, &[1, 2]);
    cluster
}

pub(super) fn segment(node: &Node, number: usize) -> String {
    node.disk.names().into_iter().filter(|name| name.ends_with(".log")).nth(number).unwrap()
}

pub(super) fn rot(node: &Node, offset: usize) {
    node.disk.edit(&segment(node, offset / 2), |bytes| bytes[10_000 + offset % 2 * 25_000] ^= 1);
}

#[test]
fn damage_that_a_consumer_finds_is_not_served_and_is_repaired_for_good() {
    let mut cluster = cluster_with_old_records();
    let before = cluster.log(0);
    rot(&cluster.nodes[0], 3);
    assert_eq!((cluster.fetch(2), cluster.fetch(3)), (Ok(1), damaged(3..4, false)));
    cluster.settle();
    assert_eq!(cluster.fetch(3), Ok(1));
    cluster.restart(0);
    assert!(cluster.log(0) == before);
}

/// NATS#7549: each replica has lost something else, and none is thrown away for it.
#[test]
fn the_scrubber_repairs_every_replica_from_whichever_has_each_batch() {
    let mut cluster = cluster_with_old_records();
    let before = cluster.log(0);
    for (node, offset) in [(0, 0), (1, 0), (1, 3), (2, 5)] {
        rot(&cluster.nodes[node], offset);
    }
    block_on(cluster.nodes[2].disk.remove(&segment(&cluster.nodes[2], 1))).unwrap();
    cluster.pass(Duration::from_secs(30));
    assert!((0..3).all(|node| cluster.log(node) == before));
}

#[test]
fn with_no_intact_copy_only_the_damaged_batch_is_unreadable() {
    let mut cluster = cluster_with_old_records();
    cluster.nodes.iter().for_each(|node| rot(node, 2));
    cluster.pass(Duration::from_secs(30));
    assert_eq!(cluster.fetch(2), damaged(2..3, true));
    assert_eq!((cluster.fetch(0), cluster.fetch(3)), (Ok(2), Ok(1)));
    assert_eq!(cluster.write(Acks::All), Some(Ok(6)));
}

#[test]
fn a_follower_that_needs_a_damaged_batch_gets_it_once_the_leader_is_repaired() {
    let mut cluster = cluster_with_old_records();
    let before = cluster.log(0);
    rot(&cluster.nodes[0], 2);
    cluster.wires.clear();
    cluster.nodes[2] = cluster.start(2, None);
    cluster.elect(0, &[1, 2]);
    assert!(cluster.log(2) == before);
}

#[test]
fn a_leader_with_a_full_disk_refuses_writes_and_hands_over_to_those_with_room() {
    let mut cluster = Cluster::new();
    cluster.nodes[1].disk.set_full(true);
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 2]));
    cluster.publish();
    cluster.nodes[0].disk.set_full(true);
    cluster.pass(Duration::from_secs(1));
    cluster.publish();
    assert_eq!(cluster.proposed_isr(), Some(vec![2]));
    assert_eq!(cluster.write(Acks::Leader), Some(Err(PartitionError::Storage)));
}

#[test]
fn a_full_leader_with_no_successor_serves_reads_and_takes_writes_again_when_there_is_room() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    cluster.elect(0, &[]);
    cluster.nodes[0].disk.set_full(true);
    cluster.pass(Duration::from_secs(1));
    assert_eq!((cluster.proposed_isr(), cluster.fetch(0)), (None, Ok(1)));
    cluster.nodes[0].disk.set_full(false);
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.write(Acks::Leader), Some(Ok(1)));
}

#[test]
fn a_full_follower_stays_out_of_the_isr_until_it_has_room() {
    let mut cluster = Cluster::new();
    cluster.nodes[2].disk.set_full(true);
    cluster.pass(Duration::from_secs(1));
    cluster.proposed_isr();
    cluster.elect(0, &[1]);
    cluster.connect(2);
    cluster.pass(Duration::from_secs(5));
    assert_eq!(cluster.proposed_isr(), None);
    cluster.nodes[2].disk.set_full(false);
    cluster.pass(Duration::from_secs(1));
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1, 2]));
}

/// KAFKA-15046.
#[test]
fn a_leader_whose_disk_stalls_gives_up_leadership() {
    let mut cluster = Cluster::new();
    cluster.nodes[0].writing = None;
    assert_eq!(cluster.write(Acks::All), None);
    cluster.pass(Duration::from_secs(4));
    assert_eq!(cluster.proposed_isr(), None);
    cluster.pass(Duration::from_secs(3));
    assert_eq!(cluster.proposed_isr(), Some(vec![1, 2]));
}

#[test]
fn a_second_commit_that_begins_on_a_stalled_disk_is_no_progress() {
    let mut cluster = Cluster::new();
    let _held = cluster.nodes[0].gate.try_lock_owned().unwrap();
    assert_eq!(cluster.write(Acks::All), None);
    cluster.pass(Duration::from_secs(4));
    cluster.append(40_000, None, Acks::All).unwrap();
    cluster.pass(Duration::from_secs(3));
    assert_eq!(cluster.leader().manager.borrow().store.commits.running(), 2);
    assert_eq!(cluster.proposed_isr(), Some(vec![1, 2]));
}

#[test]
fn a_leader_that_loses_a_batch_before_any_follower_has_it_gives_up_leadership() {
    let mut cluster = Cluster::new();
    cluster.wires.clear();
    for _ in 0..10 {
        cluster.append(20_000, None, Acks::Leader).unwrap();
        cluster.settle();
    }
    rot(&cluster.nodes[0], 0);
    [1, 2].into_iter().for_each(|follower| cluster.connect(follower));
    cluster.settle();
    assert!(cluster.proposed_isr().is_some_and(|successors| !successors.contains(&0)));
}
