//! A consumer that follows its share of the partitions while the load runs.
//!
//! The share is fixed, or else a group's coordinator gives it and may change it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stave_client::consumer::GroupMembership;
use stave_client::runtime::nanoseconds;
use stave_client::timeouts::RETRY_TIMEOUT;
use stave_client::{ClientError, Context, Error, Positions};
use stave_protocol::Offset;
use stave_protocol::batch::Record;

use super::{Load, read_until_closed};
use crate::latency::Latencies;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the time from due to read of each measured record.
pub(crate) async fn consume(
    load: Arc<Load>,
    index: usize,
    member: Option<GroupMembership>,
) -> Result<Latencies, Error> {
    let Load { workload, topic, payloads, clock, .. } = &*load;
    let measure_from_ns = nanoseconds(workload.warm_up);
    let mut latencies = Latencies::default();
    let visit = |partition, record: Record<'_>| {
        // The read-back counts the records that fail this check.
        if let Some(stamp) = payloads.read(partition, record.key, record.value.unwrap_or_default())
            && stamp.due_ns >= measure_from_ns
        {
            latencies.record(stamp.due_ns, clock.now_ns());
        }
    };
    let follow = async {
        let outcome = match member {
            Some(member) => follow_group(&load, member, visit).await,
            None => {
                let share = (index..topic.partitions).step_by(workload.consumers);
                read(&load, share.map(|partition| (partition, Offset(0))).collect(), visit).await
            }
        };
        outcome.context(format!("consumer {index} could not finish"))
    };
    load.unless_stopped(follow).await;
    Ok(latencies)
}

async fn read(
    load: &Load,
    from: Positions,
    visit: impl FnMut(usize, Record<'_>),
) -> Result<(), ClientError> {
    // Getting no records is not an error until the producers have given up and the topic could have
    // been closed.
    let timeout = load.workload.warm_up + load.workload.duration + 2 * RETRY_TIMEOUT;
    read_until_closed(&load.bootstrap(), &load.topic, from, timeout, visit).await
}

/// Stays until the group has read every partition to its end, since leaving would disturb the rest.
async fn follow_group(
    load: &Load,
    mut member: GroupMembership,
    mut visit: impl FnMut(usize, Record<'_>),
) -> Result<(), ClientError> {
    loop {
        let from = member.committed().await?;
        let positions = Mutex::new(from.clone());
        let lock = || positions.lock().expect("a panic ends the only task that locks this");
        let snapshot = || lock().clone();
        let finish = async {
            let advance = |partition, record: Record<'_>| {
                lock().insert(partition, Offset(record.offset.0 + 1));
                visit(partition, record);
            };
            read(load, from.clone(), advance).await?;
            load.await_other_consumers(from.into_keys().collect()).await;
            Ok::<_, ClientError>(())
        };
        let keep_share = async {
            while !member.is_reassigned() {
                tokio::time::sleep(member.interval.min(COMMIT_INTERVAL)).await;
                member.report(snapshot()).await?;
            }
            Ok::<_, ClientError>(())
        };
        let is_finished = tokio::select! {
            outcome = finish => outcome.map(|()| true)?,
            outcome = keep_share => outcome.map(|()| false)?,
        };
        member.report(snapshot()).await?;
        if is_finished {
            return Ok(());
        }
        member.accept().await?;
    }
}
