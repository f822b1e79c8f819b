//! Settings of brokers, groups and loggers that change while the broker runs.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::*;

use super::broker::Broker;
use super::client::{Client, versions};
use super::transactions::retry;
use crate::coordinator::groups::tests::requests::Consumer;
use crate::kafka::wire::text;
use crate::metadata::Format;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const GROUP: i8 = 32;
const INVALID_REQUEST: i16 = Code::InvalidRequest.code();
const INVALID_CONFIG: i16 = Code::InvalidConfig.code();

fn start(settings: &[&str]) -> (Broker, Client) {
    let broker = Broker::start_with(settings);
    broker.edit(|image| image.format = Format::V2);
    let mut client = broker.client();
    client.call(0, &ApiVersionsRequest::default());
    (broker, client)
}

impl Client {
    /// `changes` is like `a=1 b`, which sets `a` and deletes `b`.
    fn change(&mut self, kind: i8, name: &str, changes: &str) -> i16 {
        let edits = changes.split_whitespace().map(|one| match one.split_once('=') {
            Some((name, value)) => (name, 0, Some(value)),
            None => (one, 1, None),
        });
        self.edit(1, kind, name, &Vec::from_iter(edits))
    }

    fn described(&mut self, kind: i8, name: &str, key: &str) -> DescribeConfigsResourceResult {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(Some(vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        self.call(4, &request.with_include_documentation(true)).results.remove(0).configs.remove(0)
    }
}

#[test]
fn each_limit_on_connections_holds_for_the_next_client_until_it_is_deleted() {
    let (broker, mut admin) = start(&[]);
    for (owner, name, value) in [
        ("1", "max.connections", "1"),
        ("", "max.connections.per.ip", "1"),
        ("1", "max.connections.per.ip.overrides", "10.0.0.1:9,127.0.0.1:1"),
        ("", "listener.name.inside.max.connections", "1"),
    ] {
        assert_eq!(admin.change(BROKER, owner, &format!("{name}={value}")), 0);
        assert!(broker.client().is_closed(), "{name}");
        let source = if owner.is_empty() { 3 } else { 2 };
        assert_eq!(admin.setting(4, BROKER, "1", name), Ok((value.into(), source)));
        assert_eq!(admin.change(BROKER, owner, name), 0);
        assert_eq!(broker.client().call(0, &ApiVersionsRequest::default()).error_code, 0);
    }
}

#[test]
fn a_brokers_own_limit_replaces_the_clusters_and_the_one_from_its_file() {
    let (broker, mut admin) = start(&["max.connections.per.ip=1"]);
    assert_eq!(admin.change(BROKER, "1", "max.connections.per.ip=2"), 0);
    assert_eq!(admin.change(BROKER, "", "max.connections.per.ip=1"), 0);
    let mut second = broker.client();
    assert_eq!(second.call(0, &ApiVersionsRequest::default()).error_code, 0);
    assert!(broker.client().is_closed());
}

#[test]
fn a_limit_that_is_malformed_or_would_shut_everyone_out_is_refused() {
    let (broker, mut admin) = start(&[]);
    let allowed = "max.connections.per.ip=0 max.connections.per.ip.overrides=127.0.0.1:5";
    assert_eq!(admin.change(BROKER, "1", allowed), 0);
    let before = broker.image();
    for (owner, change) in [
        ("", "max.connections=0"),
        ("", "max.connections.per.ip=0"),
        ("1", "max.connections.per.ip.overrides"),
        ("1", "max.connections.per.ip.overrides=127.0.0.1"),
        ("1", "max.connections=-1"),
        ("1", "listener.name.typo.max.connections=5"),
        ("1", "listener.name.inside.max.connections.per.ip=5"),
    ] {
        assert_eq!(admin.change(BROKER, owner, change), INVALID_REQUEST, "{change}");
    }
    assert!(broker.image() == before);
}

#[test]
fn what_only_tunes_kafka_is_checked_and_stored_and_said_to_have_no_effect() {
    let (_broker, mut admin) = start(&["num.io.threads=8"]);
    assert!(admin.described(TOPIC, "own", "compression.lz4.level").documentation.is_some());
    assert_eq!(admin.setting(4, BROKER, "1", "num.io.threads"), Ok(("8".into(), 4)));
    for (name, has_effect) in [
        ("num.io.threads", false),
        ("listener.name.inside.num.network.threads", false),
        ("log.flush.interval.ms", false),
        ("compression.lz4.level", false),
        ("log.cleaner.backoff.ms", true),
    ] {
        assert_eq!(admin.change(BROKER, "1", &format!("{name}=many")), INVALID_REQUEST);
        assert_eq!(admin.change(BROKER, "1", &format!("{name}=16")), 0);
        let told = admin.described(BROKER, "1", name);
        assert_eq!((told.value.as_deref(), told.read_only), (Some("16"), false), "{name}");
        assert_eq!(told.documentation.is_none(), has_effect, "{name}");
    }
}

#[test]
fn a_group_has_its_own_settings_within_the_brokers_bounds() {
    const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
    let (broker, mut admin) = start(&["group.consumer.max.heartbeat.interval.ms=50000"]);
    broker.coordinate();
    assert_eq!(admin.change(GROUP, "g", &format!("{HEARTBEAT}=7000")), 0);
    for change in [
        "consumer.heartbeat.interval.ms=4999",
        "consumer.heartbeat.interval.ms=45000",
        "consumer.session.timeout.ms=60001",
        "consumer.session.timeout.ms=soon",
        "session.timeout.ms=50000",
        "share.auto.offset.reset=earliest",
    ] {
        assert_eq!(admin.change(GROUP, "g", change), INVALID_CONFIG, "{change}");
    }
    assert_eq!(admin.change(GROUP, "", &format!("{HEARTBEAT}=7000")), INVALID_REQUEST);
    for (value, code) in [(15_001, INVALID_REQUEST), (15_000, 0)] {
        let change = format!("group.consumer.assignment.interval.ms={value}");
        assert_eq!(admin.change(BROKER, "", &change), code);
    }
    for version in versions::<DescribeConfigsRequest>() {
        assert_eq!(admin.setting(version, GROUP, "g", HEARTBEAT), Ok(("7000".into(), 8)));
        assert_eq!(admin.setting(version, GROUP, "other", HEARTBEAT), Ok(("5000".into(), 5)));
    }
    let list = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
    assert_eq!(admin.call(1, &list).config_resources[0].resource_name, text("g"));

    let join = Consumer::new("first", "own").request("g");
    // A shard learns of a change a moment after it is answered.
    let is_behind = |it: &ConsumerGroupHeartbeatResponse| match it.heartbeat_interval_ms {
        5000 => Code::CoordinatorLoadInProgress.code(),
        _ => it.error_code,
    };
    assert_eq!(retry(|| admin.call(1, &join), is_behind).heartbeat_interval_ms, 7000);

    let emptied = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(text("g"));
    let replace = AlterConfigsRequest::default().with_resources(vec![emptied]);
    assert_eq!(admin.call(2, &replace).responses[0].error_code, 0);
    assert_eq!(admin.call(1, &list).config_resources, []);
}

#[test]
fn a_cluster_in_format_1_stores_nothing_that_an_older_node_would_not_apply() {
    let (broker, mut admin) = Broker::start_with_client();
    assert_eq!(admin.change(BROKER, "", "log.retention.ms=5"), 0);
    assert_eq!(admin.change(BROKER, "", "max.connections=5"), INVALID_REQUEST);
    assert_eq!(admin.change(GROUP, "g", "consumer.session.timeout.ms=50000"), INVALID_REQUEST);
    assert!(broker.image().broker_settings[&None].len() == 1);
    assert!(broker.image().group_settings.is_empty());
}

/// The loggers belong to the process, so no other test may use this one.
#[test]
fn a_loggers_level_changes_on_its_own_broker_and_only_with_the_rest_of_the_request() {
    let (_broker, mut admin) = start(&[]);
    let level = |admin: &mut Client| admin.setting(4, LOGGER, "1", "kafka.request.logger").unwrap();
    let first = level(&mut admin);
    for (broker, more, code) in [
        ("2", "", INVALID_REQUEST),
        ("", "", INVALID_REQUEST),
        ("1", "root", INVALID_REQUEST),
        ("1", "root=loud", INVALID_CONFIG),
        ("1", "no.such=INFO", INVALID_CONFIG),
    ] {
        let change = format!("kafka.request.logger=FATAL {more}");
        assert_eq!(
            (admin.change(LOGGER, broker, &change), level(&mut admin)),
            (code, first.clone())
        );
    }
    assert_eq!(admin.edit(1, LOGGER, "1", &[("root", 2, Some("INFO"))]), INVALID_REQUEST);
    assert_eq!(admin.change(LOGGER, "1", "kafka.request.logger=FATAL"), 0);
    assert_eq!(level(&mut admin), ("FATAL".into(), 6));
    assert_eq!(admin.change(LOGGER, "1", "kafka.request.logger"), 0);
    assert_eq!(level(&mut admin), first);
    assert_eq!(admin.setting(4, LOGGER, "2", "root"), Err(INVALID_REQUEST));
}
