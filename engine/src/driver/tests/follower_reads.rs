//! Consumers that read from followers (KIP-392).

use super::disks::cluster_with_old_records;
use super::*;
use crate::Isolation::{Committed, Uncommitted};

const NEARBY: ReadOptions =
    ReadOptions { epoch: None, isolation: Uncommitted, accepts_follower: true };
const OUT_OF_SYNC: Result<usize, PartitionError> =
    Err(PartitionError::OutOfSync { leader: BrokerId(0) });

impl Cluster {
    fn with_follower_reads(slack: u8) -> Self {
        let mut cluster = Self::new();
        cluster.follower_reads = true;
        if slack > 0 {
            (cluster.config.commit_quorum, cluster.state.slack) = (CommitQuorum::Majority, slack);
        }
        (0..3).for_each(|node| cluster.restart(node));
        cluster.elect(0, &[1, 2]);
        cluster
    }

    fn fetch_on(
        &self,
        node: usize,
        options: ReadOptions,
        offset: i64,
    ) -> Result<Fetched, PartitionError> {
        let engine = &self.nodes[node].engine;
        block_on(engine.fetch_with(options.at(partition(0), Offset(offset)), 1 << 20, true))
    }

    /// How many batches a consumer gets.
    fn read_on(&self, node: usize, offset: i64) -> Result<usize, PartitionError> {
        self.fetch_on(node, NEARBY, offset).map(|fetched| fetched.batches.len())
    }

    fn preferred(&self, offset: i64, nearby: &[i32]) -> Option<i32> {
        let nearby = Vec::from_iter(nearby.iter().copied().map(BrokerId));
        Some(self.leader().preferred_replica(NEARBY.at(partition(0), Offset(offset)), &nearby)?.0)
    }

    /// Whether `event` wakes a consumer that waits on `node`.
    fn wakes(&mut self, node: usize, event: impl FnOnce(&mut Self)) -> bool {
        let mut watch = self.nodes[node].engine.watch();
        watch.insert(partition(0), ());
        event(self);
        !watch.take_news().is_empty()
    }

    /// Commits a batch, and stops before the leader sends anything more.
    fn commit_without_telling(&mut self) {
        let appended = self.append(10, None, Acks::All).unwrap();
        for Wire { follower, leader } in self.wires.values_mut() {
            follower.0.receive(take_frame(&mut leader.1).unwrap()).unwrap();
        }
        self.pool.run_until_stalled();
        for Wire { follower, leader } in self.wires.values_mut() {
            leader.0.receive(take_frame(&mut follower.1).unwrap()).unwrap();
        }
        assert_eq!(self.leader().acknowledged(&appended).now_or_never(), Some(Ok(())));
    }
}

#[test]
fn hw_reaches_a_waiting_consumer_at_once_under_both_schemes() {
    for slack in [0, 1] {
        let mut cluster = Cluster::with_follower_reads(slack);
        cluster.commit_without_telling();
        assert_eq!(cluster.read_on(2, 0), Ok(0));
        assert!(cluster.wakes(2, Cluster::settle));
        assert_eq!([1, 2].map(|node| cluster.read_on(node, 0)), [Ok(1), Ok(1)]);
    }
}

#[test]
fn without_a_selector_a_commit_sends_no_frame_and_no_consumer_to_a_follower() {
    let mut cluster = Cluster::new();
    cluster.commit_without_telling();
    assert!(cluster.wires.values_mut().all(|wire| take_frame(&mut wire.leader.1).is_none()));
    assert_eq!(cluster.preferred(0, &[1, 2]), None);
}

