//! A Kafka client with no more in it than the benchmark and the operator's commands need.

mod bootstrap;
mod connection;
mod contact;
mod coordinator;
mod cursor;
mod fetcher;
mod group;
mod reader;
mod security;
mod topic;
mod transaction;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

pub use bootstrap::Bootstrap;
pub(crate) use connection::{Api, Connection, throttle, versions_request};
pub(crate) use contact::{Unreachable, contact};
pub(crate) use coordinator::{Coordinator, first_error};
pub(crate) use cursor::read_answer;
pub(crate) use fetcher::Fetcher;
pub(crate) use group::{Member, Positions, dissolve, form};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    InitProducerIdRequest, MetadataRequest, MetadataResponse, TopicName,
};
pub(crate) use reader::read_until_closed;
use stave_protocol::BrokerId;
pub(crate) use topic::{Hint, Topic, leader_hints, produce_errors, unanswered};
pub(crate) use transaction::{Generation, Session};

/// How long a cluster may stay unavailable before the bench gives up on it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The pause before anything is tried again.
pub(crate) const BACKOFF: Duration = Duration::from_millis(20);
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than a broker waits for its replicas, so silence means that the broker is gone.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, since someone who pressed Ctrl-C is waiting.
const DELETE_PATIENCE: Duration = Duration::from_secs(5);
/// The previous transaction's markers are on their way, and the wait for them counts as latency.
const MARKERS_PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the broker answers {error}{}", .message.as_ref().map(|text| format!(" ({text:?})")).unwrap_or_default())]
    Refused { error: ResponseError, message: Option<String> },
    #[error("{0}")]
    Protocol(String),
    /// One side does not accept the other's TLS or SASL, and no retry will change that.
    #[error("{cause}")]
    Denied { cause: String, fix: String },
}

impl ClientError {
    fn denied(cause: impl Display, fix: impl Display) -> Self {
        Self::Denied { cause: cause.to_string(), fix: fix.to_string() }
    }

    /// The fix, if this client is not let in or lacks a right.
    pub(crate) fn access_fix(&self) -> Option<&str> {
        match self {
            Self::Denied { fix, .. } => Some(fix),
            Self::Refused { error, .. } => missing_right(*error),
            Self::Io(_) | Self::Protocol(_) => None,
        }
    }

    pub(crate) fn check(code: i16, message: Option<&str>) -> Result<(), Self> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        Err(Self::Refused { error, message: message.map(str::to_owned) })
    }

    pub(crate) fn is(&self, expected: ResponseError) -> bool {
        matches!(self, Self::Refused { error, .. } if *error == expected)
    }

    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Io(_) => true,
            Self::Refused { error, .. } => {
                error.is_retriable() || *error == ResponseError::ConcurrentTransactions
            }
            Self::Protocol(_) | Self::Denied { .. } => false,
        }
    }

    /// How long to wait before trying again.
    fn pause(&self) -> Duration {
        if self.is(ResponseError::ConcurrentTransactions) { MARKERS_PAUSE } else { BACKOFF }
    }
}

/// The fix, if `code` says that the user lacks a right.
pub(crate) fn missing_right(code: ResponseError) -> Option<&'static str> {
    Some(match code {
        ResponseError::TopicAuthorizationFailed => {
            "have an administrator allow this user that operation on the topic, with `stave acl add`"
        }
        ResponseError::GroupAuthorizationFailed => {
            "have an administrator allow this user that operation on the group, with `stave acl add`"
        }
        ResponseError::TransactionalIdAuthorizationFailed => {
            "have an administrator allow this user to write with the transactional id, with `stave acl add`"
        }
        ResponseError::ClusterAuthorizationFailed => {
            "give --command-config an administrator's file, or have one allow this user that operation on the cluster"
        }
        _ => return None,
    })
}

impl From<ResponseError> for ClientError {
    fn from(error: ResponseError) -> Self {
        Self::Refused { error, message: None }
    }
}

/// Where a topic's partitions are led.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// With every broker that is up.
    pub(crate) bootstrap: Bootstrap,
    pub(crate) addresses: BTreeMap<BrokerId, String>,
    /// By partition. A leader is named only if its address is known.
    pub(crate) leaders: Vec<Option<BrokerId>>,
}

impl Layout {
    /// Sorts `items` by the address of their partition's leader.
    fn by_leader<T>(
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
pub(crate) struct Client {
    /// Its first address is the one in use.
    bootstrap: Bootstrap,
    connection: Option<Connection>,
}

impl Client {
    pub(crate) fn new(bootstrap: Bootstrap) -> Self {
        Self { bootstrap, connection: None }
    }

    pub(crate) fn bootstrap(&self) -> &Bootstrap {
        &self.bootstrap
    }

    /// Adds addresses to turn to when those that it has fail.
    pub(crate) fn learn(&mut self, addresses: impl IntoIterator<Item = String>) {
        let known = self.bootstrap.addresses();
        let new = addresses.into_iter().filter(|address| !known.contains(address));
        self.bootstrap = self.bootstrap.at(known.iter().cloned().chain(new));
    }

    /// The brokers that are up, by the word of one of them.
    pub(crate) async fn brokers(&mut self) -> Result<BTreeMap<BrokerId, String>, ClientError> {
        Ok(addresses(&self.metadata(None).await?))
    }

    pub(crate) async fn layout(&mut self, topic: &Topic) -> Result<Layout, ClientError> {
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

    /// A new producer id and its epoch.
    pub(crate) async fn producer_id(&mut self) -> Result<(i64, i16), ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.persist(PATIENCE, async |client| {
            let response = client.call(&request, PATIENCE).await?;
            ClientError::check(response.error_code, None)?;
            Ok((*response.producer_id, response.producer_epoch))
        })
        .await
    }

    /// Repeats `attempt`, on one broker after another, while its error may pass.
    pub(crate) async fn persist<T>(
        &mut self,
        patience: Duration,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match attempt(self).await {
                Err(error) if error.is_retriable() && started.elapsed() < patience => {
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

    /// Cancel-safe: the connection is put back only once it has answered.
    pub(crate) async fn call<R: Api>(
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

pub(crate) fn addresses(metadata: &MetadataResponse) -> BTreeMap<BrokerId, String> {
    let brokers = metadata.brokers.iter();
    brokers.map(|broker| (BrokerId(*broker.node_id), address(&broker.host, broker.port))).collect()
}

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
