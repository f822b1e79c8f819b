//! The cluster's clock, which the controller keeps. One machine's date never moves it.
//!
//! The steady clock runs with the controller's monotonic clock, and is stored in the metadata for
//! the next controller. Every node reports its date (its wall clock). When a majority, of at least
//! two nodes, agrees that more time has passed, as after a full outage, the steady clock jumps
//! ahead. It never jumps back, nor to follow the correction of a date that no majority had agreed
//! on. So a majority vouches that the time between two readings has really passed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use stave_protocol::BrokerId;

use super::DateReport;
use super::draft::Draft;
use crate::metadata::{ClusterTime, Format, MetadataRecord};

/// Dates that differ by no more than this are the same date.
pub(super) const TOLERANCE_MS: i64 = 5000;
/// The steady clock is stored this often, so a restart of every node sets it back no further.
pub(super) const STORE_INTERVAL_MS: i64 = 30_000;
/// After a restart, up to this much downtime is believed without a majority. So a short restart of
/// a single node does not count as a jump of the date.
const RESTART_MAX_MS: i64 = 3 * STORE_INTERVAL_MS;
/// How long nodes that have all just started wait for a majority to agree.
pub(super) const AGREEMENT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a majority must hold a new date before a running clock follows it. Otherwise a late
/// report, or the last one before a node was corrected, could count towards a majority.
pub(super) const AGREEMENT_HOLD: Duration = Duration::from_secs(2);
const REPORT_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct ClusterClock {
    /// Every reading below is extrapolated back to this instant.
    origin: Instant,
    /// `None` until this controller knows the time.
    time: Option<ClusterTime>,
    dates: BTreeMap<BrokerId, NodeDate>,
    first_report_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct NodeDate {
    unix_ms: i64,
    /// The first and the last of the node's reports that gave this date.
    held_since: Instant,
    heard_at: Instant,
}

impl ClusterClock {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, time: None, dates: BTreeMap::new(), first_report_at: None }
    }

    /// Records a node's report. Returns the cluster's time, if that is known yet.
    pub(super) fn report(
        &mut self,
        draft: &mut Draft,
        report: DateReport,
        now: Instant,
    ) -> Option<ClusterTime> {
        if draft.image().format < Format::V2 {
            return None;
        }
        let elapsed_ms = now.saturating_duration_since(self.origin).as_millis() as i64;
        self.note_date(report.node, report.unix_ms.saturating_sub(elapsed_ms), now);
        let silent = draft.image().brokers.keys().filter(|id| !self.dates.contains_key(id));
        let nodes = (self.dates.len() + silent.count()).max(draft.settings().voters);
        let agreed_ms = self.agreed_date(nodes);

        let stored = draft.image().time;
        let running_ms = report.steady_ms.map(|steady_ms| steady_ms.saturating_sub(elapsed_ms));
        let waited = now - *self.first_report_at.get_or_insert(now);
        let earliest_ms = self.dates.values().map(|date| date.unix_ms).min()?;
        let mut time = match (self.time, stored.map(|time| time.after(-elapsed_ms)), running_ms) {
            (Some(time), ..) => time,
            // Only the controller has changed, so no time has gone uncounted.
            (None, Some(stored), Some(running_ms)) => {
                stored.after(running_ms.saturating_sub(stored.steady_ms).max(0))
            }
            _ if agreed_ms.is_none() && nodes > 1 && waited < AGREEMENT_TIMEOUT => return None,
            (None, Some(stored), None) => stored.resumed(agreed_ms, earliest_ms),
            (None, None, _) => ClusterTime::starting_at(agreed_ms, earliest_ms),
        }
        .after(elapsed_ms);

        match agreed_ms {
            Some(agreed_ms) => time.follow_majority(agreed_ms.saturating_add(elapsed_ms)),
            None if nodes == 1 => time.follow_lone_node(report.unix_ms),
            // Each broker dates records by its own clock, and nobody can tell which is right.
            None if time.agreed_offset_ms.is_none()
                && !is_same_date(report.unix_ms, time.unix_ms()) =>
            {
                time.steady_since_ms = i64::MAX;
            }
            None => {}
        }
        if stored.is_none_or(|stored| time.is_worth_storing_over(stored)) {
            draft.push(MetadataRecord::Time(time));
        }
        self.time = Some(time.after(-elapsed_ms));
        Some(time)
    }

    fn note_date(&mut self, node: BrokerId, unix_ms: i64, now: Instant) {
        self.dates.retain(|_, date| now < date.heard_at + REPORT_LIFETIME);
        let same = self.dates.get(&node).filter(|old| is_same_date(old.unix_ms, unix_ms));
        let held_since = same.map_or(now, |old| old.held_since);
        self.dates.insert(node, NodeDate { unix_ms, held_since, heard_at: now });
    }

    /// The latest date on which a majority of the `nodes` agrees, within the tolerance.
    fn agreed_date(&self, nodes: usize) -> Option<i64> {
        let mut dates = Vec::from_iter(self.dates.values());
        dates.sort_unstable_by_key(|date| date.unix_ms);
        let agrees = |group: &&[&NodeDate]| {
            let has_held = |one: &&NodeDate| {
                group.iter().all(|other| one.heard_at >= other.held_since + AGREEMENT_HOLD)
            };
            let (first_ms, last_ms) = (group[0].unix_ms, group[group.len() - 1].unix_ms);
            let is_jump = self.time.is_some_and(|time| !is_same_date(time.unix_ms(), first_ms));
            is_same_date(first_ms, last_ms) && (!is_jump || group.iter().all(has_held))
        };
        dates.windows((nodes / 2 + 1).max(2)).rfind(agrees).map(|group| group[0].unix_ms)
    }
}

