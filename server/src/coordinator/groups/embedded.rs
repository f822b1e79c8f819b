//! What classic consumers embed in JoinGroup and SyncGroup: Kafka's ConsumerProtocolSubscription
//! and ConsumerProtocolAssignment.
//!
//! Any client may have written these bytes, and the protocol crate's decoder allocates whatever a
//! count claims. A later version only adds fields at the end, which are ignored.

use bytes::Bytes;

use super::codec::{Reader, Writer};

const OWNED_SINCE: i16 = 1;
const GENERATION_SINCE: i16 = 2;
const RACK_SINCE: i16 = 3;
const NEWEST_VERSION: i16 = 3;

/// Partition indexes, by topic name.
pub(super) type NamedPartitions<'a> = Vec<(&'a str, Vec<i32>)>;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ClassicSubscription<'a> {
    pub(super) version: i16,
    pub(super) topics: Vec<&'a str>,
    pub(super) has_user_data: bool,
    /// What a cooperative member goes on consuming while it joins. An eager member has revoked all.
    pub(super) owned: NamedPartitions<'a>,
    /// The generation in which the member was assigned `owned`, if it says.
    pub(super) generation: Option<i32>,
    pub(super) rack: Option<&'a str>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ClassicAssignment<'a> {
    pub(super) partitions: NamedPartitions<'a>,
    pub(super) has_user_data: bool,
}

impl<'a> ClassicSubscription<'a> {
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (version, mut rest) = Reader::new(bytes, false).filter(|(version, _)| *version >= 0)?;
        let (topics, has_user_data) = (rest.array(Reader::string)?, read_user_data(&mut rest)?);
        let mut subscription = Self { version, topics, has_user_data, ..Self::default() };
        // Some clients send their assignor's version here, with only the fields of version 0.
        if version >= OWNED_SINCE && !rest.is_empty() {
            subscription.owned = read_partitions(&mut rest)?;
            if version >= GENERATION_SINCE {
                subscription.generation = Some(rest.i32()?).filter(|&generation| generation >= 0);
            }
            if version >= RACK_SINCE {
                subscription.rack = rest.nullable()?;
            }
        }
        Some(subscription)
    }
}

impl<'a> ClassicAssignment<'a> {
    /// A member that has not been assigned anything yet has no bytes at all.
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (_, mut rest) = Reader::new(bytes, false).filter(|(version, _)| *version >= 0)?;
        let partitions = read_partitions(&mut rest)?;
        Some(Self { partitions, has_user_data: read_user_data(&mut rest)? })
    }

    /// An assignment with no user data, for a member whose subscription has `version`.
    pub(super) fn encode(version: i16, partitions: NamedPartitions<'_>) -> Bytes {
        let mut value = Writer::new(version.min(NEWEST_VERSION), false);
        value.array(partitions, |value, (topic, indexes)| {
            value.string(topic).array(indexes, Writer::i32)
        });
        value.i32(-1);
        value.bytes.into()
    }
}

fn read_partitions<'a>(rest: &mut Reader<'a>) -> Option<NamedPartitions<'a>> {
    rest.array(|rest| Some((rest.string()?, rest.array(Reader::i32)?)))
}

/// Skips an assignor's own data, and returns whether there was any.
fn read_user_data(rest: &mut Reader<'_>) -> Option<bool> {
    let length = usize::try_from(rest.i32()?).unwrap_or(0);
    rest.raw(length).map(|data| !data.is_empty())
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing {
    use stave_engine::fuzzing::Target;

    use super::{ClassicAssignment, ClassicSubscription};

    /// A classic consumer's subscription or assignment.
    pub const SUBSCRIPTIONS: Target = Target { name: "subscriptions", run, seeds };

    fn run(input: &[u8]) -> bool {
        let owned = ClassicSubscription::decode(input).map(|subscription| subscription.owned);
        let assigned = ClassicAssignment::decode(input).map(|assignment| assignment.partitions);
        let mut is_accepted = false;
        for partitions in owned.into_iter().chain(assigned) {
            let encoded = ClassicAssignment::encode(0, partitions.clone());
            let expected = ClassicAssignment { partitions, has_user_data: false };
            assert_eq!(ClassicAssignment::decode(&encoded), Some(expected));
            is_accepted = true;
        }
        is_accepted
    }

    fn seeds() -> Vec<Vec<u8>> {
        let subscription = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x01u\
                             \0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02\0\0\0\x07\0\x01r";
        vec![subscription.into(), ClassicAssignment::encode(3, vec![("t", vec![0, 2])]).into()]
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ConsumerProtocolSubscription;
    use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition;
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::coordinator::groups::text;

    #[test]
    fn every_version_of_a_subscription_is_read() {
        let owned = TopicPartition::default().with_topic(text("t").into()).with_partitions(vec![2]);
        let sent = ConsumerProtocolSubscription::default()
            .with_topics(vec![text("t")])
            .with_user_data(Some("data".into()))
            .with_owned_partitions(vec![owned])
            .with_generation_id(7)
            .with_rack_id(Some(text("r")));
        for (version, fields) in [(0_i16, 0), (1, 0), (1, 1), (2, 2), (3, 3), (9, 3)] {
            let mut bytes = version.to_be_bytes().to_vec();
            sent.encode(&mut bytes, fields).unwrap();
            let expected = ClassicSubscription {
                version,
                topics: vec!["t"],
                has_user_data: true,
                owned: Vec::from_iter((fields >= 1).then(|| ("t", vec![2]))),
                generation: (fields >= 2).then_some(7),
                rack: (fields >= 3).then_some("r"),
            };
            assert_eq!(ClassicSubscription::decode(&bytes), Some(expected));
            assert_eq!(ClassicSubscription::decode(&bytes[..bytes.len() - 1]), None);
        }
    }

    #[test]
    fn the_target_takes_its_seeds_and_survives_damage() {
        fuzzing::SUBSCRIPTIONS.rehearse(1000);
    }
}
