//! Room for Raft's files on a full disk.
//!
//! Blocks are allocated before they are written. An allocation can be repeated until it succeeds,
//! whereas a write or a flush that has failed cannot be trusted again.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use stave_engine::Reserve;

use crate::cluster::raft::Host;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Allocates disk space. On a full disk each call frees the reserve, then blocks until it succeeds.
#[derive(Clone)]
pub(super) struct Space(pub(super) Arc<Reserve>);

impl Space {
    pub(super) fn of(host: &dyn Host) -> Self {
        Self(host.metadata().1)
    }

    /// Creates an empty file with room for `bytes`. Its mode is 0600, since it holds credentials.
    pub(super) fn create(&self, path: &Path, bytes: usize) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let file = self.retry_while_full(|| options.open(path))?;
        self.allocate(&file, 0, bytes).map(|()| file)
    }

    pub(super) fn allocate(&self, file: &File, position: usize, bytes: usize) -> io::Result<()> {
        let keep_size = FallocateFlags::KEEP_SIZE;
        self.retry_while_full(|| Ok(fallocate(file, keep_size, position as u64, bytes as u64)?))
    }

    pub(super) fn retry_while_full<T>(
        &self,
        mut allocate: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match allocate() {
                Err(error) if is_full(&error) => {
                    if !self.0.release()? {
                        thread::sleep(RETRY_DELAY);
                    }
                }
                result => return result,
            }
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_spends_the_reserve_and_then_waits_but_no_other_error_is_retried() {
        let directory = tempfile::tempdir().unwrap();
        let space = Space(Reserve::open(directory.path(), 0).unwrap().into());
        let held = || directory.path().join("reserve").metadata().unwrap().len();
        let mut attempts = Vec::new();
        let outcome = space.retry_while_full(|| {
            attempts.push(held() >> 20);
            let kind = if attempts.len() < 4 { ErrorKind::StorageFull } else { ErrorKind::Other };
            Err::<(), _>(kind.into())
        });
        assert_eq!((outcome.unwrap_err().kind(), attempts), (ErrorKind::Other, vec![16, 8, 0, 0]));
    }
}
