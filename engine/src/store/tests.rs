//! The store against a model, on a disk that keeps only what it promises.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use futures::FutureExt;
use futures::executor::block_on;

use super::*;
use crate::disk::{BLOCK, Disk, MemoryDisk};
use crate::testing::{batch, config, partition};
use crate::{LeaderEpoch, ShardId};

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

/// Each operation takes two polls, so that a test can stop between any two.
fn stepping_disk() -> MemoryDisk {
    MemoryDisk::with_delay(|| {
        let mut waited = false;
        let step = std::future::poll_fn(move |context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }
        });
        step.boxed_local()
    })
}

/// The output, unless the work needs more than `steps`.
fn run_for<T>(steps: usize, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut context) = (pin!(work), Context::from_waker(Waker::noop()));
    (0..steps).find_map(|_| match work.as_mut().poll(&mut context) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    })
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
            block_on(commit.run(&self.disk)).unwrap();
            self.store.finish_commit(&commit);
            if let Some(checkpoint) = commit.checkpoint {
                block_on(checkpoint.run(&self.disk)).unwrap();
                self.store.finish_checkpoint(&checkpoint);
            }
        }
        while let Some(file) = self.store.take_removable() {
            block_on(file.remove(&self.disk)).unwrap();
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

/// Commits and checkpoints overlap, and the power goes at any step, that of recovery included.
#[test]
fn after_a_power_cut_the_logs_are_as_of_the_last_finished_commit_or_the_one_after() {
    let (mut cuts_in_commits, mut cuts_in_checkpoints) = (0, 0);
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new([20_000, 200_000, 1 << 30][rng.usize(..3)]);
        let (mut durable, mut checkpoint) = (Model::new(), None);
        for _ in 0..40 {
            (0..rng.usize(1..12)).for_each(|_| rig.change_at_random(&mut rng));
            let steps = if rng.u8(..8) == 0 { rng.usize(1..12) } else { usize::MAX };
            let mut commit = rig.store.take_commit();
            let earlier: Option<Checkpoint> =
                checkpoint.take_if(|_| commit.is_none() || rng.bool());
            let finished = run_for(steps, async {
                let committing = async { commit.as_ref()?.run(&rig.disk).await.ok() };
                let checkpointing = async { earlier.as_ref()?.run(&rig.disk).await.ok() };
                futures::join!(committing, checkpointing)
            });

            if finished.is_none() {
                cuts_in_commits += usize::from(commit.is_some());
                cuts_in_checkpoints += usize::from(earlier.is_some());
                rig.disk.lose_power(&mut rng);
                run_for(
                    rng.usize(..40),
                    recover(&rig.disk, rng.u16(1..3), JOURNAL_BYTES, rng.u64(..)),
                );
                rig.disk.lose_power(&mut rng);
                let found = recovered_contents(&rig.disk, rng.u16(1..4));
                assert!(found == durable || found == rig.model, "seed {seed}");
                (durable, rig.model, checkpoint) = (found.clone(), found, None);
                rig.restart();
                continue;
            }
            earlier.inspect(|done| drop(rig.store.finish_checkpoint(done)));
            if let Some(commit) = &mut commit {
                rig.store.finish_commit(commit);
                checkpoint = checkpoint.or(commit.checkpoint.take());
                if rig.store.checkpointing == Checkpointing::Committing {
                    let committing = checkpoint.take().unwrap();
                    block_on(committing.run(&rig.disk)).unwrap();
                    rig.store.finish_checkpoint(&committing);
                }
                durable = rig.model.clone();
                let is_durable = |id| rig.store.get(id).durable_end == rig.store.get(id).log.end;
                assert!(rig.store.partitions().all(is_durable), "seed {seed}");
            }
            while let Some(file) = rig.store.take_removable() {
                block_on(file.remove(&rig.disk)).unwrap();
            }
            if rng.u8(..8) == 0 {
                assert!(contents(&rig.store, &rig.disk) == rig.model, "seed {seed}");
            }
        }
    }
    assert!(cuts_in_commits > 100 && cuts_in_checkpoints > 20);
}

#[test]
fn a_last_group_cut_at_any_byte_is_dropped_whole_and_costs_nothing_earlier() {
    let mut rig = Rig::new(1 << 20);
    // More than a lap, so that the cut group lies over old, valid ones.
    for round in 0..45 {
        rig.append(round % 2, 1, 20);
        rig.settle();
    }
    let (earlier, before) = (rig.model.clone(), rig.disk.edit(JOURNAL, |bytes| bytes.clone()));
    rig.append(0, 2, 100);
    rig.append(1, 1, 4000);
    rig.append(2, 1, 10);
    let commit = rig.store.take_commit().unwrap();
    block_on(commit.run(&rig.disk)).unwrap();
    let after = rig.disk.edit(JOURNAL, |bytes| bytes.clone());

    let start = (0..after.len()).find(|&at| before[at] != after[at]).unwrap() / 4096 * 4096;
    let used = start + after[start..start + 8192].iter().rposition(|&byte| byte != 0).unwrap() + 1;
    assert!(used > start + 4096);
    let mut outcomes = [0, 0];
    for cut in start..=used + 8 {
        let disk = rig.disk.copy();
        disk.edit(JOURNAL, |bytes| bytes[cut..].copy_from_slice(&before[cut..]));
        let found = recovered_contents(&disk, 1);
        assert!(found == earlier || (cut >= used && found == rig.model), "cut at {cut}");
        outcomes[usize::from(found == rig.model)] += 1;
    }
    assert!(outcomes[0] >= used - start && outcomes[1] > 0);
}

