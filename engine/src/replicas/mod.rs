//! Everything that one core decides, as a state machine with no socket, file or clock.
//!
//! Metadata, client requests, peer frames, finished disk work and the time go in. Frames, disk work
//! and ISR proposals are taken out, and [`Wake`]s say when there may be some.

mod cleaner;
mod clients;
mod deletion;
mod disk_health;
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

use bytes::Bytes;
use stave_protocol::{BrokerId, PartitionId};

pub(crate) use self::cleaner::Chore;
use self::cleaner::Cleaner;
pub use self::clients::{Acks, Appended, Bounds};
use self::disk_health::Fitness;
use self::refused::Refused;
use self::repair::Repairs;
use self::replication::following::Upstream;
pub use self::replication::frame::ProtocolError;
#[cfg(test)]
pub(crate) use self::replication::frame::bounds_frame;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::replication::frame::mend_batches;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::replication::frame::rare_frames;
use self::replication::leading::Downstream;
pub(crate) use self::replication::leading::{Backlog, Loaded};
pub use self::replication::throttle::Throttle;
use self::replication::throttle::Throttles;
pub(crate) use self::replication::truncation::RescueStep;
use self::replication::truncation::Truncations;
pub use self::roles::Update;
use self::scrub::Scrubber;
pub use self::transactions::{TransactionVersion, VerificationGuard};
use crate::replica::{LinkId, Members, Peer, Replica, Role};
use crate::store::{Advance, Recovered, Store, unwritten_bytes};
use crate::{IsrProposal, Moment};

/// A core's settings.
#[derive(Clone, Copy, Debug)]
pub struct EngineConfig {
    /// This broker.
    pub broker: BrokerId,
    /// This core's memory for the ends of its logs.
    pub cache_bytes: usize,
    /// `replica.lag.time.max.ms`.
    pub replica_lag_max: Duration,
    /// `log.retention.check.interval.ms`.
    pub retention_check_interval: Duration,
    /// `producer.id.expiration.ms`.
    pub producer_id_expiration: Duration,
    /// The least time from the start of one pass over every segment to the start of the next.
    pub scrub_interval: Duration,
    /// `log.cleaner.enable`. Without it, the core still compacts as far as other leaders do.
    pub cleaner_enabled: bool,
    /// `log.cleaner.backoff.ms`.
    pub cleaner_backoff: Duration,
}

impl EngineConfig {
    /// How much of the cache may be batches that no segment has yet. More would only be a longer queue.
    pub fn unwritten_bytes(&self) -> usize {
        unwritten_bytes(self.cache_bytes)
    }
}

/// How often rare things have happened on a core since it started.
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
    pub spells_unfit: u64,
    /// A pass of compaction was finished.
    pub cleanings: u64,
}

/// Something that a task may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    Commit,
    Checkpoint,
    Removals,
    Room,
    Proposals,
    Leaders,
    Scrub,
    RepairRequests,
    Patches,
    Chores,
    /// Committed records may need a copy before they are cut.
    Rescues,
    /// It is time to see which of those copies are still there.
    Listing,
    /// It may have a frame to send.
    Link(LinkId),
    /// It may have a backlog to read, or have closed.
    Backlog(LinkId),
    /// Its durable end, HW or role changed.
    Partition(PartitionId),
}

pub(crate) struct ReplicaManager {
    settings: EngineConfig,
    pub(crate) store: Store,
    /// The partitions that metadata gives this core. Each has an open log.
    pub(crate) replicas: BTreeMap<PartitionId, Replica>,
    members: Members,
    /// The cluster's format.
    format: u16,
    /// The cores that lead what this one follows.
    pub(crate) leaders: BTreeSet<Peer>,
    upstreams: BTreeMap<Peer, Upstream>,
    downstreams: BTreeMap<LinkId, Downstream>,
    /// Numbers links and pulls.
    serial: u64,
    refused: Refused,
    fitness: Fitness,
    repairs: Repairs,
    truncations: Truncations,
    scrubber: Scrubber,
    cleaner: Cleaner,
    throttles: Throttles,
    pub(crate) counters: Counters,
    pub(crate) proposals: BTreeMap<PartitionId, IsrProposal>,
    pub(crate) wakes: Vec<Wake>,
    next_review: Duration,
    next_retention: Duration,
}

/// When a link last carried a frame, each way.
struct Pulse {
    heard: Duration,
    sent: Duration,
    /// A frame should go now, even an empty one.
    due: bool,
}

impl Pulse {
    fn new(now: Moment) -> Self {
        Self { heard: now.monotonic, sent: now.monotonic, due: true }
    }

    /// Says whether the other end is still there. A cut cable closes no socket.
    fn check(&mut self, now: Moment, patience: Duration) -> bool {
        self.due |= now.monotonic >= self.sent + patience / 4;
        now.monotonic < self.heard + patience
    }

    fn send(&mut self, now: Moment) {
        (self.sent, self.due) = (now.monotonic, false);
    }
}

