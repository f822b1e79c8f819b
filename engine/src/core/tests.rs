//! Cores joined by links in memory, with a clock and a network that the test moves by hand.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::executor::{LocalPool, block_on};
use futures::future::RemoteHandle;
use futures::task::LocalSpawnExt;

use crate::batch::{Batch, Sequence};
use crate::testing::{config, partition, records};
use crate::*;

struct Node {
    core: Rc<Core<MemoryDisk>>,
    disk: MemoryDisk,
    writing: Option<RemoteHandle<DiskError>>,
}

struct Wire {
    follower: (Inbound<MemoryDisk>, Outbound<MemoryDisk>),
    leader: (Inbound<MemoryDisk>, Outbound<MemoryDisk>),
}

/// Brokers 0, 1 and 2, with one partition.
struct Cluster {
    pool: LocalPool,
    now: Rc<Cell<Duration>>,
    nodes: Vec<Node>,
    /// By follower.
    wires: BTreeMap<usize, Wire>,
    state: PartitionState,
    config: LogConfig,
    stamps: i64,
}

fn peer(node: usize) -> Peer {
    Peer { broker: BrokerId(node as i32), epoch: BrokerEpoch(1), shard: ShardId(0) }
}

fn take_frame(outbound: &mut Outbound<MemoryDisk>) -> Option<Bytes> {
    let chunks = outbound.next_frame().now_or_never()?;
    let mut frame = Bytes::from(chunks.concat());
    frame.advance(4);
    Some(frame)
}

impl Cluster {
    fn new() -> Self {
        let replicas: Vec<_> = (0..3).map(BrokerId).collect();
        let mut cluster = Self {
            pool: LocalPool::new(),
            now: Rc::default(),
            nodes: Vec::new(),
            wires: BTreeMap::new(),
            state: PartitionState {
                isr: replicas.clone(),
                replicas,
                leader: None,
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
            },
            config: config(50_000),
            stamps: 0,
        };
        cluster.nodes = (0..3).map(|node| cluster.start(node, MemoryDisk::default())).collect();
        cluster.elect(0, &[1, 2]);
        cluster
    }

    fn start(&mut self, node: usize, disk: MemoryDisk) -> Node {
        self.stamps += 1;
        let mut recovery = block_on(recover(&disk, 1, 256 << 10, self.stamps as u64)).unwrap();
        let settings = Settings {
            broker: peer(node).broker,
            cache_bytes: 100_000,
            replica_lag_max: Duration::from_secs(10),
            retention_check_interval: Duration::ZERO,
            scrub_interval: Duration::from_secs(60),
            producer_id_expiration: Duration::from_secs(1000),
        };
        let now = self.now.clone();
        let clock = move || Moment { monotonic: now.get(), unix_ms: now.get().as_millis() as i64 };
        let core = Rc::new(Core::new(settings, recovery.shards.remove(0), disk.clone(), clock));
        let mut node = Node { core, disk, writing: None };
        self.resume_disk(&mut node);
        node
    }

    fn resume_disk(&self, node: &mut Node) {
        let core = node.core.clone();
        let task = self.pool.spawner().spawn_local_with_handle(async move { core.run().await });
        node.writing = Some(task.unwrap());
    }

    fn restart(&mut self, node: usize) {
        self.wires.remove(&node);
        self.nodes[node].writing = None;
        self.nodes[node] = self.start(node, self.nodes[node].disk.clone());
    }

    fn publish(&mut self) {
        self.state.partition_epoch.0 += 1;
        let member = Member { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
        for node in &self.nodes {
            node.core.update(Update {
                members: (0..3).map(|id| (BrokerId(id), member)).collect(),
                assigned: vec![(partition(0), self.state.clone(), self.config.clone())],
                deleted: Vec::new(),
            });
        }
    }

    /// Only `followers` can reach the new leader, and they are its ISR.
    fn elect(&mut self, leader: usize, followers: &[usize]) {
        self.wires.clear();
        self.state.leader = Some(peer(leader).broker);
        self.state.leader_epoch.0 += 1;
        self.state.isr = followers.iter().chain([&leader]).map(|&n| peer(n).broker).collect();
        self.publish();
        followers.iter().for_each(|&follower| self.connect(follower));
        self.settle();
    }

    fn leader(&self) -> &Rc<Core<MemoryDisk>> {
        &self.nodes[self.state.leader.unwrap().0 as usize].core
    }

    fn connect(&mut self, follower: usize) {
        let leader = peer(self.state.leader.unwrap().0 as usize);
        let follower_end = self.nodes[follower].core.follow(leader);
        let wire = Wire { follower: follower_end, leader: self.leader().lead(peer(follower)) };
        self.wires.insert(follower, wire);
    }

    /// Runs disks and links until nothing moves.
    fn settle(&mut self) {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            self.pool.run_until_stalled();
            for Wire { follower, leader } in self.wires.values_mut() {
                // Taking a frame is what finds that the follower needs a read from disk.
                if let Some(frame) = take_frame(&mut leader.1) {
                    follower.0.receive(frame).unwrap();
                    moved = true;
                }
                leader.0.maintain().now_or_never();
                for (from, to) in [(&mut follower.1, &leader.0), (&mut leader.1, &follower.0)] {
                    if let Some(frame) = take_frame(from) {
                        to.receive(frame).unwrap();
                        moved = true;
                    }
                }
            }
        }
    }

