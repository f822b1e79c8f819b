//! Starts the threads of a load, and collects their results.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use stave_client::consumer::GroupMembership;
use stave_client::producer::TransactionalProducer;
use stave_client::{Client, Context, Error};

use super::backlog::Backlog;
use super::monitor::{Observations, run_monitored};
use super::topics;
use crate::cluster::LocalCluster;
use crate::generator::{Identity, Load, Outcome, ThreadEffort, consume, produce, transact};
use crate::latency::Latencies;
use crate::workload::payload::CLOSING;

/// What each thread of a load is given, all of it made before the clock starts.
pub(super) struct Participants {
    /// With a session each, if they use transactions.
    pub(super) producers: Vec<(Identity, Option<TransactionalProducer>)>,
    /// One for each consumer, if they are a group.
    pub(super) members: Vec<GroupMembership>,
}

/// What the threads of a load did.
pub(super) struct Written {
    pub(super) producers: Vec<Outcome>,
    pub(super) consumers: Vec<Latencies>,
    /// Until the last producer ended.
    pub(super) elapsed: Duration,
    /// Of the producers and consumers.
    pub(super) busiest: ThreadEffort,
    pub(super) busiest_producer: ThreadEffort,
    pub(super) backlog_mb_per_s: Option<f64>,
    pub(super) observations: Observations,
}

/// Runs the producers and readers, and closes every partition behind the producers.
pub(super) async fn write(
    load: &Arc<Load>,
    client: &mut Client,
    cluster: Option<&RefCell<LocalCluster>>,
    participants: Participants,
    backlog: Option<&Arc<Backlog>>,
) -> Result<Written, Error> {
    let mut members = participants.members.into_iter();
    let consumer = |index| {
        load.spawn(format!("consumer-{index}"), consume(load.clone(), index, members.next()))
    };
    let consumers = try_join_all((0..load.workload.consumers).map(consumer));
    let producer = |(identity, session): (Identity, _)| {
        let work = match session {
            Some(session) => transact(load.clone(), identity, session).left_future(),
            None => produce(load.clone(), identity).right_future(),
        };
        load.spawn(format!("producer-{}", identity.index), work)
    };
    let producers = try_join_all(participants.producers.into_iter().map(producer));
    let producers = async {
        let outcomes = match backlog {
            Some(backlog) => backlog.read_during(load, producers).await?,
            None => producers.await?,
        };
        Ok((outcomes, load.elapsed()))
    };
    let producers = async {
        let ((outcomes, elapsed), observations) = run_monitored(load, cluster, producers).await?;
        let failure = "the read-back could not start, since the topic takes no more writes";
        let close =
            async { topics::write_to_all(&load.topic, client, CLOSING).await.context(failure) };
        load.unless_stopped(close).await;
        Ok((outcomes, elapsed, observations))
    };
    let ((producers, elapsed, observations), consumers) = tokio::try_join!(producers, consumers)?;
    let backlog_mb_per_s = backlog.map(|backlog| backlog.read_mb() / elapsed.as_secs_f64());
    let (producers, efforts): (_, Vec<_>) = producers.into_iter().unzip();
    let (consumers, other_efforts): (_, Vec<_>) = consumers.into_iter().unzip();
    let busiest_producer = ThreadEffort::busiest(efforts);
    let busiest = ThreadEffort::busiest(other_efforts.into_iter().chain([busiest_producer]));
    Ok(Written {
        producers,
        consumers,
        elapsed,
        busiest,
        busiest_producer,
        backlog_mb_per_s,
        observations,
    })
}
