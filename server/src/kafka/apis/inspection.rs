//! What Stave's own tools can ask of a broker, as tagged fields of a Metadata request. So they need
//! no other port, and a broker that is not Stave just leaves the fields out. So does this one
//! for a client that may not describe the cluster, or the topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use serde::Serialize;
use stave_engine::stages::{HIDDEN_TOPICS_TAG, POSITIONS_TAG, SNAPSHOT_TAG};

use crate::kafka::Fault;
use crate::kafka::call::Call;
use crate::security::acl::{CLUSTER, Operation, ResourceType};
use crate::shard::Shard;

/// Adds to `response` what the request's tagged fields ask for.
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
                shard.core.partitions().into_iter().filter(|id| topics.contains(&id.topic.0));
            Vec::from_iter(named.filter_map(|id| Some((id, shard.core.position(id)?))))
        };
        let positions = shard.ask_every_core(positions).await?.concat();
        response.unknown_tagged_fields.insert(POSITIONS_TAG, encode(&positions));
    }
    Ok(())
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("plain data always encodes").into()
}
