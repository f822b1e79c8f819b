//! Requests of a few bytes whose answers grow with the cluster.
//!
//! Only a few such answers are built at once. While memory for responses is short, a large one is
//! dropped, and built again when there is room: nobody knows its size beforehand, and a small one must
//! not wait behind clients that do not read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, OffsetFetchRequest};

use super::Fault;
use super::call::{Call, Work};
use super::connection::{Answer, READ_BYTES_MIN, UNREAD_PATIENCE};
use super::wire::Response;
use crate::limits::Commons;
use crate::net::{self, FREE_BYTES};

const FIRST_LOOK: Duration = Duration::from_millis(5);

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
        let (session, commons) = (call.session.clone(), call.session.shard.commons.clone());
        let bytes = loop {
            let response = build(&commons, call.again(), key, work).await?;
            let bytes = response.as_ref().map_or(0, Response::size);
            let is_behind = session.is_behind();
            if commons.responses.ration_bytes(is_behind).is_none_or(|ration| bytes <= ration) {
                return Ok(response);
            }
            if !is_behind {
                break bytes;
            }
            drop(response);
            until_caught_up(|| session.bytes_behind()).await?;
        };
        let charge = commons.responses.admit(bytes).await;
        let mut response = build(&commons, call, key, work).await?;
        if let Some(response) = &mut response {
            response.hold(vec![charge]);
        }
        Ok(response)
    })
}

/// A client that is behind stays out of the queue for memory. The kernel gives no sign when that ends.
async fn until_caught_up(mut bytes_behind: impl FnMut() -> usize) -> Result<(), Fault> {
    let (mut pause, mut marked_at, mut marked_bytes) = (FIRST_LOOK, Instant::now(), bytes_behind());
    loop {
        net::sleep(pause).await;
        pause = (UNREAD_PATIENCE / 2).min(2 * pause);
        match bytes_behind() {
            0 => return Ok(()),
            // It grows only if the client has made room for more.
            bytes if bytes > marked_bytes || bytes + READ_BYTES_MIN <= marked_bytes => {
                (marked_at, marked_bytes) = (Instant::now(), bytes);
            }
            _ if marked_at.elapsed() >= UNREAD_PATIENCE => return Err(Fault::NotReading),
            _ => {}
        }
    }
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

fn build(commons: &Arc<Commons>, call: Call, key: i16, work: fn(Call) -> Work) -> Answer {
    let commons = commons.clone();
    Box::pin(async move {
        // Every client needs Metadata, which may wait for the controller but is then built in one go.
        let is_counted = key != ApiKey::Metadata as i16 && !asks_for_few_offsets(&call, key);
        let _place = if is_counted { commons.listings.acquire().await.ok() } else { None };
        match work(call) {
            Work::InTurn(answer) => answer.await,
            Work::AtOnce(start) => start.await?.await,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_is_behind_is_waited_for_only_while_it_reads() {
        // Eleven looks take longer than its patience.
        let reading = |bytes_each: usize| {
            let mut left = (1..=11).rev().map(move |looks| looks * bytes_each);
            until_caught_up(move || left.next().unwrap_or(0))
        };
        let ends = net::block_on(async { futures::join!(reading(READ_BYTES_MIN), reading(100)) });
        assert!(matches!(ends, (Ok(()), Err(Fault::NotReading))));
    }
}
