//! A node's data directories. They belong to one node of one cluster, and one process locks them.
//!
//! Everything is checked before anything is written, so data that is refused is left as it was.
//! Opening directories that have been used before needs no free space.

mod bootstrap_records;
pub(crate) mod file_system;
mod formatted;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
pub(crate) mod identity;
#[cfg(test)]
pub(crate) mod tests;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::fs::{Access, access};
use stave_engine::{DirectDisk, Directories, LAYOUT_FILE, RecoveryError, Reserve};
use stave_protocol::Problem;

use self::file_system::Volatile;
pub(crate) use self::formatted::preset;
pub(crate) use self::identity::{DirectorySet, MemberInfo};
use self::identity::{Identity, METADATA, failed, refuse};
use crate::admission::descriptors;
use crate::config::Config;
use crate::format::{self, FormatError};
use crate::metadata::{Image, Preset};

pub(crate) const LOCK: &str = "lock";
pub(crate) const CHOOSE_A_DISK: &str = "choose a directory on ext4 or XFS";

/// The directories, locked until this is dropped or the process dies.
#[derive(Debug)]
pub(crate) struct DataDir {
    /// The first directory, which has `identity`.
    path: PathBuf,
    identity: Mutex<Identity>,
    /// Held while the identity is written, which its readers need not wait for.
    amending: Mutex<()>,
    metadata: (PathBuf, Arc<Reserve>),
    logs: Arc<Directories>,
    reserves: Vec<Arc<Reserve>>,
    preset: Preset,
    _locks: Vec<File>,
}

impl DataDir {
    /// Creates the directories if need be, locks them, and checks that they are all this node's.
    pub(crate) fn open(config: &Config, read_metadata: ReadMetadata) -> Result<Self, Problem> {
        let paths = config.directories();
        // These come first, so that nothing is created in a place that is refused.
        for path in &paths {
            if check_location(path, config.allow_tmpfs)? {
                tracing::warn!("{path:?} is on tmpfs: what it holds will not survive a reboot");
            }
        }
        identity::check_distinct(&paths)?;
        let (used, unused): (Vec<_>, Vec<_>) = paths.iter().partition(|at| at.join(LOCK).exists());
        let mut locks = used.iter().map(|path| lock(path)).collect::<Result<Vec<_>, _>>()?;
        let mut set = check_contents(config, read_metadata)?;
        if !unused.is_empty() {
            for path in unused {
                format::create_directory(path).map_err(|error| failed(path, &error))?;
                identity::check_distinct(&paths)?;
                locks.push(lock(path)?);
            }
            set = check_contents(config, read_metadata)?;
        }

        let preset = formatted::preset(config, set.is_member())?;
        let found = set.metadata()?.map(Path::to_owned);
        let (identity, members) = add_new(set, config)?;
        let metadata = config.metadata_dir.clone().or(found).unwrap_or_else(|| members[0].clone());
        let open = |path: &PathBuf| {
            let reserve = Reserve::open(path, unwritten_bytes(config, path));
            Ok((path.clone(), Arc::new(reserve.map_err(|error| failed(path, &error))?)))
        };
        let mut all = members.iter().map(open).collect::<Result<Vec<_>, Problem>>()?;
        let reserves = all.iter().map(|(_, reserve)| reserve.clone()).collect();
        let metadata = all.iter().find(|(path, _)| *path == metadata).expect("it is one").clone();
        all.retain(|(path, _)| config.log_dirs.contains(path));
        Ok(Self {
            path: members[0].clone(),
            identity: Mutex::new(identity),
            amending: Mutex::new(()),
            metadata,
            logs: Directories::open(all).map_err(|error| cannot_recover(error.into()))?.into(),
            reserves,
            preset,
            _locks: locks,
        })
    }

    /// Like [`Self::open`], but refuses directories that no node has used.
    pub(crate) fn open_used(config: &Config, read_metadata: ReadMetadata) -> Result<Self, Problem> {
        match check_contents(config, read_metadata)?.new.first() {
            None => Self::open(config, read_metadata),
            Some(path) => Err(Problem::new(
                format!("{path:?} is not a directory that Stave has used"),
                "run this on a node that still has its disk, with that node's settings",
            )),
        }
    }

    /// The directory for Raft's files, and its reserve.
    pub(crate) fn metadata(&self) -> (&Path, Arc<Reserve>) {
        (&self.metadata.0, self.metadata.1.clone())
    }

    #[cfg(test)]
    pub(crate) fn logs(&self) -> &Arc<Directories> {
        &self.logs
    }

    /// What the settings and Kafka's format step give to a cluster that this node founds.
    pub(crate) fn preset(&self) -> &Preset {
        &self.preset
    }

    /// Whether recovery has ever run.
    pub(crate) fn has_layout(&self) -> bool {
        self.logs.iter().any(|(path, _)| path.join(LAYOUT_FILE).exists())
    }

    /// One for each directory.
    pub(crate) fn reserves(&self) -> &[Arc<Reserve>] {
        &self.reserves
    }

    /// The disk handle for one shard, with its share of the file descriptors.
    pub(crate) fn disk(&self, shards: u16) -> DirectDisk {
        DirectDisk::across(self.logs.clone(), descriptors::for_files(shards))
    }

    pub(crate) fn member_info(&self) -> MemberInfo {
        self.identity().member_info
    }

