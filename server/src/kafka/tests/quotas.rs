//! Quotas through the API. The rates are so low that a throttle outlasts any test.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;

use super::broker::Broker;
use super::client::{Client, batch, produce, versions};
use super::fetch::{fetch, values};
use crate::admission::quotas::{ENTITIES_MAX, Entity, Flow, NAME_MAX_BYTES, Who};
use crate::kafka::wire::{text, topic_name};
use crate::metadata::{Format, MetadataRecord};

const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const TIME: &str = "request_percentage";
const MUTATIONS: &str = "controller_mutation_rate";
const HOUR_MS: i32 = 3_600_000;

/// `entity` is like `user=ann client-id`, where a type alone means its default. No value removes.
fn entry(entity: &str, rates: &[(&str, Option<f64>)]) -> EntryData {
    let parts = entity.split_whitespace().map(|part| {
        let (kind, name) = part.split_once('=').map_or((part, None), |(a, b)| (a, Some(text(b))));
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name)
    });
    let ops = rates.iter().map(|&(key, value)| {
        let op = OpData::default().with_key(text(key)).with_remove(value.is_none());
        op.with_value(value.unwrap_or_default())
    });
    EntryData::default().with_entity(parts.collect()).with_ops(ops.collect())
}

fn alter(client: &mut Client, entries: Vec<EntryData>) -> Vec<i16> {
    let response = client.call(1, &AlterClientQuotasRequest::default().with_entries(entries));
    response.entries.iter().map(|entry| entry.error_code).collect()
}

