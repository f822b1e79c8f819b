//! The store against a model, on a disk that keeps only what it promises.

mod crashes;
mod damage;
mod lengths;
mod manifests;

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::executor::block_on;
use stave_protocol::{LeaderEpoch, ShardId};

use super::*;
use crate::disk::{BLOCK, Disk, MemoryDisk};
use crate::testing::{batch, config, partition, run_for, stepping_disk};

const JOURNAL_BYTES: u64 = 128 << 10;
const JOURNAL: &str = "journals/1-0.journal";
const MANIFEST: &str = "journals/1-0.manifest";

type Model = BTreeMap<PartitionId, Vec<Batch>>;

struct Rig {
    disk: MemoryDisk,
    store: Store,
    /// What has been appended, durable or not.
    model: Model,
    segment_bytes: u64,
    appends: i64,
}

fn reopen(disk: &MemoryDisk, shards: u16) -> Recovery {
    thread_local!(static SALTS: std::cell::Cell<u64> = const { std::cell::Cell::new(1) });
    block_on(recover(disk, shards, JOURNAL_BYTES, SALTS.replace(SALTS.get() + 1))).unwrap()
}

fn read(
    store: &Store,
    disk: &MemoryDisk,
    id: PartitionId,
    from: Offset,
    max_bytes: usize,
) -> Result<Vec<Batch>, ReadError> {
    block_on(store.read(id, from..store.get(id).log.end, max_bytes).run(disk))
}

fn contents(store: &Store, disk: &MemoryDisk) -> Model {
    let whole = |id| {
        let (log, mut batches) = (&store.get(id).log, Vec::<Batch>::new());
        while let next = batches.last().map_or(log.start, Batch::end_offset)
            && next < log.end
        {
            batches.extend(read(store, disk, id, next, 300_000).unwrap());
        }
        (id, batches)
    };
    store.partitions().map(whole).filter(|(_, batches)| !batches.is_empty()).collect()
}

fn recovered_contents(disk: &MemoryDisk, shards: u16) -> Model {
    let recovery = reopen(disk, shards);
    assert_eq!(recovery.damage(), None);
    recovery.shards.into_iter().flat_map(|shard| contents(&Store::new(shard, 0), disk)).collect()
}

impl Rig {
    fn new(segment_bytes: u64) -> Self {
        let disk = stepping_disk();
        let store = Store::new(reopen(&disk, 1).shards.remove(0), 256 << 10);
        Self { disk, store, model: Model::new(), segment_bytes, appends: 0 }
    }

    fn restart(&mut self) {
        self.store = Store::new(reopen(&self.disk, 1).shards.remove(0), 256 << 10);
    }

    fn append(&mut self, index: i32, records: usize, value_bytes: usize) {
        let id = partition(index);
        self.appends += 1;
        self.store.open(id);
        let mut batch = batch(records, value_bytes, self.appends);
        batch.header.base_offset = self.store.get(id).log.end.0.into();
        batch.header.leader_epoch = 0.into();
        self.model.entry(id).or_default().push(batch.clone());
        self.store.append(id, batch, &config(self.segment_bytes), self.appends);
    }

    /// Does all the disk work there is.
    fn settle(&mut self) {
        while let Some(commit) = self.store.take_commit() {
            block_on(commit.run(&self.disk, async {})).unwrap();
            self.store.finish_commit(&commit);
            if let Some(checkpoint) = commit.checkpoint {
                block_on(checkpoint.run(&self.disk)).unwrap();
                self.store.finish_checkpoint(&checkpoint);
            }
        }
        while let Some(file) = self.store.take_removable() {
            block_on(self.disk.remove(&file)).unwrap();
        }
    }

    fn segment_names(&self) -> Vec<String> {
        self.disk.names().into_iter().filter(|name| name.ends_with(".log")).collect()
    }

    fn change_at_random(&mut self, rng: &mut Rng) {
        let index = rng.i32(0..4);
        let id = partition(index);
        let Some(batches) = self.model.get_mut(&id).filter(|_| rng.u8(..8) == 0) else {
            let value_bytes = [0, 100, 4000, 30_000][rng.usize(..4)];
            return self.append(index, rng.usize(1..4), rng.usize(..=value_bytes));
        };
        let boundary = rng.usize(..batches.len());
        let offset = batches[boundary].base_offset();
        match rng.u8(..8) {
            0 => {
                batches.clear();
                self.store.delete(id);
            }
            1..4 => {
                batches.drain(..boundary);
                self.store.change(id, Change::Start(offset));
            }
            _ => {
                batches.truncate(boundary);
                self.store.change(id, Change::Truncate(offset));
            }
        }
        self.model.retain(|_, batches| !batches.is_empty());
    }
}

