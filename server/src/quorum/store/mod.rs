//! What a node keeps under `metadata/`: the log with the vote, and the latest snapshot.
//!
//! A node that cannot trust these does not start. To go on without them would break its promises
//! to the other voters; with a new directory id it makes none.

mod log;
mod log_file;
mod machine;
mod space;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use log::Log;
pub(super) use machine::StateMachine;
use space::Space;
use stave_engine::Reserve;

use crate::StartError;
use crate::format::{self, FormatError};
use crate::metadata::Image;

pub(crate) struct Store {
    pub(super) log: Log,
    pub(super) machine: StateMachine,
}

impl Store {
    /// Opens the files, or creates them if the node is not `in_cluster` yet. Blocks on the disk.
    pub(crate) fn open(
        data_dir: &Path,
        reserve: Arc<Reserve>,
        in_cluster: bool,
    ) -> Result<Self, StartError> {
        let space = Space(reserve);
        let directory = data_dir.join("metadata");
        let (log_path, snapshot_path) = (directory.join("log"), directory.join("snapshot"));
        if in_cluster && !log_path.try_exists().map_err(|error| refuse(error.into()))? {
            return Err(unusable(format!("{log_path:?} is missing")));
        }
        format::create_directory(&directory).map_err(|error| refuse(error.into()))?;
        let machine = StateMachine::open(snapshot_path.clone(), space.clone()).map_err(refuse)?;
        let log = Log::open(log_path, space).map_err(refuse)?;
        if log.purged() > machine.applied() {
            return Err(unusable(format!("{snapshot_path:?} is missing, or older than the log")));
        }
        Ok(Self { log, machine })
    }
}

/// The latest image in a stopped node's files, committed or not. It changes nothing.
pub(crate) fn read_metadata(data_dir: &Path) -> Result<Image, FormatError> {
    let directory = data_dir.join("metadata");
    let snapshot = machine::read_image(&directory.join("snapshot"));
    // A newer log matters more than a damaged snapshot.
    let changes = log::read_changes(&directory.join("log"));
    if let Err(newer @ FormatError::Newer { .. }) = changes {
        return Err(newer);
    }
    let mut image = snapshot?;
    // Those that the snapshot already has are based on older versions, and are ignored.
    changes?.iter().for_each(|change| _ = image.apply(change));
    Ok(image)
}

fn refuse(error: FormatError) -> StartError {
    match error {
        FormatError::Damaged { .. } => unusable(error),
        FormatError::Newer { .. } => StartError::new(error, "run the release that wrote it"),
        FormatError::Io(_) => {
            StartError::new(error, "check that log.dirs is writable, and that its disk has room")
        }
    }
}

pub(super) fn unusable(cause: impl Display) -> StartError {
    StartError::new(
        format!("cannot use this node's metadata: {cause}"),
        "if a majority of the voters is intact without this node, move its whole data directory \
         aside and start again: it will copy the metadata and its replicas from the others",
    )
}
