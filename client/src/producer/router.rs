//! A producer's decisions: what to send, where, and what an answer means. Does no IO.
//!
//! A partition has batches in flight to one broker at most. Any failure stalls it: it sends nothing
//! until all those batches are accounted for and a hint or a look-up has named its leader, and
//! then starts over from its oldest unacknowledged batch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use stave_protocol::BrokerId;

use super::request::LeaderHint;
use super::window::{Outgoing, Window};

/// A request takes no further batch once it is this large, which bounds the producer's memory.
pub const REQUEST_BYTES: usize = 1 << 20;
/// Longer than a broker waits for its replicas, so silence means that the broker is gone.
pub const REQUEST_TIMEOUT_NS: u64 = 10_000_000_000;
/// After this long without an answer, it is worth asking whether the broker has been fenced.
const OVERDUE_NS: u64 = 500_000_000;

/// Each partition that a broker answered for, with its error if it has one.
pub type Answer = BTreeMap<usize, Option<ResponseError>>;

/// What the router wants done.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// One request, with a batch for each of these partitions.
    Send(BrokerId, Vec<(usize, Bytes)>),
    /// Close the connection, and report nothing more from it.
    Disconnect(BrokerId),
}

/// Where the batches come from.
pub trait Source {
    /// Whether there are records for a new batch. When that becomes so, call [`Router::offer`].
    fn is_ready(&self, partition: usize, now_ns: u64) -> bool;

    /// Builds the next batch. `room_since_ns` is when the cluster last stopped holding the
    /// partition back.
    fn next_batch(&mut self, partition: usize, room_since_ns: u64, now_ns: u64) -> Outgoing;

    /// The leader has acknowledged `batch`.
    fn acknowledge(&mut self, partition: usize, batch: Outgoing, now_ns: u64);
}

/// The state of each partition and of the requests in flight to each broker.
pub struct Router<S> {
    /// Makes the batches, and is told of their acknowledgements.
    pub source: S,
    /// Why a batch last had to be sent again or given up.
    pub last_error: Option<String>,
    /// The first partition that was abandoned, and why.
    pub refusal: Option<(usize, ResponseError)>,
    pub(super) in_flight_max: usize,
    partitions: Vec<Partition>,
    queues: BTreeMap<BrokerId, BrokerQueue>,
    stalled: BTreeSet<usize>,
}

#[derive(Default)]
struct Partition {
    /// None while it is stalled or abandoned.
    leader: Option<BrokerId>,
    /// The leader that a broker named (KIP-951), to be used as soon as nothing is in flight.
    hinted_leader: Option<BrokerId>,
    /// The leader epoch of the newest hint. Older hints are ignored, so that two brokers cannot
    /// send the partition back and forth.
    hinted_epoch: Option<i32>,
    /// When the partition last stopped waiting for a leader or an acknowledgement.
    room_since_ns: u64,
    /// The broker refused a batch for good, so no later one can follow it in order.
    abandoned: bool,
    /// Whether it is in its leader's `ready` queue.
    queued: bool,
    window: Window,
}

/// The traffic to one broker.
#[derive(Default)]
struct BrokerQueue {
    ready: VecDeque<usize>,
    in_flight: VecDeque<Request>,
    /// When the number of requests in flight last fell below the limit.
    room_since_ns: u64,
    /// The end of the latest pause that the broker imposed for a quota. The broker reads nothing
    /// until then (KIP-219).
    throttled_until_ns: u64,
    is_throttled: bool,
}

struct Request {
    sent_ns: u64,
    partitions: Vec<usize>,
}

impl BrokerQueue {
    /// Since when the broker has owed an answer.
    fn awaited_since_ns(&self) -> Option<u64> {
        Some(self.in_flight.front()?.sent_ns.max(self.throttled_until_ns))
    }

    fn deadline_ns(&self) -> Option<u64> {
        Some(self.awaited_since_ns()? + REQUEST_TIMEOUT_NS)
    }
}

