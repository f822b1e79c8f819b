//! The controller's requests and answers, and the checks that its handlers share.
//!
//! Any request may be sent twice, or arrive long after its sender gave up. Each carries what the
//! controller needs to make that harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use stave_engine::{IsrOutcome, IsrProposal, Recovery};
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, ShardId, TopicId};
use uuid::Uuid;

use crate::admission::quotas::{Entity, Flow};
use crate::config::Config;
use crate::config::dynamic::Edits;
use crate::metadata::{ClusterDefaults, ClusterTime, Format, Image, Topic};
use crate::net::Address;
use crate::security::acl::Acl;
use crate::security::sasl::{Credential, Hash, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Register {
        registration: Registration,
        /// The broker epoch that this registration replaces. A dead process cannot have known its
        /// successor's epoch, so its late request cannot replace the successor.
        replaces: Option<BrokerEpoch>,
    },
    Heartbeat(Heartbeat),
    /// Takes the place of heartbeats during a controlled shutdown.
    ShutDown {
        broker: BrokerId,
        epoch: BrokerEpoch,
        /// The version in which the sender saw its partitions move, once it has.
        moved_in: Option<u64>,
    },
    AlterIsr {
        broker: BrokerId,
        epoch: BrokerEpoch,
        proposals: Vec<IsrProposal>,
    },
    CreateTopics {
        /// The sender picks the topic ids, by which the controller recognizes a retry.
        topics: Vec<(TopicId, NewTopic)>,
        validate_only: bool,
    },
    DeleteTopics {
        /// Random, and the same in every retry.
        request: Uuid,
        topics: Vec<TopicRef>,
    },
    ProducerIds,
    Admin {
        /// Random, and the same in every retry.
        request: Uuid,
        change: Admin,
    },
    /// Every node sends these, whatever its roles.
    ReportDate(DateReport),
    /// From format 2: the sender's replicas of partitions that have no leader.
    ReportReplicas {
        broker: BrokerId,
        epoch: BrokerEpoch,
        reports: Vec<ReplicaReport>,
    },
    /// From format 2.
    DescribeOffline,
    /// From format 2: a heartbeat, and how long a silence after it should fence the sender.
    TimedHeartbeat(Heartbeat, Duration),
    /// From format 2: `AlterIsr`, with the slack that its schema leaves out of each proposal.
    AlterIsrAndSlack {
        broker: BrokerId,
        epoch: BrokerEpoch,
        proposals: Vec<(IsrProposal, u8)>,
    },
}

impl Request {
    /// Only a cluster in format 2 has any slack.
    pub(crate) fn alter_isr(
        broker: BrokerId,
        epoch: BrokerEpoch,
        proposals: Vec<IsrProposal>,
    ) -> Self {
        if proposals.iter().all(|proposal| proposal.slack == 0) {
            return Self::AlterIsr { broker, epoch, proposals };
        }
        let slacks = Vec::from_iter(proposals.iter().map(|proposal| proposal.slack));
        Self::AlterIsrAndSlack {
            broker,
            epoch,
            proposals: proposals.into_iter().zip(slacks).collect(),
        }
    }

