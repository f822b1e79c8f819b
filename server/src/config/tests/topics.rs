//! Topic settings, and how they combine with the broker's.

use stave_engine::LogConfig;
use stave_protocol::TopicId;
use stave_protocol::batch::{Codec, Rules, Timestamps};

use super::*;
use crate::metadata::{Image, Topic};

const WEEK_MS: i64 = 7 * 24 * 3_600_000;

fn given(settings: &str) -> BTreeMap<String, String> {
    source::read(None, &[], &words(settings)).unwrap()
}

fn topic_with(settings: &str) -> Topic {
    let settings = given(settings);
    topic::check(&settings).unwrap();
    let id = TopicId::default();
    Topic {
        id,
        name: "t".into(),
        settings,
        min_insync_replicas: 2,
        commit_quorum: Default::default(),
        partitions: Default::default(),
    }
}

fn log_config(broker: &str, topic: &str) -> LogConfig {
    load(broker).topic_defaults.log_config(&topic_with(topic))
}

#[test]
fn the_defaults_are_kafkas() {
    let timestamps = Timestamps::CreateTime { before_max_ms: i64::MAX, after_max_ms: 3_600_000 };
    let expected = LogConfig {
        segment_bytes: 1 << 30,
        segment_ms: WEEK_MS,
        retention_bytes: None,
        retention_ms: Some(WEEK_MS),
        compaction: None,
        min_insync_replicas: 2,
        commit_quorum: Default::default(),
        batch: Rules { max_bytes: (1 << 20) + 12, timestamps, keys_required: false },
    };
    assert_eq!(log_config("", ""), expected);
}

#[test]
fn every_default_is_a_value_that_a_topic_may_have() {
    let defaults = topic::SETTINGS.iter().filter(|setting| setting.name != "min.insync.replicas");
    let settings = defaults.map(|setting| (setting.name.into(), setting.default.into())).collect();
    assert_eq!(topic::check(&settings), Ok(()));
}

#[test]
fn the_topic_beats_the_broker_and_a_finer_unit_beats_a_coarser() {
    let retention = |broker, topic| log_config(broker, topic).retention_ms;
    assert_eq!(retention("log.retention.hours=2", ""), Some(7_200_000));
    assert_eq!(retention("log.retention.hours=2 log.retention.minutes=1", ""), Some(60_000));
    assert_eq!(retention("log.retention.minutes=1 log.retention.ms=5", ""), Some(5));
    assert_eq!(retention("log.retention.ms=5", "retention.ms=0"), Some(0));
    assert_eq!(retention("log.retention.ms=5", "retention.ms=-1"), None);
    assert_eq!(retention("log.retention.hours=-1", ""), None);
    assert_eq!(retention("log.retention.hours=9223372036854775807", ""), Some(i64::MAX));

    let rules =
        log_config("message.max.bytes=9 log.message.timestamp.type=LogAppendTime", "").batch;
    assert_eq!((rules.max_bytes, rules.timestamps), (9, Timestamps::LogAppendTime));
}

#[test]
fn the_codec_and_its_level_come_from_the_topic_or_else_from_the_nearest_default() {
    let here = stave_protocol::BrokerId(1);
    let chosen = |[file, cluster, broker, topic]: [&str; 4]| {
        let mut image = Image::default();
        image.broker_settings.insert(None, given(cluster));
        image.broker_settings.insert(Some(here), given(broker));
        let found = load(file).topic_defaults.recompression(&image, here, &topic_with(topic))?;
        Some((found.compression.codec, found.compression.level, found.max_bytes))
    };
    let [producer, none, gzip, snappy, lz4, zstd] =
        ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]
            .map(|name| format!("compression.type={name}"));
    let usual = (1 << 20) + 12;
    assert_eq!(chosen(["", "", "", "compression.zstd.level=9"]), None);
    assert_eq!(chosen([&gzip, "", "", ""]), Some((Codec::Gzip, -1, usual)));
    assert_eq!(chosen([&gzip, &zstd, "", ""]), Some((Codec::Zstd, 3, usual)));
    assert_eq!(chosen([&gzip, &zstd, &lz4, ""]), Some((Codec::Lz4, 0, usual)));
    assert_eq!(chosen([&gzip, &zstd, &lz4, &snappy]), Some((Codec::Snappy, 0, usual)));
    assert_eq!(chosen([&gzip, &zstd, &lz4, &producer]), None);
    assert_eq!(chosen(["message.max.bytes=7", "", "", &none]), Some((Codec::None, 0, 7)));
    let layers = ["compression.zstd.level=-5", "message.max.bytes=9", "", &zstd];
    assert_eq!(chosen(layers), Some((Codec::Zstd, -5, 9)));
}

