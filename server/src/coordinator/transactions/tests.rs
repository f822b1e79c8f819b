//! The transaction state machine alone, on a log in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::mpsc;
use kafka_protocol::ResponseError as Code;
use stave_engine::Moment;
use stave_engine::TransactionVersion::{self, V1, V2};
use stave_protocol::batch::{Batch, Builder};
use stave_protocol::{Offset, TopicId};

use super::machine::RequestError;
use super::rules::{IDS_MAX, LAST_EPOCH, PARTITIONS_MAX};
use super::*;
use crate::config::TransactionConfig;
use crate::coordinator::groups::tests::topic_record;
use crate::coordinator::{Context, Machine};

const ID: &str = "id";
const ABORT: bool = false;
const COMMIT: bool = true;
const TIMEOUT_MS: i32 = 1000;
const LIMITS: TransactionConfig =
    TransactionConfig { timeout_max_ms: 5000, id_expiration_ms: 60_000 };
const BUSY: Code = Code::ConcurrentTransactions;

fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId::default(), index }
}

fn at(epoch: i16) -> Producer {
    Producer { id: 1, epoch }
}

struct Rig {
    machine: Transactions,
    settings: TransactionSetup,
    queue: mpsc::UnboundedReceiver<Decision>,
    log: Vec<Bytes>,
    image: Arc<Image>,
    epoch: LeaderEpoch,
    now: Moment,
    last_id: i64,
}

impl Rig {
    /// Starts with `ID` initialized as the producer `at(0)`.
    fn new() -> Self {
        let mut image = Image::default();
        image.apply_record(&topic_record(TopicId::default(), "t", PARTITIONS_MAX + 1));
        let (sender, queue) = mpsc::unbounded();
        let settings = TransactionSetup { limits: LIMITS, queue: sender };
        let mut rig = Self {
            machine: Transactions::new(&settings),
            settings,
            queue,
            log: Vec::new(),
            image: image.into(),
            epoch: LeaderEpoch(0),
            now: Moment::agreed(Duration::ZERO, 0),
            last_id: 0,
        };
        assert_eq!(rig.init(None), Ok(at(0)));
        rig
    }

