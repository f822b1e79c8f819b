//! A broker's directories, opened so that no byte of them can change. It needs no io_uring.
//!
//! Writes are kept in memory, where reads find them. So replay runs as it does at a start, and costs
//! as much memory as the journals carry.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use super::{BLOCK, Disk, DiskError, Placement, block_start};

pub(crate) struct ReadOnlyDisk {
    pub(crate) placement: Placement,
    /// By file and position.
    blocks: RefCell<BTreeMap<(String, u64), Vec<u8>>>,
}

impl ReadOnlyDisk {
    pub(crate) fn open(roots: Vec<PathBuf>) -> Result<Self, DiskError> {
        Ok(Self { placement: Placement::find(roots)?, blocks: RefCell::default() })
    }

    fn read_file(&self, name: &str, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(self.placement.path(name))?, Vec::new());
        file.seek(SeekFrom::Start(position))?;
        file.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn refuse(&self, operation: &'static str, name: &str) -> Result<(), DiskError> {
        let cause = io::ErrorKind::ReadOnlyFilesystem.into();
        Err(DiskError::new(operation, self.placement.path(name), cause))
    }
}

impl Disk for ReadOnlyDisk {
    async fn write(
        &self,
        name: &str,
        position: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), DiskError> {
        let mut bytes = vec![0; length];
        fill(&mut bytes);
        let blocks = (position..).step_by(BLOCK as usize).zip(bytes.chunks(BLOCK as usize));
        let blocks = blocks.map(|(start, block)| ((name.to_owned(), start), block.to_vec()));
        self.blocks.borrow_mut().extend(blocks);
        Ok(())
    }

    async fn read(&self, name: &str, position: u64, length: usize) -> Result<Vec<u8>, DiskError> {
        let (start, end) = (block_start(position), position + length as u64);
        let blocks = self.blocks.borrow();
        let mut written = blocks.range((name.to_owned(), start)..(name.to_owned(), end)).peekable();
        let mut bytes = match self.read_file(name, start, (end - start) as usize) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && written.peek().is_some() => {
                Vec::new()
            }
            read => {
                read.map_err(|cause| DiskError::new("read", self.placement.path(name), cause))?
            }
        };
        for ((_, at), block) in written {
            let target = (at - start) as usize..(at - start) as usize + block.len();
            bytes.resize(bytes.len().max(target.end), 0);
            bytes[target].copy_from_slice(block);
        }
        bytes.truncate((end - start) as usize);
        bytes.drain(..bytes.len().min((position - start) as usize));
        Ok(bytes)
    }

    async fn truncate(&self, name: &str, _: u64) -> Result<(), DiskError> {
        self.refuse("truncate", name)
    }

    async fn rename(&self, from: &str, _: &str) -> Result<(), DiskError> {
        self.refuse("rename", from)
    }

    async fn remove(&self, name: &str) -> Result<(), DiskError> {
        self.refuse("remove", name)
    }

    async fn list(&self, directory: &str) -> Result<Vec<(String, u64)>, DiskError> {
        self.placement.list(directory)
    }

    async fn sync_directory(&self, directory: &str) -> Result<(), DiskError> {
        self.refuse("sync", directory)
    }

    fn is_full(&self) -> bool {
        false
    }
}
