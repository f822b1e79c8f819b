use std::net::Shutdown;

use bytes::Bytes;
use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
use stave_protocol::PartitionId;
use stave_protocol::batch::Builder;
use stave_protocol::stages::{Snapshot, Stage};
use stave_protocol::tags::{POSITIONS_TAG, Position, SNAPSHOT_TAG};

use super::broker::{Broker, EPOCH};
use super::client::{batch, produce, versions, zstd_batch};
use super::fetch::{fetch, values};

#[test]
fn every_version_writes_to_every_shard_and_reports_each_partition_in_place() {
    let (_broker, mut client) = Broker::start_with_client();
    for (version, offset) in versions::<ProduceRequest>().zip(0..) {
        let damaged = Bytes::from([&batch(b"a")[..66], b"zzz"].concat());
        let batches = [(1, batch(b"a")), (9, batch(b"a")), (2, damaged), (0, batch(b"a"))];
        let answers = client.produce(version, &produce(-1, "own", batches));
        let answers: Vec<_> =
            answers.iter().map(|a| (a.index, a.error_code, a.base_offset)).collect();
        assert_eq!(answers, [(1, 0, offset), (9, 3, -1), (2, 2, -1), (0, 0, offset)], "v{version}");
    }
}

#[test]
fn pipelined_writes_keep_their_order_on_both_shards() {
    let (_broker, mut client) = Broker::start_with_client();
    for _ in 0..600 {
        client.send(9, &produce(1, "own", [(0, batch(b"a")), (1, batch(b"b"))]));
    }
    for offset in 0..600 {
        let response = client.receive::<ProduceRequest>(9);
        let offsets = response.responses[0].partition_responses.iter().map(|one| one.base_offset);
        assert!(offsets.eq([offset, offset]));
    }
}

/// Bufstream gave offset 0 with an error, which clients took for success.
#[test]
fn each_refusal_has_kafkas_code() {
    let (_broker, mut client) = Broker::start_with_client();
    for (version, request, code) in [
        (12, produce(1, "missing", [(0, batch(b"a"))]), 3),
        (13, produce(1, "missing", [(0, batch(b"a"))]), 100),
        (9, produce(1, "own", [(-1, batch(b"a"))]), 3),
        (9, produce(1, "away", [(0, batch(b"a"))]), 6),
        (9, produce(-1, "slow", [(0, batch(b"a"))]).with_timeout_ms(5), 7),
        (9, produce(1, "own", [(0, batch(&vec![0; 2 << 20]))]), 10),
        (9, produce(2, "own", [(0, batch(b"a"))]), 21),
        (6, produce(1, "own", [(0, zstd_batch(b"a"))]), 76),
        (9, produce(1, "own", [(0, [batch(b"a"), batch(b"b")].concat().into())]), 87),
    ] {
        let answer = &client.produce(version, &request)[0];
        assert_eq!((answer.error_code, answer.base_offset), (code, -1));
    }
    assert_eq!(client.write("own", 0, zstd_batch(b"a")), 0);
}

/// A batch with a record for each pair: whether it has a key, and its timestamp.
fn batch_of(rows: impl IntoIterator<Item = (bool, i64)>) -> Bytes {
    let mut builder = Builder::default();
    for (has_key, timestamp_ms) in rows {
        builder.push(timestamp_ms, has_key.then_some(&b"key"[..]), None);
    }
    builder.finish(None)
}

#[test]
fn a_refused_batch_names_its_bad_records_from_version_8() {
    let (good, keyless, late) = ((true, 1000), (false, 1000), (true, 1 << 40));
    let batches = [vec![good, keyless, good, keyless], vec![keyless, good, late], vec![good]];
    let request = produce(-1, "own", (0..).zip(batches.map(batch_of)));
    for codec in ["compression.type=producer", "compression.type=zstd"] {
        let broker = Broker::start_with(&["log.cleanup.policy=compact", codec]);
        for version in versions::<ProduceRequest>() {
            let answers = broker.client().produce(version, &request);
            assert!(answers.iter().map(|answer| answer.error_code).eq([87, 32, 0]));
            let errors = answers.iter().flat_map(|answer| &answer.record_errors);
            let expected = [(1, "no key"), (3, "no key"), (0, "no key"), (2, "after.max.ms")];
            assert_eq!(errors.clone().count(), if version < 8 { 0 } else { expected.len() });
            for (error, (index, why)) in errors.zip(expected) {
                assert_eq!(error.batch_index, index);
                assert!(error.batch_index_error_message.as_ref().unwrap().contains(why));
            }
        }
    }
}

