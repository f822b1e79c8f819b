//! Removes unauthorized topics from a request about a group's offsets.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::TopicName;

use crate::coordinator::groups::PartitionResults;
use crate::kafka::call::Call;
use crate::security::acl::ResourceType;

/// Merges each topic's authorization with the coordinator's results for the authorized topics.
pub(in crate::kafka) struct TopicFilter {
    /// The authorization of the group, and of any transactional id.
    admitted: Result<(), Code>,
    topics: Vec<Result<(), Code>>,
    results: Result<std::vec::IntoIter<Result<(), Code>>, Code>,
}

impl TopicFilter {
    pub(in crate::kafka) fn new<'a>(
        call: &Call,
        admitted: Result<(), Code>,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Self {
        let topics =
            topics.map(|name| admitted.and_then(|()| call.check(ResourceType::Topic, name)));
        Self { admitted, topics: topics.collect(), results: Ok(Default::default()) }
    }

    pub(in crate::kafka) fn allowed<'a, T>(&self, topics: &'a [T]) -> impl Iterator<Item = &'a T> {
        topics.iter().zip(&self.topics).filter_map(|(topic, check)| check.is_ok().then_some(topic))
    }

    /// Runs `ask`, unless the whole request is denied. Returns any error for the whole request.
    pub(in crate::kafka) async fn decide(
        &mut self,
        ask: impl Future<Output = PartitionResults>,
    ) -> Result<(), Code> {
        self.admitted?;
        self.results = ask.await.map(Vec::into_iter);
        self.results.as_ref().map(drop).map_err(|&code| code)
    }

    /// The next partition's result. `topic` is the index of its topic in the request.
    pub(in crate::kafka) fn next_result(&mut self, topic: usize) -> Result<(), Code> {
        self.topics[topic]?;
        let results = self.results.as_mut().map_err(|code| *code)?;
        results.next().expect("the coordinator answers for each partition")
    }
}
