use std::net::Shutdown;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use stave_protocol::batch::Batch;

use super::broker::{Broker, EPOCH, topic_id};
use super::client::{batch, produce, versions, zstd_batch};
use crate::kafka::wire::topic_name;

/// A fetch from each (partition, offset) that waits for one byte, however long that takes.
pub(super) fn fetch(topic: &str, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = from.into_iter().map(|(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name(topic))
        .with_topic_id(topic_id(topic).0)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_max_wait_ms(i32::MAX).with_min_bytes(1).with_topics(vec![topic])
}

pub(super) fn values(response: &FetchResponse) -> Vec<Vec<String>> {
    let of_partition = |partition: &PartitionData| {
        let mut records = partition.records.clone().expect("records are never null");
        let mut values = Vec::new();
        while let Some(batch) = Batch::split_from(&mut records).unwrap() {
            assert!(batch.is_intact());
            let keep = |value: &[u8]| String::from_utf8(value.to_vec()).unwrap();
            batch.for_each_record(|record| values.push(keep(record.value.unwrap()))).unwrap();
        }
        assert_eq!(records, "");
        values
    };
    response.responses.iter().flat_map(|topic| &topic.partitions).map(of_partition).collect()
}

fn first(response: &FetchResponse) -> &PartitionData {
    &response.responses[0].partitions[0]
}

#[test]
fn every_version_reads_from_every_shard_in_the_requests_order() {
    let broker = Broker::start();
    let (mut client, large) = (broker.client(), "x".repeat(100_000));
    for (index, value) in [(0, "a"), (0, &large), (1, "b")] {
        client.write("own", index, batch(value.as_bytes()));
    }
    for version in versions::<FetchRequest>() {
        let response = client.call(version, &fetch("own", [(1, 0), (9, 0), (2, 0), (0, 0)]));
        assert!(values(&response) == [vec!["b"], vec![], vec![], vec!["a", &large]], "v{version}");
        let partitions = response.responses[0].partitions.iter();
        let found = partitions.map(|p| (p.partition_index, p.error_code, p.high_watermark));
        assert!(found.eq([(1, 0, 1), (9, 3, -1), (2, 0, 0), (0, 0, 2)]), "v{version}");
        assert_eq!(first(&response).last_stable_offset, 1);
    }
}

#[test]
fn a_long_poll_wakes_for_a_write_on_either_shard() {
    let broker = Broker::start();
    let (mut reader, mut writer) = (broker.client(), broker.client());
    for offset in 0..20 {
        reader.send(12, &fetch("own", [(0, offset), (1, offset)]));
        writer.write("own", 0, batch(b"a"));
        assert_eq!(values(&reader.receive::<FetchRequest>(12)), [vec!["a"], vec![]]);
        reader.send(12, &fetch("own", [(0, offset + 1), (1, offset)]));
        writer.write("own", 1, batch(b"b"));
        assert_eq!(values(&reader.receive::<FetchRequest>(12)), [vec![], vec!["b"]]);
    }
}

#[test]
fn a_long_poll_gathers_min_bytes_from_writes_sent_behind_it() {
    let (broker, mut client) = Broker::start_with_client();
    let min_bytes = 4 * batch(b"a").len() as i32;
    client.send(12, &fetch("own", [(0, 0), (1, 0)]).with_min_bytes(min_bytes));
    client.send(9, &produce(0, "own", [(0, batch(b"a"))]));
    let mut writer = broker.client();
    for value in [b"b", b"c", b"d"] {
        writer.write("own", 1, batch(value));
    }
    assert_eq!(values(&client.receive::<FetchRequest>(12)), [vec!["a"], vec!["b", "c", "d"]]);
}

#[test]
fn a_fetch_with_too_little_waits_out_its_time() {
    let (_broker, mut client) = Broker::start_with_client();
    client.write("own", 0, batch(b"a"));
    for (partitions, expected) in [(vec![(0, 0)], vec![vec!["a"]]), (vec![], vec![])] {
        let request = fetch("own", partitions).with_min_bytes(1000).with_max_wait_ms(20);
        let start = Instant::now();
        assert_eq!(values(&client.call(12, &request)), expected);
        assert!(start.elapsed() >= Duration::from_millis(20));
    }
}

#[test]
fn a_long_poll_ends_when_its_client_stops_sending() {
    let (_broker, mut client) = Broker::start_with_client();
    client.send(12, &fetch("own", [(0, 0), (1, 0)]));
    client.socket.shutdown(Shutdown::Write).unwrap();
    assert!(values(&client.receive::<FetchRequest>(12)).iter().all(Vec::is_empty));
    assert!(client.is_closed());
}

#[test]
fn only_the_first_partition_with_data_gets_a_batch_over_the_limit() {
    let (_broker, mut client) = Broker::start_with_client();
    for index in [0, 0, 1, 1] {
        client.write("own", index, batch(b"a"));
    }
    for order in [[2, 0, 1], [3, 1, 0]] {
        let request = fetch("own", order.map(|index| (index, 0))).with_max_bytes(1);
        assert_eq!(values(&client.call(12, &request)), [vec![], vec!["a"], vec![]]);
    }
}

#[test]
fn each_refusal_has_kafkas_code_and_comes_at_once() {
    let (_broker, mut client) = Broker::start_with_client();
    client.write("own", 0, zstd_batch(b"a"));
    let in_epoch = |epoch| {
        let mut request = fetch("own", [(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        request
    };
    for (version, request, code) in [
        (12, fetch("own", [(0, 2)]), 1),
        (12, fetch("missing", [(0, 0)]), 3),
        (12, fetch("away", [(0, 0)]), 6),
        (12, in_epoch(EPOCH - 1), 74),
        (12, in_epoch(EPOCH + 1), 75),
        (9, fetch("own", [(0, 0)]), 76),
        (13, fetch("missing", [(0, 0)]), 100),
    ] {
        let response = client.call(version, &request);
        assert_eq!((first(&response).error_code, values(&response)[0].len()), (code, 0));
    }
    assert_eq!(values(&client.call(10, &in_epoch(EPOCH))), [["a"]]);
}

#[test]
fn a_read_from_the_wrong_broker_is_told_the_leader() {
    let broker = Broker::start();
    let response = broker.client().call(16, &fetch("away", [(0, 0), (1, 0)]));
    let hint = &first(&response).current_leader;
    assert_eq!((hint.leader_id.0, hint.leader_epoch), (2, EPOCH));
    let endpoints = response.node_endpoints.iter().map(|one| (one.node_id.0, one.host.as_str()));
    assert!(endpoints.eq([(2, "host2")]));
}

#[test]
fn a_follower_that_is_out_of_sync_sends_a_consumer_to_the_leader() {
    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let broker = Broker::start_with(&[selector]);
    broker.lead("followed", &[2, 1]);
    let mut client = broker.client();
    let mut ask = |version, topic, rack: &'static str| {
        let response = client.call(version, &fetch(topic, [(0, 0)]).with_rack_id(rack.into()));
        (first(&response).error_code, first(&response).preferred_read_replica.0)
    };
    while ask(11, "followed", "rack") != (0, 2) {}
    for version in 11..=*versions::<FetchRequest>().end() {
        assert_eq!(ask(version, "followed", "rack"), (0, 2));
        assert_eq!([ask(version, "followed", ""), ask(version, "away", "rack")], [(6, -1); 2]);
    }
    assert_eq!(ask(10, "followed", ""), (6, -1));
}

#[test]
fn a_reader_whose_log_has_diverged_is_told_where() {
    let (_broker, mut client) = Broker::start_with_client();
    client.write("own", 0, batch(b"a"));
    let mut request = fetch("own", [(0, 7)]);
    request.topics[0].partitions[0].last_fetched_epoch = EPOCH;
    let response = client.call(12, &request);
    let end = &first(&response).diverging_epoch;
    assert_eq!((first(&response).error_code, end.epoch, end.end_offset), (0, EPOCH, 1));
}