#[test]
fn small_appends_to_many_partitions_touch_only_the_journal_and_bulk_is_written_once() {
    let mut rig = Rig::new(1 << 30);
    (0..100).for_each(|index| rig.append(index, 1, 100));
    rig.settle();
    assert_eq!(rig.segment_names(), [""; 0]);

    let before = rig.store.ring.end();
    rig.append(0, 1, 1 << 20);
    let commit = rig.store.take_commit().unwrap();
    block_on(commit.run(&rig.disk, async {})).unwrap();
    assert!(rig.store.ring.end() - before <= 2 * BLOCK);
    assert_eq!(recovered_contents(&rig.disk, 1), rig.model);
}

#[test]
fn a_second_commit_begins_only_for_much_bulk_and_each_frees_its_own_memory() {
    let (mut rig, id) = (Rig::new(1 << 30), partition(0));
    rig.append(0, 1, 70_000);
    let mut earlier = rig.store.take_commit().unwrap();
    (1..=10).for_each(|index| rig.append(index, 1, 500));
    assert!(rig.store.take_commit().is_none(), "small appends wait, and make a larger group");
    for round in 1..=5 {
        rig.append(0, 1, 70_000);
        let (later, end) = (rig.store.take_commit().unwrap(), rig.store.get(id).log.end);
        assert!(!rig.store.commits.is_turn_of(&later));
        block_on(earlier.run(&rig.disk, async {})).unwrap();
        rig.store.finish_commit(&earlier);
        assert!(rig.store.commits.is_turn_of(&later));
        assert_eq!((rig.store.get(id).durable_end, end), (Offset(round), Offset(round + 1)));
        // A batch stays until its last block is written, which is with the batch after it.
        assert!(rig.store.cache.pinned_bytes < 3 * 70_000 && later.checkpoint.is_none());
        earlier = later;
    }
    rig.append(0, 1, 70_000);
    let _second = rig.store.take_commit().unwrap();
    rig.append(0, 1, 70_000);
    assert!(rig.store.take_commit().is_none(), "there is no third");
}

#[test]
fn memory_stays_within_the_cache_size_and_room_returns() {
    let mut rig = Rig::new(1 << 30);
    for round in 0..200 {
        while rig.store.has_room() {
            rig.append(round % 50, 1, 9000);
        }
        rig.settle();
        assert!(rig.store.has_room() && rig.store.cache.bytes <= rig.store.cache_bytes);
    }
}

#[test]
fn a_commit_from_before_a_truncation_makes_nothing_after_it_durable() {
    let (mut rig, id) = (Rig::new(1 << 20), partition(0));
    rig.append(0, 5, 10);
    let commit = rig.store.take_commit().unwrap();
    rig.store.change(id, Change::Truncate(Offset(0)));
    rig.append(0, 5, 10);
    block_on(commit.run(&rig.disk, async {})).unwrap();
    rig.store.finish_commit(&commit);
    assert_eq!(rig.store.get(id).durable_end, Offset(0));
}

#[test]
fn retention_stops_at_hw_and_its_files_go() {
    let (mut rig, id) = (Rig::new(1000), partition(0));
    (0..10).for_each(|_| rig.append(0, 1, 800));
    rig.settle();
    rig.restart();
    let start = |rig: &Rig, retention_bytes, retention_ms| {
        let config = LogConfig { retention_bytes, retention_ms, ..config(1000) };
        rig.store
            .get(id)
            .log
            .retained_start(&config, crate::Moment::agreed(Default::default(), 100))
            .0
    };
    rig.store.raise_watermark(id, Offset(4));
    assert_eq!(start(&rig, Some(0), Some(0)), 4);
    rig.store.raise_watermark(id, Offset(10));
    assert_eq!(start(&rig, None, None), 0);
    assert_eq!(start(&rig, Some(3 * BLOCK), None), 7);
    assert_eq!(start(&rig, None, Some(94)), 5);
    assert_eq!(start(&rig, None, Some(0)), 10);

    rig.store.change(id, Change::Start(Offset(7)));
    rig.settle();
    assert_eq!(rig.segment_names().len(), 3);
}

/// KAFKA-7415, and the rest of a log's state that no batch carries.
#[test]
fn epochs_without_records_and_hw_survive_a_crash() {
    let (mut rig, id) = (Rig::new(1 << 20), partition(0));
    rig.append(0, 5, 10);
    rig.store.raise_watermark(id, Offset(5));
    rig.store.change(id, Change::Epoch(LeaderEpoch(3)));
    rig.settle();
    rig.disk.lose_power(&mut Rng::with_seed(0));
    rig.restart();
    let log = &rig.store.get(id).log;
    assert_eq!(log.end_of_epoch(LeaderEpoch(2)), Some((LeaderEpoch(0), Offset(5))));
    assert_eq!(log.high_watermark, Offset(5));
}

#[test]
#[should_panic(expected = "cannot follow")]
fn a_change_that_replay_would_refuse_stops_the_broker() {
    let mut rig = Rig::new(1 << 20);
    rig.append(0, 1, 10);
    rig.store.change(partition(0), Change::DeleteBefore(Offset(-1)));
}
