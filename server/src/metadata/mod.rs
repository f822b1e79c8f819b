//! The cluster's committed metadata. Each core reads an immutable [`Image`] of it.

mod record;
mod schema;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub(crate) use record::{Change, MetadataRecord};
pub(crate) use schema::InFormat;
use stave_engine::PartitionState;
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, TopicId};
use uuid::Uuid;

use crate::admission::quotas::Quotas;
pub(crate) use crate::format::Format;
use crate::net::Address;
use crate::security::acl::Acls;
use crate::security::sasl::Users;

/// The metadata at one version. Topics that did not change share their `Arc` with the last image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    /// Rises by one with each committed change.
    pub(crate) version: u64,
    pub(crate) cluster_id: Uuid,
    pub(crate) brokers: BTreeMap<BrokerId, Broker>,
    pub(crate) topics: BTreeMap<TopicId, Arc<Topic>>,
    pub(crate) topic_ids: BTreeMap<Arc<str>, TopicId>,
    /// A broker removes a log only when its topic is named here, never because it is missing above.
    pub(crate) deleted_topics: Arc<BTreeSet<TopicId>>,
    /// The same topics, oldest deletion first.
    pub(crate) tombstones: Arc<VecDeque<Tombstone>>,
    pub(crate) last_broker_epoch: BrokerEpoch,
    /// No id from here up has been handed out.
    pub(crate) next_producer_id: i64,
    /// The brokers' settings that were changed while running. `None` has the cluster's defaults.
    pub(crate) broker_settings: BTreeMap<Option<BrokerId>, BTreeMap<String, String>>,
    pub(crate) users: Arc<Users>,
    pub(crate) quotas: Arc<Quotas>,
    /// Of operators' latest changes, oldest first.
    pub(crate) receipts: Arc<VecDeque<Receipt>>,
    pub(crate) acls: Arc<Acls>,
    /// Every node knows this format, so nodes may store and send what it added.
    pub(crate) format: Format,
    /// The cluster's clock, as the controller last stored it.
    pub(crate) time: Option<ClusterTime>,
    /// The foundings from which this one was recovered, oldest first.
    pub(crate) predecessors: Vec<Predecessor>,
    /// The leader epoch that each partition's latest unclean election began. From format 2.
    pub(crate) unclean_epochs: Arc<BTreeMap<PartitionId, LeaderEpoch>>,
}

impl Image {
    /// A partition and its topic.
    pub(crate) fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic, topic.partitions.get(usize::try_from(id.index).ok()?)?))
    }

    /// Whether a broker may lead and join an ISR.
    pub(crate) fn is_active(&self, id: BrokerId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.status == BrokerStatus::Active)
    }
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
    /// How far the date is ahead of the steady clock.
    pub(crate) date_offset_ms: i64,
    /// What that offset was when a majority first agreed on the date. `None` while none has.
    pub(crate) agreed_offset_ms: Option<i64>,
    /// The date has not jumped since the steady clock read this. It is `i64::MAX` while brokers
    /// use dates that differ.
    pub(crate) steady_since_ms: i64,
    /// Where the steady clock began, if no majority agreed on the date then, and otherwise
    /// `i64::MIN`. What format 1 has stamped ages only from here.
    pub(crate) aged_from_ms: i64,
}

/// A founding of the cluster that `stave recover` ended, and the last entry of its log that was kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Predecessor {
    pub(crate) founding: Uuid,
    pub(crate) term: u64,
    pub(crate) index: u64,
}

/// A registered broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) epoch: BrokerEpoch,
    pub(crate) status: BrokerStatus,
    /// Where clients reach it, by listener name.
    pub(crate) listeners: BTreeMap<String, Address>,
    /// Where other brokers reach it.
    pub(crate) internal: Address,
    pub(crate) shards: u16,
    pub(crate) rack: Option<String>,
    pub(crate) cluster_defaults: ClusterDefaults,
    /// Random for each run of the process.
    pub(crate) incarnation: Uuid,
    /// Random for each data directory.
    pub(crate) directory: Uuid,
    /// The newest version of the formats that it knows.
    pub(crate) version: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BrokerStatus {
    /// Without a session. Clients are not told of it.
    Fenced,
    /// May lead and join an ISR.
    Active,
    /// Still serves clients, but takes on nothing.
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
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) state: PartitionState,
    /// Kafka's ELR: replicas outside the ISR that still hold everything below HW, because HW has
    /// stood still since they left.
    pub(crate) eligible: Vec<BrokerId>,
    pub(crate) reassignment: Option<Box<Reassignment>>,
}

/// A move that is running. The partition's replicas are its target, and then those that will go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reassignment {
    /// The replicas before it began, however often its target has changed since.
    pub(crate) original: Vec<BrokerId>,
    pub(crate) target: Vec<BrokerId>,
}

impl Partition {
    /// The replicas as they were before any running move.
    pub(crate) fn original(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.state.replicas, |running| &running.original)
    }

    /// The replicas as they will be after it.
    pub(crate) fn target(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.state.replicas, |running| &running.target)
    }

    pub(crate) fn adding(&self) -> impl Iterator<Item = BrokerId> {
        self.target().iter().copied().filter(|id| !self.original().contains(id))
    }

    pub(crate) fn removing(&self) -> impl Iterator<Item = BrokerId> {
        self.state.replicas.iter().copied().filter(|id| !self.target().contains(id))
    }

    /// How many must be in sync for HW to move, given the topic's minimum. Replicas that are being
    /// added do not raise it, or writes would stop until they had caught up.
    pub(crate) fn min_isr(&self, min_insync_replicas: usize) -> usize {
        min_insync_replicas.clamp(1, self.original().len())
    }
}

/// The settings of one node that protect records, and that only the controller can act on.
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

/// What is remembered of a deleted topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tombstone {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    /// The request that deleted it, so that a second copy does not delete the name's next life.
    pub(crate) request: Uuid,
}

/// What is remembered of an operator's change, so that a second copy of it is not applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) request: Uuid,
    /// Kafka's error code for each item.
    pub(crate) codes: Vec<i16>,
}
