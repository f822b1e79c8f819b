//! The metadata as it will be once everything decided so far has committed.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use stave_protocol::{BrokerEpoch, BrokerId, PartitionId, TopicId};

use super::candidates::{self, ElectionContext, Unclean};
use super::election::Outcome;
use super::reports::Reports;
use super::warnings::Warnings;
use super::{ControllerConfig, LogEnds, ReplicaReport, election};
use crate::config::topic::unclean_election;
use crate::metadata::{
    Change, ClusterDefaults, Format, Image, MetadataRecord, TRANSACTIONS_TOPIC, Topic,
};

/// An image that changes only by records, which are kept for the log.
pub(super) struct Draft {
    /// Its version counts the changes handed to the log, but not `records`.
    image: Image,
    records: Vec<MetadataRecord>,
    /// What to tell the operator once `records` commit.
    warnings: Warnings,
    reports: Reports,
    /// Topics in which `records` change a replication factor.
    resized: BTreeSet<TopicId>,
    settings: ControllerConfig,
}

impl Draft {
    pub(super) fn new(image: Image, settings: ControllerConfig, now: Instant) -> Self {
        let (warnings, resized) = Default::default();
        let reports = Reports::new(&image, settings.election_grace.unwrap_or_default(), now);
        Self { image, records: Vec::new(), warnings, reports, resized, settings }
    }

    pub(super) fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn settings(&self) -> &ControllerConfig {
        &self.settings
    }

    /// The strictest of the controller's and the brokers' settings: operators may set either.
    pub(super) fn cluster_defaults(&self) -> ClusterDefaults {
        let of_brokers = self.image().brokers.values().map(|broker| broker.cluster_defaults);
        of_brokers.fold(self.settings.cluster_defaults, ClusterDefaults::strictest)
    }

    pub(super) fn push(&mut self, record: MetadataRecord) {
        match &record {
            MetadataRecord::Partition(id, new) => {
                let (_, old) = self.image.partition(*id).expect("a record names a known partition");
                self.reports.observe(*id, old, new);
                let is_resized = old.original().len() != new.original().len();
                self.resized.extend(is_resized.then_some(id.topic));
            }
            MetadataRecord::DeleteTopic(tombstone) => self.reports.forget_topic(tombstone.id),
            _ => {}
        }
        self.image.apply_record(&record);
        let supplement = record.supplement();
        self.records.extend([record].into_iter().chain(supplement));
    }

    /// Pushes an election's result, with a warning if it may have lost records.
    pub(super) fn push_election(&mut self, id: PartitionId, outcome: Outcome) {
        let topic = &self.image.topics[&id.topic];
        let unclean = self.context(topic).unclean;
        self.warnings.observe(topic, id.index, &outcome, unclean);
        if outcome.is_unclean && self.image.format >= Format::V2 {
            self.push(MetadataRecord::UncleanElection(id, outcome.partition.state.leader_epoch));
        }
        self.push(MetadataRecord::Partition(id, outcome.partition));
    }

    pub(super) fn take_resized_topics(&mut self) -> BTreeSet<TopicId> {
        mem::take(&mut self.resized)
    }

    pub(super) fn unsent_records(&self) -> usize {
        self.records.len()
    }

    /// Whether the next change has a record, or a warning to give once a majority confirms it.
    pub(super) fn has_pending(&self) -> bool {
        !self.records.is_empty() || self.warnings.has_waits()
    }

    /// The first version that shows every record pushed so far.
    pub(super) fn resulting_version(&self) -> u64 {
        self.image.version + u64::from(!self.records.is_empty())
    }

    pub(super) fn take_change(&mut self) -> (Change, Warnings) {
        let based_on = self.image.version;
        self.image.version = self.resulting_version();
        (Change { based_on, records: mem::take(&mut self.records) }, mem::take(&mut self.warnings))
    }

    /// Sets the time for the decisions that follow.
    pub(super) fn advance(&mut self, now: Instant) {
        self.reports.advance(now);
    }

    /// Records the log ends of a broker that has just registered, and so has left every ISR.
    pub(super) fn note_registration(&mut self, broker: BrokerId, ends: LogEnds) {
        self.reports.register(&self.image, broker, ends);
    }

    /// Takes a broker's reports, and holds the elections that they decide.
    pub(super) fn note_reports(
        &mut self,
        broker: BrokerId,
        epoch: BrokerEpoch,
        mut reports: Vec<ReplicaReport>,
    ) {
        if self.image.brokers.get(&broker).is_some_and(|known| known.epoch == epoch) {
            reports.retain(|report| self.reports.insert(broker, *report));
            reports.iter().for_each(|report| self.settle_partition(report.partition));
        }
    }

    pub(super) fn reports(&self) -> &Reports {
        &self.reports
    }

    /// Holds the elections whose grace period is over, and notes the partitions that go on waiting.
    pub(super) fn review_offline_partitions(&mut self) {
        for id in self.reports.take_due() {
            self.settle_partition(id);
            let (topic, partition) = self.image.partition(id).expect("it was offline");
            let awaited = candidates::awaited(id, partition, self.context(topic));
            if !awaited.is_empty() && self.reports.announce(id) {
                self.warnings.note_wait(topic, id.index, &awaited);
            }
        }
    }

    /// What an election in one of `topic`'s partitions must take into account.
    pub(super) fn context<'a>(&'a self, topic: &'a Topic) -> ElectionContext<'a> {
        // As in Kafka, a cluster-wide default does not apply to `__transaction_state`.
        let is_allowed = unclean_election(&topic.settings)
            .or((*topic.name == *TRANSACTIONS_TOPIC).then_some(false))
            .or_else(|| unclean_election(self.image.broker_settings.get(&None)?))
            .unwrap_or(self.settings.unclean_leader_election);
        ElectionContext {
            image: &self.image,
            reports: &self.reports,
            topic,
            unclean: if is_allowed { Unclean::Allowed } else { Unclean::Forbidden },
        }
    }

    /// Updates every partition's leader, ISR and ELR to match the brokers' statuses. `lost` returns
    /// true for a replica whose log can no longer be trusted.
    pub(super) fn settle_partitions(&mut self, lost: impl Fn(PartitionId, BrokerId) -> bool) {
        let mut outcomes = Vec::new();
        for topic in self.image.topics.values() {
            let context = self.context(topic);
            for (index, partition) in (0..).zip(topic.partitions.iter()) {
                let id = PartitionId { topic: topic.id, index };
                let (isr, lost) = (&partition.state.isr, |broker| lost(id, broker));
                let next = election::next(id, partition, isr, lost, context);
                outcomes.extend(next.map(|outcome| (id, outcome)));
            }
        }
        outcomes.into_iter().for_each(|(id, outcome)| self.push_election(id, outcome));
        self.reports.schedule_review();
    }

    fn settle_partition(&mut self, id: PartitionId) {
        let (topic, partition) = self.image.partition(id).expect("it was offline");
        let (isr, context) = (&partition.state.isr, self.context(topic));
        if let Some(outcome) = election::next(id, partition, isr, |_| false, context) {
            self.push_election(id, outcome);
        }
    }
}
