//! A follower truncates its log where its leader says that the two diverge (KIP-101, KIP-279).
//!
//! The leader must have every committed record, unless an unclean election gave some up. If a
//! truncation would remove one all the same, this may be its last copy. So the truncation waits for
//! a *rescue*, which copies the records to an orphan file. That file is reported as a problem of the
//! cluster until the operator removes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::frame::{ProtocolError, PullId};
use crate::DiskError;
use crate::log::{Change, Origin};
use crate::replicas::{Moment, ReplicaManager, Wake};
use crate::store::{CutRecords, Read, ReadError};

const READ_BYTES: usize = 256 << 10;
/// A copy that has filled the disk would soon fill it again.
const PAUSE_AFTER_FULL_DISK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Truncations {
    /// The latest unclean election of each partition that has had one.
    unclean_epochs: BTreeMap<PartitionId, LeaderEpoch>,
    delayed: BTreeMap<PartitionId, DelayedCut>,
    paused_until: Duration,
    /// The files of cut records that were on the disk at the last look.
    files: BTreeSet<String>,
    next_listing: Duration,
    is_listing_due: bool,
}

enum Cut {
    /// The logs diverge at this offset.
    Diverged(Offset),
    /// The follower starts again where the leader's log does.
    Restart(Origin),
}

/// A truncation that waits until its records are copied.
struct DelayedCut {
    serial: u64,
    pull: PullId,
    cut: Cut,
    offsets: Range<Offset>,
}

/// How far the records of a [`DelayedCut`] are copied.
pub(crate) struct Rescue {
    partition: PartitionId,
    serial: u64,
    next: Offset,
    /// The log's generation when the last read began.
    generation: u64,
}

pub(crate) enum RescueStep {
    Read(Read),
    Finish,
    Abandon,
}

impl Truncations {
    pub(crate) fn new(files: BTreeSet<String>) -> Self {
        files.iter().for_each(|name| {
            tracing::error!("{name} holds committed records that were cut from their log")
        });
        Self { files, ..Self::default() }
    }

    pub(crate) fn note_unclean(&mut self, epochs: BTreeMap<PartitionId, LeaderEpoch>) {
        self.unclean_epochs.extend(epochs);
    }

    /// Cancels a delayed truncation, because the next leader may have the records.
    pub(crate) fn begin_epoch(&mut self, partition: PartitionId) {
        self.delayed.remove(&partition);
    }

    pub(crate) fn forget(&mut self, partition: PartitionId) {
        self.delayed.remove(&partition);
        self.unclean_epochs.remove(&partition);
    }
}

impl ReplicaManager {
    /// In the leader's log, `epoch` is the last that the two can share, and stops at `leaders_end`.
    /// If this log never saw `epoch`, an earlier one may differ too, and the next pull finds that out.
    pub(super) fn handle_divergence(
        &mut self,
        pull: PullId,
        epoch: LeaderEpoch,
        leaders_end: Offset,
    ) -> Result<(), ProtocolError> {
        let log = &self.store.get(pull.partition).log;
        let end = match log.end_of_epoch(epoch) {
            Some((known, end)) if known == epoch => end.min(leaders_end),
            Some((_, end)) => end,
            None => log.end,
        };
        if !(Offset(0)..log.end).contains(&end) {
            return Err(ProtocolError("a divergence where the logs agree"));
        }
        self.cut_or_delay(pull, Cut::Diverged(end), end);
        Ok(())
    }

    pub(super) fn handle_restart(
        &mut self,
        pull: PullId,
        origin: Origin,
    ) -> Result<(), ProtocolError> {
        if !self.store.get(pull.partition).log.admits(&Change::Reset(origin.clone())) {
            return Err(ProtocolError("a start that no log can have"));
        }
        let start = origin.start;
        self.cut_or_delay(pull, Cut::Restart(origin), start);
        Ok(())
    }

