//! Shards joined by links in memory, with a clock and a network that the test moves by hand.

mod compaction;
mod deletion;
mod disks;
mod follower_reads;
mod losses;
mod majority;
mod moves;
mod overlaps;
mod replication;
mod timing;
mod transactions;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::executor::{LocalPool, block_on};
use futures::future::RemoteHandle;
use futures::lock::Mutex;
use futures::task::LocalSpawnExt;
use stave_protocol::batch::{Batch, Sequence};
use stave_protocol::tags::Position;
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, ShardId};

use crate::testing::{config, partition, records};
use crate::*;

struct Node {
    engine: Rc<Engine<MemoryDisk>>,
    disk: MemoryDisk,
    /// The disk stands still while a test holds this.
    gate: Arc<Mutex<()>>,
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
    clock_error_ms: Rc<Cell<i64>>,
    nodes: Vec<Node>,
    /// By follower.
    wires: BTreeMap<usize, Wire>,
    state: PartitionState,
    config: LogConfig,
    throttles: BTreeMap<BrokerId, Throttle>,
    unclean_epoch: Option<LeaderEpoch>,
    format: u16,
    cache_bytes: usize,
    follower_reads: bool,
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

fn damaged(offsets: std::ops::Range<i64>, is_lost: bool) -> Result<usize, PartitionError> {
    Err(PartitionError::Damaged { offsets: Offset(offsets.start)..Offset(offsets.end), is_lost })
}

impl Cluster {
    fn new() -> Self {
        let replicas: Vec<_> = (0..3).map(BrokerId).collect();
        let mut cluster = Self {
            pool: LocalPool::new(),
            now: Rc::default(),
            clock_error_ms: Rc::default(),
            nodes: Vec::new(),
            wires: BTreeMap::new(),
            state: PartitionState {
                isr: replicas.clone(),
                replicas,
                leader: None,
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
                ..PartitionState::default()
            },
            config: config(50_000),
            throttles: BTreeMap::new(),
            unclean_epoch: None,
            format: 2,
            cache_bytes: 100_000,
            follower_reads: false,
            stamps: 0,
        };
        cluster.nodes = (0..3).map(|node| cluster.start(node, None)).collect();
        cluster.elect(0, &[1, 2]);
        cluster
    }

    fn start(&mut self, node: usize, old_disk: Option<MemoryDisk>) -> Node {
        let gate = self.nodes.get(node).map_or_else(Arc::default, |old| old.gate.clone());
        let delay = {
            let gate = gate.clone();
            move || gate.clone().lock_owned().map(drop).boxed_local()
        };
        let disk = old_disk.unwrap_or_else(|| MemoryDisk::with_delay(delay));
        self.stamps += 1;
        let mut recovery = block_on(recover(&disk, 1, 256 << 10, self.stamps as u64)).unwrap();
        let settings = EngineConfig {
            broker: peer(node).broker,
            cache_bytes: self.cache_bytes,
            replica_lag_max: Duration::from_secs(10),
            follower_reads: self.follower_reads,
            retention_check_interval: Duration::ZERO,
            scrub_interval: Duration::from_secs(60),
            cleaner_enabled: true,
            cleaner_backoff: Duration::from_secs(1),
            producer_id_expiration: Duration::from_secs(1000),
        };
        let (now, error_ms) = (self.now.clone(), self.clock_error_ms.clone());
        let clock = move || Moment {
            unix_ms: now.get().as_millis() as i64 + error_ms.get(),
            ..Moment::agreed(now.get(), now.get().as_millis() as i64)
        };
        let engine = Rc::new(Engine::new(settings, recovery.shards.remove(0), disk.clone(), clock));
        Node { writing: Some(self.run(engine.clone())), engine, disk, gate }
    }

    fn run(&self, engine: Rc<Engine<MemoryDisk>>) -> RemoteHandle<DiskError> {
        self.pool.spawner().spawn_local_with_handle(async move { engine.run().await }).unwrap()
    }

    fn resume_disk(&mut self, node: usize) {
        self.nodes[node].writing = Some(self.run(self.nodes[node].engine.clone()));
    }

    fn restart(&mut self, node: usize) {
        self.wires.remove(&node);
        self.nodes[node].writing = None;
        self.nodes[node] = self.start(node, Some(self.nodes[node].disk.clone()));
    }

    fn publish(&mut self) {
        self.state.partition_epoch.0 += 1;
        let member = BrokerInfo { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
        for node in &self.nodes {
            node.engine.update(MetadataUpdate {
                members: (0..3).map(|id| (BrokerId(id), member)).collect(),
                assigned: vec![(partition(0), self.state.clone(), self.config.clone())],
                throttles: self.throttles.clone(),
                unclean_epochs: self
                    .unclean_epoch
                    .iter()
                    .map(|&epoch| (partition(0), epoch))
                    .collect(),
                format: self.format,
                ..MetadataUpdate::default()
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

    fn leader(&self) -> &Rc<Engine<MemoryDisk>> {
        &self.nodes[self.state.leader.unwrap().0 as usize].engine
    }

    fn connect(&mut self, follower: usize) {
        let leader = peer(self.state.leader.unwrap().0 as usize);
        let follower_end = self.nodes[follower].engine.follow(leader);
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

    /// Lets time go by, a second at a time.
    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            self.now.set(self.now.get() + Duration::from_secs(1));
            self.nodes.iter().for_each(|node| node.engine.tick());
            self.settle();
        }
    }

    fn proposed_isr(&self) -> Option<Vec<i32>> {
        let proposal = self.leader().proposals().now_or_never()?.remove(0);
        Some(proposal.isr.iter().map(|(broker, _)| broker.0).collect())
    }

    fn append(
        &mut self,
        value_bytes: usize,
        sequence: Option<i32>,
        acks: Acks,
    ) -> Result<Appended, PartitionError> {
        self.stamps += 1;
        let sequence = sequence.map(|first| Sequence { producer_id: 7, producer_epoch: 0, first });
        self.leader().append(partition(0), records(1, value_bytes, self.stamps, sequence), acks)
    }

    /// Appends, and gives the answer once nothing more can happen.
    fn write(&mut self, acks: Acks) -> Option<Result<i64, PartitionError>> {
        let appended = match self.append(10, None, acks) {
            Ok(appended) => appended,
            Err(refusal) => return Some(Err(refusal)),
        };
        self.settle();
        let answer = self.leader().acknowledged(&appended).now_or_never()?;
        Some(answer.map(|()| appended.base_offset.0))
    }

    fn log(&self, node: usize) -> Vec<Batch> {
        let (engine, mut batches) = (&self.nodes[node].engine, Vec::<Batch>::new());
        let log = engine.position(partition(0)).unwrap();
        while let next = batches.last().map_or(log.start, Batch::end_offset)
            && next < log.end
        {
            batches.extend(block_on(engine.inspect(partition(0), next)).unwrap());
        }
        batches
    }

    fn fetch(&self, offset: i64) -> Result<usize, PartitionError> {
        let fetched =
            block_on(self.leader().fetch(partition(0), None, Offset(offset), 1 << 20, true))?;
        Ok(fetched.batches.len())
    }

    fn list(&self, query: OffsetQuery) -> Result<Option<i64>, PartitionError> {
        Ok(block_on(self.leader().list_offset(partition(0), None, query))?
            .map(|found| found.offset.0))
    }
}
