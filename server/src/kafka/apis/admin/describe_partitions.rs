//! DescribeTopicPartitions (KIP-966): paginated topic metadata, with the eligible leader replicas.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use stave_protocol::BrokerId;

use super::latest_image;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I32, STRING, Shape, optional, structures};
use crate::kafka::wire::topic_name;
use crate::kafka::{Fault, partitions};
use crate::metadata::{INTERNAL_TOPICS, Image, Partition};
use crate::security::acl::ResourceType;

pub(crate) const SHAPE: Shape = &[structures(&[STRING]), I32, optional(&[STRING, I32])];

const PAGE_PARTITIONS_MAX: i32 = 2000;

pub(crate) async fn answer(
    call: &Call,
    request: DescribeTopicPartitionsRequest,
) -> Result<DescribeTopicPartitionsResponse, Fault> {
    let (image, mut response) = (latest_image(call), DescribeTopicPartitionsResponse::default());
    let refusal = |name: &str, code: Code| {
        TopicEntry::default().with_name(Some(topic_name(name))).with_error_code(code.code())
    };
    let asked: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor = request.cursor.as_ref().map(|at| (at.topic_name.as_str(), at.partition_index));
    if cursor.is_some_and(|(name, index)| index < 0 || !(asked.is_empty() || asked.contains(name)))
    {
        let refusals = asked.iter().map(|name| refusal(name, Code::InvalidRequest));
        return Ok(response.with_topics(refusals.collect()));
    }
    let (first_topic, first_index) = cursor.unwrap_or_default();
    let every = image.topic_ids.keys().map(|name| &**name).filter(|_| asked.is_empty());
    let every = every.filter(|name| call.sees(ResourceType::Topic, name));
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX) as usize;

    for name in every.chain(asked.iter().copied()).skip_while(|&name| name < first_topic) {
        let next_page_at = |index| {
            Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index))
        };
        if room == 0 {
            return Ok(response.with_next_cursor(next_page_at(0)));
        }
        let topic = match call.legal_topic(&image, name) {
            Ok(topic) => topic,
            Err(code) => {
                response.topics.push(refusal(name, code));
                continue;
            }
        };
        let skipped = if name == first_topic { first_index as usize } else { 0 };
        let mut rest = (0..).zip(topic.partitions.iter()).skip(skipped);
        let page = rest.by_ref().take(room);
        let page: Vec<_> = page.map(|(index, one)| describe(call, &image, index, one)).collect();
        room -= page.len();
        response.topics.push(
            TopicEntry::default()
                .with_name(Some(topic_name(name)))
                .with_topic_id(topic.id.0)
                .with_is_internal(INTERNAL_TOPICS.contains(&name))
                .with_topic_authorized_operations(call.operations(ResourceType::Topic, name))
                .with_partitions(page),
        );
        if let Some((index, _)) = rest.next() {
            return Ok(response.with_next_cursor(next_page_at(index)));
        }
    }
    Ok(response)
}

fn describe(call: &Call, image: &Image, index: i32, partition: &Partition) -> PartitionEntry {
    let is_reachable = |id| partitions::endpoint(image, id, &call.session.listener).is_some();
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0.into()).collect();
    let state = &partition.state;
    let offline = state.replicas.iter().filter(|&&id| !is_reachable(id));
    PartitionEntry::default()
        .with_partition_index(index)
        .with_leader_id(state.leader.filter(|&id| is_reachable(id)).map_or(-1, |id| id.0).into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(ids(&state.replicas))
        .with_isr_nodes(ids(&state.isr))
        .with_eligible_leader_replicas(Some(ids(&partition.state.eligible)))
        .with_last_known_elr(Some(Vec::new()))
        .with_offline_replicas(offline.map(|id| id.0.into()).collect())
}