/// Each component is a type, a way to match, and a name.
fn describe(
    client: &mut Client,
    filter: &[(&str, i8, Option<&str>)],
    strict: bool,
) -> Result<Vec<String>, i16> {
    let components = filter.iter().map(|&(kind, how, name)| {
        let component = ComponentData::default().with_entity_type(text(kind));
        component.with_match_type(how).with_match(name.map(text))
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let response = client.call(0, &request.with_strict(strict));
    let lines = response.entries.ok_or(response.error_code)?.into_iter().map(|entry| {
        let names = entry.entity.iter().map(|part| part.entity_name.as_deref().unwrap_or("*"));
        let rates = entry.values.iter().map(|one| format!(" {}{}", &one.key[..1], one.value));
        Vec::from_iter(names).join("/") + &String::from_iter(rates)
    });
    Ok(lines.collect())
}

#[test]
fn quotas_are_set_found_and_removed() {
    let broker = Broker::start();
    let client = &mut broker.client();
    let entities = ["user=ann", "client-id=app user=ann", "user", "client-id"];
    let set = entities.map(|entity| entry(entity, &[(PRODUCE, Some(1e6)), (FETCH, Some(5.0))]));
    let trial = AlterClientQuotasRequest::default().with_entries(set.to_vec());
    assert_eq!(client.call(0, &trial.with_validate_only(true)).entries[0].error_code, 0);
    assert_eq!(describe(client, &[], false), Ok(vec![]));
    assert_eq!(alter(client, set.to_vec()), [0; 4]);
    assert_eq!(alter(client, entities.map(|one| entry(one, &[(PRODUCE, None)])).to_vec()), [0; 4]);

    let ann = [("user", 0, Some("ann"))];
    assert_eq!(describe(client, &ann, false).unwrap(), ["ann/app c5", "ann c5"]);
    assert_eq!(describe(client, &ann, true).unwrap(), ["ann c5"]);
    assert_eq!(describe(client, &[("user", 2, None)], true).unwrap(), ["ann c5", "* c5"]);
    assert_eq!(describe(client, &[("client-id", 1, None)], false).unwrap(), ["* c5"]);
    assert_eq!(describe(client, &[("ip", 2, None)], false), Ok(vec![]));
    assert_eq!(describe(client, &[("cat", 2, None)], false), Err(Code::UnsupportedVersion.code()));
    for filter in
        [&[("user", 0, None)][..], &[ann[0], ann[0]], &[("", 2, None)], &[ann[0], ("ip", 2, None)]]
    {
        assert_eq!(describe(client, filter, false), Err(Code::InvalidRequest.code()));
    }
    assert_eq!(alter(client, entities.map(|one| entry(one, &[(FETCH, None)])).to_vec()), [0; 4]);
    assert_eq!(describe(client, &[], false), Ok(vec![]));
}

#[test]
fn a_quota_that_makes_no_sense_or_is_one_too_many_changes_nothing() {
    let broker = start_in_format_2();
    let (client, good) = (&mut broker.client(), (PRODUCE, Some(1.0)));
    let long = format!("user={}", "x".repeat(NAME_MAX_BYTES + 1));
    let entities =
        ["", "ip=127.0.0.1", "user=a user=b", "user=", &long, "user=twice", "user=twice"];
    let mut bad = entities.map(|entity| entry(entity, &[good])).to_vec();
    let rates = [0.0, -1.0, 1.5, 1e30, f64::NAN, f64::INFINITY].map(|rate| (FETCH, Some(rate)));
    let ops = rates.into_iter().chain([good, ("cpu_rate", Some(50.0))]);
    let ops = ops.chain([0.0, -1.0, f64::NAN, f64::INFINITY].map(|rate| (TIME, Some(rate))));
    bad.extend(ops.enumerate().map(|(nth, op)| entry(&format!("user={nth}"), &[good, op])));
    assert_eq!(alter(client, bad.clone()), vec![Code::InvalidRequest.code(); bad.len()]);
    assert_eq!(describe(client, &[], false), Ok(vec![]));

    let many = (0..=ENTITIES_MAX).map(|nth| entry(&format!("user={nth:05}"), &[good]));
    let codes = alter(client, many.collect());
    assert_eq!(codes[ENTITIES_MAX - 1..], [0, Code::PolicyViolation.code()]);
    assert_eq!(alter(client, vec![entry("user=00000", &[(FETCH, Some(2.0))])]), [0]);
}

fn list_ends(topic: &str) -> ListOffsetsRequest {
    let end =
        |index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(topic_name(topic));
    ListOffsetsRequest::default()
        .with_topics(vec![topic.with_partitions((0..4).map(end).collect())])
}

/// Gives every client one byte a second, and waits until both shards know.
fn limit(broker: &Broker, key: &str) {
    assert_eq!(alter(&mut broker.client(), vec![entry("user", &[(key, Some(1.0))])]), [0]);
    until_both_shards_know(broker);
}

fn until_both_shards_know(broker: &Broker) {
    broker.lead("later", &[1]);
    let (mut client, request) = (broker.client(), list_ends("later"));
    while client.call(1, &request).topics[0].partitions.iter().any(|one| one.error_code != 0) {}
}

fn lift(broker: &Broker, key: &str) {
    assert_eq!(alter(&mut broker.client(), vec![entry("user", &[(key, None)])]), [0]);
}

fn large_write(acks: i16) -> ProduceRequest {
    produce(acks, "own", [(0, batch(&[b'x'; 4000]))])
}

fn end_of_own(broker: &Broker) -> i64 {
    broker.client().call(1, &list_ends("own")).topics[0].partitions[0].offset
}

#[test]
fn a_producer_is_told_its_debt_in_every_version() {
    for version in versions::<ProduceRequest>() {
        let broker = Broker::start();
        limit(&broker, PRODUCE);
        let response = broker.client().call(version, &large_write(-1));
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
        assert!(response.throttle_time_ms > HOUR_MS, "v{version}");
    }
}

#[test]
fn an_overdrawn_producer_waits_on_every_connection_and_what_it_abandons_is_dropped() {
    let broker = Broker::start();
    limit(&broker, PRODUCE);
    let mut first = broker.client();
    assert!(first.call(9, &large_write(-1)).throttle_time_ms > HOUR_MS);
    first.send(9, &large_write(0));
    let mut waiting = broker.client();
    waiting.send(9, &large_write(-1));

    let abandoned = [0, 1, -1].repeat(10).into_iter().map(|acks| {
        let mut client = broker.client();
        client.send(9, &large_write(acks));
        client.socket.shutdown(Shutdown::Write).unwrap();
        client
    });
    assert!(Vec::from_iter(abandoned).iter_mut().all(Client::is_closed));
    let response = broker.client().call(12, &fetch("own", [(0, 0)]));
    assert_eq!((values(&response)[0].len(), response.throttle_time_ms), (1, 0));
    assert_eq!(end_of_own(&broker), 1);

    lift(&broker, PRODUCE);
    let written = &waiting.receive::<ProduceRequest>(9).responses[0].partition_responses[0];
    assert_eq!((written.error_code, written.base_offset), (0, 1));
    assert_eq!(end_of_own(&broker), 2, "the first connection is still muted");
}

#[test]
fn fetches_that_wait_together_do_not_each_get_the_quota() {
    let broker = Broker::start();
    limit(&broker, FETCH);
    let long_poll = fetch("own", [(0, 0)]).with_min_bytes(1).with_max_wait_ms(HOUR_MS);
    let mut consumers = [(); 20].map(|()| broker.client());
    consumers.iter_mut().for_each(|consumer| consumer.send(12, &long_poll));
    broker.client().write("own", 0, batch(&[b'x'; 8000]));
    let responses = consumers.map(|mut consumer| consumer.receive::<FetchRequest>(12));
    assert!(responses.iter().all(|response| response.throttle_time_ms > HOUR_MS));
    let served = responses.iter().filter(|response| !response.responses.is_empty()).count();
    assert!((1..=2).contains(&served), "{served} were served, by two shards");
}

#[test]
fn a_consumer_gets_a_seconds_worth_or_one_batch_and_then_nothing_on_any_connection() {
    for version in [4, 12, 18] {
        let broker = Broker::start();
        for _ in 0..2 {
            broker.client().write("own", 0, batch(&[b'x'; 8000]));
        }
        limit(&broker, FETCH);
        let first = broker.client().call(version, &fetch("own", [(0, 0)]));
        assert!(values(&first)[0].len() == 1 && first.throttle_time_ms > 2 * HOUR_MS);
        for version in versions::<FetchRequest>() {
            let next = broker.client().call(version, &fetch("own", [(0, 1)]));
            assert!(next.responses.is_empty() && next.throttle_time_ms > HOUR_MS, "v{version}");
        }
    }
}

fn start_in_format_2() -> Broker {
    let broker = Broker::start();
    broker.edit(|image| image.format = Format::V2);
    broker
}

#[test]
fn quotas_on_work_are_kept_beside_the_byte_rates_once_the_cluster_has_format_2() {
    let (broker, mut client) = Broker::start_with_client();
    let all = [(PRODUCE, Some(1e6)), (TIME, Some(12.5)), (MUTATIONS, Some(0.1))];
    assert_eq!(alter(&mut client, vec![entry("user=ann", &all)]), [Code::InvalidRequest.code()]);
    assert_eq!(alter(&mut client, vec![entry("user=ann", &[all[0], (TIME, None)])]), [0]);
    assert_eq!(describe(&mut client, &[], false).unwrap(), ["ann p1000000"]);

    broker.edit(|image| image.format = Format::V2);
    let entries = vec![entry("user=ann", &all), entry("user=al", &all[1..2])];
    assert_eq!(alter(&mut client, entries), [0, 0]);
    assert_eq!(describe(&mut client, &[], false).unwrap(), ["al r12.5", "ann p1000000 r12.5 c0.1"]);
    assert_eq!(alter(&mut client, vec![entry("user=ann", &[(PRODUCE, None), (TIME, None)])]), [0]);
    assert_eq!(describe(&mut client, &[], false).unwrap(), ["al r12.5", "ann c0.1"]);
}

/// Makes any work at all too much, and waits until both shards know.
pub(super) fn limit_request_time(broker: &Broker) {
    let entity = Entity { user: Who::Default, client: Who::Unspecified };
    let record = MetadataRecord::WorkQuota(entity, [Flow::RequestTime.rate(1e-12), None]);
    broker.edit(|image| image.apply_record(&record));
    let is_throttled =
        || broker.client().call(1, &ApiVersionsRequest::default()).throttle_time_ms > 0;
    while !(is_throttled() && is_throttled()) {}
}

#[test]
fn a_client_over_its_request_time_is_served_and_waits_for_a_second_or_for_its_bytes() {
    let broker = start_in_format_2();
    limit(&broker, PRODUCE);
    limit_request_time(&broker);
    assert!(broker.client().call(9, &large_write(-1)).throttle_time_ms > HOUR_MS);
    let (mut client, began_at) = (broker.client(), Instant::now());
    let fetched = client.call(12, &fetch("own", [(0, 0)]));
    assert_eq!((values(&fetched)[0].len(), fetched.throttle_time_ms), (1, 1000));
    client.call(0, &ApiVersionsRequest::default());
    assert!(began_at.elapsed() >= Duration::from_secs(1), "the connection was not muted");
}

/// The burst is a tiny part of a partition, so the first topic that is charged leaves a debt of weeks.
fn limit_mutations() -> Broker {
    let broker = start_in_format_2();
    assert_eq!(alter(&mut broker.client(), vec![entry("user", &[(MUTATIONS, Some(1e-6))])]), [0]);
    until_both_shards_know(&broker);
    broker
}

/// The error codes, and whether the client was told to wait for long.
fn create(broker: &Broker, version: i16, names: &[&str], validate_only: bool) -> (Vec<i16>, bool) {
    let topics = names.iter().map(|name| {
        let topic = create_topics_request::CreatableTopic::default().with_name(topic_name(name));
        topic.with_num_partitions(4)
    });
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    let response = broker.client().call(version, &request.with_validate_only(validate_only));
    (
        response.topics.iter().map(|one| one.error_code).collect(),
        response.throttle_time_ms > HOUR_MS,
    )
}

#[test]
fn a_client_over_its_mutations_is_refused_or_if_it_is_too_old_for_that_only_told_to_wait() {
    const THROTTLED: i16 = Code::ThrottlingQuotaExceeded.code();
    let broker = limit_mutations();
    assert_eq!(create(&broker, 7, &["trial"], true), (vec![0], false));
    assert_eq!(create(&broker, 7, &["in/valid"], false), (vec![17], false));
    assert_eq!(create(&broker, 7, &["a", "b"], false), (vec![0, THROTTLED], true));
    assert_eq!(create(&broker, 5, &["c"], false), (vec![0], true));

    for (version, code) in [(5, THROTTLED), (4, 0)] {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("own")]);
        let response = broker.client().call(version, &request);
        let is_held = response.throttle_time_ms > HOUR_MS;
        assert_eq!((response.responses[0].error_code, is_held), (code, true), "{response:?}");
    }
    for (version, code) in [(3, THROTTLED), (2, 0)] {
        let topic = create_partitions_request::CreatePartitionsTopic::default();
        let topic = topic.with_name(topic_name("own")).with_count(5).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        let response = broker.client().call(version, &request);
        let is_held = response.throttle_time_ms > HOUR_MS;
        assert_eq!((response.results[0].error_code, is_held), (code, true), "{response:?}");
    }
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name("d")));
    let response =
        broker.client().call(9, &MetadataRequest::default().with_topics(Some(vec![topic])));
    assert_eq!(response.topics[0].error_code, Code::LeaderNotAvailable.code());
    assert!(["b", "d"].iter().all(|&name| !broker.image().topic_ids.contains_key(name)));
}