impl<S: Source> Router<S> {
    /// Every partition starts stalled, until [`Self::handle_leaders`].
    pub fn new(source: S, partitions: usize, in_flight_max: usize) -> Self {
        let partition =
            |_| Partition { window: Window::new(in_flight_max), ..Partition::default() };
        Self {
            source,
            last_error: None,
            refusal: None,
            in_flight_max,
            partitions: (0..partitions).map(partition).collect(),
            queues: BTreeMap::new(),
            stalled: (0..partitions).collect(),
        }
    }

    /// Whether a partition has a known leader, and is not stalled.
    pub fn has_leader(&self, index: usize) -> bool {
        self.partitions[index].leader.is_some()
    }

    /// Whether a stalled partition needs a metadata lookup.
    pub fn wants_leaders(&self) -> bool {
        !self.stalled.is_empty()
    }

    /// The brokers that have left a request unanswered for unusually long.
    pub fn overdue_brokers(&self, now_ns: u64) -> Vec<BrokerId> {
        let overdue = self.queues.iter().filter(|(_, queue)| {
            queue.awaited_since_ns().is_some_and(|since_ns| since_ns + OVERDUE_NS <= now_ns)
        });
        overdue.map(|(&broker, _)| broker).collect()
    }

    /// Takes the leader of each partition from a metadata lookup.
    pub fn handle_leaders(&mut self, leaders: &[Option<BrokerId>], now_ns: u64) {
        self.resume(|index| leaders[index], now_ns);
    }

    /// Call after each answer, with the hints that it carried, if any.
    pub fn handle_hints(&mut self, hints: &[LeaderHint], now_ns: u64) {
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
    pub fn handle_answer(&mut self, broker: BrokerId, answer: &Answer, now_ns: u64) {
        let queue = self.queues.entry(broker).or_default();
        if queue.in_flight.len() == self.in_flight_max {
            queue.room_since_ns = now_ns;
        }
        let request = queue.in_flight.pop_front();
        for index in request.expect("every answer is to a request in flight").partitions {
            match answer.get(&index).unwrap_or(&Some(ResponseError::NetworkException)) {
                None | Some(ResponseError::DuplicateSequenceNumber) => {
                    self.acknowledge(index, now_ns)
                }
                Some(error) => self.refuse(index, *error),
            }
        }
    }

    /// The client is over its quota, and is to send `broker` nothing before `until_ns`.
    pub fn handle_throttle(&mut self, broker: BrokerId, until_ns: u64) {
        let queue = self.queues.entry(broker).or_default();
        queue.throttled_until_ns = queue.throttled_until_ns.max(until_ns);
        queue.is_throttled = true;
    }

    /// The connection to `broker` is gone, and with it every answer that was still to come.
    pub fn handle_disconnect(&mut self, broker: BrokerId, cause: &str) {
        self.last_error = Some(format!("broker {broker}: {cause}"));
        let Some(queue) = self.queues.remove(&broker) else { return };
        for index in queue.in_flight.into_iter().flat_map(|request| request.partitions) {
            self.partitions[index].window.fail();
        }
        for index in 0..self.partitions.len() {
            if self.partitions[index].leader == Some(broker) {
                self.stall(index);
            }
        }
    }

    /// Call this until it returns `None`, after every event and at [`Self::deadline_ns`].
    pub fn poll_action(&mut self, now_ns: u64) -> Option<Action> {
        for queue in self.queues.values_mut() {
            if queue.is_throttled && queue.throttled_until_ns <= now_ns {
                queue.is_throttled = false;
                queue.room_since_ns = queue.room_since_ns.max(queue.throttled_until_ns);
            }
        }
        let is_late =
            |queue: &BrokerQueue| queue.deadline_ns().is_some_and(|deadline| deadline <= now_ns);
        if let Some(broker) = self.find_queue(is_late) {
            self.handle_disconnect(broker, "a request timed out");
            return Some(Action::Disconnect(broker));
        }
        while let Some(broker) =
            self.find_queue(|queue| self.has_room(queue) && !queue.ready.is_empty())
        {
            let batches = self.fill_request(broker, now_ns);
            if !batches.is_empty() {
                return Some(Action::Send(broker, batches));
            }
        }
        None
    }

    /// When the oldest request in flight times out, or a throttle ends.
    pub fn deadline_ns(&self) -> Option<u64> {
        let next = |queue: &BrokerQueue| {
            queue.is_throttled.then_some(queue.throttled_until_ns).or(queue.deadline_ns())
        };
        self.queues.values().filter_map(next).min()
    }

    /// Whether any connection could take another request.
    pub fn has_any_room(&self) -> bool {
        self.queues.values().any(|queue| self.has_room(queue))
    }

    /// Whether nothing more will come of a partition, given whether records wait for a batch.
    pub fn is_done(&self, index: usize, has_backlog: bool) -> bool {
        let Partition { abandoned, window, .. } = &self.partitions[index];
        (window.is_empty() && !has_backlog) || (*abandoned && !window.has_in_flight())
    }

    /// Queues the partition for its leader's next request, if it has something to send.
    pub fn offer(&mut self, index: usize, now_ns: u64) {
        let can_send = self.can_send(index, now_ns);
        let partition = &mut self.partitions[index];
        let Some(leader) = partition.leader else { return };
        let queue = self.queues.entry(leader).or_default();
        if can_send && !partition.queued {
            partition.queued = true;
            queue.ready.push_back(index);
        }
    }

    fn find_queue(&self, wanted: impl Fn(&BrokerQueue) -> bool) -> Option<BrokerId> {
        self.queues.iter().find(|(_, queue)| wanted(queue)).map(|(broker, _)| *broker)
    }

    fn has_room(&self, queue: &BrokerQueue) -> bool {
        queue.in_flight.len() < self.in_flight_max && !queue.is_throttled
    }

    fn can_send(&self, index: usize, now_ns: u64) -> bool {
        self.partitions[index].window.can_send(self.source.is_ready(index, now_ns))
    }

    fn fill_request(&mut self, broker: BrokerId, now_ns: u64) -> Vec<(usize, Bytes)> {
        let (mut batches, mut size) = (Vec::new(), 0);
        while size < REQUEST_BYTES
            && let Some(index) = self.queues.entry(broker).or_default().ready.pop_front()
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
            self.queues.entry(broker).or_default().in_flight.push_back(request);
        }
        batches
    }

