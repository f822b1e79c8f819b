//! The real disk: io_uring, with every file opened `O_DIRECT | O_DSYNC`.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures::lock::{Mutex, MutexGuard};
use futures::{StreamExt, stream};
use glommio::io::{DmaBuffer, DmaFile, OpenOptions, OwnedDmaFile};
use glommio::timer::sleep;
use rustix::fs::{FallocateFlags, fallocate, syncfs};
use stave_protocol::machine::ThreadClock;

use super::committer::Committer;
use super::{BLOCK, Blocks, Directories, Disk, DiskError, Reserve, a_few_at_a_time};
use crate::runtime::{file_io, on_glommio};

const SPACE_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Space is plentiful for a file while this many times its length is free.
const PLENTIFUL_FACTOR: u64 = 16;
/// From this many writes on, one sync of the file system is quicker than a flush for each.
const MANY_WRITES: usize = 512;
/// One thread can then create files while another waits for the disk.
const WRITES_PER_SYNC: usize = 8192;

struct OpenFile {
    file: DmaFile,
    /// Writes below this need no new blocks.
    length: Cell<u64>,
    last_use: Cell<u64>,
}

/// The data directories as one shard uses them. It works only inside a glommio executor.
pub struct DirectDisk {
    directories: Arc<Directories>,
    files: RefCell<HashMap<String, Rc<OpenFile>>>,
    max_open_files: usize,
    uses: Cell<u64>,
    /// glommio panics if a file's name goes away while it is opening that file.
    name_locks: [Mutex<()>; 64],
    committer: OnceCell<Committer>,
    thread_clock: OnceCell<ThreadClock>,
}

impl DirectDisk {
    /// A disk in one directory, which keeps at most `max_open_files` idle descriptors.
    pub fn new(root: PathBuf, reserve: Arc<Reserve>, max_open_files: usize) -> Self {
        Self::across(Directories::single(root, reserve).into(), max_open_files)
    }

    /// A disk across any number of directories.
    pub fn across(directories: Arc<Directories>, max_open_files: usize) -> Self {
        Self {
            directories,
            files: RefCell::default(),
            max_open_files,
            uses: Cell::new(0),
            name_locks: std::array::from_fn(|_| Mutex::new(())),
            committer: OnceCell::new(),
            thread_clock: OnceCell::new(),
        }
    }

    /// The data directories.
    pub fn directories(&self) -> &Directories {
        &self.directories
    }

    /// Call this before the executor ends. Dropping a file only queues its close(2), and a file that
    /// stays open keeps its space after it is removed.
    pub async fn close(self) {
        for open in self.files.take().into_values().filter_map(Rc::into_inner) {
            // Every write was durable when it returned, so an error here loses nothing.
            _ = on_glommio(open.file.close()).await;
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directories.placement.path(name)
    }

    async fn lock_name(&self, name: &str) -> MutexGuard<'_, ()> {
        let hash = crc32c::crc32c(name.as_bytes()) as usize;
        self.name_locks[hash % self.name_locks.len()].lock().await
    }

    async fn open(&self, name: &str, create: bool) -> io::Result<Rc<OpenFile>> {
        let now = self.uses.replace(self.uses.get() + 1);
        if let Some(open) = self.files.borrow().get(name) {
            open.last_use.set(now);
            return Ok(open.clone());
        }
        let _name = self.lock_name(name).await;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).custom_flags(libc::O_DSYNC);
        let open = async || file_io(options.dma_open(self.path(name))).await;
        let file = self.with_space(name, open).await?;
        let length = Cell::new(file_io(file.file_size()).await?);
        let open = Rc::new(OpenFile { file, length, last_use: Cell::new(now) });

