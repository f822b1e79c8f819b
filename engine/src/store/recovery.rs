//! Opens a data directory, after a crash or a clean stop alike.
//!
//! It replays every journal, brings the segments to their committed ends, and retires the journals
//! with new manifests. Unless a journal is damaged or a file is short it reads no segment, so its
//! time does not grow with the data. A crash at any step leaves a directory that recovers to the
//! same logs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stave_protocol::{LeaderEpoch, Offset, PartitionId, ShardId};

use super::envelope::Unreadable;
use super::journal::{self, Cursor};
use super::layout::{self, Damage, Layout};
use super::listing::{Listing, list_all, read_all};
use super::manifest::{self, Head, Loaded, Manifest};
use super::replay::Replayer;
use super::segment_file::{self, SegmentFile};
use super::{missing, orphans};
use crate::disk::{BLOCK, Disk, DiskError, a_few_at_a_time};
use crate::log::{Log, SegmentId};

/// Why a data directory cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecoveryError {
    /// The disk refused.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// A later release wrote the file. Nothing was changed.
    #[error("{name} has format version {version}, which is newer than this release")]
    Newer {
        /// The file.
        name: String,
        /// Its version.
        version: u32,
    },
    /// The layout file, which names the current journals, is unreadable. Nothing was changed.
    #[error("{} is missing or damaged", layout::NAME)]
    NoLayout,
}

/// An opened data directory.
pub struct Recovery {
    /// What each shard starts from.
    pub shards: Vec<Recovered>,
    layout: Layout,
}

/// One shard's logs, all durable, and its empty journal.
pub struct Recovered {
    pub(super) logs: BTreeMap<PartitionId, Log>,
    /// The offsets whose files are missing or short.
    pub(crate) missing: BTreeMap<PartitionId, Vec<Range<Offset>>>,
    /// The orphan files of committed records that were truncated. Shard 0 reports all of them.
    pub(crate) cut_records: BTreeSet<String>,
    pub(super) head: Head,
    pub(super) journal_name: String,
    pub(super) manifest: Manifest,
    pub(super) journal_bytes: u64,
}

impl Recovery {
    /// What this or an earlier recovery found. The controller must know before the broker leads.
    pub fn damage(&self) -> Option<&Damage> {
        self.layout.damage.as_ref()
    }

    /// How far each log reaches without a missing file, and the epoch of the record before that.
    /// After an outage, the longest should lead.
    pub fn ends(&self) -> impl Iterator<Item = (PartitionId, Option<LeaderEpoch>, Offset)> {
        self.shards.iter().flat_map(|shard| {
            shard.logs.iter().map(|(&partition, log)| {
                let missing = shard.missing.get(&partition).into_iter().flatten();
                let end = missing.map(|range| range.start).min().unwrap_or(log.end);
                (partition, log.epoch_before(end), end)
            })
        })
    }

    /// Clears the record of damage, once the controller has been told.
    pub async fn forget_damage(mut self, disk: &impl Disk) -> Result<(), DiskError> {
        if self.layout.damage.take().is_some() { self.layout.save(disk).await } else { Ok(()) }
    }
}

/// Recovers for `shards` shards, whatever number wrote the data. `salt` must be new each time.
pub async fn recover(
    disk: &impl Disk,
    shards: u16,
    journal_bytes: u64,
    salt: u64,
) -> Result<Recovery, RecoveryError> {
    assert!(shards > 0 && journal_bytes > BLOCK && journal_bytes.is_multiple_of(BLOCK));
    let files = list_all(disk).await?;
    let mut layout = load_layout(disk, &files).await?;
    // What a killed process wrote is visible, but its names may not be durable.
    disk.sync_directory(journal::DIRECTORY).await?;

    let on_disk = files.keys().filter_map(|name| SegmentFile::id_in(name)).max();
    let mut next_segment = on_disk.map_or(SegmentId(0), |id| SegmentId(id.0 + 1));
    let (mut logs, mut missing) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut needs_new_set = (layout.shards, layout.journal_bytes) != (shards, journal_bytes)
        || layout.shard_ids().any(|shard| disk.is_misplaced(&layout.journal_name(shard)));
    let mut is_format_2 = false;
    for shard in layout.shard_ids() {
        let (mut replayer, damaged) = replay(disk, &files, &layout, shard).await?;
        // Only the metadata has the cluster's format, but these files may show that it is 2.
        is_format_2 |= replayer.manifest_was_format_2
            || replayer.logs.values().any(|log| log.joined.is_some());
        if let Some(name) = damaged {
            tracing::error!(%shard, "{name}: a journal or manifest is damaged: this shard's logs may have lost records");
            layout.note_damage(shard);
            needs_new_set = true;
            orphans::keep_tails(disk, &files, &replayer.logs, layout.set).await?;
        }
        let short_files = missing::find_short(&mut replayer, &files);
        replayer.write_segments(disk).await?;
        next_segment = next_segment.max(replayer.next_segment);
        for file in short_files {
            let log = replayer.logs.get_mut(&file.partition()).expect("it names the file");
            file.salvage(disk, log, &mut next_segment).await?;
            missing.entry(file.partition()).or_default().extend(file.missing(disk, log).await?);
        }
        logs.append(&mut replayer.logs);
    }
    disk.sync_directory(segment_file::DIRECTORY).await?;

    if needs_new_set {
        layout = Layout { set: layout.set + 1, shards, journal_bytes, ..layout };
    }
    let head = Head { replay_from: Cursor { salt, sequence: 0 }, next_segment };
    let mut shards = distribute(logs, missing, &layout, head, manifest::first_free_part(&files));
    shards[0]
        .cut_records
        .extend(files.keys().filter(|name| orphans::holds_cut_records(name)).cloned());
    for shard in &mut shards {
        if needs_new_set {
            disk.remove(&shard.journal_name).await?;
            journal::create(disk, &shard.journal_name, journal_bytes).await?;
        }
        let Recovered { manifest, logs, .. } = shard;
        manifest.is_format_2 = is_format_2;
        manifest.take_update(head, logs.keys().copied(), |id| &logs[&id]).write(disk).await?;
    }
    disk.sync_directory(journal::DIRECTORY).await?;
    if needs_new_set {
        layout.save(disk).await?;
    }
    tidy(disk, files, &shards, layout.damage.is_some()).await?;
    Ok(Recovery { shards, layout })
}

