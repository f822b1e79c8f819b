//! The disk probe's files, and the IO on them.
//!
//! What a broker does goes through the engine's own [`DirectDisk`]. The methods that a broker
//! avoids use the same runtime, on a file that is opened without `O_DSYNC`.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures::TryStreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use glommio::LocalExecutorBuilder;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use stave_client::runtime::nanoseconds;
use stave_client::{Context, Error};
use stave_engine::{DirectDisk, Disk, Reserve};

use super::BULK;
use crate::latency::Latencies;
use crate::probe::{Meter, Row, Size, Test, Trial};

/// The same as a broker's shard has.
const IO_MEMORY_BYTES: usize = 256 << 10;
/// For the engine's reserve, and so that a probe never takes a disk's last blocks.
const SPARE_BYTES: u64 = 64 << 20;
/// The file of a test that needs blocks which were never written. It lasts for one row.
const FRESH: &str = "fresh";

/// Files that were written once from end to end, as a journal is.
pub(in crate::probe) struct Workspace<'a> {
    root: &'a Path,
    disk: DirectDisk,
    names: Vec<String>,
    file_size: Size,
    /// What is written, since some devices take a short cut for zeroes.
    noise: Vec<u8>,
}

impl<'a> Workspace<'a> {
    /// Lays out `files` files in the empty directory `root`, and runs `work` on this thread.
    pub(in crate::probe) fn run<T>(
        root: &'a Path,
        file_size: Size,
        files: usize,
        stop: &AtomicBool,
        work: impl AsyncFnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        check_room(root, file_size.0.saturating_mul(files as u64 + 1))?;
        let reserve = Reserve::open(root, 0).context(format_args!("cannot write in {root:?}"))?;
        let executor = LocalExecutorBuilder::default().io_memory(IO_MEMORY_BYTES).make();
        executor.context("cannot start an io_uring executor")?.run(async {
            let mut noise = vec![0; BULK.bytes()];
            fastrand::fill(&mut noise);
            let disk = DirectDisk::new(root.to_owned(), Arc::new(reserve), files);
            let names = (0..files).map(|index| format!("written-{index}")).collect();
            let workspace = Self { root, disk, names, file_size, noise };
            for name in &workspace.names {
                workspace.lay_out(name, stop).await?;
            }
            work(&workspace).await
        })
    }

    async fn lay_out(&self, name: &str, stop: &AtomicBool) -> Result<(), Error> {
        // Left to allocate for itself, the engine would wait for ever on a disk that has filled up.
        self.create(name, true)?;
        for position in (0..self.file_size.0).step_by(BULK.bytes()) {
            if stop.load(Ordering::Relaxed) {
                return Err(Error::new("stopped"));
            }
            self.overwrite(name, position, BULK.min(Size(self.file_size.0 - position))).await?;
        }
        Ok(())
    }

    fn create(&self, name: &str, allocate: bool) -> Result<(), Error> {
        let path = self.root.join(name);
        let created = File::create_new(&path).and_then(|file| {
            if allocate {
                fallocate(&file, FallocateFlags::empty(), 0, self.file_size.0)?;
            }
            file.sync_all()
        });
        created.context(format_args!("cannot create {path:?}"))
    }

    /// Overwrites every file at once, over and over. Returns the median microseconds until one of
    /// the writes has ended, until two have, and so on.
    pub(in crate::probe) async fn race(
        &self,
        size: Size,
        meter: Meter<'_>,
    ) -> Result<Vec<u64>, Error> {
        let trial = Trial { test: Test::Overwrite, size_bytes: size, depth: 1 };
        let ranks = RefCell::new(vec![Latencies::default(); self.names.len()]);
        let write = async |at| {
            let (began, mut rank) = (Instant::now(), 0);
            let writes = self.names.iter().map(|name| self.overwrite(name, at, size));
            let mut writes = FuturesUnordered::from_iter(writes);
            while writes.try_next().await?.is_some() {
                ranks.borrow_mut()[rank].record(0, nanoseconds(began.elapsed()));
                rank += 1;
            }
            Ok(())
        };
        repeat(trial, &meter, (0..self.file_size.0 / size.0).cycle(), write).await?;
        meter.finish(trial)?;
        Ok(ranks.into_inner().iter().map(|times| times.percentiles().p50).collect())
    }

