//! WriteTxnMarkers, by which an operator aborts a transaction.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use super::broker::{Broker, EPOCH, topic_id};
use super::client::batch;
use super::fetch::fetch;
use super::transactions::{ADDS_PARTITIONS, Session, VERIFIES, coordinator, retry};
use crate::kafka::wire::{text, topic_name};
use crate::metadata::{Format, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

fn upgraded() -> Broker {
    let broker = coordinator();
    broker.edit(|image| image.format = Format::V2);
    broker.settle();
    broker
}

/// Stands in for an unclean election that has cost the coordinators their state.
fn forget_transactions(broker: &Broker) {
    broker.edit(|image| {
        image.topic_ids.remove(TRANSACTIONS_TOPIC);
        image.topics.remove(&topic_id(TRANSACTIONS_TOPIC));
    });
    broker.settle();
}

impl Session {
    fn marker(&self, topic: &str, index: i32) -> WritableTxnMarker {
        let topic = WritableTxnMarkerTopic::default().with_name(topic_name(topic));
        WritableTxnMarker::default()
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_coordinator_epoch(EPOCH)
            .with_topics(vec![topic.with_partition_indexes(vec![index])])
    }

    fn send(&mut self, marker: WritableTxnMarker) -> i16 {
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let send = || self.client.call(1, &request).markers[0].topics[0].partitions[0].error_code;
        retry(send, |&code| code)
    }

    fn state_in(&mut self, topic: &str, index: i32) -> ProducerState {
        let topic = TopicRequest::default().with_name(topic_name(topic));
        let request = DescribeProducersRequest::default()
            .with_topics(vec![topic.with_partition_indexes(vec![index])]);
        self.client.call(0, &request).topics[0].partitions[0].active_producers[0].clone()
    }

    /// The LSO of a partition of `own`, and how many transactions before it were aborted.
    fn stable(&mut self, index: i32) -> (i64, usize) {
        let request = fetch("own", [(index, 0)]).with_isolation_level(1).with_max_wait_ms(0);
        let read = self.client.call(12, &request).responses.remove(0).partitions.remove(0);
        (read.last_stable_offset, read.aborted_transactions.map_or(0, |all| all.len()))
    }
}

#[test]
fn a_live_transaction_is_aborted_in_all_its_partitions_and_cannot_commit() {
    for (produce, end) in [(VERIFIES, 4), (ADDS_PARTITIONS, 5)] {
        let broker = upgraded();
        let mut session = Session::start(&broker);
        assert_eq!(session.add(3, &[0, 1]), [0, 0]);
        assert_eq!(session.write(produce, &[0, 1], 0), [0, 0]);
        assert_eq!(session.send(session.marker("own", 0)), 0);
        assert_eq!(session.stable(0), (2, 1));
        assert_eq!(session.end(end, true), Code::ProducerFenced.code());
        session.await_markers();
        assert_eq!(session.stable(1), (2, 1));
    }
}

#[test]
fn a_hanging_transaction_gets_one_marker_that_fences_no_coordinator() {
    let broker = upgraded();
    let mut session = Session::start(&broker);
    assert_eq!(session.write(ADDS_PARTITIONS, &[0, 1], 0), [0, 0]);
    forget_transactions(&broker);
    for _ in 0..2 {
        assert_eq!(session.send(session.marker("own", 0).with_coordinator_epoch(i32::MAX)), 0);
        assert_eq!((session.stable(0), session.stable(1)), ((2, 1), (0, 0)));
    }
    assert_eq!(session.state_in("own", 0).coordinator_epoch, 0);
    assert_eq!(session.client.write("own", 0, batch(b"next")), 2);
}

#[test]
fn aborting_hanging_offsets_makes_the_groups_offsets_stable_again() {
    let broker = upgraded();
    let mut session = Session::start(&broker);
    assert_eq!(session.commit_offset(5), 0);
    let home = session.describe().topics[0].partitions[0];
    forget_transactions(&broker);
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default()
        .with_name(topic_name("own"))
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(text("group").into())
        .with_topics(Some(vec![topic]))
        .with_require_stable(true);
    let fetch = |session: &mut Session| {
        let found = session.client.call(7, &request).topics.remove(0).partitions.remove(0);
        (found.error_code, found.committed_offset)
    };
    assert_eq!(fetch(&mut session), (Code::UnstableOffsetCommit.code(), -1));
    assert_eq!(session.send(session.marker(OFFSETS_TOPIC, home)), 0);
    assert_eq!(fetch(&mut session), (0, -1));
}

#[test]
fn a_commit_a_wrong_epoch_or_a_silent_coordinator_leaves_the_transaction_open() {
    let broker = upgraded();
    let mut session = Session::start(&broker);
    assert_eq!(session.write(ADDS_PARTITIONS, &[0], 0), [0]);
    assert_eq!(session.end(5, true), 0);
    assert_eq!(session.write(ADDS_PARTITIONS, &[0], 0), [0]);
    let marker = session.marker("own", 0);
    for (marker, code) in [
        (marker.clone().with_transaction_result(true), Code::InvalidRequest),
        (marker.clone().with_producer_epoch(0), Code::InvalidProducerEpoch),
        (marker.clone().with_producer_epoch(2), Code::InvalidProducerEpoch),
        (marker.clone().with_coordinator_epoch(EPOCH - 1), Code::TransactionCoordinatorFenced),
        (session.marker("away", 0), Code::NotLeaderOrFollower),
        (session.marker("own", 9), Code::UnknownTopicOrPartition),
    ] {
        assert_eq!(session.send(marker), code.code());
    }

    broker.lead(TRANSACTIONS_TOPIC, &[9, 1]);
    broker.settle();
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let code = session.client.call(1, &request).markers[0].topics[0].partitions[0].error_code;
    assert_eq!(code, Code::CoordinatorNotAvailable.code());
    assert_eq!(session.state_in("own", 0).current_txn_start_offset, 2);
}

#[test]
fn no_coordinator_is_asked_while_a_node_may_not_know_the_call() {
    let broker = coordinator();
    let mut session = Session::start(&broker);
    assert_eq!(session.write(ADDS_PARTITIONS, &[0], 0), [0]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![session.marker("own", 0)]);
    let code = session.client.call(1, &request).markers[0].topics[0].partitions[0].error_code;
    assert_eq!((code, session.end(5, true)), (Code::UnsupportedVersion.code(), 0));
}
