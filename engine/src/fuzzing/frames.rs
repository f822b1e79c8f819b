//! A frame from another core, for a leader or a follower that is in the middle of a pull.
//!
//! Whatever a core makes of it, it must go on replicating or close the link, and must then recover.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;

use super::Target;
use crate::testing::{config, partition, records};
use crate::*;

/// A byte that is even for a leader and odd for a follower, and then a frame without its checksum.
pub const PEER_FRAMES: Target = Target { name: "peer_frames", run, seeds };

const JOURNAL_BYTES: u64 = 32 << 10;

struct End {
    core: Rc<Core<MemoryDisk>>,
    disk: MemoryDisk,
    inbound: Inbound<MemoryDisk>,
    outbound: Outbound<MemoryDisk>,
}

/// A leader and its follower.
struct Pair {
    pool: LocalPool,
    ends: [End; 2],
    /// Every frame so far, as an input.
    inputs: Vec<Vec<u8>>,
}

fn run(input: &[u8]) -> bool {
    let Some((&side, rest)) = input.split_first() else { return false };
    let Some(&length) = rest.first_chunk() else { return false };
    let checked = rest.get(..4 + u32::from_be_bytes(length) as usize).unwrap_or(rest);
    let frame = [&crc32c::crc32c(checked).to_be_bytes(), rest].concat();

    let mut pair = Pair::new();
    let is_taken = pair.ends[usize::from(side % 2)].inbound.receive(frame.into()).is_ok();
    if is_taken {
        pair.append();
        _ = pair.settle();
    }
    pair.pool.run_until_stalled();
    for end in &pair.ends {
        _ = end.core.fetch(partition(0), None, Offset(0), 1 << 20, true).now_or_never();
        let recovery = block_on(recover(&end.disk.copy(), 1, JOURNAL_BYTES, 2));
        assert_eq!(recovery.expect("the disk has no fault").damage(), None);
    }
    is_taken
}

/// What the two say to each other when the next batch comes, and the rarer messages.
fn seeds() -> Vec<Vec<u8>> {
    let mut pair = Pair::new();
    pair.inputs.truncate(1);
    pair.append();
    pair.settle().expect("both keep to the protocol");
    let mut seeds = pair.inputs;
    // The follower's last report is of a batch that a fresh pair's leader has not sent.
    seeds.truncate(2);
    seeds.extend(crate::shard::rare_frames().map(|(side, frame)| input(side, &frame.concat())));
    seeds
}

fn input(side: u8, frame: &[u8]) -> Vec<u8> {
    [&[side], &frame[8..]].concat()
}

fn peer(broker: i32) -> Peer {
    Peer { broker: BrokerId(broker), epoch: BrokerEpoch(1), shard: ShardId(0) }
}

impl Pair {
    fn new() -> Self {
        let pool = LocalPool::new();
        let ends = [0, 1].map(|broker| End::new(broker, &pool));
        let mut pair = Self { pool, ends, inputs: Vec::new() };
        (0..2).for_each(|_| pair.append());
        pair.settle().expect("both keep to the protocol");
        pair
    }

    fn append(&self) {
        _ = self.ends[0].core.append(partition(0), records(2, 4, 1, None), Acks::All);
    }

    /// Runs disks and links until nothing moves, or for long enough.
    fn settle(&mut self) -> Result<(), ProtocolError> {
        for _ in 0..20 {
            let sent = self.inputs.len();
            for from in 0..2 {
                self.pool.run_until_stalled();
                self.ends[from].inbound.maintain().now_or_never();
                if let Some(chunks) = self.ends[from].outbound.next_frame().now_or_never() {
                    let frame = Bytes::from(chunks.concat());
                    self.inputs.push(input(1 - from as u8, &frame));
                    self.ends[1 - from].inbound.receive(frame.slice(4..))?;
                }
            }
            if self.inputs.len() == sent {
                break;
            }
        }
        Ok(())
    }
}

impl End {
    fn new(broker: i32, pool: &LocalPool) -> Self {
        let disk = MemoryDisk::default();
        let mut recovery = block_on(recover(&disk, 1, JOURNAL_BYTES, 1)).expect("it is empty");
        let rarely = Duration::from_secs(60);
        let settings = Settings {
            broker: BrokerId(broker),
            cache_bytes: 100_000,
            replica_lag_max: rarely,
            retention_check_interval: rarely,
            scrub_interval: rarely,
            cleaner_enabled: true,
            cleaner_backoff: rarely,
            producer_id_expiration: rarely,
        };
        let clock = || Moment { monotonic: Duration::ZERO, unix_ms: 0 };
        let core = Rc::new(Core::new(settings, recovery.shards.remove(0), disk.clone(), clock));
        let brokers = vec![BrokerId(0), BrokerId(1)];
        let member = Member { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
        let state = PartitionState {
            replicas: brokers.clone(),
            added: Vec::new(),
            isr: brokers.clone(),
            leader: Some(BrokerId(0)),
            leader_epoch: LeaderEpoch(1),
            partition_epoch: PartitionEpoch(1),
        };
        core.update(Update {
            members: BTreeMap::from_iter(brokers.into_iter().map(|id| (id, member))),
            assigned: vec![(partition(0), state, config(50_000))],
            ..Update::default()
        });
        let running = core.clone();
        let run = async move { panic!("the disk has no fault, but: {}", running.run().await) };
        pool.spawner().spawn_local(run).expect("the pool is alive");
        let (inbound, outbound) =
            if broker == 0 { core.lead(peer(1)) } else { core.follow(peer(0)) };
        Self { core, disk, inbound, outbound }
    }
}
