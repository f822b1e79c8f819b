//! The metadata as it will be once everything decided so far has committed.

use std::mem;

use stave_engine::{BrokerId, PartitionId};

use super::Settings;
use super::election::{self, Circumstances};
use crate::config::topic::unclean_election;
use crate::metadata::{Change, Image, Record, Topic};

/// An image that changes only by records, which are kept for the log.
pub(super) struct Draft {
    /// Its version counts the changes taken, and not yet `records`.
    image: Image,
    records: Vec<Record>,
    settings: Settings,
}

impl Draft {
    pub(super) fn new(image: Image, settings: Settings) -> Self {
        Self { image, records: Vec::new(), settings }
    }

    pub(super) fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn push(&mut self, record: Record) {
        self.image.apply_record(&record);
        self.records.push(record);
    }

    pub(super) fn unsent_records(&self) -> usize {
        self.records.len()
    }

    /// The first version that shows every record pushed so far.
    pub(super) fn resulting_version(&self) -> u64 {
        self.image.version + u64::from(!self.records.is_empty())
    }

    pub(super) fn take_change(&mut self) -> Change {
        let based_on = self.image.version;
        self.image.version = self.resulting_version();
        Change { based_on, records: mem::take(&mut self.records) }
    }

    /// What an election in one of `topic`'s partitions must take into account.
    pub(super) fn circumstances(&self, topic: &Topic) -> Circumstances<'_> {
        let unclean = unclean_election(&topic.settings);
        Circumstances {
            image: &self.image,
            min_insync_replicas: topic.min_insync_replicas,
            unclean: unclean.unwrap_or(self.settings.unclean_leader_election),
        }
    }

    /// Brings every partition into line with the brokers' statuses. `lost` tells of a replica whose
    /// log can no longer be trusted.
    pub(super) fn settle_partitions(&mut self, lost: impl Fn(PartitionId, BrokerId) -> bool) {
        let mut records = Vec::new();
        for topic in self.image.topics.values() {
            let circumstances = self.circumstances(topic);
            for (index, partition) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, index };
                let isr = &partition.state.isr;
                let next = election::next(partition, isr, |broker| lost(id, broker), circumstances);
                records.extend(next.map(|next| Record::Partition(id, next)));
            }
        }
        records.into_iter().for_each(|record| self.push(record));
    }
}
