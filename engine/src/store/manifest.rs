//! A shard's manifest: each of its logs as of one place in its journal.
//!
//! A small manifest is one file, which each checkpoint replaces. A large one is a list of *parts*,
//! and a checkpoint adds one part with the [`Change`]s since the last. That part also has whole
//! copies of the logs whose last copies are oldest, in proportion to those changes. The oldest parts
//! thereby become needless, so a checkpoint's cost follows what changed and not what the shard holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::de::DeserializeOwned;
use stave_protocol::PartitionId;

use super::RecoveryError;
use super::envelope::{self, Unreadable};
use super::journal::{self, Cursor};
use super::listing::{Listing, read_all};
use crate::disk::{Disk, DiskError};
use crate::log::{Change, Log, SegmentId};

const MAGIC: [u8; 8] = *b"STAVEMAN";
const PART_MAGIC: [u8; 8] = *b"STAVEMNP";
const SUFFIX: &str = ".manifest";
/// This version adds parts, and follows each whole log with the epoch that it has joined.
const VERSION_2: u32 = 2;
/// Every log is copied again within about this many checkpoints, which bounds the number of parts.
const PARTS_MAX: usize = 256;

/// Followed, from version 2, by the range of the parts' numbers. If there are none, whole logs follow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    pub(super) replay_from: Cursor,
    pub(super) next_segment: SegmentId,
}

/// Followed by the changes that it announces, and then by whole logs.
#[derive(Debug, Default)]
struct PartHead {
    number: u64,
    deleted: Vec<PartitionId>,
    /// How many changes follow for each log.
    changed: Vec<(PartitionId, u64)>,
}

/// Decides what each checkpoint writes.
pub(super) struct Manifest {
    name: String,
    /// Until the cluster has format 2, the manifest is a single file of version 1.
    pub(super) is_format_2: bool,
    /// A manifest up to this size is one file.
    small_bytes: usize,
    /// Empty while the manifest is one file.
    parts: Range<u64>,
    logs: BTreeMap<PartitionId, Saved>,
    /// The same logs, by the part that has each one's last whole copy.
    by_part: BTreeSet<(u64, PartitionId)>,
    /// The size of all those copies.
    total_bytes: usize,
    /// The logs that were deleted since the last checkpoint.
    deleted: Vec<PartitionId>,
    /// Each checkpoint earns the right to copy some bytes of old logs. What it cannot use, because
    /// the oldest log is larger, is kept here for the next.
    credit_bytes: usize,
}

/// What the manifest has of one log.
struct Saved {
    part: u64,
    bytes: usize,
    /// The count and the encoding of the changes since the last checkpoint. `None` if that will
    /// copy the whole log instead.
    changes: Option<(u64, Vec<u8>)>,
}

/// What one checkpoint writes.
pub(super) struct Update {
    name: String,
    part: Option<(String, Vec<u8>)>,
    manifest: Vec<u8>,
    /// The parts that are needless once this is durable.
    pub(super) obsolete: Vec<String>,
}

impl Manifest {
    /// A manifest that has nothing yet. No part from `first_part` on may exist.
    pub(super) fn new(name: &str, journal_bytes: u64, first_part: u64) -> Self {
        Self {
            name: name.into(),
            is_format_2: false,
            small_bytes: journal_bytes as usize / PARTS_MAX,
            parts: first_part..first_part,
            logs: BTreeMap::new(),
            by_part: BTreeSet::new(),
            total_bytes: 0,
            deleted: Vec::new(),
            credit_bytes: 0,
        }
    }

    pub(super) fn file_names(&self) -> impl Iterator<Item = String> {
        let parts = self.parts.clone().map(|number| part_name(&self.name, number));
        parts.chain([self.name.clone()])
    }

    pub(super) fn note_change(&mut self, partition: PartitionId, change: &Change) {
        // A follower can hear of format 2 from its leader before its own metadata has it.
        self.is_format_2 |= matches!(change, Change::Join(_));
        if !self.parts.is_empty()
            && let Some(saved) = self.logs.get_mut(&partition)
            && let Some((count, encoded)) = &mut saved.changes
        {
            *count += 1;
            envelope::encode_to(encoded, change);
            // What a truncation does depends on HW, which is recorded only with each commit. It might
            // replay differently, so the whole log is copied.
            if encoded.len() >= saved.bytes || matches!(change, Change::Truncate(_)) {
                saved.changes = None;
            }
        }
    }

