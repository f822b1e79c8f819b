//! Whether a file system can make acknowledged writes durable. No check here needs free space.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::statfs;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// A file system that is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Volatile {
    /// The runtime turns direct IO off here, so it works for a test.
    Tmpfs,
    /// It has no direct IO, and the runtime makes no exception for it.
    Ramfs,
}

/// Judges a directory that does not exist yet by its nearest ancestor that does.
pub(crate) fn volatile(path: &Path) -> Option<Volatile> {
    match path.ancestors().find_map(|at| statfs(at).ok())?.f_type as u32 {
        TMPFS_MAGIC => Some(Volatile::Tmpfs),
        RAMFS_MAGIC => Some(Volatile::Ramfs),
        _ => None,
    }
}

/// Tests `O_DIRECT` by opening `file`, which must exist.
pub(crate) fn has_direct_io(file: &Path) -> io::Result<bool> {
    is_accepted(File::options().read(true).custom_flags(libc::O_DIRECT).open(file))
}

/// Tests `O_DIRECT` with an `O_TMPFILE` file, which not every file system supports.
pub(crate) fn would_have_direct_io(directory: &Path) -> io::Result<bool> {
    let flags = libc::O_DIRECT | libc::O_TMPFILE;
    is_accepted(File::options().write(true).custom_flags(flags).open(directory))
}

fn is_accepted(opened: io::Result<File>) -> io::Result<bool> {
    match opened {
        Ok(_) => Ok(true),
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(false),
        Err(error) => Err(error),
    }
}
