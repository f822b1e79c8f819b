//! ListOffsets: the offset for a timestamp, or for a special negative one such as "latest".

use std::collections::HashMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ApiKey, ListOffsetsRequest, ListOffsetsResponse};
use stave_engine::OffsetQuery;

use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I8, I32, I64, STRING, Shape, structures};
use crate::kafka::{Fault, codes, partitions};
use crate::shard::Shard;

pub(super) const SHAPE: Shape = &[
    I32,
    I8.since(2),
    structures(&[STRING, structures(&[I32, I32.since(4), I64])]),
    I32.since(10),
];

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

/// Returns `None` for a query about tiered storage, which Stave does not have.
fn query(timestamp: i64, version: i16) -> Result<Option<OffsetQuery>, Code> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(OffsetQuery::Time(timestamp))),
        (LATEST, _) => Ok(Some(OffsetQuery::Latest)),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Ok(Some(OffsetQuery::Earliest)),
        (MAX_TIMESTAMP, 7..) => Ok(Some(OffsetQuery::MaxTimestamp)),
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => Ok(None),
        _ => Err(Code::UnsupportedVersion),
    }
}

pub(super) async fn answer(
    call: &Call,
    request: ListOffsetsRequest,
) -> Result<ListOffsetsResponse, Fault> {
    let (shard, version) = (&call.session.shard, call.version);
    let isolation = partitions::isolation(request.isolation_level);
    let image = shard.view.borrow().image.clone();
    let known = Vec::from_iter(request.topics.iter().map(|topic| call.topic(&image, &topic.name)));
    let asked = request.topics.iter().zip(known).flat_map(|(topic, known)| {
        let each = topic.partitions.iter();
        each.map(move |asked| (partitions::partition(known, asked.partition_index), asked))
    });
    let mut mentions = HashMap::new();
    for partition in asked.clone().filter_map(|(partition, _)| partition.ok()) {
        *mentions.entry(partition).or_insert(0) += 1;
    }
    let questions = asked.map(|(partition, asked)| {
        let partition = partition?;
        if mentions[&partition] > 1 {
            return Err(Code::InvalidRequest);
        }
        let epoch = partitions::epoch(asked.current_leader_epoch);
        Ok((partition, (epoch, query(asked.timestamp, version)?)))
    });
    let ask = async move |shard: &Shard, partition, (epoch, query)| {
        let found = match query {
            Some(query) => {
                shard.engine.list_isolated_offset(partition, epoch, isolation, query).await
            }
            None => shard.engine.bounds(partition, epoch).map(|_| None),
        };
        found.map_err(|refusal| codes::of_partition_error(&refusal, ApiKey::ListOffsets, version))
    };
    let mut answers = partitions::ask_owners(shard, questions.collect(), ask).await?.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let nothing =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match answer {
                Ok(Some(found)) => {
                    let epoch = found.leader_epoch.filter(|_| version >= 4);
                    nothing
                        .with_offset(found.offset.0)
                        .with_timestamp(found.timestamp_ms)
                        .with_leader_epoch(epoch.map_or(-1, |epoch| epoch.0))
                }
                Ok(None) => nothing,
                Err(code) => nothing.with_error_code(code.code()),
            }
        });
        let partitions = partitions.collect();
        ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    Ok(ListOffsetsResponse::default().with_topics(topics.collect()))
}
