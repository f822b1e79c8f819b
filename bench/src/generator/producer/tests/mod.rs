//! The producer's decisions, against scripted answers and against a model of Kafka's brokers.

mod truth;
mod tuning;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use stave_client::producer::{
    Action, Answer, IDEMPOTENT_IN_FLIGHT_MAX as IN_FLIGHT_MAX, LeaderHint, REQUEST_BYTES,
    REQUEST_TIMEOUT_NS,
};
use stave_protocol::BrokerId;
use stave_protocol::batch::Batch;

use super::state::DRAIN_NS;
use super::*;
use crate::verifier::{Findings, Verifier};
use crate::workload::Workload;
use crate::workload::payload::Payloads;

const MS: u64 = 1_000_000;
/// After the end of every load here.
const LATER: u64 = 1_000_000 * MS;
const FIRST: BrokerId = BrokerId(1);
const SECOND: BrokerId = BrokerId(2);

type Request = Vec<(usize, Bytes)>;

/// A producer whose partitions are all led by the first broker.
fn producer(workload: &Workload) -> (Producer, Arc<Payloads>) {
    let payloads = Arc::new(Payloads::new(workload, 1));
    let identity = Identity { index: 0, idempotence: workload.is_idempotent().then_some((7, 0)) };
    let batcher = Batcher::new(workload, identity, payloads.clone(), 0);
    let mut producer = Producer::new(batcher, workload.partitions, workload.tuning.in_flight);
    producer.router.handle_leaders(&vec![Some(FIRST); workload.partitions], 0);
    (producer, payloads)
}

fn requests(producer: &mut Producer, expected: BrokerId, now_ns: u64) -> Vec<Request> {
    let request = |action| match action {
        Action::Send(broker, request) if broker == expected => request,
        other => panic!("unexpected {other:?}"),
    };
    std::iter::from_fn(|| producer.poll_action(now_ns)).map(request).collect()
}

fn answer(request: &Request, error: Option<ResponseError>) -> Answer {
    request.iter().map(|(partition, _)| (*partition, error)).collect()
}

/// The key and value of each record of an intact batch.
fn records(bytes: &Bytes) -> Vec<(Option<Vec<u8>>, Vec<u8>)> {
    let (batch, mut records) =
        (Batch::split_from(&mut bytes.clone()).unwrap().unwrap(), Vec::new());
    assert!(batch.is_intact());
    let read = batch.for_each_record(|record| {
        records.push((record.key.map(<[u8]>::to_vec), record.value.unwrap().to_vec()));
    });
    read.map(|()| records).unwrap()
}

/// Sends and acknowledges at once all that is due.
fn acknowledge_all(producer: &mut Producer, now_ns: u64) {
    while let Some(Action::Send(broker, request)) = producer.poll_action(now_ns) {
        producer.router.handle_answer(broker, &answer(&request, None), now_ns);
    }
}

#[test]
fn a_broker_is_overdue_well_before_its_request_times_out_unless_it_throttles() {
    let (mut producer, _) = with_five_in_flight();
    assert_eq!(producer.router.overdue_brokers(100 * MS), []);
    assert_eq!(producer.router.overdue_brokers(1000 * MS), [FIRST]);
    producer.router.handle_throttle(FIRST, 900 * MS);
    assert_eq!(producer.router.overdue_brokers(1000 * MS), []);
}

/// One partition at a record a millisecond, with the records of 1 to 5 ms in flight.
fn with_five_in_flight() -> (Producer, Vec<Request>) {
    let (mut producer, _) = producer(&Workload::example("1000", 1));
    acknowledge_all(&mut producer, 0);
    let sent: Vec<_> = (1..=9).flat_map(|ms| requests(&mut producer, FIRST, ms * MS)).collect();
    assert_eq!(sent.len(), IN_FLIGHT_MAX);
    (producer, sent)
}

#[test]
fn a_throttled_broker_is_sent_nothing_and_is_not_timed_out_until_its_pause_is_over() {
    let (mut producer, sent) = with_five_in_flight();
    let until_ns = 2 * REQUEST_TIMEOUT_NS;
    producer.router.handle_answer(FIRST, &answer(&sent[0], None), 10 * MS);
    producer.router.handle_throttle(FIRST, until_ns);
    assert_eq!(producer.poll_action(10 * MS), None);
    assert_eq!(producer.poll_action(until_ns - 1), None);
    assert_eq!(producer.wake_ns(until_ns - 1), until_ns);
    assert_eq!(requests(&mut producer, FIRST, until_ns).len(), 1);
    assert_eq!(producer.router.deadline_ns(), Some(until_ns + REQUEST_TIMEOUT_NS));
}

#[test]
fn one_request_carries_every_ready_partition_of_a_broker() {
    let (mut producer, _) = producer(&Workload::example("1000", 8));
    let sent = requests(&mut producer, FIRST, 4 * MS);
    assert_eq!(sent.len(), 1);
    assert_eq!(
        sent[0].iter().map(|(partition, _)| *partition).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4]
    );
    assert_eq!(producer.wake_ns(4 * MS), 5 * MS);
}

