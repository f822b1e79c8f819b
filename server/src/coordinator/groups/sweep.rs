//! Removes the offsets of deleted topics, offsets that have expired, and groups with nothing left.
//!
//! A pass visits a few groups at each tick. A new pass begins at each retention check, and whenever
//! the cluster's topics have changed.

use std::ops::Bound;
use std::time::Duration;

use stave_protocol::TopicId;

use super::offsets::{Committed, Slot};
use super::{Group, Groups, Step};
use crate::coordinator::Context;
use crate::metadata::Image;

/// A tick stops taking groups once they and their offsets add up to this.
const TICK_ITEMS: usize = 2000;

#[derive(Default)]
pub(super) struct Sweep {
    /// The version of the last image, and the fingerprint of its topics.
    seen: Option<(u64, i64)>,
    /// The fingerprint with which the last pass began.
    swept: Option<i64>,
    next_check: Duration,
    /// Where the running pass continues.
    cursor: Option<Bound<String>>,
}

impl Sweep {
    /// The fingerprint of all topics. It ignores leaders and ISRs, which most new images change.
    pub(super) fn topics_hash(&mut self, image: &Image) -> i64 {
        self.seen.take_if(|(version, _)| *version != image.version);
        let topics = image.topics.values().map(|topic| (topic.id, topic.partitions.len() as i32));
        self.seen.get_or_insert_with(|| (image.version, fingerprint(topics))).1
    }
}

/// A hash of topics and their numbers of partitions. It is stored, so it must be the same everywhere.
pub(super) fn fingerprint(topics: impl IntoIterator<Item = (TopicId, i32)>) -> i64 {
    let words = topics.into_iter().flat_map(|(topic, partitions)| {
        let (high, low) = topic.0.as_u64_pair();
        [high, low, partitions as u64]
    });
    let mix =
        |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    words.fold(1_u64, mix).cast_signed()
}

impl Groups {
    pub(super) fn sweep_some(&mut self, context: &mut Context<'_>) {
        if self.groups.is_empty() {
            return;
        }
        let (now, sweep) = (context.now.monotonic, &mut self.sweep);
        if sweep.cursor.is_none() {
            let topics_hash = sweep.topics_hash(context.image);
            if sweep.swept.replace(topics_hash) == Some(topics_hash) && now < sweep.next_check {
                return;
            }
            sweep.next_check = now + self.settings.retention_check_interval;
            sweep.cursor = Some(Bound::Unbounded);
        }
        let mut items = 0;
        while items < TICK_ITEMS
            && let Some(cursor) = self.sweep.cursor.take()
            && let Some((name, group)) = self.groups.range((cursor, Bound::Unbounded)).next()
        {
            items += 1 + group.offsets.0.len();
            let name = name.clone();
            self.with_group(context, &name, Group::sweep);
            self.sweep.cursor = Some(Bound::Excluded(name));
        }
    }
}

impl Group {
    fn sweep(&mut self, step: &mut Step<'_>) {
        let (image, now) = (step.image, step.now);
        let has_passed = |wait: Duration, since_ms: i64| {
            i128::from(now.age_ms(since_ms)) >= wait.as_millis().cast_signed()
        };
        let (in_use, empty_since_ms) =
            (self.membership.topics(image).ok(), self.membership.empty_since_ms());
        // A pending member has not said yet which offsets it needs.
        let in_use = in_use.filter(|_| empty_since_ms.is_some() || self.membership.has_members());
        let has_expired = |topic: &str, committed: &Committed| {
            in_use.as_ref().is_some_and(|topics| !topics.contains(topic))
                && has_passed(
                    step.settings.retention,
                    committed.at_ms.max(empty_since_ms.unwrap_or(0)),
                )
        };
        // A tombstone would also remove a pending commit.
        let is_over = |topic: &str, slot: &Slot| {
            slot.pending().all(|pending| pending.is_orphan(topic, image))
                && (slot.stable())
                    .is_none_or(|one| one.is_orphan(topic, image) || has_expired(topic, one))
        };
        self.offsets.erase_if(&mut step.records, is_over);

        let interval = step.settings.retention_check_interval;
        if self.offsets.0.is_empty() && empty_since_ms.is_some_and(|at| has_passed(interval, at)) {
            self.membership.erase(&mut step.records);
        }
    }
}