    /// Changes the [`MemberInfo`] durably. Nothing is written if it stays the same.
    pub(crate) fn amend(&self, change: &dyn Fn(&mut MemberInfo)) -> io::Result<()> {
        let _guard = self.amending.lock().expect("nothing panics while it writes the identity");
        let mut amended = self.identity().clone();
        change(&mut amended.member_info);
        if amended.member_info != self.member_info() {
            amended.write(&self.path)?;
            *self.identity() = amended;
        }
        Ok(())
    }

    fn identity(&self) -> MutexGuard<'_, Identity> {
        self.identity.lock().expect("nothing panics while it holds the identity")
    }
}

/// Reads the metadata in Raft's directory, to refuse a newer format before anything changes.
type ReadMetadata = fn(&Path) -> Result<Image, FormatError>;

/// The size of a directory's reserve. All the shards' unwritten bytes may be bound for it.
pub(crate) fn unwritten_bytes(config: &Config, path: &PathBuf) -> u64 {
    let shards = if config.is_broker && config.log_dirs.contains(path) { config.shards } else { 0 };
    config.engine_config().unwritten_bytes() as u64 * u64::from(shards)
}

/// Whether the directories are a whole set of this node's, in a known format. It only reads.
pub(crate) fn check_contents(
    config: &Config,
    read_metadata: ReadMetadata,
) -> Result<DirectorySet, Problem> {
    let wanted = config.metadata_dir.as_deref();
    let set = DirectorySet::read(&config.directories(), Some(config.node_id), wanted)?;
    formatted::read(config, set.is_member())?;
    if let Some(directory) = set.raft_directory()?
        && let Err(error @ FormatError::Newer { .. }) = read_metadata(&directory)
    {
        return Err(Problem::new(error, "run the release that wrote it"));
    }
    if let Some((found, wanted)) = set.metadata()?.zip(wanted)
        && found != wanted
    {
        return Err(Problem::new(
            format!("metadata.log.dir is {wanted:?}, but the metadata is in {found:?}"),
            format!("move the directory {:?} there, or remove the setting", found.join(METADATA)),
        ));
    }
    let (logs, others): (Vec<_>, Vec<_>) =
        set.members.iter().cloned().partition(|path| config.log_dirs.contains(path));
    if let Some(path) = others.iter().find(|at| identity::holds_logs(at)) {
        return Err(refuse(path, "it holds logs, but is only metadata.log.dir", "name it in both"));
    }
    if !logs.is_empty() {
        stave_engine::check_formats(&logs).map_err(cannot_recover)?;
    }
    Ok(set)
}

/// Adds the new directories. Gives the first one's identity, and all of them in order.
fn add_new(set: DirectorySet, config: &Config) -> Result<(Identity, Vec<PathBuf>), Problem> {
    let DirectorySet { first, mut members, mut new } = set;
    members.iter().try_for_each(|path| Identity::sync(path))?;
    let mut first = match first {
        Some(first) => first,
        None => {
            members.push(new.remove(0));
            let first = Identity::new(config.node_id, None);
            first.save(&members[0]).map(|()| first)?
        }
    };
    for path in new {
        let added = Identity::new(config.node_id, Some(first.directory_id));
        added.save(&path)?;
        first.others.push((added.directory_id, path.display().to_string()));
        first.save(&members[0])?;
        tracing::info!("added the directory {path:?}");
        members.push(path);
    }
    Ok((first, members))
}

pub(crate) fn cannot_recover(error: RecoveryError) -> Problem {
    let fix = match &error {
        RecoveryError::Disk(error) if error.is_full() => "free some space, then try again",
        RecoveryError::Disk(_) => "check the disk, the file and its permissions, then try again",
        RecoveryError::Newer { .. } => "run the release that wrote it",
        RecoveryError::NoLayout => {
            "restore the file, or empty the whole of log.dirs so that the other replicas rebuild it"
        }
        _ => "remove that cause, then try again",
    };
    Problem::new(format!("cannot open the logs: {error}"), fix)
}

/// Refuses Kafka's data and volatile file systems. Returns true for tmpfs where that is allowed.
pub(crate) fn check_location(path: &Path, allow_tmpfs: bool) -> Result<bool, Problem> {
    formatted::inspect(path)?;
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

pub(crate) fn no_direct_io(path: &Path) -> Problem {
    refuse(path, "its file system has no direct IO", CHOOSE_A_DISK)
}

fn check_direct_io(path: &Path) -> Result<(), Problem> {
    match file_system::has_direct_io(&path.join(LOCK)) {
        Ok(true) => Ok(()),
        Ok(false) if file_system::volatile(path).is_some() => Ok(()),
        Ok(false) => Err(no_direct_io(path)),
        Err(error) => Err(failed(path, &error)),
    }
}

fn lock(path: &Path) -> Result<File, Problem> {
    access(path, Access::WRITE_OK).map_err(|error| failed(path, &error.into()))?;
    let file = File::options().append(true).create(true).open(path.join(LOCK));
    let file = file.map_err(|error| failed(path, &error))?;
    match file.try_lock() {
        Ok(()) => check_direct_io(path).map(|()| file),
        Err(TryLockError::WouldBlock) => Err(refuse(
            path,
            "it is in use by another broker, or by `stave log`",
            "stop that broker, or give this one a directory of its own",
        )),
        Err(TryLockError::Error(error)) => Err(failed(path, &error)),
    }
}
