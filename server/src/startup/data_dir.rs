//! The data directory: one process at a time, one node and one cluster for life.
//!
//! `identity` is durable before any data is written beside it, so data without it is never a
//! first start. Opening a directory that has been used before needs no free space.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::descriptors;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use stave_engine::{BrokerId, DirectDisk, Reserve};
use uuid::Uuid;

use super::StartError;
use super::file_system::{self, Volatile};
use crate::config::Config;
use crate::format::{self, FormatError};

const IDENTITY: &str = "identity";
const IDENTITY_MAGIC: [u8; 8] = *b"STAVIDEN";
const LOCK: &str = "lock";
const STAVE_DATA: [&str; 3] = ["metadata", "journals", "segments"];
const KAFKA_DATA: [&str; 3] =
    ["meta.properties", "__cluster_metadata-0", "recovery-point-offset-checkpoint"];
const CHOOSE_A_DISK: &str = "choose a directory on ext4 or XFS";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Identity {
    node_id: BrokerId,
    /// Tells this disk from an emptied one of the same node.
    directory_id: Uuid,
    /// Unknown until the node first hears from its cluster.
    cluster_id: Option<Uuid>,
}

/// A data directory that this process holds until it drops this or dies.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    identity: Mutex<Identity>,
    reserve: Arc<Reserve>,
    _lock: File,
}