pub(super) fn is_same_date(one_ms: i64, other_ms: i64) -> bool {
    one_ms.abs_diff(other_ms) <= TOLERANCE_MS.cast_unsigned()
}

impl ClusterTime {
    fn starting_at(agreed_ms: Option<i64>, earliest_ms: i64) -> Self {
        Self {
            steady_ms: agreed_ms.unwrap_or(earliest_ms),
            date_offset_ms: 0,
            agreed_offset_ms: None,
            steady_since_ms: i64::MIN,
            aged_from_ms: if agreed_ms.is_some() { i64::MIN } else { earliest_ms },
        }
    }

    pub(super) fn after(self, passed_ms: i64) -> Self {
        Self { steady_ms: self.steady_ms.saturating_add(passed_ms), ..self }
    }

    pub(crate) fn unix_ms(self) -> i64 {
        self.steady_ms.saturating_add(self.date_offset_ms)
    }

    /// Resumes from the stored time, after every node has been down for an unknown time.
    fn resumed(self, agreed_ms: Option<i64>, earliest_ms: i64) -> Self {
        let down_ms = agreed_ms.unwrap_or(earliest_ms).saturating_sub(self.unix_ms());
        // New timestamps must not age by the outage, if a majority confirms the outage later.
        let agreed_offset_ms = self.agreed_offset_ms.filter(|_| agreed_ms.is_some());
        let counted_ms = if (0..=RESTART_MAX_MS).contains(&down_ms) { down_ms } else { 0 };
        Self { agreed_offset_ms, ..self.after(counted_ms) }
    }

    fn follow_majority(&mut self, unix_ms: i64) {
        let offset_ms =
            *self.agreed_offset_ms.get_or_insert(unix_ms.saturating_sub(self.steady_ms));
        self.steady_ms = self.steady_ms.max(unix_ms.saturating_sub(offset_ms));
        self.follow_date(unix_ms);
    }

    fn follow_lone_node(&mut self, unix_ms: i64) {
        self.agreed_offset_ms = None;
        self.follow_date(unix_ms);
    }

    /// Notes a jump of the date against the steady clock, or the end of a disagreement.
    fn follow_date(&mut self, unix_ms: i64) {
        if !is_same_date(self.unix_ms(), unix_ms) || self.steady_since_ms == i64::MAX {
            self.date_offset_ms = unix_ms.saturating_sub(self.steady_ms);
            // The margin covers what was stamped after the clock was last stored, and what brokers
            // stamp until they hear of this.
            self.steady_since_ms = self.steady_ms.saturating_add(STORE_INTERVAL_MS);
        }
    }

    fn is_worth_storing_over(self, stored: Self) -> bool {
        let passed_ms = self.steady_ms.saturating_sub(stored.steady_ms);
        passed_ms >= STORE_INTERVAL_MS || stored.after(passed_ms) != self
    }
}
