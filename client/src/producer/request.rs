//! Produce requests, and what their responses say about each partition.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use serde::{Deserialize, Serialize};
use stave_protocol::BrokerId;

use crate::metadata::address;
use crate::topic::Topic;

/// How long a broker may wait for its replicas before it answers a write with an error.
const REPLICATION_TIMEOUT_MS: i32 = 5000;

/// Kafka's `acks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acks {
    /// The broker never answers.
    #[serde(rename = "0")]
    None,
    /// The leader has the record.
    #[serde(rename = "1")]
    Leader,
    /// Every in-sync replica has it.
    #[serde(rename = "all")]
    All,
}

impl Acks {
    fn on_wire(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Leader => 1,
            Self::All => -1,
        }
    }
}

impl FromStr for Acks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "0" => Ok(Self::None),
            "1" => Ok(Self::Leader),
            "all" | "-1" => Ok(Self::All),
            _ => Err("expected 0, 1 or all"),
        }
    }
}

impl fmt::Display for Acks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "0",
            Self::Leader => "1",
            Self::All => "all",
        })
    }
}

impl Topic {
    /// A request with one batch for each of some partitions.
    pub fn produce_request(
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
pub fn produce_errors(response: &ProduceResponse) -> BTreeMap<usize, Option<ResponseError>> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions
        .map(|one| (one.index as usize, ResponseError::try_from_code(one.error_code)))
        .collect()
}

/// The current leader that a broker names when it refuses a write (KIP-951).
#[derive(Debug)]
pub struct LeaderHint {
    /// The partition.
    pub partition: usize,
    /// Its leader.
    pub leader: BrokerId,
    /// The leader epoch.
    pub epoch: i32,
    /// The leader's `host:port`.
    pub address: String,
}

pub(crate) fn leader_hints(response: &ProduceResponse) -> Vec<LeaderHint> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    let hints = partitions.filter_map(|one| {
        let leader = &one.current_leader;
        let node = response.node_endpoints.iter().find(|node| node.node_id == leader.leader_id)?;
        Some(LeaderHint {
            partition: one.index as usize,
            leader: BrokerId(*node.node_id),
            epoch: leader.leader_epoch,
            address: address(&node.host, node.port),
        })
    });
    hints.collect()
}
