//! Topics in detail: how far each replica's log reaches.
//!
//! Stave's brokers tell that under a tag of Metadata, and Kafka's in answer to ListOffsets. Each
//! is asked at a slightly different moment, so under load a LEO can seem to be below the HW.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use stave_protocol::tags::{POSITIONS_TAG, Position};
use stave_protocol::{BrokerId, Offset, PartitionId};

use super::confirmation::Offline;
use super::offsets::{leaders, shares};
use super::topics::metadata_request;
use super::{Admin, OffsetSpec, Partition, PartitionName, SURVEY_TIMEOUT, Topic};
use crate::commit::CommitQuorum;

/// Which partitions to describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Every one.
    All,
    /// Partitions with a replica that is out of sync.
    UnderReplicated,
    /// Partitions with a leader, and too few replicas in sync to take a write with acks=all.
    UnderMinIsr,
    /// Partitions with no leader.
    Unavailable,
}

/// Some topics in detail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopicDetails {
    /// The topics with a partition that passed the filter.
    pub topics: Vec<TopicDetail>,
    /// Brokers that hold some of them, and are down or did not answer in time.
    pub silent_brokers: Vec<BrokerId>,
}

/// One topic in detail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopicDetail {
    /// Its name.
    pub name: String,
    /// A UUID, which a later topic of the same name does not share.
    pub(crate) id: String,
    /// Whether it belongs to the brokers.
    pub(crate) internal: bool,
    /// How many partitions it has, including those that the filter left out.
    pub partition_count: usize,
    /// The most replicas that any of its partitions has.
    pub replication_factor: usize,
    /// None if the brokers have no such setting, or did not tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_quorum: Option<CommitQuorum>,
    /// The smallest ISR that takes a write with acks=all, in the partition that needs most.
    pub min_isr: Option<usize>,
    /// None if no broker told them.
    pub configs: Option<BTreeMap<String, String>>,
    /// The partitions that passed the filter.
    pub partitions: Vec<PartitionDetail>,
}

/// One partition in detail. An offset is None if the broker that knows it did not answer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionDetail {
    /// Where it lives.
    #[serde(flatten)]
    pub placement: Partition,
    /// The leader's first offset.
    pub log_start_offset: Option<Offset>,
    /// The leader's high watermark.
    pub high_watermark: Option<Offset>,
    /// One for each assigned replica.
    pub logs: Vec<Replica>,
    /// If it has no leader: the eligible replicas that are down. None if the controller did not tell.
    pub waits_for: Option<Vec<BrokerId>>,
}

/// How far one replica's log reaches.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Replica {
    /// Where it is.
    pub broker: BrokerId,
    /// LEO, if the broker answered.
    pub log_end_offset: Option<Offset>,
}

/// What the brokers said of their logs.
#[derive(Default)]
pub(super) struct Logs {
    ends: BTreeMap<(BrokerId, PartitionName), Offset>,
    starts: BTreeMap<PartitionName, Offset>,
    high_watermarks: BTreeMap<PartitionName, Offset>,
    silent: Vec<BrokerId>,
    pub(super) offline: BTreeMap<PartitionName, Offline>,
}

impl Logs {
    pub(super) fn detail(&self, topic: &str, placement: Partition) -> PartitionDetail {
        let name = (topic.to_owned(), placement.partition);
        let log = |&broker| Replica {
            broker,
            log_end_offset: self.ends.get(&(broker, name.clone())).copied(),
        };
        PartitionDetail {
            log_start_offset: self.starts.get(&name).copied(),
            high_watermark: self.high_watermarks.get(&name).copied(),
            logs: placement.replicas.iter().map(log).collect(),
            waits_for: self.offline.get(&name).map(|offline| offline.waits_for.clone()),
            placement,
        }
    }
}

impl Admin {
    /// Adds offsets and settings to `topics`. Defaults count as settings only with `all_configs`.
    pub fn describe_topics(
        &mut self,
        topics: &[Topic],
        filter: Filter,
        all_configs: bool,
    ) -> TopicDetails {
        let may_pass = |partition: &Partition| match filter {
            Filter::All => true,
            Filter::UnderReplicated | Filter::UnderMinIsr => !partition.osr.is_empty(),
            Filter::Unavailable => partition.leader.is_none(),
        };
        let candidates = topics.iter().filter(|one| one.partitions.iter().any(may_pass));
        let mut settings = self.topic_settings(candidates.clone());
        let minimums = self.minimums(topics, &settings);
        let narrowed = candidates.filter_map(|whole| {
            let mut topic = whole.clone();
            topic.partitions.retain(|one| match filter {
                Filter::UnderMinIsr => minimums.is_under(&whole.name, one),
                _ => may_pass(one),
            });
            (!topic.partitions.is_empty()).then_some((topic, whole))
        });
        let (shown, wholes): (Vec<_>, Vec<_>) = narrowed.unzip();
        let logs = self.logs(&shown);
        let details = shown.into_iter().zip(wholes).map(|(topic, whole)| TopicDetail {
            id: topic.id.to_string(),
            internal: topic.internal,
            partition_count: whole.partitions.len(),
            replication_factor: whole.replication_factor(),
            commit_quorum: minimums.rule(&topic.name).and_then(|rule| rule.quorum),
            min_isr: whole.partitions.iter().filter_map(|one| minimums.of(&whole.name, one)).max(),
            configs: settings
                .remove(&topic.name)
                .map(|one| if all_configs { one.all } else { one.own }),
            partitions: topic
                .partitions
                .into_iter()
                .map(|one| logs.detail(&whole.name, one))
                .collect(),
            name: topic.name,
        });
        TopicDetails { topics: details.collect(), silent_brokers: logs.silent }
    }

    /// Asks every broker that holds a replica of the partitions that `topics` list.
    pub(super) fn logs(&self, topics: &[Topic]) -> Logs {
        let (mut holders, mut led) = (shares(topics, |one| &one.replicas), leaders(topics));
        let by_id = BTreeMap::from_iter(topics.iter().map(|topic| (topic.id, topic)));
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
        let request =
            metadata_request(Some(&names)).with_unknown_tagged_field(POSITIONS_TAG, Bytes::new());
        let requests = Vec::from_iter(holders.keys().map(|&broker| (broker, request.clone())));
        let mut logs = Logs { offline: self.offline(topics), ..Logs::default() };
        for (broker, answer) in self.ask_each(requests, SURVEY_TIMEOUT) {
            let positions: Vec<(PartitionId, Position)> = match answer {
                Ok(response) => match response.unknown_tagged_fields.get(&POSITIONS_TAG) {
                    Some(bytes) => postcard::from_bytes(bytes).unwrap_or_default(),
                    None => continue,
                },
                Err(_) => {
                    logs.silent.push(broker);
                    Vec::new()
                }
            };
            holders.remove(&broker);
            let mut own = led.remove(&broker).unwrap_or_default();
            own.sort_unstable();
            for (id, position) in positions {
                let Some(topic) = by_id.get(&id.topic) else { continue };
                let name = (topic.name.clone(), id.index);
                if own.binary_search(&name).is_ok() {
                    logs.starts.insert(name.clone(), position.start);
                    logs.high_watermarks.insert(name.clone(), position.high_watermark);
                }
                logs.ends.insert((broker, name), position.end);
            }
        }
        // The brokers that are left answered, and are not Stave's.
        logs.starts.extend(self.survey_offsets(&led, OffsetSpec::Start));
        logs.high_watermarks.extend(self.survey_offsets(&led, OffsetSpec::End));
        logs.ends.extend(self.survey_log_ends(&holders));
        logs
    }
}
