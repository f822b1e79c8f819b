//! Everything that one shard decides, as a state machine with no socket, file or clock.
//!
//! Metadata, client requests, peer frames, finished disk work and the time go in. Frames, disk work
//! and ISR proposals are taken out, and [`Wake`]s say when there may be some.
//!
//! [`ReplicaManager`] itself keeps the roles, HW and client requests. The [`Cleaner`], the
//! [`Repairer`] and the [`Scrubber`] own their state and report what happened; `maintenance` joins
//! them to the rest.

mod cleaner;
mod clients;
mod deletion;
mod disk_health;
mod fetch;
mod follower_reads;
mod maintenance;
mod offsets;
mod refused;
mod repair;
mod replication;
mod retention;
mod roles;
mod round_robin;
mod scrub;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stave_protocol::{BrokerId, PartitionId};

use self::cleaner::Cleaner;
pub(crate) use self::cleaner::CleanerIo;
pub use self::clients::{Acks, Appended, Bounds};
use self::disk_health::DiskHealth;
pub(crate) use self::fetch::ConsumerRead;
pub use self::fetch::{Fetched, Isolation, ReadOptions, ReadPosition};
pub(crate) use self::offsets::LookupStep;
pub use self::offsets::{Found, OffsetQuery};
use self::refused::Refused;
use self::repair::Repairer;
pub use self::replication::Throttle;
pub use self::replication::frame::ProtocolError;
#[cfg(test)]
pub(crate) use self::replication::frame::bounds_frame;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::replication::frame::{fix_batch_crcs, rare_frames};
pub(crate) use self::replication::{Backlog, Loaded, RescueStep};
use self::replication::{Links, Throttles, Truncations};
pub use self::roles::MetadataUpdate;
use self::scrub::Scrubber;
pub use self::transactions::{OpenTransaction, TransactionVersion, VerificationGuard};
use crate::replica::{CommitTimes, LinkId, Members, Peer, Replica, Replicas, Role};
use crate::store::{Advance, Recovered, Store, unwritten_bytes};
use crate::{IsrProposal, Moment};

/// A shard's settings.
#[derive(Clone, Copy, Debug)]
pub struct EngineConfig {
    /// This broker.
    pub broker: BrokerId,
    /// This shard's memory for the ends of its logs.
    pub cache_bytes: usize,
    /// `replica.lag.time.max.ms`.
    pub replica_lag_max: Duration,
    /// Whether leaders send consumers to followers, and so tell those of each new HW at once.
    pub follower_reads: bool,
    /// `log.retention.check.interval.ms`.
    pub retention_check_interval: Duration,
    /// `producer.id.expiration.ms`.
    pub producer_id_expiration: Duration,
    /// The least time from the start of one pass over every segment to the start of the next.
    pub scrub_interval: Duration,
    /// `log.cleaner.enable`. Without it, the shard still compacts as far as other leaders do.
    pub cleaner_enabled: bool,
    /// `log.cleaner.backoff.ms`.
    pub cleaner_backoff: Duration,
}

impl EngineConfig {
    /// How much of the cache may hold batches that are in no segment yet. More would only add
    /// latency.
    pub fn unwritten_bytes(&self) -> usize {
        unwritten_bytes(self.cache_bytes)
    }
}

/// How often rare things have happened on a shard since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// A follower cut records that its leader does not have.
    pub truncations: u64,
    /// A follower started again at its leader's first offset.
    pub resets: u64,
    /// A read found a damaged range.
    pub damage_found: u64,
    /// A damaged range was replaced.
    pub repairs: u64,
    /// The disk filled up or stalled.
    pub disk_unhealthy_periods: u64,
    /// A pass of compaction was finished.
    pub cleanings: u64,
}

/// Something that a task may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    Commit,
    /// A commit may begin while another runs.
    Overlap,
    CommitBegan,
    CommitEnded,
    Checkpoint,
    Removals,
    Room,
    Proposals,
    Leaders,
    Scrub,
    RepairRequests,
    Patches,
    Cleaner,
    /// Committed records may need a copy before they are cut.
    Rescues,
    /// It is time to check which orphan files the operator has removed.
    Listing,
    /// The link may have a frame to send.
    Link(LinkId),
    /// The link may have a backlog to read, or have closed.
    Backlog(LinkId),
    /// The partition's durable end, HW or role changed.
    Partition(PartitionId),
    /// One of this watch's partitions was woken.
    Watch(u64),
}

