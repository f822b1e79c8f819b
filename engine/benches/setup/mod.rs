//! A shard with partitions to write to, and no broker around it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use stave_engine::*;
use stave_protocol::batch::{Builder, Rules, Timestamps};
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, TopicId};

/// As in a broker. With glibc's allocator, page faults in new buffers would be most of a large write.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A broker's default for each shard.
pub(crate) const JOURNAL_BYTES: u64 = 32 << 20;
/// Likewise.
const CACHE_BYTES: usize = 16 << 20;

pub(crate) fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId::default(), index }
}

/// A batch of one record. It is random, in case the device compresses.
pub(crate) fn records(value_bytes: usize) -> Bytes {
    let (mut builder, mut value) = (Builder::default(), vec![0; value_bytes]);
    fastrand::fill(&mut value);
    builder.push(0, None, Some(&value));
    builder.finish(None)
}

pub(crate) fn settings(broker: i32) -> EngineConfig {
    let long = Duration::from_secs(3600);
    EngineConfig {
        broker: BrokerId(broker),
        cache_bytes: CACHE_BYTES,
        replica_lag_max: long,
        follower_reads: false,
        retention_check_interval: Duration::ZERO,
        scrub_interval: long,
        cleaner_enabled: false,
        cleaner_backoff: long,
        producer_id_expiration: long,
    }
}

/// Keeps everything, in segments of the default size.
pub(crate) fn log_config() -> LogConfig {
    LogConfig {
        segment_bytes: 1 << 30,
        segment_ms: i64::MAX,
        retention_bytes: None,
        retention_ms: None,
        compaction: None,
        min_insync_replicas: 1,
        commit_quorum: stave_engine::CommitQuorum::Isr,
        batch: Rules {
            max_bytes: 2 << 20,
            timestamps: Timestamps::CreateTime { before_max_ms: 1, after_max_ms: 1 },
            keys_required: false,
        },
    }
}

/// A shard with `partitions`, which broker 0 leads.
pub(crate) fn engine<D: Disk>(
    settings: EngineConfig,
    recovered: Recovered,
    disk: D,
    config: &LogConfig,
    replicas: i32,
    partitions: impl IntoIterator<Item = PartitionId>,
) -> Rc<Engine<D>> {
    let start = Instant::now();
    let clock = move || Moment::agreed(start.elapsed(), 0);
    let engine = Rc::new(Engine::new(settings, recovered, disk, clock));

    let replicas: Vec<_> = (0..replicas).map(BrokerId).collect();
    let member = BrokerInfo { epoch: BrokerEpoch(1), eligible: true, shards: 1 };
    let members = replicas.iter().map(|&id| (id, member)).collect();
    let state = PartitionState {
        isr: replicas.clone(),
        replicas,
        leader: Some(BrokerId(0)),
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
        ..PartitionState::default()
    };
    let assigned = partitions.into_iter().map(|id| (id, state.clone(), config.clone())).collect();
    engine.update(MetadataUpdate { members, assigned, ..MetadataUpdate::default() });
    engine
}
