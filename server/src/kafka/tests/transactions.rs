use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use stave_protocol::batch::{Batch, Builder, Sequence};

use super::broker::Broker;
use super::client::{Client, READ_TIMEOUT, batch, produce, versions};
use super::fetch::fetch;
use crate::kafka::wire::{text, topic_name};

/// The last Produce version of transaction version 1, and the first of transaction version 2.
pub(super) const VERIFIES: i16 = 11;
pub(super) const ADDS_PARTITIONS: i16 = 12;

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) id: ProducerId,
    pub(super) epoch: i16,
}

fn id() -> TransactionalId {
    text("id").into()
}

pub(super) fn coordinator() -> Broker {
    coordinator_with(&[])
}

fn coordinator_with(settings: &[&str]) -> Broker {
    let broker = Broker::start_with(settings);
    broker.coordinate();
    let (mut client, list) = (broker.client(), ListTransactionsRequest::default());
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(vec![id()]);
    while client.call(0, &list).error_code != 0
        || client.call(0, &describe).transaction_states[0].error_code
            != Code::TransactionalIdNotFound.code()
    {}
    broker
}

impl Session {
    pub(super) fn start(broker: &Broker) -> Self {
        let mut client = broker.client();
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id()))
            .with_transaction_timeout_ms(60_000);
        let answer = retry(|| client.call(5, &request), |answer| answer.error_code);
        assert_eq!(answer.error_code, 0);
        Self { client, id: answer.producer_id, epoch: answer.producer_epoch }
    }

    pub(super) fn add(&mut self, version: i16, indexes: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name("own"))
            .with_partitions(indexes.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let add = || {
            let topic = self.client.call(version, &request).results_by_topic_v3_and_below.remove(0);
            Vec::from_iter(topic.results_by_partition.iter().map(|one| one.partition_error_code))
        };
        retry(add, |codes| codes[0])
    }

    fn request(&self, indexes: &[i32], first: i32) -> ProduceRequest {
        let mut builder = Builder::default();
        builder.push(1000, None, Some(b"value"));
        let sequence = Sequence { producer_id: self.id.0, producer_epoch: self.epoch, first };
        let records = builder.finish_in_transaction(sequence);
        produce(-1, "own", indexes.iter().map(|&index| (index, records.clone())))
            .with_transactional_id(Some(id()))
    }

    pub(super) fn write(&mut self, version: i16, indexes: &[i32], first: i32) -> Vec<i16> {
        let request = self.request(indexes, first);
        let write =
            || self.client.produce(version, &request).iter().map(|p| p.error_code).collect();
        retry(write, |codes: &Vec<i16>| codes[0])
    }

    pub(super) fn end(&mut self, version: i16, committed: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(id())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_committed(committed);
        let answer = retry(|| self.client.call(version, &request), |answer| answer.error_code);
        self.epoch = self.epoch.max(answer.producer_epoch);
        answer.error_code
    }

    fn add_offsets(&mut self, version: i16) -> i16 {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(id())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_group_id(text("group").into());
        retry(|| self.client.call(version, &request).error_code, |&code| code)
    }

    pub(super) fn commit_offset(&mut self, version: i16) -> i16 {
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name("own"))
            .with_partitions(vec![TxnOffsetCommitRequestPartition::default()]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(id())
            .with_group_id(text("group").into())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        retry(
            || self.client.call(version, &request).topics[0].partitions[0].error_code,
            |&code| code,
        )
    }

    pub(super) fn describe(&mut self) -> describe_transactions_response::TransactionState {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![id()]);
        self.client.call(0, &request).transaction_states.remove(0)
    }

    pub(super) fn await_markers(&mut self) {
        while self.describe().transaction_state.starts_with("Prepare") {}
    }
}

/// Asks again after the errors that only a slow machine causes here.
pub(super) fn retry<T>(mut ask: impl FnMut() -> T, code: impl Fn(&T) -> i16) -> T {
    let passing = [14, 15, 16, 19, Code::ConcurrentTransactions.code()];
    let began_at = Instant::now();
    loop {
        let answer = ask();
        let error = code(&answer);
        if !passing.contains(&error) {
            return answer;
        }
        assert!(began_at.elapsed() < READ_TIMEOUT, "error {error} did not pass");
    }
}

fn batches(mut records: Bytes) -> usize {
    std::iter::from_fn(|| Batch::split_from(&mut records).unwrap()).count()
}