impl ReplicaManager {
    pub(crate) fn new(settings: EngineConfig, mut recovered: Recovered) -> Self {
        let repairs = Repairs::new(std::mem::take(&mut recovered.missing));
        let truncations = Truncations::new(std::mem::take(&mut recovered.cut_records));
        Self {
            settings,
            store: Store::new(recovered, settings.cache_bytes),
            replicas: BTreeMap::new(),
            members: Members::new(),
            format: 0,
            leaders: BTreeSet::new(),
            upstreams: BTreeMap::new(),
            downstreams: BTreeMap::new(),
            serial: 0,
            refused: Refused::default(),
            fitness: Fitness::default(),
            repairs,
            truncations,
            scrubber: Scrubber::default(),
            cleaner: Cleaner::default(),
            throttles: Throttles::default(),
            counters: Counters::default(),
            proposals: BTreeMap::new(),
            wakes: Vec::new(),
            next_review: Duration::ZERO,
            next_retention: Duration::ZERO,
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The durable ends of these logs have moved, by a commit that ran from `began` until now.
    pub(crate) fn made_durable(&mut self, advances: Vec<Advance>, began: Duration, now: Moment) {
        let commit = began..now.monotonic;
        for (partition, moved) in advances {
            match self.replicas.get_mut(&partition).map(|replica| &mut replica.role) {
                Some(Role::Leader(leader)) => {
                    leader.traces.committed(self.settings.broker, moved, &commit)
                }
                Some(Role::Follower(follower)) => follower.arrivals.committed(moved.end, &commit),
                Some(Role::Idle) | None => {}
            }
            self.wakes.push(Wake::Partition(partition));
            self.review(partition, now);
            self.report(partition);
        }
        self.finish_repairs(now);
        self.offer_credit();
        self.wakes.push(Wake::Room);
    }

    /// Takes a frame that has lost its size.
    pub(crate) fn receive(
        &mut self,
        link: LinkId,
        frame: Bytes,
        now: Moment,
    ) -> Result<(), ProtocolError> {
        match self.upstream_peer(link) {
            Some(leader) => self.hear_leader(leader, frame, now),
            None => self.hear_follower(link, frame, now),
        }
    }

    /// Part of a frame has come. On a slow link, all of it may take longer than the timeout.
    pub(crate) fn hear_bytes(&mut self, link: LinkId, now: Moment) {
        let upstream = self.upstreams.values_mut().find(|upstream| upstream.link == link);
        let downstream = self.downstreams.get_mut(&link).map(|downstream| &mut downstream.pulse);
        if let Some(pulse) = upstream.map(|upstream| &mut upstream.pulse).or(downstream) {
            pulse.heard = now.monotonic;
        }
    }

    pub(crate) fn take_frame(&mut self, link: LinkId, now: Moment) -> Option<Vec<Bytes>> {
        self.repair_frame(link).or_else(|| match self.upstream_peer(link) {
            Some(leader) => self.frame_for_leader(leader, now),
            None => self.frame_for_follower(link, now),
        })
    }

    pub(crate) fn is_open(&self, link: LinkId) -> bool {
        self.downstreams.contains_key(&link) || self.upstream_peer(link).is_some()
    }

    pub(crate) fn close(&mut self, link: LinkId, now: Moment) {
        self.upstreams.retain(|_, upstream| upstream.link != link);
        self.close_downstream(link, now);
        self.wakes.push(Wake::Backlog(link));
    }

    /// Runs the timers. A few calls a second are enough.
    pub(crate) fn tick(&mut self, disk_full: bool, now: Moment) {
        self.check_fitness(disk_full, now);
        self.ask_for_repairs(now);
        self.check_truncations(now);
        self.allow_scrub(now);
        self.allow_cleaning(now);
        self.refill_throttles(now);
        self.check_links(now);
        if now.monotonic >= self.next_review {
            self.next_review = now.monotonic + self.settings.replica_lag_max / 4;
            self.review_all(now);
            self.store.save_watermarks();
            for leader in self.replicas.values_mut().filter_map(Replica::leader_mut) {
                leader.traces.forget_abandoned(now.monotonic);
            }
        }
        if now.monotonic >= self.next_retention {
            self.next_retention = now.monotonic + self.settings.retention_check_interval;
            self.enforce_retention(now);
        }
    }

    fn check_links(&mut self, now: Moment) {
        let patience = (self.settings.replica_lag_max / 2).max(Duration::from_secs(2));
        let upstreams = self.upstreams.values_mut().map(|up| (up.link, &mut up.pulse));
        let downstreams = self.downstreams.iter_mut().map(|(&link, down)| {
            down.pulse.due |= down.has_news();
            (link, &mut down.pulse)
        });
        let mut silent = Vec::new();
        for (link, pulse) in upstreams.chain(downstreams) {
            if !pulse.check(now, patience) {
                silent.push(link);
            } else if pulse.due {
                self.wakes.push(Wake::Link(link));
            }
        }
        silent.into_iter().for_each(|link| self.close(link, now));
    }
}
