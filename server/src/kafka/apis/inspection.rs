//! What Stave's own tools ask of a broker, as tagged fields of a Metadata request. The tools thus
//! need no other port, and another broker just leaves the fields out. Stave also leaves them out
//! for a client that may not describe the cluster or the topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use serde::Serialize;
use stave_protocol::tags::{
    HIDDEN_TOPICS_TAG, LAGS_TAG, LOSSES_TAG, POSITIONS_TAG, SNAPSHOT_TAG, USAGE_TAG,
};

use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::security::acl::{CLUSTER, Operation, ResourceType};
use crate::shard::Shard;

const LOSSES_MAX: usize = 20;

pub(super) async fn answer(
    call: &Call,
    asked: &BTreeMap<i32, Bytes>,
    response: &mut MetadataResponse,
) -> Result<(), Fault> {
    let shard = &call.session.shard;
    if asked.contains_key(&SNAPSHOT_TAG)
        && call.demand(Operation::Describe, ResourceType::Cluster, CLUSTER).is_ok()
    {
        response.unknown_tagged_fields.insert(SNAPSHOT_TAG, encode(&shard.broker_stages().await?));
    }
    if asked.contains_key(&USAGE_TAG) && call.may_on_cluster(Operation::Describe) {
        response.unknown_tagged_fields.insert(USAGE_TAG, encode(&shard.broker_usage().await?));
    }
    if asked.contains_key(&LAGS_TAG) && call.may_on_cluster(Operation::Describe) {
        let mut lags = shard.group_lags().await?;
        lags.retain(|lag| {
            call.sees(ResourceType::Group, &lag.group) && call.sees(ResourceType::Topic, &lag.topic)
        });
        response.unknown_tagged_fields.insert(LAGS_TAG, encode(&lags));
    }
    if asked.contains_key(&HIDDEN_TOPICS_TAG) && call.may_on_cluster(Operation::Describe) {
        let image = shard.control.views().borrow().image.clone();
        let is_hidden = image.topic_ids.keys().any(|name| !call.sees(ResourceType::Topic, name));
        response.unknown_tagged_fields.insert(HIDDEN_TOPICS_TAG, encode(&is_hidden));
    }
    if asked.contains_key(&POSITIONS_TAG) {
        let described = response.topics.iter().filter(|one| one.error_code == 0);
        let topics = Arc::new(BTreeSet::from_iter(described.map(|one| one.topic_id)));
        let positions = move |shard: &Shard| {
            let named =
                shard.engine.partitions().into_iter().filter(|id| topics.contains(&id.topic.0));
            Vec::from_iter(named.filter_map(|id| Some((id, shard.engine.position(id)?))))
        };
        let positions = shard.ask_every_shard(positions).await?.concat();
        response.unknown_tagged_fields.insert(POSITIONS_TAG, encode(&positions));
    }
    if asked.contains_key(&LOSSES_TAG) && call.may_on_cluster(Operation::Describe) {
        response.unknown_tagged_fields.insert(LOSSES_TAG, encode(&losses(call).await?));
    }
    Ok(())
}

/// Only a partition's leader reports its lost ranges. An unauthorized topic is named by its id.
async fn losses(call: &Call) -> Result<Vec<String>, Fault> {
    let shard = &call.session.shard;
    let ask = |shard: &Shard| {
        let mut ranges = shard.engine.lost_ranges();
        ranges.retain(|&(partition, _)| shard.engine.bounds(partition, None).is_ok());
        (shard.engine.cut_record_files(), ranges)
    };
    let (files, ranges): (Vec<_>, Vec<_>) = shard.ask_every_shard(ask).await?.into_iter().unzip();
    let (broker, image) = (shard.config.node_id, shard.control.views().borrow().image.clone());
    let files = files.into_iter().flatten().map(|name| {
        format!("broker {broker} had committed records that their leader lacked: they are in {name}, so produce them again if they are needed, then remove that file")
    });
    let ranges = ranges.into_iter().flatten().map(|(partition, offsets)| {
        let topic = image.topics.get(&partition.topic).filter(|topic| call.sees(ResourceType::Topic, &topic.name));
        let name = topic.map_or(partition.to_string(), |topic| format!("{}-{}", topic.name, partition.index));
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        format!("no replica has an intact copy of offsets {first} to {last} of {name}: consumers must seek past them")
    });
    let mut losses = Vec::from_iter(files.chain(ranges));
    if losses.len() > LOSSES_MAX {
        let more = losses.drain(LOSSES_MAX..).count();
        losses.push(format!("broker {broker} knows of {more} more losses: see its log"));
    }
    Ok(losses)
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("plain data always encodes").into()
}
