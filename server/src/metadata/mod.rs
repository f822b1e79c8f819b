//! The cluster's committed metadata. Each core reads an immutable [`Image`] of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stave_engine::{BrokerEpoch, BrokerId, PartitionState, TopicId};
use uuid::Uuid;

/// The metadata at one version. Topics that did not change share their `Arc` with the last image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Image {
    /// Rises by one with each committed change.
    pub(crate) version: u64,
    pub(crate) cluster_id: Uuid,
    pub(crate) brokers: BTreeMap<BrokerId, Broker>,
    pub(crate) topics: BTreeMap<TopicId, Arc<Topic>>,
    pub(crate) topic_ids: BTreeMap<Arc<str>, TopicId>,
    /// A broker removes a log only when its topic is named here, never because it is missing above.
    pub(crate) deleted_topics: Arc<BTreeSet<TopicId>>,
}

/// A registered broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Broker {
    pub(crate) epoch: BrokerEpoch,
    pub(crate) status: BrokerStatus,
    /// Where clients reach it, by listener name.
    pub(crate) listeners: BTreeMap<String, Address>,
    /// Where other brokers reach it.
    pub(crate) internal: Address,
    pub(crate) shards: u16,
    pub(crate) rack: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BrokerStatus {
    /// Without a session. Clients are not told of it.
    Fenced,
    /// May lead and join an ISR.
    Active,
    /// Still serves clients, but takes on nothing.
    ShuttingDown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    /// The settings that were given for this topic, by Kafka's names.
    pub(crate) settings: BTreeMap<String, String>,
    /// Fixed in the metadata, so that leaders and the controller cannot disagree on it.
    pub(crate) min_insync_replicas: usize,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) state: PartitionState,
}
