//! The metadata as it will be once everything decided so far has committed.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use stave_engine::{BrokerId, PartitionId, TopicId};

use super::election::{self, Circumstances};
use super::losses::Losses;
use super::returns::Returns;
use super::{LogEnds, Settings};
use crate::config::topic::unclean_election;
use crate::metadata::{Change, Image, Partition, Record, Safeguards, Topic};

/// An image that changes only by records, which are kept for the log.
pub(super) struct Draft {
    /// Its version counts the changes taken, and not yet `records`.
    image: Image,
    records: Vec<Record>,
    /// Those that `records` bring.
    losses: Losses,
    returns: Returns,
    /// Topics in which `records` change a replication factor.
    resized: BTreeSet<TopicId>,
    settings: Settings,
}

impl Draft {
    pub(super) fn new(image: Image, settings: Settings) -> Self {
        let (losses, returns, resized) = Default::default();
        Self { image, records: Vec::new(), losses, returns, resized, settings }
    }

    pub(super) fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Kafka's operators put these in the brokers' files, so those count as the controller's does.
    pub(super) fn safeguards(&self) -> Safeguards {
        let of_brokers = self.image().brokers.values().map(|broker| broker.safeguards);
        of_brokers.fold(self.settings.safeguards, Safeguards::strictest)
    }

    pub(super) fn push(&mut self, record: Record) {
        if let Record::Partition(id, partition) = &record {
            self.returns.observe(*id, partition);
            let factor = self.image.partition(*id).map(|(_, old)| old.original().len());
            self.resized.extend((factor != Some(partition.original().len())).then_some(id.topic));
        }
        self.image.apply_record(&record);
        self.records.push(record);
    }

    /// Pushes an election's result, and notes what it may have lost.
    pub(super) fn push_election(&mut self, id: PartitionId, new: Partition) {
        self.losses.observe(&self.image.topics[&id.topic], id.index, &new, true);
        self.push(Record::Partition(id, new));
    }

    pub(super) fn take_resized_topics(&mut self) -> BTreeSet<TopicId> {
        mem::take(&mut self.resized)
    }

    pub(super) fn unsent_records(&self) -> usize {
        self.records.len()
    }

    /// The first version that shows every record pushed so far.
    pub(super) fn resulting_version(&self) -> u64 {
        self.image.version + u64::from(!self.records.is_empty())
    }

    pub(super) fn take_change(&mut self) -> (Change, Losses) {
        let based_on = self.image.version;
        self.image.version = self.resulting_version();
        (Change { based_on, records: mem::take(&mut self.records) }, mem::take(&mut self.losses))
    }

    /// A broker has just registered, with logs that end here.
    pub(super) fn note_return(&mut self, broker: BrokerId, ends: &LogEnds, now: Instant) {
        let grace_ends_at = self.settings.election_grace.map(|grace| now + grace);
        self.returns.insert(&self.image, broker, ends, grace_ends_at);
    }

    /// Holds the elections that have waited long enough.
    pub(super) fn end_graces(&mut self, now: Instant) {
        if self.returns.expire(now) {
            self.settle_partitions(|_, _| false);
        }
    }

    /// What an election in one of `topic`'s partitions must take into account.
    pub(super) fn circumstances(&self, topic: &Topic) -> Circumstances<'_> {
        let unclean = unclean_election(&topic.settings)
            .or_else(|| unclean_election(self.image.broker_settings.get(&None)?));
        Circumstances {
            image: &self.image,
            returns: &self.returns,
            min_insync_replicas: topic.min_insync_replicas,
            unclean: unclean.unwrap_or(self.settings.unclean_leader_election),
        }
    }

    /// Brings every partition into line with the brokers' statuses. `lost` tells of a replica whose
    /// log can no longer be trusted.
    pub(super) fn settle_partitions(&mut self, lost: impl Fn(PartitionId, BrokerId) -> bool) {
        let (mut records, mut losses) = (Vec::new(), mem::take(&mut self.losses));
        for topic in self.image.topics.values() {
            let circumstances = self.circumstances(topic);
            for (index, partition) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, index };
                let isr = &partition.state.isr;
                let lost = |broker| lost(id, broker);
                if let Some(next) = election::next(id, partition, isr, lost, circumstances) {
                    losses.observe(topic, index, &next, circumstances.unclean);
                    records.push(Record::Partition(id, next));
                }
            }
        }
        self.losses = losses;
        records.into_iter().for_each(|record| self.push(record));
    }
}
