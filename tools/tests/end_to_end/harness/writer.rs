//! A librdkafka producer that writes steadily to every partition of a topic, whatever happens.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::client::{ClientSettings, numbered};
use super::{WAIT_TIMEOUT, until};

const PACE: Duration = Duration::from_millis(5);
const PREFIX: &str = "steady ";

/// What became of one partition's records.
#[derive(Clone, Default)]
struct Ledger {
    sent: usize,
    /// Each record's number and its offset, in order of delivery.
    outcomes: Vec<(usize, KafkaResult<i64>)>,
    last_ack: Option<Instant>,
    longest_gap: Duration,
}

struct Ledgers(Mutex<Vec<Ledger>>);

impl ClientContext for Ledgers {}

impl ProducerContext for Ledgers {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let (Ok(message) | Err((_, message))) = result;
        let ledger = &mut self.0.lock().unwrap()[message.partition() as usize];
        let outcome = result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone());
        if outcome.is_ok() {
            let now = Instant::now();
            let gap = now - ledger.last_ack.replace(now).unwrap_or(now);
            ledger.longest_gap = ledger.longest_gap.max(gap);
        }
        ledger.outcomes.push((number, outcome));
    }
}

pub(crate) struct Writer {
    producer: Arc<ThreadedProducer<Ledgers>>,
    /// The thread ends when this is dropped.
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Writer {
    /// With librdkafka's defaults but for `settings`. Returns once each partition takes records.
    pub(crate) fn start(
        bootstrap: &str,
        topic: &str,
        partitions: usize,
        settings: ClientSettings<'_>,
    ) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", bootstrap).set_log_level(RDKafkaLogLevel::Emerg);
        settings.iter().for_each(|&(key, value)| _ = config.set(key, value));
        let ledgers = Ledgers(Mutex::new(vec![Ledger::default(); partitions]));
        let producer: Arc<ThreadedProducer<_>> =
            Arc::new(config.create_with_context(ledgers).unwrap());
        let (running, stopped) = mpsc::channel();
        let (sender, topic) = (producer.clone(), topic.to_owned());
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout) {
                (0..partitions).for_each(|partition| send_next(&sender, &topic, partition));
            }
        });
        let writer = Self { producer, running, thread };
        writer.await_progress();
        writer
    }

    /// Waits until every partition has acknowledged records that are not sent yet.
    #[track_caller]
    pub(crate) fn await_progress(&self) {
        let ledgers = || self.producer.context().0.lock().unwrap();
        let sent: Vec<_> = ledgers().iter().map(|ledger| ledger.sent).collect();
        let has_passed = |(ledger, sent): (&Ledger, &usize)| {
            let last = ledger.outcomes.last().cloned();
            last.is_some_and(|(number, outcome)| outcome.map(|_| number > *sent).unwrap())
        };
        until("every partition takes records", || ledgers().iter().zip(&sent).all(has_passed));
    }

    /// Between two acknowledgements on one partition.
    #[allow(dead_code, reason = "tests are not timed, so only the failover benchmark asks")]
    pub(crate) fn longest_gap(&self) -> Duration {
        let ledgers = self.producer.context().0.lock().unwrap();
        ledgers.iter().map(|ledger| ledger.longest_gap).max().unwrap()
    }

    /// What each partition must hold. Every record must have been acknowledged, at its own offset.
    pub(crate) fn finish(self) -> Vec<Vec<Vec<u8>>> {
        drop(self.running);
        self.thread.join().unwrap();
        self.producer.flush(WAIT_TIMEOUT).unwrap();
        let ledgers = self.producer.context().0.lock().unwrap().clone();
        let check = |ledger: Ledger| {
            assert_eq!(ledger.outcomes.len(), ledger.sent);
            for (number, outcome) in ledger.outcomes {
                // librdkafka gives no offset for a batch that a later one's answer acknowledged.
                let offset = outcome.unwrap();
                assert!(offset < 0 || offset == number as i64, "record {number} is at {offset}");
            }
            numbered(PREFIX, ledger.sent)
        };
        ledgers.into_iter().map(check).collect()
    }
}

fn send_next(producer: &ThreadedProducer<Ledgers>, topic: &str, partition: usize) {
    let number = {
        let sent = &mut producer.context().0.lock().unwrap()[partition].sent;
        std::mem::replace(sent, *sent + 1)
    };
    let value = format!("{PREFIX}{number}");
    let record = BaseRecord::<(), _, _>::with_opaque_to(topic, number).payload(&value);
    producer.send(record.partition(partition as i32)).map_err(|(error, _)| error).unwrap();
}
