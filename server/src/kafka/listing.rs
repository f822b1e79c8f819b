//! Requests of a few bytes whose answers grow with the cluster.
//!
//! Only a few such answers are built at once. While memory for responses is short, a large one is
//! dropped, and built again when there is room: nobody knows its size beforehand, and a small one must
//! not wait behind clients that do not read.

use std::sync::Arc;

use kafka_protocol::messages::{ApiKey, OffsetFetchRequest};

use super::call::{Call, Work};
use super::connection::Answer;
use super::standing::Standing;
use super::wire::Response;
use crate::net::FREE_BYTES;
use crate::shard::BrokerShared;

/// To answer one of these twice does no harm.
pub(super) fn is_listing(key: i16) -> bool {
    use ApiKey::*;
    matches!(
        ApiKey::try_from(key),
        Ok(Metadata
            | OffsetFetch
            | DescribeGroups
            | ListGroups
            | DescribeAcls
            | DescribeConfigs
            | DescribeLogDirs
            | ListPartitionReassignments
            | DescribeClientQuotas
            | DescribeUserScramCredentials
            | DescribeProducers
            | DescribeTransactions
            | ListTransactions
            | ConsumerGroupDescribe
            | ListConfigResources
            | DescribeTopicPartitions)
    )
}

pub(super) fn answer(call: Call, key: i16, work: fn(Call) -> Work) -> Answer {
    Box::pin(async move {
        let (session, shared) = (call.session.clone(), call.session.shard.shared.clone());
        let charge = loop {
            let response = build(&shared, call.again(), key, work).await?;
            let (bytes, standing) =
                (response.as_ref().map_or(0, Response::size), session.standing());
            if standing.listing_ration_bytes(&shared.responses).is_none_or(|ration| bytes <= ration)
            {
                return Ok(response);
            }
            drop(response);
            match standing {
                Standing::Behind => session.until_caught_up().await?,
                _ => break standing.admit(&shared.responses, bytes).await,
            }
        };
        let mut response = build(&shared, call, key, work).await?;
        if let Some(response) = &mut response {
            response.hold(vec![charge]);
        }
        Ok(response)
    })
}

/// Such an answer grows only with its request, and must not keep a place while it waits for replication.
fn asks_for_few_offsets(call: &Call, key: i16) -> bool {
    key == ApiKey::OffsetFetch as i16
        && call.body_bytes() <= FREE_BYTES
        && call.again().decode::<OffsetFetchRequest>().is_ok_and(|request| match call.version {
            ..8 => request.topics.is_some(),
            _ => request.groups.iter().all(|group| group.topics.is_some()),
        })
}

fn build(shared: &Arc<BrokerShared>, call: Call, key: i16, work: fn(Call) -> Work) -> Answer {
    let shared = shared.clone();
    Box::pin(async move {
        // Every client needs Metadata, which may wait for the controller but is then built in one go.
        let is_counted = key != ApiKey::Metadata as i16 && !asks_for_few_offsets(&call, key);
        let _place = if is_counted { shared.listings.acquire().await.ok() } else { None };
        match work(call) {
            Work::InTurn(answer) => answer.await,
            Work::AtOnce(start) => start.await?.await,
        }
    })
}
