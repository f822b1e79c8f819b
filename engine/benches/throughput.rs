//! How fast the engine alone makes batches durable, on the disk that holds TMPDIR.
//!
//! Name `large` or `small`, or neither for both. There is one replica and no socket, and every
//! append is the same buffer, so no time goes into receiving batches.

mod setup;

use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use glommio::LocalExecutorBuilder;
use glommio::timer::sleep;
use rustix::time::{ClockId, clock_gettime};
use setup::{JOURNAL_BYTES, log_config, partition, records, settings};
use stave_engine::runtime::{Task, on_glommio, spawn, with_reactor, yield_to_reactor};
use stave_engine::*;
use stave_protocol::{PartitionId, ShardId};

/// A run appends for this long, or until it has appended [`RUN_MAX_BYTES`].
const RUN_TIME: Duration = Duration::from_secs(4);
const RUN_MAX_BYTES: usize = 3 << 30;
const PARTITIONS: i32 = 4;
/// For each shard. Large batches run out of room long before this.
const IN_FLIGHT_MAX: usize = 8192;
/// What is appended between two turns to IO, as if one read from a socket had brought it.
const BURST_BYTES: usize = 64 << 10;
/// As in a broker.
const IO_MEMORY_BYTES: usize = 256 << 10;
const TICK: Duration = Duration::from_millis(100);

fn main() {
    let scenarios = [("large", large as fn()), ("small", small)];
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    for word in &words {
        assert!(scenarios.iter().any(|(name, _)| name == word), "{word} is not large or small");
    }
    for (name, scenario) in scenarios {
        if words.is_empty() || words.iter().any(|word| word == name) {
            scenario();
        }
    }
}

fn large() {
    let run = measure(1, &records(1 << 20));
    let mb_per_s = run.batch_bytes / run.seconds / 1e6;
    println!(
        "large: {mb_per_s:.0} MB/s for {:.1} s, {:.3} bytes written for each byte, CPU {}",
        run.seconds,
        run.device_bytes / run.batch_bytes,
        run.cpu_shares()
    );
    let directory = tempfile::tempdir().unwrap();
    // The second pass covers only what the first one wrote.
    let (file, mut bytes) = (directory.path().join("fio"), RUN_MAX_BYTES as u64);
    for pass in ["a fresh file", "overwriting it"] {
        let Some((written, fio)) = fio(&file, bytes) else {
            return println!("  fio is not installed");
        };
        println!("  fio, {pass}: {fio:.0} MB/s; the engine has {:.0}%", 100.0 * mb_per_s / fio);
        bytes = written;
    }
}

fn small() {
    println!("small: {PARTITIONS} partitions, up to {IN_FLIGHT_MAX} batches in flight a shard");
    println!("   value  shards   batches/s  ratio  device MB/s  CPU of each shard");
    for value_bytes in [1 << 10, 100] {
        let mut alone = None;
        for shards in [1, 2] {
            let run = measure(shards, &records(value_bytes));
            let rate = run.batches / run.seconds;
            println!(
                "{value_bytes:>8}{shards:>8}{rate:>12.0}{:>7.2}{:>13.0}  {}",
                rate / *alone.get_or_insert(rate),
                run.device_bytes / run.seconds / 1e6,
                run.cpu_shares()
            );
        }
    }
}

/// From the first append to the last acknowledgement.
struct Run {
    seconds: f64,
    batches: f64,
    batch_bytes: f64,
    /// Without the file system's own journal, or what a checkpoint has yet to write.
    device_bytes: f64,
    /// Of each shard's thread, without the kernel's workers.
    cpu_seconds: Vec<f64>,
}

impl Run {
    fn cpu_shares(&self) -> String {
        let share = |cpu: &f64| format!("{:.0}%", 100.0 * cpu / self.seconds);
        Vec::from_iter(self.cpu_seconds.iter().map(share)).join(" ")
    }
}

