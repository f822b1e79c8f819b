//! A run's own topics. The benchmark creates and deletes these, and touches no other.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use stave_client::producer::{Acks, produce_errors};
use stave_client::runtime::unix_time_ms;
use stave_client::timeouts::{CLEANUP_TIMEOUT, RETRY_TIMEOUT};
use stave_client::{Client, ClientError, Topic, unanswered};
use stave_protocol::batch::Builder;

/// How long a broker may wait for the controller to create or delete a topic.
const CONTROLLER_TIMEOUT_MS: i32 = 20_000;

/// The name is random, so a topic that has it is this run's own.
pub(super) fn with_fresh_name(partitions: usize) -> Topic {
    let name = format!("stave-bench-{:016x}", fastrand::u64(..));
    Topic { name: TopicName(name.into()), partitions, is_transactional: false }
}

pub(super) async fn create(
    topic: &Topic,
    client: &mut Client,
    replicas: usize,
    settings: &BTreeMap<String, String>,
) -> Result<(), ClientError> {
    let mut settings = settings.clone();
    let min_insync_replicas = if replicas >= 3 { "2" } else { "1" };
    settings.entry("min.insync.replicas".into()).or_insert(min_insync_replicas.into());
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
        let result = response.topics.first().ok_or_else(unanswered)?;
        ClientError::check(result.error_code, result.error_message.as_deref())
    });
    match created.await {
        // An earlier attempt got through, and its answer did not.
        Err(error) if error.is(ResponseError::TopicAlreadyExists) => Ok(()),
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
