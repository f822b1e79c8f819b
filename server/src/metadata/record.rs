//! The records of the metadata log, and how each changes an [`Image`].
//!
//! A record states a result and applying it decides nothing, so every later version replays an old
//! log to the same image.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use stave_engine::CommitQuorum;
use stave_protocol::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use uuid::Uuid;

use super::{
    Broker, BrokerStatus, ClusterTime, Format, Image, Partition, PlannedChange, Receipt, Tombstone,
    Topic,
};
use crate::admission::quotas::{Entity, Rates};
use crate::security::acl::Acl;
use crate::security::sasl::{Credential, Hash, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MetadataRecord {
    /// The first founding.
    Cluster(Uuid),
    Broker(BrokerId, Broker),
    BrokerStatus(BrokerId, BrokerStatus),
    Topic(Arc<Topic>),
    Partition(PartitionId, Partition),
    DeleteTopic(Tombstone),
    ForgetOldestTombstone,
    NextProducerId(i64),
    Receipt(Receipt),
    ForgetOldestReceipt,
    TopicSettings(TopicId, BTreeMap<String, String>),
    MinInsyncReplicas(TopicId, usize),
    BrokerSettings(Option<BrokerId>, BTreeMap<String, String>),
    MorePartitions(TopicId, Vec<Partition>),
    UnregisterBroker(BrokerId),
    /// Sets a user's SCRAM credential, or deletes it if `None`.
    Credential(String, Hash, Option<Arc<Credential>>),
    SaltKey(Secret<[u8; 32]>),
    Quota(Entity, Rates),
    Acl(Acl),
    DeleteAcl(Acl),
    /// Every node knows this format. From now on, a node that does not is refused.
    Format(Format),
    Time(ClusterTime),
    /// Only in a cluster's first change.
    ClusterId(String),
    /// The leader of this epoch may lack committed records, so followers may cut theirs.
    UncleanElection(PartitionId, LeaderEpoch),
    CommitQuorum(TopicId, CommitQuorum),
    /// Follows a `Partition` record, whose schema has neither field.
    Slack(PartitionId, u8, Option<PlannedChange>),
    GroupSettings(String, BTreeMap<String, String>),
    WorkQuota(Entity, Rates),
}

impl MetadataRecord {
    /// The record that must follow this one, if its schema leaves out a field that is set.
    pub(crate) fn supplement(&self) -> Option<Self> {
        match self {
            Self::Topic(topic) => Self::topic_supplement(topic),
            Self::Partition(id, partition) => Self::partition_supplement(*id, partition),
            _ => None,
        }
    }

    pub(super) fn topic_supplement(topic: &Topic) -> Option<Self> {
        let is_set = topic.commit_quorum != CommitQuorum::default();
        is_set.then_some(Self::CommitQuorum(topic.id, topic.commit_quorum))
    }

    pub(super) fn partition_supplement(id: PartitionId, partition: &Partition) -> Option<Self> {
        let (slack, planned) = (partition.state.slack, partition.planned);
        (slack > 0 || planned.is_some()).then_some(Self::Slack(id, slack, planned))
    }
}

/// One entry of the metadata log: records that take effect together, or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    /// The version of the image that the records were computed from.
    pub(crate) based_on: u64,
    /// If empty, the change only checks that `based_on` is still the latest version.
    pub(crate) records: Vec<MetadataRecord>,
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records on version {}", self.records.len(), self.based_on)
    }
}

impl Image {
    /// Applies a committed change. Returns false if it was computed from another version.
    pub(crate) fn apply(&mut self, change: &Change) -> bool {
        if change.based_on != self.version {
            return false;
        }
        change.records.iter().for_each(|record| self.apply_record(record));
        self.version += u64::from(!change.records.is_empty());
        true
    }