#[test]
fn damage_before_the_last_group_is_reported_until_the_controller_knows() {
    let mut rig = Rig::new(1 << 20);
    for _ in 0..3 {
        rig.append(0, 1, 100);
        rig.settle();
    }
    rig.disk.edit(JOURNAL, |bytes| bytes[2 * BLOCK as usize + 60] ^= 1);
    let damage = Damage { shards: vec![ShardId(0)], shards_then: 1 };
    assert_eq!(reopen(&rig.disk, 1).damage(), Some(&damage));
    let again = reopen(&rig.disk, 2);
    assert_eq!(again.damage(), Some(&damage));
    block_on(again.forget_damage(&rig.disk)).unwrap();
    assert_eq!(recovered_contents(&rig.disk, 1)[&partition(0)], rig.model[&partition(0)][..1]);
}

#[test]
fn a_manifest_survives_damage_to_one_copy_and_losing_both_deletes_no_record() {
    let mut rig = Rig::new(1 << 20);
    rig.append(0, 1, 100);
    rig.settle();
    rig.restart();
    rig.disk.edit(MANIFEST, |bytes| bytes[30] ^= 1);
    assert_eq!(recovered_contents(&rig.disk, 1), rig.model);

    let segment = rig.segment_names().remove(0);
    rig.disk.edit(MANIFEST, |bytes| bytes.fill(0));
    assert!(reopen(&rig.disk, 1).damage().is_some());
    assert!(rig.disk.names().contains(&format!("{segment}.orphan")));
}

#[test]
fn files_without_their_layout_are_refused_and_left_alone() {
    let mut rig = Rig::new(1 << 20);
    rig.append(0, 1, 100);
    rig.settle();
    block_on(rig.disk.remove(layout::NAME)).unwrap();
    let names = rig.disk.names();
    let refusal = block_on(recover(&rig.disk, 1, JOURNAL_BYTES, 99));
    assert!(matches!(refusal, Err(RecoveryError::NoLayout)));
    assert_eq!(rig.disk.names(), names);
}

#[test]
fn every_flipped_bit_in_a_segment_costs_its_batch_and_no_other() {
    let mut rig = Rig::new(1 << 20);
    (0..3).for_each(|_| rig.append(0, 2, 10));
    rig.settle();
    rig.restart();
    let (id, name) = (partition(0), rig.segment_names().remove(0));
    let batches = &rig.model[&id];
    let middle = HEADING_BYTES as usize + batches[0].size();
    for bit in 0..8 * batches[1].size() {
        let flip = |bytes: &mut Vec<u8>| bytes[middle + bit / 8] ^= 1 << (bit % 8);
        rig.disk.edit(&name, flip);
        let from = |offset| read(&rig.store, &rig.disk, id, Offset(offset), 1 << 20);
        assert_eq!(from(0).unwrap(), batches[..1], "bit {bit}");
        assert!(
            matches!(from(3), Err(ReadError::Damaged { offsets, .. }) if offsets == (Offset(2)..Offset(4)))
        );
        assert_eq!(from(4).unwrap(), batches[2..], "bit {bit}");
        rig.disk.edit(&name, flip);
    }
}

#[test]
fn a_long_segment_is_read_through_its_index_pages_and_also_without_them() {
    let mut rig = Rig::new(1 << 30);
    for _ in 0..400 {
        rig.append(0, 3, 10_000);
        rig.settle();
    }
    rig.restart();
    let (id, batches) = (partition(0), &rig.model[&partition(0)]);
    let index = rig.disk.names().into_iter().find(|name| name.ends_with(".index")).unwrap();
    for damaged in [false, true] {
        for batch in batches.iter().step_by(if damaged { 37 } else { 1 }) {
            let inside = Offset(batch.base_offset().0 + 1);
            assert_eq!(
                read(&rig.store, &rig.disk, id, inside, 1).unwrap(),
                std::slice::from_ref(batch)
            );
            let time_ms = batch.header.max_timestamp.get();
            let seek = rig.store.seek_time(id, Offset(0)..Offset(1200), time_ms).unwrap();
            let behind = batch.base_offset().0 - block_on(seek.skip_before(&rig.disk, time_ms)).0;
            assert!(behind >= 0 && (damaged || behind < 9));
        }
        rig.disk.edit(&index, |bytes| bytes.fill(1));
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
    block_on(commit.run(&rig.disk)).unwrap();
    assert!(rig.store.ring.end() - before <= 2 * BLOCK);
    assert_eq!(recovered_contents(&rig.disk, 1), rig.model);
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
    block_on(commit.run(&rig.disk)).unwrap();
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
        rig.store.get(id).log.retained_start(&config, 100).0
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
