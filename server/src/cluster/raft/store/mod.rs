//! What a node keeps under `metadata/`: the log with the vote, and the latest snapshot.
//!
//! A node does not start if these files are damaged or missing, because it would forget its votes
//! and acknowledged entries. It can still join as a new member, with a new directory id.

mod log;
mod log_file;
mod machine;
mod space;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use log::Log;
pub(super) use log::Reader;
pub(super) use machine::StateMachine;
use openraft::EntryPayload;
use openraft::type_config::alias::{LogIdOf, StoredMembershipOf, VoteOf};
use space::Space;
use stave_protocol::Problem;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{Host, Membership, Types};
use crate::data_dir::MemberInfo;
use crate::format::{self, Format, FormatError};
use crate::metadata::Image;

const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";

pub(crate) struct Store {
    pub(super) log: Log,
    pub(super) machine: StateMachine,
    /// How long the log's last write took to become durable.
    pub(super) flush_time: watch::Receiver<Duration>,
    /// The task that writes the log. It ends after `log` is dropped and the last write is done.
    pub(super) writer: JoinHandle<()>,
}

impl Store {
    /// Opens the files, or creates them if the node is in no cluster yet. Blocks on the disk.
    pub(crate) fn open(host: &Arc<dyn Host>) -> Result<Self, Problem> {
        let member_info = host.member_info();
        let directory = member_info.raft_directory(host.metadata().0);
        let (log_path, snapshot_path) = (directory.join(LOG), directory.join(SNAPSHOT));
        let has_log = log_path.try_exists().map_err(|error| refuse(error.into()))?;
        if member_info.founding.is_some() && !has_log {
            return Err(unusable(format!("{log_path:?} is missing")));
        }
        format::create_directory(&directory).map_err(|error| refuse(error.into()))?;
        let machine = StateMachine::open(snapshot_path.clone(), host.clone()).map_err(refuse)?;
        let (log, writer) = Log::open(&log_path, host.clone()).map_err(refuse)?;
        if log.purged() > machine.applied() {
            return Err(unusable(format!("{snapshot_path:?} is missing, or older than the log")));
        }
        Ok(Self {
            log,
            machine,
            flush_time: writer.flush_time(),
            writer: tokio::spawn(writer.run()),
        })
    }
}

/// All that a stopped node's files say, committed or not.
pub(super) struct Stored {
    pub(super) image: Image,
    pub(super) membership: Membership,
    pub(super) last_log: Option<LogIdOf<Types>>,
    pub(super) vote: Option<VoteOf<Types>>,
}

pub(super) fn read(directory: &Path) -> Result<Stored, FormatError> {
    let snapshot = machine::read(&directory.join(SNAPSHOT));
    // A newer log matters more than a damaged snapshot.
    let log = log::read(&directory.join(LOG));
    if let Err(newer @ FormatError::Newer { .. }) = log {
        return Err(newer);
    }
    let ((meta, image), (vote, entries)) = (snapshot?, log?);
    let membership = meta.last_membership.membership().clone();
    let mut stored = Stored { image, membership, last_log: meta.last_log_id, vote };
    for entry in entries.into_iter().filter(|entry| Some(entry.log_id) > meta.last_log_id) {
        stored.last_log = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(change) => _ = stored.image.apply(&change),
            EntryPayload::Membership(membership) => stored.membership = membership,
        }
    }
    Ok(stored)
}

/// The latest image in a stopped node's files, committed or not. It changes nothing.
pub(crate) fn read_metadata(directory: &Path) -> Result<Image, FormatError> {
    Ok(read(directory)?.image)
}

/// Changes the identity file, durably. On a full disk it waits for room.
pub(super) async fn amend(
    host: &Arc<dyn Host>,
    change: impl Fn(&mut MemberInfo) + Send + 'static,
) -> io::Result<()> {
    let own = host.clone();
    host.blocking(move || Space::of(&*own).retry_while_full(|| own.amend(&change))).await
}

/// Gives a stopped node a member id that the cluster has never seen.
pub(super) async fn renew_member(host: &Arc<dyn Host>) -> Result<(), Problem> {
    let member = host.random_id();
    amend(host, move |own| own.member = member).await.map_err(cannot_write)
}

/// Records `format` in the identity file. Call it before storing anything that needs `format`, so
/// that an older release stops at the identity file and not in the middle of the log.
async fn require(host: &Arc<dyn Host>, format: Format) -> io::Result<()> {
    if host.member_info().format >= format {
        return Ok(());
    }
    amend(host, move |own| own.format = own.format.max(format)).await
}

/// Moves a stopped node to `founding`, with new files that hold only the `first` snapshot. The old
/// files are kept, and remain in use until the identity file changes.
pub(super) async fn begin_founding(
    host: &Arc<dyn Host>,
    founding: Uuid,
    first: Option<(StoredMembershipOf<Types>, Image)>,
) -> Result<(), Problem> {
    let old = host.member_info();
    let new = MemberInfo { founding: Some(founding), recoveries: old.recoveries + 1, ..old };
    let (directory, space) = (new.raft_directory(host.metadata().0), Space::of(&**host));
    let write = move || {
        // An earlier attempt may have ended halfway.
        if directory.try_exists()? {
            fs::remove_dir_all(&directory)?;
        }
        format::create_directory(&directory)?;
        let last_log = first.as_ref().and_then(|(membership, _)| *membership.log_id());
        if let Some((membership, image)) = first {
            machine::create(&directory.join(SNAPSHOT), &space, membership, image)?;
        }
        log::create(&directory.join(LOG), &space, last_log)
    };
    host.blocking(write).await.map_err(cannot_write)?;
    amend(host, move |own| *own = new).await.map_err(cannot_write)
}

pub(super) fn cannot_write(error: io::Error) -> Problem {
    refuse(error.into())
}

pub(super) fn refuse(error: FormatError) -> Problem {
    match error {
        FormatError::Damaged { .. } => unusable(error),
        FormatError::Newer { .. } => Problem::new(error, "run the release that wrote it"),
        FormatError::Io(_) => {
            Problem::new(error, "check that log.dirs is writable, and that its disk has room")
        }
    }
}

pub(super) fn unusable(cause: impl Display) -> Problem {
    Problem::new(
        format!("cannot use this node's metadata: {cause}"),
        "if a majority of the voters is intact without this node, move its whole data directory \
         aside and start again: it will copy the metadata and its replicas from the others",
    )
}