#[test]
fn every_version_of_transaction_v1_writes_only_to_partitions_that_it_has_added() {
    let broker = coordinator();
    for version in 3..=VERIFIES {
        let mut session = Session::start(&broker);
        let (add, end) = (version % 4, version % 5);
        assert_eq!(session.add(add, &[0, 9]), [Code::OperationNotAttempted.code(), 3]);
        assert_eq!(session.add(add, &[0, 1, 2]), [0; 3]);
        let not_added = if version < VERIFIES { 48 } else { Code::TransactionAbortable.code() };
        assert_eq!(session.write(version, &[3, 2, 1, 0], 0), [not_added, 0, 0, 0]);
        assert_eq!(session.end(end, false), 0);
        session.await_markers();
        assert_eq!(session.write(version, &[0], 1), [not_added], "a late write");

        let successor = Session::start(&broker);
        assert_eq!(successor.epoch, session.epoch + 1);
        assert_eq!(session.write(version, &[0], 1), [47]);
        assert_eq!(session.add(add, &[0]), [if add < 2 { 47 } else { 90 }]);
        assert_eq!(session.end(end, true), if end < 2 { 47 } else { 90 });
    }
}

#[test]
fn a_recompressed_batch_is_verified_and_stays_in_its_transaction() {
    let broker = coordinator_with(&["compression.type=zstd"]);
    let mut session = Session::start(&broker);
    assert_eq!(session.write(VERIFIES, &[0], 0), [Code::TransactionAbortable.code()]);
    assert_eq!(session.write(ADDS_PARTITIONS, &[0, 1], 0), [0, 0]);
    assert_eq!(session.end(5, false), 0);
    session.await_markers();
    for index in [0, 1] {
        let request = fetch("own", [(index, 0)]).with_isolation_level(1);
        let read = session.client.call(12, &request).responses.remove(0).partitions.remove(0);
        assert_eq!(read.aborted_transactions.unwrap()[0].producer_id, session.id);
        let mut records = read.records.unwrap();
        let [written, marker] = [(); 2].map(|()| Batch::split_from(&mut records).unwrap().unwrap());
        assert!(written.is_zstd() && written.is_transactional());
        assert!(marker.is_control() && !marker.is_zstd());
    }
}

#[test]
fn writes_of_transaction_v2_add_their_partitions_and_keep_their_order() {
    let broker = coordinator();
    let mut session = Session::start(&broker);
    for round in 0..5 {
        let requests = Vec::from_iter((0..5).map(|first| session.request(&[0, 1, 2, 3], first)));
        requests.iter().for_each(|request| session.client.send(ADDS_PARTITIONS, request));
        for first in 0..5 {
            let topic =
                session.client.receive::<ProduceRequest>(ADDS_PARTITIONS).responses.remove(0);
            let written = topic.partition_responses.iter().map(|p| (p.error_code, p.base_offset));
            assert_eq!(Vec::from_iter(written), [(0, 6 * round + first); 4]);
        }
        assert_eq!((session.end(5, true), session.epoch), (0, round as i16 + 1));
        session.await_markers();
    }
    session.epoch -= 1;
    assert_eq!(session.write(ADDS_PARTITIONS, &[0], 5), [47]);
}

#[test]
fn a_reader_of_committed_records_waits_at_lso_and_is_told_what_was_aborted() {
    let broker = coordinator();
    let (mut session, mut reader) = (Session::start(&broker), broker.client());
    assert_eq!(session.write(ADDS_PARTITIONS, &[0], 0), [0]);
    reader.write("own", 0, batch(b"behind it"));
    let latest = ListOffsetsTopic::default()
        .with_name(topic_name("own"))
        .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
    for (level, end) in [(0, 2), (1, 0)] {
        let list = ListOffsetsRequest::default().with_topics(vec![latest.clone()]);
        let found = reader.call(7, &list.with_isolation_level(level));
        assert_eq!(found.topics[0].partitions[0].offset, end);
        let request = fetch("own", [(0, 0)]).with_isolation_level(level).with_max_wait_ms(0);
        let read = reader.call(12, &request).responses.remove(0).partitions.remove(0);
        assert_eq!((read.last_stable_offset, read.high_watermark), (0, 2));
        assert_eq!(batches(read.records.unwrap()), end as usize);
    }

    let request = fetch("own", [(0, 0)]).with_isolation_level(1);
    versions::<FetchRequest>().for_each(|version| reader.send(version, &request));
    assert_eq!(session.end(5, false), 0);
    for version in versions::<FetchRequest>() {
        let read = reader.receive::<FetchRequest>(version).responses.remove(0).partitions.remove(0);
        assert_eq!((read.last_stable_offset, batches(read.records.unwrap())), (3, 3));
        let aborted = read.aborted_transactions.unwrap();
        assert!(
            aborted.iter().map(|one| (one.producer_id, one.first_offset)).eq([(session.id, 0)])
        );
    }
}

