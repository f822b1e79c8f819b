//! An open-loop producer: records fall due on a schedule that the cluster cannot slow down.
//!
//! [`state`] makes the decisions. This module gives it a clock, sockets and metadata.
//! [`transactional`] takes the place of both when records are written in transactions.

mod batcher;
mod compression;
mod link;
mod schedule;
mod state;
#[cfg(test)]
mod tests;
mod transactional;
mod window;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::{Stream, StreamExt};
use stave_engine::BrokerId;

use batcher::Batcher;
pub(crate) use batcher::Identity;
pub(crate) use compression::BATCH_HEADER_BYTES;
use link::{Event, Link};
pub(crate) use state::Outcome;
use state::{Action, Producer};
pub(crate) use transactional::transact;

use crate::Acks;
use crate::client::{Client, Layout};
use crate::error::{Context, Error};
use crate::run::Load;
use crate::runtime::Alarm;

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
    let Load { workload, topic, clock, .. } = load;
    producer.handle_leaders(&load.layout.leaders, clock.now_ns());
    let mut addresses = load.layout.addresses.clone();
    let mut links = BTreeMap::new();
    let mut layouts = pin!(layouts(load));
    let mut alarm = Alarm::new(*clock).context("cannot make a timer")?;
    loop {
        let now_ns = clock.now_ns();
        match producer.poll_action(now_ns) {
            Some(Action::Send(broker, batches)) => {
                let open = || {
                    Link::open(
                        load.bootstrap(),
                        addresses[&broker].clone(),
                        workload.tuning.in_flight,
                    )
                };
                let request = topic.produce_request(workload.acks, batches);
                links.entry(broker).or_insert_with(open).send(request);
            }
            Some(Action::Disconnect(broker)) => drop(links.remove(&broker)),
            None if producer.is_finished(now_ns) => break,
            None => tokio::select! {
                (broker, event) = next_event(&mut links) => match event {
                    Ok((answer, hints)) => {
                        let now_ns = clock.now_ns();
                        producer.handle_answer(broker, &answer, now_ns);
                        producer.handle_hints(&hints, now_ns);
                        addresses.extend(hints.into_iter().map(|hint| (hint.leader, hint.address)));
                    }
                    Err(error) => {
                        links.remove(&broker);
                        producer.handle_disconnect(broker, &error.to_string());
                    }
                },
                Some(layout) = layouts.next(), if producer.wants_leaders() => {
                    addresses.extend(layout.addresses);
                    producer.handle_leaders(&layout.leaders, clock.now_ns());
                }
                rung = alarm.until(producer.wake_ns(now_ns)) => rung.context("the timer failed")?,
            },
        }
    }
    if workload.acks == Acks::None {
        futures::future::join_all(links.into_values().map(Link::close)).await;
    }
    Ok(())
}

async fn next_event(links: &mut BTreeMap<BrokerId, Link>) -> (BrokerId, Event) {
    poll_fn(|context| {
        for (broker, link) in links.iter_mut() {
            if let Poll::Ready(event) = link.poll_event(context) {
                return Poll::Ready((*broker, event));
            }
        }
        Poll::Pending
    })
    .await
}

/// Looks the leaders up each time that it is asked. Its pause is the pause between retries.
fn layouts(load: &Load) -> impl Stream<Item = Layout> {
    futures::stream::unfold(Client::new(load.bootstrap()), move |mut client| async move {
        loop {
            client.move_on();
            tokio::time::sleep(RETRY_PAUSE).await;
            if let Ok(layout) = client.layout(&load.topic).await {
                return Some((layout, client));
            }
        }
    })
}
