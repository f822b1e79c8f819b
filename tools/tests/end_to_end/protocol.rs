//! What shows only on the wire: repeats, long polls and requests that make no sense.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, InitProducerIdRequest};
use stave_protocol::batch::Sequence;

use crate::harness::client::Client;
use crate::harness::wire::{Socket, batch, frame};
use crate::harness::{Cluster, WAIT_TIMEOUT, eventually};

/// A new topic of one partition, and its leader's address.
fn topic_and_leader(cluster: &Cluster, client: &Client) -> (String, String) {
    let topic = client.topic(1, &[]);
    let leader = client.await_full_isr(&topic)[0].leader;
    (topic, cluster.address(leader as usize))
}

#[test]
fn a_repeated_batch_is_stored_once_and_a_gap_is_refused() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let (topic, leader) = topic_and_leader(&cluster, &client);
    let mut socket = Socket::connect(&leader);
    let producer_id = eventually("a producer id is granted", || {
        let response =
            socket.call(&InitProducerIdRequest::default().with_transactional_id(None), 1);
        (response.error_code == 0).then_some(*response.producer_id)
    });
    let numbered =
        |value, first| batch(value, Some(Sequence { producer_id, producer_epoch: 0, first }));
    let (first, second) = (numbered("first", 0), numbered("second", 1));
    assert_eq!(socket.produce(&topic, &first), Ok(0));
    assert_eq!(socket.produce(&topic, &second), Ok(1));
    assert_eq!(Socket::connect(&leader).produce(&topic, &first), Ok(0));
    assert_eq!(
        socket.produce(&topic, &numbered("gap", 5)),
        Err(ResponseError::OutOfOrderSequenceNumber)
    );
    client.assert_holds(&topic, 0, &[b"first".to_vec(), b"second".to_vec()]);
}

#[test]
fn a_damaged_batch_is_refused_and_leaves_no_trace() {
    let cluster = Cluster::shared();
    let (topic, leader) = topic_and_leader(&cluster, &cluster.client());
    let mut socket = Socket::connect(&leader);
    let mut damaged = batch("value", None).to_vec();
    let in_value = damaged.len() - 2;
    damaged[in_value] ^= 1;
    assert_eq!(socket.produce(&topic, &damaged.into()), Err(ResponseError::CorruptMessage));
    assert_eq!(socket.produce(&topic, &batch("value", None)), Ok(0));
}

#[test]
fn a_fetch_waits_for_a_record_or_for_its_time() {
    let cluster = Cluster::shared();
    let (topic, leader) = topic_and_leader(&cluster, &cluster.client());
    let (mut producer, mut consumer) = (Socket::connect(&leader), Socket::connect(&leader));
    assert_eq!(producer.produce(&topic, &batch("old", None)), Ok(0));

    let (started, wait) = (Instant::now(), Duration::from_millis(200));
    consumer.send_fetch(&topic, 1, wait);
    assert_eq!(consumer.receive_fetch(), Ok(vec![]));
    assert!(started.elapsed() >= wait);

    // The socket gives up before this fetch does, so only the new record can end it in time.
    consumer.send_fetch(&topic, 1, 2 * WAIT_TIMEOUT);
    assert!(consumer.stays_silent_for(wait));
    assert_eq!(producer.produce(&topic, &batch("new", None)), Ok(1));
    assert_eq!(consumer.receive_fetch(), Ok(vec![b"new".to_vec()]));

    consumer.send_fetch(&topic, 100, 2 * WAIT_TIMEOUT);
    assert_eq!(consumer.receive_fetch(), Err(ResponseError::OffsetOutOfRange));
}

#[test]
fn a_malformed_request_costs_only_its_own_connection() {
    let cluster = Cluster::shared();
    let mut bystander = Socket::connect(&cluster.address(1));
    let cases = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a negative size", (-1i32).to_be_bytes().to_vec()),
        ("an oversized frame", i32::MAX.to_be_bytes().to_vec()),
        ("an empty frame", vec![0; 4]),
        ("an unknown API", frame(9999, 0, b"")),
        ("a huge array", frame(ApiKey::Metadata as i16, 1, &i32::MAX.to_be_bytes())),
        ("a body cut short", frame(ApiKey::Produce as i16, 3, b"\xff")),
    ];
    for (case, request) in cases {
        let mut socket = Socket::connect(&cluster.address(1));
        socket.send_bytes(&request);
        assert_eq!(socket.receive_bytes(), None, "{case}");
        assert_eq!(bystander.call(&ApiVersionsRequest::default(), 0).error_code, 0, "after {case}");
    }
}

#[test]
fn a_client_from_the_future_is_told_which_versions_to_use() {
    let cluster = Cluster::shared();
    let mut socket = Socket::connect(&cluster.address(1));
    socket.send_bytes(&frame(ApiKey::ApiVersions as i16, 99, b"\0\x01\x01\0"));
    let response = socket.receive::<ApiVersionsRequest>(0);
    assert_eq!(response.error_code, ResponseError::UnsupportedVersion.code());
    assert!(response.api_keys.iter().any(|api| api.api_key == ApiKey::ApiVersions as i16));
}
