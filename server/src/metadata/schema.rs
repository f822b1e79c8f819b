//! The metadata as it is stored in Raft's files and sent between nodes.
//! See `docs/internals/formats.md`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stave_engine::{CommitQuorum, PartitionState};
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, TopicId, schema};
use uuid::Uuid;

use super::*;
use crate::admission::quotas::{Entity, Quotas, Rates};
use crate::security::acl::{Acl, Acls};
use crate::security::sasl::{Credential, Hash, Secret, Users};

// Format 1.
schema! {
    struct Broker {
        epoch: BrokerEpoch,
        status: BrokerStatus,
        listeners: BTreeMap<String, Address>,
        internal: Address,
        shards: u16,
        rack: Option<String>,
        cluster_defaults: ClusterDefaults,
        incarnation: Uuid,
        directory: Uuid,
        version: u16,
    }

    enum BrokerStatus {
        Fenced,
        Active,
        ShuttingDown,
    }

    struct Address {
        host: String,
        port: u16,
    }

    struct Topic {
        id: TopicId,
        name: Arc<str>,
        settings: BTreeMap<String, String>,
        min_insync_replicas: usize,
        partitions: Partitions,
        #[serde(skip)]
        commit_quorum: CommitQuorum,
    }

    struct Partition {
        state: PartitionState,
        reassignment: Option<Box<Reassignment>>,
        #[serde(skip)]
        planned: Option<PlannedChange>,
    }

    struct Reassignment {
        original: Vec<BrokerId>,
        target: Vec<BrokerId>,
    }

    struct ClusterDefaults {
        replication_factor: Option<i16>,
        min_insync_replicas: Option<usize>,
        keep_topics: bool,
    }

    struct Tombstone {
        id: TopicId,
        name: Arc<str>,
        request: Uuid,
    }

    struct Receipt {
        request: Uuid,
        codes: Vec<i16>,
    }

    enum MetadataRecord {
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
        Credential(String, Hash, Option<Arc<Credential>>),
        SaltKey(Secret<[u8; 32]>),
        Quota(Entity, Rates),
        Acl(Acl),
        DeleteAcl(Acl),
        // From format 2.
        Format(Format),
        Time(ClusterTime),
        UncleanElection(PartitionId, LeaderEpoch),
        CommitQuorum(TopicId, CommitQuorum),
        Slack(PartitionId, u8, Option<PlannedChange>),
        ClusterId(String),
        GroupSettings(String, BTreeMap<String, String>),
        WorkQuota(Entity, Rates),
    }

    struct Change {
        based_on: u64,
        records: Vec<MetadataRecord>,
    }
}

// Format 2.
schema! {
    struct Format(u16);

    enum PlannedChange {
        EndOfMove,
        PreferredElection,
        LeaderShutdown,
    }

    struct Predecessor {
        founding: Uuid,
        term: u64,
        index: u64,
    }

    struct ClusterTime {
        steady_ms: i64,
        date_offset_ms: i64,
        agreed_offset_ms: Option<i64>,
        steady_since_ms: i64,
        aged_from_ms: i64,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Image")]
struct ImageV1 {
    version: u64,
    first_founding: Uuid,
    brokers: BTreeMap<BrokerId, Broker>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    topic_ids: OrdMap<Arc<str>, TopicId>,
    deleted_topics: Arc<BTreeSet<TopicId>>,
    tombstones: Arc<VecDeque<Tombstone>>,
    last_broker_epoch: BrokerEpoch,
    next_producer_id: i64,
    broker_settings: BTreeMap<Option<BrokerId>, BTreeMap<String, String>>,
    users: Arc<Users>,
    quotas: Arc<Quotas>,
    receipts: Arc<VecDeque<Receipt>>,
    acls: Arc<Acls>,
    #[serde(skip)]
    group_settings: OrdMap<String, BTreeMap<String, String>>,
    #[serde(skip)]
    work_quotas: Arc<Quotas>,
    #[serde(skip)]
    format: Format,
    #[serde(skip)]
    assigned_id: Option<String>,
    #[serde(skip)]
    time: Option<ClusterTime>,
    #[serde(skip)]
    predecessors: Vec<Predecessor>,
    #[serde(skip)]
    unclean_epochs: Arc<BTreeMap<PartitionId, LeaderEpoch>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Image")]
struct ImageV2 {
    version: u64,
    first_founding: Uuid,
    brokers: BTreeMap<BrokerId, Broker>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    topic_ids: OrdMap<Arc<str>, TopicId>,
    deleted_topics: Arc<BTreeSet<TopicId>>,
    tombstones: Arc<VecDeque<Tombstone>>,
    last_broker_epoch: BrokerEpoch,
    next_producer_id: i64,
    broker_settings: BTreeMap<Option<BrokerId>, BTreeMap<String, String>>,
    users: Arc<Users>,
    quotas: Arc<Quotas>,
    receipts: Arc<VecDeque<Receipt>>,
    acls: Arc<Acls>,
    group_settings: OrdMap<String, BTreeMap<String, String>>,
    work_quotas: Arc<Quotas>,
    format: Format,
    assigned_id: Option<String>,
    time: Option<ClusterTime>,
    predecessors: Vec<Predecessor>,
    unclean_epochs: Arc<BTreeMap<PartitionId, LeaderEpoch>>,
}

/// Format 2 follows an image with the [supplements](MetadataRecord::supplement) of its topics and
/// partitions.
#[derive(Serialize, Deserialize)]
struct Supplemented(#[serde(with = "ImageV2")] Image, Vec<MetadataRecord>);

impl From<Image> for Supplemented {
    fn from(image: Image) -> Self {
        let topics = image.topics.values().map(|topic| MetadataRecord::topic_supplement(topic));
        let partitions =
            image.partitions().map(|(id, one)| MetadataRecord::partition_supplement(id, one));
        let supplements = topics.chain(partitions).flatten().collect();
        Self(image, supplements)
    }
}

impl From<Supplemented> for Image {
    fn from(Supplemented(mut image, supplements): Supplemented) -> Self {
        supplements.iter().for_each(|record| image.apply_record(record));
        image
    }
}

/// An image in the schema of one format, which must be the image's own when it is written.
pub(crate) struct InFormat<const FORMAT: u16>(pub(crate) Arc<Image>);

impl<const FORMAT: u16> Serialize for InFormat<FORMAT> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        assert_eq!(self.0.format, Format(FORMAT));
        match self.0.format {
            Format::V1 => ImageV1::serialize(&self.0, to),
            _ => Supplemented::from(Image::clone(&self.0)).serialize(to),
        }
    }
}

impl<'de, const FORMAT: u16> Deserialize<'de> for InFormat<FORMAT> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let image = match Format(FORMAT) {
            Format::V1 => ImageV1::deserialize(from)?,
            _ => Supplemented::deserialize(from)?.into(),
        };
        Ok(Self(Arc::new(image)))
    }
}
