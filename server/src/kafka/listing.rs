//! Requests of a few bytes whose answers grow with the cluster.
//!
//! Nobody knows such an answer's size before it is built. So only a few are built at once, and one
//! for which there is no memory is dropped, and built again once that is reserved.

use std::pin::pin;
use std::task::Poll;

use kafka_protocol::messages::{ApiKey, OffsetFetchRequest};

use super::call::{Call, Work};
use super::connection::Answer;
use crate::admission::memory::SMALL_BYTES;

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
        let session = call.session.clone();
        let first = build(call.again(), key, work).await?;
        let Some(mut response) = first else { return Ok(None) };
        let (pool, bytes) = (&session.shard.memory.responses, response.size());
        if bytes <= SMALL_BYTES {
            return Ok(Some(response));
        }
        // This may be the connection's first request, so it need not be a known reader.
        let mut reserving = pin!(async {
            if session.is_caught_up() {
                pool.reserve(bytes).await
            } else {
                pool.reserve_spare(bytes).await
            }
        });
        if let Poll::Ready(memory) = futures::poll!(&mut reserving) {
            response.memory.push(memory);
            return Ok(Some(response));
        }
        drop(response);
        let memory = reserving.await;
        let mut response = build(call, key, work).await?;
        if let Some(response) = &mut response {
            response.memory.push(memory);
        }
        Ok(response)
    })
}

/// Such an answer grows only with its request, and must not hold up other listings while it waits for replication.
fn asks_for_few_offsets(call: &Call, key: i16) -> bool {
    key == ApiKey::OffsetFetch as i16
        && call.body_bytes() <= SMALL_BYTES
        && call.again().decode::<OffsetFetchRequest>().is_ok_and(|request| match call.version {
            ..8 => request.topics.is_some(),
            _ => request.groups.iter().all(|group| group.topics.is_some()),
        })
}

fn build(call: Call, key: i16, work: fn(Call) -> Work) -> Answer {
    let memory = call.session.shard.memory.clone();
    Box::pin(async move {
        // Every client needs Metadata, which may wait for the controller but is then built in one go.
        let is_counted = key != ApiKey::Metadata as i16 && !asks_for_few_offsets(&call, key);
        let _permit = if is_counted { memory.listings.acquire().await.ok() } else { None };
        match work(call) {
            Work::InTurn(answer) => answer.await,
            Work::AtOnce(start) => start.await?.await,
        }
    })
}
