//! One partition's replica on this broker: its role, and what that role must keep track of.

mod lag;
mod leader;
mod proposal;
#[cfg(test)]
mod tests;
mod traces;

use std::collections::BTreeMap;

use stave_protocol::{BrokerEpoch, BrokerId, Offset, PartitionId, ShardId};

pub(crate) use self::leader::{Leader, LeaderContext, Progress, Pull};
pub(crate) use self::traces::{Arrivals, CommitTimes, Flush, FlushV1};
use crate::{LogConfig, PartitionState};

/// A broker, as the controller has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokerInfo {
    /// The current broker epoch.
    pub epoch: BrokerEpoch,
    /// Whether it may join an ISR: neither fenced nor shutting down.
    pub eligible: bool,
    /// How many shards it has.
    pub shards: u16,
}

pub(crate) type Members = BTreeMap<BrokerId, BrokerInfo>;

/// One shard of one incarnation of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// The broker.
    pub broker: BrokerId,
    /// The broker epoch.
    pub epoch: BrokerEpoch,
    /// The shard.
    pub shard: ShardId,
}

/// One connection between two shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkId(pub(crate) u64);

pub(crate) type Replicas = BTreeMap<PartitionId, Replica>;

pub(crate) struct Replica {
    pub(crate) state: PartitionState,
    pub(crate) config: LogConfig,
    /// Lasts for one leader epoch.
    pub(crate) role: Role,
    /// How far the leader had purged tombstones when this process began to copy the log from its start.
    pub(crate) purged_before_copy: Offset,
}

pub(crate) enum Role {
    Leader(Leader),
    Follower(Follower),
    /// The partition has no leader.
    Idle,
}

pub(crate) struct Follower {
    pub(crate) leader: Peer,
    /// The serial of the active pull. Frames that name another are left over from an earlier one.
    pub(crate) pull: Option<u64>,
    /// The serial of a pull that brought a batch which this log cannot take. The rest is ignored.
    pub(crate) blocked_pull: Option<u64>,
    /// The serial of the last pull that the leader admitted. Consumers are served while this is set.
    pub(crate) admitted_pull: Option<u64>,
    /// Whether that pull's link has closed, and no other pull has been admitted since.
    pub(crate) is_interrupted: bool,
    pub(crate) joining: Joining,
    pub(crate) arrivals: Arrivals,
    /// The last HW that the leader sent. The follower's own HW stops at its LEO.
    pub(crate) leaders_watermark: Offset,
}

/// Whether a follower has yet to join its leader's epoch, or to report that, on the active pull.
#[derive(Clone, Copy)]
pub(crate) enum Joining {
    Idle,
    /// The epoch starts at this offset.
    At(Offset),
}

impl Follower {
    /// The next report begins a new pull.
    pub(crate) fn end_pull(&mut self) {
        (self.pull, self.joining) = (None, Joining::Idle);
    }
}

impl Replica {
    pub(crate) fn min_isr(&self) -> usize {
        self.config.min_insync_replicas.min(self.state.replicas.len())
    }

    pub(crate) fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    pub(crate) fn leader_mut(&mut self) -> Option<&mut Leader> {
        if let Role::Leader(leader) = &mut self.role { Some(leader) } else { None }
    }

    pub(crate) fn follower_mut(&mut self) -> Option<&mut Follower> {
        if let Role::Follower(follower) = &mut self.role { Some(follower) } else { None }
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Peer {
            broker: BrokerId,
            epoch: BrokerEpoch,
            shard: ShardId,
        }
    }
}
