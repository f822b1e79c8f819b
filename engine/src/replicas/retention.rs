//! Retention: which segments and producers a log no longer keeps, and which timestamps it accepts.

use stave_protocol::Offset;
use stave_protocol::batch::{Rules, Timestamps};

use super::{ReplicaManager, Wake};
use crate::log::{Change, Log, Segment};
use crate::{ClockAgreement, LogConfig, Moment};

impl ReplicaManager {
    /// Only leaders drop segments. Followers take the start of the log from them.
    pub(super) fn enforce_retention(&mut self, now: Moment) {
        let expiration_ms = self.config.producer_id_expiration.as_millis() as i64;
        let cutoff_ms = now.cutoff_ms(expiration_ms).unwrap_or(i64::MIN);
        for partition in Vec::from_iter(self.replicas.keys().copied()) {
            if self.store.get(partition).log.producers.any_idle_since(cutoff_ms) {
                self.store.change(partition, Change::ExpireProducers { cutoff_ms });
            }
            let (replica, log) = (&self.replicas[&partition], &self.store.get(partition).log);
            let start = log.retained_start(&replica.config, now);
            if replica.leader().is_some() && start > log.start {
                self.store.change(partition, Change::Start(start));
                self.wakes.push(Wake::Partition(partition));
                self.announce(partition);
                self.offer(partition);
            }
        }
    }
}

impl Log {
    /// Where the log may start under its retention limits. Never past HW.
    pub(crate) fn retained_start(&self, config: &LogConfig, now: Moment) -> Offset {
        let mut remaining: u64 = self.segments.iter().map(|segment| segment.bytes).sum();
        let expired = self.segments.iter().take_while(|segment| {
            remaining -= segment.bytes;
            let too_old = config.retention_ms.is_some_and(|limit| age_ms(segment, now) > limit);
            let too_large = config.retention_bytes.is_some_and(|limit| remaining >= limit);
            segment.offsets.end <= self.high_watermark && (too_old || too_large)
        });
        let start = self.start_after_deletion();
        expired.last().map_or(start, |segment| segment.offsets.end.max(start))
    }
}

/// The age of a segment's newest record: the median of three measures, so that no one clock decides.
///
/// While the wall clock and the steady clock agree, this is Kafka's rule, which uses the greatest
/// timestamp. When they differ, the time since the last append decides between them. Unless a
/// majority of nodes has agreed on the date, both clocks may have started from one wrong date, so
/// timestamps cannot make a segment older than its last append.
fn age_ms(segment: &Segment, now: Moment) -> i64 {
    let since_append_ms = now.age_ms(segment.appended_ms);
    if segment.max_timestamp_ms < 0 || segment.created_ms < now.steady_since_ms {
        return since_append_ms;
    }
    let by_timestamp = |now_ms: i64| now_ms.saturating_sub(segment.max_timestamp_ms);
    let mut ages = [since_append_ms, by_timestamp(now.steady_ms), by_timestamp(now.unix_ms)];
    ages.sort_unstable();
    if now.agreement == ClockAgreement::Majority { ages[1] } else { ages[1].min(since_append_ms) }
}

/// The timestamp rules to apply now. Unless a majority of nodes has agreed on the date, the wall
/// clock may be wrong, so a timestamp near the steady clock is accepted too.
pub(super) fn rules_at(rules: &Rules, now: Moment) -> Rules {
    let mut rules = rules.clone();
    if let Timestamps::CreateTime { before_max_ms, after_max_ms } = &mut rules.timestamps
        && now.agreement != ClockAgreement::Majority
    {
        let date_ahead_ms = now.unix_ms - now.steady_ms;
        *before_max_ms = before_max_ms.saturating_add(date_ahead_ms.max(0));
        *after_max_ms = after_max_ms.saturating_sub(date_ahead_ms.min(0));
    }
    rules
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::log::SegmentId;

    const NOW: i64 = 1_800_000_000_000;
    const WEEK: i64 = 7 * 24 * 3600 * 1000;

    /// A segment that was appended to a second ago by the steady clock.
    fn segment(max_timestamp_ms: i64, now: Moment) -> Segment {
        Segment { max_timestamp_ms, ..Segment::new(SegmentId(0), Offset(0), now.steady_ms - 1000) }
    }

    fn lone(steady_ms: i64, unix_ms: i64) -> Moment {
        let agreed = Moment::agreed(Duration::ZERO, unix_ms);
        Moment { steady_ms, agreement: ClockAgreement::OwnDate, ..agreed }
    }

    #[test]
    fn with_sound_clocks_a_segment_is_as_old_as_its_greatest_timestamp() {
        let now = Moment::agreed(Duration::ZERO, NOW);
        let age = |timestamp_ms| age_ms(&segment(timestamp_ms, now), now);
        assert_eq!([NOW - WEEK, NOW - 5, NOW + WEEK, -1].map(age), [WEEK, 5, -WEEK, 1000]);
    }

    #[test]
    fn one_wrong_clock_neither_ages_a_segment_nor_keeps_it_young() {
        for wrong_ms in [NOW + WEEK, NOW - WEEK] {
            for now in [lone(NOW, wrong_ms), lone(wrong_ms, NOW)] {
                assert_eq!(age_ms(&segment(NOW - 1000, now), now), 1000);
            }
        }
    }

    #[test]
    fn a_lone_node_that_has_always_been_in_the_future_does_not_age_a_segment() {
        let now = lone(NOW + WEEK, NOW + WEEK);
        assert_eq!(age_ms(&segment(NOW - 1000, now), now), 1000);
    }

    #[test]
    fn a_segment_from_before_a_jump_ages_by_the_time_that_has_passed() {
        let now = Moment { steady_since_ms: NOW, ..Moment::agreed(Duration::ZERO, NOW) };
        let age = |timestamp_ms| age_ms(&segment(timestamp_ms, now), now);
        assert_eq!([NOW - WEEK, NOW + WEEK].map(age), [1000, 1000]);
    }

    #[test]
    fn in_format_1_a_jump_either_way_makes_no_stamp_old() {
        let at = |unix_ms| Moment { agreement: ClockAgreement::OwnClocks, ..lone(NOW, unix_ms) };
        for (stamped, aged) in [(NOW, NOW + WEEK), (NOW - WEEK, NOW), (NOW - WEEK, NOW + WEEK)] {
            assert_eq!(at(aged).age_ms(at(stamped).stamp_ms()), 0);
        }
    }

    #[test]
    fn only_a_date_in_doubt_widens_the_range_of_timestamps() {
        let within = |before_max_ms, after_max_ms| Rules {
            max_bytes: 1,
            timestamps: Timestamps::CreateTime { before_max_ms, after_max_ms },
            keys_required: false,
        };
        assert_eq!(rules_at(&within(1, 2), lone(NOW, NOW - WEEK)), within(1, WEEK + 2));
        assert_eq!(rules_at(&within(1, 2), lone(NOW, NOW + WEEK)), within(WEEK + 1, 2));
        let agreed = Moment { agreement: ClockAgreement::Majority, ..lone(NOW, NOW - WEEK) };
        assert_eq!(rules_at(&within(1, 2), agreed), within(1, 2));
    }
}
