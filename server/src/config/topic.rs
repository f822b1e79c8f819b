//! Topic settings: one table of their types, their defaults and the broker settings behind them.
//!
//! A value comes from the first of these that has one: the topic, the broker's dynamic settings,
//! the cluster's dynamic settings, the broker's static settings, and the table.

use std::collections::BTreeMap;

use stave_engine::{CommitQuorum, Compaction, LogConfig};
use stave_protocol::batch::{Rules, Timestamps};
use stave_protocol::settings::providers;
use stave_protocol::{BrokerId, Problem};

use super::kind::Kind::{Boolean, Integer, ListOf, OneOf, Ratio, Replicas, Text};
use super::kind::{self, Kind, int, long};
use super::{Given, broker, dynamic, spelling};
use crate::metadata::{INTERNAL_TOPICS, Image, Topic};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const FOREVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
pub(super) const COMMIT_QUORUM: &str = "commit.quorum";
pub(super) const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
pub(super) const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) default: &'static str,
    /// The broker settings that replace the default, each with the size of its unit. The first
    /// that is given wins.
    pub(super) broker: &'static [(&'static str, i64)],
    /// Whether Stave acts on the setting. Others are only stored, since Kafka's tools send them.
    pub(super) has_effect: bool,
}

impl Setting {
    /// The broker setting that replaces the default while the broker runs.
    pub(super) fn dynamic_default(&self) -> Option<&'static str> {
        self.broker.first().map(|&(name, _)| name)
    }
}

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    applied("cleanup.policy", ListOf(&["delete", "compact"]), "delete", &[("log.cleanup.policy", 1)]),
    applied(COMMIT_QUORUM, OneOf(&["isr", "majority"]), "isr", &[(COMMIT_QUORUM, 1)]),
    applied("compression.gzip.level", Integer(-1, 9), "-1", &[("compression.gzip.level", 1)]),
    applied("compression.type", OneOf(CODECS), "producer", &[("compression.type", 1)]),
    applied("compression.zstd.level", Integer(-131_072, 22), "3", &[("compression.zstd.level", 1)]),
    applied("delete.retention.ms", long(0), "86400000", &[("log.cleaner.delete.retention.ms", 1)]),
    applied("follower.replication.throttled.replicas", Replicas, "", &[]),
    applied("leader.replication.throttled.replicas", Replicas, "", &[]),
    applied("max.compaction.lag.ms", long(1), FOREVER, &[("log.cleaner.max.compaction.lag.ms", 1)]),
    applied("max.message.bytes", int(0), "1048588", &[("message.max.bytes", 1)]),
    applied("message.timestamp.after.max.ms", long(0), "3600000", &[("log.message.timestamp.after.max.ms", 1)]),
    applied("message.timestamp.before.max.ms", long(0), FOREVER, &[("log.message.timestamp.before.max.ms", 1)]),
    applied("message.timestamp.difference.max.ms", long(0), FOREVER, &[("log.message.timestamp.difference.max.ms", 1)]),
    applied("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", &[("log.message.timestamp.type", 1)]),
    applied("min.cleanable.dirty.ratio", Ratio, "0.5", &[("log.cleaner.min.cleanable.ratio", 1)]),
    applied("min.compaction.lag.ms", long(0), "0", &[("log.cleaner.min.compaction.lag.ms", 1)]),
    // The controller fixes this one when it creates a topic, by the number of replicas.
    applied(MIN_INSYNC_REPLICAS, int(1), "", &[(MIN_INSYNC_REPLICAS, 1)]),
    applied("retention.bytes", long(i64::MIN), "-1", &[("log.retention.bytes", 1)]),
    applied("retention.ms", long(-1), "604800000", &[("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)]),
    applied("segment.bytes", int(1 << 20), "1073741824", &[("log.segment.bytes", 1)]),
    applied("segment.ms", long(1), "604800000", &[("log.roll.ms", 1), ("log.roll.hours", HOUR_MS)]),
    applied(UNCLEAN_ELECTION, Boolean, "false", &[(UNCLEAN_ELECTION, 1)]),

    kept("compression.lz4.level", Integer(1, 17), "9", &[("compression.lz4.level", 1)]),
    kept("file.delete.delay.ms", long(0), "60000", &[("log.segment.delete.delay.ms", 1)]),
    kept("flush.messages", long(1), FOREVER, &[("log.flush.interval.messages", 1)]),
    kept("flush.ms", long(0), FOREVER, &[("log.flush.interval.ms", 1), ("log.flush.scheduler.interval.ms", 1)]),
    kept("index.interval.bytes", int(0), "4096", &[("log.index.interval.bytes", 1)]),
    kept("local.retention.bytes", long(-2), "-2", &[("log.local.retention.bytes", 1)]),
    kept("local.retention.ms", long(-2), "-2", &[("log.local.retention.ms", 1)]),
    kept("message.downconversion.enable", Boolean, "true", &[("log.message.downconversion.enable", 1)]),
    kept("message.format.version", Text, "3.0-IV1", &[("log.message.format.version", 1)]),
    kept("preallocate", Boolean, "false", &[("log.preallocate", 1)]),
    kept("remote.log.copy.disable", Boolean, "false", &[]),
    kept("remote.log.delete.on.disable", Boolean, "false", &[]),
    kept("remote.storage.enable", Boolean, "false", &[]),
    kept("segment.index.bytes", int(4), "10485760", &[("log.index.size.max.bytes", 1)]),
    kept("segment.jitter.ms", long(0), "0", &[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR_MS)]),
];

const fn applied(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker: &'static [(&'static str, i64)],
) -> Setting {
    Setting { name, kind, default, broker, has_effect: true }
}