    fn step<T>(&mut self, event: impl FnOnce(&mut Transactions, &mut Context<'_>) -> T) -> T {
        let mut log = |batch, _| {
            self.log.push(batch);
            Ok(Offset(0))
        };
        let (now, image, epoch) = (self.now, &self.image, self.epoch);
        event(&mut self.machine, &mut Context { now, image, epoch, log: &mut log })
    }

    /// Also checks that a refusal changes nothing.
    fn ask<T>(
        &mut self,
        request: impl Fn(&mut Transactions, Option<i64>, &mut Context<'_>) -> Result<T, RequestError>,
    ) -> Result<T, Code> {
        let (mut unused_id, before) = (None, (self.log.len(), self.record()));
        loop {
            match self.step(|machine, context| request(machine, unused_id, context)) {
                Ok(answer) => return Ok(answer),
                Err(RequestError::Busy(_)) => return Err(BUSY),
                Err(RequestError::NeedsId) => self.last_id += 1,
                Err(RequestError::Refused(code)) => {
                    assert_eq!((self.log.len(), self.record()), before);
                    return Err(code);
                }
            }
            assert!(unused_id.replace(self.last_id).is_none());
        }
    }

    fn init(&mut self, current: Option<Producer>) -> Result<Producer, Code> {
        self.ask(|machine, unused, context| machine.init(ID, TIMEOUT_MS, current, unused, context))
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Result<(), Code> {
        let partitions = Vec::from_iter(indexes.iter().copied().map(partition));
        self.ask(|machine, _, context| {
            machine.add_partitions(ID, producer, &partitions, V1, context)
        })
    }

    fn end(
        &mut self,
        who: Producer,
        commit: bool,
        txn_version: TransactionVersion,
    ) -> Result<Producer, Code> {
        self.ask(|machine, unused, context| {
            machine.end(ID, who, commit, txn_version, unused, context)
        })
    }

    /// Completes the one pending decision. Returns its marker's epoch, and whether it commits.
    fn complete(&mut self) -> (i16, bool) {
        let decision = self.queue.try_recv().unwrap();
        assert!(self.queue.try_recv().is_err());
        assert_eq!(decision.marker.coordinator_epoch, self.epoch.0);
        self.step(|machine, context| machine.complete(&decision, context));
        self.pass(0);
        (decision.marker.producer_epoch, decision.marker.committed)
    }

    fn record(&self) -> Option<TransactionRecord> {
        self.machine.records().get(ID).cloned()
    }

    fn state(&self) -> &'static str {
        self.record().map_or("gone", |record| record.state.name())
    }

    fn pass(&mut self, milliseconds: i32) {
        self.now.monotonic += Duration::from_millis(milliseconds as u64);
        self.now.steady_ms += i64::from(milliseconds);
        self.step(Transactions::tick);
    }

    fn fail_over(&mut self) {
        while self.queue.try_recv().is_ok() {}
        let old = std::mem::replace(&mut self.machine, Transactions::new(&self.settings));
        for batch in &self.log {
            self.machine.replay(&Batch::split_from(&mut batch.clone()).unwrap().unwrap());
        }
        assert_eq!(self.machine.records(), old.records());
        self.epoch.0 += 1;
        self.step(Transactions::start);
    }

    /// With a transaction open in the last epoch.
    fn exhausted() -> Self {
        let mut rig = Self::new();
        let record = TransactionRecord { producer: at(LAST_EPOCH), ..rig.record().unwrap() };
        rig.step(|machine, context| machine.save(ID, record, context));
        rig.add(at(LAST_EPOCH), &[0]).unwrap();
        rig
    }
}

#[test]
fn an_operator_aborts_only_the_named_transaction_and_never_one_that_is_committing() {
    let mut rig = Rig::new();
    let abort = |rig: &mut Rig, producer, index| {
        rig.step(|machine, context| machine.abort(producer, partition(index), context))
    };
    rig.add(at(0), &[0, 1]).unwrap();
    for (producer, index) in [(at(0), 2), (Producer { id: 2, epoch: 0 }, 0)] {
        assert_eq!((abort(&mut rig, producer, index), rig.state()), (Ok(false), "Ongoing"));
    }
    // A marker in this partition alone would split the transaction.
    assert_eq!((abort(&mut rig, at(1), 0), rig.state()), (Err(Code::InvalidTxnState), "Ongoing"));
    rig.end(at(0), COMMIT, V2).unwrap();
    assert_eq!(abort(&mut rig, at(0), 0), Err(Code::InvalidTxnState));
    assert_eq!(rig.complete(), (1, COMMIT));
    assert_eq!(abort(&mut rig, at(0), 0), Ok(false));

    rig.add(at(1), &[0, 1]).unwrap();
    assert_eq!([abort(&mut rig, at(1), 0), abort(&mut rig, at(1), 1)], [Ok(true); 2]);
    assert_eq!(rig.complete(), (2, ABORT));
    assert_eq!(rig.end(at(1), COMMIT, V2), Err(Code::ProducerFenced));
}

#[test]
fn a_record_has_kafkas_layout() {
    let mut rig = Rig::new();
    rig.add(at(0), &[7]).unwrap();
    rig.pass(2);
    rig.end(at(0), COMMIT, V2).unwrap();
    let (record, one) = (rig.record().unwrap(), 1_i64.to_be_bytes());
    let fields: [&[u8]; 11] = [
        &[0, 1],
        &one,
        &[0, 1, 0, 0, 3, 0xe8, 2],
        &[2, 2, b't', 2, 0, 0, 0, 7, 0],
        &2_i64.to_be_bytes(),
        &[0; 8],
        &[3],
        &[0, 8],
        &one,
        &[2, 2, 0, 2],
        &[0x90, 0x4e, 2, 0, 0],
    ];
    let bytes = fields.concat();
    assert_eq!((record::encode_key(ID), record.encode()), (b"\0\0\0\x02id".into(), bytes.clone()));
    assert!((0..bytes.len()).all(|cut| TransactionRecord::decode(&bytes[..cut]).is_none()));
}

#[test]
fn transaction_v1_keeps_its_epoch_and_repeats_only_the_same_outcome() {
    for outcome in [ABORT, COMMIT] {
        let mut rig = Rig::new();
        assert_eq!(rig.end(at(0), outcome, V1), Err(Code::InvalidTxnState));
        rig.add(at(0), &[0, 1]).unwrap();
        rig.add(at(0), &[1]).unwrap();
        assert_eq!(rig.end(at(0), outcome, V1), Ok(at(0)));
        assert_eq!(rig.add(at(0), &[0]), Err(BUSY));
        for is_prepared in [true, false] {
            assert_eq!(rig.end(at(0), outcome, V1), Ok(at(0)));
            assert_eq!(rig.end(at(0), !outcome, V1), Err(Code::InvalidTxnState));
            assert!(!is_prepared || rig.complete() == (0, outcome));
        }
        assert_eq!(rig.log.len(), 4, "no request that repeats another is written");
    }
}

#[test]
fn transaction_v2_ends_an_epoch_with_each_transaction() {
    let (fenced, invalid) = (Err(Code::ProducerFenced), Err(Code::InvalidTxnState));
    // For an abort and then a commit, each in the last epoch and then in the current one.
    for (history, answers) in [
        (None, [fenced, Ok(at(2)), fenced, invalid]),
        (Some(ABORT), [Ok(at(1)), Ok(at(2)), fenced, invalid]),
        (Some(COMMIT), [invalid, Ok(at(2)), Ok(at(1)), invalid]),
    ] {
        let requests = [(ABORT, 0), (ABORT, 1), (COMMIT, 0), (COMMIT, 1)];
        for ((commit, epoch), answer) in requests.into_iter().zip(answers) {
            let mut rig = Rig::new();
            if let Some(outcome) = history {
                rig.add(at(0), &[0]).unwrap();
                assert_eq!(rig.end(at(0), outcome, V2), Ok(at(1)));
                assert_eq!(rig.end(at(1), ABORT, V2), Err(BUSY));
                assert_eq!(rig.complete(), (1, outcome));
            } else {
                rig.init(Some(at(0))).unwrap();
            }
            rig.fail_over();
            assert_eq!(rig.end(at(epoch), commit, V2), answer, "{history:?} {commit} {epoch}");
        }
    }
}

/// KAFKA-17754.
#[test]
fn a_late_end_leaves_the_next_transaction_alone() {
    let mut rig = Rig::new();
    rig.add(at(0), &[0]).unwrap();
    rig.end(at(0), COMMIT, V2).unwrap();
    rig.complete();
    rig.add(at(1), &[0]).unwrap();
    assert_eq!(rig.end(at(0), COMMIT, V2), Err(Code::ProducerFenced));
    assert_eq!(rig.init(Some(at(0))), Err(Code::ProducerFenced));
}

#[test]
fn a_held_request_is_woken_when_the_markers_are_done() {
    let mut rig = Rig::new();
    rig.add(at(0), &[0]).unwrap();
    rig.end(at(0), COMMIT, V1).unwrap();
    let Err(RequestError::Busy(completed)) = rig.machine.check_not_prepared(ID) else {
        panic!("it is prepared")
    };
    assert!(completed.clone().now_or_never().is_none());
    rig.complete();
    assert!(completed.now_or_never().is_some());
    assert_eq!(rig.add(at(0), &[1]), Ok(()));
    assert_eq!(rig.record().unwrap().partitions["t"], BTreeSet::from([1]));
}

#[test]
fn a_prompt_producers_next_record_takes_the_place_of_the_completion() {
    let mut rig = Rig::new();
    rig.add(at(0), &[0]).unwrap();
    rig.end(at(0), COMMIT, V1).unwrap();
    let decision = rig.queue.try_recv().unwrap();
    rig.step(|machine, context| machine.complete(&decision, context));
    rig.add(at(0), &[1]).unwrap();
    rig.pass(0);
    rig.fail_over();
    assert_eq!((rig.log.len(), rig.state()), (4, "Ongoing"));
}

#[test]
fn only_the_partitions_of_an_open_transaction_are_verified() {
    let mut rig = Rig::new();
    let missing = |rig: &mut Rig, producer| {
        let both = [partition(0), partition(1)];
        rig.step(|machine, context| machine.missing_partitions(ID, producer, &both, context))
    };
    rig.add(at(0), &[0]).unwrap();
    assert_eq!(missing(&mut rig, at(0)), Ok(vec![partition(1)]));
    assert_eq!(missing(&mut rig, at(1)), Err(Code::ProducerFenced));
    assert_eq!(
        missing(&mut rig, Producer { id: 9, epoch: 0 }),
        Err(Code::InvalidProducerIdMapping)
    );
    rig.end(at(0), ABORT, V1).unwrap();
    assert_eq!(missing(&mut rig, at(0)), Err(BUSY));
    rig.complete();
    assert_eq!(missing(&mut rig, at(0)), Ok(vec![partition(0), partition(1)]));
}

/// KAFKA-19367, which raised the epoch twice.
#[test]
fn a_new_session_aborts_once_and_the_old_one_cannot_come_back() {
    let mut rig = Rig::new();
    rig.add(at(0), &[0]).unwrap();
    assert_eq!([rig.init(None), rig.init(None)], [Err(BUSY); 2]);
    assert_eq!(rig.complete(), (1, ABORT));
    assert_eq!(rig.init(Some(at(0))), Err(Code::ProducerFenced));
    assert_eq!(rig.end(at(0), ABORT, V2), Err(Code::ProducerFenced));
    assert_eq!(rig.init(None), Ok(at(2)));
    assert_eq!(rig.add(at(0), &[0]), Err(Code::ProducerFenced));
}

/// KIP-360.
#[test]
fn a_producer_that_names_its_epoch_gets_the_next_however_often_it_asks() {
    let mut rig = Rig::new();
    assert_eq!(rig.init(Some(at(0))), Ok(at(1)));
    rig.fail_over();
    assert_eq!(rig.init(Some(at(0))), Ok(at(1)));
    rig.add(at(1), &[0]).unwrap();
    assert_eq!(rig.init(Some(at(1))), Err(BUSY));
    assert_eq!(rig.complete(), (2, ABORT));
    assert_eq!(rig.init(Some(at(1))), Ok(at(2)));
    assert_eq!(rig.init(Some(Producer { id: 9, epoch: 2 })), Err(Code::ProducerFenced));
}

/// KAFKA-20090 and KAFKA-9666.
#[test]
fn after_the_last_epoch_the_producer_gets_a_new_id_however_that_epoch_ends() {
    let (last, rotated) = (at(LAST_EPOCH), Ok(Producer { id: 2, epoch: 0 }));
    for case in 0..4 {
        let mut rig = Rig::exhausted();
        let request = |rig: &mut Rig| match case {
            0 => rig.end(last, COMMIT, V2),
            1 => rig.end(last, ABORT, V2),
            _ => rig.init(Some(last)),
        };
        if case % 2 == 1 {
            rig.pass(TIMEOUT_MS);
        }
        assert_eq!(request(&mut rig), Err(BUSY));
        rig.fail_over();
        assert_eq!(rig.complete(), (i16::MAX, case == 0));
        assert_eq!(rig.add(at(i16::MAX), &[0]), Err(Code::ProducerFenced));
        assert_eq!(request(&mut rig), rotated);
        rig.fail_over();
        assert_eq!(request(&mut rig), rotated);
    }
    let mut rig = Rig::exhausted();
    rig.end(last, COMMIT, V1).unwrap();
    assert_eq!((rig.complete(), rig.init(None)), ((LAST_EPOCH, COMMIT), rotated));
}

/// Redpanda #6018, and KAFKA-19999.
#[test]
fn a_new_coordinator_knows_open_transactions_and_sends_markers_again() {
    let mut rig = Rig::new();
    rig.add(at(0), &[0]).unwrap();
    rig.fail_over();
    rig.add(at(0), &[1]).unwrap();
    rig.end(at(0), COMMIT, V2).unwrap();
    rig.fail_over();
    assert_eq!(rig.record().unwrap().partitions["t"], BTreeSet::from([0, 1]));
    assert_eq!(rig.complete(), (1, COMMIT));
    assert_eq!(rig.add(at(1), &[0]), Ok(()));
}

#[test]
fn a_transaction_times_out_from_its_start_and_its_id_expires_once_it_is_idle() {
    let mut rig = Rig::new();
    rig.pass(LIMITS.id_expiration_ms - 1);
    rig.add(at(0), &[0]).unwrap();
    rig.pass(TIMEOUT_MS / 2);
    rig.fail_over();
    rig.now.steady_ms += 1_000_000;
    rig.add(at(0), &[1]).unwrap();
    rig.pass(TIMEOUT_MS / 2 - 1);
    assert_eq!(rig.state(), "Ongoing");
    rig.pass(1);
    assert_eq!(rig.end(at(0), COMMIT, V1), Err(Code::ProducerFenced));
    rig.pass(LIMITS.id_expiration_ms);
    assert_eq!(rig.complete(), (1, ABORT));

    rig.pass(LIMITS.id_expiration_ms - 1);
    assert_eq!(rig.state(), "CompleteAbort");
    rig.pass(1);
    rig.fail_over();
    assert_eq!(rig.add(at(1), &[0]), Err(Code::InvalidProducerIdMapping));
    assert_eq!(rig.init(Some(at(1))), Ok(Producer { id: 2, epoch: 0 }));
}

#[test]
fn limits_hold() {
    let mut rig = Rig::new();
    let init = |rig: &mut Rig, id, timeout_ms| {
        rig.ask(|machine, unused, context| machine.init(id, timeout_ms, None, unused, context))
    };
    for timeout_ms in [-1, 0, LIMITS.timeout_max_ms + 1] {
        assert_eq!(init(&mut rig, ID, timeout_ms), Err(Code::InvalidTransactionTimeout));
    }
    assert_eq!(rig.add(at(0), &[0, -1]), Err(Code::UnknownTopicOrPartition));
    rig.add(at(0), &Vec::from_iter(1..=PARTITIONS_MAX as i32)).unwrap();
    assert_eq!(rig.add(at(0), &[0]), Err(Code::PolicyViolation));
    for id in [String::new(), "x".repeat(requests::ID_BYTES_MAX + 1)] {
        assert_eq!(state_partition(&rig.image, &id), Err(Code::InvalidRequest));
    }

    let (value, mut builder) = (Rig::new().record().unwrap().encode(), Builder::default());
    for id in 1..IDS_MAX {
        builder.push(0, Some(&record::encode_key(&id.to_string())), Some(&value));
    }
    rig.machine.replay(&Batch::split_from(&mut builder.finish(None)).unwrap().unwrap());
    assert_eq!(init(&mut rig, "one more", 1), Err(Code::PolicyViolation));
    assert_eq!(init(&mut rig, "1", 1), Ok(at(1)));
}
