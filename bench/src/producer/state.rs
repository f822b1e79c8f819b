//! A producer's decisions: what to send, where, and what an answer means. Does no IO.
//!
//! A partition has batches in flight to one broker at most. Any failure stalls it: it sends nothing
//! until all those batches are accounted for and a hint or a look-up has named its leader, and
//! then starts over from its oldest unacknowledged batch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use stave_engine::BrokerId;

use super::batcher::Batcher;
use super::window::Window;
use crate::client::Hint;
use crate::latency::{Latencies, Timeline};
use crate::verifier::Ledger;

/// A request takes no further batch once it is this large. This is what bounds memory.
pub(super) const REQUEST_BYTES: usize = 1 << 20;
/// Longer than a broker waits for its replicas, so silence means that the broker is gone.
pub(super) const REQUEST_TIMEOUT_NS: u64 = 10_000_000_000;
/// How long after the load's end its records may still be acknowledged.
pub(super) const DRAIN_NS: u64 = 30_000_000_000;

/// Each partition that a broker answered for, with its error if it has one.
pub(super) type Answer = BTreeMap<usize, Option<ResponseError>>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// One request, with a batch for each of these partitions.
    Send(BrokerId, Vec<(usize, Bytes)>),
    /// Close the connection, and report nothing more from it.
    Disconnect(BrokerId),
}

/// What one producer did.
#[derive(Default)]
pub(crate) struct Outcome {
    /// Records that fell due after the warm-up.
    pub(crate) sent: u64,
    /// Of those that were acknowledged.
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
    batcher: Batcher,
    partitions: Vec<Partition>,
    lanes: BTreeMap<BrokerId, Lane>,
    stalled: BTreeSet<usize>,
    in_flight_max: usize,
    /// A record wakes its partition when it is due, which may fill a batch, and when it has
    /// lingered. For each of those delays, how many records have done so.
    turns_seen: BTreeMap<u64, u64>,
    outcome: Outcome,
}

#[derive(Default)]
struct Partition {
    /// None while it is stalled or abandoned.
    leader: Option<BrokerId>,
    /// Where to go as soon as nothing is in flight.
    hinted_leader: Option<BrokerId>,
    /// Of the newest hint. Following only newer ones keeps two brokers from passing it to and fro.
    hinted_epoch: Option<i32>,
    last_ack_ns: u64,
    /// When the cluster last stopped holding it back.
    room_since_ns: u64,
    /// The broker refused a batch for good, so no later one can follow it in order.
    abandoned: bool,
    /// Whether it is in its leader's `ready` queue.
    queued: bool,
    window: Window,
    ledger: Ledger,
}

/// The traffic to one broker.
#[derive(Default)]
struct Lane {
    ready: VecDeque<usize>,
    in_flight: VecDeque<Request>,
    /// When it last stopped being full.
    room_since_ns: u64,
}

struct Request {
    sent_ns: u64,
    partitions: Vec<usize>,
}

impl Lane {
    fn deadline_ns(&self) -> Option<u64> {
        self.in_flight.front().map(|request| request.sent_ns + REQUEST_TIMEOUT_NS)
    }
}

impl Producer {
    /// Every partition starts stalled, until [`Self::handle_leaders`].
    pub(super) fn new(batcher: Batcher, partitions: usize, in_flight_max: usize) -> Self {
        let partition =
            |_| Partition { window: Window::new(in_flight_max), ..Partition::default() };
        let timeline = Timeline::new(batcher.schedule.measure_from_ns, batcher.schedule.end_ns);
        Self {
            turns_seen: BTreeMap::from([(0, 0), (batcher.linger_ns, 0)]),
            batcher,
            partitions: (0..partitions).map(partition).collect(),
            lanes: BTreeMap::new(),
            stalled: (0..partitions).collect(),
            in_flight_max,
            outcome: Outcome { timeline, ..Outcome::default() },
        }
    }

