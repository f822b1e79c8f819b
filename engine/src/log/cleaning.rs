//! How far a log is compacted, and how far it should be.
//!
//! The leader sets a goal, and each replica works towards it by itself. It lets tombstones and
//! markers go only below the point to which every replica has cleaned. No copy of the log still has
//! what those cancel, so a replica that never sees them has missed nothing.

use stave_protocol::Offset;

use super::{Log, Segment, SegmentState};
use crate::{Compaction, Moment};

/// Tombstones outlive `delete.retention.ms` by up to one such part of it, and are removed together.
const BURIALS_PER_RETENTION: i64 = 8;
const MAX_BURIALS: usize = 16;

/// Two points in a compacted log. `purged` is never the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CleanerOffsets {
    /// The records below this have replaced all earlier ones with their keys, and none of them is
    /// aborted or depends on a marker.
    pub cleaned: Offset,
    /// Tombstones and markers below this may be gone.
    pub purged: Offset,
}

impl CleanerOffsets {
    /// The further of each.
    pub(crate) fn join(self, other: Self) -> Self {
        Self { cleaned: self.cleaned.max(other.cleaned), purged: self.purged.max(other.purged) }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        (self.cleaned, self.purged) = (self.cleaned.min(end), self.purged.min(end));
    }
}

/// When the cleaner passed some tombstones or markers, all of them below `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Burial {
    end: Offset,
    at_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cleaning {
    /// Within the log, and all of it committed and decided. Any part of it may be done already.
    pub(crate) goal: CleanerOffsets,
    pub(crate) done: CleanerOffsets,
    /// The end of the last batch that was already thinned when it came from a leader.
    pub(super) copied: Offset,
    /// Oldest first, and none below `done.purged`.
    burials: Vec<Burial>,
}

impl Cleaning {
    /// Below this, the log may have lost records.
    pub(crate) fn touched(&self) -> Offset {
        self.goal.cleaned.max(self.copied)
    }

    /// Below this, the log may not know which of another replica's records were aborted.
    pub(crate) fn forgotten(&self) -> Offset {
        self.done.cleaned.max(self.copied)
    }

    /// The state after a pass.
    pub(crate) fn reaching(&self, reached: CleanerOffsets) -> Self {
        let mut next = Self { done: self.done.join(reached), ..self.clone() };
        next.burials.retain(|burial| burial.end > reached.purged);
        next
    }

    /// Starts the time of the tombstones and markers that the last pass was the first to clean.
    pub(crate) fn bury(&mut self, retention_ms: i64, now_ms: i64) {
        let period_ms = (retention_ms / BURIALS_PER_RETENTION).max(1);
        let is_full = self.burials.len() == MAX_BURIALS;
        self.burials.pop_if(|last| is_full || last.at_ms / period_ms == now_ms / period_ms);
        self.burials.push(Burial { end: self.done.cleaned, at_ms: now_ms });
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.goal.truncate(end);
        self.done.truncate(end);
        self.copied = self.copied.min(end);
        self.burials.retain(|burial| burial.end <= end);
    }
}

impl Segment {
    /// Whether its first batch has waited `max.compaction.lag.ms`.
    pub(crate) fn is_overdue(&self, config: &Compaction, now: Moment) -> bool {
        now.age_ms(self.created_ms) >= config.max_lag_ms
    }
}

impl Log {
    /// Whether there is a goal to work towards, and this replica knows that all of it is decided.
    pub(crate) fn needs_cleaning(&self) -> bool {
        let Cleaning { goal, done, .. } = self.cleaning;
        done != goal && self.last_stable() >= goal.cleaned
    }

    /// A leader's next goal, if a pass is worth it. Every replica has cleaned up to `everywhere`.
    pub(crate) fn next_goal(
        &self,
        config: &Compaction,
        everywhere: Offset,
        now: Moment,
    ) -> Option<CleanerOffsets> {
        let (Cleaning { goal, burials, .. }, stable) = (&self.cleaning, self.last_stable());
        let clean = self.segments.partition_point(|segment| segment.offsets.end <= goal.cleaned);
        let (clean, dirty) = self.segments.split_at(clean);
        let is_ready = |segment: &&Segment| {
            segment.state != SegmentState::Open
                && segment.offsets.end <= stable
                && now.age_ms(segment.appended_ms) >= config.min_lag_ms
        };
        let ready = &dirty[..dirty.iter().take_while(is_ready).count()];
        let has_expired = |burial: &&Burial| {
            burial.end <= everywhere && now.age_ms(burial.at_ms) >= config.delete_retention_ms
        };
        let next = goal.join(CleanerOffsets {
            cleaned: ready.last().map_or(goal.cleaned, |last| last.offsets.end),
            purged: burials.iter().rfind(has_expired).map_or(goal.purged, |burial| burial.end),
        });

        let bytes = |segments: &[Segment]| segments.iter().map(|s| s.bytes).sum::<u64>() as f64;
        let is_worth_it = next.purged > goal.purged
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

        struct Burial {
            end: Offset,
            at_ms: i64,
        }

        struct Cleaning {
            goal: CleanerOffsets,
            done: CleanerOffsets,
            copied: Offset,
            burials: Vec<Burial>,
        }
    }
}
