//! A producer that writes in transactions, one after another.
//!
//! A transaction's records fall due together, and are acknowledged when its commit is answered.
//! The schedule waits for nothing, so a transaction that starts late has that in its latency.
//! One that the cluster refuses is aborted, and its records count as failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use stave_client::producer::{REQUEST_BYTES, TransactionalProducer};
use stave_client::{ClientError, Context, Error};

use super::batcher::{Batcher, Identity};
use super::state::{DRAIN_NS, Outcome};
use crate::generator::Load;
use crate::generator::timing::Alarm;
use crate::latency::Timeline;
use crate::verifier::Ledger;

/// Writes one producer's share of the load.
pub(crate) async fn transact(
    load: Arc<Load>,
    identity: Identity,
    session: TransactionalProducer,
) -> Result<Outcome, Error> {
    let Load { workload, payloads, start_unix_ms, clock, .. } = &*load;
    let batcher = Batcher::new(workload, identity, payloads.clone(), *start_unix_ms);
    let mut schedule = batcher.schedule;
    let outcome = Outcome {
        timeline: Timeline::new(schedule.measure_from_ns, schedule.end_ns),
        ledgers: vec![Ledger::default(); workload.partitions],
        ..Outcome::default()
    };
    let round_records = (workload.tuning.batch_records(workload.record_bytes) * workload.partitions)
        .min(REQUEST_BYTES.div_ceil(workload.record_bytes)) as u64;
    let mut producer = Producer { batcher, session, round_records, outcome };
    let time_left =
        Duration::from_nanos((schedule.end_ns + DRAIN_NS).saturating_sub(clock.now_ns()));
    let run =
        async { tokio::time::timeout(time_left, producer.run(&load)).await.unwrap_or(Ok(())) };
    load.unless_stopped(run).await;

    let Producer { outcome, session, .. } = producer;
    schedule.cut_short(clock.now_ns());
    // A record that was due counts even if its transaction never began.
    let sent = schedule.count_measured().unwrap_or(outcome.sent);
    Ok(Outcome { sent, last_error: session.last_error, ..outcome })
}

struct Producer {
    batcher: Batcher,
    session: TransactionalProducer,
    /// The most records that are sent at once: a batch for each partition, within a bound on memory.
    round_records: u64,
    outcome: Outcome,
}

impl Producer {
    async fn run(&mut self, load: &Load) -> Result<(), Error> {
        let (schedule, clock) = (self.batcher.schedule, load.clock);
        let mut alarm = Alarm::new(clock).context("cannot make a timer")?;
        let mut ordinals = 0..schedule.together;
        loop {
            let free_ns = clock.now_ns();
            let due_ns = schedule.ordinal_due_ns(ordinals.start).unwrap_or(free_ns);
            if due_ns >= schedule.end_ns {
                return Ok(());
            }
            if due_ns > free_ns {
                alarm.until(due_ns).await.context("the timer failed")?;
            }
            load.budget.spend(
                schedule.together as usize
                    * load.workload.tuning.framed(load.workload.record_bytes),
            )?;
            if due_ns >= schedule.measure_from_ns {
                self.outcome.sent += schedule.together;
                self.outcome.lateness.record(due_ns.max(free_ns), clock.now_ns());
            }
            match self.commit(ordinals.clone(), due_ns).await {
                Ok(()) => self.acknowledge(ordinals.clone(), due_ns, clock.now_ns()),
                Err(error) => {
                    self.session.last_error = Some(format!("a transaction failed: {error}"));
                    self.session.restart().await.context("cannot abort a transaction")?;
                }
            }
            ordinals = ordinals.end..ordinals.end + schedule.together;
        }
    }

    async fn commit(&mut self, ordinals: Range<u64>, due_ns: u64) -> Result<(), ClientError> {
        let schedule = self.batcher.schedule;
        let partitions = schedule.deal(ordinals.clone()).map(|(partition, _)| partition as i32);
        self.session.begin(partitions.collect()).await?;
        for first in ordinals.clone().step_by(self.round_records as usize) {
            let mut batches = BTreeMap::new();
            for (partition, sequences) in
                schedule.deal(first..ordinals.end.min(first + self.round_records))
            {
                self.outcome.ledgers[partition].written = sequences.end;
                let stamp = self.session.stamp(partition, sequences.end - sequences.start);
                let batch = self.batcher.build_in_transaction(partition, sequences, due_ns, stamp);
                batches.insert(partition, batch);
            }
            self.session.write(batches).await?;
        }
        self.session.commit().await
    }

    fn acknowledge(&mut self, ordinals: Range<u64>, due_ns: u64, now_ns: u64) {
        let (schedule, outcome) = (self.batcher.schedule, &mut self.outcome);
        for (partition, sequences) in schedule.deal(ordinals) {
            for sequence in sequences {
                let is_new = outcome.ledgers[partition].acked.insert(sequence);
                assert!(is_new, "a record is acknowledged once");
                if due_ns >= schedule.measure_from_ns {
                    outcome.latencies.record(due_ns, now_ns);
                    outcome.timeline.record(due_ns, now_ns);
                }
            }
        }
        let gap_ns = now_ns.saturating_sub(outcome.last_ack_ns.max(schedule.measure_from_ns));
        outcome.ack_gap_max_ns = outcome.ack_gap_max_ns.max(gap_ns);
        outcome.last_ack_ns = now_ns;
    }
}