#[test]
fn a_partition_sends_one_batch_at_a_time_until_its_first_acknowledgement() {
    let (mut producer, _) = producer(&Workload::example("1000", 1));
    assert_eq!(requests(&mut producer, FIRST, 0).len(), 1);
    assert!(requests(&mut producer, FIRST, 3 * MS).is_empty());
}

#[test]
fn the_warm_up_is_in_the_ledger_and_not_in_the_figures() {
    let workload = Workload { warm_up: Duration::from_secs(2), ..Workload::example("100", 1) };
    let (mut producer, _) = producer(&workload);
    (200..300).for_each(|ordinal| acknowledge_all(&mut producer, ordinal * 10 * MS));
    let outcome = producer.finish(LATER);
    assert_eq!((outcome.sent, outcome.latencies.count()), (100, 100));
    assert_eq!((outcome.latencies.percentiles().max, outcome.ledgers[0].acked.count()), (0, 300));
}

#[test]
fn a_new_leader_gets_the_same_bytes_once_the_old_one_has_answered_everything() {
    let (mut producer, sent) = with_five_in_flight();
    producer.router.handle_answer(
        FIRST,
        &answer(&sent[0], Some(ResponseError::NotLeaderOrFollower)),
        9 * MS,
    );
    for request in &sent[1..] {
        producer.router.handle_leaders(&[Some(SECOND)], 9 * MS);
        assert_eq!(producer.poll_action(9 * MS), None);
        let error = Some(ResponseError::OutOfOrderSequenceNumber);
        producer.router.handle_answer(FIRST, &answer(request, error), 9 * MS);
    }
    producer.router.handle_leaders(&[Some(SECOND)], 9 * MS);
    assert_eq!(requests(&mut producer, SECOND, 9 * MS), sent[..1]);
    producer.router.handle_answer(SECOND, &answer(&sent[0], None), 9 * MS);
    assert_eq!(requests(&mut producer, SECOND, 9 * MS)[..4], sent[1..]);
}

#[test]
fn a_hint_is_followed_without_a_look_up_unless_it_is_old() {
    let (mut producer, sent) = with_five_in_flight();
    let refuse = |producer: &mut Producer, broker, request, leader| {
        let error = Some(ResponseError::NotLeaderOrFollower);
        producer.router.handle_answer(broker, &answer(request, error), 9 * MS);
        let hint = LeaderHint { partition: 0, leader, epoch: 1, address: String::new() };
        producer.router.handle_hints(&[hint], 9 * MS);
    };
    for request in &sent {
        assert_eq!(producer.poll_action(9 * MS), None);
        refuse(&mut producer, FIRST, request, SECOND);
    }
    assert_eq!(requests(&mut producer, SECOND, 9 * MS), sent[..1]);
    refuse(&mut producer, SECOND, &sent[0], FIRST);
    assert!(producer.poll_action(9 * MS).is_none() && producer.router.wants_leaders());
}

#[test]
fn a_silent_broker_is_disconnected_and_asked_again() {
    let (mut producer, sent) = with_five_in_flight();
    let deadline_ns = MS + REQUEST_TIMEOUT_NS;
    assert_eq!(producer.poll_action(deadline_ns - 1), None);
    assert_eq!(producer.wake_ns(deadline_ns - 1), deadline_ns);
    assert_eq!(producer.poll_action(deadline_ns), Some(Action::Disconnect(FIRST)));
    assert!(producer.router.wants_leaders());
    producer.router.handle_leaders(&[Some(FIRST)], deadline_ns);
    assert_eq!(requests(&mut producer, FIRST, deadline_ns), sent[..1]);
}

#[test]
fn a_partition_left_out_of_an_answer_is_not_acknowledged() {
    let (mut producer, _) = with_five_in_flight();
    producer.router.handle_answer(FIRST, &Answer::new(), 9 * MS);
    assert!(producer.router.wants_leaders());
    assert_eq!(producer.finish(LATER).latencies.count(), 1);
}

#[test]
fn a_refusal_for_good_fails_the_rest_of_the_partition_and_says_why() {
    let (mut producer, _) = producer(&Workload::example("1000", 1));
    let sent = requests(&mut producer, FIRST, 0);
    producer.router.handle_answer(
        FIRST,
        &answer(&sent[0], Some(ResponseError::MessageTooLarge)),
        0,
    );
    producer.router.handle_leaders(&[Some(FIRST)], 0);
    assert_eq!(producer.poll_action(1000 * MS), None);
    assert!(producer.is_finished(1000 * MS));
    let outcome = producer.finish(LATER);
    assert_eq!((outcome.sent, outcome.latencies.count()), (1000, 0));
    assert!(outcome.last_error.unwrap().contains("MessageTooLarge"));
}