    /// Empties a log that may have missed tombstones and markers, which would bring back deleted
    /// keys and leave transactions open. The leader purges only below what every replica has
    /// reported as compacted, but a disk that is restored from a backup no longer matches its
    /// report. Records that were copied after the purge are safe.
    pub(super) fn restart_if_behind_purge(&mut self, partition: PartitionId, purged: Offset) {
        let replica = self.replicas.get_mut(&partition).expect("the pull is current");
        let log = &self.store.get(partition).log;
        let end = log.end;
        if log.start == end {
            replica.purged_before_copy = purged;
        } else if purged > end.max(replica.purged_before_copy) {
            tracing::warn!(%partition, "this log ends at offset {end}, and the leader has removed tombstones up to {purged}: copying it from the start");
            self.cut(partition, Cut::Restart(log.origin_at(log.start)));
        }
    }

    /// Empties a log whose missing files the leader could never replace. A compacted range is repaired
    /// only from a log that is compacted as far. The leader compacts only below its HW, which stands
    /// still while the ISR is too small, and the ISR may be waiting for this very replica.
    pub(super) fn restart_if_beyond_repair(&mut self, partition: PartitionId, leaders_hw: Offset) {
        let (replica, log) = (&self.replicas[&partition], &self.store.get(partition).log);
        if leaders_hw < log.high_watermark
            && replica.state.isr.len() < replica.min_isr()
            && self.intact_end(partition) < log.cleaning.forgotten().min(log.end)
        {
            tracing::warn!(%partition, "this log lacks a file, and is compacted further than its leader's can be: copying it from the start");
            self.cut(partition, Cut::Restart(log.origin_at(log.start)));
        }
    }

    /// The leader may lack this log's records from `first` on.
    fn cut_or_delay(&mut self, pull: PullId, cut: Cut, first: Offset) {
        let partition = pull.partition;
        if let Some(delayed) = self.truncations.delayed.get_mut(&partition) {
            (delayed.pull, delayed.cut) = (pull, cut);
            return;
        }
        let log = &self.store.get(partition).log;
        let offsets = first.max(log.first_visible())..log.end;
        let committed = log.high_watermark.max(log.cleaning.touched());
        let (first, last) = (offsets.start, committed.0 - 1);
        if first >= committed {
            return self.cut(partition, cut);
        }
        if self.truncations.unclean_epochs.get(&partition).copied() > log.epoch_before(committed) {
            tracing::warn!(%partition, "an unclean election has given up committed offsets {first} to {last}");
            return self.cut(partition, cut);
        }
        tracing::error!(%partition, "the leader lacks committed offsets {first} to {last}, with no unclean election to explain it: keeping a copy before cutting them");
        let serial = self.next_serial();
        self.truncations.delayed.insert(partition, DelayedCut { serial, pull, cut, offsets });
        self.wakes.push(Wake::Rescues);
    }

    fn cut(&mut self, partition: PartitionId, cut: Cut) {
        let log = &self.store.get(partition).log;
        self.counters.truncations += u64::from(matches!(cut, Cut::Diverged(_)));
        self.counters.resets += u64::from(matches!(cut, Cut::Restart(_)));
        let (change, first_gone) = match cut {
            // Records that were compacted away may be the latest again once later ones are cut, so
            // the whole log is copied anew.
            Cut::Diverged(end) if end < log.cleaning.touched() => {
                (Change::Reset(log.origin_at(log.start.min(end))), Offset(0))
            }
            Cut::Diverged(end) => (Change::Truncate(end), end),
            Cut::Restart(origin) => (Change::Reset(origin), Offset(0)),
        };
        self.store.change(partition, change);
        self.repairer.forget(partition, first_gone..Offset(i64::MAX));
        self.pull_again(partition);
    }

