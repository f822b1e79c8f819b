//! The brokers, the controllers' quorum, and what is wrong with either.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeQuorumRequest, UnregisterBrokerRequest,
};
use serde::Serialize;
use stave_protocol::BrokerId;
use stave_protocol::tags::LOSSES_TAG;

use super::topics::{ALLOW_ALL_TOPICS, HIDDEN_TOPICS, metadata_request, topic_name};
use super::{Admin, Partition, Topic, failed};
use crate::error::{ClientError, Error};
use crate::metadata::address;

const METADATA_TOPIC: &str = "__cluster_metadata";
/// A voter counts as silent after this. Stave's voters report every 60 ms, and Kafka's every 500
/// ms.
const QUORUM_SILENCE_MS: i64 = 2000;

/// A cluster as a whole.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cluster {
    /// Its id.
    pub id: Option<String>,
    /// None if no controller answered.
    pub quorum: Option<Quorum>,
    /// In order of id.
    pub brokers: Vec<Broker>,
    /// How many topics it has, the internal ones included.
    pub topics: usize,
    /// How many partitions it has.
    pub partitions: usize,
    /// Partitions with no leader.
    pub(crate) unavailable_partitions: usize,
    pub(crate) under_replicated_partitions: usize,
    /// Partitions with a leader, but too few replicas in sync to take a write with acks=all.
    pub(crate) under_min_isr_partitions: usize,
    /// Partitions whose leader is not their first replica.
    pub unpreferred_leaders: usize,
    /// What is unhealthy, in words. Empty if nothing is.
    pub problems: Vec<String>,
}

/// The nodes that keep the metadata.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Quorum {
    /// The voter that leads.
    pub controller: BrokerId,
    /// Rises with each election.
    pub epoch: i32,
    /// The nodes that vote. A majority of them must be up.
    pub voters: Vec<QuorumMember>,
    /// The nodes that copy the metadata without voting.
    pub observers: Vec<QuorumMember>,
}

/// One node that has a copy of the metadata.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct QuorumMember {
    /// Its `node.id`.
    pub id: BrokerId,
    /// How many committed entries it lacks, if the controller knows.
    pub lag: Option<i64>,
    /// Whether the controller has not heard from it lately.
    pub(crate) silent: bool,
}

/// One broker.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Broker {
    /// Its `node.id`.
    pub id: BrokerId,
    /// The `host:port` that it advertises, if the cluster tells.
    pub address: Option<String>,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Whether it serves.
    pub state: BrokerState,
    /// How many partitions it leads.
    pub leaders: usize,
    /// How many replicas it holds.
    pub replicas: usize,
}

/// Whether a broker serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BrokerState {
    /// It is unfenced, and answers.
    Active,
    /// It is unfenced, but does not answer this client.
    Silent,
    /// The controller has fenced it: it has stopped, is cut off, or has not caught up yet.
    Fenced,
}

impl Broker {
    fn fenced(id: BrokerId) -> Self {
        Self { id, address: None, rack: None, state: BrokerState::Fenced, leaders: 0, replicas: 0 }
    }
}

impl Admin {
    /// The state of the whole cluster.
    pub fn describe_cluster(&mut self) -> Result<Cluster, Error> {
        let is_confirmed = self.confirm_metadata().is_ok();
        let id = self.metadata(Some(&[]))?.cluster_id.map(|id| id.to_string());
        let topics = self.topics()?;
        let has_hidden_topics = self.has_hidden_topics()?;
        let mut brokers = self.brokers(&topics)?;
        let request =
            metadata_request(Some(&[])).with_unknown_tagged_field(LOSSES_TAG, Bytes::new());
        let answers = self.ask_all(&request);
        for broker in &mut brokers {
            if answers.get(&broker.id).is_some_and(Result::is_err) {
                broker.state = BrokerState::Silent;
            }
        }
        let offline = if is_confirmed { self.offline(&topics) } else { BTreeMap::new() };
        let awaited = BTreeSet::from_iter(offline.into_values().flat_map(|one| one.waits_for));
        let count = |wanted: fn(&Partition) -> bool| {
            topics.iter().flat_map(|topic| &topic.partitions).filter(|one| wanted(one)).count()
        };
        let mut cluster = Cluster {
            id,
            brokers,
            topics: topics.len(),
            partitions: count(|_| true),
            unavailable_partitions: count(|one| one.leader.is_none()),
            under_replicated_partitions: count(|one| !one.osr.is_empty()),
            under_min_isr_partitions: self.count_under_min_isr(&topics),
            unpreferred_leaders: count(Partition::has_unpreferred_leader),
            // This comes last, since without a controller the call times out and loses the
            // connection.
            quorum: self.quorum()?,
            problems: Vec::new(),
        };
        cluster.problems = problems(&cluster, is_confirmed, &awaited);
        for losses in answers
            .values()
            .flatten()
            .filter_map(|answer| answer.unknown_tagged_fields.get(&LOSSES_TAG))
        {
            cluster
                .problems
                .extend(postcard::from_bytes::<Vec<String>>(losses).unwrap_or_default());
        }
        cluster
            .problems
            .extend(has_hidden_topics.then(|| format!("{HIDDEN_TOPICS}: {ALLOW_ALL_TOPICS}")));
        Ok(cluster)
    }

