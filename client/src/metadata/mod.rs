//! Requests that any broker can answer, above all Metadata: which brokers are up, and which of them
//! leads each partition.

mod contact;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use contact::discover;
pub(crate) use contact::{Unreachable, contact};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    InitProducerIdRequest, MetadataRequest, MetadataResponse, TopicName,
};
use serde::de::DeserializeOwned;
use stave_protocol::BrokerId;

use crate::bootstrap::Bootstrap;
use crate::connection::{Api, Connection};
use crate::error::ClientError;
use crate::timeouts::{BACKOFF, CALL_TIMEOUT};
use crate::topic::Topic;

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// The leader of each partition of a topic.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Has the address of every broker that is up.
    pub bootstrap: Bootstrap,
    /// The `host:port` of each of those brokers.
    pub addresses: BTreeMap<BrokerId, String>,
    /// By partition. A leader is named only if its address is known.
    pub leaders: Vec<Option<BrokerId>>,
}

impl Layout {
    /// Sorts `items` by the address of their partition's leader.
    pub fn by_leader<T>(
        &self,
        items: impl Iterator<Item = T>,
        partition_of: impl Fn(&T) -> usize,
    ) -> Result<BTreeMap<&str, Vec<T>>, ClientError> {
        let mut groups = BTreeMap::<&str, Vec<T>>::new();
        for item in items {
            let leader =
                self.leaders[partition_of(&item)].ok_or(ResponseError::LeaderNotAvailable)?;
            groups.entry(&self.addresses[&leader]).or_default().push(item);
        }
        Ok(groups)
    }
}

/// Asks any one broker, and moves on to the next when that fails.
pub struct Client {
    /// The first address is the one in use.
    bootstrap: Bootstrap,
    connection: Option<Connection>,
}

impl Client {
    /// Connects with the first call.
    pub fn new(bootstrap: Bootstrap) -> Self {
        Self { bootstrap, connection: None }
    }

    /// Has every address that this client has learnt.
    pub fn bootstrap(&self) -> &Bootstrap {
        &self.bootstrap
    }

    /// Adds addresses to try when the known ones fail.
    pub(crate) fn learn(&mut self, addresses: impl IntoIterator<Item = String>) {
        let known = self.bootstrap.addresses();
        let new = addresses.into_iter().filter(|address| !known.contains(address));
        self.bootstrap = self.bootstrap.at(known.iter().cloned().chain(new));
    }

    /// The brokers that are up, according to one broker's metadata.
    pub async fn brokers(&mut self) -> Result<BTreeMap<BrokerId, String>, ClientError> {
        Ok(addresses(&self.metadata(None).await?))
    }

    /// Looks up the leaders of `topic`.
    pub async fn layout(&mut self, topic: &Topic) -> Result<Layout, ClientError> {
        let metadata = self.metadata(Some(topic.name.clone())).await?;
        let addresses = addresses(&metadata);
        self.learn(addresses.values().cloned());
        let found = metadata.topics.first().ok_or(ResponseError::UnknownTopicOrPartition)?;
        ClientError::check(found.error_code, None)?;
        let mut leaders = vec![None; topic.partitions.max(found.partitions.len())];
        for partition in &found.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader =
                    Some(BrokerId(*partition.leader_id)).filter(|id| addresses.contains_key(id));
            }
        }
        Ok(Layout { bootstrap: self.bootstrap.at(addresses.values().cloned()), addresses, leaders })
    }

    /// A new producer id and its epoch. It is asked for again until `retry_timeout` has passed.
    pub async fn producer_id(
        &mut self,
        retry_timeout: Duration,
    ) -> Result<(i64, i16), ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let started = Instant::now();
        self.persist(retry_timeout, async |client| {
            // One broker that hangs leaves time to ask another.
            let time_left = retry_timeout.saturating_sub(started.elapsed()).max(BACKOFF);
            let response =
                client.call(&request, CALL_TIMEOUT.min(retry_timeout / 2).min(time_left)).await?;
            ClientError::check(response.error_code, None)?;
            Ok((*response.producer_id, response.producer_epoch))
        })
        .await
    }

    /// Repeats `attempt`, on one broker after another, while its error is retriable.
    pub async fn persist<T>(
        &mut self,
        retry_timeout: Duration,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match attempt(self).await {
                Err(error) if error.is_retriable() && started.elapsed() < retry_timeout => {
                    self.back_off().await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Pauses and turns to another broker, since this one may be cut off and out of date.
    pub(crate) async fn back_off(&mut self) {
        self.move_on();
        tokio::time::sleep(BACKOFF).await;
    }

    /// Makes the next call go to another broker.
    pub(crate) fn move_on(&mut self) {
        if self.connection.take().is_some() {
            self.bootstrap.rotate();
        }
    }

    async fn metadata(
        &mut self,
        topic: Option<TopicName>,
    ) -> Result<MetadataResponse, ClientError> {
        let topic = topic.map(|name| MetadataRequestTopic::default().with_name(Some(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        self.call(&request, METADATA_TIMEOUT).await
    }

    /// Sends one of Stave's [tagged fields](stave_protocol::tags), and gives the answer under that tag.
    /// There is none from another kind of broker, or for a user who lacks the right.
    pub async fn inspect<T: DeserializeOwned>(
        &mut self,
        tag: i32,
        field: Bytes,
        timeout: Duration,
    ) -> Result<Option<T>, ClientError> {
        let request = MetadataRequest::default()
            .with_topics(Some(Vec::new()))
            .with_unknown_tagged_field(tag, field);
        let response = self.call(&request, timeout).await?;
        Ok(response
            .unknown_tagged_fields
            .get(&tag)
            .and_then(|bytes| postcard::from_bytes(bytes).ok()))
    }

    /// Sends one request. Cancel-safe: the connection is kept only once the broker has answered.
    pub async fn call<R: Api>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ClientError> {
        let outcome = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.bootstrap.dial(&self.bootstrap.addresses()[0]).await?,
            };
            let response = connection.call(request, timeout).await?;
            self.connection = Some(connection);
            Ok(response)
        }
        .await;
        if outcome.is_err() {
            self.bootstrap.rotate();
        }
        outcome
    }
}

/// The `host:port` of each broker that `metadata` lists.
pub fn addresses(metadata: &MetadataResponse) -> BTreeMap<BrokerId, String> {
    let brokers = metadata.brokers.iter();
    brokers.map(|broker| (BrokerId(*broker.node_id), address(&broker.host, broker.port))).collect()
}

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