    /// Applies one record and leaves the version alone.
    pub(crate) fn apply_record(&mut self, record: &MetadataRecord) {
        match record {
            MetadataRecord::Cluster(id) => self.first_founding = *id,
            MetadataRecord::ClusterId(id) => self.assigned_id = Some(id.clone()),
            MetadataRecord::Broker(id, broker) => {
                self.last_broker_epoch = broker.epoch;
                self.brokers.insert(*id, broker.clone());
            }
            MetadataRecord::BrokerStatus(id, status) => {
                self.brokers.get_mut(id).expect("a record names a known broker").status = *status;
            }
            MetadataRecord::Topic(topic) => {
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            MetadataRecord::Partition(id, partition) => {
                self.topic_mut(id.topic).partitions[id.index as usize].clone_from(partition);
            }
            MetadataRecord::DeleteTopic(tombstone) => {
                self.topics.remove(&tombstone.id);
                self.topic_ids.remove(&tombstone.name);
                Arc::make_mut(&mut self.unclean_epochs).retain(|id, _| id.topic != tombstone.id);
                Arc::make_mut(&mut self.deleted_topics).insert(tombstone.id);
                Arc::make_mut(&mut self.tombstones).push_back(tombstone.clone());
            }
            MetadataRecord::ForgetOldestTombstone => {
                let oldest = Arc::make_mut(&mut self.tombstones).pop_front();
                let oldest = oldest.expect("a record names a known tombstone");
                Arc::make_mut(&mut self.deleted_topics).remove(&oldest.id);
            }
            MetadataRecord::NextProducerId(id) => self.next_producer_id = *id,
            MetadataRecord::Receipt(receipt) => {
                Arc::make_mut(&mut self.receipts).push_back(receipt.clone())
            }
            MetadataRecord::ForgetOldestReceipt => {
                drop(Arc::make_mut(&mut self.receipts).pop_front())
            }
            MetadataRecord::TopicSettings(id, settings) => {
                self.topic_mut(*id).settings.clone_from(settings)
            }
            MetadataRecord::MinInsyncReplicas(id, count) => {
                self.topic_mut(*id).min_insync_replicas = *count
            }
            MetadataRecord::BrokerSettings(id, settings) => {
                self.broker_settings.insert(*id, settings.clone());
                self.broker_settings.retain(|_, settings| !settings.is_empty());
            }
            MetadataRecord::GroupSettings(group, settings) if settings.is_empty() => {
                self.group_settings.remove(group);
            }
            MetadataRecord::GroupSettings(group, settings) => {
                self.group_settings.insert(group.clone(), settings.clone());
            }
            MetadataRecord::MorePartitions(id, partitions) => {
                self.topic_mut(*id).partitions.extend(partitions.iter().cloned());
            }
            MetadataRecord::Credential(name, hash, credential) => {
                Arc::make_mut(&mut self.users).set(name, *hash, credential.clone());
            }
            MetadataRecord::SaltKey(key) => {
                Arc::make_mut(&mut self.users).salt_key = Some(key.clone())
            }
            MetadataRecord::Quota(entity, rates) => {
                Arc::make_mut(&mut self.quotas).set(entity, *rates)
            }
            MetadataRecord::WorkQuota(entity, rates) => {
                Arc::make_mut(&mut self.work_quotas).set(entity, *rates)
            }
            MetadataRecord::Acl(acl) => Arc::make_mut(&mut self.acls).insert(acl),
            MetadataRecord::DeleteAcl(acl) => Arc::make_mut(&mut self.acls).remove(acl),
            MetadataRecord::Format(format) => self.format = *format,
            MetadataRecord::Time(time) => self.time = Some(*time),
            MetadataRecord::UncleanElection(id, epoch) => {
                Arc::make_mut(&mut self.unclean_epochs).insert(*id, *epoch);
            }
            MetadataRecord::CommitQuorum(id, quorum) => self.topic_mut(*id).commit_quorum = *quorum,
            MetadataRecord::Slack(id, slack, planned) => {
                let partition = &mut self.topic_mut(id.topic).partitions[id.index as usize];
                (partition.state.slack, partition.planned) = (*slack, *planned);
            }
            MetadataRecord::UnregisterBroker(id) => {
                self.brokers.remove(id);
                self.broker_settings.remove(&Some(*id));
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("a record names a known topic"))
    }
}