impl DataDir {
    /// Creates the directory if need be, locks it, and checks that it is this node's.
    pub(crate) fn open(config: &Config) -> Result<Self, StartError> {
        let path = config.data_dir.as_path();
        // These two come first, so that nothing is created in a place that is refused.
        let volatile = check_volatility(path, config.allow_tmpfs)?;
        check_not_kafkas(path)?;

        format::create_directory(path).map_err(|error| failed(path, &error))?;
        let lock = lock(path)?;
        if volatile {
            tracing::warn!("{path:?} is on tmpfs: acknowledged records will not survive a reboot");
        } else {
            check_direct_io(path)?;
        }
        let identity = Mutex::new(identify(path, config.node_id)?);
        let unwritten_bytes =
            config.core_settings().unwritten_bytes() as u64 * u64::from(config.shards);
        let reserve = Reserve::open(path, unwritten_bytes).map_err(|error| failed(path, &error))?;
        Ok(Self { path: path.to_owned(), identity, reserve: reserve.into(), _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn reserve(&self) -> &Arc<Reserve> {
        &self.reserve
    }

    /// The directory as one of `shards` cores uses it.
    pub(crate) fn disk(&self, shards: u16) -> DirectDisk {
        DirectDisk::new(self.path.clone(), self.reserve.clone(), descriptors::for_files(shards))
    }

    pub(crate) fn directory_id(&self) -> Uuid {
        self.identity().directory_id
    }

    pub(crate) fn cluster_id(&self) -> Option<Uuid> {
        self.identity().cluster_id
    }

    /// Durably records the directory's cluster, or refuses if it already has another.
    pub(crate) fn join_cluster(&self, cluster_id: Uuid) -> Result<(), StartError> {
        let mut identity = self.identity();
        match identity.cluster_id {
            Some(own) if own == cluster_id => Ok(()),
            Some(own) => Err(refuse(
                &self.path,
                format!("it belongs to cluster {own}, and the voters are of cluster {cluster_id}"),
                "point controller.quorum.voters at this node's own cluster, or set log.dirs to an \
                 empty directory to join the other one",
            )),
            None => {
                let joined = Identity { cluster_id: Some(cluster_id), ..*identity };
                *identity = save(&self.path, joined)?;
                Ok(())
            }
        }
    }

    fn identity(&self) -> MutexGuard<'_, Identity> {
        self.identity.lock().expect("nothing panics while it holds the identity")
    }
}

/// Gives whether the directory is on tmpfs, by permission.
fn check_volatility(path: &Path, allow_tmpfs: bool) -> Result<bool, StartError> {
    let why = |name| format!("it is on {name}, which keeps nothing through a power cut");
    match file_system::volatile(path) {
        None => Ok(false),
        Some(Volatile::Tmpfs) if allow_tmpfs => Ok(true),
        Some(Volatile::Tmpfs) => Err(refuse(
            path,
            why("tmpfs"),
            format!(
                "{CHOOSE_A_DISK}, or allow it for a test with --override log.dirs.allow.tmpfs=true"
            ),
        )),
        Some(Volatile::Ramfs) => Err(refuse(path, why("ramfs"), CHOOSE_A_DISK)),
    }
}

fn check_not_kafkas(path: &Path) -> Result<(), StartError> {
    first_present(path, KAFKA_DATA).map_or(Ok(()), |name| {
        Err(refuse(
            path,
            format!("it holds a Kafka broker's data ({name}), which Stave cannot read"),
            "set log.dirs to an empty directory, which needs no formatting, and copy topics over \
             with a client such as MirrorMaker",
        ))
    })
}

fn check_direct_io(path: &Path) -> Result<(), StartError> {
    match file_system::has_direct_io(&path.join(LOCK)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(refuse(path, "its file system has no direct IO", CHOOSE_A_DISK)),
        Err(error) => Err(failed(path, &error)),
    }
}

fn lock(path: &Path) -> Result<File, StartError> {
    access(path, Access::WRITE_OK).map_err(|error| failed(path, &error.into()))?;
    let file = File::options().append(true).create(true).open(path.join(LOCK));
    let file = file.map_err(|error| failed(path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(refuse(
            path,
            "it is in use by another broker",
            "stop that broker, or give this one a directory of its own",
        )),
        Err(TryLockError::Error(error)) => Err(failed(path, &error)),
    }
}

fn identify(path: &Path, node_id: BrokerId) -> Result<Identity, StartError> {
    const RESTORE: &str = "restore the identity file; or, if other brokers hold replicas of \
                           everything here, move the directory away and let this node copy them";
    let file = path.join(IDENTITY);
    match format::load::<Identity>(&file, IDENTITY_MAGIC) {
        Ok(Some(identity)) if identity.node_id == node_id => {
            // The last process may have died between the rename and the sync.
            format::sync_parent(&file).map_err(|error| failed(path, &error))?;
            Ok(identity)
        }
        Ok(Some(Identity { node_id: owner, .. })) => Err(refuse(
            path,
            format!("it belongs to node {owner}, and node.id is {node_id}"),
            format!("set node.id={owner}, or give node {node_id} a directory of its own"),
        )),
        Ok(None) => match first_present(path, STAVE_DATA) {
            Some(name) => {
                Err(refuse(path, format!("it holds data ({name}) but no identity file"), RESTORE))
            }
            None => {
                save(path, Identity { node_id, directory_id: Uuid::new_v4(), cluster_id: None })
            }
        },
        Err(FormatError::Io(error)) => Err(failed(path, &error)),
        Err(error @ FormatError::Damaged { .. }) => Err(refuse(path, error, RESTORE)),
        Err(error @ FormatError::Newer { .. }) => {
            Err(refuse(path, error, "run the newer release of Stave that wrote it"))
        }
    }
}

fn save(path: &Path, identity: Identity) -> Result<Identity, StartError> {
    format::save(&path.join(IDENTITY), IDENTITY_MAGIC, &identity)
        .map_err(|error| failed(path, &error))?;
    Ok(identity)
}

fn first_present(path: &Path, names: [&'static str; 3]) -> Option<&'static str> {
    names.into_iter().find(|name| path.join(name).exists())
}

fn failed(path: &Path, error: &io::Error) -> StartError {
    let fix = match error.kind() {
        ErrorKind::PermissionDenied => {
            "make it and its files writable by the user that runs Stave, or choose another directory"
        }
        ErrorKind::ReadOnlyFilesystem => "mount it writable, or choose another directory",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on its disk",
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
            "move the file that is in the way, or choose another directory"
        }
        _ => "check the path and its disk (`dmesg`), or choose another directory",
    };
    refuse(path, error, fix)
}

fn refuse(path: &Path, why: impl Display, fix: impl Display) -> StartError {
    StartError::new(format!("cannot use {path:?} for log.dirs: {why}"), fix)
}
