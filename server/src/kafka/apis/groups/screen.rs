//! Keeps the topics that a client may not use out of its request about a group's offsets.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::TopicName;

use crate::coordinator::groups::Verdicts;
use crate::kafka::call::Call;
use crate::security::acl::ResourceType;

/// Joins the ACLs' verdict on each topic to the coordinator's on the partitions that it was given.
pub(in crate::kafka) struct Screened {
    /// The verdict on the group, and on any transactional id.
    admitted: Result<(), Code>,
    topics: Vec<Result<(), Code>>,
    verdicts: Result<std::vec::IntoIter<Result<(), Code>>, Code>,
}

impl Screened {
    pub(in crate::kafka) fn new<'a>(
        call: &Call,
        admitted: Result<(), Code>,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Self {
        let topics =
            topics.map(|name| admitted.and_then(|()| call.check(ResourceType::Topic, name)));
        Self { admitted, topics: topics.collect(), verdicts: Ok(Default::default()) }
    }

    /// Those of the request's topics that the coordinator is to hear of.
    pub(in crate::kafka) fn allowed<'a, T>(&self, topics: &'a [T]) -> impl Iterator<Item = &'a T> {
        topics.iter().zip(&self.topics).filter_map(|(topic, check)| check.is_ok().then_some(topic))
    }

    /// Runs `ask`, unless the whole request is refused. Gives the error that is for all of it.
    pub(in crate::kafka) async fn decide(
        &mut self,
        ask: impl Future<Output = Verdicts>,
    ) -> Result<(), Code> {
        self.admitted?;
        self.verdicts = ask.await.map(Vec::into_iter);
        self.verdicts.as_ref().map(drop).map_err(|&code| code)
    }

    /// For each partition in turn, given the place of its topic in the request.
    pub(in crate::kafka) fn next_verdict(&mut self, topic: usize) -> Result<(), Code> {
        self.topics[topic]?;
        let verdicts = self.verdicts.as_mut().map_err(|code| *code)?;
        verdicts.next().expect("the coordinator answers for each partition")
    }
}
