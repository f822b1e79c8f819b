//! Looks at a running cluster and changes it, through Kafka's protocol alone.
//!
//! Every call blocks, and has a time limit. A description leaves out what a silent broker would
//! have added, and names that broker. The types here serialize to the commands' `--json` output.
//!
//! This file sends requests and retries them. Each other file covers one subject.

mod acls;
mod cluster;
mod confirmation;
mod elections;
mod groups;
mod min_isr;
mod moves;
mod offsets;
mod replicas;
mod settings;
mod topics;
mod users;
mod voters;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

pub use acls::{Acl, AclEntries, AclResources};
pub use cluster::{Broker, BrokerState, Cluster, Quorum, QuorumMember};
pub use elections::{Candidate, Election};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
pub use groups::{Group, GroupDetail, GroupMember, Groups, Lag, OffsetChange, Reset};
use kafka_protocol::ResponseError as Code;
pub use moves::{Goal, Move};
pub use offsets::{OffsetSpec, Truncation};
pub use replicas::{Filter, PartitionDetail, Replica, TopicDetail, TopicDetails};
use stave_protocol::BrokerId;
pub use topics::{NewTopic, Partition, Topic};
pub use users::{Credential, User};

use crate::bootstrap::Bootstrap;
use crate::connection::Api;
use crate::error::{ClientError, Error};
use crate::metadata::{Client, Unreachable, contact};
use crate::runtime::EventLoop;

/// How long a request is repeated while its error is retriable.
const ADMIN_RETRY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a broker may wait for the controller or for its replicas.
const CHANGE_TIMEOUT_MS: i32 = 15_000;
/// Longer than [`CHANGE_TIMEOUT_MS`], so no answer by then means that the broker is gone.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a description waits for a broker that it can do without.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How much sooner each bootstrap address is tried than the next. So one command after another
/// asks the same broker, which already knows what the earlier one changed.
const HEAD_START: Duration = Duration::from_millis(250);

/// A topic's name and a partition's number.
pub type PartitionName = (String, i32);

/// A connection to a cluster, for an operator.
pub struct Admin {
    client: Client,
    /// The brokers that are up, by the latest metadata.
    addresses: BTreeMap<BrokerId, String>,
    event_loop: EventLoop,
    /// How long [`Self::ask`] may take in all, if less than its own limits allow.
    timeout: Duration,
}

impl Admin {
    /// Connects to the first broker of `bootstrap` that answers.
    pub fn connect(bootstrap: &Bootstrap) -> Result<Self, Error> {
        let event_loop = EventLoop::new()?;
        let (mut client, addresses) = event_loop.run(first_to_answer(bootstrap))?;
        client.learn(addresses.values().cloned());
        Ok(Self { client, addresses, event_loop, timeout: Duration::MAX })
    }

    /// Gives up on a request that any broker can answer after this time, if not sooner.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has every known broker's address, starting with one that has answered.
    pub fn bootstrap(&self) -> Bootstrap {
        self.client.bootstrap().clone()
    }

