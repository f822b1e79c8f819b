//! DeleteRecords. Each partition waits for its own replicas, so a slow one holds up no other.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use futures::future::try_join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse};
use stave_engine::PartitionError;
use stave_protocol::{Offset, PartitionId};

use super::timeout;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, I64, STRING, Shape, structures};
use crate::kafka::{Fault, codes, partitions};
use crate::metadata::{INTERNAL_TOPICS, Topic};
use crate::net;
use crate::shard::{Shard, Stopped};

pub(crate) const SHAPE: Shape = &[structures(&[STRING, structures(&[I32, I64])]), I32];

const HIGH_WATERMARK: i64 = -1;

pub(crate) async fn answer(
    call: &Call,
    request: DeleteRecordsRequest,
) -> Result<DeleteRecordsResponse, Fault> {
    let (shard, version) = (&call.session.shard, call.version);
    let (image, deadline) =
        (super::latest_image(call), call.received_at + timeout(request.timeout_ms));
    let defaults = shard.config.topic_defaults.overlaid(&image, shard.config.node_id);
    let find = |known: Result<&Topic, Code>, index| {
        let topic = known?;
        let partition = partitions::partition(Ok(topic), index)?;
        if INTERNAL_TOPICS.contains(&&*topic.name) {
            return Err(Code::InvalidTopicException);
        }
        if defaults.is_only_compacted(topic) { Err(Code::PolicyViolation) } else { Ok(partition) }
    };
    let known = Vec::from_iter(request.topics.iter().map(|topic| call.topic(&image, &topic.name)));
    // If a partition is named twice, the last offset counts, as in Kafka.
    let asked = request.topics.iter().zip(&known).flat_map(|(topic, &known)| {
        let each = topic.partitions.iter();
        each.filter_map(move |one| Some((find(known, one.partition_index).ok()?, one.offset)))
    });
    let deletions = BTreeMap::from_iter(asked).into_iter().map(async |(partition, offset)| {
        let work = move |shard| delete(shard, partition, offset, deadline, version);
        let owner = partition.shard(shard.config.shards);
        Ok::<_, Stopped>((partition, shard.run_on(owner, work).await?))
    });
    let outcomes = BTreeMap::from_iter(try_join_all(deletions).await?);

    let topics = request.topics.into_iter().zip(known).map(|(topic, known)| {
        let partitions = topic.partitions.iter().map(|asked| {
            let index = asked.partition_index;
            let entry = DeleteRecordsPartitionResult::default().with_partition_index(index);
            match find(known, index).and_then(|partition| outcomes[&partition]) {
                Ok(start) => entry.with_low_watermark(start.0),
                Err(code) => entry.with_low_watermark(-1).with_error_code(code.code()),
            }
        });
        let partitions = partitions.collect();
        DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions)
    });
    Ok(DeleteRecordsResponse::default().with_topics(topics.collect()))
}

async fn delete(
    shard: Rc<Shard>,
    partition: PartitionId,
    offset: i64,
    deadline: Instant,
    version: i16,
) -> Result<Offset, Code> {
    let deletion = shard
        .engine
        .delete_records(partition, (offset != HIGH_WATERMARK).then_some(Offset(offset)));
    let outcome = net::timeout(deadline.saturating_duration_since(Instant::now()), deletion).await;
    outcome.ok_or(Code::RequestTimedOut)?.map_err(|refusal| match refusal {
        // DeleteRecords has no OFFSET_NOT_AVAILABLE, and clients retry LEADER_NOT_AVAILABLE.
        PartitionError::OffsetNotAvailable => Code::LeaderNotAvailable,
        refusal => codes::of_partition_error(&refusal, ApiKey::DeleteRecords, version),
    })
}
