//! The log cleaner: which log is compacted when, and the steps of the one pass that runs at a time.
//!
//! Every step is one small read or write, so appends get the thread and the device in between. A pass
//! can be abandoned after any step: the segments that it has replaced are valid, and the next pass
//! starts again.

mod keys;
mod pass;
mod spill;
mod stacks;

use std::collections::BTreeSet;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use self::keys::Keys;
use self::pass::Pass;
use self::stacks::Chunk;
use super::EngineConfig;
use super::repair::CorruptRanges;
use super::round_robin::RoundRobin;
use crate::Moment;
use crate::disk::{Blocks, DiskError};
use crate::log::{Change, CleanerOffsets};
use crate::replica::Replicas;
use crate::store::{Piece, ReadError, SegmentRead, Store, StoredLog};

const READ_BYTES: usize = 128 << 10;
/// In multiples of `log.cleaner.backoff.ms`. A pass that has filled the disk would soon fill it again.
const PAUSE_AFTER_FULL_DISK: u32 = 20;

#[derive(Default)]
pub(super) struct Cleaner {
    pass: Option<Pass>,
    /// Logs that may not have reached their compaction targets.
    due: RoundRobin,
    /// Logs whose last pass is in no manifest yet, and so cannot be reported to the leader.
    unsaved: BTreeSet<PartitionId>,
    /// The running pass may have read what a patch has changed since.
    is_outdated: bool,
    /// Logs whose last pass filled the disk. Their next makes do without a scratch file.
    short_of_space: BTreeSet<PartitionId>,
    next_survey: Duration,
    paused_until: Duration,
}

/// What the cleaner uses of the rest of the shard.
pub(super) struct Context<'a> {
    pub(super) store: &'a mut Store,
    pub(super) replicas: &'a Replicas,
    pub(super) corrupt: &'a CorruptRanges,
    pub(super) config: &'a EngineConfig,
    pub(super) now: Moment,
}

pub(crate) enum CleanerIo {
    Read(SegmentRead),
    Write(Piece),
    SpillRead(String, Chunk),
    SpillWrite(Blocks),
}

/// What a call to the cleaner led to.
#[must_use]
pub(super) enum Outcome {
    /// The cleaner may have more to do, and should be polled again.
    Continue,
    /// The cleaner waits for this disk work or, with `None`, for a checkpoint or a log to clean.
    Wait(Option<CleanerIo>),
    /// A pass is complete, and has given its memory back to the cache.
    Finished,
    /// A pass was cut short, and has given its memory back to the cache.
    Abandoned,
}

/// A read that the running pass cannot get past. [`Cleaner::abandon`] must follow.
pub(super) struct FailedRead {
    pub(super) partition: PartitionId,
    pub(super) generation: u64,
    pub(super) error: ReadError,
}

impl Cleaner {
    pub(super) fn has_work(&self) -> bool {
        self.pass.is_some() || !self.due.is_empty()
    }

    /// The logs whose last pass has reached a manifest since the previous call.
    pub(super) fn take_saved(&mut self, store: &Store) -> Vec<PartitionId> {
        let is_saved = |&partition: &PartitionId| {
            let stored = store.find(partition);
            stored.is_none_or(|stored| stored.saved_cleaned == stored.log.cleaning.done.cleaned)
        };
        self.unsaved.extract_if(.., is_saved).collect()
    }

    /// Brings the next survey forward, so that a shorter backoff does not wait for a longer one.
    pub(super) fn survey_by(&mut self, latest: Duration) {
        self.next_survey = self.next_survey.min(latest);
    }

    /// Looks at every log, once per `log.cleaner.backoff.ms`. Returns the logs whose targets rose.
    pub(super) fn survey(&mut self, cx: &mut Context<'_>) -> Vec<PartitionId> {
        let mut raised = Vec::new();
        if cx.now.monotonic >= self.next_survey {
            self.next_survey = cx.now.monotonic + cx.config.cleaner_backoff;
            for &partition in cx.replicas.keys() {
                raised.extend(self.choose_target(cx, partition).then_some(partition));
                if cx.store.get(partition).log.needs_cleaning() {
                    self.due.push(partition);
                }
            }
        }
        raised
    }

