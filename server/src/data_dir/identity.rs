//! Which node owns the directories, and whether all are present. Only [`Identity::write`] writes.
//!
//! A node's first directory lists the others, and each of those names the first. A new directory
//! gets its identity, then is listed, and only then gets data. So an unlisted one holds nothing,
//! and a listed one that cannot be found has taken data with it.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stave_protocol::{BrokerId, Problem};
use uuid::Uuid;

use crate::format::{self, Contents, Format, FormatError};

const NAME: &str = "identity";
pub(crate) const METADATA: &str = "metadata";
const LOGS: [&str; 2] = ["journals", "segments"];
const RESTORE: &str = "restore the identity file; or, if other brokers hold replicas of \
                       everything here, move all of log.dirs away and let this node copy them";
const BRING_IT_BACK: &str = "mount it and name it in log.dirs; or, if it is lost and other brokers \
                             hold replicas of everything here, empty all of log.dirs and \
                             metadata.log.dir, and let this node copy them";

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) node_id: BrokerId,
    /// Tells this disk from an emptied one.
    pub(crate) directory_id: Uuid,
    /// Meaningful only in the first directory.
    pub(crate) member_info: MemberInfo,
    /// The first directory's id, or `None` in the first directory itself.
    pub(crate) first: Option<Uuid>,
    /// In the first directory: each other one as it was added, with its path then.
    pub(crate) others: Vec<(Uuid, String)>,
}

/// A node's membership of its cluster, as its identity file records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemberInfo {
    /// The id by which the cluster knows this node's disks. It is the first directory's id, and is
    /// replaced if the disks turn out to be an older copy.
    pub(crate) member: Uuid,
    /// `None` until the node first hears from its cluster.
    pub(crate) founding: Option<Uuid>,
    /// How often this node has set its Raft files aside for new ones, as a recovery does.
    pub(crate) recoveries: u32,
    /// No release that knows only an older format may open the directories.
    pub(crate) format: Format,
}

impl MemberInfo {
    pub(crate) fn new(member: Uuid) -> Self {
        Self { member, founding: None, recoveries: 0, format: Format::V1 }
    }

    /// Where Raft's files are, given the data directory that has them.
    pub(crate) fn raft_directory(&self, directory: &Path) -> PathBuf {
        match self.recoveries {
            0 => directory.join(METADATA),
            number => directory.join(METADATA).join(number.to_string()),
        }
    }
}

/// The node, the directory, the founding, the first directory, and the others.
type IdentityV1 = (BrokerId, Uuid, Option<Uuid>, Option<Uuid>, Vec<(Uuid, String)>);
/// Format 2 adds the member id and the number of recoveries.
type IdentityV2 = (IdentityV1, Uuid, u32);

impl Contents for Identity {
    const MAGIC: [u8; 8] = *b"STAVIDEN";

    fn encode(&self) -> postcard::Result<(Format, Vec<u8>)> {
        let Self { node_id, directory_id, member_info, first, others } = self.clone();
        let MemberInfo { member, founding, recoveries, format } = member_info;
        let v1: IdentityV1 = (node_id, directory_id, founding, first, others);
        if (member, recoveries, format) == (directory_id, 0, Format::V1) {
            return Ok((Format::V1, postcard::to_stdvec(&v1)?));
        }
        let v2: IdentityV2 = (v1, member, recoveries);
        Ok((format.max(Format::V2), postcard::to_stdvec(&v2)?))
    }

    fn decode(format: Format, body: &[u8]) -> postcard::Result<(Self, &[u8])> {
        let ((v1, member, recoveries), rest): (IdentityV2, _) = match format {
            Format::V1 => {
                let (v1, rest): (IdentityV1, _) = postcard::take_from_bytes(body)?;
                let member = v1.1;
                ((v1, member, 0), rest)
            }
            _ => postcard::take_from_bytes(body)?,
        };
        let (node_id, directory_id, founding, first, others) = v1;
        let member_info = MemberInfo { member, founding, recoveries, format };
        Ok((Self { node_id, directory_id, member_info, first, others }, rest))
    }
}

impl Identity {
    pub(crate) fn new(node_id: BrokerId, first: Option<Uuid>) -> Self {
        let directory_id = Uuid::new_v4();
        let member_info = MemberInfo::new(directory_id);
        Self { node_id, directory_id, member_info, first, others: Vec::new() }
    }

    pub(crate) fn save(&self, directory: &Path) -> Result<(), Problem> {
        self.write(directory).map_err(|error| failed(directory, &error))
    }

    pub(crate) fn write(&self, directory: &Path) -> io::Result<()> {
        format::save(&directory.join(NAME), self)
    }

    /// The last process may have died between the rename and the sync.
    pub(crate) fn sync(directory: &Path) -> Result<(), Problem> {
        format::sync_parent(&directory.join(NAME)).map_err(|error| failed(directory, &error))
    }

    fn load(directory: &Path) -> Result<Option<Self>, Problem> {
        match format::load(&directory.join(NAME)) {
            Ok(found) => Ok(found),
            Err(FormatError::Io(error)) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            Err(FormatError::Io(error)) => Err(failed(directory, &error)),
            Err(error @ FormatError::Damaged { .. }) => Err(refuse(directory, error, RESTORE)),
            Err(error @ FormatError::Newer { .. }) => {
                Err(refuse(directory, error, "run the newer release of Stave that wrote it"))
            }
        }
    }
}

