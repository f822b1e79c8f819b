//! Consumer groups and their offsets: the state machine of one partition of `__consumer_offsets`.
//!
//! A group has offsets and members. In a `classic` group a member assigns the partitions, and in
//! KIP-848's `consumer` group the broker does, for members of either protocol. A step checks a
//! request before it changes anything, and writes what it changed before it ends.

mod admin;
mod classic;
mod codec;
mod commits;
mod consumer;
mod embedded;
mod identity;
mod membership;
mod migration;
mod offsets;
mod records;
mod sweep;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use commits::{Commit, Found, NewOffset, PartitionResults};
use consumer::PatternQueue;
#[cfg(any(test, feature = "fuzzing"))]
pub use embedded::fuzzing::SUBSCRIPTIONS;
pub(crate) use identity::Caller;
use kafka_protocol::ResponseError as Code;
use membership::Membership;
pub(crate) use offsets::GroupOffsets;
use offsets::{Committed, Offsets, TopicPartition};
use records::{Key, Records};
use stave_engine::Moment;
use stave_protocol::batch::Batch;
use sweep::Sweep;

use crate::config::GroupConfig;
use crate::coordinator::{Context, Machine};
use crate::metadata::{Image, OFFSETS_TOPIC};

/// The protocol type of ordinary consumers, whichever protocol they speak.
const CONSUMER: &str = "consumer";
/// The most groups in one partition of `__consumer_offsets`.
const GROUPS_MAX: usize = 10_000;
/// For the ids of groups, members and instances, and for the names of protocols and racks.
const NAME_MAX_BYTES: usize = 512;
/// For a group's subscriptions together, for its assignments, and for the records of one commit.
const STATE_MAX_BYTES: usize = 8 << 20;

pub(crate) struct Groups {
    settings: GroupConfig,
    /// No group here is [vacant](Group::is_vacant).
    groups: BTreeMap<String, Group>,
    /// By producer id, the offsets that wait for that producer's marker.
    transactions: BTreeMap<i64, BTreeSet<(String, TopicPartition)>>,
    /// Each group's `alarm`, so that a tick costs nothing while none is due.
    alarms: BTreeSet<(Duration, String)>,
    sweep: Sweep,
    pattern_queue: PatternQueue,
}

#[derive(Default)]
struct Group {
    offsets: Offsets,
    membership: Membership,
    /// No timer of the group ends before this.
    alarm: Option<Duration>,
}

impl Group {
    /// Whether the group has no state at all, and can be forgotten.
    fn is_vacant(&self) -> bool {
        self.offsets.0.is_empty() && self.membership.is_vacant()
    }
}

/// The inputs and the output of one group's step.
struct Step<'a> {
    now: Moment,
    image: &'a Image,
    /// Changes whenever a topic is created, is deleted or gains partitions.
    topics_hash: i64,
    settings: &'a GroupConfig,
    pattern_queue: PatternQueue,
    records: Records<'a>,
}

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Settings = GroupConfig;

    fn new(settings: &GroupConfig) -> Self {
        Self {
            settings: *settings,
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            alarms: BTreeSet::new(),
            sweep: Sweep::default(),
            pattern_queue: PatternQueue::default(),
        }
    }

    fn replay(&mut self, batch: &Batch) {
        if let Some(marker) = batch.marker() {
            return self.end_transaction(marker);
        }
        let mut is_understood = true;
        let read = batch.for_each_record(|record| {
            is_understood &= self.replay_record(batch, record.key, record.value).is_some();
        });
        if read.is_err() || !is_understood {
            let offset = batch.base_offset();
            tracing::warn!("skipped an unreadable record at offset {offset} in {OFFSETS_TOPIC}");
        }
    }

    fn end_unmarked(&mut self, outcome: impl Fn(i64) -> Option<bool>) {
        for producer in Vec::from_iter(self.transactions.keys().copied()) {
            if let Some(committed) = outcome(producer) {
                self.end_transaction_of(producer, committed);
            }
        }
    }

    fn start(&mut self, context: &mut Context<'_>) {
        self.resume(context);
    }

    fn resume(&mut self, context: &mut Context<'_>) {
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            self.with_group(context, &name, |group, step| group.membership.resume(step));
        }
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        let due = self.alarms.iter().take_while(|(at, _)| *at <= context.now.monotonic);
        for name in Vec::from_iter(due.map(|(_, name)| name.clone())) {
            self.with_group(context, &name, |group, step| group.membership.tick(step));
        }
        self.sweep_some(context);
    }
}

impl Groups {
    /// The stable offsets of every group.
    pub(crate) fn committed_offsets(&self) -> Vec<GroupOffsets> {
        self.groups.iter().map(|(name, group)| group.offsets.stable_of(name)).collect()
    }

    fn replay_record(
        &mut self,
        batch: &Batch,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Option<()> {
        let (name, key) = Key::decode(key?)?;
        match (key, value) {
            (Key::Offset(topic, index), Some(value)) => {
                let (partition, committed) = ((topic.to_owned(), index), Committed::decode(value)?);
                // Compaction clears a committed batch's transactional flag, but keeps its producer.
                let sequence = batch.sequence().filter(|_| batch.is_transactional());
                let producer = sequence.map(|sequence| sequence.producer_id);
                self.put_offset(name, partition, committed, batch.base_offset(), producer);
            }
            (Key::Offset(topic, index), None) => {
                self.entry(name).offsets.0.remove(&(topic.to_owned(), index));
            }
            _ => self.entry(name).membership.replay(key, value)?,
        }
        self.forget_if_vacant(name);
        Some(())
    }

    /// Runs `event` on a group, created if need be, then appends its records and sets its alarm.
    fn with_group<T>(
        &mut self,
        context: &mut Context<'_>,
        name: &str,
        event: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> T {
        let (now, image) = (context.now, context.image);
        let settings = self.settings.of_group(image, name);
        let (topics_hash, records) =
            (self.sweep.topics_hash(image), Records::new(name, now.unix_ms));
        let pattern_queue = self.pattern_queue.clone();
        let mut step =
            Step { now, image, topics_hash, settings: &settings, pattern_queue, records };
        let group = self.entry(name);
        let output = event(group, &mut step);
        group.membership.downgrade_if_due(&mut step);
        for batch in step.records.into_batches() {
            context.write(batch);
        }
        let alarm = group.membership.deadline(&settings);
        if let Some(old) = std::mem::replace(&mut group.alarm, alarm) {
            self.alarms.remove(&(old, name.to_owned()));
        }
        self.alarms.extend(alarm.map(|at| (at, name.to_owned())));
        self.forget_if_vacant(name);
        output
    }

    fn check_room(&self, name: &str) -> Result<(), Code> {
        if name.len() > NAME_MAX_BYTES {
            return Err(Code::InvalidGroupId);
        }
        let has_room = self.groups.len() < GROUPS_MAX || self.groups.contains_key(name);
        has_room.then_some(()).ok_or(Code::PolicyViolation)
    }

    fn entry(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    fn forget_if_vacant(&mut self, name: &str) {
        if self.groups.get(name).is_some_and(Group::is_vacant) {
            self.groups.remove(name);
        }
    }
}

fn duration(milliseconds: i32) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

fn text(text: &str) -> kafka_protocol::protocol::StrBytes {
    text.to_owned().into()
}
