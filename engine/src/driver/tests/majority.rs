//! Commit by a majority, and the mark by which a replica joins a leader's epoch.

use super::*;

impl Cluster {
    fn with_slack() -> Self {
        let mut cluster = Self::new();
        (cluster.config.commit_quorum, cluster.state.slack) = (CommitQuorum::Majority, 1);
        cluster.publish();
        cluster
    }

    /// All three stay in the ISR, but only `reached` get the new leader's frames.
    fn elect_reaching(&mut self, leader: usize, reached: &[usize]) {
        self.wires.clear();
        self.state.leader = Some(peer(leader).broker);
        self.state.leader_epoch.0 += 1;
        self.publish();
        reached.iter().for_each(|&follower| self.connect(follower));
        self.settle();
    }

    fn rank(&self, node: usize) -> (i32, i64) {
        let (epoch, end) = self.nodes[node].engine.rank(partition(0)).unwrap();
        (epoch.unwrap().0, end.0)
    }

    fn high_watermark(&self) -> i64 {
        self.leader().position(partition(0)).unwrap().high_watermark.0
    }

    /// Runs the link to one follower until it is idle, with no disk.
    fn exchange(&mut self, follower: usize) {
        let Wire { follower, leader } = self.wires.get_mut(&follower).unwrap();
        for _ in 0..4 {
            take_frame(&mut follower.1).into_iter().for_each(|one| leader.0.receive(one).unwrap());
            take_frame(&mut leader.1).into_iter().for_each(|one| follower.0.receive(one).unwrap());
        }
    }
}

#[test]
fn one_stalled_disk_delays_no_write_and_two_stop_them() {
    for slow in 0..3 {
        let mut cluster = Cluster::with_slack();
        cluster.nodes[slow].writing = None;
        assert_eq!((cluster.write(Acks::All), cluster.fetch(0)), (Some(Ok(0)), Ok(1)));
        assert_eq!(cluster.write(Acks::Leader), (slow != 0).then_some(Ok(1)));
        cluster.nodes[(slow + 1) % 3].writing = None;
        assert_eq!(cluster.write(Acks::All), None);
    }
}

/// Figure 8 of the Raft paper.
#[test]
fn an_old_record_that_is_committed_late_outranks_an_uncommitted_one_of_a_later_epoch() {
    let mut cluster = Cluster::with_slack();
    cluster.wires.clear();
    assert_eq!(cluster.write(Acks::All), None);
    cluster.elect_reaching(2, &[]);
    assert_eq!([cluster.write(Acks::All), cluster.write(Acks::All)], [None, None]);
    cluster.elect_reaching(0, &[1]);
    assert_eq!(cluster.high_watermark(), 1, "no write is needed");
    for _ in 0..2 {
        assert_eq!([0, 1, 2].map(|node| cluster.rank(node)), [(3, 1), (3, 1), (2, 2)]);
        cluster.restart(1);
    }
}

#[test]
fn a_follower_that_has_the_records_counts_only_once_its_mark_is_on_disk() {
    let mut cluster = Cluster::with_slack();
    cluster.wires.remove(&2);
    assert_eq!(cluster.write(Acks::All), Some(Ok(0)));
    cluster.nodes[0].writing = None;
    cluster.elect_reaching(1, &[0]);
    assert_eq!((cluster.high_watermark(), cluster.rank(0)), (0, (1, 1)));
    cluster.resume_disk(0);
    cluster.settle();
    assert_eq!((cluster.high_watermark(), cluster.rank(0)), (1, (2, 1)));
}

#[test]
fn a_follower_does_not_join_before_it_has_reached_the_start_of_the_epoch() {
    let mut cluster = Cluster::with_slack();
    cluster.wires.remove(&2);
    // More than the cache holds, so the follower needs a read from disk.
    for _ in 0..10 {
        cluster.append(40_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    cluster.elect_reaching(1, &[]);
    cluster.connect(2);
    cluster.exchange(2);
    cluster.pool.run_until_stalled();
    assert_eq!(cluster.rank(2), (1, 0));
    cluster.settle();
    assert_eq!(cluster.rank(2), (2, 10));
}

#[test]
fn a_truncation_leaves_the_mark_alone() {
    let mut cluster = Cluster::with_slack();
    assert_eq!(cluster.write(Acks::All), Some(Ok(0)));
    cluster.elect_reaching(1, &[0]);
    cluster.wires.clear();
    assert_eq!((cluster.write(Acks::All), cluster.rank(1)), (None, (2, 2)));
    cluster.elect_reaching(0, &[]);
    cluster.nodes[1].writing = None;
    cluster.connect(1);
    cluster.exchange(1);
    assert_eq!(cluster.rank(1), (2, 1));
}

#[test]
fn a_deletion_waits_for_every_electable_replica() {
    let mut cluster = Cluster::with_slack();
    cluster.write(Acks::All);
    cluster.wires.remove(&2);
    let leader = cluster.leader().clone();
    let mut deletion = Box::pin(leader.delete_records(partition(0), None));
    assert_eq!((&mut deletion).now_or_never(), None);
    for (isr, eligible, outcome) in [(3, 0, None), (2, 1, None), (2, 0, Some(Ok(Offset(1))))] {
        cluster.state.isr = (0..isr).map(BrokerId).collect();
        cluster.state.eligible = (isr..isr + eligible).map(BrokerId).collect();
        cluster.publish();
        cluster.settle();
        assert_eq!((&mut deletion).now_or_never(), outcome);
    }
}

#[test]
fn a_leader_that_must_give_up_its_slack_does_not_wait_long_for_a_hung_follower() {
    let mut cluster = Cluster::with_slack();
    cluster.pass(Duration::from_secs(1));
    cluster.wires.remove(&2);
    assert_eq!(cluster.write(Acks::All), Some(Ok(0)));
    cluster.config.commit_quorum = CommitQuorum::Isr;
    cluster.publish();
    assert_eq!((cluster.write(Acks::All), cluster.proposed_isr()), (None, None));
    cluster.pass(Duration::from_secs(1));
    assert_eq!((cluster.high_watermark(), cluster.proposed_isr()), (2, Some(vec![0, 1])));
}

#[test]
fn replicas_join_the_running_epoch_when_the_cluster_moves_to_format_2() {
    let mut cluster = Cluster::new();
    cluster.format = 1;
    cluster.elect(1, &[0, 2]);
    assert_eq!(cluster.rank(2), (1, 0));
    cluster.format = 2;
    cluster.publish();
    cluster.settle();
    assert_eq!([0, 1, 2].map(|node| cluster.rank(node)), [(2, 0); 3]);
    assert_eq!(cluster.write(Acks::All), Some(Ok(0)));
}