const fn kept(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker: &'static [(&'static str, i64)],
) -> Setting {
    Setting { has_effect: false, ..applied(name, kind, default, broker) }
}

pub(super) fn find(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}

/// A topic's own value of a setting, or else the broker's `default`, or else the table's.
pub(super) fn value<'a>(
    topic: &'a Topic,
    name: &str,
    default: impl FnOnce(&Setting) -> Option<&'a str>,
) -> &'a str {
    let setting = find(name).expect("the setting is in the table");
    let own = topic.settings.get(name).map(String::as_str);
    own.or_else(|| default(setting)).unwrap_or(setting.default).trim()
}

/// Checks what a client asks for. The error is the message for INVALID_CONFIG.
pub(crate) fn check(settings: &BTreeMap<String, String>) -> Result<(), String> {
    // The longest string that every version of DescribeConfigs can carry.
    const TEXT_MAX_BYTES: usize = i16::MAX as usize;
    for (name, value) in settings {
        if name.len().max(value.len()) > TEXT_MAX_BYTES {
            return Err(format!("a topic setting is longer than {TEXT_MAX_BYTES} bytes"));
        }
        let Some(Setting { kind, .. }) = find(name) else {
            let hint = spelling::suggest(name, SETTINGS.iter().map(|setting| setting.name));
            return Err(format!("{:?} is not a topic setting{hint}", excerpt(name)));
        };
        check_from_client(name, *kind, value)?;
    }
    if settings.get("remote.storage.enable").and_then(|value| kind::boolean(value)) == Some(true) {
        return Err("remote.storage.enable=true is not supported: set it to false".to_owned());
    }
    let number = |name| settings.get(name)?.trim().parse::<i64>().ok();
    if let (Some(min), Some(max)) =
        (number("min.compaction.lag.ms"), number("max.compaction.lag.ms"))
        && min > max
    {
        return Err(format!("min.compaction.lag.ms={min} is above max.compaction.lag.ms={max}"));
    }
    Ok(())
}

/// Checks a value that came through an admin API. To fill in a placeholder there would let a client
/// read the broker's files and environment.
pub(super) fn check_from_client(name: &str, kind: Kind, value: &str) -> Result<(), String> {
    if providers::has_placeholder(value) {
        Err(format!(
            "{name} has a ${{…}} placeholder, which a running broker never fills in: give the value itself"
        ))
    } else if !kind.admits(value) {
        Err(format!("{name}={:?} is not valid: set it to {kind}", excerpt(value)))
    } else {
        Ok(())
    }
}

pub(crate) fn min_insync_replicas(settings: &BTreeMap<String, String>) -> Option<usize> {
    settings.get(MIN_INSYNC_REPLICAS)?.trim().parse().ok()
}

/// The default `min.insync.replicas` for a topic with this many replicas.
pub(crate) fn usual_min_insync_replicas(replicas: usize) -> usize {
    if replicas >= 3 { 2 } else { 1 }
}

pub(crate) fn commit_quorum(settings: &BTreeMap<String, String>) -> Option<CommitQuorum> {
    let name = settings.get(COMMIT_QUORUM)?.trim();
    [CommitQuorum::Isr, CommitQuorum::Majority].into_iter().find(|&one| quorum_name(one) == name)
}

pub(super) fn quorum_name(quorum: CommitQuorum) -> &'static str {
    match quorum {
        CommitQuorum::Isr => "isr",
        CommitQuorum::Majority => "majority",
    }
}

pub(crate) fn unclean_election(settings: &BTreeMap<String, String>) -> Option<bool> {
    kind::boolean(settings.get(UNCLEAN_ELECTION)?)
}

