//! The logs of a node that is stopped, with their topics' names.
//!
//! No byte is changed, and no file is created. A broker cannot start on the directories meanwhile.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::Serialize;
use stave_engine::{Gap, Inspection};
pub use stave_protocol::batch::{Batch, Record};
use stave_protocol::{Offset, PartitionId, Problem};

use crate::cluster::raft::read_metadata;
use crate::data_dir::{DirectorySet, LOCK, cannot_recover};
use crate::format::FormatError;
use crate::metadata::Image;

/// A stopped node's directories.
pub struct Logs {
    /// `None` on a node that is only a controller.
    inspection: Option<Inspection>,
    image: Image,
    damage: Vec<Damage>,
    _locks: Vec<File>,
}

/// One replica's log.
#[derive(Clone, Debug, Serialize)]
pub struct Log {
    /// Its name, or else its id if the metadata does not know it.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The first offset.
    pub start_offset: i64,
    /// HW as last stored. Records from here on may not have been acknowledged.
    pub high_watermark: i64,
    /// The offset after the last record.
    pub end_offset: i64,
    #[serde(skip)]
    id: PartitionId,
}

/// Something that cannot be read.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    /// Its path.
    pub file: String,
    /// The topic. This field and the next three are set only if the file is a segment.
    pub(crate) topic: Option<String>,
    /// The partition's index.
    pub(crate) partition: Option<i32>,
    /// The first offset that is lost.
    pub(crate) first_offset: Option<i64>,
    /// The last offset that is lost.
    pub(crate) last_offset: Option<i64>,
    /// What is wrong.
    pub detail: String,
}

impl Damage {
    fn of_file(file: PathBuf, detail: &str) -> Self {
        let (file, detail) = (file.display().to_string(), detail.to_owned());
        Self { file, topic: None, partition: None, first_offset: None, last_offset: None, detail }
    }

    fn of_gap(log: &Log, Gap { file, offsets }: Gap) -> Self {
        let (first, last) = (offsets.start.0, offsets.end.0 - 1);
        let Log { topic, partition, .. } = log;
        let detail = format!("offsets {first} to {last} of {topic}-{partition} cannot be read");
        Self {
            topic: Some(topic.clone()),
            partition: Some(*partition),
            first_offset: Some(first),
            last_offset: Some(last),
            ..Self::of_file(file, &detail)
        }
    }
}

impl Logs {
    /// Takes all of one node's `log.dirs`, and its `metadata.log.dir`, in any order.
    pub fn open(directories: &[PathBuf]) -> Result<Self, Problem> {
        let locks = directories.iter().filter_map(|path| share_lock(path).transpose());
        let locks = locks.collect::<Result<_, _>>()?;
        let set = DirectorySet::read(directories, None, None)?;
        if let Some(path) = set.new.first() {
            let cause = format!("{path:?} is not a directory that Stave has used");
            return Err(Problem::new(cause, "name the directories of one node's log.dirs"));
        }
        let mut damage = Vec::new();
        let image = match set.raft_directory()?.as_deref().map(read_metadata).transpose() {
            Ok(image) => image.unwrap_or_default(),
            Err(FormatError::Damaged { path, reason }) => {
                damage.push(Damage::of_file(path, reason));
                Image::default()
            }
            Err(error @ FormatError::Newer { .. }) => {
                return Err(Problem::new(error, "run the release that wrote it"));
            }
            Err(error) => return Err(Problem::new(error, "run as a user that may read it")),
        };
        let inspection = set.has_logs().then(|| Inspection::open(&set.members));
        let inspection = inspection.transpose().map_err(cannot_recover)?;
        let files = inspection.iter().flat_map(Inspection::damaged_files).cloned();
        let detail = "it is missing or damaged, so its shard's logs may be short or absent";
        damage.extend(files.map(|file| Damage::of_file(file, detail)));
        Ok(Self { inspection, image, damage, _locks: locks })
    }

    /// What is wrong with the journals, the manifests and the metadata.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// The logs in order of name: all, or one topic's, or one partition of those. A topic may be
    /// given by its id. It is an error if a choice matches nothing.
    pub fn select(&self, topic: Option<&str>, partition: Option<i32>) -> Result<Vec<Log>, Problem> {
        let found = self.inspection.iter().flat_map(Inspection::logs);
        let mut logs =
            Vec::from_iter(found.map(|(id, offsets, high_watermark)| Log {
                topic: (self.image.topics.get(&id.topic)).map_or_else(
                    || id.topic.0.simple().to_string(),
                    |topic| topic.name.to_string(),
                ),
                partition: id.index,
                start_offset: offsets.start.0,
                high_watermark: high_watermark.0,
                end_offset: offsets.end.0,
                id,
            }));
        logs.retain(|log| {
            topic.is_none_or(|name| name == log.topic || name.parse() == Ok(log.id.topic.0))
                && partition.is_none_or(|index| index == log.partition)
        });
        logs.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        if logs.is_empty() && (topic.is_some() || partition.is_some()) {
            let fix = "`stave log verify` with no topic lists those that it has";
            return Err(Problem::new("this node has no log of that topic and partition", fix));
        }
        Ok(logs)
    }

    /// A log's batches, from the one that holds `offset`, with its damage in between. Each batch
    /// has passed its checksums. `log` must be from [`Self::select`].
    pub fn read(
        &self,
        log: &Log,
        offset: i64,
    ) -> impl Iterator<Item = Result<Result<Batch, Damage>, Problem>> {
        let pieces = self.inspection.iter().flat_map(move |all| all.read(log.id, Offset(offset)));
        pieces.flat_map(|piece| match piece {
            Ok(Ok(batches)) => batches.into_iter().map(|batch| Ok(Ok(batch))).collect(),
            Ok(Err(gap)) => vec![Ok(Err(Damage::of_gap(log, gap)))],
            Err(error) => vec![Err(cannot_recover(error.into()))],
        })
    }

    /// Reads all of a log. Gives the number of its intact batches, and its damage.
    pub fn verify(&self, log: &Log) -> Result<(u64, Vec<Damage>), Problem> {
        let (mut batches, mut damage) = (0, Vec::<Damage>::new());
        let mut last_gap: Option<Gap> = None;
        for piece in self.inspection.iter().flat_map(|all| all.read(log.id, Offset(0))) {
            match piece.map_err(|error| cannot_recover(error.into()))? {
                Ok(intact) => batches += intact.len() as u64,
                Err(mut gap) => {
                    // A lost file is found a stretch at a time.
                    let joins = |last: &mut Gap| {
                        last.file == gap.file && last.offsets.end == gap.offsets.start
                    };
                    if let Some(last) = last_gap.take_if(joins) {
                        gap.offsets.start = last.offsets.start;
                        damage.pop();
                    }
                    damage.push(Damage::of_gap(log, last_gap.insert(gap).clone()));
                }
            }
        }
        Ok((batches, damage))
    }
}

/// Takes a shared lock. A copied directory may lack the lock file, and then no broker runs there.
fn share_lock(directory: &Path) -> Result<Option<File>, Problem> {
    let Ok(file) = File::open(directory.join(LOCK)) else { return Ok(None) };
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => Err(Problem::new(
            format!("{directory:?} is in use by a running broker"),
            "stop it first, or read through it with `stave consume`",
        )),
        _ => Ok(Some(file)),
    }
}