    /// Whether this keeps its sender's session alive.
    pub(crate) fn is_heartbeat(&self) -> bool {
        matches!(self, Self::Heartbeat(_) | Self::TimedHeartbeat(..) | Self::ShutDown { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heartbeat {
    pub(crate) broker: BrokerId,
    pub(crate) epoch: BrokerEpoch,
    /// Asks to be unfenced, because the sender's own image shows it registered and fenced.
    pub(crate) activate: bool,
    /// The version of the sender's image.
    pub(crate) seen: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// Retry with the current controller. The request may or may not have taken effect.
    NotController,
    Accepted,
    /// Every active broker has seen the sender's partitions move.
    Released,
    /// The `node.id` is not free yet, or not held by the epoch named. Try again.
    Occupied,
    /// Another process runs under this `node.id`, at this internal address.
    Duplicate(Address),
    Isr(Vec<IsrOutcome>),
    /// An image of `version` or later shows the results.
    Created {
        version: u64,
        results: Vec<Result<CreatedTopic, ApiError>>,
    },
    /// An image of `version` or later shows the results.
    Deleted {
        version: u64,
        results: Vec<Result<DeletedTopic, ApiError>>,
    },
    ProducerIds(Range<i64>),
    /// An image of `version` or later shows the results.
    Administered {
        version: u64,
        results: Vec<Result<(), ApiError>>,
    },
    /// An operator has unregistered the sender.
    Unregistered,
    /// The cluster's time, unless the controller does not know it yet.
    Time(Option<ClusterTime>),
    /// From format 2: accepted, but the controller lacks some of the sender's replica reports.
    ReportsWanted,
    /// From format 2: accepted, but the sender does not know yet that it is fenced.
    Stale,
    /// From format 2: every partition that has no leader in this version of the metadata.
    Offline {
        version: u64,
        partitions: Vec<OfflinePartition>,
    },
}

/// What one incarnation of a broker registers with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub(crate) broker: BrokerId,
    pub(crate) incarnation: Uuid,
    pub(crate) directory: Uuid,
    /// The newest format that the broker knows.
    pub(crate) version: u16,
    pub(crate) listeners: BTreeMap<String, Address>,
    pub(crate) internal: Address,
    pub(crate) shards: u16,
    pub(crate) rack: Option<String>,
    pub(crate) cluster_defaults: ClusterDefaults,
    pub(crate) damage: Damage,
    pub(crate) ends: LogEnds,
}

pub(crate) type LogEnds = BTreeMap<PartitionId, LogEnd>;

/// Where a log ends. The greater is the longer: a later epoch outranks any offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogEnd {
    /// The last leader epoch that the log has joined. In format 1, that of its last record.
    pub(crate) epoch: Option<LeaderEpoch>,
    pub(crate) offset: Offset,
}

impl LogEnd {
    pub(crate) fn all(recovery: &Recovery) -> LogEnds {
        recovery.ends().map(|(id, epoch, offset)| (id, Self { epoch, offset })).collect()
    }
}

/// What a broker says of its replica of a partition that has no leader. It holds for as long as the
/// leader epoch and the broker epoch do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReplicaReport {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) start: Offset,
    pub(crate) end: LogEnd,
    pub(crate) disk_healthy: bool,
    /// Whether this process has been in the partition's ISR since it started. Only then is the
    /// log known to be the one that made the replica eligible.
    pub(crate) was_in_isr: bool,
}

/// What an operator needs to know of a partition that has no leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OfflinePartition {
    pub(crate) partition: PartitionId,
    /// The eligible replicas that are not active.
    pub(crate) waits_for: Vec<BrokerId>,
    /// Who would win an unclean election now, unless none is active or one has yet to report.
    pub(crate) winner: Option<BrokerId>,
}

/// The shards on which recovery found damage, so that their logs may lack records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Damage {
    pub(crate) shards: Vec<ShardId>,
    /// How many shards the broker had when it wrote the damaged files.
    pub(crate) shards_then: u16,
}

/// A topic to create, as in Kafka's CreateTopics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    /// -1 for the default, or when there are `assignments`.
    pub(crate) partitions: i32,
    /// -1 for the default, or when there are `assignments`.
    pub(crate) replication_factor: i16,
    /// Each partition's replicas. Empty to let the controller place them.
    pub(crate) assignments: Vec<(i32, Vec<BrokerId>)>,
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CreatedTopic {
    pub(crate) id: TopicId,
    pub(crate) partitions: i32,
    pub(crate) replication_factor: i16,
}

pub(crate) type DeletedTopic = (TopicId, Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicRef {
    Name(String),
    Id(TopicId),
}

/// An error that is passed to a Kafka client unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiError {
    pub(crate) code: i16,
    pub(crate) message: String,
}

impl ApiError {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { code: error.code(), message: message.into() }
    }
}

impl NewTopic {
    /// One of the topics in which coordinators keep their state, as the settings describe it.
    pub(crate) fn internal(name: &str, config: &Config) -> Self {
        let topic = &config.internal_topics[name];
        Self {
            name: name.to_owned(),
            partitions: topic.partitions,
            replication_factor: topic.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            settings: topic.settings.clone(),
        }
    }
}

