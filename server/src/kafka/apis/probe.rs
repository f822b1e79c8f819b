//! The steps of `stave profile cluster`, which come in a tagged field of a Metadata request.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::MetadataResponse;
use stave_protocol::probe::{Answer, Refusal, Request};
use stave_protocol::tags::PROBE_TAG;

use super::inspection::encode;
use crate::kafka::call::Call;
use crate::security::acl::{CLUSTER, Operation, ResourceType};

pub(super) async fn answer(
    call: &Call,
    asked: &BTreeMap<i32, Bytes>,
    response: &mut MetadataResponse,
) {
    if let Some(request) = asked.get(&PROBE_TAG) {
        response.unknown_tagged_fields.insert(PROBE_TAG, encode(&step(call, request).await));
    }
}

async fn step(call: &Call, request: &[u8]) -> Answer {
    call.demand(Operation::Alter, ResourceType::Cluster, CLUSTER).or(Err(Refusal::Denied))?;
    let request = postcard::from_bytes(request)
        .map_err(|_| Refusal::Failed("this release does not know that step".into()))?;
    let (shard, lease) = (&call.session.shard, &call.session.probe_lease);
    let (leases, now) = (&shard.shared.probe_leases, Instant::now());
    if request == Request::Begin && lease.borrow().is_none() {
        lease.replace(Some(leases.take(now)?));
        tracing::info!(principal = %call.session.principal(), "a probe of the disks and links begins");
    }
    let permit = leases.step(lease.borrow().as_ref(), now)?;
    shard.probe(request, permit).await
}
