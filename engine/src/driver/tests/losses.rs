//! Files that are missing or short, ranges with no intact copy, and leaders that lack committed
//! records.

use super::disks::{cluster_with_old_records, rot, segment};
use super::*;

fn remove(node: &Node, number: usize) {
    block_on(node.disk.remove(&segment(node, number))).unwrap();
}

fn files(node: &Node, suffix: &str) -> Vec<String> {
    node.disk.names().into_iter().filter(|name| name.ends_with(suffix)).collect()
}

fn intact_end(node: &Node) -> i64 {
    node.engine.rank(partition(0)).unwrap().1.0
}

fn lost_ranges(node: &Node) -> Vec<(i64, i64)> {
    node.engine.lost_ranges().into_iter().map(|(_, lost)| (lost.start.0, lost.end.0)).collect()
}

impl Cluster {
    /// Restarts a follower, which is then outside the ISR and has no link.
    fn restart_outside(&mut self, node: usize) {
        self.restart(node);
        self.state.isr.retain(|broker| broker.0 != node as i32);
        self.publish();
    }

    fn add_empty_follower(&mut self, node: usize) {
        self.wires.remove(&node);
        self.nodes[node] = self.start(node, None);
        self.restart_outside(node);
        self.connect(node);
    }
}

#[test]
fn a_follower_with_a_missing_or_short_file_joins_the_isr_only_once_it_has_the_records() {
    for (length, first_missing) in [(None, 2), (Some(0), 2), (Some(30_000), 3)] {
        let mut cluster = cluster_with_old_records();
        let (before, node) = (cluster.log(0), &cluster.nodes[2]);
        match length {
            Some(length) => node.disk.edit(&segment(node, 1), |bytes| bytes.truncate(length)),
            None => remove(node, 1),
        }
        for _ in 0..2 {
            cluster.restart_outside(2);
            assert_eq!(intact_end(&cluster.nodes[2]), first_missing);
        }
        let recovery = block_on(recover(&cluster.nodes[2].disk.copy(), 2, 256 << 10, 99)).unwrap();
        let expected = (partition(0), Some(LeaderEpoch(1)), Offset(first_missing));
        assert_eq!(Vec::from_iter(recovery.ends()), [expected]);

        cluster.nodes[2].writing = None;
        cluster.connect(2);
        cluster.pass(Duration::from_secs(2));
        assert_eq!(cluster.proposed_isr(), None);
        cluster.resume_disk(2);
        cluster.pass(Duration::from_secs(1));
        assert_eq!(cluster.proposed_isr(), Some(vec![0, 1, 2]));
        cluster.restart(2);
        assert!(cluster.log(2) == before && intact_end(&cluster.nodes[2]) == 6);
    }
}

#[test]
fn a_leader_with_a_missing_file_gives_way_to_an_intact_replica() {
    let mut cluster = cluster_with_old_records();
    remove(&cluster.nodes[0], 1);
    cluster.restart(0);
    cluster.elect(0, &[1]);
    assert_eq!(cluster.proposed_isr(), Some(vec![1]));
}

#[test]
fn replicas_that_each_lack_another_file_end_up_whole() {
    let mut cluster = cluster_with_old_records();
    let before = cluster.log(0);
    for (node, numbers) in [(0, [1, 0]), (1, [2, 0]), (2, [2, 1])] {
        numbers.into_iter().for_each(|number| remove(&cluster.nodes[node], number));
        cluster.restart(node);
    }
    cluster.elect(0, &[1, 2]);
    cluster.pass(Duration::from_secs(10));
    assert!((0..3).all(|node| cluster.log(node) == before));
}

#[test]
fn the_id_of_a_patch_that_goes_missing_is_not_used_again() {
    let mut cluster = cluster_with_old_records();
    let before = cluster.log(0);
    // The second time it is the newest file, which only the journal names.
    for number in [1, 2] {
        remove(&cluster.nodes[2], number);
        cluster.restart_outside(2);
        assert_eq!(intact_end(&cluster.nodes[2]), 2);
        cluster.connect(2);
        cluster.pass(Duration::from_secs(2));
        assert_eq!(intact_end(&cluster.nodes[2]), 6);
    }
    cluster.restart_outside(2);
    assert_eq!((intact_end(&cluster.nodes[2]), cluster.log(2)), (6, before));
}

