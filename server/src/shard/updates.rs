//! Tells one shard's engine what each new metadata image changes for it, and collects its reports
//! on the partitions that have no leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use stave_engine::{BrokerInfo, CommitQuorum, Disk, Engine, LogConfig, MetadataUpdate};
use stave_protocol::{BrokerId, PartitionId, ShardId};

use super::throttles::{self, UnderReplicated};
use crate::cluster::controller::{LogEnd, ReplicaReport};
use crate::metadata::{Broker, Image, Partitions, Topic};

pub(crate) struct Updates {
    broker: BrokerId,
    shard: ShardId,
    shards: u16,
    applied: Arc<Image>,
    /// The partitions in whose ISR this process has seen itself.
    was_in_isr: BTreeSet<PartitionId>,
    under_replicated: UnderReplicated,
}

impl Updates {
    pub(crate) fn new(broker: BrokerId, shard: ShardId, shards: u16) -> Self {
        let (applied, was_in_isr, under_replicated) = Default::default();
        Self { broker, shard, shards, applied, was_in_isr, under_replicated }
    }

    /// `image` must have this process's registration. Images in between may be skipped.
    /// Returns the reports that the controller must be sent.
    #[must_use]
    pub(crate) fn apply(
        &mut self,
        engine: &Engine<impl Disk>,
        image: &Arc<Image>,
        log_config: impl Fn(&Topic) -> LogConfig,
    ) -> Vec<ReplicaReport> {
        if image.version <= self.applied.version {
            return Vec::new();
        }
        let member = |(&id, broker): (&BrokerId, &Broker)| {
            (
                id,
                BrokerInfo {
                    epoch: broker.epoch,
                    eligible: image.is_active(id),
                    shards: broker.shards,
                },
            )
        };
        let mut update = MetadataUpdate {
            members: image.brokers.iter().map(member).collect(),
            ..MetadataUpdate::default()
        };
        let (nothing, no_partitions) = (Image::default(), Partitions::default());
        let has_new_defaults = self.applied.broker_settings != image.broker_settings;
        for (old, topic) in
            image.changed_topics(if has_new_defaults { &nothing } else { &self.applied })
        {
            let has_same_config = |old: &&Topic| {
                (&old.settings, old.min_insync_replicas, old.commit_quorum)
                    == (&topic.settings, topic.min_insync_replicas, topic.commit_quorum)
            };
            let known = old.filter(has_same_config).map_or(&no_partitions, |old| &old.partitions);
            self.assign(engine, topic, known, &log_config(topic), &mut update);
        }
        if !Arc::ptr_eq(&self.applied.deleted_topics, &image.deleted_topics) {
            let is_deleted = |id: &PartitionId| image.deleted_topics.contains(&id.topic);
            update.deleted.extend(engine.partitions().into_iter().filter(is_deleted));
        }
        self.under_replicated.update(&self.applied, image);
        update.throttles =
            throttles::shares(image, &self.under_replicated, self.broker, |id| self.owns(id));
        update.format = image.format.0;
        update.deleted.iter().for_each(|id| _ = self.was_in_isr.remove(id));
        let mut offline = Vec::new();
        for (id, state, _) in &update.assigned {
            update.unclean_epochs.extend(image.unclean_epochs.get(id).map(|&epoch| (*id, epoch)));
            self.was_in_isr.extend(state.isr.contains(&self.broker).then_some(*id));
            let is_news = || self.applied.partition(*id).is_none_or(|(_, old)| old.state != *state);
            offline
                .extend((state.leader.is_none() && is_news()).then_some((*id, state.leader_epoch)));
        }
        self.applied = image.clone();
        engine.update(update);

        // The shard has stopped appending to these logs, and to acknowledge or report anything in
        // an earlier leader epoch. So no rank can fall, and no record can be committed on its word.
        let report = |(partition, leader_epoch)| {
            let (epoch, offset) = engine.rank(partition)?;
            Some(ReplicaReport {
                partition,
                leader_epoch,
                start: engine.position(partition)?.start,
                end: LogEnd { epoch, offset },
                disk_healthy: engine.is_disk_healthy(),
                was_in_isr: self.was_in_isr.contains(&partition),
            })
        };
        offline.into_iter().filter_map(report).collect()
    }

    fn owns(&self, id: PartitionId) -> bool {
        id.shard(self.shards) == self.shard
    }

    /// Passes on the partitions that differ from those `known`.
    ///
    /// A log is deleted when its partition has moved to other brokers. The image is newer than this
    /// process's registration, so no earlier incarnation can have seen a later assignment.
    fn assign(
        &self,
        engine: &Engine<impl Disk>,
        topic: &Topic,
        known: &Partitions,
        config: &LogConfig,
        update: &mut MetadataUpdate,
    ) {
        let id = |index| PartitionId { topic: topic.id, index: index as i32 };
        for id in topic.partitions.changed_since(known).map(id).filter(|&id| self.owns(id)) {
            let partition = &topic.partitions[id.index as usize];
            if partition.state.replicas.contains(&self.broker) {
                let min_insync_replicas = partition.min_isr(topic);
                let commit_quorum = match partition.planned {
                    Some(_) => CommitQuorum::Isr,
                    None => topic.commit_quorum,
                };
                let config = LogConfig { min_insync_replicas, commit_quorum, ..config.clone() };
                update.assigned.push((id, partition.state.clone(), config));
            } else if engine.position(id).is_some() {
                update.deleted.push(id);
            }
        }
    }
}
