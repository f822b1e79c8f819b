//! One group's offsets: those that count, and those that wait for a transaction's marker.
//!
//! Of two commits, the one whose record is later in the log wins, wherever the markers are. A
//! tombstone ends all that came before it, pending or not. Compaction goes by the same two rules, so
//! the live state, a replay and a compacted replay agree.

use std::collections::BTreeMap;

use stave_protocol::{Offset, TopicId};

use super::codec::{Reader, Writer};
use super::records::{Key, Records};
use crate::metadata::Image;

const VALUE_VERSION: i16 = 4;

/// A topic's name and a partition's number.
pub(super) type Place = (String, i32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
    pub(super) at_ms: i64,
    pub(super) topic: TopicId,
}

impl Committed {
    /// As an OffsetCommitValue.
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

    /// Whether its topic, called `name`, is known to be deleted. Being missing is not enough.
    pub(super) fn is_orphan(&self, name: &str, image: &Image) -> bool {
        image.deleted_topics.contains(&self.topic)
            || image.topic_ids.get(name).is_some_and(|&id| id != self.topic)
    }
}

/// What a group has for one partition. Each commit comes with the offset of its batch in the log.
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

/// No slot is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Offsets(pub(super) BTreeMap<Place, Slot>);

impl Offsets {
    /// Takes a commit from the batch at `position`, which may be in the transaction of `producer`.
    pub(super) fn put(
        &mut self,
        place: Place,
        committed: Committed,
        position: Offset,
        producer: Option<i64>,
    ) {
        let slot = self.0.entry(place).or_default();
        match producer {
            Some(producer) => drop(slot.pending.insert(producer, (position, committed))),
            None => slot.stable = Some((position, committed)),
        }
    }

    pub(super) fn erase(&mut self, records: &mut Records<'_>, place: &Place) {
        if self.0.remove(place).is_some() {
            records.erase(Key::Offset(&place.0, place.1));
            records.may_split();
        }
    }

    /// Erases the slots that are `doomed`, given their topic.
    pub(super) fn erase_if(
        &mut self,
        records: &mut Records<'_>,
        doomed: impl Fn(&str, &Slot) -> bool,
    ) {
        let slots = self.0.iter().filter(|((topic, _), slot)| doomed(topic, slot));
        for place in Vec::from_iter(slots.map(|(place, _)| place.clone())) {
            self.erase(records, &place);
        }
    }

    pub(super) fn end_transaction(&mut self, place: &Place, producer: i64, committed: bool) {
        let Some(slot) = self.0.get_mut(place) else { return };
        if let Some(pending) = slot.pending.remove(&producer).filter(|_| committed)
            && slot.stable.as_ref().is_none_or(|(position, _)| *position < pending.0)
        {
            slot.stable = Some(pending);
        }
        if slot.stable.is_none() && slot.pending.is_empty() {
            self.0.remove(place);
        }
    }
}
