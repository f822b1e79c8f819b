//! DeleteRecords: a leader hides the records before an offset, and waits until that is safe.
//!
//! A deletion is acknowledged once it is on the disk of every replica that could be elected. A
//! majority would not do, since elections do not rank logs by their deletions. A follower joins the
//! ISR only once it has the deletion too.

use stave_protocol::{LeaderEpoch, Offset, PartitionId};

use super::ReplicaManager;
use crate::PartitionError;
use crate::log::Change;

/// A deletion that the leader has applied, and not yet acknowledged.
#[derive(Clone, Copy)]
pub(crate) struct Deletion {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    before: Offset,
}

impl ReplicaManager {
    /// Works on a full disk too, since it is a way to free space. `None` stands for HW.
    pub(crate) fn delete_records(
        &mut self,
        partition: PartitionId,
        before: Option<Offset>,
    ) -> Result<Deletion, PartitionError> {
        let (replica, leader) = self.led(partition, None)?;
        let (leader_epoch, log) = (replica.state.leader_epoch, &self.store.get(partition).log);
        let asked = before.unwrap_or(log.high_watermark);
        // The last leader may have shown a higher HW than this one has reached.
        if log.high_watermark < leader.epoch_start
            && before.is_none_or(|before| log.high_watermark < before && before <= log.end)
        {
            return Err(PartitionError::OffsetNotAvailable);
        }
        if !(Offset(0)..=log.high_watermark).contains(&asked) {
            return Err(PartitionError::OffsetOutOfRange);
        }
        let before = asked.max(log.first_visible());
        if before > log.deleted_before {
            self.store.change(partition, Change::DeleteBefore(before));
            let log = &self.store.get(partition).log;
            if let start = log.start_after_deletion()
                && start > log.start
            {
                self.store.change(partition, Change::Start(start));
                self.offer(partition);
            }
            self.announce_now(partition);
        }
        Ok(Deletion { partition, leader_epoch, before })
    }

    /// The new log start offset, once the deletion is durable on every electable replica.
    pub(crate) fn deletion_outcome(
        &self,
        deletion: Deletion,
    ) -> Option<Result<Offset, PartitionError>> {
        let Deletion { partition, leader_epoch, before } = deletion;
        let Ok((replica, leader)) = self.led(partition, Some(leader_epoch)) else {
            return Some(Err(PartitionError::NotLeader));
        };
        let is_safe = replica.state.isr.len() >= replica.min_isr()
            && self.store.get(partition).durably_deleted >= before
            && leader.electable(&replica.state).all(|follower| follower.deleted >= before);
        is_safe.then_some(Ok(before))
    }
}
