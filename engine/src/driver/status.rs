//! What a core can say of itself.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use stave_protocol::tags::Position;
use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::Engine;
use crate::log::Log;
use crate::replica::Role;
use crate::{CleanerOffsets, Counters, Disk};

/// One of a core's replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Its partition.
    pub partition: PartitionId,
    /// Its log's marks.
    pub position: Position,
    /// The length of its segments.
    pub bytes: u64,
    /// If it follows, how many offsets below its leader's HW it lacks, as far as it knows.
    pub lag: u64,
    /// If it leads, each follower's durable end, as far as it knows.
    pub followers: Vec<(BrokerId, Option<Offset>)>,
}

impl<D: Disk> Engine<D> {
    /// What holds its logs.
    pub fn disk(&self) -> &D {
        &self.disk
    }

    /// What has happened on this core so far.
    pub fn counters(&self) -> Counters {
        self.shard.borrow().counters
    }

    /// Where a partition's log stands on this broker, whatever its role.
    pub fn position(&self, partition: PartitionId) -> Option<Position> {
        let shard = self.shard.borrow();
        let stored = shard.store.find(partition)?;
        let Log { high_watermark, end, .. } = stored.log;
        let start = stored.log.first_visible();
        Some(Position { start, high_watermark, durable_end: stored.durable_end, end })
    }

    /// How far a log reaches without a missing file, and the epoch of the record before that.
    pub fn intact_end(&self, partition: PartitionId) -> Option<(Option<LeaderEpoch>, Offset)> {
        let shard = self.shard.borrow();
        let log = &shard.store.find(partition)?.log;
        let end = shard.intact_end(partition);
        Some((log.epoch_before(end), end))
    }

    /// The ranges of its logs of which no replica has an intact copy.
    pub fn lost_ranges(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.shard.borrow().lost_ranges().collect()
    }

    /// The files that hold committed records which a leader lacked, until the operator removes them.
    pub fn cut_record_files(&self) -> Vec<String> {
        self.shard.borrow().cut_record_files().iter().cloned().collect()
    }

    /// How far a log is compacted at least, and how far its tombstones and markers may be gone.
    pub fn cleaner_offsets(&self, partition: PartitionId) -> Option<CleanerOffsets> {
        let shard = self.shard.borrow();
        let cleaning = &shard.store.find(partition)?.log.cleaning;
        let purged = cleaning.goal.purged;
        Some(CleanerOffsets { cleaned: cleaning.done.cleaned.max(purged), purged })
    }

    /// Every partition that has a log here.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.shard.borrow().store.partitions().collect()
    }

    /// Up to `count` of the replicas that metadata gives this core, in order, after `last`.
    pub fn replicas(&self, last: Option<PartitionId>, count: usize) -> Vec<ReplicaStatus> {
        let shard = self.shard.borrow();
        let later = shard.replicas.range((last.map_or(Unbounded, Excluded), Unbounded));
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
                bytes: shard.store.get(partition).log.files().map(|file| file.bytes).sum(),
                followers: followers
                    .map(|follower| (follower.broker, follower.durable_end))
                    .collect(),
            })
        });
        statuses.take(count).collect()
    }

    /// The memory that batches take up.
    pub fn cached_bytes(&self) -> usize {
        self.shard.borrow().store.cached_bytes()
    }

    /// A number that changes with every commit.
    pub fn commits(&self) -> u64 {
        self.shard.borrow().store.commit_turn
    }

    /// Whether the disk is neither full nor stalled.
    pub fn is_fit(&self) -> bool {
        self.shard.borrow().is_fit()
    }
}
