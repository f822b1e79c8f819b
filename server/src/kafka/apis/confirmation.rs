//! Metadata that the controller has confirmed, which Stave's tools ask for with a tagged field.
//!
//! Other clients get the broker's cached metadata, since partitions keep serving without a quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use stave_protocol::tags::{CONFIRMATION_TAG, Confirmation};

use super::inspection::encode;
use crate::cluster::controller::OfflinePartition;
use crate::kafka::call::Call;

/// Long enough for a controller election.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Call this before building the response, so that the response has the confirmed metadata.
pub(super) async fn catch_up(
    call: &Call,
    asked: &BTreeMap<i32, Bytes>,
) -> Option<Vec<OfflinePartition>> {
    asked.get(&CONFIRMATION_TAG)?;
    call.session.shard.control.catch_up(TIMEOUT).await
}

/// Reports only on the topics that `response` describes, which the client is authorized to see.
pub(super) fn answer(
    asked: &BTreeMap<i32, Bytes>,
    offline: Option<Vec<OfflinePartition>>,
    response: &mut MetadataResponse,
) {
    if asked.contains_key(&CONFIRMATION_TAG) {
        let described = response.topics.iter().filter(|one| one.error_code == 0);
        let topics = BTreeSet::from_iter(described.map(|one| one.topic_id));
        let confirmation: Confirmation = offline.map(|all| {
            let named = all.into_iter().filter(|one| topics.contains(&one.partition.topic.0));
            named.map(|one| (one.partition, one.waits_for, one.winner)).collect()
        });
        response.unknown_tagged_fields.insert(CONFIRMATION_TAG, encode(&confirmation));
    }
}
