//! An open-loop producer: records fall due on a schedule that the cluster cannot slow down.
//!
//! [`state`] follows the schedule, and the client's router decides what to send where.
//! [`transactional`] takes the place of both when records are written in transactions.

mod batcher;
mod schedule;
mod state;
#[cfg(test)]
mod tests;
mod transactional;

use std::sync::Arc;
use std::time::Duration;

use batcher::Batcher;
pub(crate) use batcher::Identity;
pub(crate) use state::Outcome;
use state::Producer;
use stave_client::producer::Transport;
use stave_client::{Context, Error};
pub(crate) use transactional::transact;

use super::Load;
use super::timing::Alarm;

/// Short, so that a gap in the acknowledgements is the cluster's and not the producer's.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Writes one producer's share of the load.
pub(crate) async fn produce(load: Arc<Load>, identity: Identity) -> Result<Outcome, Error> {
    let Load { workload, payloads, start_unix_ms, .. } = &*load;
    let batcher = Batcher::new(workload, identity, payloads.clone(), *start_unix_ms);
    let mut producer = Producer::new(batcher, workload.partitions, workload.tuning.in_flight);
    load.unless_stopped(drive(&mut producer, &load)).await;
    Ok(producer.finish(load.clock.now_ns()))
}

async fn drive(producer: &mut Producer, load: &Load) -> Result<(), Error> {
    let Load { workload, topic, layout, clock, .. } = load;
    let mut transport = Transport::new(
        &mut producer.router,
        topic,
        layout.clone(),
        workload.acks,
        RETRY_PAUSE,
        *clock,
    );
    let mut alarm = Alarm::new(*clock).context("cannot make a timer")?;
    loop {
        let now_ns = clock.now_ns();
        match producer.poll_action(now_ns) {
            Some(action) => {
                load.budget.spend(producer.take_new_bytes())?;
                transport.perform(action);
            }
            None if producer.is_finished(now_ns) => break,
            None => tokio::select! {
                rung = alarm.until(producer.wake_ns(now_ns)) => rung.context("the timer failed")?,
                heard = transport.listen(&mut producer.router, *clock) => heard.context("cannot write")?,
            },
        }
    }
    transport.close().await;
    Ok(())
}