/// A change that an operator asks for. Each of its items has a result of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Admin {
    AlterConfigs {
        resources: Vec<(Resource, Edits)>,
        validate_only: bool,
    },
    AlterQuotas {
        changes: Vec<QuotaChange>,
        validate_only: bool,
    },
    CreatePartitions {
        topics: Vec<MorePartitions>,
        validate_only: bool,
    },
    ElectLeaders {
        election: Election,
        /// Topic names with partitions. Each partition is one item.
        topics: Vec<(String, Vec<i32>)>,
    },
    UnregisterBroker(BrokerId),
    Reassign {
        /// Topic names with partitions. Each partition is one item.
        topics: Vec<(String, Vec<Move>)>,
        allow_replication_factor_change: bool,
    },
    AlterUsers {
        changes: Vec<UserChange>,
        /// A random key, used if the cluster has none yet. The controller itself has no randomness.
        salt_key: Secret<[u8; 32]>,
    },
    CreateAcls(Vec<Acl>),
    /// The whole list counts as one item.
    DeleteAcls(Vec<Acl>),
}

/// A config resource, as in AlterConfigs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Topic(String),
    /// `None` is the default for every broker.
    Broker(Option<BrokerId>),
    /// From format 2.
    Group(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MorePartitions {
    pub(crate) topic: String,
    /// How many the topic is to have in all.
    pub(crate) count: i32,
    /// Each new partition's replicas, or `None` to let the controller place them.
    pub(crate) assignments: Option<Vec<Vec<BrokerId>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Election {
    /// Elects the first replica in the assignment, if it is in the ISR.
    Preferred,
    /// Elects the active replica with the longest log, in a partition that has no leader.
    Unclean,
}

impl Admin {
    pub(crate) fn items(&self) -> usize {
        match self {
            Self::AlterConfigs { resources, .. } => resources.len(),
            Self::AlterQuotas { changes, .. } => changes.len(),
            Self::CreatePartitions { topics, .. } => topics.len(),
            Self::ElectLeaders { topics, .. } => topics.iter().map(|(_, some)| some.len()).sum(),
            Self::AlterUsers { changes, .. } => changes.len(),
            Self::UnregisterBroker(_) | Self::DeleteAcls(_) => 1,
            Self::CreateAcls(acls) => acls.len(),
            Self::Reassign { topics, .. } => topics.iter().map(|(_, some)| some.len()).sum(),
        }
    }
}

/// The reassignment of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub(crate) partition: i32,
    /// `None` cancels the reassignment in progress.
    pub(crate) replicas: Option<Vec<BrokerId>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UserChange {
    pub(crate) name: String,
    pub(crate) hash: Hash,
    /// `None` deletes the credential.
    pub(crate) credential: Option<Arc<Credential>>,
}

/// An entity, and the rates to set or remove. Other rates are left as they are.
pub(crate) type QuotaChange = (Entity, Vec<(Flow, Option<NonZeroU64>)>);

/// What a node tells the controller of its clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DateReport {
    pub(crate) node: BrokerId,
    pub(crate) unix_ms: i64,
    /// The node's reading of the steady clock, if any controller has given it one.
    pub(crate) steady_ms: Option<i64>,
}

pub(super) fn find_topic<'a>(
    image: &'a Image,
    named: &TopicRef,
) -> Result<&'a Arc<Topic>, ApiError> {
    let (id, error) = match named {
        TopicRef::Name(name) => {
            (image.topic_ids.get(name.as_str()), ResponseError::UnknownTopicOrPartition)
        }
        TopicRef::Id(id) => (Some(id), ResponseError::UnknownTopicId),
    };
    let topic = id.and_then(|id| image.topics.get(id));
    topic.ok_or_else(|| ApiError::new(error, "there is no such topic"))
}

/// Refuses what a node of format 1 could not decode, or would not apply.
pub(crate) fn require_format_2(image: &Image, purpose: &str) -> Result<(), ApiError> {
    if image.format < Format::V2 {
        let message = format!("the cluster needs format 2 {purpose}: upgrade every node first");
        return Err(ApiError::new(ResponseError::InvalidRequest, message));
    }
    Ok(())
}

pub(crate) fn duplicates<T: Ord + Copy>(items: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.filter(|&item| !seen.insert(item)).collect()
}

#[cfg(test)]
pub(crate) fn new_topic(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    let (assignments, settings) = (Vec::new(), BTreeMap::new());
    NewTopic { name: name.to_owned(), partitions, replication_factor, assignments, settings }
}
