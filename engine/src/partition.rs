//! What the controller decides about a partition, and what its leader may ask in return.

use stave_protocol::batch::Rules;
use stave_protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch, PartitionId};

/// A partition as the controller has committed it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionState {
    /// The assigned replicas, the preferred leader first.
    pub replicas: Vec<BrokerId>,
    /// The replicas that came after the partition was created, each with the epoch that added it.
    pub added: Vec<(BrokerId, PartitionEpoch)>,
    /// The replicas that keep up with the leader.
    pub isr: Vec<BrokerId>,
    /// The eligible leader replicas (ELR, KIP-966): outside the ISR, and yet able to lead.
    pub eligible: Vec<BrokerId>,
    /// How many of the [electable](Self::electable) replicas may lack a committed record. It is 0
    /// unless the partition commits by a majority.
    pub slack: u8,
    /// `None` while the partition is offline.
    pub leader: Option<BrokerId>,
    /// See [`LeaderEpoch`].
    pub leader_epoch: LeaderEpoch,
    /// See [`PartitionEpoch`].
    pub partition_epoch: PartitionEpoch,
}

impl PartitionState {
    /// The replicas among which a clean election chooses: the ISR, and then the ELR.
    pub fn electable(&self) -> impl Iterator<Item = BrokerId> {
        self.isr.iter().chain(&self.eligible).copied()
    }

    /// The partition epoch since which `broker` has been a replica without a break.
    pub(crate) fn added_in(&self, broker: BrokerId) -> PartitionEpoch {
        let added = self.added.iter().find(|&&(id, _)| id == broker);
        added.map_or(PartitionEpoch(0), |&(_, epoch)| epoch)
    }
}

/// `commit.quorum`: which replicas must flush a record before it is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitQuorum {
    /// Every member of the ISR, as in Kafka.
    #[default]
    Isr,
    /// Any members of the ISR that are as many as its minimum, which is at least a majority.
    Majority,
}

/// A topic's settings, with the defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// A segment ends before it would pass this size.
    pub segment_bytes: u64,
    /// A segment ends at this age.
    pub segment_ms: i64,
    /// Old segments go while the rest would still hold this much.
    pub retention_bytes: Option<u64>,
    /// A segment goes once its newest record is this old.
    pub retention_ms: Option<i64>,
    /// `None` keeps every value of a key.
    pub compaction: Option<Compaction>,
    /// `min.insync.replicas`, capped at the replication factor. HW does not advance with a smaller
    /// ISR.
    pub min_insync_replicas: usize,
    /// What the leader aims for. The rule in force is the partition's `slack`.
    pub commit_quorum: CommitQuorum,
    /// What a produced batch must satisfy.
    pub batch: Rules,
}

/// When a topic's logs are compacted. Ages go by the cluster's steady clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// `min.cleanable.dirty.ratio`: a pass begins once a greater share of the bytes is dirty.
    pub min_dirty_ratio: f64,
    /// A segment is left alone until its last batch is this old.
    pub min_lag_ms: i64,
    /// A segment is closed and cleaned once its first batch is this old.
    pub max_lag_ms: i64,
    /// How long a tombstone or a marker stays after the first pass over it.
    pub delete_retention_ms: i64,
}

/// A leader's request for a new ISR: Kafka's AlterPartition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrProposal {
    /// The partition.
    pub partition: PartitionId,
    /// The epoch in which the sender leads.
    pub leader_epoch: LeaderEpoch,
    /// The state that this replaces.
    pub partition_epoch: PartitionEpoch,
    /// Each member, with the broker epoch in which the leader found it in sync (KIP-903). An ISR
    /// without the sender gives up leadership.
    pub isr: Vec<(BrokerId, BrokerEpoch)>,
    /// See [`PartitionState::slack`].
    pub slack: u8,
}

/// The controller's answer to an [`IsrProposal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsrOutcome {
    /// The partition has moved past the proposal's epochs, by this proposal or by another change.
    /// The leader stays pending until metadata tells it which.
    Settled,
    /// A member may not join. No copy of this proposal was applied, and none ever will be.
    Ineligible,
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct PartitionState {
            replicas: Vec<BrokerId>,
            added: Vec<(BrokerId, PartitionEpoch)>,
            isr: Vec<BrokerId>,
            leader: Option<BrokerId>,
            leader_epoch: LeaderEpoch,
            partition_epoch: PartitionEpoch,
            eligible: Vec<BrokerId>,
            #[serde(skip)]
            slack: u8,
        }

        struct IsrProposal {
            partition: PartitionId,
            leader_epoch: LeaderEpoch,
            partition_epoch: PartitionEpoch,
            isr: Vec<(BrokerId, BrokerEpoch)>,
            #[serde(skip)]
            slack: u8,
        }

        enum IsrOutcome {
            Settled,
            Ineligible,
        }
    }
}

mod format_2 {
    use super::*;

    stave_protocol::schema! {
        enum CommitQuorum {
            Isr,
            Majority,
        }
    }
}
