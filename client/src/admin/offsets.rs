//! What a partition's leader knows and does: finding offsets, and deleting old records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest, ListOffsetsResponse};
use serde::Serialize;
use stave_protocol::{BrokerId, Offset};

use super::{
    ADMIN_RETRY_TIMEOUT, Admin, CALL_TIMEOUT, CHANGE_TIMEOUT_MS, Partition, PartitionName,
    RETRY_PAUSE, SURVEY_TIMEOUT, Topic, by_topic, failed, is_transient,
};
use crate::connection::Api;
use crate::error::{ClientError, Error, unanswered};

/// Values of `replica_id` in ListOffsets. For `DEBUGGER`, even a follower answers, with its LEO.
const CONSUMER: i32 = -1;
const DEBUGGER: i32 = -2;

/// Which offset to look up in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// The first record.
    Start,
    /// The high watermark.
    End,
    /// The first record that is no older than this, in milliseconds of Unix time.
    Time(i64),
}

/// What is left of a partition whose oldest records were deleted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Truncation {
    /// Its number.
    pub partition: i32,
    /// Its first offset now.
    pub log_start_offset: Offset,
}

/// Each partition that an answer names, with its error code and its offset.
type Rows = Vec<(PartitionName, i16, i64)>;

/// Some partitions, by the broker to ask about them.
pub(super) type Shares = BTreeMap<BrokerId, Vec<PartitionName>>;

impl Admin {
    /// Deletes the records below `offset`, or all of them, from each partition that `topic` lists.
    pub fn delete_records(
        &mut self,
        topic: &Topic,
        offset: Option<Offset>,
    ) -> Result<Vec<Truncation>, Error> {
        let attempt = format!("cannot delete records of {:?}", topic.name);
        // Checked first, so that no partition loses records when another must refuse.
        let ends = self.offsets(topic, OffsetSpec::End, false)?;
        if let Some((partition, end)) = ends.iter().find(|(_, end)| offset > Some(**end)) {
            return Err(Error::with_fix(
                format_args!("{attempt}: partition {partition} ends at offset {end}"),
                "give a lower --offset, or --all",
            ));
        }
        let request = |partitions: Vec<PartitionName>| {
            let partitions = partitions.into_iter().map(|(topic, index)| {
                let partition = DeleteRecordsPartition::default().with_partition_index(index);
                (topic, partition.with_offset(offset.unwrap_or(ends[&index]).0))
            });
            let topics = by_topic(partitions).map(|(name, partitions)| {
                DeleteRecordsTopic::default().with_name(name).with_partitions(partitions)
            });
            DeleteRecordsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(CHANGE_TIMEOUT_MS)
        };
        let starts = self.ask_leaders(topic, &attempt, CALL_TIMEOUT, request, |response| {
            let rows = response.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|one| {
                    let name = (topic.name.to_string(), one.partition_index);
                    (name, one.error_code, one.low_watermark)
                })
            });
            rows.collect()
        })?;
        let truncation = |(partition, log_start_offset)| Truncation { partition, log_start_offset };
        Ok(starts.into_iter().map(truncation).collect())
    }

    /// Where `spec` is in each partition that `topic` lists: -1 for a time after the last record.
    /// With `committed_only`, a partition ends where its oldest open transaction begins.
    pub fn offsets(
        &mut self,
        topic: &Topic,
        spec: OffsetSpec,
        committed_only: bool,
    ) -> Result<BTreeMap<i32, Offset>, Error> {
        let attempt = format!("cannot find offsets in {:?}", topic.name);
        let request =
            |share| request(share, spec, CONSUMER).with_isolation_level(committed_only.into());
        // A search by time may read from disk.
        let timeout = if let OffsetSpec::Time(_) = spec { CALL_TIMEOUT } else { SURVEY_TIMEOUT };
        self.ask_leaders(topic, &attempt, timeout, request, rows)
    }

    /// Where `spec` is, for as many of these leaders' partitions as can be found out at once.
    pub(super) fn survey_offsets(
        &self,
        leaders: &Shares,
        spec: OffsetSpec,
    ) -> BTreeMap<PartitionName, Offset> {
        let found = self.survey_as(CONSUMER, leaders, spec).into_iter();
        found.map(|((_, partition), offset)| (partition, offset)).collect()
    }

    /// The LEO of each of these replicas, as Kafka's brokers give it.
    pub(super) fn survey_log_ends(
        &self,
        replicas: &Shares,
    ) -> BTreeMap<(BrokerId, PartitionName), Offset> {
        self.survey_as(DEBUGGER, replicas, OffsetSpec::End)
    }

    fn survey_as(
        &self,
        asker: i32,
        shares: &Shares,
        spec: OffsetSpec,
    ) -> BTreeMap<(BrokerId, PartitionName), Offset> {
        let requests = shares.iter().map(|(&id, share)| (id, request(share.clone(), spec, asker)));
        let mut found = BTreeMap::new();
        for (broker, answer) in self.ask_each(requests, SURVEY_TIMEOUT) {
            let good = answer.into_iter().flat_map(rows).filter(|(_, code, _)| *code == 0);
            found.extend(good.map(|(name, _, offset)| ((broker, name), Offset(offset))));
        }
        found
    }

    /// Gets an offset for each partition that `topic` lists, wherever its leader moves meanwhile.
    fn ask_leaders<R: Api>(
        &mut self,
        topic: &Topic,
        attempt: &str,
        timeout: Duration,
        request: impl Fn(Vec<PartitionName>) -> R,
        rows: impl Fn(R::Response) -> Rows,
    ) -> Result<BTreeMap<i32, Offset>, Error> {
        let (started, mut found, mut left) = (Instant::now(), BTreeMap::new(), topic.clone());
        loop {
            let requests = leaders([&left]).into_iter().map(|(id, share)| (id, request(share)));
            let (mut answers, mut refusals) = (self.ask_each(requests, timeout), BTreeMap::new());
            for (_, answer) in answers.extract_if(.., |_, answer| answer.is_ok()) {
                for ((_, index), code, offset) in answer.into_iter().flat_map(&rows) {
                    match ClientError::check(code, None) {
                        Ok(()) => drop(found.insert(index, Offset(offset))),
                        Err(error) => drop(refusals.insert(index, error)),
                    }
                }
            }
            left.partitions.retain(|one| !found.contains_key(&one.partition));
            let Some(first) = left.partitions.first() else { return Ok(found) };
            let error = match (refusals.remove(&first.partition), first.leader) {
                (Some(refusal), _) => refusal,
                (None, None) => Code::LeaderNotAvailable.into(),
                (None, Some(id)) => {
                    answers.remove(&id).and_then(Result::err).unwrap_or_else(unanswered)
                }
            };
            // A new partition's leader may not have heard of it yet.
            let is_retriable = is_transient(&error) || error.is(Code::UnknownTopicOrPartition);
            if !is_retriable || started.elapsed() > ADMIN_RETRY_TIMEOUT {
                return Err(failed(
                    format_args!("{attempt}, partition {}", first.partition),
                    &error,
                ));
            }
            std::thread::sleep(RETRY_PAUSE);
            let numbers = Vec::from_iter(left.partitions.iter().map(|one| one.partition));
            left = self.topic(&topic.name)?;
            left.narrow(&numbers)?;
        }
    }
}

