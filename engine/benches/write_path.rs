//! The three steps of a write inside one shard: append, journal commit and HW advance.

mod setup;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use criterion::{BenchmarkId, Criterion, Throughput};
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use futures::{FutureExt, StreamExt};
use setup::{JOURNAL_BYTES, log_config, partition, records, settings};
use stave_engine::runtime::{spawn, with_reactor};
use stave_engine::*;
use stave_protocol::stages::{Recorder, Write};
use stave_protocol::{BrokerEpoch, BrokerId, ShardId};

/// Takes every write at once and keeps none, which leaves only the shard's own work to measure.
#[derive(Default)]
struct NoDisk(Cell<Vec<u8>>);

impl Disk for NoDisk {
    async fn write(
        &self,
        _: &str,
        _: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        let mut buffer = self.0.take();
        buffer.resize(buffer.len().max(length), 0);
        fill(&mut buffer[..length]);
        self.0.set(buffer);
        Ok(())
    }
    async fn read(&self, _: &str, _: u64, _: usize) -> Result<Vec<u8>, DiskError> {
        Ok(Vec::new())
    }
    async fn truncate(&self, _: &str, _: u64) -> Result<(), DiskError> {
        Ok(())
    }
    async fn rename(&self, _: &str, _: &str) -> Result<(), DiskError> {
        Ok(())
    }
    async fn remove(&self, _: &str) -> Result<(), DiskError> {
        Ok(())
    }
    async fn list(&self, _: &str) -> Result<Vec<(String, u64)>, DiskError> {
        Ok(Vec::new())
    }
    async fn sync_directory(&self, _: &str) -> Result<(), DiskError> {
        Ok(())
    }
    fn is_full(&self) -> bool {
        false
    }
}

fn peer(broker: i32) -> Peer {
    Peer { broker: BrokerId(broker), epoch: BrokerEpoch(1), shard: ShardId(0) }
}

/// A shard of `broker` with `partitions`, which broker 0 leads. It keeps little of them.
async fn engine<D: Disk>(disk: D, broker: i32, replicas: i32, partitions: i32) -> Rc<Engine<D>> {
    let recovered = recover(&disk, 1, JOURNAL_BYTES, 1).await.unwrap().shards.remove(0);
    let config =
        LogConfig { segment_bytes: 128 << 20, retention_bytes: Some(128 << 20), ..log_config() };
    setup::engine(
        settings(broker),
        recovered,
        disk,
        &config,
        replicas,
        (0..partitions).map(partition),
    )
}

fn diskless(pool: &LocalPool, broker: i32, replicas: i32, partitions: i32) -> Rc<Engine<NoDisk>> {
    let engine = block_on(engine(NoDisk::default(), broker, replicas, partitions));
    let writer = engine.clone();
    pool.spawner().spawn_local(async move { panic!("{}", writer.run().await) }).unwrap();
    engine
}

/// Validation, offsets, the index, the tail and the journal record. The commit is not timed.
fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for value_bytes in [100, 1 << 10, 64 << 10] {
        let (mut pool, records) = (LocalPool::new(), records(value_bytes));
        let engine = diskless(&pool, 0, 1, 1);
        group.throughput(Throughput::Bytes(records.len() as u64));
        group.bench_function(BenchmarkId::from_parameter(value_bytes), |bencher| {
            let mut one = |_| {
                let began = Instant::now();
                let appended = engine.append(partition(0), records.clone(), Acks::Leader).unwrap();
                let took = began.elapsed();
                pool.run_until_stalled();
                engine.timeline(&appended).unwrap();
                took
            };
            bencher.iter_custom(|count| (0..count).map(&mut one).sum());
        });
    }
}

/// One batch for each of some partitions, durable on the disk that holds the build directory.
fn journal_commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal commit");
    for (partitions, value_bytes) in [(1, 1 << 10), (100, 100), (4, 1 << 20)] {
        let (records, (ask, counts), (answer, times)) =
            (records(value_bytes), unbounded(), mpsc::channel());
        group.throughput(Throughput::Bytes(records.len() as u64 * partitions as u64));
        let shard = thread::spawn(move || {
            let work = time_commits(partitions, records, counts, answer);
            glommio::LocalExecutor::default().run(with_reactor(Duration::ZERO, work)).unwrap();
        });
        group.bench_function(format!("{partitions} x {value_bytes}"), |bencher| {
            bencher.iter_custom(|count| {
                ask.unbounded_send(count).unwrap();
                times.recv().unwrap()
            });
        });
        drop(ask);
        shard.join().unwrap();
    }
}

/// Answers each of `counts` with the time of that many commits.
async fn time_commits(
    partitions: i32,
    records: Bytes,
    mut counts: UnboundedReceiver<u64>,
    times: mpsc::Sender<Duration>,
) {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let reserve = Reserve::open(directory.path(), 0).unwrap().into();
    let engine =
        engine(DirectDisk::new(directory.path().into(), reserve, 256), 0, 1, partitions).await;
    let writer = engine.clone();
    let _writer = spawn(async move { panic!("{}", writer.run().await) });
    let append = |index| engine.append(partition(index), records.clone(), Acks::Leader).unwrap();
    while let Some(count) = counts.next().await {
        let began = Instant::now();
        for _ in 0..count {
            engine.wait_for_room().await;
            for appended in Vec::from_iter((0..partitions).map(append)) {
                engine.acknowledged(&appended).await.unwrap();
                engine.timeline(&appended).unwrap();
            }
            engine.tick();
        }
        times.send(began.elapsed()).unwrap();
    }
}

fn next_frame(outbound: &mut Outbound<NoDisk>) -> Bytes {
    let mut frame = Bytes::from(outbound.next_frame().now_or_never().unwrap().concat());
    frame.advance(4);
    frame
}

/// From the arrival of two followers' reports to the producers' answers, with the recording of their
/// stages.
fn hw_advance(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hw advance");
    for partitions in [1, 100] {
        let (mut pool, records) = (LocalPool::new(), records(100));
        let leader = diskless(&pool, 0, 3, partitions);
        let mut links = [1, 2].map(|broker| {
            let mut follower = diskless(&pool, broker, 3, partitions).follow(peer(0));
            let leader = leader.lead(peer(broker));
            leader.0.receive(next_frame(&mut follower.1)).unwrap();
            (leader, follower)
        });
        let mut recorder = Recorder::new(BrokerId(0));
        let mut round = |_| {
            let append =
                |index| leader.append(partition(index), records.clone(), Acks::All).unwrap();
            let appended = Vec::from_iter((0..partitions).map(append));
            let reports = links.each_mut().map(|(leader, follower)| {
                follower.0.receive(next_frame(&mut leader.1)).unwrap();
                pool.run_until_stalled();
                (&leader.0, next_frame(&mut follower.1))
            });
            let began = Instant::now();
            reports.into_iter().for_each(|(link, report)| link.receive(report).unwrap());
            for appended in &appended {
                assert_eq!(leader.acknowledged(appended).now_or_never(), Some(Ok(())));
                let (timeline, total) = (leader.timeline(appended).unwrap(), began.elapsed());
                let (decode, hop, append, response) = (total, total, total, total);
                recorder.record(&Write { decode, hop, append, timeline, response, total });
            }
            began.elapsed()
        };
        group.throughput(Throughput::Elements(partitions as u64));
        group.bench_function(BenchmarkId::from_parameter(partitions), |bencher| {
            bencher.iter_custom(|count| (0..count).map(&mut round).sum());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    append(&mut criterion);
    journal_commit(&mut criterion);
    hw_advance(&mut criterion);
    criterion.final_summary();
}
