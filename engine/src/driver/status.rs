//! An engine's state, for metrics, admin requests and the controller.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use stave_protocol::tags::Position;
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::Engine;
use crate::log::Log;
use crate::replica::Role;
use crate::{CleanerOffsets, Counters, Disk};

/// One of a shard's replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Its partition.
    pub partition: PartitionId,
    /// The log's start, HW, durable end and LEO.
    pub position: Position,
    /// The length of its segments.
    pub bytes: u64,
    /// On a follower, how many offsets it lacks below the last HW that its leader sent.
    pub lag: u64,
    /// On a leader, the durable end that each follower last reported.
    pub followers: Vec<(BrokerId, Option<Offset>)>,
}

impl<D: Disk> Engine<D> {
    /// The disk that holds the logs.
    pub fn disk(&self) -> &D {
        &self.disk
    }

    /// What has happened on this shard so far.
    pub fn counters(&self) -> Counters {
        self.manager.borrow().counters
    }

    /// The offsets of a partition's log on this broker, whatever its role.
    pub fn position(&self, partition: PartitionId) -> Option<Position> {
        let manager = self.manager.borrow();
        let stored = manager.store.find(partition)?;
        let Log { high_watermark, end, .. } = stored.log;
        let start = stored.log.first_visible();
        Some(Position { start, high_watermark, durable_end: stored.durable_end, end })
    }

    /// Whether this broker neither leads nor follows a partition.
    #[cfg(feature = "simulation")]
    pub fn is_idle(&self, partition: PartitionId) -> bool {
        self.manager
            .borrow()
            .replicas
            .get(&partition)
            .is_none_or(|it| matches!(it.role, Role::Idle))
    }

    /// How an election ranks a log: the last leader epoch that it has joined, and then how far it is
    /// durable without a missing file.
    ///
    /// A log has also joined the epoch of its last record. If it lacks a file, only the epochs that
    /// start before that file count.
    pub fn rank(&self, partition: PartitionId) -> Option<(Option<LeaderEpoch>, Offset)> {
        let manager = self.manager.borrow();
        let stored = manager.store.find(partition)?;
        let end = manager.intact_end(partition).min(stored.durable_end);
        let reaches =
            |&epoch: &_| end == stored.durable_end || stored.log.epochs.at(end) >= Some(epoch);
        let joined = stored.durably_joined.filter(reaches);
        Some((joined.max(stored.log.epoch_before(end)), end))
    }

    /// The ranges of its logs of which no replica has an intact copy.
    pub fn lost_ranges(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.manager.borrow().lost_ranges()
    }

    /// The files that hold committed records which a leader lacked, until the operator removes them.
    pub fn cut_record_files(&self) -> Vec<String> {
        self.manager.borrow().cut_record_files().iter().cloned().collect()
    }

    /// How far a log is compacted at least, and how far its tombstones and markers may be gone.
    pub fn cleaner_offsets(&self, partition: PartitionId) -> Option<CleanerOffsets> {
        let manager = self.manager.borrow();
        let cleaning = &manager.store.find(partition)?.log.cleaning;
        let purged = cleaning.target.purged;
        Some(CleanerOffsets { cleaned: cleaning.done.cleaned.max(purged), purged })
    }

    /// Every partition that has a log here.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.manager.borrow().store.partitions().collect()
    }

    /// Up to `count` of the replicas that metadata gives this shard, in order, after `last`.
    pub fn replicas(&self, last: Option<PartitionId>, count: usize) -> Vec<ReplicaStatus> {
        let manager = self.manager.borrow();
        let later = manager.replicas.range((last.map_or(Unbounded, Excluded), Unbounded));
        let statuses = later.filter_map(|(&partition, replica)| {
            let followers = replica.leader().into_iter().flat_map(|leader| &leader.followers);
            let position = self.position(partition)?;
            let committed = match &replica.role {
                Role::Follower(follower) => follower.leaders_watermark,
                Role::Leader(_) | Role::Idle => position.high_watermark,
            };
            Some(ReplicaStatus {
                partition,
                position,
                lag: (committed.0 - position.end.0).try_into().unwrap_or(0),
                bytes: manager.store.get(partition).log.files().map(|file| file.bytes).sum(),
                followers: followers
                    .map(|follower| (follower.broker, follower.durable_end))
                    .collect(),
            })
        });
        statuses.take(count).collect()
    }

    /// The memory that batches take up.
    pub fn cached_bytes(&self) -> usize {
        self.manager.borrow().store.cached_bytes()
    }

    /// A number that changes with every commit.
    pub fn commits(&self) -> u64 {
        self.manager.borrow().store.commits.progress()
    }

    /// How many commits have ended, and their time without the shard's waits for a CPU.
    pub fn flushes(&self) -> (u64, Duration) {
        self.flushes.get()
    }

    /// Whether the disk is neither full nor stalled.
    pub fn is_disk_healthy(&self) -> bool {
        self.manager.borrow().is_disk_healthy()
    }
}