pub(crate) struct ReplicaManager {
    config: EngineConfig,
    pub(crate) store: Store,
    /// The partitions that metadata gives this shard. Each has an open log.
    pub(crate) replicas: Replicas,
    members: Members,
    /// The cluster's format version.
    format: u16,
    /// Whether the broker is in touch with the controller.
    is_metadata_current: bool,
    /// The shards that lead what this one follows, and how many of its replicas each leads.
    pub(crate) leaders: BTreeMap<Peer, usize>,
    pub(crate) links: Links,
    /// The leaders whose links have closed, and when each was last heard from.
    interrupted: BTreeMap<Peer, Duration>,
    /// Numbers links and pulls.
    serial: u64,
    refused: Refused,
    disk_health: DiskHealth,
    repairer: Repairer,
    truncations: Truncations,
    scrubber: Scrubber,
    cleaner: Cleaner,
    throttles: Throttles,
    pub(crate) counters: Counters,
    pub(crate) proposals: BTreeMap<PartitionId, IsrProposal>,
    /// The partitions whose leaders wait briefly for slow followers, and are reviewed at each tick.
    giving_up_slack: BTreeSet<PartitionId>,
    pub(crate) wakes: Vec<Wake>,
    next_review: Duration,
    next_retention: Duration,
}

impl ReplicaManager {
    pub(crate) fn new(config: EngineConfig, mut recovered: Recovered) -> Self {
        let repairer = Repairer::new(std::mem::take(&mut recovered.missing));
        let truncations = Truncations::new(std::mem::take(&mut recovered.cut_records));
        Self {
            config,
            store: Store::new(recovered, config.cache_bytes),
            replicas: BTreeMap::new(),
            members: Members::new(),
            format: 0,
            is_metadata_current: true,
            leaders: BTreeMap::new(),
            links: Links::default(),
            interrupted: BTreeMap::new(),
            serial: 0,
            refused: Refused::default(),
            disk_health: DiskHealth::default(),
            repairer,
            truncations,
            scrubber: Scrubber::default(),
            cleaner: Cleaner::default(),
            throttles: Throttles::default(),
            counters: Counters::default(),
            proposals: BTreeMap::new(),
            giving_up_slack: BTreeSet::new(),
            wakes: Vec::new(),
            next_review: Duration::ZERO,
            next_retention: Duration::ZERO,
        }
    }

    pub(crate) fn set_intervals(&mut self, expiration: Duration, backoff: Duration, now: Moment) {
        self.config.producer_id_expiration = expiration;
        self.config.cleaner_backoff = backoff;
        self.cleaner.survey_by(now.monotonic + backoff);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The durable ends of these logs have moved, by a commit that has just ended.
    pub(crate) fn made_durable(
        &mut self,
        advances: Vec<Advance>,
        commit: &CommitTimes,
        now: Moment,
    ) {
        for (partition, moved) in advances {
            match self.replicas.get_mut(&partition).map(|replica| &mut replica.role) {
                Some(Role::Leader(leader)) => {
                    leader.traces.committed(self.config.broker, moved, commit)
                }
                Some(Role::Follower(follower)) => follower.arrivals.committed(moved.end, commit),
                Some(Role::Idle) | None => {}
            }
            self.wakes.push(Wake::Partition(partition));
            self.review(partition, now);
            self.report(partition);
        }
        self.repair(now, Repairer::finish_repairs);
        self.offer_credit();
        self.wakes.push(Wake::Room);
    }

    /// Runs the timers. A few calls a second are enough.
    pub(crate) fn tick(&mut self, disk_full: bool, now: Moment) {
        self.check_disk_health(disk_full, now);
        self.repair(now, Repairer::ask_for_repairs);
        self.check_truncations(now);
        self.tick_scrubber(now);
        self.tick_cleaner(now);
        self.refill_throttles(now);
        self.check_links(now);
        for partition in std::mem::take(&mut self.giving_up_slack) {
            self.review(partition, now);
        }
        if now.monotonic >= self.next_review {
            self.next_review = now.monotonic + self.config.replica_lag_max / 4;
            self.review_all(now);
            self.store.save_watermarks();
            for leader in self.replicas.values_mut().filter_map(Replica::leader_mut) {
                leader.traces.forget_abandoned(now.monotonic);
            }
        }
        if now.monotonic >= self.next_retention {
            self.next_retention = now.monotonic + self.config.retention_check_interval;
            self.enforce_retention(now);
        }
    }
}
