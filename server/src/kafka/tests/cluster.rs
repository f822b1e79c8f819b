use std::io::Write;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::broker::{Broker, EPOCH, topic_id};
use super::client::versions;
use crate::kafka::apis::APIS;
use crate::kafka::wire::{text, topic_name};

fn metadata(names: &[&str]) -> MetadataRequest {
    let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(named).collect()))
}

fn codes(response: &MetadataResponse) -> Vec<i16> {
    response.topics.iter().map(|topic| topic.error_code).collect()
}

#[test]
fn every_client_learns_the_versions_even_one_from_the_future() {
    let (_broker, mut client) = Broker::start_with_client();
    client.send_frame(b"\0\x12\0\x63\0\0\0\x12anything");
    let refusal = client.receive::<ApiVersionsRequest>(0);
    assert_eq!((refusal.error_code, refusal.api_keys.len()), (35, APIS.len()));
    for version in versions::<ApiVersionsRequest>() {
        let response = client.call(version, &ApiVersionsRequest::default());
        assert_eq!((response.error_code, &response.api_keys), (0, &refusal.api_keys));
        assert_eq!((response.api_keys[0].api_key, response.api_keys[0].min_version), (0, 0));
    }
    let features = client.call(4, &ApiVersionsRequest::default()).finalized_features;
    let levels = features.iter().map(|feature| (&*feature.name, feature.max_version_level));
    assert!(levels.eq([
        ("group.version", 1),
        ("metadata.version", 25),
        ("transaction.version", 2)
    ]));
}

#[test]
fn a_bad_request_costs_only_its_connection() {
    let broker = Broker::start();
    let mut bystander = broker.client();
    for bytes in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x0a\x27\x0f\0\0\0\0\0\x01\xff\xff",
        b"\0\0\0\x0a\0\0\0\x02\0\0\0\x01\xff\xff",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff",
        b"\0\0\0\x11\0\x03\0\x01\0\0\0\x01\xff\xff\0\0\0\x01\0\x02\xff",
    ] {
        let mut client = broker.client();
        client.socket.write_all(bytes).unwrap();
        assert!(client.is_closed(), "{bytes:?}");
        assert_eq!(bystander.call(0, &ApiVersionsRequest::default()).error_code, 0);
    }
}

#[test]
fn a_client_that_comes_early_is_answered_only_once_the_broker_is_active() {
    let broker = Broker::start_unregistered();
    let mut client = broker.client();
    client.send(12, &metadata(&["own"]).with_allow_auto_topic_creation(false));
    broker.register();
    assert_eq!(codes(&client.receive::<MetadataRequest>(12)), [0]);
}

#[test]
fn every_version_of_metadata_hides_the_fenced_broker() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<MetadataRequest>() {
        let response = client.call(version, &metadata(&["away", "offline", "away"]));
        let brokers = response.brokers.iter().map(|one| (one.node_id.0, one.host.as_str()));
        assert!(brokers.eq([(1, "host1"), (2, "host2")]));
        assert_eq!(codes(&response), [0, 0]);
        let [away, offline] = [0, 1].map(|topic| &response.topics[topic].partitions[0]);
        assert_eq!((away.error_code, away.leader_id.0), (0, 2));
        assert_eq!((offline.error_code, offline.leader_id.0), (5, -1));
        assert_eq!(away.leader_epoch, if version >= 7 { EPOCH } else { -1 });
        assert!(version < 5 || offline.offline_replicas == [3]);
        assert!(version < 10 || response.topics[0].topic_id == topic_id("away").0);
    }
}

#[test]
fn an_empty_list_means_every_topic_only_in_v0() {
    let (_broker, mut client) = Broker::start_with_client();
    assert_eq!(client.call(0, &metadata(&[])).topics.len(), 4);
    assert_eq!(client.call(1, &metadata(&[])).topics.len(), 0);
    assert_eq!(client.call(1, &metadata(&[]).with_topics(None)).topics.len(), 4);
}

