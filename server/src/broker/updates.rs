//! Tells one core what each new metadata image changes for it.

use std::sync::Arc;

use stave_engine::{BrokerId, Core, Disk, LogConfig, Member, PartitionId, ShardId, Update};

use crate::metadata::{Broker, Image, Topic};

pub(crate) struct Updates {
    broker: BrokerId,
    shard: ShardId,
    shards: u16,
    applied: Arc<Image>,
}

impl Updates {
    pub(crate) fn new(broker: BrokerId, shard: ShardId, shards: u16) -> Self {
        Self { broker, shard, shards, applied: Arc::default() }
    }

    /// `image` must have this process's registration. Images in between may be skipped.
    pub(crate) fn apply(
        &mut self,
        core: &Core<impl Disk>,
        image: &Arc<Image>,
        log_config: impl Fn(&Topic) -> LogConfig,
    ) {
        if image.version <= self.applied.version {
            return;
        }
        let member = |(&id, broker): (&BrokerId, &Broker)| {
            (
                id,
                Member {
                    epoch: broker.epoch,
                    eligible: image.is_active(id),
                    shards: broker.shards,
                },
            )
        };
        let mut update =
            Update { members: image.brokers.iter().map(member).collect(), ..Update::default() };
        let has_new_defaults = self.applied.broker_settings != image.broker_settings;
        for topic in image.topics.values() {
            let old = self.applied.topics.get(&topic.id);
            if has_new_defaults || !old.is_some_and(|old| Arc::ptr_eq(old, topic)) {
                self.assign(topic, &log_config(topic), &mut update);
            }
        }
        if !Arc::ptr_eq(&self.applied.deleted_topics, &image.deleted_topics) {
            update.deleted = core.partitions();
            update.deleted.retain(|partition| image.deleted_topics.contains(&partition.topic));
        }
        self.applied = image.clone();
        core.update(update);
    }

    fn assign(&self, topic: &Topic, config: &LogConfig, update: &mut Update) {
        for (index, partition) in (0..).zip(&topic.partitions) {
            let id = PartitionId { topic: topic.id, index };
            if id.shard(self.shards) == self.shard
                && partition.state.replicas.contains(&self.broker)
            {
                update.assigned.push((id, partition.state.clone(), config.clone()));
            }
        }
    }
}
