//! Clients while others hold a broker's memory.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::broker::Broker;
use super::client::{Client, batch};
use super::fetch::{fetch, values};
use crate::admission::memory::{Pool, Reservation, ShardMemory};
use crate::kafka::wire::topic_name;

/// Takes both halves of a pool, and the place outside it.
fn take_all(pool: &Pool) -> [Reservation; 3] {
    let half = pool.half_bytes();
    [half, half, usize::MAX].map(|bytes| pool.try_reserve(bytes).unwrap())
}

/// Its answer has over 200 bytes for each name.
fn metadata_of_unknown(count: usize) -> MetadataRequest {
    let name = |number| Some(topic_name(&format!("{number:0200}")));
    let topics = (0..count).map(|number| MetadataRequestTopic::default().with_name(name(number)));
    let request = MetadataRequest::default().with_allow_auto_topic_creation(false);
    request.with_topics(Some(topics.collect()))
}

fn read(client: &mut Client, offset: i64) -> Vec<String> {
    values(&client.call(12, &fetch("own", [(0, offset)]))).concat()
}

#[test]
fn a_fetch_gets_only_what_fits_its_allowance_while_no_memory_is_free() {
    let broker = Broker::start();
    let (mut client, large) = (broker.client(), "x".repeat(900_000));
    for value in ["small", &large] {
        client.write("own", 0, batch(value.as_bytes()));
    }
    let others = broker.take_memory(|memory| take_all(&memory.responses));
    assert_eq!((read(&mut client, 0), read(&mut client, 1)), (vec!["small".to_owned()], vec![]));
    drop(others);
    assert!(read(&mut client, 1) == [large]);
}

#[test]
fn a_known_reader_and_a_listing_get_past_clients_that_hold_all_spare_memory() {
    let broker = Broker::start();
    let mut reader = broker.client();
    reader.write("own", 0, batch(&[b'x'; 900_000]));
    assert_eq!(read(&mut reader, 0).len(), 1);
    let _slow = broker.take_memory(|ShardMemory { responses: pool, .. }| {
        [pool.spare_bytes(), usize::MAX].map(|bytes| pool.try_reserve(bytes).unwrap())
    });
    assert_eq!((read(&mut broker.client(), 0).len(), read(&mut reader, 0).len()), (0, 1));
    assert_eq!(broker.client().call(12, &metadata_of_unknown(1000)).topics.len(), 1000);
}

#[test]
fn a_request_and_a_batch_that_are_larger_than_the_pools_get_through() {
    // Each pool has about 300 KB.
    let broker = Broker::start_with(&["num.shards=1", "memory.bytes=72000000"]);
    let (mut client, large) = (broker.client(), "x".repeat(1_000_000));
    client.write("own", 0, batch(large.as_bytes()));
    assert!(read(&mut client, 0) == [large]);
    assert_eq!(client.call(12, &metadata_of_unknown(10_000)).topics.len(), 10_000);
}

#[test]
fn a_batch_larger_than_the_pool_is_not_starved_by_a_partition_with_small_ones() {
    let broker = Broker::start_with(&["num.shards=1", "memory.bytes=72000000"]);
    let (mut client, large) = (broker.client(), "x".repeat(1_000_000));
    client.write("own", 0, batch(large.as_bytes()));
    (1..4).for_each(|partition| _ = client.write("own", partition, batch(b"small")));
    // Another shard may be first to take the memory, but cannot be once its partitions are read.
    let mut offsets = [0; 4];
    for _ in 0..2 {
        let read = values(&client.call(12, &fetch("own", (0..).zip(offsets))));
        offsets.iter_mut().zip(read).for_each(|(offset, read)| *offset += read.len() as i64);
    }
    assert_eq!(offsets[0], 1);
}

#[test]
fn a_long_poll_with_no_memory_to_wait_in_is_answered_at_once() {
    let broker = Broker::start();
    let _others = broker.take_memory(|memory| take_all(&memory.long_polls));
    let request = fetch("own", [(0, 0); 100]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let mut client = broker.client();
    assert!(values(&client.call(12, &request)).concat().is_empty());
    client.write("own", 0, batch(b"later"));
    assert_eq!(values(&client.call(12, &request))[0], ["later"]);
}