    /// Runs one trial on the first file.
    pub(in crate::probe) async fn measure(
        &self,
        trial: Trial,
        meter: Meter<'_>,
    ) -> Result<Row, Error> {
        let (size, first) = (trial.size_bytes, self.names[0].as_str());
        let slots = self.file_size.0 / size.0;
        let laps = (0..slots).cycle();
        match trial.test {
            Test::Overwrite | Test::SequentialWrite => {
                repeat(trial, &meter, laps, async |at| self.overwrite(first, at, size).await)
                    .await?;
            }
            Test::OverwriteSync => self.write_and_sync(first, trial, &meter, laps).await?,
            Test::AllocatedSync | Test::AppendSync => {
                self.create(FRESH, trial.test == Test::AllocatedSync)?;
                self.write_and_sync(FRESH, trial, &meter, 0..slots).await?;
                // Synced, so that the next row does not pay for freeing its blocks.
                fs::remove_file(self.root.join(FRESH))
                    .and_then(|()| File::open(self.root)?.sync_all())
                    .context("cannot remove a file of the probe")?;
            }
            Test::SequentialRead => {
                repeat(trial, &meter, laps, async |at| self.read(first, at, size).await).await?;
            }
            Test::RandomRead => {
                let anywhere = std::iter::repeat_with(|| fastrand::u64(..slots));
                repeat(trial, &meter, anywhere, async |at| self.read(first, at, size).await)
                    .await?;
            }
            Test::RoundTrip | Test::Bandwidth => unreachable!("the plan was checked"),
        }
        meter.finish(trial)
    }

    fn fill(&self, buffer: &mut [u8]) {
        for part in buffer.chunks_mut(self.noise.len()) {
            part.copy_from_slice(&self.noise[..part.len()]);
        }
    }

    async fn overwrite(&self, name: &str, position: u64, size: Size) -> Result<(), Error> {
        let write = self.disk.write(name, position, size.bytes(), |buffer| self.fill(buffer));
        write.await.map_err(Error::new)
    }

    async fn read(&self, name: &str, position: u64, size: Size) -> Result<(), Error> {
        let read = self.disk.read(name, position, size.bytes()).await.map_err(Error::new)?;
        whole(read.len(), size)
    }

    async fn write_and_sync(
        &self,
        name: &str,
        trial: Trial,
        meter: &Meter<'_>,
        slots: impl Iterator<Item = u64>,
    ) -> Result<(), Error> {
        let opened = OpenOptions::new().read(true).write(true).dma_open(self.root.join(name)).await;
        let file: DmaFile = opened.context("cannot open a file")?;
        let write = async |position| {
            let mut buffer = file.alloc_dma_buffer(trial.size_bytes.bytes());
            self.fill(buffer.as_bytes_mut());
            let written = file.write_at(buffer, position).await.context("cannot write")?;
            whole(written, trial.size_bytes)?;
            file.fdatasync().await.context("cannot sync")
        };
        repeat(trial, meter, slots, write).await?;
        file.close().await.context("cannot close a file")
    }
}

/// Keeps the trial's depth of operations in flight, each at the position of the next of `slots`,
/// until those or the time run out.
async fn repeat(
    trial: Trial,
    meter: &Meter<'_>,
    slots: impl Iterator<Item = u64>,
    operate: impl AsyncFn(u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let slots = RefCell::new(slots);
    let next_slot = || slots.borrow_mut().next();
    let worker = async || {
        while let Some(slot) = next_slot()
            && let Some(began) = meter.begin()
        {
            operate(slot * trial.size_bytes.0).await?;
            meter.end(began);
        }
        Ok(())
    };
    try_join_all((0..trial.depth).map(|_| worker())).await.map(drop)
}

fn whole(done_bytes: usize, size: Size) -> Result<(), Error> {
    if done_bytes == size.bytes() {
        return Ok(());
    }
    Err(Error::new(format!("the disk stopped after {done_bytes} bytes of {size}")))
}

fn check_room(root: &Path, files_bytes: u64) -> Result<(), Error> {
    let space = statvfs(root).context(format_args!("cannot find the free space in {root:?}"))?;
    let free_bytes = space.f_bavail.saturating_mul(space.f_frsize);
    let needed_bytes = files_bytes.saturating_add(SPARE_BYTES);
    if free_bytes >= needed_bytes {
        return Ok(());
    }
    Err(Error::with_fix(
        format!(
            "the probe needs {} MiB of room in {:?}, which has {} MiB",
            needed_bytes >> 20,
            root.parent().unwrap_or(root),
            free_bytes >> 20
        ),
        "free some space, or give `stave profile disk` a smaller --file-size",
    ))
}
