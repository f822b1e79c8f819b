//! OffsetForLeaderEpoch: where an epoch ends, so that a consumer can detect truncation (KIP-320).

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, STRING, Shape, structures};
use crate::kafka::{Fault, codes, partitions};
use crate::security::acl::Operation;
use crate::shard::Shard;

pub(super) const SHAPE: Shape =
    &[I32.since(3), structures(&[STRING, structures(&[I32, I32, I32])])];

pub(super) async fn answer(
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, Fault> {
    let (shard, version) = (&call.session.shard, call.version);
    let image = shard.view.borrow().image.clone();
    let is_like_a_broker = call.may_on_cluster(Operation::ClusterAction);
    let questions = request.topics.iter().flat_map(|topic| {
        let known = match is_like_a_broker {
            true => partitions::topic_named(&image, &topic.topic),
            false => call.topic(&image, &topic.topic),
        };
        topic.partitions.iter().map(move |asked| {
            let epochs = (asked.current_leader_epoch, asked.leader_epoch);
            Ok((partitions::partition(known, asked.partition)?, epochs))
        })
    });
    let ask = async move |shard: &Shard, partition, (current, asked): (i32, i32)| {
        let current = partitions::epoch(current);
        let end = match partitions::epoch(asked) {
            Some(asked) => shard.engine.end_of_epoch(partition, current, asked),
            None => shard.engine.bounds(partition, current).map(|_| None),
        };
        end.map_err(|refusal| {
            codes::of_partition_error(&refusal, ApiKey::OffsetForLeaderEpoch, version)
        })
    };
    let mut ends = partitions::ask_owners(shard, questions.collect(), ask).await?.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut ends).map(|(asked, end)| {
            let unknown = EpochEndOffset::default().with_partition(asked.partition);
            match end {
                Ok(Some((epoch, end))) => unknown.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => unknown,
                Err(code) => unknown.with_error_code(code.code()),
            }
        });
        let partitions = partitions.collect();
        OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions)
    });
    Ok(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}
