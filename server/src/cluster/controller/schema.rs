//! Requests to the controller and its answers, as they are sent. See `docs/internals/formats.md`.
//!
//! A variant from format 2 may be sent only once the sender's image has that format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use stave_engine::{IsrOutcome, IsrProposal};
use stave_protocol::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, ShardId, TopicId, schema,
};
use uuid::Uuid;

use super::*;
use crate::config::dynamic::Edits;
use crate::metadata::ClusterTime;
use crate::net::Address;
use crate::security::acl::Acl;
use crate::security::sasl::{Credential, Hash, Secret};

// Format 1.
schema! {
    enum Request {
        Register {
            registration: Registration,
            replaces: Option<BrokerEpoch>,
        },
        Heartbeat(Heartbeat),
        ShutDown {
            broker: BrokerId,
            epoch: BrokerEpoch,
            moved_in: Option<u64>,
        },
        AlterIsr {
            broker: BrokerId,
            epoch: BrokerEpoch,
            proposals: Vec<IsrProposal>,
        },
        CreateTopics {
            topics: Vec<(TopicId, NewTopic)>,
            validate_only: bool,
        },
        DeleteTopics {
            request: Uuid,
            topics: Vec<TopicRef>,
        },
        ProducerIds,
        Admin {
            request: Uuid,
            change: Admin,
        },
        // From format 2.
        ReportDate(DateReport),
        ReportReplicas {
            broker: BrokerId,
            epoch: BrokerEpoch,
            reports: Vec<ReplicaReport>,
        },
        DescribeOffline,
        TimedHeartbeat(Heartbeat, Duration),
        AlterIsrAndSlack {
            broker: BrokerId,
            epoch: BrokerEpoch,
            proposals: Vec<(IsrProposal, u8)>,
        },
    }

    struct Heartbeat {
        broker: BrokerId,
        epoch: BrokerEpoch,
        activate: bool,
        seen: u64,
    }

    enum Answer {
        NotController,
        Accepted,
        Released,
        Occupied,
        Duplicate(Address),
        Isr(Vec<IsrOutcome>),
        Created {
            version: u64,
            results: Vec<Result<CreatedTopic, ApiError>>,
        },
        Deleted {
            version: u64,
            results: Vec<Result<DeletedTopic, ApiError>>,
        },
        ProducerIds(Range<i64>),
        Administered {
            version: u64,
            results: Vec<Result<(), ApiError>>,
        },
        Unregistered,
        // From format 2.
        Time(Option<ClusterTime>),
        ReportsWanted,
        Stale,
        Offline {
            version: u64,
            partitions: Vec<OfflinePartition>,
        },
    }

    struct Registration {
        broker: BrokerId,
        incarnation: Uuid,
        directory: Uuid,
        version: u16,
        listeners: BTreeMap<String, Address>,
        internal: Address,
        shards: u16,
        rack: Option<String>,
        cluster_defaults: ClusterDefaults,
        damage: Damage,
        ends: LogEnds,
    }

    struct LogEnd {
        epoch: Option<LeaderEpoch>,
        offset: Offset,
    }

    struct Damage {
        shards: Vec<ShardId>,
        shards_then: u16,
    }

    struct NewTopic {
        name: String,
        partitions: i32,
        replication_factor: i16,
        assignments: Vec<(i32, Vec<BrokerId>)>,
        settings: BTreeMap<String, String>,
    }

    struct CreatedTopic {
        id: TopicId,
        partitions: i32,
        replication_factor: i16,
    }

    enum TopicRef {
        Name(String),
        Id(TopicId),
    }

    struct ApiError {
        code: i16,
        message: String,
    }

    enum Admin {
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
            topics: Vec<(String, Vec<i32>)>,
        },
        UnregisterBroker(BrokerId),
        Reassign {
            topics: Vec<(String, Vec<Move>)>,
            allow_replication_factor_change: bool,
        },
        AlterUsers {
            changes: Vec<UserChange>,
            salt_key: Secret<[u8; 32]>,
        },
        CreateAcls(Vec<Acl>),
        DeleteAcls(Vec<Acl>),
    }

    enum Resource {
        Topic(String),
        Broker(Option<BrokerId>),
        // From format 2.
        Group(String),
    }

    struct MorePartitions {
        topic: String,
        count: i32,
        assignments: Option<Vec<Vec<BrokerId>>>,
    }

    enum Election {
        Preferred,
        Unclean,
    }

    struct UserChange {
        name: String,
        hash: Hash,
        credential: Option<Arc<Credential>>,
    }

    struct Move {
        partition: i32,
        replicas: Option<Vec<BrokerId>>,
    }
}

// Format 2.
schema! {
    struct DateReport {
        node: BrokerId,
        unix_ms: i64,
        steady_ms: Option<i64>,
    }

    struct ReplicaReport {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        start: Offset,
        end: LogEnd,
        disk_healthy: bool,
        was_in_isr: bool,
    }

    struct OfflinePartition {
        partition: PartitionId,
        waits_for: Vec<BrokerId>,
        winner: Option<BrokerId>,
    }
}
