//! A fresh directory on a real disk. A flush to memory costs nothing, and measuring one would
//! give figures that look good and mean nothing.

use std::io;
use std::path::{Path, PathBuf};

use stave_client::Error;
use tempfile::TempDir;

/// By the magic number that `statfs` gives.
const IN_MEMORY: [(u32, &str); 2] = [(0x0102_1994, "tmpfs"), (0x8584_58f6, "ramfs")];
const ON_DISK: [(u32, &str); 9] = [
    (0xef53, "ext4"),
    (0x5846_5342, "xfs"),
    (0x9123_683e, "btrfs"),
    (0x2fc1_2fc1, "zfs"),
    (0xf2f5_2010, "f2fs"),
    (0xca45_1a4e, "bcachefs"),
    (0x794c_7630, "overlayfs"),
    (0x6573_5546, "fuse"),
    (0x6969, "nfs"),
];

/// A new, empty directory that is not in memory. Dropping it removes it.
#[derive(Debug)]
pub struct DataDirectory {
    directory: TempDir,
    file_system: String,
}

impl DataDirectory {
    /// Inside `parent`, or else the first of TMPDIR, /var/tmp and the current directory that will do.
    pub fn create(parent: Option<&Path>) -> Result<Self, Error> {
        match parent {
            Some(parent) => Self::in_first_of(&[parent.into()]),
            None => Self::in_first_of(&[std::env::temp_dir(), "/var/tmp".into(), ".".into()]),
        }
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn file_system(&self) -> &str {
        &self.file_system
    }

    fn in_first_of(parents: &[PathBuf]) -> Result<Self, Error> {
        let mut causes = Vec::new();
        for parent in parents {
            match Self::inside(parent) {
                Ok(directory) => return Ok(directory),
                Err(cause) => causes.push(format!("{}: {cause}", parent.display())),
            }
        }
        Err(Error::with_fix(
            format!("cannot keep data in {}", causes.join("; nor in ")),
            "give --data-dir an existing directory on a disk, such as ext4 or XFS, that you may write to",
        ))
    }

    fn inside(parent: &Path) -> io::Result<Self> {
        let parent = parent.canonicalize()?;
        let magic = rustix::fs::statfs(&parent)?.f_type as u32;
        let name_in = |table: &[(u32, &'static str)]| {
            table.iter().find(|(known, _)| *known == magic).map(|(_, name)| *name)
        };
        if let Some(name) = name_in(&IN_MEMORY) {
            return Err(io::Error::other(format!(
                "it is on {name}, where a flush reaches no disk"
            )));
        }
        Ok(Self {
            directory: tempfile::Builder::new().prefix("stave-").tempdir_in(parent)?,
            file_system: name_in(&ON_DISK)
                .map_or_else(|| format!("type {magic:#x}"), str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_and_missing_directories_are_passed_over_for_a_disk() {
        let disk = DataDirectory::create(None).unwrap();
        let parents = ["/dev/shm".into(), disk.path().join("missing"), disk.path().into()];
        let chosen = DataDirectory::in_first_of(&parents).unwrap();
        assert_eq!(chosen.path().parent(), Some(disk.path()));
    }

    #[test]
    fn memory_that_was_asked_for_is_refused() {
        let error = DataDirectory::create(Some(Path::new("/dev/shm"))).unwrap_err();
        assert!(error.to_string().contains("tmpfs"), "{error}");
    }
}
