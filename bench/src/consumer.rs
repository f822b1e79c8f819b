//! A consumer that follows its share of the partitions while the load runs.

use std::sync::Arc;

use crate::client::{Client, PATIENCE, read_until_closed};
use crate::error::{Context, Error};
use crate::latency::Latencies;
use crate::run::Load;
use crate::runtime::nanoseconds;

/// Returns the time from due to read of each measured record.
pub(crate) async fn consume(load: Arc<Load>, index: usize) -> Result<Latencies, Error> {
    let Load { workload, topic, payloads, clock, .. } = &*load;
    let measure_from_ns = nanoseconds(workload.warm_up);
    let mut latencies = Latencies::default();
    let visit = |partition, key: Option<&[u8]>, value: &[u8]| {
        // The read-back counts the records that fail this check.
        if let Some(stamp) = payloads.read(partition, key, value)
            && stamp.due_ns >= measure_from_ns
        {
            latencies.record(stamp.due_ns, clock.now_ns());
        }
    };
    let share = (index..topic.partitions).step_by(workload.consumers);
    // Silence is no fault until the producers have given up and the topic could have been closed.
    let patience = workload.warm_up + workload.duration + 2 * PATIENCE;
    let mut client = Client::new(load.addresses());
    let read = read_until_closed(&mut client, topic, share, patience, visit);
    let read = async { read.await.context(format!("consumer {index} could not finish")) };
    load.unless_stopped(read).await;
    Ok(latencies)
}