/// The partitions that have a leader.
pub(super) fn leaders<'a>(topics: impl IntoIterator<Item = &'a Topic>) -> Shares {
    shares(topics, |partition| partition.leader.as_slice())
}

/// Each partition goes to every broker that `brokers` names for it.
pub(super) fn shares<'a>(
    topics: impl IntoIterator<Item = &'a Topic>,
    brokers: fn(&Partition) -> &[BrokerId],
) -> Shares {
    let mut shares = Shares::new();
    for topic in topics {
        for partition in &topic.partitions {
            for &broker in brokers(partition) {
                shares.entry(broker).or_default().push((topic.name.clone(), partition.partition));
            }
        }
    }
    shares
}

fn request(partitions: Vec<PartitionName>, spec: OffsetSpec, asker: i32) -> ListOffsetsRequest {
    let timestamp = match spec {
        OffsetSpec::Start => -2,
        OffsetSpec::End => -1,
        OffsetSpec::Time(time_ms) => time_ms.max(0),
    };
    let partitions = partitions.into_iter().map(|(topic, index)| {
        (
            topic,
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp),
        )
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
    });
    ListOffsetsRequest::default().with_replica_id(asker.into()).with_topics(topics.collect())
}

fn rows(response: ListOffsetsResponse) -> Rows {
    let rows = response.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions
            .map(|one| ((topic.name.to_string(), one.partition_index), one.error_code, one.offset))
    });
    rows.collect()
}
