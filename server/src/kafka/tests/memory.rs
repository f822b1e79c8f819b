//! Clients while others keep a broker's memory spent.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use super::broker::Broker;
use super::client::{Client, batch};
use super::fetch::{fetch, values};
use crate::admission::memory::{Charge, Claim, Pool};
use crate::kafka::wire::topic_name;

/// Fills a pool twice over.
fn spend(pool: &Pool, claim: Claim) -> Vec<Charge> {
    (0..4).map(|_| pool.claim(claim, pool.limit_bytes())).collect()
}

/// Its answer has over 200 bytes for each name.
fn metadata_of_unknown(count: usize) -> MetadataRequest {
    let name = |number| Some(topic_name(&format!("{number:0200}")));
    let topics = (0..count).map(|number| MetadataRequestTopic::default().with_name(name(number)));
    let request = MetadataRequest::default().with_allow_auto_topic_creation(false);
    request.with_topics(Some(topics.collect()))
}

#[test]
fn a_large_batch_and_a_large_listing_get_past_a_crowd_that_did_not_wait() {
    let broker = Broker::start();
    let (mut client, large) = (broker.client(), "x".repeat(900_000));
    for value in [&large, &large] {
        client.write("own", 0, batch(value.as_bytes()));
    }
    let _crowd = spend(&broker.shared.responses, Claim::Taken);
    assert!(values(&client.call(12, &fetch("own", [(1, 0), (0, 0)]))) == [vec![], vec![large]]);
    assert_eq!(client.call(12, &metadata_of_unknown(1000)).topics.len(), 1000);
}

#[test]
fn a_fetch_gets_only_its_ration_while_those_that_waited_hold_their_half() {
    let broker = Broker::start();
    let (mut client, large) = (broker.client(), "x".repeat(900_000));
    for value in ["small", &large] {
        client.write("own", 0, batch(value.as_bytes()));
    }
    let crowd = spend(&broker.shared.responses, Claim::Admitted);
    let mut read = |offset| values(&client.call(12, &fetch("own", [(0, offset)]))).concat();
    assert_eq!((read(0), read(1)), (vec!["small".to_owned()], vec![]));
    drop(crowd);
    assert!(read(1) == [large]);
}

#[test]
fn a_client_that_is_known_to_read_does_not_queue_behind_newcomers() {
    let broker = Broker::start();
    let (mut reader, large) = (broker.client(), "x".repeat(900_000));
    let read =
        |client: &mut Client| values(&client.call(12, &fetch("own", [(0, 0)]))).concat().len();
    reader.write("own", 0, batch(large.as_bytes()));
    assert_eq!(read(&mut reader), 1);
    let _newcomers = spend(&broker.shared.responses, Claim::Promised);
    assert_eq!((read(&mut broker.client()), read(&mut reader)), (0, 1));
}