#[test]
fn a_follower_hides_what_is_not_committed_and_refuses_what_it_lacks() {
    let mut cluster = Cluster::with_follower_reads(0);
    cluster.write(Acks::All);
    cluster.write(Acks::All);
    assert!(cluster.wakes(2, |cluster| assert_eq!(cluster.delete(Some(1)), Ok(1))));
    cluster.nodes[1].writing = None;
    assert_eq!(cluster.write(Acks::All), None);
    assert_eq!(
        [0, 1, 2, 3, 4].map(|offset| cluster.read_on(2, offset)),
        [OUT_OF_SYNC, Ok(1), Ok(0), Ok(0), Err(PartitionError::OffsetOutOfRange)]
    );
    let epoch = cluster.state.leader_epoch.0;
    let in_epoch = |epoch| ReadOptions { epoch: Some(LeaderEpoch(epoch)), ..NEARBY };
    for (options, refusal) in [
        (in_epoch(epoch - 1), PartitionError::FencedLeaderEpoch),
        (in_epoch(epoch + 1), PartitionError::UnknownLeaderEpoch),
        (ReadOptions { accepts_follower: false, ..NEARBY }, PartitionError::NotLeader),
    ] {
        assert_eq!(cluster.fetch_on(2, options, 1).err(), Some(refusal));
    }
}

#[test]
fn a_follower_that_a_majority_has_left_behind_says_that_the_offset_is_not_available() {
    let mut cluster = Cluster::with_follower_reads(1);
    cluster.nodes[2].writing = None;
    // The stalled follower runs out of credit.
    for _ in 0..20 {
        cluster.append(100_000, None, Acks::All).unwrap();
        cluster.settle();
    }
    let (engine, epoch) = (&cluster.nodes[2].engine, cluster.state.leader_epoch);
    let end = engine.position(partition(0)).unwrap().end.0;
    assert!(end < 20 && cluster.read_on(2, end - 1) == Ok(1));
    assert_eq!(cluster.read_on(2, 20), Err(PartitionError::OffsetNotAvailable));
    assert_eq!(cluster.read_on(2, 21), Err(PartitionError::OffsetOutOfRange));
    let divergence = engine.divergence(NEARBY.at(partition(0), Offset(20)), epoch);
    assert_eq!(divergence, Err(PartitionError::OffsetNotAvailable));
    assert_eq!([cluster.preferred(20, &[2]), cluster.preferred(0, &[1, 2])], [None, Some(1)]);
}

#[test]
fn a_follower_holds_lso_until_the_marker_is_committed_and_lists_the_abort() {
    let mut cluster = Cluster::with_follower_reads(0);
    let committed = |cluster: &Cluster| {
        let options = ReadOptions { isolation: Committed, ..NEARBY };
        let Fetched { bounds, batches, aborted, .. } = cluster.fetch_on(2, options, 0).unwrap();
        let aborted = Vec::from_iter(aborted.iter().map(|one| (one.producer_id, one.first.0)));
        (bounds.last_stable.0, batches.len(), aborted)
    };
    cluster.write(Acks::All);
    cluster.transact(1, 0);
    assert_eq!((committed(&cluster), cluster.read_on(2, 0)), ((1, 1, vec![]), Ok(2)));
    cluster.nodes[1].writing = None;
    cluster.end(1, false);
    assert_eq!((committed(&cluster), cluster.log(2).len()), ((1, 1, vec![]), 3));
    cluster.resume_disk(1);
    cluster.settle();
    assert_eq!(committed(&cluster), (3, 3, vec![(1, 1)]));
}

#[test]
fn a_follower_that_may_miss_records_wakes_its_consumers_and_sends_them_back() {
    let faults: [fn(&mut Cluster); 4] = [
        |cluster| {
            cluster.state.isr.retain(|broker| broker.0 != 2);
            cluster.publish();
        },
        |cluster| {
            cluster.wires.remove(&2);
            cluster.pass(Duration::from_secs(4));
            assert_eq!(cluster.read_on(2, 0), Ok(1), "the leader may be about to be replaced");
            assert!(cluster.wakes(2, |cluster| cluster.pass(Duration::from_secs(1))));
        },
        |cluster| {
            cluster.now.set(Duration::from_secs(6));
            cluster.nodes[2].engine.tick();
        },
        |cluster| cluster.nodes[2].engine.set_metadata_current(false),
    ];
    for fault in faults {
        let mut cluster = Cluster::with_follower_reads(0);
        cluster.write(Acks::All);
        assert!(cluster.wakes(2, fault));
        assert_eq!((cluster.read_on(2, 0), cluster.read_on(1, 0)), (OUT_OF_SYNC, Ok(1)));

        cluster.nodes[2].engine.set_metadata_current(true);
        cluster.state.isr = cluster.state.replicas.clone();
        cluster.publish();
        cluster.connect(2);
        cluster.settle();
        assert_eq!((cluster.read_on(2, 0), cluster.preferred(0, &[2])), (Ok(1), Some(2)));
    }
}

