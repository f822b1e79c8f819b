//! A frame from another shard, for a leader or a follower that is in the middle of a pull.
//!
//! Whatever a shard makes of it, it must go on replicating or close the link, and must then recover.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use stave_protocol::batch::Builder;
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, ShardId};

use super::Target;
use crate::replicas::fix_batch_crcs;
use crate::testing::{config, partition};
use crate::*;

/// A byte that is even for a leader and odd for a follower, and then a frame without its checksum.
/// With the byte's second bit, the shard that gets the frame has a damaged batch.
pub const PEER_FRAMES: Target = Target { name: "peer_frames", run, seeds };

const JOURNAL_BYTES: u64 = 32 << 10;
const CORRUPT: u8 = 2;
const TICK: Duration = Duration::from_secs(1);
/// Enough for a pass that cleans on each end, the follower's report, and a pass that purges on each.
const TICKS: usize = 5;

struct End {
    engine: Rc<Engine<MemoryDisk>>,
    disk: MemoryDisk,
    inbound: Inbound<MemoryDisk>,
    outbound: Outbound<MemoryDisk>,
}

/// A leader and its follower.
struct Pair {
    pool: LocalPool,
    now: Rc<Cell<Duration>>,
    ends: [End; 2],
    /// Every frame so far, as an input.
    inputs: Vec<Vec<u8>>,
}

fn run(input: &[u8]) -> bool {
    let Some((side, is_corrupt, frame)) = parse(input) else { return false };
    let mut pair = Pair::new(is_corrupt.then_some(side));
    let is_taken = pair.ends[side].inbound.receive(frame).is_ok();
    pair.go_on(is_taken);
    for end in &pair.ends {
        _ = end.engine.fetch(partition(0), None, Offset(0), 1 << 20, true).now_or_never();
        let recovery = block_on(recover(&end.disk.copy(), 1, JOURNAL_BYTES, 2));
        assert_eq!(recovery.expect("the disk has no fault").damage(), None);
    }
    is_taken
}

/// Which end gets a frame, whether that end has a corrupt batch, and the frame with valid checksums.
fn parse(input: &[u8]) -> Option<(usize, bool, Bytes)> {
    let (&first, rest) = input.split_first()?;
    let checked = rest.get(..4 + u32::from_be_bytes(*rest.first_chunk()?) as usize).unwrap_or(rest);
    let frame = [&crc32c::crc32c(checked).to_be_bytes(), rest].concat();
    let side = usize::from(first % 2);
    Some((side, first & CORRUPT != 0, fix_batch_crcs(side, frame.into())))
}

/// What the two say to each other when the next batch comes, and the rarer messages.
fn seeds() -> Vec<Vec<u8>> {
    let mut pair = Pair::new(None);
    pair.inputs.truncate(1);
    pair.append();
    pair.settle().expect("both keep to the protocol");
    let mut seeds = pair.inputs;
    // The follower's last report is of a batch that a fresh pair's leader has not sent.
    seeds.truncate(2);
    seeds.extend(crate::replicas::rare_frames().map(|(side, frame)| input(side, &frame.concat())));
    let corrupt = |seed: &Vec<u8>| [&[seed[0] | CORRUPT], &seed[1..]].concat();
    seeds.iter().flat_map(|seed| [seed.clone(), corrupt(seed)]).collect()
}

fn input(side: u8, frame: &[u8]) -> Vec<u8> {
    [&[side], &frame[8..]].concat()
}

fn peer(broker: i32) -> Peer {
    Peer { broker: BrokerId(broker), epoch: BrokerEpoch(1), shard: ShardId(0) }
}

impl Pair {
    /// A `corrupt` end has lost its first batch, and is about to ask for it.
    fn new(corrupt: Option<usize>) -> Self {
        let (pool, now) = (LocalPool::new(), Rc::default());
        // A batch that is still in the cache would be repaired from there.
        let cache_bytes = |side| if corrupt == Some(side) { 0 } else { 100_000 };
        let ends = [0, 1].map(|side| End::new(side as i32, cache_bytes(side), &pool, &now));
        let mut pair = Self { pool, now, ends, inputs: Vec::new() };
        (0..2).for_each(|_| pair.append());
        pair.settle().expect("both keep to the protocol");
        if let Some(End { engine, disk, .. }) = corrupt.map(|side| &pair.ends[side]) {
            let segment = disk.names().into_iter().find(|name| name.ends_with(".log"));
            disk.edit(&segment.expect("it has no cache"), |bytes| bytes[100] ^= 1);
            engine.tick();
            pair.pool.run_until_stalled();
            assert_eq!(engine.counters().damage_found, 1);
        }
        pair
    }

