//! Compaction: which log is cleaned when, and the steps of the one pass that a shard runs at a time.
//!
//! Every step is one small read or write, so appends get the shard and the device in between. A pass
//! can be given up after any step: what it has replaced is right, and the next one starts again.

mod keys;
mod pass;

use std::collections::BTreeSet;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{Offset, PartitionId};

use self::keys::Keys;
use self::pass::Pass;
use super::round_robin::RoundRobin;
use super::{Moment, ReplicaManager, Wake};
use crate::log::{Change, CleanerOffsets};
use crate::store::{Piece, ReadError, SegmentRead};

const READ_BYTES: usize = 128 << 10;
/// In backoffs. A pass that has filled the disk would soon fill it again.
const PAUSE_AFTER_FULL_DISK: u32 = 20;

#[derive(Default)]
pub(super) struct Cleaner {
    pass: Option<Pass>,
    /// Logs that may be short of their targets.
    due: RoundRobin,
    /// Logs whose last pass is in no manifest yet, and so cannot be reported.
    unsaved: BTreeSet<PartitionId>,
    /// The running pass may have read what a patch has changed since.
    is_outdated: bool,
    next_survey: Duration,
    paused_until: Duration,
}

/// The disk work of one step.
pub(crate) enum CleanerIo {
    Read(SegmentRead),
    Write(Piece),
}

impl ReplicaManager {
    pub(super) fn allow_cleaning(&mut self, now: Moment) {
        let is_settled = |&partition: &PartitionId| {
            let stored = self.store.find(partition);
            stored.is_none_or(|stored| stored.saved_cleaned == stored.log.cleaning.done.cleaned)
        };
        for partition in Vec::from_iter(self.cleaner.unsaved.extract_if(.., is_settled)) {
            self.report(partition);
        }
        if now.monotonic >= self.cleaner.next_survey {
            self.cleaner.next_survey = now.monotonic + self.config.cleaner_backoff;
            for partition in Vec::from_iter(self.replicas.keys().copied()) {
                self.choose_target(partition, now);
                if self.store.get(partition).log.needs_cleaning() {
                    self.cleaner.due.push(partition);
                }
            }
        }
        if self.cleaner.pass.is_some() || !self.cleaner.due.is_empty() {
            self.wakes.push(Wake::Cleaner);
        }
    }

    /// Only leaders decide that a log needs a pass.
    fn choose_target(&mut self, partition: PartitionId, now: Moment) {
        let (replica, stored) = (&self.replicas[&partition], self.store.get(partition));
        let Some(leader) = replica.leader() else { return };
        let reported = leader.followers.iter().map(|follower| follower.cleaned);
        let cleaned_by_all = reported.clone().fold(stored.saved_cleaned, Offset::min);
        // A follower may have had a target from an earlier leader that this one never heard of.
        let furthest = reported.max().unwrap_or_default().min(stored.log.end);
        let config = replica.config.compaction.filter(|_| self.config.cleaner_enabled);
        self.raise_target(partition, CleanerOffsets { cleaned: furthest, purged: Offset(0) });

        let log = &self.store.get(partition).log;
        let Some(config) = config.filter(|_| log.cleaning.done == log.cleaning.target) else {
            return;
        };
        if log.open_segment().is_some_and(|open| open.is_overdue(&config, now)) {
            self.store.change(partition, Change::Close);
        }
        if let Some(target) =
            self.store.get(partition).log.next_target(&config, cleaned_by_all, now)
        {
            self.raise_target(partition, target);
        }
    }

    /// Raises a log's target.
    pub(super) fn raise_target(&mut self, partition: PartitionId, target: CleanerOffsets) {
        let known = self.store.get(partition).log.cleaning.target;
        if known.join(target) != known {
            self.store.change(partition, Change::CompactionTarget(known.join(target)));
            self.cleaner.due.push(partition);
            self.announce(partition);
        }
    }

    pub(super) fn outdate_pass(&mut self, partition: PartitionId) {
        let pass = self.cleaner.pass.as_ref();
        self.cleaner.is_outdated |= pass.is_some_and(|pass| pass.partition == partition);
    }

    /// The next step. The one before it must be over.
    pub(crate) fn take_cleaner_io(&mut self, disk_full: bool, now: Moment) -> Option<CleanerIo> {
        if disk_full {
            self.pause_cleaner(now);
            return None;
        }
        while self.takes_batches() && now.monotonic >= self.cleaner.paused_until {
            let Some(mut pass) = self.current_pass() else {
                let partition = self.cleaner.due.pop()?;
                self.begin_pass(partition);
                continue;
            };
            if pass.output.is_none() && pass.next >= pass.reach.cleaned {
                pass.next = self.store.get(pass.partition).log.start;
                self.rewrite_on(pass, now);
                continue;
            }
            let piece = pass.output.as_mut().and_then(|output| output.take_piece());
            let chore = piece.map(CleanerIo::Write).or_else(|| {
                // Reading past the cache is what makes every step wait for the disk.
                let wanted = pass.wanted(&self.store.get(pass.partition).log);
                self.store.read_file(pass.partition, wanted, READ_BYTES).map(CleanerIo::Read)
            });
            if chore.is_none() {
                self.store.request_checkpoint();
            }
            self.cleaner.pass = Some(pass);
            return chore;
        }
        None
    }

