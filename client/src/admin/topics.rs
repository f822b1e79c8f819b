//! Which topics there are and where their partitions live; creating, growing and deleting one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    self, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
    MetadataResponse, TopicName,
};
use serde::Serialize;
use stave_protocol::BrokerId;
use stave_protocol::tags::HIDDEN_TOPICS_TAG;

use super::{Admin, CHANGE_TIMEOUT_MS, RETRY_PAUSE, failed, only};
use crate::error::{ClientError, Error};
use crate::metadata::addresses;

pub(super) const HIDDEN_TOPICS: &str =
    "ACLs hide some topics from this user, so their replicas are unknown";
pub(super) const ALLOW_ALL_TOPICS: &str =
    "have an administrator allow it Describe on `--topic '*'`";

/// How long the brokers are given to hear of a topic that was just created.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(1);

/// A topic, and where its partitions live.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Whether it belongs to the brokers.
    pub internal: bool,
    /// In order.
    pub partitions: Vec<Partition>,
    pub(super) id: stave_protocol::TopicId,
}

/// Where a partition lives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Partition {
    /// Its number.
    pub partition: i32,
    /// None while it is offline.
    pub leader: Option<BrokerId>,
    /// AR: the assigned replicas, the preferred leader first.
    pub replicas: Vec<BrokerId>,
    /// The in-sync replicas.
    pub isr: Vec<BrokerId>,
    /// The out-of-sync replicas.
    pub osr: Vec<BrokerId>,
}

/// A topic to create. What is left out is up to the cluster.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// How many partitions.
    pub partitions: Option<i32>,
    /// How many replicas of each.
    pub replication_factor: Option<i16>,
    /// Each partition's replicas, in place of those two numbers.
    pub assignment: Vec<Vec<BrokerId>>,
    /// Its own settings.
    pub configs: BTreeMap<String, String>,
}

impl Topic {
    /// The most replicas that any of its partitions has.
    pub fn replication_factor(&self) -> usize {
        self.partitions.iter().map(|partition| partition.replicas.len()).max().unwrap_or(0)
    }

    /// Keeps only the partitions with these numbers, or all if there are none.
    pub fn narrow(&mut self, numbers: &[i32]) -> Result<(), Error> {
        let count = self.partitions.len();
        if let Some(number) = numbers.iter().find(|number| !(0..count as i32).contains(number)) {
            return Err(Error::with_fix(
                format_args!("the topic {:?} has no partition {number}", self.name),
                format_args!("choose one from 0 to {}", count.saturating_sub(1)),
            ));
        }
        self.partitions.retain(|one| numbers.is_empty() || numbers.contains(&one.partition));
        Ok(())
    }

    fn new(topic: MetadataResponseTopic) -> Self {
        let mut partitions = Vec::from_iter(topic.partitions.iter().map(Partition::new));
        partitions.sort_by_key(|partition| partition.partition);
        Self {
            name: topic.name.unwrap_or_default().to_string(),
            internal: topic.is_internal,
            partitions,
            id: stave_protocol::TopicId(topic.topic_id),
        }
    }
}

impl Partition {
    fn new(partition: &MetadataResponsePartition) -> Self {
        let ids = |ids: &[messages::BrokerId]| Vec::from_iter(ids.iter().map(|id| BrokerId(id.0)));
        let (replicas, isr) = (ids(&partition.replica_nodes), ids(&partition.isr_nodes));
        Self {
            partition: partition.partition_index,
            leader: Some(BrokerId(*partition.leader_id)).filter(|id| id.0 >= 0),
            osr: replicas.iter().copied().filter(|id| !isr.contains(id)).collect(),
            replicas,
            isr,
        }
    }
}