#[test]
fn a_response_names_only_as_many_records_as_it_has_memory_for() {
    let broker = Broker::start_with(&["log.cleanup.policy=compact"]);
    let request = produce(-1, "own", vec![(0, batch_of([(false, 1000); 1200])); 100]);
    let answers = broker.client().produce(9, &request);
    assert!(answers.iter().all(|it| it.error_message.as_ref().unwrap().contains("1200 invalid")));
    let named = Vec::from_iter(answers.iter().map(|answer| answer.record_errors.len()));
    assert_eq!((named[0], named[99]), (1000, 3));
    assert!(named.iter().sum::<usize>() < 20_000, "{named:?}");
}

#[test]
fn a_timeout_on_either_shard_leaves_the_batch_in_the_log() {
    let (_broker, mut client) = Broker::start_with_client();
    let write =
        |acks| produce(acks, "slow", [(0, batch(b"a")), (1, batch(b"b"))]).with_timeout_ms(0);
    assert!(client.produce(9, &write(-1)).iter().map(|one| one.error_code).eq([7, 7]));
    assert!(client.produce(9, &write(1)).iter().map(|one| one.base_offset).eq([1, 1]));
}

#[test]
fn a_write_to_the_wrong_broker_is_told_the_leader() {
    let broker = Broker::start();
    let response = broker.client().call(10, &produce(1, "away", [(0, batch(b"a"))]));
    let hint = &response.responses[0].partition_responses[0].current_leader;
    assert_eq!((hint.leader_id.0, hint.leader_epoch), (2, EPOCH));
    let endpoint = &response.node_endpoints[0];
    assert_eq!((endpoint.node_id.0, endpoint.host.as_str(), endpoint.port), (2, "host2", 9092));
}

#[test]
fn acks_0_is_never_answered_and_survives_a_disconnect() {
    let broker = Broker::start();
    let mut writer = broker.client();
    for _ in 0..1500 {
        writer.send(9, &produce(0, "own", [(0, batch(b"a")), (1, batch(b"b"))]));
    }
    writer.socket.shutdown(Shutdown::Write).unwrap();
    assert!(writer.is_closed());
    let mut client = broker.client();
    for index in [0, 1] {
        assert_eq!(client.write("own", index, batch(b"last")), 1500);
        assert_eq!(values(&client.call(12, &fetch("own", [(index, 0)])))[0].len(), 1501);
    }
}

#[test]
fn a_failed_write_with_acks_0_closes_the_connection() {
    let broker = Broker::start();
    for (topic, index) in [("missing", 0), ("away", 0), ("away", 1)] {
        let mut client = broker.client();
        client.send(9, &produce(0, topic, [(index, batch(b"a"))]));
        assert!(client.is_closed());
    }
}

#[test]
fn metadata_tells_a_tool_that_asks_where_writes_took_their_time_and_where_logs_end() {
    let (_broker, mut client) = Broker::start_with_client();
    for _ in 0..3 {
        client.produce(9, &produce(-1, "own", [(0, batch(b"a")), (1, batch(b"b"))]));
    }
    let request = MetadataRequest::default().with_topics(None);
    assert!(client.call(12, &request).unknown_tagged_fields.is_empty());
    let asked = [SNAPSHOT_TAG, POSITIONS_TAG].map(|tag| (tag, Bytes::new()));
    let fields =
        client.call(12, &request.with_unknown_tagged_fields(asked.into())).unknown_tagged_fields;

    let summary =
        postcard::from_bytes::<Snapshot>(&fields[&SNAPSHOT_TAG]).unwrap().summary().unwrap();
    assert_eq!((summary.writes, summary.stages.len()), (3, 8));
    assert!(summary.typical.steps[Stage::Append as usize].us > 0.0);
    let positions: Vec<(PartitionId, Position)> =
        postcard::from_bytes(&fields[&POSITIONS_TAG]).unwrap();
    assert_eq!(positions.iter().filter(|(_, at)| at.high_watermark.0 == 3).count(), 2);
}
