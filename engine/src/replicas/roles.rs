//! Applies metadata to each replica's role, and has leaders advance HW and propose ISR changes.

use std::collections::BTreeMap;

use stave_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::{Moment, ReplicaManager, Throttle, Wake};
use crate::log::Change;
use crate::replica::{
    Arrivals, BrokerInfo, Follower, Joining, Leader, LeaderContext, Peer, Replica, Role,
};
use crate::{IsrOutcome, IsrProposal, LogConfig, PartitionState};

/// A metadata update from the controller.
///
/// The first update must come from metadata that has this process's registration. Registering ended
/// the leader epochs of the previous incarnation, whose last records may be only on followers.
#[derive(Debug, Default)]
pub struct MetadataUpdate {
    /// Every broker.
    pub members: BTreeMap<BrokerId, BrokerInfo>,
    /// This shard's partitions that may have changed.
    pub assigned: Vec<(PartitionId, PartitionState, LogConfig)>,
    /// Partitions whose logs must go.
    pub deleted: Vec<PartitionId>,
    /// The replication throttles on what this shard sends, keyed by the broker whose limit each is.
    pub throttles: BTreeMap<BrokerId, Throttle>,
    /// The leader epoch of the latest unclean election, for each partition in `assigned` that had
    /// one.
    pub unclean_epochs: BTreeMap<PartitionId, LeaderEpoch>,
    /// The cluster's format. A shard sends nothing that a node of that format would not understand.
    pub format: u16,
}

impl ReplicaManager {
    pub(crate) fn update(&mut self, update: MetadataUpdate, now: Moment) {
        let members_changed = self.members != update.members;
        self.members = update.members;
        self.store.set_format(update.format);
        if std::mem::replace(&mut self.format, update.format) < update.format {
            Vec::from_iter(self.replicas.keys().copied())
                .into_iter()
                .for_each(|partition| self.open_epoch(partition));
        }
        update.deleted.into_iter().for_each(|partition| self.delete(partition));
        for (partition, state, config) in update.assigned {
            self.assign(partition, state, config, now);
        }
        self.truncations.note_unclean(update.unclean_epochs);
        self.set_throttles(update.throttles);
        self.close_unwanted_links(now);
        self.admit_parked(now);
        if members_changed {
            self.review_all(now);
        }
    }

    fn delete(&mut self, partition: PartitionId) {
        self.replicas.remove(&partition).inspect(|old| self.give_up_role(&old.role));
        self.store.delete(partition);
        self.repairer.forget(partition, Offset(0)..Offset(i64::MAX));
        self.truncations.forget(partition);
        self.wakes.push(Wake::Partition(partition));
    }

    /// A broker can miss being removed from a partition, and then be added again. Its old log is of
    /// no use: compaction did not wait for it, so the tombstones and markers that it lacks may be gone.
    fn open_log(&mut self, partition: PartitionId, state: &PartitionState) {
        let added_in = state.added_in(self.config.broker);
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
        let mut is_new_epoch = false;
        let mut replica = match self.replicas.remove(&partition) {
            Some(old) if old.state.partition_epoch >= state.partition_epoch => {
                self.replicas.insert(partition, Replica { config, ..old });
                self.wakes.push(Wake::Partition(partition));
                return self.review(partition, now);
            }
            Some(mut old) if old.state.leader_epoch == state.leader_epoch => {
                if let Role::Leader(leader) = &mut old.role {
                    for &broker in old.state.isr.iter().filter(|one| !state.isr.contains(one)) {
                        leader.left_isr(broker, self.store.get(partition).log.end);
                        if old.state.slack == 0 {
                            leader.traces.left_isr(broker);
                        }
                    }
                }
                Replica { state, config, ..old }
            }
            old => {
                is_new_epoch = true;
                old.iter().for_each(|old| self.give_up_role(&old.role));
                let purged_before_copy = old.map_or(Offset(0), |old| old.purged_before_copy);
                Replica {
                    role: self.take_role(partition, &state, now),
                    purged_before_copy,
                    state,
                    config,
                }
            }
        };
        if let Role::Leader(leader) = &mut replica.role {
            leader.adopt(&replica.state);
        }
        self.replicas.insert(partition, replica);
        if is_new_epoch {
            self.open_epoch(partition);
        }
        self.wakes.push(Wake::Partition(partition));
        self.review(partition, now);
        self.report(partition);
    }

