//! The cluster's committed metadata. Each shard reads an immutable [`Image`] of it.

mod names;
mod partitions;
mod record;
mod schema;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
pub(crate) use names::{METADATA_TOPIC, check_topic_name};
pub(crate) use partitions::Partitions;
pub(crate) use record::{Change, MetadataRecord};
pub(crate) use schema::InFormat;
use stave_engine::{CommitQuorum, PartitionState};
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, TopicId};
use uuid::Uuid;

use crate::admission::quotas::{Flow, Quotas};
pub(crate) use crate::format::Format;
use crate::net::Address;
use crate::security::acl::Acls;
use crate::security::sasl::Users;

/// The metadata at one version. It shares with the last image whatever did not change, so a copy
/// and a comparison cost what has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    /// Rises by one with each committed change.
    pub(crate) version: u64,
    /// Random, so it tells this cluster from any other, even one that was given the same id.
    pub(crate) first_founding: Uuid,
    /// The cluster id, if the cluster was founded in format 2 or later.
    pub(crate) assigned_id: Option<String>,
    pub(crate) brokers: BTreeMap<BrokerId, Broker>,
    pub(crate) topics: OrdMap<TopicId, Arc<Topic>>,
    pub(crate) topic_ids: OrdMap<Arc<str>, TopicId>,
    /// A broker removes a log only if its topic is here, never because `topics` lacks it.
    pub(crate) deleted_topics: Arc<BTreeSet<TopicId>>,
    /// The same topics, oldest deletion first.
    pub(crate) tombstones: Arc<VecDeque<Tombstone>>,
    pub(crate) last_broker_epoch: BrokerEpoch,
    /// The first producer id that has not been allocated.
    pub(crate) next_producer_id: i64,
    /// Dynamic broker configs (KIP-226). The key `None` has the cluster-wide defaults.
    pub(crate) broker_settings: BTreeMap<Option<BrokerId>, BTreeMap<String, String>>,
    /// The settings of single groups (KIP-848), by group id. From format 2.
    pub(crate) group_settings: OrdMap<String, BTreeMap<String, String>>,
    pub(crate) users: Arc<Users>,
    /// The quotas on bytes.
    pub(crate) quotas: Arc<Quotas>,
    /// The quotas on request time and on mutations. From format 2.
    pub(crate) work_quotas: Arc<Quotas>,
    /// The results of the latest admin requests, oldest first.
    pub(crate) receipts: Arc<VecDeque<Receipt>>,
    pub(crate) acls: Arc<Acls>,
    /// Every node knows this format, so nodes may store and send what it added.
    pub(crate) format: Format,
    /// The cluster's clock, as the controller last stored it.
    pub(crate) time: Option<ClusterTime>,
    /// The foundings that `stave recover` ended on the way to this one, oldest first.
    pub(crate) predecessors: Vec<Predecessor>,
    /// The leader epoch that each partition's latest unclean election began. From format 2.
    pub(crate) unclean_epochs: Arc<BTreeMap<PartitionId, LeaderEpoch>>,
}

impl Image {
    /// The id that clients see. It never changes.
    pub(crate) fn cluster_id(&self) -> String {
        self.assigned_id.clone().unwrap_or_else(|| self.first_founding.to_string())
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic, topic.partitions.get(usize::try_from(id.index).ok()?)?))
    }

    /// Each topic that is new or has changed since `old`, with its state there.
    pub(crate) fn changed_topics<'a>(
        &'a self,
        old: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a Topic>, &'a Topic)> {
        old.topics.diff(&self.topics).filter_map(|item| match item {
            DiffItem::Add(_, new) => Some((None, &**new)),
            DiffItem::Update { old: (_, old), new: (_, new) } => Some((Some(&**old), &**new)),
            DiffItem::Remove(..) => None,
        })
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics.values().flat_map(|topic| {
            let ids = (0..).map(|index| PartitionId { topic: topic.id, index });
            ids.zip(topic.partitions.iter())
        })
    }

    /// The table that has the quotas on `flow`.
    pub(crate) fn quotas_on(&self, flow: Flow) -> &Arc<Quotas> {
        if flow.is_work() { &self.work_quotas } else { &self.quotas }
    }

    /// Whether a broker may lead and join an ISR.
    pub(crate) fn is_active(&self, id: BrokerId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.status == BrokerStatus::Active)
    }
}

/// What an operator gives to a cluster that is yet to be founded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Preset {
    pub(crate) cluster_id: Option<String>,
    /// From `kafka-storage.sh format --add-scram`, and from Bitnami's variables.
    pub(crate) users: Users,
}

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Only coordinators write to these.
pub(crate) const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

