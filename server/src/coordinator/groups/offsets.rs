//! One group's offsets: stable ones, and pending ones that wait for a transaction's marker.
//!
//! Of two commits, the one whose record is later in the log wins, wherever the markers are. A
//! tombstone removes every earlier commit, pending or not. Compaction follows the same two rules,
//! so the live state, a replay and a compacted replay agree.

use std::collections::BTreeMap;

use stave_protocol::{Offset, PartitionId, TopicId};

use super::codec::{Reader, Writer};
use super::records::{Key, Records};
use crate::metadata::Image;

const VALUE_VERSION: i16 = 4;

pub(super) type TopicPartition = (String, i32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
    pub(super) at_ms: i64,
    pub(super) topic: TopicId,
}

impl Committed {
    /// Encodes Kafka's OffsetCommitValue.
    pub(super) fn encode(&self) -> Writer {
        let mut value = Writer::new(VALUE_VERSION, true);
        value.i64(self.offset).i32(self.leader_epoch).string(&self.metadata).i64(self.at_ms);
        value.end_with(|tag| tag.raw(self.topic.0.as_bytes()));
        value
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut value = Reader::value(bytes, VALUE_VERSION, true)?;
        Some(Self {
            offset: value.i64()?,
            leader_epoch: value.i32()?,
            metadata: value.string()?.to_owned(),
            at_ms: value.i64()?,
            topic: TopicId(value.end()?.uuid()?),
        })
    }

    /// Whether the topic `name` is known to be deleted. Being absent from `image` is not enough.
    pub(super) fn is_orphan(&self, name: &str, image: &Image) -> bool {
        image.deleted_topics.contains(&self.topic)
            || image.topic_ids.get(name).is_some_and(|&id| id != self.topic)
    }
}

/// A group's commits for one partition, each with the offset of its batch in the log.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Slot {
    stable: Option<(Offset, Committed)>,
    /// By producer id.
    pending: BTreeMap<i64, (Offset, Committed)>,
}

impl Slot {
    pub(super) fn stable(&self) -> Option<&Committed> {
        self.stable.as_ref().map(|(_, committed)| committed)
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &Committed> {
        self.pending.values().map(|(_, committed)| committed)
    }
}

/// One group's stable offsets. Those of a topic are together.
pub(crate) struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) offsets: Vec<(PartitionId, Offset)>,
}

/// No slot is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Offsets(pub(super) BTreeMap<TopicPartition, Slot>);

impl Offsets {
    pub(super) fn stable_of(&self, group: &str) -> GroupOffsets {
        let stable = self.0.iter().filter_map(|(&(_, index), slot)| {
            let &Committed { topic, offset, .. } = slot.stable()?;
            Some((PartitionId { topic, index }, Offset(offset)))
        });
        // An offset of a deleted topic may still lie among those of a new one with its name.
        let mut offsets = Vec::from_iter(stable);
        offsets.sort_unstable();
        GroupOffsets { group: group.to_owned(), offsets }
    }

    /// Stores a commit from the batch at `position`. It is pending if it has a `producer`.
    pub(super) fn put(
        &mut self,
        partition: TopicPartition,
        committed: Committed,
        position: Offset,
        producer: Option<i64>,
    ) {
        let slot = self.0.entry(partition).or_default();
        match producer {
            Some(producer) => drop(slot.pending.insert(producer, (position, committed))),
            None => slot.stable = Some((position, committed)),
        }
    }

    pub(super) fn erase(&mut self, records: &mut Records<'_>, partition: &TopicPartition) {
        if self.0.remove(partition).is_some() {
            records.erase(Key::Offset(&partition.0, partition.1));
            records.may_split();
        }
    }

    /// Erases the slots for which `doomed` is true. Its first argument is the topic.
    pub(super) fn erase_if(
        &mut self,
        records: &mut Records<'_>,
        doomed: impl Fn(&str, &Slot) -> bool,
    ) {
        let slots = self.0.iter().filter(|((topic, _), slot)| doomed(topic, slot));
        for partition in Vec::from_iter(slots.map(|(partition, _)| partition.clone())) {
            self.erase(records, &partition);
        }
    }

    pub(super) fn end_transaction(
        &mut self,
        partition: &TopicPartition,
        producer: i64,
        committed: bool,
    ) {
        let Some(slot) = self.0.get_mut(partition) else { return };
        if let Some(pending) = slot.pending.remove(&producer).filter(|_| committed)
            && slot.stable.as_ref().is_none_or(|(position, _)| *position < pending.0)
        {
            slot.stable = Some(pending);
        }
        if slot.stable.is_none() && slot.pending.is_empty() {
            self.0.remove(partition);
        }
    }
}