    fn take_role(&mut self, partition: PartitionId, state: &PartitionState, now: Moment) -> Role {
        self.repairer.begin_epoch(partition);
        self.truncations.begin_epoch(partition);
        let Some(broker) = state.leader else { return Role::Idle };
        if broker == self.config.broker {
            self.store.change(partition, Change::Epoch(state.leader_epoch));
            let end = self.store.get(partition).log.end;
            return Role::Leader(Leader::new(end, now.monotonic, self.config.replica_lag_max));
        }
        let Some(&BrokerInfo { epoch, shards, .. }) = self.members.get(&broker) else {
            return Role::Idle;
        };
        let leader = Peer { broker, epoch, shard: partition.shard(shards) };
        *self.leaders.entry(leader).or_default() += 1;
        Role::Follower(Follower {
            leader,
            pull: None,
            blocked_pull: None,
            admitted_pull: None,
            is_interrupted: false,
            joining: Joining::Idle,
            arrivals: Arrivals::default(),
            leaders_watermark: Offset(0),
        })
    }

    fn give_up_role(&mut self, role: &Role) {
        if let Role::Follower(follower) = role {
            *self.leaders.get_mut(&follower.leader).expect("it was counted") -= 1;
        }
    }

    fn close_unwanted_links(&mut self, now: Moment) {
        self.leaders.retain(|_, replicas| *replicas > 0);
        for link in self.links.unwanted(&self.leaders) {
            self.close(link, now);
        }
        self.wakes.push(Wake::Leaders);
    }

    /// If this shard leads the partition: moves HW, and proposes a better ISR.
    pub(super) fn review(&mut self, partition: PartitionId, now: Moment) {
        self.reconsider(partition, true, now);
    }

    fn reconsider(&mut self, partition: PartitionId, may_propose: bool, now: Moment) {
        let Some(stored) = self.store.find(partition) else { return };
        let corrupt = &self.repairer.ranges;
        // No follower can get past damage above HW, so another replica must write there instead.
        // A leader that lacks a file is no more in sync than a follower that does.
        let disk_healthy = self.is_disk_healthy()
            && !corrupt.is_damaged_from(partition, stored.log.high_watermark)
            && !corrupt.lacks_files(partition, &stored.log);
        let lost_from = corrupt.first_loss_from(partition, stored.log.high_watermark);
        let requires_joining = self.requires_joining();
        let Some(replica) = self.replicas.get_mut(&partition) else { return };
        let (min_isr, commit_quorum) = (replica.min_isr(), replica.config.commit_quorum);
        let Replica { state, role: Role::Leader(leader), .. } = replica else { return };
        let has_joined = !requires_joining || stored.durably_joined == Some(state.leader_epoch);
        let mut context = LeaderContext {
            me: self.config.broker,
            disk_healthy,
            state,
            members: &self.members,
            min_isr,
            commit_quorum,
            durable_end: has_joined.then_some(stored.durable_end),
            high_watermark: stored.log.high_watermark,
            deleted_before: stored.log.deleted_before,
            lost_from,
            now: now.monotonic,
        };
        leader.revise_proposal(&context);
        let raised = leader.high_watermark(&context).filter(|&hw| hw > context.high_watermark);
        if let Some(raised) = raised {
            leader.traces.released(context.high_watermark..raised, now.monotonic);
            context.high_watermark = raised;
        }

        if may_propose && let Some(new) = leader.propose(&context) {
            let with_epoch = |id: &BrokerId| {
                (*id, self.members.get(id).map(|member| member.epoch).unwrap_or_default())
            };
            let proposal = IsrProposal {
                partition,
                leader_epoch: state.leader_epoch,
                partition_epoch: state.partition_epoch,
                isr: new.isr.iter().map(with_epoch).collect(),
                slack: new.slack,
            };
            self.proposals.insert(partition, proposal);
            self.wakes.push(Wake::Proposals);
            // HW now waits for any follower that the proposal adds, so it is no longer throttled.
            self.offer(partition);
        } else if leader.is_giving_up_slack(&context) {
            self.giving_up_slack.insert(partition);
        }
        if let Some(high_watermark) = raised {
            self.store.raise_watermark(partition, high_watermark);
            self.wakes.push(Wake::Partition(partition));
            if self.config.follower_reads {
                self.announce_now(partition);
            } else {
                self.announce(partition);
            }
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

    /// A rejected proposal is not repeated here, but at the partition's next review.
    pub(crate) fn handle_isr_outcome(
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
