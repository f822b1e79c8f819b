//! The controller's word becomes each replica's role, and leaders' wishes become proposals.

use std::collections::BTreeMap;

use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::{Moment, ReplicaManager, Throttle, Wake};
use crate::log::Change;
use crate::replica::{Arrivals, BrokerInfo, Follower, Leader, LeaderContext, Peer, Replica, Role};
use crate::{IsrOutcome, IsrProposal, LogConfig, PartitionState};

/// News from the controller.
///
/// The first must be from metadata that has this process's own registration. That ended the epochs
/// that the last process led, whose final records may be on followers and not on this disk.
#[derive(Debug, Default)]
pub struct Update {
    /// Every broker.
    pub members: BTreeMap<BrokerId, BrokerInfo>,
    /// This core's partitions that may have changed.
    pub assigned: Vec<(PartitionId, PartitionState, LogConfig)>,
    /// Partitions whose logs must go.
    pub deleted: Vec<PartitionId>,
    /// Every limit on what this core sends, by the broker whose limit it is.
    pub throttles: BTreeMap<BrokerId, Throttle>,
    /// The leader epoch of the latest unclean election, for those in `assigned` that have had one.
    pub unclean_epochs: BTreeMap<PartitionId, LeaderEpoch>,
    /// The cluster's format. A core sends nothing that a node of that format would not understand.
    pub format: u16,
}

impl ReplicaManager {
    pub(crate) fn update(&mut self, update: Update, now: Moment) {
        let members_changed = self.members != update.members;
        self.members = update.members;
        self.format = update.format;
        update.deleted.into_iter().for_each(|partition| self.delete(partition));
        for (partition, state, config) in update.assigned {
            self.assign(partition, state, config, now);
        }
        self.truncations.note_unclean(update.unclean_epochs);
        self.set_throttles(update.throttles);
        self.choose_leaders(now);
        self.admit_parked(now);
        if members_changed {
            self.review_all(now);
        }
    }

    fn delete(&mut self, partition: PartitionId) {
        self.replicas.remove(&partition);
        self.store.delete(partition);
        self.repairs.forget(partition, Offset(0)..Offset(i64::MAX));
        self.truncations.forget(partition);
        self.wakes.push(Wake::Partition(partition));
    }

    /// A broker can miss being removed from a partition, and then be added again. Its old log is of
    /// no use: compaction did not wait for it, so the tombstones and markers that it lacks may be gone.
    fn open_log(&mut self, partition: PartitionId, state: &PartitionState) {
        let added_in = state.added_in(self.settings.broker);
        self.store.open(partition);
        if self.store.get(partition).log.added_in < added_in {
            self.delete(partition);
            self.store.open(partition);
            self.store.change(partition, Change::Added(added_in));
        }
    }

    fn assign(
        &mut self,
        partition: PartitionId,
        state: PartitionState,
        config: LogConfig,
        now: Moment,
    ) {
        self.open_log(partition, &state);
        let mut replica = match self.replicas.remove(&partition) {
            Some(old) if old.state.partition_epoch >= state.partition_epoch => {
                self.replicas.insert(partition, Replica { config, ..old });
                self.wakes.push(Wake::Partition(partition));
                return self.review(partition, now);
            }
            Some(mut old) if old.state.leader_epoch == state.leader_epoch => {
                if let Role::Leader(leader) = &mut old.role {
                    let left = old.state.isr.iter().filter(|broker| !state.isr.contains(broker));
                    left.for_each(|&broker| leader.traces.left_isr(broker));
                }
                Replica { state, config, ..old }
            }
            old => Replica {
                role: self.take_role(partition, &state, now),
                purged_before_copy: old.map_or(Offset(0), |old| old.purged_before_copy),
                state,
                config,
            },
        };
        if let Role::Leader(leader) = &mut replica.role {
            leader.adopt(&replica.state);
        }
        self.replicas.insert(partition, replica);
        self.wakes.push(Wake::Partition(partition));
        self.review(partition, now);
        self.report(partition);
    }

