//! From the partitions that a request names to the shards, or the other brokers, that lead them.

use std::rc::Rc;

use futures::future::try_join_all;
use kafka_protocol::ResponseError as Code;
use stave_engine::Isolation;
use stave_protocol::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use uuid::Uuid;

use crate::metadata::{Broker, BrokerStatus, Image, Topic};
use crate::net::Address;
use crate::shard::{Shard, Stopped};

/// The first version of Produce, and of Fetch, that names topics by id.
pub(super) const TOPIC_IDS_SINCE: i16 = 13;

pub(super) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Code> {
    let topic = image.topic_ids.get(name).and_then(|id| image.topics.get(id));
    topic.map(AsRef::as_ref).ok_or(Code::UnknownTopicOrPartition)
}

pub(super) fn topic_with_id(image: &Image, id: Uuid) -> Result<&Topic, Code> {
    image.topics.get(&TopicId(id)).map(AsRef::as_ref).ok_or(Code::UnknownTopicId)
}

pub(super) fn data_topic<'a>(
    image: &'a Image,
    version: i16,
    name: &str,
    id: Uuid,
) -> Result<&'a Topic, Code> {
    if version >= TOPIC_IDS_SINCE { topic_with_id(image, id) } else { topic_named(image, name) }
}

/// Checks only that the partition exists. The shard that owns it checks the leadership.
pub(super) fn partition(topic: Result<&Topic, Code>, index: i32) -> Result<PartitionId, Code> {
    let topic = topic?;
    let exists = usize::try_from(index).is_ok_and(|index| index < topic.partitions.len());
    exists.then_some(PartitionId { topic: topic.id, index }).ok_or(Code::UnknownTopicOrPartition)
}

/// A request's leader epoch, where -1 means that the client knows none.
pub(super) fn epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

/// A request's isolation level. An unknown level is treated as read_committed.
pub(super) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

/// A broker that clients may be told of.
pub(super) fn live_broker(image: &Image, id: BrokerId) -> Option<&Broker> {
    image.brokers.get(&id).filter(|broker| broker.status != BrokerStatus::Fenced)
}

/// A live broker, as the clients of one listener reach it.
#[derive(Clone, Copy)]
pub(super) struct Endpoint<'a> {
    pub(super) id: BrokerId,
    pub(super) address: &'a Address,
    pub(super) rack: Option<&'a str>,
}

pub(super) fn endpoint<'a>(image: &'a Image, id: BrokerId, listener: &str) -> Option<Endpoint<'a>> {
    let broker = live_broker(image, id)?;
    Some(Endpoint { id, address: broker.listeners.get(listener)?, rack: broker.rack.as_deref() })
}

/// The current leader, for a client whose error says that it has the wrong one (KIP-951).
pub(super) fn leader_hint<'a>(
    image: &'a Image,
    listener: &str,
    partition: PartitionId,
    code: Code,
) -> Option<(Endpoint<'a>, LeaderEpoch)> {
    if !matches!(code, Code::NotLeaderOrFollower | Code::FencedLeaderEpoch) {
        return None;
    }
    let state = &image.partition(partition)?.1.state;
    Some((endpoint(image, state.leader?, listener)?, state.leader_epoch))
}

/// Puts each question to the shard that owns its partition, with one message for each shard. The
/// answers have the order of the questions, and one that is already an error stays as it is.
pub(super) async fn ask_owners<Q: Send + 'static, A: Send + 'static>(
    shard: &Rc<Shard>,
    questions: Vec<Result<(PartitionId, Q), Code>>,
    ask: impl AsyncFn(&Shard, PartitionId, Q) -> Result<A, Code> + Copy + Send + 'static,
) -> Result<Vec<Result<A, Code>>, Stopped> {
    let (mut answers, mut open) = (Vec::with_capacity(questions.len()), Vec::new());
    for (slot, question) in questions.into_iter().enumerate() {
        match question {
            Ok((partition, question)) => open.push((slot, partition, question)),
            Err(code) => answers.push((slot, Err(code))),
        }
    }
    let owners = shard.by_owner(open, |(_, partition, _)| *partition);
    let asked = owners.into_iter().map(|(owner, questions)| {
        shard.run_on(owner, move |shard| async move {
            let mut answers = Vec::with_capacity(questions.len());
            for (slot, partition, question) in questions {
                answers.push((slot, ask(&shard, partition, question).await));
            }
            answers
        })
    });
    answers.extend(try_join_all(asked).await?.into_iter().flatten());
    answers.sort_unstable_by_key(|(slot, _)| *slot);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}