/// A reading of the cluster's clock. `controller/cluster_clock.rs` has the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClusterTime {
    /// The steady clock, by which everything that expires is stamped and aged.
    pub(crate) steady_ms: i64,
    /// How far the wall clock is ahead of the steady clock.
    pub(crate) date_offset_ms: i64,
    /// `date_offset_ms` when a majority first agreed on the date, or `None` if none has.
    pub(crate) agreed_offset_ms: Option<i64>,
    /// The date has not jumped since the steady clock read this. It is `i64::MAX` while brokers
    /// use dates that differ.
    pub(crate) steady_since_ms: i64,
    /// The steady clock's first reading if no majority agreed on the date then, else `i64::MIN`.
    /// Timestamps written in format 1 age only from this time.
    pub(crate) aged_from_ms: i64,
}

/// A founding (see [`crate::cluster::raft`]) that `stave recover` ended, and its last kept entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Predecessor {
    pub(crate) founding: Uuid,
    pub(crate) term: u64,
    pub(crate) index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) epoch: BrokerEpoch,
    pub(crate) status: BrokerStatus,
    /// The advertised listeners, by name.
    pub(crate) listeners: BTreeMap<String, Address>,
    /// The address of its internal port, which other nodes dial.
    pub(crate) internal: Address,
    pub(crate) shards: u16,
    pub(crate) rack: Option<String>,
    pub(crate) cluster_defaults: ClusterDefaults,
    /// Random for each start of the process.
    pub(crate) incarnation: Uuid,
    /// Random for each data directory.
    pub(crate) directory: Uuid,
    /// The newest [`Format`] that the broker knows.
    pub(crate) version: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BrokerStatus {
    /// Has no session, and is left out of Metadata responses.
    Fenced,
    /// May lead and join an ISR.
    Active,
    /// In controlled shutdown: still serves clients, but may not lead or join an ISR.
    ShuttingDown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    /// The settings that were given for this topic, by Kafka's names.
    pub(crate) settings: BTreeMap<String, String>,
    /// Fixed in the metadata, so that leaders and the controller cannot disagree on it.
    pub(crate) min_insync_replicas: usize,
    /// Fixed for the same reason, since a majority raises that minimum.
    pub(crate) commit_quorum: CommitQuorum,
    pub(crate) partitions: Partitions,
}

impl Topic {
    /// How many must be in sync for HW to move, in a partition with this many replicas.
    pub(crate) fn min_isr(&self, replicas: usize) -> usize {
        let least = match self.commit_quorum {
            CommitQuorum::Isr => 1,
            CommitQuorum::Majority => replicas / 2 + 1,
        };
        self.min_insync_replicas.clamp(least, replicas)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) state: PartitionState,
    pub(crate) reassignment: Option<Box<Reassignment>>,
    /// While this is set, the leader aims for slack 0.
    pub(crate) planned: Option<PlannedChange>,
}

/// A change that waits until every member of the ISR has every committed record. A later variant
/// replaces an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PlannedChange {
    EndOfMove,
    PreferredElection,
    LeaderShutdown,
}

/// A reassignment in progress. The partition's replicas are `target`, then those being removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reassignment {
    /// The replicas before the reassignment began, however often its target has changed since.
    pub(crate) original: Vec<BrokerId>,
    pub(crate) target: Vec<BrokerId>,
}

impl Partition {
    pub(crate) fn new(state: PartitionState) -> Self {
        Self { state, reassignment: None, planned: None }
    }

    /// The replicas before any reassignment in progress.
    pub(crate) fn original(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.state.replicas, |running| &running.original)
    }

    /// The replicas after any reassignment in progress.
    pub(crate) fn target(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.state.replicas, |running| &running.target)
    }

    pub(crate) fn adding(&self) -> impl Iterator<Item = BrokerId> {
        self.target().iter().copied().filter(|id| !self.original().contains(id))
    }

    pub(crate) fn removing(&self) -> impl Iterator<Item = BrokerId> {
        self.state.replicas.iter().copied().filter(|id| !self.target().contains(id))
    }

    /// How many must be in sync for HW to move. Replicas that are being added do not raise that, or
    /// writes would stop until they had caught up.
    pub(crate) fn min_isr(&self, topic: &Topic) -> usize {
        topic.min_isr(self.original().len())
    }
}

/// A node's settings that protect records. The controller applies the strictest of all nodes'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterDefaults {
    /// `default.replication.factor`.
    pub(crate) replication_factor: Option<i16>,
    pub(crate) min_insync_replicas: Option<usize>,
    /// `delete.topic.enable` is false.
    pub(crate) keep_topics: bool,
}

impl ClusterDefaults {
    pub(crate) fn strictest(self, other: Self) -> Self {
        Self {
            replication_factor: self.replication_factor.max(other.replication_factor),
            min_insync_replicas: self.min_insync_replicas.max(other.min_insync_replicas),
            keep_topics: self.keep_topics || other.keep_topics,
        }
    }
}

/// The record of a deleted topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tombstone {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    /// The request that deleted it, so that a retry does not delete a new topic of the same name.
    pub(crate) request: Uuid,
}

/// The result of an admin request, kept so that a retry is not applied again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) request: Uuid,
    /// Kafka's error code for each item.
    pub(crate) codes: Vec<i16>,
}
