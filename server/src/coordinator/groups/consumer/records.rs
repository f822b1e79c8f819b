//! A consumer group in Kafka's five kinds of record: two for the group, and three for each member.
//!
//! A heartbeat writes only the records that it changed. A member's three are erased together.

use std::collections::BTreeSet;

use bytes::Bytes;
use stave_protocol::{PartitionId, TopicId};

use super::assignor::Assignor;
use super::classic_members::ClassicProfile;
use super::subscription::Subscription;
use super::{Consumer, ConsumerMember, PartitionEpochs, Profile, by_topic};
use crate::coordinator::groups::codec::{Reader, Writer};
use crate::coordinator::groups::duration;
use crate::coordinator::groups::identity::Client;
use crate::coordinator::groups::records::{Key, Records};
use crate::security::Principal;
use crate::security::acl::Subject;

const VERSION: i16 = 0;
/// Stave's own tagged field in a member's record: the subject whose ACLs filter its pattern.
const SUBJECT_TAG: usize = 10_000;
/// The first byte of a nullable structure that is not null.
const PRESENT: u8 = 1;

/// Member states, written for other readers of the log. A replay derives them from the partitions.
const STABLE: u8 = 0;
const UNREVOKED_PARTITIONS: u8 = 1;
const UNRELEASED_PARTITIONS: u8 = 2;

fn value() -> Writer {
    Writer::new(VERSION, true)
}

impl Consumer {
    pub(super) fn store_epoch(&self, records: &mut Records<'_>) {
        records.put(Key::Epoch, value().i32(self.epoch).end_with(|tag| tag.i64(self.fingerprint)));
    }

    pub(super) fn store_target_epoch(&self, records: &mut Records<'_>) {
        let mut value = value();
        value.i32(self.target_epoch).end_with(|tag| tag.i64(self.assigned_at_ms));
        records.put(Key::TargetEpoch, &value);
    }

    pub(in crate::coordinator::groups) fn replay(
        &mut self,
        key: Key<'_>,
        bytes: Option<&[u8]>,
    ) -> Option<()> {
        let Some(bytes) = bytes else {
            if let Key::Member(id) | Key::Target(id) | Key::Current(id) = key {
                self.members.remove(id);
            }
            return Some(());
        };
        let value = &mut Reader::value(bytes, VERSION, true)?;
        match key {
            Key::Epoch => (self.epoch, self.fingerprint) = (value.i32()?, value.end()?.i64()?),
            Key::TargetEpoch => {
                (self.target_epoch, self.assigned_at_ms) = (value.i32()?, value.end()?.i64()?);
            }
            Key::Member(id) => {
                let member = self.restored(id);
                member.profile = read_profile(value)?;
                member.is_restored = member.is_classic();
            }
            Key::Target(id) => {
                self.restored(id).target = read_assignment(value)?.into_keys().collect()
            }
            Key::Current(id) => {
                let member = self.restored(id);
                (member.epoch, member.previous_epoch) = (value.i32()?, value.i32()?);
                let _state = value.raw(1)?;
                (member.assigned, member.revoking) =
                    (read_assignment(value)?, read_assignment(value)?);
            }
            Key::Offset(..) | Key::Classic => return None,
        }
        Some(())
    }

    fn restored(&mut self, id: &str) -> &mut ConsumerMember {
        self.members.entry(id.to_owned()).or_default()
    }
}

impl ConsumerMember {
    pub(super) fn erase(id: &str, records: &mut Records<'_>) {
        for key in [Key::Current(id), Key::Target(id), Key::Member(id)] {
            records.erase(key);
        }
    }

