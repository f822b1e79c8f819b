//! Settings that change while a broker runs, and how DescribeConfigs reports settings.

use super::*;
use crate::config::describe::{Described, Describer, Source, Type};
use crate::config::dynamic::{Edit, Edits, Values};
use crate::metadata::Image;

fn values(settings: &str) -> Values {
    let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn edits(name: &str, edit: Edit) -> Edits {
    Edits { replace: false, by_name: [(name.into(), edit)].into() }
}

fn named(all: Vec<Described>, name: &str) -> Described {
    all.into_iter().find(|setting| setting.name == name).unwrap()
}

#[test]
fn a_list_starts_from_its_default_and_has_each_item_once() {
    for (old, edit, new) in [
        ("", Edit::Append("compact, compact".into()), "delete,compact"),
        ("cleanup.policy=compact", Edit::Append("compact".into()), "compact"),
        ("cleanup.policy=compact,delete", Edit::Subtract("delete,other".into()), "compact"),
    ] {
        let edited = edits("cleanup.policy", edit).of_topic(&values(old)).unwrap();
        assert_eq!(edited["cleanup.policy"], new);
    }
}

#[test]
fn a_broker_setting_that_would_not_take_effect_is_refused_with_the_way_to_set_it() {
    for (name, value, message) in [
        ("num.shards", "2", "each broker's file, and restart"),
        ("log.retention.hours", "2", "set log.retention.ms"),
        ("retention.ms", "2", "set log.retention.ms"),
        ("log.retension.ms", "2", "did you mean log.retention.ms?"),
        ("queued.max.requests", "2", "not a setting that a running broker acts on"),
        ("listener.name.a.ssl.keystore.location", "/new", "reloads by itself"),
        ("max.connection", "2", "did you mean max.connections?"),
        ("ssl.key.password", "hunter2", "each broker's file, and restart"),
        ("password.encoder.secret", "hunter2", "not a setting that a running broker acts on"),
        ("unclean.leader.election.enable", "true", "cannot differ between brokers"),
        ("leader.replication.throttled.rate", "fast", "a whole number"),
    ] {
        let said = edits(name, Edit::Set(value.into())).of_broker(&values(""), false).unwrap_err();
        assert!(said.contains(message) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn each_layer_hides_the_ones_below_and_all_are_synonyms() {
    let (config, mut image) = (load("node.id=1 log.retention.hours=2"), Image::default());
    let retention = |image: &Image, topic| {
        named(Describer::new(&config, image).topic(&values(topic), None, 1), "retention.ms")
    };
    let shown = |one: Described| (one.source(), one.value.unwrap());
    assert_eq!(shown(retention(&image, "")), (Source::StaticBroker, "7200000".into()));
    image.broker_settings.insert(None, values("log.retention.ms=3"));
    image.broker_settings.insert(Some(BrokerId(2)), values("log.retention.ms=9"));
    assert_eq!(shown(retention(&image, "")), (Source::DynamicCluster, "3".into()));
    image.broker_settings.insert(Some(BrokerId(1)), values("log.retention.ms=2"));
    assert_eq!(shown(retention(&image, "")), (Source::DynamicBroker, "2".into()));

    let synonyms = retention(&image, "retention.ms=1").synonyms.into_iter();
    let told =
        synonyms.map(|(name, value, source)| format!("{} {name}={}", source as i8, value.unwrap()));
    let expected = [
        "1 retention.ms=1",
        "2 log.retention.ms=2",
        "3 log.retention.ms=3",
        "4 log.retention.hours=2",
        "5 log.retention.ms=604800000",
    ];
    assert_eq!(Vec::from_iter(told), expected);
}

#[test]
fn a_broker_tells_its_true_values_and_which_of_them_can_change() {
    let (config, image) = (load("num.shards=3 log.roll.hours=1"), Image::default());
    for (name, value, value_type, source, is_read_only) in [
        ("num.shards", "3", Type::Int, Source::StaticBroker, true),
        ("node.id", "1", Type::Int, Source::Default, true),
        ("default.replication.factor", "1", Type::Short, Source::Default, true),
        ("min.insync.replicas", "1", Type::Int, Source::Default, false),
        ("log.roll.ms", "3600000", Type::Long, Source::StaticBroker, false),
        ("log.retention.hours", "168", Type::Long, Source::Default, true),
        ("log.cleanup.policy", "delete", Type::List, Source::Default, false),
    ] {
        let one = named(Describer::new(&config, &image).broker(), name);
        let told = (one.value.as_deref(), one.value_type, one.source(), one.is_read_only);
        assert_eq!(told, (Some(value), value_type, source, is_read_only), "{name}");
    }
}

#[test]
fn the_engine_gets_the_brokers_interval_or_else_the_clusters_or_the_files() {
    let (config, mut image) = (load("node.id=1 log.cleaner.backoff.ms=7"), Image::default());
    let intervals =
        |image: &Image| <[_; 2]>::from(config.engine_intervals(image)).map(|it| it.as_millis());
    assert_eq!(intervals(&image), [86_400_000, 7]);
    image
        .broker_settings
        .insert(None, values("producer.id.expiration.ms=3 log.cleaner.backoff.ms=4"));
    image.broker_settings.insert(Some(BrokerId(1)), values("log.cleaner.backoff.ms=5"));
    assert_eq!(intervals(&image), [3, 5]);
}

#[test]
fn a_groups_stored_settings_are_clamped_to_the_bounds_of_its_coordinator() {
    let config =
        load("group.consumer.heartbeat.interval.ms=200 group.consumer.min.session.timeout.ms=900");
    let in_force = |own| {
        let image = Image {
            group_settings: [("g".to_owned(), values(own))].into_iter().collect(),
            ..Image::default()
        };
        let group = config.groups.of_group(&image, "g");
        [group.consumer_session_timeout, group.consumer_heartbeat_interval].map(|it| it.as_millis())
    };
    assert_eq!(
        in_force("consumer.session.timeout.ms=99000 consumer.heartbeat.interval.ms=1"),
        [60_000, 200]
    );
    assert_eq!(
        in_force("consumer.session.timeout.ms=1 consumer.heartbeat.interval.ms=2000"),
        [900, 450]
    );
}

#[test]
fn the_dynamic_assignment_interval_is_clamped_too() {
    let (config, mut image) = (load("node.id=1"), Image::default());
    image.broker_settings.insert(None, values("group.consumer.assignment.interval.ms=99000"));
    let interval = config.groups.of_group(&image, "g").consumer_assignment_interval;
    assert_eq!(interval.as_millis(), 15_000);
}

#[test]
fn to_set_a_listeners_store_to_the_file_that_it_has_is_no_change() {
    let given = values("ssl.keystore.location=/all listener.name.a.ssl.keystore.location=/own");
    let disclosed = describe::Disclosed::of(&given);
    for (listener, path, is_reload) in
        [("a", "/own", true), ("a", "/all", false), ("b", "/all", true)]
    {
        let name = format!("listener.name.{listener}.ssl.keystore.location");
        let mut edits = edits(&name, Edit::Set(path.into()));
        assert_eq!(
            (disclosed.drop_reloads(&mut edits), edits.by_name.is_empty()),
            (is_reload, is_reload)
        );
    }
    for (kind, is_reload) in [("JKS", true), ("BCFKS", false)] {
        let mut edits = edits("listener.name.a.ssl.keystore.type", Edit::Set(kind.into()));
        assert_eq!(disclosed.drop_reloads(&mut edits), is_reload);
    }
}

#[test]
fn the_manual_names_every_setting_that_only_tunes_kafka() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/administration.md");
    let page = std::fs::read_to_string(path).unwrap();
    for (name, _) in tuning::SETTINGS.iter().filter(|row| !row.0.starts_with("remote.")) {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn what_is_ignored_is_never_echoed() {
    let config = load("password.encoder.secret=hunter2 ssl.keystore.password=hunter2 hunter2=");
    let all = Describer::new(&config, &Image::default()).broker();
    assert!(!format!("{all:?} {config:?}").contains("hunter2"));
    for name in ["password.encoder.secret", "ssl.keystore.password"] {
        let password = named(all.clone(), name);
        assert_eq!((password.is_sensitive, password.value), (true, None));
    }
}