    pub(crate) fn finish_cleaner_read(
        &mut self,
        batches: Result<Vec<Batch>, ReadError>,
        now: Moment,
    ) {
        let Some(mut pass) = self.current_pass() else { return };
        let partition = pass.partition;
        match batches.or_else(|error| self.placeholder_for(&pass, &error).ok_or(error)) {
            Ok(batches) if !pass.can_take(&batches, &self.store.get(partition).log) => {
                tracing::error!(%partition, "cannot compact: batches overlap after {}", pass.next);
                self.end_pass(pass);
            }
            Ok(batches) => {
                pass.take(
                    batches,
                    &self.store.get(partition).log,
                    &self.replicas[&partition].config,
                );
                self.cleaner.pass = Some(pass);
            }
            Err(error) => {
                self.read_failed(partition, pass.generation, &error, now);
                self.end_pass(pass);
            }
        }
    }

    /// A pass carries a lost range into the cleaned segment, where it is as unreadable as before.
    fn placeholder_for(&self, pass: &Pass, error: &ReadError) -> Option<Vec<Batch>> {
        let ReadError::Damaged { offsets, .. } = error else { return None };
        let log = &self.store.get(pass.partition).log;
        let unreadable = pass.next..offsets.end.min(pass.wanted(log).end);
        Some(vec![log.placeholder(self.lost_prefix(pass.partition, &unreadable)?)?])
    }

    pub(crate) fn finish_cleaner_write(&mut self, now: Moment) {
        let Some(mut pass) = self.current_pass() else { return };
        let Some(output) = pass.output.take_if(|output| output.is_complete()) else {
            self.cleaner.pass = Some(pass);
            return;
        };
        self.store.finish_rewrite(output);
        pass.generation = self.store.get(pass.partition).generation;
        self.rewrite_on(pass, now);
    }

    /// Frees the space that the running pass has taken.
    pub(crate) fn pause_cleaner(&mut self, now: Moment) {
        if let Some(pass) = self.cleaner.pass.take() {
            tracing::warn!(partition = %pass.partition, "the disk is too full for compaction");
            let rest = self.config.cleaner_backoff * PAUSE_AFTER_FULL_DISK;
            self.cleaner.paused_until = now.monotonic + rest;
            self.end_pass(pass);
        }
    }

    /// Takes the running pass out, or ends it if its log has changed under it.
    fn current_pass(&mut self) -> Option<Pass> {
        let pass = self.cleaner.pass.take()?;
        let log = self.store.unchanged(pass.partition, pass.generation);
        if log.is_some_and(|log| log.start <= pass.floor()) && !self.cleaner.is_outdated {
            return Some(pass);
        }
        self.end_pass(pass);
        None
    }

    /// A log with known damage waits for its repair, since a pass would only end there.
    fn begin_pass(&mut self, partition: PartitionId) {
        let Some(stored) = self.store.find(partition) else { return };
        let log = &stored.log;
        if !log.needs_cleaning() || self.awaits_repair(partition) {
            return;
        }
        let target = log.cleaning.target.cleaned;
        let offsets = (target.0 - log.cleaning.done.cleaned.0) as usize;
        let secret = (self.store.salt(), stored.generation);
        // The cache gives up what the map takes, so the shard's memory does not grow.
        let keys = Keys::new(offsets, self.config.cache_bytes / 2, secret);
        let cache_bytes = self.config.cache_bytes.saturating_sub(keys.bytes());
        self.cleaner.pass = Some(Pass::new(partition, stored.generation, log, keys));
        if log.open_segment().is_some_and(|open| open.offsets.start < target) {
            self.store.change(partition, Change::Close);
        }
        self.store.resize_cache(cache_bytes);
    }

    /// Starts the next cleaned segment, or finishes the pass.
    fn rewrite_on(&mut self, mut pass: Pass, now: Moment) {
        let partition = pass.partition;
        if pass.next < pass.reach.cleaned {
            pass.output = Some(self.store.begin_rewrite(partition, pass.next));
            pass.output_from = pass.next;
            self.cleaner.pass = Some(pass);
            return;
        }
        let before = &self.store.get(partition).log.cleaning;
        let mut cleaning = before.reaching(pass.reach);
        // Otherwise one that cannot get further would begin again at once, for ever.
        if cleaning.done != before.done {
            self.cleaner.due.push(partition);
        }
        if pass.needs_delete_horizon {
            let config = self.replicas[&partition].config.compaction;
            let retention_ms = config.map_or(i64::MAX, |config| config.delete_retention_ms);
            cleaning.add_delete_horizon(retention_ms, now.stamp_ms());
        }
        tracing::debug!(%partition, "compacted up to offset {}", cleaning.done.cleaned);
        self.store.change(partition, Change::Cleaned(Box::new(cleaning)));
        self.store.request_checkpoint();
        self.counters.cleanings += 1;
        self.cleaner.unsaved.insert(partition);
        self.end_pass(pass);
    }

    fn end_pass(&mut self, pass: Pass) {
        if let Some(output) = pass.output {
            self.store.abandon_rewrite(output);
        }
        self.cleaner.is_outdated = false;
        self.store.resize_cache(self.config.cache_bytes);
        self.offer_credit();
        self.wakes.push(Wake::Room);
    }
}
