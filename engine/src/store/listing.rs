//! The files that are in a data directory at start-up.

use std::collections::BTreeMap;

use super::{journal, segment_file};
use crate::disk::{Disk, DiskError};

/// The lengths of the files that recovery found, by name.
pub(super) type Listing = BTreeMap<String, u64>;

pub(super) async fn list_all(disk: &impl Disk) -> Result<Listing, DiskError> {
    let mut files = Listing::from_iter(disk.list(journal::DIRECTORY).await?);
    files.extend(disk.list(segment_file::DIRECTORY).await?);
    Ok(files)
}

/// A whole file. One that is lost reads as empty, which no decoder accepts.
pub(super) async fn read_all(
    disk: &impl Disk,
    files: &Listing,
    name: &str,
) -> Result<Vec<u8>, DiskError> {
    const PIECE_BYTES: usize = 1 << 20;
    let length = files.get(name).copied().unwrap_or(0) as usize;
    let mut bytes = Vec::with_capacity(length);
    for start in (0..length).step_by(PIECE_BYTES) {
        match disk.read(name, start as u64, PIECE_BYTES.min(length - start)).await {
            Err(error) if error.is_loss() => break,
            piece => bytes.append(&mut piece?),
        }
    }
    Ok(bytes)
}
