//! Records go in and come out as a Kafka client expects.

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::{Message, Offset, Timestamp};

use crate::harness::client::{ProducerRecord, first_partition_at, numbered, values};
use crate::harness::wire::now_ms;
use crate::harness::{Cluster, WAIT_TIMEOUT};

#[test]
fn every_acks_level_stores_records_in_order() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    for acks in ["0", "1", "all"] {
        let (topic, sent) = (client.topic(1, &[]), numbered("record ", 500));
        // This proves that the leader is ready, which a write without an answer cannot.
        client.write(&topic, 0, &sent[..1], &[]);
        let settings =
            [("enable.idempotence", "false"), ("acks", acks), ("batch.num.messages", "50")];
        client.write(&topic, 0, &sent[1..], &settings);
        client.assert_holds(&topic, 0, &sent);
    }
}

#[test]
fn batches_in_every_codec_round_trip() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    // Uncompressed, a single record is over the limit, so the client must really be compressing.
    let topic = client.topic(4, &[("max.message.bytes", "20000")]);
    let sent = numbered(&"compressible ".repeat(2000), 40);
    for (partition, codec) in (0..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        client.write(
            &topic,
            partition,
            &sent,
            &[("compression.type", codec), ("batch.num.messages", "4")],
        );
        client.assert_holds(&topic, partition, &sent);
    }
}

#[test]
fn an_idempotent_producer_fills_many_partitions_in_order() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, sent) = (client.topic(6, &[]), numbered("record ", 300));
    let to_all = |value| {
        (0..6)
            .map(|index| ProducerRecord::to(&topic).partition(index))
            .map(move |record| record.payload(value))
    };
    let records = sent.iter().map(Vec::as_slice).flat_map(to_all);
    let outcomes =
        client.send(records, &[("enable.idempotence", "true"), ("batch.num.messages", "7")]);
    assert_eq!(outcomes.into_iter().map(Result::unwrap).sum::<i64>(), 6 * (0..300).sum::<i64>());
    (0..6).for_each(|partition| client.assert_holds(&topic, partition, &sent));
}

#[test]
fn keys_headers_nulls_and_timestamps_survive() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, stamp_ms) = (client.topic(1, &[]), now_ms() - 5000);
    let headers =
        [Header { key: "twice", value: Some(&b"1"[..]) }, Header { key: "twice", value: None }];
    let attached = headers.iter().cloned().fold(OwnedHeaders::new(), OwnedHeaders::insert);
    let records = [
        ProducerRecord::to(&topic).payload(b""),
        ProducerRecord::to(&topic).key("ключ".as_bytes()).headers(attached).timestamp(stamp_ms),
    ];
    assert_eq!(client.send(records, &[("enable.idempotence", "true")]), [Ok(0), Ok(1)]);
    let [empty, full] = &client.read(&topic, 0, 2)[..] else { panic!("not two records") };
    assert_eq!((empty.key(), empty.payload()), (None, Some(&b""[..])));
    assert_eq!((full.key(), full.payload()), (Some("ключ".as_bytes()), None));
    assert_eq!(full.headers().unwrap().iter().collect::<Vec<_>>(), headers);
    assert_eq!(full.timestamp(), Timestamp::CreateTime(stamp_ms));
}

#[test]
fn offsets_are_found_by_time_inside_a_compressed_batch() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, first_ms) = (client.topic(1, &[]), now_ms() - 60_000);
    let records = (0..10)
        .map(|step| ProducerRecord::to(&topic).payload(&[0; 100]).timestamp(first_ms + 10 * step));
    let settings =
        [("enable.idempotence", "true"), ("compression.type", "lz4"), ("linger.ms", "200")];
    assert_eq!(client.send(records, &settings), (0..10).map(Ok).collect::<Vec<_>>());
    let consumer = client.consumer(&[]);
    let offset_at = |time_ms| {
        let query = first_partition_at(&topic, Offset::Offset(time_ms));
        consumer.offsets_for_times(query, WAIT_TIMEOUT).unwrap().elements()[0].offset()
    };
    let found = [-1, 0, 35, 40, 90, 91].map(|after_ms| offset_at(first_ms + after_ms));
    assert_eq!(found[..5], [0, 0, 4, 4, 9].map(Offset::Offset));
    assert_eq!(found[5], Offset::End);
}

#[test]
fn a_batch_larger_than_the_fetch_limit_is_still_delivered() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, sent) = (client.topic(1, &[]), numbered(&"x".repeat(900_000), 3));
    client.write(&topic, 0, &sent, &[]);
    assert!(
        values(&client.read_with(&topic, 0, 3, &[("max.partition.fetch.bytes", "1024")])) == sent
    );
}

#[test]
fn a_record_over_the_topics_limit_is_refused() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let topic = client.topic(1, &[("max.message.bytes", "2000")]);
    let refusal = KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge);
    assert_eq!(client.send([ProducerRecord::to(&topic).payload(&[0; 5000])], &[]), [Err(refusal)]);
    assert_eq!(client.watermarks(&topic, 0), (0, 0));
}