    pub(super) fn store_profile(&self, id: &str, records: &mut Records<'_>) {
        let Profile { instance, rack, client, subscription, rebalance_timeout, assignor, classic } =
            &self.profile;
        let mut value = value();
        value.nullable(instance.as_deref()).nullable(rack.as_deref());
        value.string(&client.id).string(&client.host);
        value.array(&subscription.names, |value, name| value.string(name));
        value.nullable(subscription.pattern.as_deref());
        value.i32(rebalance_timeout.as_millis() as i32).nullable(assignor.map(Assignor::name));
        // A classic member has no pattern, and so no subject.
        match (classic, &subscription.subject) {
            (None, None) => value.end(),
            (Some(ClassicProfile { session_timeout, protocols }), _) => value.end_with(|tag| {
                tag.raw(&[PRESENT]).i32(session_timeout.as_millis() as i32);
                tag.array(protocols, |tag, (name, metadata)| tag.string(name).blob(metadata).end())
                    .end()
            }),
            (None, Some(Subject { principal, host, is_open })) => {
                value.end_with_tag(SUBJECT_TAG, |tag| {
                    let host = host.map(|address| address.to_string());
                    tag.string(principal.name())
                        .nullable(host.as_deref())
                        .raw(&[u8::from(*is_open)])
                })
            }
        };
        records.put(Key::Member(id), &value);
    }

    pub(super) fn store_target(&self, id: &str, records: &mut Records<'_>) {
        let mut value = value();
        value.array(by_topic(&self.target), |value, (topic, indexes)| {
            value.raw(topic.0.as_bytes()).array(indexes, Writer::i32).end()
        });
        records.put(Key::Target(id), value.end());
    }

    pub(super) fn store_current(&self, id: &str, records: &mut Records<'_>) {
        let state = match (self.revoking.is_empty(), self.assigned.len() < self.target.len()) {
            (false, _) => UNREVOKED_PARTITIONS,
            (true, true) => UNRELEASED_PARTITIONS,
            (true, false) => STABLE,
        };
        let mut value = value();
        value.i32(self.epoch).i32(self.previous_epoch).raw(&[state]);
        for partitions in [&self.assigned, &self.revoking] {
            value.array(by_topic(partitions.keys()), |value, (topic, indexes)| {
                let epochs = indexes.iter().map(|&index| partitions[&PartitionId { topic, index }]);
                value.raw(topic.0.as_bytes()).array(indexes.iter().copied(), Writer::i32);
                value.end_with(|tag| tag.array(epochs, Writer::i32))
            });
        }
        records.put(Key::Current(id), value.end());
    }
}

fn read_profile(value: &mut Reader<'_>) -> Option<Profile> {
    let instance = value.nullable()?.map(str::to_owned);
    let rack = value.nullable()?.map(str::to_owned);
    let client = Client { id: value.string()?.into(), host: value.string()?.into() };
    let names: BTreeSet<_> = value.array(|value| value.string().map(str::to_owned))?;
    let (pattern, rebalance_timeout) = (value.nullable()?, duration(value.i32()?)?);
    let assignor = value.nullable()?.and_then(Assignor::named);
    let classic = read_classic(&mut value.clone().end()?);
    let subject = read_subject(&mut value.end_with_tag(SUBJECT_TAG)?);
    let subscription = Subscription::new(names, pattern, subject).into();
    Some(Profile { instance, rack, client, subscription, rebalance_timeout, assignor, classic })
}

fn read_classic(tag: &mut Reader<'_>) -> Option<ClassicProfile> {
    tag.raw(1).filter(|first| **first == [PRESENT])?;
    let session_timeout = duration(tag.i32()?)?;
    let protocols = tag.array(|tag| {
        let protocol = (tag.string()?.to_owned(), Bytes::copy_from_slice(tag.blob()?));
        tag.end().map(|_| protocol)
    })?;
    Some(ClassicProfile { session_timeout, protocols })
}

fn read_subject(tag: &mut Reader<'_>) -> Option<Subject> {
    Some(Subject {
        principal: Principal::user(tag.string()?),
        host: tag.nullable()?.and_then(|host| host.parse().ok()),
        is_open: tag.raw(1)? == [1],
    })
}

/// Reads a current or a target assignment. A target has no epochs.
fn read_assignment(value: &mut Reader<'_>) -> Option<PartitionEpochs> {
    let topics: Vec<_> = value.array(|value| {
        let (topic, indexes): (_, Vec<_>) = (TopicId(value.uuid()?), value.array(Reader::i32)?);
        let epochs: Vec<_> = value.end()?.array(Reader::i32).unwrap_or_default();
        let partitions = indexes.into_iter().map(move |index| PartitionId { topic, index });
        Some(partitions.zip(epochs.into_iter().chain(std::iter::repeat(0))))
    })?;
    Some(topics.into_iter().flatten().collect())
}