    /// Only leaders decide that a log needs a pass. Says whether the target rose.
    fn choose_target(&mut self, cx: &mut Context<'_>, partition: PartitionId) -> bool {
        let (replica, stored) = (&cx.replicas[&partition], cx.store.get(partition));
        let Some(leader) = replica.leader() else { return false };
        let reported = leader.followers.iter().map(|follower| follower.cleaned);
        let cleaned_by_all = reported.clone().fold(stored.saved_cleaned, Offset::min);
        // A follower may have had a target from an earlier leader that this one never heard of.
        let cleaned = reported.max().unwrap_or_default().min(stored.log.end);
        let config = replica.config.compaction.filter(|_| cx.config.cleaner_enabled);
        let rose =
            self.raise_target(cx.store, partition, CleanerOffsets { cleaned, purged: Offset(0) });

        let log = &cx.store.get(partition).log;
        let Some(config) = config.filter(|_| log.cleaning.done == log.cleaning.target) else {
            return rose;
        };
        if log.open_segment().is_some_and(|open| open.is_overdue(&config, cx.now)) {
            cx.store.change(partition, Change::Close);
        }
        let next = cx.store.get(partition).log.next_target(&config, cleaned_by_all, cx.now);
        next.is_some_and(|target| self.raise_target(cx.store, partition, target)) || rose
    }

    /// Says whether the log's compaction target rose.
    pub(super) fn raise_target(
        &mut self,
        store: &mut Store,
        partition: PartitionId,
        target: CleanerOffsets,
    ) -> bool {
        let known = store.get(partition).log.cleaning.target;
        let rises = known.join(target) != known;
        if rises {
            store.change(partition, Change::CompactionTarget(known.join(target)));
            self.due.push(partition);
        }
        rises
    }

    /// A repair has patched this log, so a pass over it must start again.
    pub(super) fn handle_patch(&mut self, partition: PartitionId) {
        self.is_outdated |= self.pass.as_ref().is_some_and(|pass| pass.partition == partition);
    }