#[test]
fn every_version_commits_offsets_only_within_a_transaction() {
    let broker = coordinator();
    for version in versions::<TxnOffsetCommitRequest>() {
        let mut session = Session::start(&broker);
        if version < 5 {
            assert_eq!(session.commit_offset(version), if version < 4 { 48 } else { 120 });
            assert_eq!(session.add_offsets(version), 0);
        }
        assert_eq!(session.commit_offset(version), 0);
        assert_eq!(session.describe().topics[0].topic, topic_name("__consumer_offsets"));
        Session::start(&broker);
        assert_eq!(session.commit_offset(version), 47);
    }
}

#[test]
fn operators_see_an_open_transaction() {
    let broker = coordinator();
    let mut session = Session::start(&broker);
    assert_eq!(session.write(ADDS_PARTITIONS, &[2, 1], 0), [0, 0]);
    let described = session.describe();
    assert_eq!((&*described.transaction_state, described.producer_id), ("Ongoing", session.id));
    assert_eq!(described.topics[0].partitions, [1, 2]);

    let all = ListTransactionsRequest::default;
    let matching = |pattern| all().with_transactional_id_pattern(Some(text(pattern)));
    for (request, expected) in [
        (all(), (0, 1, 0)),
        (all().with_state_filters(vec![text("Ongoing"), text("Odd")]), (0, 1, 1)),
        (all().with_state_filters(vec![text("Empty"), text("Dead")]), (0, 0, 0)),
        (all().with_producer_id_filters(vec![99.into()]), (0, 0, 0)),
        (all().with_duration_filter(60_000), (0, 0, 0)),
        (matching("x|i."), (0, 1, 0)),
        (matching("i"), (0, 0, 0)),
        (matching("i)(d"), (Code::InvalidRegularExpression.code(), 0, 0)),
    ] {
        let listed = session.client.call(2, &request);
        let counts = (listed.transaction_states.len(), listed.unknown_state_filters.len());
        assert_eq!((listed.error_code, counts.0, counts.1), expected, "{request:?}");
    }

    let topic = TopicRequest::default().with_name(topic_name("own"));
    let topics = vec![topic.with_partition_indexes(vec![1, 0, 9, 1])];
    let answer = session.client.call(0, &DescribeProducersRequest::default().with_topics(topics));
    let partitions = &answer.topics[0].partitions;
    let found = partitions.iter().map(|one| (one.error_code, one.active_producers.len()));
    assert_eq!(Vec::from_iter(found), [(0, 1), (0, 0), (3, 0), (42, 0)]);
    assert_eq!(partitions[0].active_producers[0].current_txn_start_offset, 0);
}

#[test]
fn a_write_whose_coordinator_is_missing_is_told_to_retry_and_appends_nothing() {
    let broker = Broker::start();
    let mut session = Session { client: broker.client(), id: 1.into(), epoch: 0 };
    for version in [VERIFIES, ADDS_PARTITIONS] {
        let answer = session.client.produce(version, &session.request(&[0], 0)).remove(0);
        assert_eq!((answer.error_code, answer.base_offset), (Code::NotEnoughReplicas.code(), -1));
    }
    assert_eq!(session.client.write("own", 0, batch(b"first")), 0);
}

#[test]
fn silence_after_adding_offsets_costs_only_librdkafka_the_connection_and_not_the_transaction() {
    let broker = coordinator();
    let mut session = Session::start(&broker);
    let mut silent = Vec::new();
    for name in [None, Some("apache-kafka-java"), Some("librdkafka")] {
        if let Some(name) = name {
            let request = ApiVersionsRequest::default().with_client_software_name(text(name));
            session.client.call(3, &request.with_client_software_version(text("1")));
        }
        // One of these streaks moves the connection to the other shard.
        for index in [0, 1].into_iter().flat_map(|index| [index; 33]) {
            session.client.write("own", index, batch(b"a"));
        }
        assert_eq!(session.add_offsets(0), 0);
        silent.push(std::mem::replace(&mut session.client, broker.client()));
    }
    assert!(silent.pop().unwrap().is_closed());
    for mut other in silent {
        assert_eq!(other.call(0, &ApiVersionsRequest::default()).error_code, 0);
    }
    assert_eq!((session.commit_offset(0), session.end(0, true)), (0, 0));
}