#[test]
fn a_topic_can_be_asked_for_by_id() {
    let broker = Broker::start();
    let by_id =
        |name| MetadataRequestTopic::default().with_name(None).with_topic_id(topic_id(name).0);
    let request = MetadataRequest::default().with_topics(Some(vec![by_id("own"), by_id("gone")]));
    let response = broker.client().call(12, &request);
    assert_eq!(codes(&response), [0, 100]);
    assert_eq!(response.topics[0].name, Some(topic_name("own")));
}

#[test]
fn a_missing_topic_is_created_only_if_the_client_allows_it() {
    let (_broker, mut client) = Broker::start_with_client();
    let request = metadata(&["new", "bad/name", "__consumer_offsets"]);
    let forbidding = request.clone().with_allow_auto_topic_creation(false);
    assert_eq!(codes(&client.call(12, &forbidding)), [3, 17, 3]);
    assert_eq!(codes(&client.call(12, &request)), [0, 17, 3]);
}

#[test]
fn every_version_creates_topics_and_reports_each_in_place() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<CreateTopicsRequest>() {
        let named = |name: &str| CreatableTopic::default().with_name(topic_name(name));
        let null = CreatableTopicConfig::default().with_name(text("retention.ms")).with_value(None);
        let name = format!("new{version}");
        let topics = vec![named("null").with_configs(vec![null]), named(&name), named("a/b")];
        let response = client.call(version, &CreateTopicsRequest::default().with_topics(topics));
        assert!(response.topics.iter().map(|topic| topic.error_code).eq([40, 0, 17]));
        assert!(version < 7 || response.topics[1].topic_id == topic_id(&name).0);
    }
}

#[test]
fn every_version_deletes_topics_and_reports_each_in_place() {
    let (_broker, mut client) = Broker::start_with_client();
    let mut delete = |version, request| -> Vec<_> {
        let results = client.call::<DeleteTopicsRequest>(version, &request).responses.into_iter();
        results.map(|one| (one.error_code, one.name.map(|name| name.to_string()))).collect()
    };
    let names = vec![topic_name("gone"), topic_name("own")];
    for version in 1..=5 {
        let results =
            delete(version, DeleteTopicsRequest::default().with_topic_names(names.clone()));
        assert_eq!(results, [(3, Some("gone".into())), (0, Some("own".into()))]);
    }
    let neither = DeleteTopicState::default();
    let topics = vec![neither.clone(), neither.with_topic_id(topic_id("own").0)];
    let results = delete(6, DeleteTopicsRequest::default().with_topics(topics));
    assert_eq!(results, [(42, None), (0, Some("own".into()))]);
}

#[test]
fn every_version_gives_a_producer_id_but_only_a_coordinator_gives_one_for_transactions() {
    let (_broker, mut client) = Broker::start_with_client();
    for (version, id) in versions::<InitProducerIdRequest>().zip(0..) {
        let request = |id| InitProducerIdRequest::default().with_transactional_id(id);
        let given = client.call(version, &request(None));
        assert_eq!((given.error_code, given.producer_id.0, given.producer_epoch), (0, id, 0));
        let refused = client.call(version, &request(Some(text("t").into())));
        assert_eq!((refused.error_code, refused.producer_id.0), (16, -1));
    }
}

#[test]
fn every_version_finds_a_coordinator_and_creates_its_topic() {
    let (_broker, mut client) = Broker::start_with_client();
    for version in versions::<FindCoordinatorRequest>() {
        let key_types = if version == 0 { 1 } else { 3 };
        for (key_type, expected) in (0..key_types).zip([(0, 2), (0, 2), (42, -1)]) {
            let request = FindCoordinatorRequest::default().with_key_type(key_type);
            let found = if version < 4 {
                let found = client.call(version, &request);
                (found.error_code, found.node_id.0)
            } else {
                let response =
                    client.call(version, &request.with_coordinator_keys(vec![text("g")]));
                assert_eq!(response.coordinators[0].key.as_str(), "g");
                (response.coordinators[0].error_code, response.coordinators[0].node_id.0)
            };
            assert_eq!(found, expected);
        }
    }
}
