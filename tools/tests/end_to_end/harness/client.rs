//! librdkafka, with calls that block until they have an outcome.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::executor::block_on;
use kafka_protocol::messages::ListGroupsRequest;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::wire::Socket;
use super::{WAIT_TIMEOUT, eventually, until};

/// For one try of something that is tried again.
const ATTEMPT: Duration = Duration::from_secs(2);

pub(crate) type ClientSettings<'a> = &'a [(&'a str, &'a str)];
pub(crate) type ProducerRecord<'a> = BaseRecord<'a, [u8], [u8]>;

/// `count` different values that start with `prefix`.
pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| format!("{prefix}{number}").into_bytes()).collect()
}

pub(crate) fn values(messages: &[OwnedMessage]) -> Vec<Vec<u8>> {
    messages.iter().map(|message| message.payload().unwrap().to_vec()).collect()
}

pub(crate) fn fresh_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("topic-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Debug)]
pub(crate) struct PartitionState {
    pub(crate) leader: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
}

pub(crate) struct Client {
    bootstrap: String,
    pub(crate) admin: AdminClient<DefaultClientContext>,
}

impl Client {
    pub(crate) fn new(bootstrap: &str) -> Self {
        Self { bootstrap: bootstrap.to_owned(), admin: config(bootstrap, &[]).create().unwrap() }
    }

    /// A new topic with three replicas, all in sync.
    pub(crate) fn topic(&self, partitions: i32, settings: ClientSettings<'_>) -> String {
        let name = fresh_name();
        let mut topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(3));
        topic.config = settings.to_vec();
        self.create(&topic).unwrap();
        self.await_full_isr(&name);
        name
    }

    /// A new topic with these replicas for each partition, all in sync.
    pub(crate) fn topic_on(&self, replicas: &[&[i32]], settings: ClientSettings<'_>) -> String {
        let name = fresh_name();
        let partitions = replicas.len() as i32;
        let mut topic = NewTopic::new(&name, partitions, TopicReplication::Variable(replicas));
        topic.config = settings.to_vec();
        self.create(&topic).unwrap();
        self.await_full_isr(&name);
        name
    }

    pub(crate) fn create(&self, topic: &NewTopic<'_>) -> Result<(), RDKafkaErrorCode> {
        let results = block_on(self.admin.create_topics([topic], &patient())).unwrap();
        results[0].as_ref().map(drop).map_err(|(_, code)| *code)
    }

    pub(crate) fn delete(&self, topic: &str) -> Result<(), RDKafkaErrorCode> {
        let results = block_on(self.admin.delete_topics(&[topic], &patient())).unwrap();
        results[0].as_ref().map(drop).map_err(|(_, code)| *code)
    }

    pub(crate) fn topic_names(&self) -> Vec<String> {
        let metadata = self.admin.inner().fetch_metadata(None, WAIT_TIMEOUT).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    /// Asks for every topic, which cannot create one by accident.
    pub(crate) fn states(&self, topic: &str) -> Option<Vec<PartitionState>> {
        let metadata = self.admin.inner().fetch_metadata(None, ATTEMPT).ok()?;
        let topic = metadata.topics().iter().find(|found| found.name() == topic)?;
        let states = topic.partitions().iter().map(|partition| PartitionState {
            leader: partition.leader(),
            replicas: partition.replicas().to_vec(),
            isr: partition.isr().to_vec(),
        });
        Some(states.collect())
    }

    pub(crate) fn await_full_isr(&self, topic: &str) -> Vec<PartitionState> {
        let is_full =
            |state: &PartitionState| state.leader >= 0 && state.isr.len() == state.replicas.len();
        eventually("every replica is in sync", || {
            self.states(topic).filter(|states| !states.is_empty() && states.iter().all(is_full))
        })
    }

    /// The log's start and its high watermark.
    pub(crate) fn watermarks(&self, topic: &str, partition: i32) -> (i64, i64) {
        let client = self.admin.inner();
        eventually("the leader answers", || {
            // Otherwise librdkafka keeps metadata in which the partition had no leader.
            self.states(topic)?;
            client.fetch_watermarks(topic, partition, ATTEMPT).ok()
        })
    }

    /// Each record's offset or error, in order of delivery.
    pub(crate) fn send<'a>(
        &self,
        records: impl IntoIterator<Item = ProducerRecord<'a>>,
        settings: ClientSettings<'_>,
    ) -> Vec<Result<i64, KafkaError>> {
        let producer: BaseProducer<Deliveries> =
            config(&self.bootstrap, settings).create_with_context(Deliveries::default()).unwrap();
        for record in records {
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(WAIT_TIMEOUT).unwrap();
        std::mem::take(&mut producer.context().0.lock().unwrap())
    }

    /// Idempotently and with acks=all, unless `settings` say otherwise. All must be acknowledged.
    pub(crate) fn write(
        &self,
        topic: &str,
        partition: i32,
        values: &[Vec<u8>],
        settings: ClientSettings<'_>,
    ) {
        let records = values
            .iter()
            .map(|value| ProducerRecord::to(topic).partition(partition).payload(value));
        let outcomes = self.send(records, &[&[("enable.idempotence", "true")], settings].concat());
        let offsets: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
        assert_eq!(offsets.len(), values.len());
    }

    pub(crate) fn consumer(&self, settings: ClientSettings<'_>) -> BaseConsumer {
        let assigned = [
            ("group.id", "unused"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("check.crcs", "true"),
        ];
        config(&self.bootstrap, &[&assigned, settings].concat()).create().unwrap()
    }

    /// A producer that is ready to begin a transaction.
    pub(crate) fn transactional(&self, id: &str) -> BaseProducer {
        let settings = [("transactional.id", id), ("batch.size", "100000")];
        let producer: BaseProducer = config(&self.bootstrap, &settings).create().unwrap();
        producer.init_transactions(WAIT_TIMEOUT).unwrap();
        producer
    }

    pub(crate) fn group_names(&self) -> Vec<String> {
        let list = |address: &str| Socket::connect(address).call(&ListGroupsRequest::default(), 2);
        let groups = self.bootstrap.split(',').flat_map(|address| list(address).groups);
        groups.map(|group| group.group_id.to_string()).collect()
    }

    /// A group's offset in each partition, once no transaction has one pending.
    pub(crate) fn committed(
        &self,
        group: &str,
        topic: &str,
        partitions: usize,
    ) -> Vec<Option<i64>> {
        self.committed_as("read_committed", group, topic, partitions)
    }

    /// With `read_uncommitted`, this does not wait for pending offsets.
    pub(crate) fn committed_as(
        &self,
        isolation: &str,
        group: &str,
        topic: &str,
        partitions: usize,
    ) -> Vec<Option<i64>> {
        let consumer = self.consumer(&[("group.id", group), ("isolation.level", isolation)]);
        let mut asked = TopicPartitionList::new();
        asked.add_partition_range(topic, 0, partitions as i32 - 1);
        eventually("the coordinator answers", || {
            let found = consumer.committed_offsets(asked.clone(), ATTEMPT).ok()?;
            let offsets = found.elements().into_iter().map(|one| {
                one.error().ok().map(|()| one.offset().to_raw().filter(|&offset| offset >= 0))
            });
            offsets.collect()
        })
    }

    /// What a consumer with this `isolation.level` gets from all of a topic. It waits for the
    /// transactions that are open now to end.
    pub(crate) fn read_to_end(&self, topic: &str, isolation: &str) -> Vec<OwnedMessage> {
        let settings = [
            ("isolation.level", isolation),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "20"),
        ];
        let (consumer, mut assignment) = (self.consumer(&settings), TopicPartitionList::new());
        let partitions = eventually("the topic is known", || self.states(topic)).len();
        let mut unread = BTreeSet::from_iter(0..partitions as i32);
        let uncommitted = self.consumer(&[("isolation.level", "read_uncommitted")]);
        for partition in unread.clone() {
            let end = |consumer: &BaseConsumer| {
                consumer.fetch_watermarks(topic, partition, ATTEMPT).ok().map(|(_, end)| end)
            };
            let high_watermark = eventually("the leader answers", || end(&uncommitted));
            until("no transaction is open", || end(&consumer) >= Some(high_watermark));
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        let mut messages = Vec::new();
        until("every partition is read", || {
            while let Some(event) = consumer.poll(Duration::ZERO) {
                match event {
                    Ok(message) => messages.push(message.detach()),
                    Err(KafkaError::PartitionEOF(partition)) => _ = unread.remove(&partition),
                    Err(error) => eprintln!("while reading {topic}: {error}"),
                }
            }
            unread.is_empty()
        });
        messages
    }

    /// The whole of a partition, which must end at `end` as soon as it reaches it.
    pub(crate) fn read(&self, topic: &str, partition: i32, end: usize) -> Vec<OwnedMessage> {
        self.read_with(topic, partition, end, &[])
    }

    pub(crate) fn read_with(
        &self,
        topic: &str,
        partition: i32,
        end: usize,
        settings: ClientSettings<'_>,
    ) -> Vec<OwnedMessage> {
        let end = end as i64;
        let consumer = self.consumer(settings);
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        let mut messages: Vec<OwnedMessage> = Vec::new();
        until("the last record is read", || {
            while let Some(event) = consumer.poll(Duration::ZERO) {
                match event {
                    Ok(message) => messages.push(message.detach()),
                    Err(error) => eprintln!("while reading {topic}: {error}"),
                }
            }
            messages.last().is_some_and(|last| last.offset() + 1 >= end)
        });
        let (log_start, high_watermark) = self.watermarks(topic, partition);
        assert_eq!(high_watermark, end, "the log is longer than expected");
        // Retention may have overtaken the consumer.
        messages.retain(|message| message.offset() >= log_start);
        assert!(messages.windows(2).all(|pair| pair[0].offset() + 1 == pair[1].offset()));
        messages
    }

    /// Partition `partition` holds exactly `expected`, from offset zero.
    #[track_caller]
    pub(crate) fn assert_holds(&self, topic: &str, partition: i32, expected: &[Vec<u8>]) {
        let found = values(&self.read(topic, partition, expected.len()));
        assert_eq!(found.len(), expected.len(), "records in partition {partition}");
        let difference = found.iter().zip(expected).position(|(found, expected)| found != expected);
        assert_eq!(difference, None, "first wrong offset in partition {partition}");
    }
}

/// Hands a record to librdkafka, and does not wait for its delivery.
#[track_caller]
pub(crate) fn enqueue(producer: &BaseProducer, record: ProducerRecord<'_>) {
    producer.send(record).map_err(|(error, _)| error).unwrap();
}

pub(crate) fn first_partition_at(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, offset).unwrap();
    list
}

fn config(bootstrap: &str, settings: ClientSettings<'_>) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap).set("socket.nagle.disable", "true");
    config.extend(settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    config
}

pub(crate) fn patient() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(WAIT_TIMEOUT)).operation_timeout(Some(WAIT_TIMEOUT))
}

#[derive(Default)]
struct Deliveries(Mutex<Vec<Result<i64, KafkaError>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let outcome = result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push(outcome);
    }
}
