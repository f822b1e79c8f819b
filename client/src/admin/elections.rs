//! Elections that an operator asks for: of preferred leaders, and unclean ones.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use serde::Serialize;
use stave_protocol::BrokerId;

use super::{
    Admin, CHANGE_TIMEOUT_MS, Partition, PartitionDetail, Topic, by_topic, failed, is_transient,
};
use crate::error::{ClientError, Error, unanswered};

/// The outcome of one partition's election.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Election {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Its leader before.
    pub previous_leader: Option<BrokerId>,
    /// Why the election failed, if it did.
    pub error: Option<String>,
}

/// A partition with no leader, and how far the logs of its replicas reach.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The topic.
    pub topic: String,
    /// The partition.
    #[serde(flatten)]
    pub detail: PartitionDetail,
    /// The replica that would lead. None if none is up, or the controller does not know yet.
    pub winner: Option<BrokerId>,
}

impl Partition {
    pub(super) fn has_unpreferred_leader(&self) -> bool {
        self.leader.is_some() && self.leader.as_ref() != self.replicas.first()
    }
}

impl Admin {
    /// Gives each partition that `topics` list back to its first replica, if another leads it.
    pub fn elect_preferred(&mut self, topics: &[Topic]) -> Result<Vec<Election>, Error> {
        self.elect(&having(topics, Partition::has_unpreferred_leader), false)
    }

    /// The partitions that [`Self::elect_unclean`] would hold an election for.
    pub fn unclean_candidates(&self, topics: &[Topic]) -> Vec<Candidate> {
        let topics = having(topics, |partition| partition.leader.is_none());
        let logs = self.logs(&topics);
        let candidates = topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| Candidate {
                topic: topic.name.clone(),
                detail: logs.detail(&topic.name, partition.clone()),
                winner: logs
                    .offline
                    .get(&(topic.name.clone(), partition.partition))
                    .and_then(|offline| offline.winner),
            })
        });
        candidates.collect()
    }

    /// Lets the longest replica that is up lead each listed partition that has no leader. Acknowledged
    /// records that it lacks are lost for good.
    pub fn elect_unclean(&mut self, topics: &[Topic]) -> Result<Vec<Election>, Error> {
        self.elect(&having(topics, |partition| partition.leader.is_none()), true)
    }

    fn elect(&mut self, topics: &[Topic], is_unclean: bool) -> Result<Vec<Election>, Error> {
        let partitions = || {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|one| (topic.name.clone(), one)))
        };
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let named = by_topic(partitions().map(|(topic, one)| (topic, one.partition))).map(
            |(name, numbers)| TopicPartitions::default().with_topic(name).with_partitions(numbers),
        );
        let request = ElectLeadersRequest::default()
            .with_election_type(is_unclean.into())
            .with_topic_partitions(Some(named.collect()))
            .with_timeout_ms(CHANGE_TIMEOUT_MS);
        let outcomes = self.ask(&request, |response| {
            ClientError::check(response.error_code, None)?;
            let mut outcomes = BTreeMap::new();
            for topic in response.replica_election_results {
                for one in topic.partition_result {
                    let outcome =
                        match ClientError::check(one.error_code, one.error_message.as_deref()) {
                            Err(error) if is_transient(&error) => return Err(error),
                            Err(error) if error.is(Code::ElectionNotNeeded) => Ok(()),
                            outcome => outcome,
                        };
                    outcomes.insert((topic.topic.to_string(), one.partition_id), outcome);
                }
            }
            Ok(outcomes)
        });
        let mut outcomes = outcomes.map_err(|error| failed("cannot elect leaders", &error))?;
        let elections = partitions().map(|(topic, one)| {
            let outcome = outcomes.remove(&(topic.clone(), one.partition));
            let error = outcome.unwrap_or_else(|| Err(unanswered())).err().map(explain);
            Election { topic, partition: one.partition, previous_leader: one.leader, error }
        });
        Ok(elections.collect())
    }
}

/// `topics` with only the partitions that are `wanted`, and without those that then have none.
fn having(topics: &[Topic], wanted: fn(&Partition) -> bool) -> Vec<Topic> {
    let mut topics = topics.to_vec();
    topics.iter_mut().for_each(|topic| topic.partitions.retain(wanted));
    topics.retain(|topic| !topic.partitions.is_empty());
    topics
}

fn explain(error: ClientError) -> String {
    if error.is(Code::PreferredLeaderNotAvailable) {
        "its first replica is down or out of sync".into()
    } else if error.is(Code::EligibleLeadersNotAvailable) {
        "none of its replicas is up".into()
    } else {
        error.to_string()
    }
}