    /// Takes the next step. The disk work of the last step must be over.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Outcome {
        if cx.now.monotonic < self.paused_until {
            return Outcome::Wait(None);
        }
        if self.pass.is_none() {
            let Some(partition) = self.due.pop() else { return Outcome::Wait(None) };
            self.begin_pass(cx, partition);
            return Outcome::Continue;
        }
        let Some(pass) = self.valid_pass(cx.store) else { return self.abandon(cx) };
        let log = &cx.store.get(pass.partition).log;
        let has_every_key = pass.output.is_some() || pass.next >= pass.reach.cleaned;
        if let Some(io) = pass.keys.spill.as_mut().and_then(|spill| spill.take_io(has_every_key)) {
            return Outcome::Wait(Some(io));
        }
        if pass.output.is_none() && has_every_key {
            pass.next = log.start;
            return self.next_segment(cx);
        }
        let piece = pass.output.as_mut().and_then(|output| output.take_piece());
        let io = piece.map(CleanerIo::Write).or_else(|| {
            // Bypassing the cache makes every step wait for the disk, which lets other tasks run.
            cx.store.read_file(pass.partition, pass.wanted(log), READ_BYTES).map(CleanerIo::Read)
        });
        if io.is_none() {
            cx.store.request_checkpoint();
        }
        Outcome::Wait(io)
    }

    pub(super) fn handle_read(
        &mut self,
        cx: &mut Context<'_>,
        batches: Result<Vec<Batch>, ReadError>,
    ) -> Result<Outcome, FailedRead> {
        let Some(pass) = self.valid_pass(cx.store) else { return Ok(self.abandon(cx)) };
        let (partition, generation) = (pass.partition, pass.generation);
        let batches = batches.or_else(|error| {
            placeholder_for(cx, pass, &error).ok_or(FailedRead { partition, generation, error })
        })?;
        let log = &cx.store.get(partition).log;
        if !pass.can_take(&batches, log) {
            tracing::error!(%partition, "cannot compact: batches overlap after {}", pass.next);
            return Ok(self.abandon(cx));
        }
        pass.take(batches, log, &cx.replicas[&partition].config);
        Ok(Outcome::Continue)
    }

    pub(super) fn handle_spill_read(
        &mut self,
        cx: &mut Context<'_>,
        chunk: Result<Vec<u8>, DiskError>,
    ) -> Outcome {
        let Some(spill) = self.pass.as_mut().and_then(|pass| pass.keys.spill.as_mut()) else {
            return Outcome::Continue;
        };
        match chunk.map(|chunk| spill.handle_read(&chunk)) {
            Ok(Some(())) => return Outcome::Continue,
            Ok(None) => tracing::error!("cannot compact now: {} is damaged", spill.file_name()),
            Err(error) => tracing::error!("cannot compact now: {error}"),
        }
        self.abandon(cx)
    }

    pub(super) fn handle_write(&mut self, cx: &mut Context<'_>) -> Outcome {
        let Some(pass) = self.valid_pass(cx.store) else { return self.abandon(cx) };
        let Some(output) = pass.output.take_if(|output| output.is_complete()) else {
            return Outcome::Continue;
        };
        cx.store.finish_rewrite(output);
        pass.generation = cx.store.get(pass.partition).generation;
        self.next_segment(cx)
    }

    /// The disk is full. Frees the space that the running pass has taken.
    pub(super) fn pause(&mut self, cx: &mut Context<'_>) -> Outcome {
        if let Some(pass) = &self.pass {
            tracing::warn!(partition = %pass.partition, "the disk is too full for compaction");
            self.short_of_space.insert(pass.partition);
            self.paused_until =
                cx.now.monotonic + cx.config.cleaner_backoff * PAUSE_AFTER_FULL_DISK;
        }
        self.abandon(cx)
    }

    pub(super) fn abandon(&mut self, cx: &mut Context<'_>) -> Outcome {
        if self.pass.is_none() {
            return Outcome::Continue;
        }
        self.end_pass(cx);
        Outcome::Abandoned
    }

    /// The running pass, unless its log has changed under it.
    fn valid_pass(&mut self, store: &Store) -> Option<&mut Pass> {
        self.pass.as_mut().filter(|pass| {
            let log = store.unchanged(pass.partition, pass.generation);
            log.is_some_and(|log| log.start <= pass.floor()) && !self.is_outdated
        })
    }

    /// A log with a corrupt range waits for its repair, because a pass would fail there.
    fn begin_pass(&mut self, cx: &mut Context<'_>, partition: PartitionId) {
        let may_spill = !self.short_of_space.remove(&partition);
        let Some(stored) = cx.store.find(partition) else { return };
        let log = &stored.log;
        if !log.needs_cleaning() || cx.corrupt.awaits_repair(partition, log) {
            return;
        }
        let target = log.cleaning.target.cleaned;
        let offsets = (target.0 - log.cleaning.done.cleaned.0) as usize;
        let secret = (cx.store.salt(), stored.generation);
        // The cache gives up what the map takes, so the shard's memory does not grow.
        let keys = Keys::new(offsets, cx.config.cache_bytes / 2, secret);
        let cache_bytes = cx.config.cache_bytes.saturating_sub(keys.bytes());
        let spill_name = may_spill.then(|| cx.store.new_scratch_name(partition));
        let StoredLog { log, generation, .. } = cx.store.get(partition);
        self.pass = Some(Pass::new(partition, *generation, log, keys, spill_name));
        if log.open_segment().is_some_and(|open| open.offsets.start < target) {
            cx.store.change(partition, Change::Close);
        }
        cx.store.resize_cache(cache_bytes);
    }

    /// Starts the next cleaned segment, or finishes the pass.
    fn next_segment(&mut self, cx: &mut Context<'_>) -> Outcome {
        let pass = self.pass.as_mut().expect("a pass is running");
        let partition = pass.partition;
        if pass.next < pass.reach.cleaned {
            pass.output = Some(cx.store.begin_rewrite(partition, pass.next));
            pass.output_from = pass.next;
            return Outcome::Continue;
        }
        let before = &cx.store.get(partition).log.cleaning;
        let mut cleaning = before.reaching(pass.reach);
        // A pass that made no progress would otherwise be repeated at once, for ever.
        if cleaning.done != before.done {
            self.due.push(partition);
        }
        if pass.needs_delete_horizon {
            let config = cx.replicas[&partition].config.compaction;
            let retention_ms = config.map_or(i64::MAX, |config| config.delete_retention_ms);
            cleaning.add_delete_horizon(retention_ms, cx.now.stamp_ms());
        }
        tracing::debug!(%partition, "compacted up to offset {}", cleaning.done.cleaned);
        cx.store.change(partition, Change::Cleaned(Box::new(cleaning)));
        cx.store.request_checkpoint();
        self.unsaved.insert(partition);
        self.end_pass(cx);
        Outcome::Finished
    }

    fn end_pass(&mut self, cx: &mut Context<'_>) {
        if let Some(Pass { output, keys, .. }) = self.pass.take() {
            output.into_iter().for_each(|output| cx.store.abandon_rewrite(output));
            keys.spill.iter().for_each(|spill| cx.store.remove_scratch(spill.file_name()));
        }
        self.is_outdated = false;
        cx.store.resize_cache(cx.config.cache_bytes);
    }
}

/// A pass carries a lost range into the cleaned segment, where it is as unreadable as before.
fn placeholder_for(cx: &Context<'_>, pass: &Pass, error: &ReadError) -> Option<Vec<Batch>> {
    let ReadError::Damaged { offsets, .. } = error else { return None };
    let log = &cx.store.get(pass.partition).log;
    let unreadable = pass.next..offsets.end.min(pass.wanted(log).end);
    Some(vec![log.placeholder(cx.corrupt.lost_prefix(pass.partition, &unreadable)?)?])
}