    /// Asks any broker, and then the next one while the error is transient. `read` makes the result
    /// of an answer.
    fn ask<R: Api, T>(
        &mut self,
        request: &R,
        mut read: impl FnMut(R::Response) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            let timeout =
                CALL_TIMEOUT.min(self.timeout.saturating_sub(started.elapsed()).max(RETRY_PAUSE));
            match self.event_loop.run(self.client.call(request, timeout)).and_then(&mut read) {
                Err(error) if is_transient(&error) && started.elapsed() < self.retry_timeout() => {
                    self.client.move_on();
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn retry_timeout(&self) -> Duration {
        ADMIN_RETRY_TIMEOUT.min(self.timeout)
    }

    /// Asks any broker, once and briefly, for something that a description can do without.
    fn ask_once<R: Api>(&mut self, request: &R) -> Option<R::Response> {
        self.event_loop.run(self.client.call(request, SURVEY_TIMEOUT)).ok()
    }

    /// Asks each of some brokers its own question, all at once, and once only.
    fn ask_each<R: Api>(
        &self,
        requests: impl IntoIterator<Item = (BrokerId, R)>,
        timeout: Duration,
    ) -> BTreeMap<BrokerId, Result<R::Response, ClientError>> {
        let calls = requests.into_iter().map(async |(broker, request)| {
            let call = async {
                let address = self.addresses.get(&broker).ok_or(Code::BrokerNotAvailable)?;
                self.client.bootstrap().dial(address).await?.call(&request, timeout).await
            };
            let outcome = tokio::time::timeout(timeout, call).await;
            (broker, outcome.unwrap_or_else(|late| Err(io::Error::from(late).into())))
        });
        self.event_loop.run(join_all(calls)).into_iter().collect()
    }

    /// Asks every broker that is up the same question.
    fn ask_all<R: Api + Clone>(
        &self,
        request: &R,
    ) -> BTreeMap<BrokerId, Result<R::Response, ClientError>> {
        self.ask_each(self.addresses.keys().map(|&id| (id, request.clone())), SURVEY_TIMEOUT)
    }
}

async fn first_to_answer(
    bootstrap: &Bootstrap,
) -> Result<(Client, BTreeMap<BrokerId, String>), Error> {
    let attempts = bootstrap.addresses().iter().zip(0..).map(async |(address, index)| {
        tokio::time::sleep(HEAD_START * index).await;
        contact(bootstrap, address).await
    });
    let (mut attempts, mut failures) = (FuturesUnordered::from_iter(attempts), Vec::new());
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(found) => return Ok(found),
            Err(failure) => failures.push(failure),
        }
    }
    Err(Unreachable::sum_up("a broker", failures))
}

/// This is narrower than Kafka's retriable errors, which include UNKNOWN_TOPIC_OR_PARTITION.
fn is_transient(error: &ClientError) -> bool {
    let transient = [
        Code::BrokerNotAvailable,
        Code::CoordinatorLoadInProgress,
        Code::LeaderNotAvailable,
        Code::NotController,
        Code::NotLeaderOrFollower,
        Code::OffsetNotAvailable,
        Code::RequestTimedOut,
    ];
    matches!(error, ClientError::Io(_)) || transient.into_iter().any(|code| error.is(code))
}

/// An error for the operator: what could not be done, why, and the fix if one is known.
pub fn failed(attempt: impl Display, error: &ClientError) -> Error {
    let cause = format!("{attempt}: {error}");
    if let Some(fix) = error.access_fix() {
        return Error::with_fix(cause, fix);
    }
    let ClientError::Refused { error: code, .. } = error else {
        return match error {
            ClientError::Io(_) => Error::with_fix(cause, SEE_CLUSTER),
            _ => Error::new(cause),
        };
    };
    let fix = match code {
        Code::UnknownTopicOrPartition => "see the topics with `stave topic list`",
        Code::GroupIdNotFound => "see the groups with `stave group list`",
        Code::TopicAlreadyExists => "choose another name, or add --if-not-exists",
        Code::InvalidReplicationFactor => {
            "ask for no more replicas than `stave cluster describe` shows active brokers"
        }
        Code::InvalidPartitions => "give --partitions a larger number: a topic can only grow",
        Code::InvalidConfig => "see a topic's settings with `stave topic describe --all-configs`",
        Code::RequestTimedOut | Code::NotController => {
            "the change may still take effect; see whether there is a controller with `stave cluster describe`"
        }
        code if code.is_retriable() => SEE_CLUSTER,
        _ => return Error::new(cause),
    };
    Error::with_fix(cause, fix)
}

/// The fix for an error that a broker being down would explain.
pub const SEE_CLUSTER: &str = "see what is down with `stave cluster describe`";

/// The result for the one thing that a request named.
fn only<T>(results: Vec<T>) -> Result<T, ClientError> {
    results.into_iter().next().ok_or_else(crate::error::unanswered)
}

/// Groups partitions by topic, as requests do.
fn by_topic<T>(
    items: impl IntoIterator<Item = (String, T)>,
) -> impl Iterator<Item = (kafka_protocol::messages::TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<String, Vec<T>>::new();
    for (topic, item) in items {
        topics.entry(topic).or_default().push(item);
    }
    topics.into_iter().map(|(name, items)| (topics::topic_name(&name), items))
}