/// The complete set of one node's directories, as found on disk.
pub(crate) struct DirectorySet {
    /// `None` at a first start.
    pub(crate) first: Option<Identity>,
    /// The first directory, then the others in the order that they were added.
    pub(crate) members: Vec<PathBuf>,
    /// The directories that are yet to be added.
    pub(crate) new: Vec<PathBuf>,
}

impl DirectorySet {
    /// The directories must belong to `node_id`. Raft's files may have been moved to `metadata`.
    pub(crate) fn read(
        paths: &[PathBuf],
        node_id: Option<BrokerId>,
        metadata: Option<&Path>,
    ) -> Result<Self, Problem> {
        check_distinct(paths)?;
        let (mut known, mut new) = (Vec::<(&PathBuf, Identity)>::new(), Vec::new());
        for path in paths {
            let Some(identity) = Identity::load(path)? else {
                new.push(path.clone());
                continue;
            };
            if let Some(node_id) = node_id.filter(|&id| id != identity.node_id) {
                let owner = identity.node_id;
                return Err(refuse(
                    path,
                    format!("it belongs to node {owner}, and node.id is {node_id}"),
                    format!("set node.id={owner}, or give node {node_id} a directory of its own"),
                ));
            }
            let set = |one: &Identity| one.first.unwrap_or(one.directory_id);
            for (other, theirs) in &known {
                if theirs.directory_id == identity.directory_id {
                    return Err(refuse(
                        path,
                        format!("it is a copy of {other:?}"),
                        "name only one",
                    ));
                } else if set(theirs) != set(&identity) {
                    return Err(refuse(
                        path,
                        format!("it and {other:?} are from different nodes or installations"),
                        "name only directories that were last used together, and empty ones",
                    ));
                }
            }
            known.push((path, identity));
        }

        let first = known.extract_if(.., |(_, one)| one.first.is_none()).next();
        let mut members = Vec::new();
        if let Some((path, first)) = &first {
            members.push(path.to_path_buf());
            for (id, was_at) in &first.others {
                let found = known.extract_if(.., |(_, one)| one.directory_id == *id).next();
                let why = format!("the directory that was added as {was_at:?} is missing or empty");
                members.push(found.ok_or_else(|| incomplete(why))?.0.clone());
            }
        } else if let Some((path, _)) = known.first() {
            return Err(incomplete(format!(
                "the first directory, to which {path:?} was added, is missing or empty"
            )));
        }
        new.extend(known.into_iter().map(|(path, _)| path.clone()));
        for path in &new {
            let is_moved_here = first.is_some() && metadata == Some(path);
            let mut names = LOGS.into_iter().chain((!is_moved_here).then_some(METADATA));
            if let Some(name) = names.find(|name| path.join(name).exists()) {
                let why = format!("it holds data ({name}) but no identity file that lists it");
                return Err(refuse(path, why, RESTORE));
            }
        }
        Ok(Self { first: first.map(|(_, identity)| identity), members, new })
    }

    /// Whether the node has joined a cluster.
    pub(crate) fn is_member(&self) -> bool {
        self.first.as_ref().is_some_and(|first| first.member_info.founding.is_some())
    }

    /// Whether a broker has ever opened logs here.
    pub(crate) fn has_logs(&self) -> bool {
        self.members.iter().any(|path| holds_logs(path))
    }

    /// The directory with the Raft files that are in use, if there are any.
    pub(crate) fn raft_directory(&self) -> Result<Option<PathBuf>, Problem> {
        let found = self.metadata()?.zip(self.first.as_ref());
        Ok(found.map(|(directory, first)| first.member_info.raft_directory(directory)))
    }

    /// The directory that has Raft's files, if one has.
    pub(crate) fn metadata(&self) -> Result<Option<&Path>, Problem> {
        let mut all = self.members.iter().chain(&self.new).filter(|at| at.join(METADATA).exists());
        match (all.next(), all.next()) {
            (Some(one), Some(other)) => Err(refuse(
                other,
                format!("both it and {one:?} have a {METADATA} directory"),
                "keep only the one that this node used last",
            )),
            (one, _) => Ok(one.map(PathBuf::as_path)),
        }
    }
}

pub(crate) fn holds_logs(path: &Path) -> bool {
    LOGS.iter().any(|name| path.join(name).exists())
}

/// Refuses two paths that lead to the same directory.
pub(crate) fn check_distinct(paths: &[PathBuf]) -> Result<(), Problem> {
    let inode = |path: &PathBuf| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let inodes: Vec<_> = paths.iter().map(inode).collect();
    for (index, path) in paths.iter().enumerate() {
        let is_same = |&at: &usize| {
            paths[at] == *path || inodes[at].is_some_and(|one| Some(one) == inodes[index])
        };
        if let Some(earlier) = (0..index).find(is_same) {
            let why = format!("it is listed twice, the first time as {:?}", paths[earlier]);
            return Err(refuse(path, why, "name each directory once"));
        }
    }
    Ok(())
}

fn incomplete(why: String) -> Problem {
    Problem::new(format!("log.dirs lacks part of this node's data: {why}"), BRING_IT_BACK)
}

pub(crate) fn failed(path: &Path, error: &io::Error) -> Problem {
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

pub(crate) fn refuse(path: &Path, why: impl Display, fix: impl Display) -> Problem {
    Problem::new(format!("cannot use {path:?} for log.dirs: {why}"), fix)
}