/// Writes `batch` over and over with acks=1, from a thread for each shard of a new directory.
fn measure(shards: u16, batch: &Bytes) -> Run {
    let directory = tempfile::tempdir().unwrap();
    let reserve = Arc::new(Reserve::open(directory.path(), 0).unwrap());
    let disk = || DirectDisk::new(directory.path().into(), reserve.clone(), 256);
    let recovery = block_on(async { recover(&disk(), shards, JOURNAL_BYTES, 1).await });
    let ready = Barrier::new(shards.into());

    let shard = async |id: ShardId, recovered| {
        let owned = (0..PARTITIONS).map(partition).filter(|owned| owned.shard(shards) == id);
        let owned = Vec::from_iter(owned);
        let settings = settings(0);
        let engine = setup::engine(settings, recovered, disk(), &log_config(), 1, owned.clone());
        let _tasks = drive(&engine);
        // Threads that shared a buffer would contend for its reference count.
        let batch = Bytes::copy_from_slice(batch);
        ready.wait();
        let (began, cpu_before) = (Instant::now(), thread_cpu_seconds());
        let batches_max = RUN_MAX_BYTES / usize::from(shards) / batch.len();
        let batches = write(&engine, &owned, &batch, batches_max).await;
        (batches, began.elapsed(), thread_cpu_seconds() - cpu_before)
    };
    let (shard, written_before) = (&shard, device_bytes());
    let results = thread::scope(|scope| {
        let spawn = |(id, recovered)| scope.spawn(move || block_on(shard(id, recovered)));
        let threads = Vec::from_iter((0..).map(ShardId).zip(recovery.unwrap().shards).map(spawn));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    let batches = results.iter().map(|&(batches, ..)| batches as f64).sum();
    Run {
        seconds: results.iter().map(|&(_, took, _)| took).max().unwrap().as_secs_f64(),
        batches,
        batch_bytes: batches * batch.len() as f64,
        device_bytes: device_bytes() - written_before,
        cpu_seconds: results.iter().map(|&(.., cpu)| cpu).collect(),
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let executor = LocalExecutorBuilder::default().io_memory(IO_MEMORY_BYTES).make().unwrap();
    executor.run(with_reactor(Duration::ZERO, work)).unwrap()
}

/// The tasks that a shard needs. They end when they are dropped.
fn drive(engine: &Rc<Engine<DirectDisk>>) -> [Task<()>; 2] {
    let (writer, ticker) = (engine.clone(), engine.clone());
    let tick = async move {
        loop {
            on_glommio(sleep(TICK)).await;
            ticker.tick();
        }
    };
    let write = async move {
        eprintln!("{}", writer.run().await);
        std::process::exit(1)
    };
    [spawn(write), spawn(tick)]
}

/// Appends to `partitions` in turn while there is room, and counts the acknowledgements.
async fn write(
    engine: &Engine<DirectDisk>,
    partitions: &[PartitionId],
    batch: &Bytes,
    batches_max: usize,
) -> usize {
    let burst_batches = BURST_BYTES.div_ceil(batch.len());
    let (mut sender, mut bursts) = mpsc::channel(IN_FLIGHT_MAX / burst_batches);
    let append = async move {
        let (began, mut turns) = (Instant::now(), partitions.iter().cycle().take(batches_max));
        while began.elapsed() < RUN_TIME {
            engine.wait_for_room().await;
            let append =
                |&partition| engine.append(partition, batch.clone(), Acks::Leader).unwrap();
            let burst = Vec::from_iter(turns.by_ref().take(burst_batches).map(append));
            if burst.is_empty() {
                break;
            }
            sender.send(burst).await.unwrap();
            yield_to_reactor().await;
        }
    };
    let acknowledge = async {
        let mut count = 0;
        while let Some(burst) = bursts.next().await {
            for appended in burst {
                engine.acknowledged(&appended).await.unwrap();
                engine.timeline(&appended);
                count += 1;
            }
        }
        count
    };
    futures::join!(append, acknowledge).1
}

/// The bytes and the MB/s of durable sequential writes to `file`, if fio is installed.
fn fio(file: &Path, bytes_max: u64) -> Option<(u64, f64)> {
    let output = Command::new("fio")
        .args(["--name=durable", "--rw=write", "--ioengine=io_uring", "--direct=1", "--sync=dsync"])
        .args(["--bs=1M", "--iodepth=4", "--output-format=terse", "--terse-version=3"])
        .args([format!("--size={bytes_max}"), format!("--runtime={}", RUN_TIME.as_secs())])
        .arg(format!("--filename={}", file.display()))
        .output();
    let output = match output {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        output => output.unwrap(),
    };
    assert!(output.status.success(), "fio: {}", String::from_utf8_lossy(&output.stderr));
    let line = String::from_utf8(output.stdout).unwrap();
    let kibibytes = |field| 1024 * line.split(';').nth(field).unwrap().parse::<u64>().unwrap();
    let (written, per_second) = (kibibytes(46), kibibytes(47));
    Some((written, per_second as f64 / 1e6))
}

fn device_bytes() -> f64 {
    let io = fs::read_to_string("/proc/self/io").unwrap();
    io.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
}

fn thread_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