    pub(super) fn note_deletion(&mut self, partition: PartitionId) {
        if self.forget(partition) {
            self.deleted.push(partition);
        }
    }

    fn forget(&mut self, partition: PartitionId) -> bool {
        let Some(saved) = self.logs.remove(&partition) else { return false };
        self.total_bytes -= saved.bytes;
        self.by_part.remove(&(saved.part, partition))
    }

    /// The manifest's next state. `dirty` are the logs that changed since the last.
    pub(super) fn take_update<'a>(
        &mut self,
        head: Head,
        dirty: impl IntoIterator<Item = PartitionId>,
        log: impl Fn(PartitionId) -> &'a Log,
    ) -> Update {
        let (old_parts, number) = (self.parts.clone(), self.parts.end);
        let copies_all = old_parts.is_empty();
        let deleted = std::mem::take(&mut self.deleted);
        let mut part = PartHead { number, deleted, changed: Vec::new() };
        let (mut changes, mut copies) = (Vec::new(), Vec::new());
        for partition in dirty {
            let recorded = self.logs.get_mut(&partition).and_then(|saved| saved.changes.as_mut());
            if let Some((count, encoded)) = recorded.map(std::mem::take).filter(|_| !copies_all) {
                part.changed.push((partition, count));
                changes.extend(encoded);
            } else {
                self.copy(partition, log(partition), &mut copies);
            }
        }
        self.credit_bytes += changes.len() / 2 + self.small_bytes.max(self.total_bytes / PARTS_MAX);
        while let Some(&(_, oldest)) = self.by_part.first().filter(|(part, _)| *part < number)
            && let bytes = self.logs[&oldest].bytes
            && (copies_all || bytes <= self.credit_bytes)
        {
            self.credit_bytes = self.credit_bytes.saturating_sub(bytes);
            self.copy(oldest, log(oldest), &mut copies);
        }

        let first = self.by_part.first().map_or(number, |&(part, _)| part);
        if first == number {
            (self.credit_bytes, part.changed, changes) = Default::default();
        }
        let (name, obsolete) = (self.name.clone(), old_parts.start..first.min(old_parts.end));
        let obsolete = obsolete.map(|number| part_name(&name, number)).collect();
        if first == number && (copies.len() <= self.small_bytes || !self.is_format_2) {
            self.parts = number + 1..number + 1;
            let (version, head) = match self.is_format_2 {
                true => (VERSION_2, envelope::encode(&(head, &self.parts))),
                false => (1, envelope::encode(&head)),
            };
            let manifest = envelope::wrap_as(MAGIC, version, &[&head, &copies]);
            return Update { name, part: None, manifest, obsolete };
        }
        self.parts = first..number + 1;
        let list = envelope::encode(&(head, &self.parts));
        let part = [&envelope::encode(&part)[..], &changes, &copies];
        Update {
            part: Some((part_name(&name, number), envelope::wrap_as(PART_MAGIC, VERSION_2, &part))),
            manifest: envelope::wrap_as(MAGIC, VERSION_2, &[&list]),
            name,
            obsolete,
        }
    }

    /// Adds a whole log to the part that is being made.
    fn copy(&mut self, partition: PartitionId, log: &Log, copies: &mut Vec<u8>) {
        let start = copies.len();
        envelope::encode_to(copies, &(partition, log));
        if self.is_format_2 {
            envelope::encode_to(copies, &log.joined);
        }
        let (part, bytes) = (self.parts.end, copies.len() - start);
        self.forget(partition);
        self.total_bytes += bytes;
        self.by_part.insert((part, partition));
        self.logs.insert(partition, Saved { part, bytes, changes: Some(Default::default()) });
    }
}

