//! The parameters of a run: those that are fixed, and those that each seed draws.

use std::time::Duration;

use fastrand::Rng;
use stave_engine::{CommitQuorum, LogConfig};
use stave_protocol::TopicId;
use stave_protocol::batch::{Rules, Timestamps};
use uuid::Uuid;

use super::{compaction, ms};
use crate::config::{GroupConfig, MigrationPolicy, SessionConfig, TransactionConfig};
use crate::metadata::{INTERNAL_TOPICS, Topic};

pub(super) const TICK: Duration = ms(50);
pub(super) const LAG_MAX: Duration = ms(500);
pub(super) const SESSION: SessionConfig =
    SessionConfig { heartbeat_interval: ms(150), fixed_timeout: Some(ms(700)) };
pub(super) const GROUPS: GroupConfig = GroupConfig {
    broker: stave_protocol::BrokerId(0),
    initial_rebalance_delay: ms(50),
    session_timeout_min: ms(100),
    session_timeout_max: ms(5000),
    classic_members_max: 100,
    consumer_heartbeat_interval: ms(100),
    consumer_session_timeout: ms(800),
    consumer_assignment_interval: ms(0),
    consumer_bounds: [(ms(0), ms(5000)); 3],
    consumer_members_max: 100,
    migration_policy: MigrationPolicy::Bidirectional,
    offset_metadata_max_bytes: 4096,
    retention: Duration::from_secs(3600),
    retention_check_interval: ms(500),
};
pub(super) const TRANSACTIONS: TransactionConfig =
    TransactionConfig { timeout_max_ms: 5000, id_expiration_ms: 60_000 };
pub(super) const KEPT: TopicId = TopicId(Uuid::from_u128(1));
pub(super) const EXPIRING: TopicId = TopicId(Uuid::from_u128(2));

/// The parameters of a run. Sizes are tiny, so that journals wrap and segments roll within it.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) nodes: usize,
    pub(super) shards: u16,
    pub(super) unclean: bool,
    /// The cluster's default, from which an operator may switch any topic.
    pub(super) commit_quorum: CommitQuorum,
    /// Whether the brokers have a replica selector.
    pub(super) follower_reads: bool,
    pub(super) unlucky_node: usize,
    pub(super) journal_bytes: u64,
    pub(super) cache_bytes: usize,
    segment_bytes: u64,
    /// Whether the topic with retention by size also has a short `retention.ms`.
    pub(super) expires_by_age: bool,
    /// The longest pause between a client's requests.
    pub(super) pause_ms: u64,
    /// Faults begin within this time.
    pub(super) faults_ms: u64,
}

impl Plan {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let nodes = rng.choice([3, 3, 3, 4, 4, 4, 5]).unwrap();
        Self {
            nodes,
            shards: rng.u16(1..3),
            unclean: rng.u8(..10) == 0,
            commit_quorum: if rng.bool() { CommitQuorum::Majority } else { CommitQuorum::Isr },
            unlucky_node: rng.usize(..nodes),
            journal_bytes: 4096 * rng.u64(4..24),
            cache_bytes: rng.usize(2000..60_000),
            segment_bytes: rng.u64(1000..60_000),
            expires_by_age: rng.bool(),
            pause_ms: rng.u64(100..400),
            faults_ms: rng.u64(300..3000),
            follower_reads: rng.bool(),
        }
    }

    pub(super) fn keeps_all(&self, topic: TopicId) -> bool {
        topic == KEPT
    }

    pub(super) fn log_config(&self, topic: &Topic) -> LogConfig {
        let timestamps = Timestamps::CreateTime { before_max_ms: i64::MAX, after_max_ms: i64::MAX };
        let expires = topic.id == EXPIRING;
        let retention_ms = if expires && self.expires_by_age { 600 } else { 3_600_000 };
        LogConfig {
            segment_bytes: self.segment_bytes,
            segment_ms: 2000,
            retention_bytes: expires.then_some(8000),
            retention_ms: (!is_compacted(topic)).then_some(retention_ms),
            compaction: is_compacted(topic).then_some(compaction::CONFIG),
            min_insync_replicas: topic.min_insync_replicas,
            commit_quorum: topic.commit_quorum,
            batch: Rules { max_bytes: 1 << 20, timestamps, keys_required: false },
        }
    }
}

pub(super) fn is_compacted(topic: &Topic) -> bool {
    topic.id == compaction::TOPIC || INTERNAL_TOPICS.contains(&&*topic.name)
}