    /// Makes the cluster forget a broker that has stopped for good and holds no replica.
    pub fn unregister_broker(&mut self, id: BrokerId) -> Result<(), Error> {
        let attempt = format!("cannot unregister broker {id}");
        self.confirm_metadata()?;
        let topics = self.every_topic()?;
        let refuse = |cause, fix| Err(Error::with_fix(format_args!("{attempt}: {cause}"), fix));
        match self.brokers(&topics)?.iter().find(|broker| broker.id == id) {
            None => {
                refuse("the cluster has none such", "see its brokers with `stave cluster describe`")
            }
            Some(broker) if broker.replicas > 0 => {
                refuse("it still holds replicas", "move them away with `stave cluster drain`")
            }
            Some(broker) if broker.state != BrokerState::Fenced => {
                refuse("it is running, and would register again", "stop it first")
            }
            Some(_) => {
                let request = UnregisterBrokerRequest::default().with_broker_id(id.0.into());
                let outcome = self.ask(&request, |response| {
                    ClientError::check(response.error_code, response.error_message.as_deref())
                });
                outcome.map_err(|error| failed(&attempt, &error))
            }
        }
    }

    /// Every broker that is registered or holds a replica of `topics`, as the cluster sees it.
    pub(super) fn brokers(&mut self, topics: &[Topic]) -> Result<Vec<Broker>, Error> {
        let mut brokers = BTreeMap::new();
        let mut list = |id: i32, host: &str, port, rack: Option<&str>, state| {
            let (id, address) = (BrokerId(id), Some(address(host, port)));
            let rack = rack.map(str::to_owned);
            brokers.insert(id, Broker { address, rack, state, ..Broker::fenced(id) });
        };
        // Kafka lists its fenced brokers only from 4.0 on.
        let registered =
            self.ask_once(&DescribeClusterRequest::default().with_include_fenced_brokers(true));
        for one in registered.iter().flat_map(|response| &response.brokers) {
            list(*one.broker_id, &one.host, one.port, one.rack.as_deref(), BrokerState::Fenced);
        }
        for one in &self.metadata(Some(&[]))?.brokers {
            list(*one.node_id, &one.host, one.port, one.rack.as_deref(), BrokerState::Active);
        }
        for partition in topics.iter().flat_map(|topic| &topic.partitions) {
            for &id in &partition.replicas {
                let broker = brokers.entry(id).or_insert_with(|| Broker::fenced(id));
                broker.replicas += 1;
                broker.leaders += usize::from(partition.leader == Some(id));
            }
        }
        Ok(brokers.into_values().collect())
    }

    /// Fails only if it is not authorized, which must not be mistaken for a cluster without a
    /// controller.
    fn quorum(&mut self) -> Result<Option<Quorum>, Error> {
        let topic = TopicData::default()
            .with_topic_name(topic_name(METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let Some(mut response) = self.ask_once(&request) else { return Ok(None) };
        if let Err(error) = ClientError::check(response.error_code, None)
            && error.access_fix().is_some()
        {
            return Err(super::failed("cannot describe the cluster", &error));
        }
        let log = response.topics.pop().and_then(|mut topic| topic.partitions.pop());
        let Some(log) = log else { return Ok(None) };
        // The controller's own entry gives the time by its clock.
        let now_ms = log.current_voters.iter().map(|one| one.last_fetch_timestamp).max();
        let Some(now_ms) = now_ms else { return Ok(None) };
        let members = |states: &[ReplicaState]| {
            let mut members = Vec::from_iter(states.iter().map(|state| {
                QuorumMember {
                    id: BrokerId(*state.replica_id),
                    silent: now_ms.saturating_sub(state.last_fetch_timestamp) > QUORUM_SILENCE_MS,
                    lag: (state.log_end_offset >= 0)
                        .then(|| log.high_watermark.saturating_sub(state.log_end_offset).max(0)),
                }
            }));
            members.sort_by_key(|member| member.id);
            members
        };
        Ok((log.error_code == 0 && *log.leader_id >= 0).then(|| Quorum {
            controller: BrokerId(*log.leader_id),
            epoch: log.leader_epoch,
            voters: members(&log.current_voters),
            observers: members(&log.observers),
        }))
    }
}

/// `awaited` are the brokers for which some partition with no leader waits.
fn problems(cluster: &Cluster, is_confirmed: bool, awaited: &BTreeSet<BrokerId>) -> Vec<String> {
    let mut problems = Vec::new();
    if cluster.quorum.is_none() {
        problems.push(
            "no controller answers: until a majority of the voters is up, no leader is replaced and this description may be stale".into(),
        );
    } else if !is_confirmed {
        problems
            .push("the controller has not confirmed this description, so it may be stale".into());
    }
    let is_fenced =
        |id| cluster.brokers.iter().any(|one| one.id == id && one.state == BrokerState::Fenced);
    for &QuorumMember { id, silent, .. } in cluster.quorum.iter().flat_map(|quorum| &quorum.voters)
    {
        if silent && !is_fenced(id) {
            problems.push(format!("voter {id} does not answer the controller"));
        }
    }
    for Broker { id, state, .. } in &cluster.brokers {
        match state {
            BrokerState::Active => {}
            BrokerState::Silent => problems
                .push(format!("broker {id} does not answer at the address that it advertises")),
            BrokerState::Fenced => {
                problems.push(format!("broker {id} is fenced: it is stopped, cut off or starting"));
            }
        }
    }
    let counts = [
        (cluster.unavailable_partitions, "without a leader", "unavailable"),
        (cluster.under_min_isr_partitions, "below the minimum ISR", "under-min-isr"),
        (cluster.under_replicated_partitions, "with a replica out of sync", "under-replicated"),
    ];
    for (count, what, flag) in counts.into_iter().filter(|(count, ..)| *count > 0) {
        let noun = if count == 1 { "partition" } else { "partitions" };
        problems
            .push(format!("{count} {noun} {what}: see `stave topic describe --{flag}-partitions`"));
    }
    for id in awaited {
        problems.push(format!("a partition without a leader waits for broker {id}: start it"));
    }
    problems
}