    pub(crate) fn check_truncations(&mut self, now: Moment) {
        let truncations = &mut self.truncations;
        if !truncations.files.is_empty() && now.monotonic >= truncations.next_listing {
            truncations.next_listing = now.monotonic + self.config.replica_lag_max / 4;
            truncations.is_listing_due = true;
            self.wakes.push(Wake::Listing);
        }
        self.wakes.extend((!truncations.delayed.is_empty()).then_some(Wake::Rescues));
    }

    /// The next records to copy, and their file. The last copy must be over.
    pub(crate) fn take_rescue(&self, now: Moment) -> Option<(Rescue, CutRecords)> {
        let may_write = self.is_disk_healthy() && now.monotonic >= self.truncations.paused_until;
        let (&partition, delayed) =
            self.truncations.delayed.first_key_value().filter(|_| may_write)?;
        let epoch = self.store.get(partition).log.last_epoch().unwrap_or_default();
        let rescue = Rescue {
            partition,
            serial: delayed.serial,
            next: delayed.offsets.start,
            generation: 0,
        };
        Some((rescue, CutRecords::new(partition, &delayed.offsets, epoch)))
    }

    fn delayed_cut(&self, rescue: &Rescue) -> Option<&DelayedCut> {
        self.truncations.delayed.get(&rescue.partition).filter(|cut| cut.serial == rescue.serial)
    }

    pub(crate) fn next_rescue_step(
        &mut self,
        rescue: &mut Rescue,
        disk_full: bool,
        now: Moment,
    ) -> RescueStep {
        let Some(end) = self.delayed_cut(rescue).map(|cut| cut.offsets.end) else {
            return RescueStep::Abandon;
        };
        let (partition, stored) = (rescue.partition, self.store.get(rescue.partition));
        (rescue.next, rescue.generation) = (rescue.next.max(stored.log.start), stored.generation);
        if disk_full {
            tracing::error!(%partition, "the disk has no room for the copy: this replica stays out of sync until it has");
            self.truncations.paused_until = now.monotonic + PAUSE_AFTER_FULL_DISK;
            RescueStep::Abandon
        } else if rescue.next < end {
            RescueStep::Read(self.store.read(partition, rescue.next..end, READ_BYTES))
        } else {
            RescueStep::Finish
        }
    }

    /// Returns the batches to write. A corrupt range is left out.
    pub(crate) fn rescue_read(
        &self,
        rescue: &mut Rescue,
        batches: Result<Vec<Batch>, ReadError>,
    ) -> Result<Vec<Batch>, DiskError> {
        match batches {
            Ok(batches) => {
                rescue.next = batches.last().map_or(rescue.next, Batch::end_offset);
                return Ok(batches);
            }
            // Compaction may have replaced the file meanwhile.
            Err(_) if self.store.unchanged(rescue.partition, rescue.generation).is_none() => {}
            Err(ReadError::Damaged { offsets, .. }) => rescue.next = offsets.end,
            Err(ReadError::Disk(error)) => return Err(error),
        }
        Ok(Vec::new())
    }

    /// The copy is durable under `name`.
    pub(crate) fn finish_rescue(&mut self, rescue: &Rescue, name: String) {
        let partition = rescue.partition;
        tracing::error!(%partition, "committed records that the leader lacks are in {name}: produce them again if they are needed, then remove the file");
        self.truncations.files.insert(name);
        if self.delayed_cut(rescue).is_some()
            && let Some(DelayedCut { pull, cut, .. }) = self.truncations.delayed.remove(&partition)
            && self.is_current(pull)
        {
            self.cut(partition, cut);
        }
    }

    pub(crate) fn cut_record_files(&self) -> &BTreeSet<String> {
        &self.truncations.files
    }

    /// The files to look for, if it is time to see whether the operator has removed any.
    pub(crate) fn take_listing(&mut self) -> Option<BTreeSet<String>> {
        std::mem::take(&mut self.truncations.is_listing_due).then(|| self.truncations.files.clone())
    }

    pub(crate) fn forget_cut_record_file(&mut self, name: &str) {
        self.truncations.files.remove(name);
    }
}