async fn load_layout(disk: &impl Disk, files: &Listing) -> Result<Layout, RecoveryError> {
    if files.keys().all(|name| name.ends_with(".draft")) {
        // This comes before any other file, so that files without a layout always mean damage.
        Layout::default().save(disk).await?;
        return Ok(Layout::default());
    }
    read_layout(disk, files).await
}

pub(super) async fn read_layout(
    disk: &impl Disk,
    files: &Listing,
) -> Result<Layout, RecoveryError> {
    Layout::decode(&read_all(disk, files, layout::NAME).await?).map_err(|error| match error {
        Unreadable::Newer { version } => {
            RecoveryError::Newer { name: layout::NAME.into(), version }
        }
        Unreadable::Damaged => RecoveryError::NoLayout,
    })
}

/// Replays one shard's logs as far as possible. Also names the damaged file that stopped it, if any.
pub(super) async fn replay(
    disk: &impl Disk,
    files: &Listing,
    layout: &Layout,
    shard: ShardId,
) -> Result<(Replayer, Option<String>), RecoveryError> {
    let loaded = manifest::load(disk, files, &layout.manifest_name(shard)).await?;
    let Loaded { head, logs, is_format_2 } = match loaded {
        Ok(loaded) => loaded,
        Err(name) => return Ok((Replayer::new(BTreeMap::new(), SegmentId(0)), Some(name))),
    };
    let file = read_all(disk, files, &layout.journal_name(shard)).await?;
    let found = journal::scan(&file, head.replay_from);
    let mut replayer = Replayer::new(logs, head.next_segment);
    replayer.manifest_was_format_2 = is_format_2;
    let replayed =
        found.groups.iter().try_for_each(|(records, data)| replayer.apply(records, data));
    let intact = replayed.is_some() && !found.damaged && file.len() as u64 == layout.journal_bytes;
    Ok((replayer, (!intact).then(|| layout.journal_name(shard))))
}

fn distribute(
    logs: BTreeMap<PartitionId, Log>,
    mut missing: BTreeMap<PartitionId, Vec<Range<Offset>>>,
    layout: &Layout,
    head: Head,
    first_part: u64,
) -> Vec<Recovered> {
    let empty = |shard| Recovered {
        logs: BTreeMap::new(),
        missing: BTreeMap::new(),
        cut_records: BTreeSet::new(),
        head,
        journal_name: layout.journal_name(shard),
        manifest: Manifest::new(&layout.manifest_name(shard), layout.journal_bytes, first_part),
        journal_bytes: layout.journal_bytes,
    };
    let mut shards: Vec<_> = layout.shard_ids().map(empty).collect();
    for (partition, log) in logs {
        let shard = &mut shards[usize::from(partition.shard(layout.shards).0)];
        shard.logs.insert(partition, log);
        shard.missing.extend(missing.remove_entry(&partition));
    }
    shards
}

/// Cuts segments to their committed ends, and removes the files that no manifest names. After
/// damage those may hold the only copy of something, so they are set aside instead.
async fn tidy(
    disk: &impl Disk,
    mut files: Listing,
    shards: &[Recovered],
    damaged: bool,
) -> Result<(), DiskError> {
    files.remove(layout::NAME);
    let mut cuts = Vec::new();
    for shard in shards {
        files.remove(&shard.journal_name);
        shard.manifest.file_names().for_each(|name| _ = files.remove(&name));
        for (&partition, log) in &shard.logs {
            for segment in log.files() {
                let file = SegmentFile { partition, id: segment.id };
                files.remove(&file.index_name());
                if files.remove(&file.name()).is_some_and(|length| length > segment.bytes) {
                    cuts.push((file.name(), segment.bytes));
                }
            }
        }
    }
    a_few_at_a_time(cuts.iter().map(|(name, length)| disk.truncate(name, *length))).await?;
    for name in files.keys() {
        let holds_records = name.ends_with(".log") || name.ends_with(".journal");
        if damaged && holds_records {
            tracing::warn!("setting {name} aside as .orphan: {}", orphans::ADVICE);
            disk.rename(name, &format!("{name}.orphan")).await?;
        } else if holds_records
            || [".index", ".manifest", ".draft"].iter().any(|e| name.ends_with(e))
        {
            disk.remove(name).await?;
        }
    }
    if damaged {
        // A journal that got its old name back would be removed once the damage is forgotten.
        disk.sync_directory(journal::DIRECTORY).await?;
    }
    disk.sync_directory(segment_file::DIRECTORY).await
}
