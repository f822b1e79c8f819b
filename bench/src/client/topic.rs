//! A topic as a client writes to it. A run creates and deletes its own, and touches no other.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, ProduceRequest, ProduceResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use stave_protocol::batch::Builder;
use stave_protocol::{BrokerId, Offset};

use super::{Client, ClientError, DELETE_PATIENCE, PATIENCE, Positions, address};
use crate::Acks;
use crate::runtime::unix_time_ms;

/// How long a broker may wait for its replicas before it answers a write with an error.
const REPLICATION_TIMEOUT_MS: i32 = 5000;
/// The same for the controller and a change of topics.
const CONTROLLER_TIMEOUT_MS: i32 = 20_000;

#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) name: TopicName,
    pub(crate) partitions: usize,
    /// Whether it is read with `read_committed`. A run then writes it in transactions.
    pub(crate) is_transactional: bool,
}

impl Topic {
    /// The name is random, so a topic that has it is this run's own.
    pub(crate) fn with_fresh_name(partitions: usize) -> Self {
        let name = format!("stave-bench-{:016x}", fastrand::u64(..));
        Self { name: TopicName(name.into()), partitions, is_transactional: false }
    }

    /// The start of every partition.
    pub(crate) fn beginning(&self) -> Positions {
        (0..self.partitions).map(|partition| (partition, Offset(0))).collect()
    }

    /// The id of one of the run's transactional producers, or of a member of its group.
    pub(super) fn name_for(&self, index: usize) -> StrBytes {
        format!("{}-{index}", self.name.as_str()).into()
    }

    pub(crate) async fn create(
        &self,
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
        let topic = CreatableTopic::default()
            .with_name(self.name.clone())
            .with_num_partitions(self.partitions as i32)
            .with_replication_factor(replicas as i16)
            .with_configs(settings.into_iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
        let created = client.persist(PATIENCE, async |client| {
            let response = client.call(&request, PATIENCE).await?;
            let result = response.topics.first().ok_or_else(unanswered)?;
            ClientError::check(result.error_code, result.error_message.as_deref())
        });
        match created.await {
            // An earlier attempt got through, and its answer did not.
            Err(error) if error.is(ResponseError::TopicAlreadyExists) => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) async fn delete(&self, client: &mut Client) -> Result<(), ClientError> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![self.name.clone()])
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
        let deleted = client.persist(DELETE_PATIENCE, async |client| {
            let response = client.call(&request, PATIENCE).await?;
            let result = response.responses.first().ok_or_else(unanswered)?;
            match ClientError::check(result.error_code, result.error_message.as_deref()) {
                Err(error) if error.is(ResponseError::UnknownTopicOrPartition) => Ok(()),
                outcome => outcome,
            }
        });
        deleted.await
    }

    /// Writes `value` to every partition with acks=all, at least once.
    pub(crate) async fn mark(
        &self,
        client: &mut Client,
        value: Option<&[u8]>,
    ) -> Result<(), ClientError> {
        let mut builder = Builder::default();
        builder.push(unix_time_ms(), None, value);
        let batch = builder.finish(None);
        let mut unmarked: BTreeSet<usize> = (0..self.partitions).collect();
        let marked = client.persist(PATIENCE, async |client| {
            let layout = client.layout(self).await?;
            for (address, partitions) in
                layout.by_leader(unmarked.iter().copied(), |&index| index)?
            {
                let batches = partitions.iter().map(|&index| (index, batch.clone()));
                let request = self.produce_request(Acks::All, batches);
                let response =
                    layout.bootstrap.dial(address).await?.call(&request, PATIENCE).await?;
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

    pub(crate) fn produce_request(
        &self,
        acks: Acks,
        batches: impl IntoIterator<Item = (usize, Bytes)>,
    ) -> ProduceRequest {
        let partitions = batches.into_iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(index as i32).with_records(Some(batch))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_partition_data(partitions.collect());
        ProduceRequest::default()
            .with_acks(acks.on_wire())
            .with_timeout_ms(REPLICATION_TIMEOUT_MS)
            .with_topic_data(vec![topic])
    }
}

/// Each partition that a response names, with its error if it has one.
pub(crate) fn produce_errors(response: &ProduceResponse) -> BTreeMap<usize, Option<ResponseError>> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions
        .map(|one| (one.index as usize, ResponseError::try_from_code(one.error_code)))
        .collect()
}

/// Where a broker that refused a write says that the partition is led.
#[derive(Debug)]
pub(crate) struct Hint {
    pub(crate) partition: usize,
    pub(crate) leader: BrokerId,
    pub(crate) epoch: i32,
    pub(crate) address: String,
}

pub(crate) fn leader_hints(response: &ProduceResponse) -> Vec<Hint> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    let hints = partitions.filter_map(|one| {
        let leader = &one.current_leader;
        let node = response.node_endpoints.iter().find(|node| node.node_id == leader.leader_id)?;
        Some(Hint {
            partition: one.index as usize,
            leader: BrokerId(*node.node_id),
            epoch: leader.leader_epoch,
            address: address(&node.host, node.port),
        })
    });
    hints.collect()
}

pub(crate) fn unanswered() -> ClientError {
    ClientError::Protocol("the broker's answer leaves out part of the request".into())
}
