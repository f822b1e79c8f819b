//! Which replica serves a consumer (KIP-392).
//!
//! A follower serves what is below its own HW, and works out LSO and the aborted transactions from
//! its own log. That is safe once the leader has admitted its pull, since the log is then a prefix
//! of the leader's. A consumer stays with a follower for minutes unless it is sent away, so a
//! follower serves only while it has reason to believe that new records will reach it.

use std::time::Duration;

use stave_protocol::{BrokerId, PartitionId};

use super::{Bounds, ReadOptions, ReadPosition, ReplicaManager, Wake};
use crate::PartitionError;
use crate::replica::{Follower, Peer, Progress, Replica, Role};

/// The release that knows only format 1 serves no consumer from a follower.
const FOLLOWER_READS_FORMAT: u16 = 2;

impl ReplicaManager {
    /// What a consumer can see here, and the follower's state unless this shard leads.
    pub(super) fn serving(
        &self,
        partition: PartitionId,
        options: ReadOptions,
    ) -> Result<(Bounds, Option<&Follower>), PartitionError> {
        match self.bounds(partition, options.epoch) {
            Err(PartitionError::NotLeader) if options.accepts_follower => {}
            led => return Ok((led?, None)),
        }
        let replica = self.replicas.get(&partition).ok_or(PartitionError::NotLeader)?;
        let Role::Follower(follower) = &replica.role else { return Err(PartitionError::NotLeader) };
        // With stale metadata, the ISR and the leader may both have changed unnoticed.
        let is_in_sync = self.is_metadata_current
            && follower.admitted_pull.is_some()
            && replica.state.isr.contains(&self.config.broker);
        if !is_in_sync {
            return Err(PartitionError::OutOfSync { leader: follower.leader.broker });
        }
        Ok((self.log_bounds(partition, replica.state.leader_epoch), Some(follower)))
    }

    pub(crate) fn readable_bounds(
        &self,
        partition: PartitionId,
        options: ReadOptions,
    ) -> Result<Bounds, PartitionError> {
        self.serving(partition, options).map(|(bounds, _)| bounds)
    }

    /// The follower to which a leader sends a consumer: of those in `nearby` that are in sync and
    /// can serve `offset`, the one with the longest log.
    pub(crate) fn preferred_replica(
        &self,
        ReadPosition { partition, offset, options }: ReadPosition,
        nearby: &[BrokerId],
    ) -> Option<BrokerId> {
        // Followers that have lost the controller too would only send the consumer back.
        let may_refer = self.config.follower_reads
            && self.is_metadata_current
            && self.format >= FOLLOWER_READS_FORMAT;
        if !may_refer || nearby.is_empty() {
            return None;
        }
        let (replica, leader) = self.led(partition, options.epoch).ok()?;
        let log_start = self.store.get(partition).log.first_visible();
        let can_serve = |follower: &&Progress| {
            nearby.contains(&follower.broker)
                && replica.state.isr.contains(&follower.broker)
                && follower.eligible_pull(&self.members).is_some()
                && follower.counted_end() >= Some(offset)
                && follower.start_when_joined.max(log_start) <= offset
        };
        let able = leader.followers.iter().filter(can_serve);
        able.max_by_key(|follower| follower.durable_end).map(|follower| follower.broker)
    }

    pub(crate) fn set_metadata_current(&mut self, is_current: bool) {
        if std::mem::replace(&mut self.is_metadata_current, is_current) && !is_current {
            let followed =
                self.replicas.iter().filter(|(_, one)| matches!(one.role, Role::Follower(_)));
            self.wakes.extend(followed.map(|(&partition, _)| Wake::Partition(partition)));
        }
    }

    /// The link to `leader` has closed. Its followers keep their consumers for a while: if the leader
    /// is cut off and about to be replaced, a consumer that went back to it would wait there.
    pub(super) fn interrupt_streams(&mut self, leader: Peer, heard_at: Duration) {
        let followers = self.replicas.values_mut().filter_map(Replica::follower_mut);
        for follower in followers.filter(|one| one.leader == leader && !one.is_interrupted) {
            follower.is_interrupted = true;
            self.interrupted.entry(leader).or_insert(heard_at);
        }
    }

    /// Sends away the consumers of each stream that is still interrupted, if its leader was last
    /// heard from by `cutoff`.
    pub(super) fn expire_streams(&mut self, cutoff: Duration) {
        for (leader, _) in self.interrupted.extract_if(.., |_, heard_at| *heard_at <= cutoff) {
            for (&partition, replica) in &mut self.replicas {
                if let Some(follower) = replica.follower_mut().filter(|one| one.leader == leader)
                    && follower.is_interrupted
                    && follower.admitted_pull.take().is_some()
                {
                    self.wakes.push(Wake::Partition(partition));
                }
            }
        }
    }
}