    fn next_batch(&mut self, broker: BrokerId, index: usize, now_ns: u64) -> Bytes {
        let Partition { window, room_since_ns, .. } = &mut self.partitions[index];
        let room_since_ns = self.queues[&broker].room_since_ns.max(*room_since_ns);
        window.send(|| self.source.next_batch(index, room_since_ns, now_ns)).bytes.clone()
    }

    fn acknowledge(&mut self, index: usize, now_ns: u64) {
        let partition = &mut self.partitions[index];
        if !partition.window.can_send(true) {
            partition.room_since_ns = now_ns;
        }
        self.source.acknowledge(index, partition.window.acknowledge(), now_ns);
        self.offer(index, now_ns);
    }

    fn refuse(&mut self, index: usize, error: ResponseError) {
        let partition = &mut self.partitions[index];
        partition.window.fail();
        // An earlier batch has failed, and this one fell with it: out of sequence, most likely.
        if partition.leader.is_none() {
            return;
        }
        self.last_error = Some(format!("partition {index}: the broker answers {error}"));
        self.stall(index);
        if !error.is_retriable() {
            self.partitions[index].abandoned = true;
            self.refusal.get_or_insert((index, error));
            self.stalled.remove(&index);
        }
    }

    fn stall(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        if let Some(queue) = partition.leader.take().and_then(|leader| self.queues.get_mut(&leader))
        {
            queue.ready.retain(|&queued| queued != index);
        }
        partition.queued = false;
        self.stalled.insert(index);
    }
}