    fn append(&self) {
        let mut builder = Builder::default();
        builder.push(1, Some(b"kept"), Some(b"value"));
        builder.push(1, Some(b"gone"), None);
        _ = self.ends[0].engine.append(partition(0), builder.finish(None), Acks::All);
    }

    /// One more batch, and then the timers. The link carries nothing once an end has refused a frame.
    fn go_on(&mut self, mut is_linked: bool) {
        self.append();
        is_linked = is_linked && self.settle().is_ok();
        for _ in 0..TICKS {
            self.now.set(self.now.get() + TICK);
            self.ends.iter().for_each(|end| end.engine.tick());
            is_linked = is_linked && self.settle().is_ok();
            self.pool.run_until_stalled();
        }
    }

    /// Runs disks and links until nothing moves, or for long enough.
    fn settle(&mut self) -> Result<(), ProtocolError> {
        for _ in 0..20 {
            let sent = self.inputs.len();
            for from in 0..2 {
                self.pool.run_until_stalled();
                let End { inbound, outbound, .. } = &mut self.ends[from];
                // Taking a frame is what finds that the follower needs a read from disk.
                let chunks = outbound.next_frame().now_or_never().or_else(|| {
                    inbound.maintain().now_or_never();
                    outbound.next_frame().now_or_never()
                });
                if let Some(chunks) = chunks {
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
    fn new(broker: i32, cache_bytes: usize, pool: &LocalPool, now: &Rc<Cell<Duration>>) -> Self {
        let disk = MemoryDisk::default();
        let mut recovery = block_on(recover(&disk, 1, JOURNAL_BYTES, 1)).expect("it is empty");
        let rarely = Duration::from_secs(60);
        let settings = EngineConfig {
            broker: BrokerId(broker),
            cache_bytes,
            replica_lag_max: rarely,
            follower_reads: false,
            retention_check_interval: rarely,
            scrub_interval: TICK,
            cleaner_enabled: true,
            cleaner_backoff: TICK,
            producer_id_expiration: rarely,
        };
        let now = now.clone();
        let clock = move || Moment::agreed(now.get(), now.get().as_millis() as i64);
        let engine = Rc::new(Engine::new(settings, recovery.shards.remove(0), disk.clone(), clock));
        let brokers = vec![BrokerId(0), BrokerId(1)];
        let member = BrokerInfo { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
        let state = PartitionState {
            replicas: brokers.clone(),
            isr: brokers.clone(),
            leader: Some(BrokerId(0)),
            leader_epoch: LeaderEpoch(1),
            partition_epoch: PartitionEpoch(1),
            ..PartitionState::default()
        };
        let eager = Compaction {
            min_dirty_ratio: 0.0,
            min_lag_ms: 0,
            max_lag_ms: 1,
            delete_retention_ms: 0,
        };
        let config = LogConfig { compaction: Some(eager), ..config(50_000) };
        engine.update(MetadataUpdate {
            members: BTreeMap::from_iter(brokers.into_iter().map(|id| (id, member))),
            assigned: vec![(partition(0), state, config)],
            ..MetadataUpdate::default()
        });
        let running = engine.clone();
        let run = async move { panic!("the disk has no fault, but: {}", running.run().await) };
        pool.spawner().spawn_local(run).expect("the pool is alive");
        let (inbound, outbound) =
            if broker == 0 { engine.lead(peer(1)) } else { engine.follow(peer(0)) };
        Self { engine, disk, inbound, outbound }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counters of the end that gets an input.
    fn counters_after(input: &[u8], is_linked: bool) -> Counters {
        let (side, is_corrupt, frame) = parse(input).unwrap();
        let mut pair = Pair::new(is_corrupt.then_some(side));
        pair.ends[side].inbound.receive(frame).unwrap();
        pair.go_on(is_linked);
        pair.ends[side].engine.counters()
    }

    #[test]
    fn on_each_side_the_seeds_reach_a_pass_that_purges_and_a_patch_of_their_own() {
        for side in 0..2 {
            let seeds = Vec::from_iter(seeds().into_iter().filter(|seed| seed[0] % 2 == side));
            assert!(seeds.iter().any(|seed| counters_after(seed, true).cleanings > 1));
            assert!(seeds.iter().any(|seed| counters_after(seed, false).repairs > 0));
        }
    }

    #[test]
    fn a_changed_body_gets_past_the_crc_of_its_batch() {
        for mut seed in seeds() {
            let messages_end = 5 + u32::from_be_bytes(*seed[1..].first_chunk().unwrap()) as usize;
            seed[messages_end..].reverse();
            assert!(run(&seed));
        }
    }
}