    pub(super) fn wants_leaders(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub(super) fn handle_leaders(&mut self, leaders: &[Option<BrokerId>], now_ns: u64) {
        self.resume(|index| leaders[index], now_ns);
    }

    /// Call after each answer, with the hints that it carried, if any.
    pub(super) fn handle_hints(&mut self, hints: &[Hint], now_ns: u64) {
        for hint in hints.iter().filter(|hint| self.stalled.contains(&hint.partition)) {
            let partition = &mut self.partitions[hint.partition];
            if partition.hinted_epoch < Some(hint.epoch) {
                partition.hinted_epoch = Some(hint.epoch);
                partition.hinted_leader = Some(hint.leader);
            }
        }
        self.resume(|_| None, now_ns);
    }

    fn resume(&mut self, looked_up: impl Fn(usize) -> Option<BrokerId>, now_ns: u64) {
        for index in self.stalled.clone() {
            let partition = &mut self.partitions[index];
            if !partition.window.has_in_flight()
                && let Some(leader) = partition.hinted_leader.take().or(looked_up(index))
            {
                partition.leader = Some(leader);
                partition.room_since_ns = now_ns;
                self.stalled.remove(&index);
                self.offer(index, now_ns);
            }
        }
    }

    /// Takes the answer to the oldest request in flight to `broker`.
    pub(super) fn handle_answer(&mut self, broker: BrokerId, answer: &Answer, now_ns: u64) {
        let lane = self.lanes.entry(broker).or_default();
        if lane.in_flight.len() == self.in_flight_max {
            lane.room_since_ns = now_ns;
        }
        let request = lane.in_flight.pop_front();
        for index in request.expect("every answer is to a request in flight").partitions {
            match answer.get(&index).unwrap_or(&Some(ResponseError::NetworkException)) {
                None | Some(ResponseError::DuplicateSequenceNumber) => {
                    self.acknowledge(index, now_ns)
                }
                Some(error) => self.refuse(index, *error),
            }
        }
    }

    /// The connection to `broker` is gone, and with it every answer that was still to come.
    pub(super) fn handle_disconnect(&mut self, broker: BrokerId, cause: &str) {
        self.outcome.last_error = Some(format!("broker {broker}: {cause}"));
        let Some(lane) = self.lanes.remove(&broker) else { return };
        for index in lane.in_flight.into_iter().flat_map(|request| request.partitions) {
            self.partitions[index].window.fail();
        }
        for index in 0..self.partitions.len() {
            if self.partitions[index].leader == Some(broker) {
                self.stall(index);
            }
        }
    }

    /// Call until it gives nothing, after every event and at [`Self::wake_ns`].
    pub(super) fn poll_action(&mut self, now_ns: u64) -> Option<Action> {
        self.wake_due_partitions(now_ns);
        let is_late = |lane: &Lane| lane.deadline_ns().is_some_and(|deadline| deadline <= now_ns);
        if let Some(broker) = self.find_lane(is_late) {
            self.handle_disconnect(broker, "a request timed out");
            return Some(Action::Disconnect(broker));
        }
        while let Some(broker) =
            self.find_lane(|lane| self.has_room(lane) && !lane.ready.is_empty())
        {
            let batches = self.fill_request(broker, now_ns);
            if !batches.is_empty() {
                return Some(Action::Send(broker, batches));
            }
        }
        None
    }

    /// The next moment at which time alone changes something.
    pub(super) fn wake_ns(&self, now_ns: u64) -> u64 {
        let schedule = &self.batcher.schedule;
        let end_ns = schedule.end_ns + if now_ns < schedule.end_ns { 0 } else { DRAIN_NS };
        // With every connection full, a record that falls due can only wait for an answer.
        let has_room = self.lanes.values().any(|lane| self.has_room(lane));
        let next_due_ns = self.turns_seen.iter().filter_map(|(delay_ns, &seen)| {
            let due_ns = schedule.turn_ns(seen)?;
            (has_room && due_ns < schedule.end_ns).then_some(due_ns + delay_ns)
        });
        self.lanes.values().filter_map(Lane::deadline_ns).chain(next_due_ns).fold(end_ns, u64::min)
    }

    pub(super) fn is_finished(&self, now_ns: u64) -> bool {
        let is_done = |index: usize| {
            let Partition { abandoned, window, .. } = &self.partitions[index];
            let is_drained = window.is_empty() && !self.has_backlog(index, now_ns);
            is_drained || (*abandoned && !window.has_in_flight())
        };
        let end_ns = self.batcher.schedule.end_ns;
        now_ns >= end_ns + DRAIN_NS || (now_ns >= end_ns && (0..self.partitions.len()).all(is_done))
    }

    /// Records that would have fallen due after `now_ns` count for nothing.
    pub(super) fn finish(mut self, now_ns: u64) -> Outcome {
        self.batcher.schedule.cut_short(now_ns);
        Outcome {
            // A record that was due counts even if it never got into a batch.
            sent: self.batcher.schedule.measured_turns().unwrap_or(self.outcome.sent),
            ledgers: self.partitions.into_iter().map(|partition| partition.ledger).collect(),
            ..self.outcome
        }
    }

    fn find_lane(&self, wanted: impl Fn(&Lane) -> bool) -> Option<BrokerId> {
        self.lanes.iter().find(|(_, lane)| wanted(lane)).map(|(broker, _)| *broker)
    }

    fn has_room(&self, lane: &Lane) -> bool {
        lane.in_flight.len() < self.in_flight_max
    }

    fn has_backlog(&self, index: usize, now_ns: u64) -> bool {
        self.batcher.schedule.backlog(index, self.partitions[index].ledger.written, now_ns) > 0
    }

    fn can_send(&self, index: usize, now_ns: u64) -> bool {
        let Partition { window, ledger, .. } = &self.partitions[index];
        window.can_send(self.batcher.ready_ns(index, ledger.written, now_ns).is_some())
    }

    fn wake_due_partitions(&mut self, now_ns: u64) {
        let (schedule, mut turns_seen) = (self.batcher.schedule, mem::take(&mut self.turns_seen));
        for (&delay_ns, seen) in turns_seen.range_mut(..=now_ns) {
            let turns = schedule.turns_by(now_ns - delay_ns).unwrap_or(0);
            for turn in (mem::replace(seen, turns)..turns).take(self.partitions.len()) {
                self.offer(schedule.partition_of(turn), now_ns);
            }
        }
        self.turns_seen = turns_seen;
    }

    /// Queues the partition for its leader's next request, if it has something to send.
    fn offer(&mut self, index: usize, now_ns: u64) {
        let can_send = self.can_send(index, now_ns);
        let partition = &mut self.partitions[index];
        let Some(leader) = partition.leader else { return };
        let lane = self.lanes.entry(leader).or_default();
        if can_send && !partition.queued {
            partition.queued = true;
            lane.ready.push_back(index);
        }
    }

    fn fill_request(&mut self, broker: BrokerId, now_ns: u64) -> Vec<(usize, Bytes)> {
        let (mut batches, mut size) = (Vec::new(), 0);
        while size < REQUEST_BYTES
            && let Some(index) = self.lanes.entry(broker).or_default().ready.pop_front()
        {
            self.partitions[index].queued = false;
            if self.can_send(index, now_ns) {
                let batch = self.next_batch(broker, index, now_ns);
                size += batch.len();
                batches.push((index, batch));
            }
        }
        if !batches.is_empty() {
            let partitions: Vec<_> = batches.iter().map(|(index, _)| *index).collect();
            partitions.iter().for_each(|&index| self.offer(index, now_ns));
            let request = Request { sent_ns: now_ns, partitions };
            self.lanes.entry(broker).or_default().in_flight.push_back(request);
        }
        batches
    }

    fn next_batch(&mut self, broker: BrokerId, index: usize, now_ns: u64) -> Bytes {
        let Partition { window, ledger, room_since_ns, .. } = &mut self.partitions[index];
        let schedule = &self.batcher.schedule;
        let build = || {
            let ready_ns = self.batcher.ready_ns(index, ledger.written, now_ns).unwrap_or(now_ns);
            let free_ns = ready_ns.max(*room_since_ns).max(self.lanes[&broker].room_since_ns);
            let batch = self.batcher.build(index, ledger.written, now_ns);
            for sequence in batch.sequences.clone() {
                let due_ns = schedule.due_ns(index, sequence, now_ns);
                if due_ns >= schedule.measure_from_ns {
                    self.outcome.sent += 1;
                    self.outcome.lateness.record(due_ns.max(free_ns), now_ns);
                }
            }
            ledger.written = batch.sequences.end;
            batch
        };
        window.send(build).bytes.clone()
    }

    fn acknowledge(&mut self, index: usize, now_ns: u64) {
        let (partition, schedule) = (&mut self.partitions[index], &self.batcher.schedule);
        if !partition.window.can_send(true) {
            partition.room_since_ns = now_ns;
        }
        let batch = partition.window.acknowledge();
        for sequence in batch.sequences {
            assert!(partition.ledger.acked.insert(sequence), "a record is acknowledged once");
            let due_ns = schedule.due_ns(index, sequence, batch.batched_ns);
            if due_ns >= schedule.measure_from_ns {
                self.outcome.latencies.record(due_ns, now_ns);
                self.outcome.timeline.record(due_ns, now_ns);
            }
        }
        let since_ns = mem::replace(&mut partition.last_ack_ns, now_ns);
        let gap_ns = now_ns.saturating_sub(since_ns.max(schedule.measure_from_ns));
        self.outcome.ack_gap_max_ns = self.outcome.ack_gap_max_ns.max(gap_ns);
        self.outcome.last_ack_ns = now_ns;
        self.offer(index, now_ns);
    }

    fn refuse(&mut self, index: usize, error: ResponseError) {
        let partition = &mut self.partitions[index];
        partition.window.fail();
        // An earlier batch has failed, and this one fell with it: out of sequence, most likely.
        if partition.leader.is_none() {
            return;
        }
        self.outcome.last_error = Some(format!("partition {index}: the broker answers {error}"));
        self.stall(index);
        if !error.is_retriable() {
            self.partitions[index].abandoned = true;
            self.stalled.remove(&index);
        }
    }

    fn stall(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        if let Some(lane) = partition.leader.take().and_then(|leader| self.lanes.get_mut(&leader)) {
            lane.ready.retain(|&queued| queued != index);
        }
        partition.queued = false;
        self.stalled.insert(index);
    }
}
