//! How far a log is compacted, and how far it should be.
//!
//! The leader sets a compaction target, and each replica works towards it by itself. The target
//! purges tombstones and markers only below the offset to which every replica has cleaned. No copy
//! of the log still has the records that they cancel, so a replica that never sees them has missed
//! nothing.

use stave_protocol::Offset;

use super::{Log, Segment, SegmentState};
use crate::{Compaction, Moment};

/// Delete horizons are merged within this fraction of `delete.retention.ms`, so a tombstone may stay
/// that much longer.
const HORIZONS_PER_RETENTION: i64 = 8;
const MAX_HORIZONS: usize = 16;

/// Two points in a compacted log. In a target, `purged` is never the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CleanerOffsets {
    /// The records below this have replaced all earlier ones with their keys, and none of them is
    /// aborted or depends on a marker.
    pub cleaned: Offset,
    /// Tombstones and markers below this may be gone.
    pub purged: Offset,
}

impl CleanerOffsets {
    /// The greater of each offset.
    pub(crate) fn join(self, other: Self) -> Self {
        Self { cleaned: self.cleaned.max(other.cleaned), purged: self.purged.max(other.purged) }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        (self.cleaned, self.purged) = (self.cleaned.min(end), self.purged.min(end));
    }
}

/// The tombstones and markers below `end` may be removed `delete.retention.ms` after `at_ms`, when
/// the cleaner first passed them. Kafka keeps this in each batch (KIP-534).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct DeleteHorizon {
    end: Offset,
    at_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cleaning {
    /// The compaction target. Everything below it is committed and decided, and may be cleaned
    /// already.
    pub(crate) target: CleanerOffsets,
    pub(crate) done: CleanerOffsets,
    /// The end of the last batch that compaction had already filtered when it came from a leader.
    pub(super) copied: Offset,
    /// Oldest first, and none below `done.purged`.
    delete_horizons: Vec<DeleteHorizon>,
}

impl Cleaning {
    /// Below this, compaction may have removed records.
    pub(crate) fn touched(&self) -> Offset {
        self.target.cleaned.max(self.copied)
    }

    /// Below this, the log may not know which of another replica's records were aborted.
    pub(crate) fn forgotten(&self) -> Offset {
        self.done.cleaned.max(self.copied)
    }

    /// The state after a pass.
    pub(crate) fn reaching(&self, reached: CleanerOffsets) -> Self {
        let mut next = Self { done: self.done.join(reached), ..self.clone() };
        next.delete_horizons.retain(|horizon| horizon.end > reached.purged);
        next
    }

    /// Starts `delete.retention.ms` for the tombstones and markers that the last pass first reached.
    pub(crate) fn add_delete_horizon(&mut self, retention_ms: i64, now_ms: i64) {
        let period_ms = (retention_ms / HORIZONS_PER_RETENTION).max(1);
        let is_full = self.delete_horizons.len() == MAX_HORIZONS;
        self.delete_horizons.pop_if(|last| is_full || last.at_ms / period_ms == now_ms / period_ms);
        self.delete_horizons.push(DeleteHorizon { end: self.done.cleaned, at_ms: now_ms });
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.target.truncate(end);
        self.done.truncate(end);
        self.copied = self.copied.min(end);
        self.delete_horizons.retain(|horizon| horizon.end <= end);
    }
}

impl Segment {
    /// Whether its first batch has waited `max.compaction.lag.ms`.
    pub(crate) fn is_overdue(&self, config: &Compaction, now: Moment) -> bool {
        now.age_ms(self.created_ms) >= config.max_lag_ms
    }
}

impl Log {
    /// Whether the target is not reached, and this replica knows that everything below it is
    /// decided.
    pub(crate) fn needs_cleaning(&self) -> bool {
        let Cleaning { target, done, .. } = self.cleaning;
        done != target && self.last_stable() >= target.cleaned
    }

    /// A leader's next compaction target, if a pass is worthwhile. Every replica has cleaned up to
    /// `cleaned_by_all`.
    pub(crate) fn next_target(
        &self,
        config: &Compaction,
        cleaned_by_all: Offset,
        now: Moment,
    ) -> Option<CleanerOffsets> {
        let (Cleaning { target, delete_horizons, .. }, stable) =
            (&self.cleaning, self.last_stable());
        let clean = self.segments.partition_point(|segment| segment.offsets.end <= target.cleaned);
        let (clean, dirty) = self.segments.split_at(clean);
        let is_ready = |segment: &&Segment| {
            segment.state != SegmentState::Open
                && segment.offsets.end <= stable
                && now.age_ms(segment.appended_ms) >= config.min_lag_ms
        };
        let ready = &dirty[..dirty.iter().take_while(is_ready).count()];
        let has_expired = |horizon: &&DeleteHorizon| {
            horizon.end <= cleaned_by_all && now.age_ms(horizon.at_ms) >= config.delete_retention_ms
        };
        let next = target.join(CleanerOffsets {
            cleaned: ready.last().map_or(target.cleaned, |last| last.offsets.end),
            purged: delete_horizons
                .iter()
                .rfind(has_expired)
                .map_or(target.purged, |horizon| horizon.end),
        });

        let bytes = |segments: &[Segment]| segments.iter().map(|s| s.bytes).sum::<u64>() as f64;
        let is_worth_it = next.purged > target.purged
            || bytes(ready) > config.min_dirty_ratio * (bytes(clean) + bytes(ready))
            || ready.first().is_some_and(|first| first.is_overdue(config, now));
        is_worth_it.then_some(next)
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct CleanerOffsets {
            cleaned: Offset,
            purged: Offset,
        }

        struct DeleteHorizon {
            end: Offset,
            at_ms: i64,
        }

        struct Cleaning {
            target: CleanerOffsets,
            done: CleanerOffsets,
            copied: Offset,
            delete_horizons: Vec<DeleteHorizon>,
        }
    }
}
