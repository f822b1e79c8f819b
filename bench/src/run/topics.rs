//! A run's own topics. The benchmark creates and deletes these, and touches no other.

use std::collections::BTreeSet;
use std::fmt::Display;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicConfigs;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use stave_client::producer::{Acks, produce_errors};
use stave_client::runtime::unix_time_ms;
use stave_client::timeouts::{CLEANUP_TIMEOUT, RETRY_TIMEOUT};
use stave_client::{
    Client, ClientError, CommitQuorum, CommitRule, Context, Error, Topic, unanswered,
};
use stave_protocol::batch::Builder;

use crate::workload::{Tuning, Workload};

/// How long a broker may wait for the controller to create or delete a topic.
const CONTROLLER_TIMEOUT_MS: i32 = 20_000;

/// The name is random, so a topic that has it is this run's own.
pub(super) fn with_fresh_name(partitions: usize) -> Topic {
    let name = format!("stave-bench-{:016x}", fastrand::u64(..));
    Topic { name: TopicName(name.into()), partitions, is_transactional: false }
}

/// The commit quorum of a new topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TopicQuorum {
    /// None if the brokers have no such setting, or if it was neither sent nor listed.
    pub(super) quorum: Option<CommitQuorum>,
    /// Whether the cluster listed the topic's settings.
    is_confirmed: bool,
}

impl TopicQuorum {
    /// What the cluster `listed`, or what `workload` sent if the cluster listed no settings.
    fn new(workload: &Workload, listed: &[CreatableTopicConfigs]) -> Self {
        if !listed.is_empty() {
            return Self { quorum: commit_quorum(listed), is_confirmed: true };
        }
        let configured = workload.tuning.topic_config.get(CommitQuorum::SETTING);
        let quorum = workload.commit_quorum.or_else(|| configured?.parse().ok());
        Self { quorum, is_confirmed: false }
    }

    pub(super) fn warning(self) -> Option<String> {
        let quorum = self.quorum.filter(|_| !self.is_confirmed)?;
        Some(format!(
            "commit.quorum={quorum} could not be confirmed: the cluster did not list the new \
             topic's settings"
        ))
    }
}

/// Creates the topic that `workload` writes to.
pub(super) async fn create_for(
    workload: &Workload,
    topic: &Topic,
    client: &mut Client,
    replicas: usize,
) -> Result<TopicQuorum, Error> {
    let created = create(topic, client, replicas, &workload.tuning, workload.commit_quorum).await;
    let created = created.map(|listed| TopicQuorum::new(workload, &listed));
    let Some(asked) = workload.commit_quorum else {
        return created.context("cannot create a topic");
    };
    let attempt = format!("cannot create a topic with commit.quorum={asked}");
    let refused = |cause: &dyn Display| {
        let fix = "leave out --commit-quorum, or use a cluster whose brokers all support it";
        Err(Error::with_fix(format!("{attempt}: {cause}"), fix))
    };
    match created {
        // A broker may accept a setting that it does not know, and leave it out of its answer.
        Ok(found) if found.quorum != Some(asked) => refused(&"the cluster ignores that setting"),
        Err(error) if error.to_string().contains(CommitQuorum::SETTING) => refused(&error),
        created => created.context(&attempt),
    }
}

fn commit_quorum(listed: &[CreatableTopicConfigs]) -> Option<CommitQuorum> {
    listed.iter().find(|one| *one.name == *CommitQuorum::SETTING)?.value.as_ref()?.parse().ok()
}