        let mut files = self.files.borrow_mut();
        if files.len() >= self.max_open_files.max(1) {
            // An eighth goes at once, so that few calls have to look at every file.
            let mut uses = Vec::from_iter(files.values().map(|open| open.last_use.get()));
            let newest_closed = *uses.select_nth_unstable(files.len() / 8).1;
            files.retain(|_, open| open.last_use.get() > newest_closed);
        }
        files.insert(name.to_owned(), open.clone());
        Ok(open)
    }

    /// Allocates the blocks from the file's present end up to `length`.
    ///
    /// glommio's fallocate(2) always starts at offset 0, and XFS wants the whole of a range to be free
    /// even where it is allocated already. So the ring is used only while space is plentiful.
    /// Otherwise one of the few blocking threads asks for just the blocks that are missing.
    async fn extend(&self, name: &str, open: &OpenFile, length: u64) -> io::Result<()> {
        let (start, reserve) = (open.length.get(), self.directories.reserve_for(name));
        if length <= start {
            return Ok(());
        }
        if !reserve.is_full() && length <= reserve.free_bytes() / PLENTIFUL_FACTOR {
            file_io(open.file.pre_allocate(length, false)).await?;
        } else {
            let file = OwnedDmaFile::from(open.file.clone());
            blocking(move || {
                // SAFETY: `file` shares the descriptor, and keeps it open until this closure ends.
                let descriptor = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) };
                fallocate(descriptor, FallocateFlags::empty(), start, length - start)
            })
            .await?;
        }
        open.length.set(open.length.get().max(length));
        Ok(())
    }

    /// Repeats an allocation until the disk has room: from the reserve, or else whenever it comes.
    /// Allocating before each write is what keeps a full disk from failing one.
    async fn with_space<T>(
        &self,
        name: &str,
        allocate: impl AsyncFn() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match allocate().await {
                Err(error) if super::is_full(&error) => {
                    let reserve = self.directories.reserve_for(name).clone();
                    if !blocking(move || reserve.release()).await? {
                        on_glommio(sleep(SPACE_RETRY_DELAY)).await;
                    }
                }
                result => return result,
            }
        }
    }

    /// Allocates a range and fills a buffer for it, which `write` must write.
    async fn write_with(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
        write: impl AsyncFnOnce(&DmaFile, DmaBuffer) -> io::Result<usize>,
    ) -> io::Result<()> {
        assert!(position.is_multiple_of(BLOCK) && (length as u64).is_multiple_of(BLOCK));
        let (open, end) = (self.open(name, true).await?, position + length as u64);
        self.with_space(name, async || self.extend(name, &open, end).await).await?;
        let mut buffer = open.file.alloc_dma_buffer(length);
        fill(buffer.as_bytes_mut());
        let written = write(&open.file, buffer).await?;
        // A direct write to a file stops short only when there is no room for the rest.
        if written < length { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    async fn attempt<T>(
        &self,
        operation: &'static str,
        name: &str,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T, DiskError> {
        work.await.map_err(|cause| DiskError::new(operation, self.path(name), cause))
    }
}

impl Disk for DirectDisk {
    async fn write(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        let write = async |file: &DmaFile, buffer| file_io(file.write_at(buffer, position)).await;
        self.attempt("write", name, self.write_with(name, position, length, fill, write)).await
    }

    async fn commit(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        let committer = self.committer.get_or_init(Committer::new);
        let write = async |file: &DmaFile, buffer| committer.write(file, buffer, position).await;
        self.attempt("write", name, self.write_with(name, position, length, fill, write)).await
    }

    async fn pause_after_commit(&self) {
        if let Some(pause) =
            self.committer.get().map(Committer::pause).filter(|pause| !pause.is_zero())
        {
            on_glommio(sleep(pause)).await;
        }
    }

    fn cpu_wait(&self) -> Duration {
        self.thread_clock.get_or_init(ThreadClock::of_this_thread).read().waiting
    }

    async fn write_many(&self, writes: Vec<Blocks>) -> Result<(), DiskError> {
        let writes = Arc::new(writes);
        if writes.len() >= MANY_WRITES {
            self.files.borrow_mut().clear();
            let jobs = (0..writes.len()).step_by(WRITES_PER_SYNC).map(|first| {
                let (directories, writes) = (self.directories.clone(), writes.clone());
                let end = writes.len().min(first + WRITES_PER_SYNC);
                blocking(move || write_and_sync(&directories, &writes[first..end]))
            });
            // Every job must be over before any single write, which alone can draw on the reserve.
            let outcomes = stream::iter(jobs).buffered(2).collect::<Vec<_>>().await;
            let outcome = outcomes.into_iter().collect::<Result<(), _>>();
            if !outcome.as_ref().is_err_and(DiskError::is_full) {
                return outcome;
            }
        }
        a_few_at_a_time(writes.iter().map(|blocks| blocks.write(self))).await
    }

    async fn expect_length(&self, name: &str, length: u64) {
        // If this fails, the write allocates what it needs, or says why it cannot.
        if let Ok(open) = self.open(name, true).await
            && !self.is_full()
        {
            _ = self.extend(name, &open, length).await;
        }
    }

    async fn read(&self, name: &str, position: u64, length: usize) -> Result<Vec<u8>, DiskError> {
        let work = async {
            let file = &self.open(name, false).await?.file;
            let start = super::block_start(position);
            let skipped = (position - start) as usize;
            let aligned = super::block_end((skipped + length) as u64) as usize;
            let blocks = file_io(file.read_at_aligned(start, aligned)).await?;
            Ok(blocks[skipped.min(blocks.len())..(skipped + length).min(blocks.len())].to_vec())
        };
        self.attempt("read", name, work).await
    }

    async fn truncate(&self, name: &str, length: u64) -> Result<(), DiskError> {
        let work = async {
            let open = self.open(name, false).await?;
            open.length.set(length);
            file_io(open.file.truncate(length)).await?;
            file_io(open.file.fdatasync()).await
        };
        self.attempt("truncate", name, work).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        let _name = self.lock_name(from).await;
        self.files.borrow_mut().retain(|name, _| name != from && name != to);
        let (old, new) = (self.path(from), self.path(to));
        self.attempt("rename", from, blocking(move || fs::rename(old, new))).await
    }

    async fn remove(&self, name: &str) -> Result<(), DiskError> {
        let _name = self.lock_name(name).await;
        self.files.borrow_mut().remove(name);
        let path = self.path(name);
        let work = blocking(move || match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        });
        self.attempt("remove", name, work).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<(String, u64)>, DiskError> {
        let (directories, directory) = (self.directories.clone(), directory.to_owned());
        blocking(move || {
            for root in directories.placement.roots() {
                let path = root.join(&directory);
                let made =
                    fs::create_dir_all(&path).and_then(|()| fs::File::open(root)?.sync_all());
                made.map_err(|cause| DiskError::new("create", path, cause))?;
            }
            directories.placement.list(&directory)
        })
        .await
    }

    async fn sync_directory(&self, directory: &str) -> Result<(), DiskError> {
        // fsync(2) is called directly, because a test can trace a system call and not an io_uring
        // entry.
        let (directories, directory) = (self.directories.clone(), directory.to_owned());
        let sync = move |root: &PathBuf| {
            let path = root.join(&directory);
            let synced = fs::File::open(&path).and_then(|directory| directory.sync_all());
            synced.map_err(|cause| DiskError::new("sync", path, cause))
        };
        blocking(move || directories.placement.roots().iter().try_for_each(sync)).await
    }

    fn is_misplaced(&self, name: &str) -> bool {
        self.directories.placement.is_stray(name)
    }

    fn is_full(&self) -> bool {
        self.directories.is_full()
    }
}

/// Writes through the page cache, and then calls syncfs(2), which reports any failed write-back since
/// its descriptor was opened.
fn write_and_sync(directories: &Directories, writes: &[Blocks]) -> Result<(), DiskError> {
    let failed = |operation, path: &Path, cause| DiskError::new(operation, path.to_owned(), cause);
    let (mut parents, mut buffer) = (HashMap::new(), Vec::new());
    for blocks in writes {
        let path = directories.placement.path(&blocks.name);
        // The subdirectory may be on another file system than the directory that has it.
        let parent = path.parent().expect("a name has a subdirectory");
        if !parents.contains_key(parent) {
            let directory =
                fs::File::open(parent).map_err(|cause| failed("open", parent, cause))?;
            parents.insert(parent.to_owned(), directory);
        }
        buffer.resize(blocks.padded_length(), 0);
        blocks.fill(&mut buffer);
        let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(&path);
        let written = file.and_then(|file| file.write_all_at(&buffer, blocks.position));
        written.map_err(|cause| failed("write", &path, cause))?;
    }
    parents.iter().try_for_each(|(path, directory)| {
        syncfs(directory).map_err(|cause| failed("sync", path, cause.into()))
    })
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    on_glommio(glommio::executor().spawn_blocking(work)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_disk(test: impl AsyncFnOnce(&DirectDisk)) {
        let root = tempfile::tempdir().unwrap();
        let disk =
            DirectDisk::new(root.path().into(), Reserve::open(root.path(), 0).unwrap().into(), 16);
        crate::runtime::tests::block_on(async move {
            disk.list("segments").await.unwrap();
            test(&disk).await;
            disk.close().await;
        });
    }

    #[test]
    fn many_writes_at_once_are_padded_and_keep_what_their_files_had() {
        with_disk(async |disk| {
            let name = |number| format!("segments/{number}.log");
            disk.write(&name(7), 0, 4096, |block| block.fill(1)).await.unwrap();
            let blocks =
                |number| Blocks { name: name(number), position: BLOCK, bytes: vec![2], padding: 3 };
            disk.write_many((0..MANY_WRITES).map(blocks).collect()).await.unwrap();
            assert_eq!(disk.read(&name(7), BLOCK - 1, 3).await.unwrap(), [1, 2, 3]);
            let files = disk.list("segments").await.unwrap();
            assert!(
                files.len() == MANY_WRITES && files.iter().all(|(_, bytes)| *bytes == 2 * BLOCK)
            );
        });
    }

    #[test]
    fn commits_and_other_io_take_turns() {
        with_disk(async |disk| {
            for number in 0..40 {
                disk.commit("segments/journal", 0, 4096, |block| block.fill(number)).await.unwrap();
                assert_eq!(disk.read("segments/journal", 0, 4096).await.unwrap(), [number; 4096]);
            }
        });
    }
}