#[test]
fn a_link_that_soon_reopens_costs_a_follower_no_consumer() {
    let mut cluster = Cluster::with_follower_reads(0);
    cluster.write(Acks::All);
    cluster.wires.remove(&2);
    cluster.connect(2);
    for _ in 0..8 {
        assert_eq!(cluster.read_on(2, 0), Ok(1));
        cluster.pass(Duration::from_secs(1));
    }
}

#[test]
fn a_leader_chooses_no_follower_that_would_send_the_consumer_back() {
    let faults: [fn(&mut Cluster); 5] = [
        |cluster| cluster.state.isr.retain(|broker| broker.0 != 2),
        |cluster| _ = cluster.wires.remove(&2),
        |cluster| cluster.leader().set_metadata_current(false),
        |cluster| cluster.format = 1,
        |cluster| _ = cluster.delete(None),
    ];
    for fault in faults {
        let mut cluster = Cluster::with_follower_reads(0);
        cluster.write(Acks::All);
        assert_eq!([0, 1, 2].map(|at| cluster.preferred(at, &[2])), [Some(2), Some(2), None]);
        fault(&mut cluster);
        cluster.publish();
        assert_eq!(cluster.preferred(0, &[2]), None);
    }
}

#[test]
fn a_follower_whose_log_starts_after_its_leaders_is_chosen_only_from_there() {
    let mut cluster = Cluster::with_follower_reads(0);
    cluster.write(Acks::All);
    cluster.wires.remove(&1);
    // Broker 1 never hears of this deletion, and then leads.
    assert_eq!(cluster.leader().delete_records(partition(0), None).now_or_never(), None);
    cluster.settle();
    cluster.elect(1, &[0, 2]);
    assert_eq!((cluster.fetch(0), cluster.read_on(2, 0).is_ok()), (Ok(1), false));
    assert_eq!([0, 1].map(|offset| cluster.preferred(offset, &[2])), [None, Some(2)]);
}

#[test]
fn a_follower_serves_nothing_until_the_new_leader_has_checked_its_log() {
    let mut cluster = Cluster::with_follower_reads(0);
    cluster.elect(1, &[2]);
    cluster.write(Acks::All);
    // An unclean election gives up the record that broker 2 knows as committed.
    cluster.unclean_epoch = Some(LeaderEpoch(cluster.state.leader_epoch.0 + 1));
    cluster.elect(0, &[]);
    cluster.state.isr.push(BrokerId(2));
    cluster.publish();
    assert_eq!(cluster.read_on(2, 0), OUT_OF_SYNC);
    cluster.connect(2);
    assert_eq!(cluster.read_on(2, 0), OUT_OF_SYNC);
    cluster.settle();
    assert_eq!(cluster.read_on(2, 0), Ok(0));
}

#[test]
fn a_disk_read_that_outlasts_its_pull_is_not_served() {
    let mut cluster = cluster_with_old_records();
    let (engine, gate) = (cluster.nodes[2].engine.clone(), cluster.nodes[2].gate.try_lock_owned());
    let mut reading = engine.fetch_with(NEARBY.at(partition(0), Offset(0)), 1, true).boxed_local();
    assert!((&mut reading).now_or_never().is_none());
    cluster.connect(2);
    drop(gate);
    cluster.settle();
    assert_eq!(block_on(reading).map(|fetched| fetched.batches.len()), OUT_OF_SYNC);
    assert!(cluster.read_on(2, 0).is_ok_and(|batches| batches > 0));
}
