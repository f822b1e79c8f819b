//! All of the engine's file IO goes through the [`Disk`] trait.

mod committer;
mod direct;
#[cfg(any(test, feature = "simulation"))]
mod memory;
mod pacing;
mod placement;
mod read_only;
mod reserve;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use direct::DirectDisk;
use futures::{StreamExt, TryStreamExt, stream};
#[cfg(any(test, feature = "simulation"))]
pub use memory::MemoryDisk;
pub use placement::Directories;
use placement::Placement;
pub(crate) use read_only::ReadOnlyDisk;
pub use reserve::Reserve;

pub(crate) const JOURNALS: &str = "journals";
pub(crate) const SEGMENTS: &str = "segments";

/// The unit of every write. A device that reports 512 bytes may still tear a whole page.
pub(crate) const BLOCK: u64 = 4096;

pub(crate) const WRITES_IN_FLIGHT: usize = 8;

pub(crate) fn block_start(position: u64) -> u64 {
    position - position % BLOCK
}

pub(crate) fn block_end(position: u64) -> u64 {
    position.next_multiple_of(BLOCK)
}

/// Keeps the device busy, with a bound on the buffers in flight.
pub(crate) async fn a_few_at_a_time(
    writes: impl Iterator<Item = impl Future<Output = Result<(), DiskError>>>,
) -> Result<(), DiskError> {
    stream::iter(writes).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
}

/// Bytes for a file, which are padded to whole blocks when they are written.
pub struct Blocks {
    pub(crate) name: String,
    pub(crate) position: u64,
    pub(crate) bytes: Vec<u8>,
    pub(crate) padding: u8,
}

impl Blocks {
    fn padded_length(&self) -> usize {
        block_end(self.bytes.len() as u64) as usize
    }

    fn fill(&self, buffer: &mut [u8]) {
        let (bytes, padding) = buffer.split_at_mut(self.bytes.len());
        bytes.copy_from_slice(&self.bytes);
        padding.fill(self.padding);
    }

    pub(crate) async fn write(&self, disk: &(impl Disk + ?Sized)) -> Result<(), DiskError> {
        disk.write(&self.name, self.position, self.padded_length(), |to| self.fill(to)).await
    }
}

/// A broker's data directories, as if they were one. Names have the form `subdirectory/file`.
///
/// Calls may overlap, and then finish in any order. A file's contents are durable when the call
/// that changed them returns. Its name is durable only after [`Self::sync_directory`].
#[expect(async_fn_in_trait, reason = "a disk never leaves its shard, so nothing needs `Send`")]
pub trait Disk {
    /// Writes whole blocks, which `fill` must set entirely. Creates the file if it is missing.
    async fn write(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError>;

    /// [`Self::write`], for a journal group. There is one at a time, and producers are waiting for it.
    async fn commit(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        self.write(name, position, length, fill).await
    }

    /// Waits, after a commit, until the disk is ready for the next.
    async fn pause_after_commit(&self) {}

    /// How long this thread has waited for a CPU so far. That time is not the disk's.
    fn cpu_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// Writes to any number of files, none of which is in use. This is for recovery.
    async fn write_many(&self, writes: Vec<Blocks>) -> Result<(), DiskError> {
        a_few_at_a_time(writes.iter().map(|blocks| blocks.write(self))).await
    }

    /// A hint that a file will be this long. It may be made so now, with zeroes.
    async fn expect_length(&self, _name: &str, _length: u64) {}

    /// Reads any range, or as much of it as the file has. It may allocate all of `length` first.
    async fn read(&self, name: &str, position: u64, length: usize) -> Result<Vec<u8>, DiskError>;

    /// Shortens a file.
    async fn truncate(&self, name: &str, length: u64) -> Result<(), DiskError>;

    /// Replaces `to` in one step.
    async fn rename(&self, from: &str, to: &str) -> Result<(), DiskError>;

    /// Succeeds if the file is already gone.
    async fn remove(&self, name: &str) -> Result<(), DiskError>;

    /// The names and lengths of a subdirectory's files. Creates the subdirectory, durably, if it is
    /// missing.
    async fn list(&self, directory: &str) -> Result<Vec<(String, u64)>, DiskError>;

    /// Makes every earlier creation, rename and removal in a subdirectory durable.
    async fn sync_directory(&self, directory: &str) -> Result<(), DiskError>;

    /// Whether a file is in another directory than a new one of its name would be.
    fn is_misplaced(&self, _name: &str) -> bool {
        false
    }

    /// Whether the disk is too full for new records. The rest of its space is for those already
    /// accepted.
    fn is_full(&self) -> bool;
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// A failed file operation.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {path}: {cause}")]
pub struct DiskError {
    operation: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl DiskError {
    fn new(operation: &'static str, path: PathBuf, cause: io::Error) -> Self {
        Self { operation, path, cause }
    }

    /// Whether space or quota ran out.
    pub fn is_full(&self) -> bool {
        is_full(&self.cause)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }

    /// Whether the bytes are gone, as opposed to out of reach for now.
    pub(crate) fn is_loss(&self) -> bool {
        let media_errors = [libc::EIO, libc::EBADMSG, libc::EUCLEAN, libc::ENODATA];
        self.is_not_found()
            || self.cause.raw_os_error().is_some_and(|code| media_errors.contains(&code))
    }
}