impl Update {
    /// The new manifest counts once the caller has synced the journals' subdirectory.
    pub(super) async fn write(&self, disk: &impl Disk) -> Result<(), DiskError> {
        if let Some((name, part)) = &self.part {
            envelope::write_twice(disk, name, part).await?;
            disk.sync_directory(journal::DIRECTORY).await?;
        }
        envelope::replace(disk, &self.name, &self.manifest).await
    }
}

fn part_name(manifest: &str, number: u64) -> String {
    format!("{}.{number}{SUFFIX}", manifest.trim_end_matches(SUFFIX))
}

/// A number that is greater than that of every part among `files`.
pub(super) fn first_free_part(files: &Listing) -> u64 {
    let number = |name: &String| name.strip_suffix(SUFFIX)?.split_once('.')?.1.parse::<u64>().ok();
    files.keys().filter_map(number).max().map_or(0, |last| last.saturating_add(1))
}

/// A manifest as recovery finds it.
pub(super) struct Loaded {
    pub(super) head: Head,
    pub(super) logs: BTreeMap<PartitionId, Log>,
    pub(super) is_format_2: bool,
}

/// Reads a manifest and its parts, or else names the file that is damaged.
pub(super) async fn load(
    disk: &impl Disk,
    files: &Listing,
    name: &str,
) -> Result<Result<Loaded, String>, RecoveryError> {
    let file = read_all(disk, files, name).await?;
    let decoded = open(MAGIC, name, &file)?.and_then(|(version, mut body)| {
        let (head, mut logs) = (take(&mut body)?, BTreeMap::new());
        let is_format_2 = version == VERSION_2;
        let parts: Range<u64> = if is_format_2 { take(&mut body)? } else { 0..0 };
        take_copies(body, is_format_2, &mut logs)?;
        Some((Loaded { head, logs, is_format_2 }, parts))
    });
    let Some((mut loaded, parts)) = decoded else { return Ok(Err(name.to_owned())) };
    for number in parts {
        let name = part_name(name, number);
        let file = read_all(disk, files, &name).await?;
        let body = open(PART_MAGIC, &name, &file)?;
        if body.and_then(|(_, body)| apply_part(number, body, &mut loaded.logs)).is_none() {
            return Ok(Err(name));
        }
    }
    Ok(Ok(loaded))
}

/// A file's version and body, or `None` if it is damaged.
fn open<'a>(
    magic: [u8; 8],
    name: &str,
    file: &'a [u8],
) -> Result<Option<(u32, &'a [u8])>, RecoveryError> {
    match envelope::unwrap_either(magic, file) {
        Err(Unreadable::Newer { version }) => {
            Err(RecoveryError::Newer { name: name.to_owned(), version })
        }
        opened => Ok(opened.ok()),
    }
}

fn apply_part(number: u64, mut body: &[u8], logs: &mut BTreeMap<PartitionId, Log>) -> Option<()> {
    let head = take::<PartHead>(&mut body).filter(|head| head.number == number)?;
    head.deleted.iter().for_each(|partition| drop(logs.remove(partition)));
    for (partition, count) in head.changed {
        // The log is unknown if its last whole copy was in a part that is no longer listed. A later
        // part then has a newer copy, or deletes the log.
        let mut log = logs.get_mut(&partition);
        for _ in 0..count {
            let change = take(&mut body)?;
            if let Some(log) = &mut log {
                log.admits(&change).then(|| log.apply(&change))?;
            }
        }
        log.into_iter().flat_map(Log::files_mut).for_each(|file| drop(file.checkpoint()));
    }
    take_copies(body, true, logs)
}

fn take_copies(
    mut body: &[u8],
    is_format_2: bool,
    logs: &mut BTreeMap<PartitionId, Log>,
) -> Option<()> {
    while !body.is_empty() {
        let (partition, log): (PartitionId, Log) = take(&mut body)?;
        let joined = if is_format_2 { take(&mut body)? } else { None };
        logs.insert(partition, Log { joined, ..log });
    }
    Some(())
}

fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Head {
            replay_from: Cursor,
            next_segment: SegmentId,
        }
    }
}

mod format_2 {
    use super::*;

    stave_protocol::schema! {
        struct PartHead {
            number: u64,
            deleted: Vec<PartitionId>,
            changed: Vec<(PartitionId, u64)>,
        }
    }
}