pub(super) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}

/// The broker's defaults for topics, under the topic settings' names and in their units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicDefaults(BTreeMap<String, String>);

impl TopicDefaults {
    pub(super) fn from_broker(given: &Given) -> Result<Self, Problem> {
        let mut defaults = BTreeMap::new();
        for setting in SETTINGS {
            for &(name, unit) in setting.broker {
                let Some(value) = broker::checked(given, name, setting.kind)? else { continue };
                let value = match value.parse::<i64>() {
                    Ok(count) if count > 0 => count.saturating_mul(unit).to_string(),
                    _ => value.to_owned(),
                };
                defaults.entry(setting.name.to_owned()).or_insert(value);
            }
        }
        Ok(Self(defaults))
    }

    /// These defaults, overridden by the dynamic ones of the cluster and then of `broker`.
    pub(crate) fn overlaid(&self, image: &Image, broker: BrokerId) -> Self {
        let set = SETTINGS.iter().filter_map(|setting| {
            Some((setting.name.to_owned(), self.in_force(image, broker, setting)?.to_owned()))
        });
        Self(set.collect())
    }

    /// One of the values of [`Self::overlaid`], found without allocating.
    pub(super) fn in_force<'a>(
        &'a self,
        image: &'a Image,
        broker: BrokerId,
        setting: &Setting,
    ) -> Option<&'a str> {
        (setting.dynamic_default())
            .and_then(|name| dynamic::value(&image.broker_settings, broker, name))
            .or_else(|| self.get(setting.name))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn is_only_compacted(&self, topic: &Topic) -> bool {
        self.has_policy(topic, "compact") && !self.has_policy(topic, "delete")
    }

    fn has_policy(&self, topic: &Topic, policy: &str) -> bool {
        // No setting can make the coordinators' state expire.
        if INTERNAL_TOPICS.contains(&&*topic.name) {
            return policy == "compact";
        }
        kind::list(self.text(topic, "cleanup.policy")).any(|item| item == policy)
    }

    fn text<'a>(&'a self, topic: &'a Topic, name: &str) -> &'a str {
        value(topic, name, |setting| self.get(setting.name))
    }

    pub(super) fn min_insync_replicas(&self) -> Option<usize> {
        min_insync_replicas(&self.0)
    }

    pub(crate) fn commit_quorum(&self) -> CommitQuorum {
        commit_quorum(&self.0).unwrap_or_default()
    }

    pub(super) fn unclean_election(&self) -> bool {
        unclean_election(&self.0) == Some(true)
    }

    /// What the engine needs to know of `topic`, whose settings have passed [`check`].
    pub(crate) fn log_config(&self, topic: &Topic) -> LogConfig {
        let text = |name| self.text(topic, name);
        let number = |name| text(name).parse::<i64>().expect("the setting was checked");
        let has_policy = |policy| self.has_policy(topic, policy);
        let retention = |name| Some(number(name)).filter(|&n| n >= 0 && has_policy("delete"));
        // Kafka 3 has one limit for both directions, which each of the newer two overrides (KIP-937).
        let limit_ms = |name: &'static str| {
            let is_set = topic.settings.contains_key(name) || self.0.contains_key(name);
            match (number(name), number("message.timestamp.difference.max.ms")) {
                (own, either) if either == i64::MAX || (is_set && own != i64::MAX) => own,
                (_, either) => either,
            }
        };
        let timestamps = match text("message.timestamp.type") {
            "LogAppendTime" => Timestamps::LogAppendTime,
            _ => Timestamps::CreateTime {
                before_max_ms: limit_ms("message.timestamp.before.max.ms"),
                after_max_ms: limit_ms("message.timestamp.after.max.ms"),
            },
        };
        LogConfig {
            segment_bytes: number("segment.bytes").cast_unsigned(),
            segment_ms: number("segment.ms"),
            retention_bytes: retention("retention.bytes").map(i64::cast_unsigned),
            retention_ms: retention("retention.ms"),
            compaction: has_policy("compact").then(|| Compaction {
                min_dirty_ratio: text("min.cleanable.dirty.ratio").parse().expect("it was checked"),
                min_lag_ms: number("min.compaction.lag.ms"),
                max_lag_ms: number("max.compaction.lag.ms"),
                delete_retention_ms: number("delete.retention.ms"),
            }),
            min_insync_replicas: topic.min_insync_replicas,
            commit_quorum: topic.commit_quorum,
            batch: Rules {
                max_bytes: number("max.message.bytes") as usize,
                timestamps,
                keys_required: has_policy("compact"),
            },
        }
    }
}