#[test]
fn a_large_missing_file_comes_back_as_one_file() {
    let mut cluster = Cluster::new();
    cluster.config.segment_bytes = 1 << 30;
    cluster.publish();
    for _ in 0..10 {
        cluster.append(500_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    cluster.restart(2);
    remove(&cluster.nodes[2], 0);
    cluster.restart_outside(2);
    cluster.connect(2);
    cluster.settle();
    cluster.pass(Duration::from_secs(1));
    assert!(cluster.log(2) == cluster.log(0));
    assert_eq!(files(&cluster.nodes[2], ".log").len(), 1);
}

#[test]
fn a_lone_replica_keeps_what_only_its_journal_has_of_a_missing_file_and_reuses_no_offset() {
    let mut cluster = Cluster::new();
    cluster.state.replicas.truncate(1);
    for offset in 0..2 {
        cluster.restart(0);
        cluster.elect(0, &[]);
        assert_eq!(cluster.write(Acks::All), Some(Ok(offset)));
    }
    remove(&cluster.nodes[0], 0);
    for offset in 2..5 {
        cluster.restart(0);
        assert_eq!(intact_end(&cluster.nodes[0]), 0);
        cluster.elect(0, &[]);
        cluster.pass(Duration::from_secs(1));
        assert_eq!((cluster.fetch(0), cluster.fetch(1)), (damaged(0..1, true), Ok(1)));
        assert_eq!(cluster.write(Acks::All), Some(Ok(offset)));
    }
}

#[test]
fn beside_a_batch_with_no_intact_copy_every_other_is_repaired_once() {
    let mut cluster = Cluster::new();
    cluster.config.segment_bytes = 1 << 30;
    cluster.publish();
    for _ in 0..6 {
        cluster.append(10_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    for (node, offsets) in [(0, &[1, 2, 3, 4][..]), (1, &[1, 2, 3]), (2, &[2, 3, 4])] {
        cluster.restart(node);
        let node = &cluster.nodes[node];
        for offset in offsets {
            node.disk.edit(&segment(node, 0), |bytes| bytes[offset * 10_000 + 5000] ^= 1);
        }
    }
    cluster.elect(0, &[1, 2]);
    cluster.pass(Duration::from_secs(300));
    for (node, repairs) in cluster.nodes.iter().zip([2, 1, 1]) {
        let is_readable =
            |offset| block_on(node.engine.inspect(partition(0), Offset(offset))).is_some();
        assert_eq!([0, 1, 2, 3, 4, 5].map(is_readable), [true, true, false, false, true, true]);
        assert_eq!(lost_ranges(node), [(2, 4)]);
        let counters = node.engine.counters();
        assert_eq!((counters.damage_found, counters.repairs), (1, repairs));
        assert_eq!(files(node, ".log").len() as u64, 1 + repairs);
    }
}

#[test]
fn a_batch_that_only_a_cache_has_intact_is_not_lost_with_the_batches_before_it() {
    for holder in [0, 2] {
        let mut cluster = Cluster::new();
        cluster.config.segment_bytes = 1 << 30;
        cluster.publish();
        // The cache then starts between two entries of the index.
        for _ in 0..26 {
            cluster.append(10_000, None, Acks::All).unwrap();
            cluster.settle();
        }
        (0..3).filter(|&node| node != holder).for_each(|node| cluster.restart(node));
        for node in &cluster.nodes {
            node.disk.edit(&segment(node, 0), |bytes| bytes[4096..].fill(0));
        }
        let readable = |node: &Node| {
            Vec::from_iter((0..26).filter(|&offset| {
                block_on(node.engine.inspect(partition(0), Offset(offset))).is_some()
            }))
        };
        let cached = readable(&cluster.nodes[holder]);
        assert!((2..10).contains(&cached.len()), "{cached:?}");
        cluster.elect(0, &[1, 2]);
        cluster.pass(Duration::from_secs(300));
        for node in &cluster.nodes {
            assert_eq!((readable(node), lost_ranges(node)), (cached.clone(), vec![(0, cached[0])]));
        }
    }
}

#[test]
fn a_range_is_not_lost_while_a_replica_that_may_have_it_is_away() {
    let mut cluster = cluster_with_old_records();
    cluster.elect(0, &[1]);
    (0..2).for_each(|node| rot(&cluster.nodes[node], 2));
    cluster.pass(Duration::from_secs(100));
    assert_eq!(cluster.fetch(2), damaged(2..3, false));
    cluster.connect(2);
    cluster.pass(Duration::from_secs(31));
    assert!((0..2).all(|node| cluster.log(node) == cluster.log(2)));
}

#[test]
fn a_lost_sector_costs_only_its_own_batch() {
    let cluster = cluster_with_old_records();
    cluster.nodes[0].disk.lose_sector(&segment(&cluster.nodes[0], 0), 30_000);
    assert_eq!((cluster.fetch(0), cluster.fetch(1)), (Ok(1), damaged(1..2, false)));
}

#[test]
fn a_new_follower_gets_past_a_lost_range_and_never_hides_it_from_consumers() {
    let mut cluster = cluster_with_old_records();
    (0..2).for_each(|node| rot(&cluster.nodes[node], 2));
    cluster.format = 1;
    cluster.add_empty_follower(2);
    cluster.pass(Duration::from_secs(5));
    assert_eq!(cluster.nodes[2].engine.position(partition(0)).unwrap().end, Offset(2));

    cluster.format = 2;
    cluster.publish();
    cluster.pass(Duration::from_secs(31));
    assert_eq!(cluster.nodes[2].engine.position(partition(0)).unwrap().end, Offset(6));
    for _ in 0..2 {
        cluster.elect(2, &[0, 1]);
        cluster.pass(Duration::from_secs(10));
        assert_eq!(cluster.fetch(2), damaged(2..3, true));
        assert_eq!((cluster.fetch(0), cluster.fetch(3).is_ok()), (Ok(2), true));
        cluster.restart(2);
    }
}

#[test]
fn a_leader_that_is_alone_with_a_lost_range_above_hw_hands_over_to_a_follower() {
    let mut cluster = cluster_with_old_records();
    cluster.config.min_insync_replicas = 2;
    cluster.elect(0, &[]);
    cluster.append(20_000, None, Acks::Leader).unwrap();
    cluster.settle();
    cluster.restart(0);
    remove(&cluster.nodes[0], 3);
    cluster.restart(0);
    cluster.elect(0, &[]);
    [1, 2].into_iter().for_each(|follower| cluster.connect(follower));
    cluster.pass(Duration::from_secs(20));
    assert_eq!(cluster.proposed_isr(), Some(vec![0, 1, 2]));
    cluster.state.isr.clone_from(&cluster.state.replicas);
    cluster.publish();
    assert_eq!(cluster.proposed_isr(), Some(vec![1, 2]));
    cluster.elect(1, &[0, 2]);
    assert_eq!(cluster.write(Acks::All), Some(Ok(6)));
    assert!(cluster.log(0) == cluster.log(1));
}

/// Broker 0 has six committed records, and is told by broker 2 that there are only three.
fn elect_a_short_replica(is_unclean: bool) -> (Cluster, Vec<Batch>) {
    let mut cluster = Cluster::new();
    for offset in 0..6 {
        if offset == 3 {
            cluster.elect(0, &[1]);
        }
        cluster.append(20_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    let before = cluster.log(0);
    cluster.unclean_epoch = Some(LeaderEpoch(if is_unclean { 3 } else { 2 }));
    cluster.nodes[0].writing = None;
    cluster.elect(2, &[0]);
    (cluster, before)
}

fn kept_batches(node: &Node) -> Vec<Batch> {
    let disk = node.disk.copy();
    let names = disk.names().into_iter().filter(|name| name.ends_with(".orphan"));
    let mut bytes = Bytes::from_iter(names.flat_map(|name| disk.edit(&name, |all| all.clone())));
    let batches = Vec::from_iter(std::iter::from_fn(|| Batch::split_from(&mut bytes).unwrap()));
    assert!(bytes.is_empty());
    batches
}

#[test]
fn committed_records_are_kept_before_they_are_cut_and_reported_until_their_file_is_removed() {
    let (mut cluster, before) = elect_a_short_replica(false);
    assert!(cluster.log(0) == before, "nothing is cut while the disk stands still");
    cluster.resume_disk(0);
    cluster.settle();
    assert!(cluster.log(0) == before[..3] && kept_batches(&cluster.nodes[0]) == before[3..]);

    cluster.restart(0);
    cluster.pass(Duration::from_secs(5));
    let names = cluster.nodes[0].engine.cut_record_files();
    assert_eq!((names.len(), &names), (1, &files(&cluster.nodes[0], ".orphan")));
    block_on(cluster.nodes[0].disk.remove(&names[0])).unwrap();
    cluster.pass(Duration::from_secs(5));
    assert!(cluster.nodes[0].engine.cut_record_files().is_empty());
}

#[test]
fn a_full_disk_delays_the_cut_of_committed_records() {
    let (mut cluster, before) = elect_a_short_replica(false);
    cluster.nodes[0].disk.set_full(true);
    cluster.resume_disk(0);
    cluster.pass(Duration::from_secs(100));
    assert!(cluster.log(0) == before);
    cluster.nodes[0].disk.set_full(false);
    cluster.pass(Duration::from_secs(1));
    assert!(cluster.log(0) == before[..3] && kept_batches(&cluster.nodes[0]) == before[3..]);
}

#[test]
fn what_an_unclean_election_gave_up_is_not_kept() {
    let (mut cluster, before) = elect_a_short_replica(true);
    cluster.resume_disk(0);
    cluster.settle();
    assert!(cluster.log(0) == before[..3] && kept_batches(&cluster.nodes[0]).is_empty());
}

#[test]
fn a_follower_from_a_later_epoch_than_its_leader_keeps_its_link_and_its_records() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    cluster.state.leader_epoch.0 += 5;
    cluster.elect(0, &[1]);
    cluster.write(Acks::All);
    cluster.pass(Duration::from_secs(3));
    let before = cluster.log(0);

    // The metadata is rolled back, and `settle` fails if a link closes.
    (0..3).for_each(|node| cluster.restart(node));
    cluster.state.leader_epoch = LeaderEpoch(1);
    cluster.elect(2, &[0]);
    assert_eq!(cluster.write(Acks::All), Some(Ok(1)));
    assert!(cluster.log(0) == cluster.log(2) && kept_batches(&cluster.nodes[0]) == before[1..]);

    // A leader's own batches can be from such an epoch too.
    cluster.elect(1, &[2]);
    assert!(cluster.log(2) == before[..1]);
}

#[test]
fn hw_stops_waiting_for_a_follower_as_soon_as_the_controller_refuses_it() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[1]);
    cluster.connect(2);
    cluster.settle();
    let proposal = cluster.leader().proposals().now_or_never().unwrap().remove(0);
    cluster.wires.remove(&2);
    let appended = cluster.append(10, None, Acks::All).unwrap();
    cluster.settle();
    assert_eq!(cluster.leader().acknowledged(&appended).now_or_never(), None);
    cluster.leader().handle_isr_outcome(&proposal, IsrOutcome::Ineligible);
    assert_eq!(cluster.leader().acknowledged(&appended).now_or_never(), Some(Ok(())));
}

#[test]
fn a_link_lasts_while_parts_of_a_frame_arrive_in_either_direction() {
    let cluster = Cluster::new();
    for second in 1..20 {
        cluster.now.set(Duration::from_secs(second));
        cluster.wires[&1].follower.0.receive_part();
        cluster.wires[&1].leader.0.receive_part();
        cluster.nodes.iter().for_each(|node| node.engine.tick());
    }
    for (follower, is_open) in [(1, true), (2, false)] {
        let Wire { follower, leader } = &cluster.wires[&follower];
        assert!(
            [follower, leader]
                .iter()
                .all(|end| end.0.maintain().now_or_never().is_none() == is_open)
        );
    }
}
