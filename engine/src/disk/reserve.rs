//! Space that is set aside for when the disk fills up.
//!
//! The journal is overwritten in place, so it keeps working on a full disk. But checkpoints,
//! recovery, retention and Raft all need new blocks. A file holds those blocks, so that no other
//! program can take them, and releases them a slice at a time.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const NAME: &str = "reserve";
/// With less than this free, the disk counts as full. It is also the size of a slice.
const LOW_BYTES: u64 = 8 << 20;

/// A data directory's reserve, which all its shards share.
#[derive(Debug)]
pub struct Reserve {
    file: Mutex<File>,
    bytes: u64,
    full: AtomicBool,
    free_bytes: AtomicU64,
    total_bytes: AtomicU64,
    root: PathBuf,
}

impl Reserve {
    /// Holds enough to write out `unwritten_bytes` of batches, if the disk has that much.
    pub fn open(root: &Path, unwritten_bytes: u64) -> io::Result<Self> {
        let file =
            File::options().write(true).create(true).truncate(false).open(root.join(NAME))?;
        let bytes = unwritten_bytes + 2 * LOW_BYTES;
        let reserve = Self {
            file: Mutex::new(file),
            bytes,
            full: false.into(),
            free_bytes: 0.into(),
            total_bytes: 0.into(),
            root: root.to_owned(),
        };
        reserve.refresh()?;
        Ok(reserve)
    }

    /// Whether the broker must take no more records. That lasts until the reserve is whole again.
    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    /// What the file system had free at the last refresh, apart from the reserve.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.load(Ordering::Relaxed)
    }

    /// The size of the file system.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        self.file.lock().expect("nothing panics under this lock")
    }

    /// Looks at the free space. It blocks, and should be called a few times a second.
    pub fn refresh(&self) -> io::Result<()> {
        let file = self.lock();
        let stats = fstatvfs(&*file)?;
        let free = stats.f_bavail.saturating_mul(stats.f_frsize);
        self.free_bytes.store(free, Ordering::Relaxed);
        self.total_bytes.store(stats.f_blocks.saturating_mul(stats.f_frsize), Ordering::Relaxed);
        let held = file.metadata()?.len();
        let missing = self.bytes.saturating_sub(held);
        // Resuming needs more free space than continuing, which keeps the state from flapping.
        let needed = missing + LOW_BYTES * if self.is_full() { 2 } else { 1 };
        // XFS wants the whole of a range to be free, even where it is allocated already.
        let take = || fallocate(&*file, FallocateFlags::empty(), held, missing).is_ok();
        if free >= needed && (missing == 0 || take()) {
            if self.full.swap(false, Ordering::Relaxed) {
                tracing::info!(directory = ?self.root, "the disk has room again");
            }
        } else if !self.is_full() {
            self.spend(&file)?;
        }
        Ok(())
    }

    /// Frees a slice, and says whether there was one. It blocks.
    pub fn release(&self) -> io::Result<bool> {
        self.spend(&self.lock())
    }

    fn spend(&self, file: &File) -> io::Result<bool> {
        if !self.full.swap(true, Ordering::Relaxed) {
            let megabytes = (self.bytes + 2 * LOW_BYTES) >> 20;
            tracing::warn!(
                directory = ?self.root,
                "the disk is full: taking no records until it has up to {megabytes} MiB free"
            );
        }
        let held = file.metadata()?.len();
        file.set_len(held.saturating_sub(LOW_BYTES))?;
        Ok(held > 0)
    }
}