impl Admin {
    /// Every topic, in order of name.
    pub fn topics(&mut self) -> Result<Vec<Topic>, Error> {
        let found = self.metadata(None)?.topics.into_iter().filter(|one| one.error_code == 0);
        let mut topics = Vec::from_iter(found.map(Topic::new));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// Whether ACLs keep topics out of [`Self::topics`]. Only Stave tells.
    pub(super) fn has_hidden_topics(&mut self) -> Result<bool, Error> {
        let request =
            metadata_request(Some(&[])).with_unknown_tagged_field(HIDDEN_TOPICS_TAG, Bytes::new());
        let response =
            self.ask(&request, Ok).map_err(|error| failed("cannot get metadata", &error))?;
        let answer = response.unknown_tagged_fields.get(&HIDDEN_TOPICS_TAG);
        Ok(answer.is_some_and(|bytes| postcard::from_bytes(bytes) == Ok(true)))
    }

    /// For a change that is safe only if no replica is overlooked.
    pub(super) fn every_topic(&mut self) -> Result<Vec<Topic>, Error> {
        if self.has_hidden_topics()? {
            return Err(Error::with_fix(HIDDEN_TOPICS, ALLOW_ALL_TOPICS));
        }
        self.topics()
    }

    /// The topic with this name, which must exist.
    pub fn topic(&mut self, name: &str) -> Result<Topic, Error> {
        let started = Instant::now();
        loop {
            if let Some(topic) = self.find_topic(name)? {
                return Ok(topic);
            }
            let waited = started.elapsed();
            if waited > self.retry_timeout()
                || (waited > PROPAGATION_TIMEOUT && !self.is_known_anywhere(name))
            {
                break;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        Err(Error::with_fix(
            format_args!("there is no topic {name:?}"),
            "see the topics with `stave topic list`, or make one with `stave topic create`",
        ))
    }

    /// The topic with this name, if there is one.
    pub fn find_topic(&mut self, name: &str) -> Result<Option<Topic>, Error> {
        let found = only(self.metadata(Some(&[name]))?.topics)
            .and_then(|topic| ClientError::check(topic.error_code, None).map(|()| topic));
        match found {
            Ok(topic) => Ok(Some(Topic::new(topic))),
            Err(error) if error.is(Code::UnknownTopicOrPartition) => Ok(None),
            Err(error) if error.is(Code::InvalidTopicException) => Ok(None),
            Err(error) => Err(failed(format_args!("cannot look up the topic {name:?}"), &error)),
        }
    }

    /// Creates a topic, and says whether it did: with `if_not_exists`, it may have been there.
    pub fn create_topic(&mut self, new: &NewTopic, if_not_exists: bool) -> Result<bool, Error> {
        let configs = new.configs.clone().into_iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let assignments = new.assignment.iter().zip(0..).map(|(replicas, index)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(replicas.iter().map(|id| id.0.into()).collect())
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(&new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(CHANGE_TIMEOUT_MS);
        let created = self.ask(&request, |response| {
            let result = only(response.topics)?;
            ClientError::check(result.error_code, result.error_message.as_deref())
        });
        match created {
            Ok(()) => Ok(true),
            Err(error) if if_not_exists && error.is(Code::TopicAlreadyExists) => Ok(false),
            Err(error) => Err(failed(format_args!("cannot create {:?}", new.name), &error)),
        }
    }

    /// Adds partitions until the topic has `count`. With `validate_only`, only checks that it could.
    pub(super) fn grow_topic(
        &mut self,
        name: &str,
        count: i32,
        validate_only: bool,
    ) -> Result<(), Error> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name));
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_count(count).with_assignments(None)])
            .with_validate_only(validate_only)
            .with_timeout_ms(CHANGE_TIMEOUT_MS);
        let grown = self.ask(&request, |response| {
            let result = only(response.results)?;
            ClientError::check(result.error_code, result.error_message.as_deref())
        });
        grown.map_err(|error| failed(format_args!("cannot add partitions to {name:?}"), &error))
    }

    /// Deletes a topic and all its records.
    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(&topic.name)])
            .with_timeout_ms(CHANGE_TIMEOUT_MS);
        let deleted = self.ask(&request, |response| {
            let result = only(response.responses)?;
            match ClientError::check(result.error_code, result.error_message.as_deref()) {
                // It was there, so an earlier attempt got through and its answer did not.
                Err(error) if error.is(Code::UnknownTopicOrPartition) => Ok(()),
                outcome => outcome,
            }
        });
        deleted.map_err(|error| failed(format_args!("cannot delete {:?}", topic.name), &error))
    }

    /// Whether any broker has the topic, which the one that was asked may not have heard of yet.
    fn is_known_anywhere(&self, name: &str) -> bool {
        let answers = self.ask_all(&metadata_request(Some(&[name]))).into_values().flatten();
        answers.flat_map(|response| response.topics).any(|topic| topic.error_code == 0)
    }

    /// Of the named topics, or of all. It also brings the brokers' addresses up to date.
    pub(super) fn metadata(&mut self, names: Option<&[&str]>) -> Result<MetadataResponse, Error> {
        let response = self.ask(&metadata_request(names), Ok);
        let response = response.map_err(|error| failed("cannot get metadata", &error))?;
        self.addresses = addresses(&response);
        Ok(response)
    }
}

pub(super) fn metadata_request(names: Option<&[&str]>) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default()
        .with_topics(names.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}