    fn take_role(&mut self, partition: PartitionId, state: &PartitionState, now: Moment) -> Role {
        self.repairs.begin_epoch(partition);
        self.truncations.begin_epoch(partition);
        let Some(broker) = state.leader else { return Role::Idle };
        if broker == self.settings.broker {
            self.store.change(partition, Change::Epoch(state.leader_epoch));
            let end = self.store.get(partition).log.end;
            return Role::Leader(Leader::new(end, now.monotonic, self.settings.replica_lag_max));
        }
        let Some(&BrokerInfo { epoch, shards, .. }) = self.members.get(&broker) else {
            return Role::Idle;
        };
        let leader = Peer { broker, epoch, shard: partition.shard(shards) };
        Role::Follower(Follower {
            leader,
            pull: None,
            blocked_pull: None,
            arrivals: Arrivals::default(),
            leaders_watermark: Offset(0),
        })
    }

    fn choose_leaders(&mut self, now: Moment) {
        let followers = self.replicas.values_mut().filter_map(Replica::follower_mut);
        self.leaders = followers.map(|follower| follower.leader).collect();
        let unwanted = self.upstreams.iter().filter(|(peer, _)| !self.leaders.contains(peer));
        for link in Vec::from_iter(unwanted.map(|(_, upstream)| upstream.link)) {
            self.close(link, now);
        }
        self.wakes.push(Wake::Leaders);
    }

    /// If this core leads the partition: moves HW, and proposes a better ISR.
    pub(super) fn review(&mut self, partition: PartitionId, now: Moment) {
        self.reconsider(partition, true, now);
    }

    fn reconsider(&mut self, partition: PartitionId, may_propose: bool, now: Moment) {
        let Some(stored) = self.store.find(partition) else { return };
        // No follower can get past damage above HW, so another replica must write there instead.
        // A leader that lacks a file is no more in sync than a follower that does.
        let fit = self.is_fit()
            && !self.is_damaged_from(partition, stored.log.high_watermark)
            && !self.lacks_files(partition);
        let lost_from = self.first_loss_from(partition, stored.log.high_watermark);
        let Some(replica) = self.replicas.get_mut(&partition) else { return };
        let min_isr = replica.min_isr();
        let Replica { state, role: Role::Leader(leader), .. } = replica else { return };
        let mut context = LeaderContext {
            me: self.settings.broker,
            fit,
            state,
            members: &self.members,
            min_isr,
            durable_end: stored.durable_end,
            high_watermark: stored.log.high_watermark,
            deleted_before: stored.log.deleted_before,
            lost_from,
            now: now.monotonic,
        };
        let raised = leader.high_watermark(&context).filter(|&hw| hw > context.high_watermark);
        if let Some(raised) = raised {
            leader.traces.released(context.high_watermark..raised, now.monotonic);
            context.high_watermark = raised;
        }

        if may_propose && let Some(isr) = leader.propose(&context) {
            let with_epoch = |id: &BrokerId| {
                (*id, self.members.get(id).map(|member| member.epoch).unwrap_or_default())
            };
            let proposal = IsrProposal {
                partition,
                leader_epoch: state.leader_epoch,
                partition_epoch: state.partition_epoch,
                isr: isr.iter().map(with_epoch).collect(),
            };
            self.proposals.insert(partition, proposal);
            self.wakes.push(Wake::Proposals);
            // HW now waits for whoever this adds, so no throttle may.
            self.offer(partition);
        }
        if let Some(high_watermark) = raised {
            self.store.raise_watermark(partition, high_watermark);
            self.wakes.push(Wake::Partition(partition));
            self.announce(partition);
        }
    }

    pub(super) fn review_all(&mut self, now: Moment) {
        let led = self.replicas.iter().filter(|(_, replica)| replica.leader().is_some());
        for partition in Vec::from_iter(led.map(|(&partition, _)| partition)) {
            self.review(partition, now);
            // A follower that met a read error gets another try.
            self.offer(partition);
        }
    }

    /// A refused proposal is not made again here, but with the next news of its partition.
    pub(crate) fn hear_controller(
        &mut self,
        proposal: &IsrProposal,
        outcome: IsrOutcome,
        now: Moment,
    ) {
        if outcome == IsrOutcome::Ineligible
            && let Some(replica) = self.replicas.get_mut(&proposal.partition)
            && replica.state.partition_epoch == proposal.partition_epoch
            && let Some(leader) = replica.leader_mut()
        {
            leader.withdraw();
            // HW no longer waits for whoever the proposal would have added.
            self.reconsider(proposal.partition, false, now);
            self.wakes.push(Wake::Partition(proposal.partition));
        }
    }
}
