//! A load's producer: which records are due, and how long each waited. Does no IO.

use std::collections::BTreeMap;
use std::mem;

use stave_client::producer::{Action, Outgoing, Router, Source};

use super::batcher::Batcher;
use crate::latency::{Latencies, Timeline};
use crate::verifier::Ledger;

/// How long after the load's end its records may still be acknowledged.
pub(super) const DRAIN_NS: u64 = 30_000_000_000;

/// What one producer did.
#[derive(Default)]
pub(crate) struct Outcome {
    /// Records that fell due after the warm-up.
    pub(crate) sent: u64,
    /// The latencies of those records that were acknowledged.
    pub(crate) latencies: Latencies,
    pub(crate) timeline: Timeline,
    /// How long measured records waited when nothing but the producer itself held them back.
    pub(crate) lateness: Latencies,
    pub(crate) last_ack_ns: u64,
    /// The longest wait for an acknowledgement on any partition since its previous one.
    pub(crate) ack_gap_max_ns: u64,
    /// Why a batch last had to be sent again or given up.
    pub(crate) last_error: Option<String>,
    /// By partition.
    pub(crate) ledgers: Vec<Ledger>,
}

pub(super) struct Producer {
    pub(super) router: Router<Scheduled>,
    /// A partition is offered to the router when one of its records falls due, and again after the
    /// linger time. This maps each of the two delays to the number of records already handled.
    offered: BTreeMap<u64, u64>,
}

/// The schedule's records, and what has become of them.
pub(super) struct Scheduled {
    batcher: Batcher,
    /// By partition.
    last_acks_ns: Vec<u64>,
    outcome: Outcome,
    new_bytes: usize,
}

impl Producer {
    pub(super) fn new(batcher: Batcher, partitions: usize, in_flight_max: usize) -> Self {
        let offered = BTreeMap::from([(0, 0), (batcher.linger_ns, 0)]);
        let outcome = Outcome {
            timeline: Timeline::new(batcher.schedule.measure_from_ns, batcher.schedule.end_ns),
            ledgers: vec![Ledger::default(); partitions],
            ..Outcome::default()
        };
        let source =
            Scheduled { batcher, last_acks_ns: vec![0; partitions], outcome, new_bytes: 0 };
        Self { router: Router::new(source, partitions, in_flight_max), offered }
    }

    /// Call this until it returns `None`, after every event and at [`Self::wake_ns`].
    pub(super) fn poll_action(&mut self, now_ns: u64) -> Option<Action> {
        let Scheduled { batcher, outcome, .. } = &self.router.source;
        let (schedule, partitions) = (batcher.schedule, outcome.ledgers.len());
        for (&delay_ns, seen) in self.offered.range_mut(..=now_ns) {
            let ordinals = schedule.count_due_by(now_ns - delay_ns).unwrap_or(0);
            for ordinal in (mem::replace(seen, ordinals)..ordinals).take(partitions) {
                self.router.offer(schedule.partition_of(ordinal), now_ns);
            }
        }
        self.router.poll_action(now_ns)
    }

    /// The size of the batches that were built since the last call. A retry is not counted again.
    pub(super) fn take_new_bytes(&mut self) -> usize {
        mem::take(&mut self.router.source.new_bytes)
    }

    /// The next moment at which time alone changes something.
    pub(super) fn wake_ns(&self, now_ns: u64) -> u64 {
        let schedule = &self.router.source.batcher.schedule;
        let end_ns = schedule.end_ns + if now_ns < schedule.end_ns { 0 } else { DRAIN_NS };
        // With every connection full, a record that falls due can only wait for an answer.
        let has_room = self.router.has_any_room();
        let next_due_ns = self.offered.iter().filter_map(|(delay_ns, &seen)| {
            let due_ns = schedule.ordinal_due_ns(seen)?;
            (has_room && due_ns < schedule.end_ns).then_some(due_ns + delay_ns)
        });
        next_due_ns.chain(self.router.deadline_ns()).fold(end_ns, u64::min)
    }

    pub(super) fn is_finished(&self, now_ns: u64) -> bool {
        let Scheduled { batcher: Batcher { schedule, .. }, outcome, .. } = &self.router.source;
        let is_done = |(index, ledger): (usize, &Ledger)| {
            self.router.is_done(index, schedule.backlog(index, ledger.written, now_ns) > 0)
        };
        now_ns >= schedule.end_ns + DRAIN_NS
            || (now_ns >= schedule.end_ns && outcome.ledgers.iter().enumerate().all(is_done))
    }

    /// Records that would have fallen due after `now_ns` count for nothing.
    pub(super) fn finish(self, now_ns: u64) -> Outcome {
        let Scheduled { mut batcher, outcome, .. } = self.router.source;
        batcher.schedule.cut_short(now_ns);
        Outcome {
            // A record that was due counts even if it never got into a batch.
            sent: batcher.schedule.count_measured().unwrap_or(outcome.sent),
            last_error: self.router.last_error,
            ..outcome
        }
    }
}

impl Source for Scheduled {
    fn is_ready(&self, index: usize, now_ns: u64) -> bool {
        self.batcher.ready_ns(index, self.outcome.ledgers[index].written, now_ns).is_some()
    }

    fn next_batch(&mut self, index: usize, room_since_ns: u64, now_ns: u64) -> Outgoing {
        let (schedule, first) = (&self.batcher.schedule, self.outcome.ledgers[index].written);
        let ready_ns = self.batcher.ready_ns(index, first, now_ns).unwrap_or(now_ns);
        let batch = self.batcher.build(index, first, now_ns);
        for sequence in batch.sequences.clone() {
            let due_ns = schedule.due_ns(index, sequence, now_ns);
            if due_ns >= schedule.measure_from_ns {
                self.outcome.sent += 1;
                self.outcome.lateness.record(due_ns.max(ready_ns).max(room_since_ns), now_ns);
            }
        }
        self.new_bytes += batch.bytes.len();
        self.outcome.ledgers[index].written = batch.sequences.end;
        batch
    }

    fn acknowledge(&mut self, index: usize, batch: Outgoing, now_ns: u64) {
        let schedule = &self.batcher.schedule;
        for sequence in batch.sequences {
            assert!(
                self.outcome.ledgers[index].acked.insert(sequence),
                "a record is acknowledged once"
            );
            let due_ns = schedule.due_ns(index, sequence, batch.batched_ns);
            if due_ns >= schedule.measure_from_ns {
                self.outcome.latencies.record(due_ns, now_ns);
                self.outcome.timeline.record(due_ns, now_ns);
            }
        }
        let since_ns = mem::replace(&mut self.last_acks_ns[index], now_ns);
        let gap_ns = now_ns.saturating_sub(since_ns.max(schedule.measure_from_ns));
        self.outcome.ack_gap_max_ns = self.outcome.ack_gap_max_ns.max(gap_ns);
        self.outcome.last_ack_ns = now_ns;
    }
}