    fn append(
        &mut self,
        value_bytes: usize,
        sequence: Option<i32>,
        acks: Acks,
    ) -> Result<Appended, Refusal> {
        self.stamps += 1;
        let sequence = sequence.map(|first| Sequence { producer_id: 7, producer_epoch: 0, first });
        self.leader().append(partition(0), records(1, value_bytes, self.stamps, sequence), acks)
    }

    /// Appends, and gives the answer once nothing more can happen.
    fn write(&mut self, acks: Acks) -> Option<Result<i64, Refusal>> {
        let appended = match self.append(10, None, acks) {
            Ok(appended) => appended,
            Err(refusal) => return Some(Err(refusal)),
        };
        self.settle();
        let answer = self.leader().acknowledged(&appended).now_or_never()?;
        Some(answer.map(|()| appended.base_offset.0))
    }

    fn log(&self, node: usize) -> Vec<Batch> {
        let (core, mut batches) = (&self.nodes[node].core, Vec::<Batch>::new());
        let log = core.position(partition(0)).unwrap();
        while let next = batches.last().map_or(log.start, Batch::end_offset)
            && next < log.end
        {
            batches.extend(block_on(core.inspect(partition(0), next)).unwrap());
        }
        batches
    }

    fn fetch(&self, offset: i64) -> Result<usize, Refusal> {
        let fetched =
            block_on(self.leader().fetch(partition(0), None, Offset(offset), 1 << 20, true))?;
        Ok(fetched.batches.len())
    }

    fn list(&self, query: OffsetQuery) -> Result<Option<i64>, Refusal> {
        Ok(block_on(self.leader().list_offset(partition(0), None, query))?
            .map(|found| found.offset.0))
    }
}

#[test]
fn acks_all_waits_for_the_flush_of_every_member_the_leader_included() {
    for slow in 0..3 {
        let mut cluster = Cluster::new();
        cluster.nodes[slow].writing = None;
        assert_eq!(cluster.write(Acks::All), None, "disk {slow}");
        assert_eq!(cluster.log(2).len(), 1, "followers do not wait for the leader's flush");
        assert_eq!(cluster.write(Acks::Leader), (slow != 0).then_some(Ok(1)));
        assert_eq!(cluster.fetch(0), Ok(0));

        let mut node = cluster.nodes.remove(slow);
        cluster.resume_disk(&mut node);
        cluster.nodes.insert(slow, node);
        assert_eq!(cluster.write(Acks::All), Some(Ok(2)));
        assert_eq!(cluster.fetch(0), Ok(3));
    }
}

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
    assert_eq!((cluster.fetch(1), cluster.fetch(2)), (Ok(0), Err(Refusal::OffsetOutOfRange)));
}

#[test]
fn below_the_minimum_isr_acks_all_is_refused_and_appends_nothing() {
    let mut cluster = Cluster::new();
    cluster.elect(0, &[]);
    assert_eq!(cluster.write(Acks::All), Some(Err(Refusal::NotEnoughReplicas)));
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
        Some(Err(Refusal::NotLeader))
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
    assert_eq!(cluster.append(10, Some(0), Acks::All), Err(Refusal::NotEnoughReplicas));
    cluster.elect(0, &[1]);
    let overtaking = cluster.append(10, Some(1), Acks::All);
    assert_eq!(overtaking, Err(Refusal::OutOfOrderSequence { expected: 0, found: 1 }));
    assert!(cluster.append(10, Some(0), Acks::All).is_ok());
}

/// KIP-207.
#[test]
fn a_new_leader_gives_no_latest_offset_until_its_hw_has_caught_up() {
    let mut cluster = Cluster::new();
    cluster.write(Acks::All);
    cluster.elect(1, &[]);
    assert_eq!(cluster.list(OffsetQuery::Latest), Err(Refusal::OffsetNotAvailable));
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
    for _ in 0..13 {
        cluster.now.set(cluster.now.get() + Duration::from_secs(1));
        cluster.nodes.iter().for_each(|node| node.core.tick());
        cluster.settle();
    }
    assert!(silent.leader.0.maintain().now_or_never().is_some());
    assert!(cluster.wires[&1].leader.0.maintain().now_or_never().is_none());
    let proposal = cluster.leader().proposals().now_or_never().unwrap().remove(0);
    assert_eq!(proposal.isr, [0, 1].map(|id| (BrokerId(id), BrokerEpoch(1))));
}