#[test]
fn kafka_3s_limit_on_timestamps_applies_in_each_direction_that_has_none_of_its_own() {
    let limits = |broker, topic| match log_config(broker, topic).batch.timestamps {
        Timestamps::CreateTime { before_max_ms, after_max_ms } => [before_max_ms, after_max_ms],
        Timestamps::LogAppendTime => unreachable!(),
    };
    let broker = "log.message.timestamp.difference.max.ms=9";
    assert_eq!(limits(broker, ""), [9, 9]);
    assert_eq!(limits(broker, "message.timestamp.after.max.ms=50"), [9, 50]);
    assert_eq!(limits(broker, "message.timestamp.before.max.ms=9223372036854775807"), [9, 9]);
    let off = "message.timestamp.difference.max.ms=9223372036854775807";
    assert_eq!(limits(broker, off), [i64::MAX, 3_600_000]);
}

#[test]
fn the_cleanup_policy_decides_retention_and_keys() {
    for (policy, deletes, compacts) in [
        ("delete", true, false),
        ("compact", false, true),
        ("compact,delete", true, true),
        ("", false, false),
    ] {
        let log = log_config("log.retention.bytes=9", &format!("cleanup.policy={policy}"));
        assert_eq!(log.retention_bytes, deletes.then_some(9), "{policy}");
        assert_eq!((log.retention_ms.is_some(), log.batch.keys_required), (deletes, compacts));
        assert_eq!(log.compaction.is_some(), compacts);
    }
}

#[test]
fn a_compacted_topic_has_its_lags_and_its_ratio() {
    let topic = "cleanup.policy=compact min.cleanable.dirty.ratio=0.25 max.compaction.lag.ms=9";
    let expected = stave_engine::Compaction {
        min_dirty_ratio: 0.25,
        min_lag_ms: 7,
        max_lag_ms: 9,
        delete_retention_ms: 86_400_000,
    };
    assert_eq!(log_config("log.cleaner.min.compaction.lag.ms=7", topic).compaction, Some(expected));
}

#[test]
fn unknown_settings_and_bad_values_are_refused() {
    for (settings, message) in [
        (
            "retention.ms=soon",
            "retention.ms=\"soon\" is not valid: set it to a whole number from -1",
        ),
        ("retension.ms=1", "\"retension.ms\" is not a topic setting; did you mean retention.ms?"),
        ("segment.bytes=1000", "from 1048576"),
        ("min.insync.replicas=0", "from 1"),
        ("cleanup.policy=compact,keep", "a list of delete, compact"),
        ("min.cleanable.dirty.ratio=NaN", "from 0 to 1"),
        ("min.compaction.lag.ms=2 max.compaction.lag.ms=1", "is above max.compaction.lag.ms=1"),
        ("leader.replication.throttled.replicas=1", "partition:broker"),
        ("remote.storage.enable=true", "not supported"),
        (&format!("message.format.version={}", "9".repeat(40_000)), "longer than"),
    ] {
        let said = topic::check(&given(settings)).unwrap_err();
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn the_controller_reads_whatever_passes_the_check() {
    let settings = BTreeMap::from([
        ("min.insync.replicas".to_owned(), " +3 ".to_owned()),
        ("unclean.leader.election.enable".to_owned(), "True ".to_owned()),
    ]);
    assert_eq!(topic::check(&settings), Ok(()));
    assert_eq!(topic::min_insync_replicas(&settings), Some(3));
    assert_eq!(topic::unclean_election(&settings), Some(true));
    assert_eq!(topic::unclean_election(&BTreeMap::new()), None);
}