#[test]
fn a_producer_with_no_leader_gives_up_when_the_drain_ends() {
    let (mut producer, _) = with_five_in_flight();
    producer.router.handle_disconnect(FIRST, "reset");
    producer.router.handle_leaders(&[None], 9 * MS);
    let end_ns = 1000 * MS + DRAIN_NS;
    assert_eq!(producer.wake_ns(1000 * MS), end_ns);
    assert!(!producer.is_finished(end_ns - 1) && producer.is_finished(end_ns));
}

#[test]
fn the_maximum_rate_holds_a_bounded_number_of_bytes_and_starves_no_partition() {
    let workload = Workload { record_bytes: 100_000, ..Workload::example("max", 100) };
    let (mut producer, _) = producer(&workload);
    for _ in 0..4 {
        let sent = requests(&mut producer, FIRST, 0);
        let bytes: usize = sent.iter().flatten().map(|(_, batch)| batch.len()).sum();
        assert!(sent.len() == IN_FLIGHT_MAX && bytes < 2 * IN_FLIGHT_MAX * REQUEST_BYTES);
        sent.iter()
            .for_each(|request| producer.router.handle_answer(FIRST, &answer(request, None), 0));
    }
    assert_eq!(producer.poll_action(1000 * MS), None);
    let outcome = producer.finish(LATER);
    assert_eq!(outcome.sent, outcome.latencies.count());
    assert!(outcome.ledgers.iter().all(|ledger| ledger.written > 0));
}

/// A replicated partition under Kafka's rules for an idempotent producer.
#[derive(Clone, Default)]
struct Log {
    values: Vec<Vec<u8>>,
    /// The first and next sequence of the last five batches.
    recent: VecDeque<(i32, i32)>,
}

impl Log {
    fn append(&mut self, bytes: &Bytes) -> Option<ResponseError> {
        let field = |at: usize| i32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
        let (first, count) = (field(53), field(57));
        if self.recent.contains(&(first, first + count)) {
            return None;
        }
        if self.recent.back().is_some_and(|&(_, next)| first != next) {
            return Some(ResponseError::OutOfOrderSequenceNumber);
        }
        self.recent.push_back((first, first + count));
        if self.recent.len() > 5 {
            self.recent.pop_front();
        }
        self.values.extend(records(bytes).into_iter().map(|(_, value)| value));
        None
    }
}

#[test]
fn every_record_is_written_once_and_in_order_through_errors_resets_and_elections() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut producer, payloads) = producer(&Workload::example("500", 3));
        let (mut logs, mut leaders) = (vec![Log::default(); 3], [Some(FIRST); 3]);
        let mut sockets = BTreeMap::<BrokerId, VecDeque<Request>>::new();
        let mut now_ns = 0;
        while !producer.is_finished(now_ns) {
            now_ns += random.u64(..2 * MS);
            while let Some(action) = producer.poll_action(now_ns) {
                let Action::Send(broker, request) = action else {
                    panic!("seed {seed}: {action:?}")
                };
                sockets.entry(broker).or_default().push_back(request);
                assert!(sockets[&broker].len() <= IN_FLIGHT_MAX);
            }
            let broker = if random.bool() { FIRST } else { SECOND };
            match random.u8(..50) {
                0 => leaders[random.usize(..3)] = Some(broker),
                1..8 => producer.router.handle_leaders(&leaders, now_ns),
                _ => {}
            }
            let Some(request) = sockets.entry(broker).or_default().pop_front() else { continue };
            let outcome = |(partition, batch): (usize, Bytes)| {
                let error = match random.u8(..25) {
                    _ if leaders[partition] != Some(broker) => {
                        Some(ResponseError::NotLeaderOrFollower)
                    }
                    0 => Some(ResponseError::NotEnoughReplicas),
                    1 => logs[partition].append(&batch).or(Some(ResponseError::RequestTimedOut)),
                    _ => logs[partition].append(&batch),
                };
                (partition, error)
            };
            let answer = request.into_iter().map(outcome).collect();
            if random.u8(..25) == 0 {
                sockets.remove(&broker);
                producer.router.handle_disconnect(broker, "reset");
            } else {
                producer.router.handle_answer(broker, &answer, now_ns);
            }
        }
        let outcome = producer.finish(LATER);
        assert!(outcome.last_error.is_some(), "seed {seed} met no fault");
        assert_eq!((outcome.sent, outcome.latencies.count()), (500, 500), "seed {seed}");
        let mut verifier = Verifier::new(&payloads, vec![outcome.ledgers]);
        for (partition, log) in logs.iter().enumerate() {
            log.values.iter().for_each(|value| verifier.observe(partition, None, value));
        }
        assert_eq!(
            verifier.finish(),
            Findings { read_back: 500, ..Findings::default() },
            "seed {seed}"
        );
    }
}
