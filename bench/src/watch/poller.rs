//! Polls one broker with Metadata requests for the run's topic, and for one of Stave's tagged
//! fields.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use serde::de::DeserializeOwned;
use stave_client::{Bootstrap, Connection};
use stave_protocol::BrokerId;

use crate::generator::Load;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// What one broker said.
pub(super) struct Answer<T> {
    pub(super) broker: BrokerId,
    pub(super) partitions: Vec<MetadataResponsePartition>,
    /// The tagged field, which only Stave's brokers send.
    pub(super) tagged: Option<T>,
}

pub(super) struct Poller {
    pub(super) broker: BrokerId,
    bootstrap: Bootstrap,
    address: String,
    topic: TopicName,
    connection: Option<Connection>,
}

impl Poller {
    pub(super) fn of_each_broker(load: &Load) -> Vec<Self> {
        let poller = |(&broker, address): (_, &String)| Self {
            broker,
            bootstrap: load.bootstrap(),
            address: address.clone(),
            topic: load.topic.name.clone(),
            connection: None,
        };
        load.layout.addresses.iter().map(poller).collect()
    }

    /// None if the broker does not answer. Cancel-safe.
    pub(super) async fn ask<T: DeserializeOwned>(&mut self, tag: i32) -> Option<Answer<T>> {
        let topic = MetadataRequestTopic::default().with_name(Some(self.topic.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false)
            .with_unknown_tagged_field(tag, Bytes::new());
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.bootstrap.dial(&self.address).await.ok()?,
        };
        let mut response = connection.call(&request, ANSWER_TIMEOUT).await.ok()?;
        self.connection = Some(connection);
        let tagged = response.unknown_tagged_fields.get(&tag);
        Some(Answer {
            broker: self.broker,
            tagged: tagged.and_then(|bytes| postcard::from_bytes(bytes).ok()),
            partitions: response.topics.pop().map(|topic| topic.partitions).unwrap_or_default(),
        })
    }

    /// Makes the next request open a new connection.
    pub(super) fn disconnect(&mut self) {
        self.connection = None;
    }
}
