//! Gathers what a run has shown, for its verdict.

use std::collections::{BTreeMap, BTreeSet};

use stave_protocol::BrokerId;

use super::monitor::Observations;
use crate::generator::{Outcome, ThreadEffort};
use crate::latency::Latencies;
use crate::report::{Run, Survey};
use crate::verdict::{ClientEvidence, Departure, Evidence, Reason, TYPICAL};

/// A tail is worth a verdict of its own if p99 is this many times p50, in this many separate stalls.
const TAIL_FACTOR: u64 = 10;
const STALLS_MIN: usize = 5;

pub(super) fn gather(
    run: &Run,
    producers: &[Outcome],
    effort: ThreadEffort,
    observations: &Observations,
    survey: &Survey,
) -> Evidence {
    let Observations { brokers, membership, .. } = observations;
    let holders = brokers.iter().filter(|(id, _)| membership.replicas.contains(id));
    let departures = membership.replicas.iter().filter_map(|&broker| {
        let was_fenced = brokers.values().any(|witness| witness.saw_fenced(broker));
        let usage = brokers.get(&broker).and_then(|totals| totals.usage());
        let has_left = was_fenced || membership.out_of_sync.contains(&broker);
        has_left.then(|| Departure { broker, reason: Reason::from(usage, was_fenced) })
    });
    Evidence {
        client: client(run, producers, effort, round_trips(survey, &membership.leaders)),
        floor_us: run.floor_us(survey.floor.as_ref()),
        is_transactional: run.tuning.transaction_records.is_some(),
        writes: holders.clone().map(|(&id, totals)| (id, totals.writes.clone())).collect(),
        loads: holders.filter_map(|(&id, totals)| Some((id, totals.load()?))).collect(),
        departures: departures.collect(),
    }
}

fn round_trips(survey: &Survey, leaders: &BTreeSet<BrokerId>) -> BTreeMap<BrokerId, f64> {
    let to_leaders = survey.client_trips_us.iter().filter(|(id, _)| leaders.contains(id));
    to_leaders.map(|(&id, &trip_us)| (id, trip_us)).collect()
}

fn client(
    run: &Run,
    producers: &[Outcome],
    effort: ThreadEffort,
    round_trips_us: BTreeMap<BrokerId, f64>,
) -> ClientEvidence {
    let typical_us = |of: fn(&Outcome) -> &Latencies| {
        Latencies::merged(producers.iter().map(of)).trimmed_mean_us(TYPICAL)
    };
    let latency = run.ack_latency_us;
    let stalled = Vec::from_iter(run.intervals.iter().map(|one| one.max_us >= latency.p99));
    let stalls = stalled.chunk_by(bool::eq).filter(|spell| spell[0]).count();
    ClientEvidence {
        acked: run.acked,
        failed: run.failed,
        typical_us: (typical_us(|one| &one.latencies) - run.tuning.linger_us as f64).max(0.0),
        p50_us: latency.p50 as f64,
        p99_us: latency.p99 as f64,
        tail_recurs: latency.p99 >= TAIL_FACTOR * latency.p50 && stalls >= STALLS_MIN,
        lateness_us: typical_us(|one| &one.lateness),
        running: effort.running,
        cpu_wait: effort.cpu_wait,
        wake_delay_us: effort.wake_delay_us,
        round_trips_us,
    }
}