/// Returns the new topic's settings, or none if the cluster does not list them.
pub(super) async fn create(
    topic: &Topic,
    client: &mut Client,
    replicas: usize,
    tuning: &Tuning,
    quorum: Option<CommitQuorum>,
) -> Result<Vec<CreatableTopicConfigs>, ClientError> {
    let mut settings = tuning.topic_config.clone();
    let least = tuning.min_insync_replicas(replicas).to_string();
    settings.entry(CommitRule::MIN_INSYNC_REPLICAS.into()).or_insert(least);
    settings.extend(quorum.map(|quorum| (CommitQuorum::SETTING.into(), quorum.to_string())));
    let config = |(name, value): (String, String)| {
        CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
    };
    let new = CreatableTopic::default()
        .with_name(topic.name.clone())
        .with_num_partitions(topic.partitions as i32)
        .with_replication_factor(replicas as i16)
        .with_configs(settings.into_iter().map(config).collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![new])
        .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
    let created = client.persist(RETRY_TIMEOUT, async |client| {
        let response = client.call(&request, RETRY_TIMEOUT).await?;
        let result = response.topics.into_iter().next().ok_or_else(unanswered)?;
        ClientError::check(result.error_code, result.error_message.as_deref())?;
        Ok(result.configs.unwrap_or_default())
    });
    match created.await {
        // An earlier attempt got through, and its answer did not.
        Err(error) if error.is(ResponseError::TopicAlreadyExists) => Ok(Vec::new()),
        outcome => outcome,
    }
}

pub(super) async fn delete(topic: &Topic, client: &mut Client) -> Result<(), ClientError> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic.name.clone()])
        .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
    let deleted = client.persist(CLEANUP_TIMEOUT, async |client| {
        let response = client.call(&request, RETRY_TIMEOUT).await?;
        let result = response.responses.first().ok_or_else(unanswered)?;
        match ClientError::check(result.error_code, result.error_message.as_deref()) {
            Err(error) if error.is(ResponseError::UnknownTopicOrPartition) => Ok(()),
            outcome => outcome,
        }
    });
    deleted.await
}

/// Writes `value` to every partition with acks=all, at least once.
pub(super) async fn write_to_all(
    topic: &Topic,
    client: &mut Client,
    value: Option<&[u8]>,
) -> Result<(), ClientError> {
    let mut builder = Builder::default();
    builder.push(unix_time_ms(), None, value);
    let batch = builder.finish(None);
    let mut unmarked: BTreeSet<usize> = (0..topic.partitions).collect();
    let marked = client.persist(RETRY_TIMEOUT, async |client| {
        let layout = client.layout(topic).await?;
        for (address, partitions) in layout.by_leader(unmarked.iter().copied(), |&index| index)? {
            let batches = partitions.iter().map(|&index| (index, batch.clone()));
            let request = topic.produce_request(Acks::All, batches);
            let response =
                layout.bootstrap.dial(address).await?.call(&request, RETRY_TIMEOUT).await?;
            let errors = produce_errors(&response);
            unmarked.retain(|index| errors.get(index) != Some(&None));
            if let Some(error) = errors.into_values().flatten().next() {
                return Err(error.into());
            }
        }
        if unmarked.is_empty() { Ok(()) } else { Err(unanswered()) }
    });
    marked.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_quorum_that_the_cluster_does_not_list_is_assumed_with_a_warning() {
        let found = |workload: &Workload, listed: &[CreatableTopicConfigs]| {
            let topic = TopicQuorum::new(workload, listed);
            (topic.quorum, topic.warning().is_some())
        };
        let (mut plain, majority) = (Workload::example("100", 1), Some(CommitQuorum::Majority));
        assert_eq!(found(&plain, &[]), (None, false));
        assert_eq!(
            found(&Workload { commit_quorum: majority, ..plain.clone() }, &[]),
            (majority, true)
        );

        plain.tuning.topic_config.insert(CommitQuorum::SETTING.into(), "majority".into());
        assert_eq!(found(&plain, &[]), (majority, true));
        let listed = CreatableTopicConfigs::default()
            .with_name(CommitQuorum::SETTING.into())
            .with_value(Some("isr".into()));
        assert_eq!(found(&plain, &[listed]), (Some(CommitQuorum::Isr), false));
    }
}
