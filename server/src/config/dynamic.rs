//! Settings that change while a broker runs, and the edits that change them.
//!
//! Every topic setting and group setting is dynamic. Of the broker settings, those are that take
//! effect at once, and those that Kafka lets change and that have no effect here.

use std::collections::BTreeMap;
use std::time::Duration;

use stave_protocol::BrokerId;

use super::kind::{self, Kind, long};
use super::topic::{self, COMMIT_QUORUM, MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION, excerpt};
use super::{Config, broker, differences, group, limits, spelling, tuning};
use crate::metadata::Image;

/// Rates in bytes a second. With none set, there is no limit.
pub(super) const THROTTLES: &[&str] = &[
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    LOG_DIRS_THROTTLE,
];
/// No log moves between a broker's directories, but Kafka's reassignment tool sets this.
const LOG_DIRS_THROTTLE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
const CLEANER_BACKOFF: &str = "log.cleaner.backoff.ms";
const PRODUCER_ID_EXPIRATION: &str = "producer.id.expiration.ms";
/// The rows of [`broker::SETTINGS`] that a running broker follows.
const APPLIED: &[&str] = &[
    group::BROKERS_ASSIGNMENT,
    CLEANER_BACKOFF,
    limits::RATE,
    limits::TOTAL,
    limits::PER_ADDRESS,
    limits::OVERRIDES,
    PRODUCER_ID_EXPIRATION,
];
/// These may also have the prefix `listener.name.NAME.`.
const PER_LISTENER: &[&str] = &[limits::RATE, limits::TOTAL, "num.network.threads"];
/// With [`THROTTLES`], all that a cluster in format 1 may store. A node of that format would not
/// apply any other, and as the controller it would refuse every later change.
const IN_FORMAT_1: &[&str] = &[
    COMMIT_QUORUM,
    "log.cleaner.delete.retention.ms",
    "log.cleaner.max.compaction.lag.ms",
    "log.cleaner.min.cleanable.ratio",
    "log.cleaner.min.compaction.lag.ms",
    "log.cleanup.policy",
    "log.message.timestamp.after.max.ms",
    "log.message.timestamp.before.max.ms",
    "log.message.timestamp.type",
    "log.retention.bytes",
    "log.retention.ms",
    "log.roll.ms",
    "log.segment.bytes",
    "message.max.bytes",
    MIN_INSYNC_REPLICAS,
    UNCLEAN_ELECTION,
];
/// The controller acts on these, so one broker cannot have a value of its own.
const CLUSTER_WIDE: &[&str] = &[COMMIT_QUORUM, MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION];
const TEXT_MAX_BYTES: usize = 256;
const OVERRIDES_MAX_BYTES: usize = 8192;
/// For one broker, or for the cluster. Only the names with a listener's prefix can add up to this.
const BROKER_SETTINGS_MAX: usize = 256;

pub(crate) type Values = BTreeMap<String, String>;

/// What one request does to the settings of one topic, broker or group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Edits {
    /// Whether the settings that are not named are deleted.
    pub(crate) replace: bool,
    pub(crate) by_name: BTreeMap<String, Edit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    /// Adds items to a list, which starts from its built-in default if it is not set.
    Append(String),
    Subtract(String),
}

impl Edits {
    /// A topic's settings after these edits. They have yet to pass [`topic::check`].
    pub(crate) fn of_topic(&self, old: &Values) -> Result<Values, String> {
        self.apply(old, topic::find)
    }

    /// A broker's checked settings after these edits, or the whole cluster's.
    pub(crate) fn of_broker(&self, old: &Values, is_for_cluster: bool) -> Result<Values, String> {
        let new = self.apply(old, default_for_topics)?;
        if new.len() > BROKER_SETTINGS_MAX {
            return Err(format!("a broker has at most {BROKER_SETTINGS_MAX} dynamic settings"));
        }
        for (name, value) in &new {
            let kind = kind_of(name).ok_or_else(|| why_not_dynamic(name))?;
            if !is_for_cluster && CLUSTER_WIDE.contains(&name.as_str()) {
                return Err(format!(
                    "{name} cannot differ between brokers: set it as the cluster's default, or \
                     for a topic"
                ));
            }
            topic::check_from_client(name, kind, value)?;
            check_length(name, value)?;
        }
        limits::check_overrides(&new).map(|()| new)
    }

    /// A group's checked settings after these edits. They have yet to pass a broker's bounds.
    pub(crate) fn of_group(&self, old: &Values) -> Result<Values, String> {
        let new = self.apply(old, |_| None)?;
        group::check(&new).map(|()| new)
    }

    /// The names that these edits give a value.
    pub(crate) fn names_set(&self) -> impl Iterator<Item = &str> {
        let set = self.by_name.iter().filter(|(_, edit)| **edit != Edit::Delete);
        set.map(|(name, _)| name.as_str())
    }

    fn apply(
        &self,
        old: &Values,
        find: fn(&str) -> Option<&'static topic::Setting>,
    ) -> Result<Values, String> {
        let mut new = if self.replace { Values::new() } else { old.clone() };
        for (name, edit) in &self.by_name {
            let list = || match find(name) {
                Some(setting) if matches!(setting.kind, Kind::ListOf(_) | Kind::Replicas) => {
                    Ok(kind::list(old.get(name).map_or(setting.default, String::as_str)))
                }
                _ => Err(format!("{:?} is not a list, so it can only be set", excerpt(name))),
            };
            let value = match edit {
                Edit::Set(value) => value.clone(),
                Edit::Delete => {
                    new.remove(name);
                    continue;
                }
                Edit::Append(more) => join(list()?.chain(kind::list(more)), ""),
                Edit::Subtract(fewer) => join(list()?, fewer),
            };
            new.insert(name.clone(), value);
        }
        Ok(new)
    }
}

/// A list of `items`, each once, without those in the list `except`.
fn join<'a>(items: impl Iterator<Item = &'a str>, except: &'a str) -> String {
    let mut seen: std::collections::BTreeSet<_> = kind::list(except).collect();
    items.filter(|item| seen.insert(item)).collect::<Vec<_>>().join(",")
}

pub(super) fn check_length(name: &str, value: &str) -> Result<(), String> {
    let most = if name == limits::OVERRIDES { OVERRIDES_MAX_BYTES } else { TEXT_MAX_BYTES };
    if name.len() > TEXT_MAX_BYTES || value.len() > most {
        return Err(format!("{:?} or its value is longer than {most} bytes", excerpt(name)));
    }
    Ok(())
}

/// A broker's dynamic settings: the cluster's, and then its own, which replace them.
pub(crate) fn in_force(
    image: &Image,
    broker: BrokerId,
) -> impl Iterator<Item = (&String, &String)> {
    [None, Some(broker)].into_iter().filter_map(|id| image.broker_settings.get(&id)).flatten()
}

/// A broker's dynamic value of a setting: its own, or else the cluster's.
pub(super) fn value<'a>(
    settings: &'a BTreeMap<Option<BrokerId>, Values>,
    broker: BrokerId,
    name: &str,
) -> Option<&'a str> {
    [Some(broker), None].iter().find_map(|id| settings.get(id)?.get(name)).map(String::as_str)
}

/// [`value`], for a setting that is in milliseconds.
pub(super) fn duration(image: &Image, broker: BrokerId, name: &str) -> Option<Duration> {
    let value = value(&image.broker_settings, broker, name);
    Some(Duration::from_millis(value?.trim().parse().ok()?).min(super::NEVER))
}

impl Config {
    /// The `producer.id.expiration.ms` and the `log.cleaner.backoff.ms` that are in force.
    pub(crate) fn engine_intervals(&self, image: &Image) -> (Duration, Duration) {
        let dynamic = |name| duration(image, self.node_id, name);
        (
            dynamic(PRODUCER_ID_EXPIRATION).unwrap_or(self.producer_id_expiration),
            dynamic(CLEANER_BACKOFF).unwrap_or(self.cleaner_backoff),
        )
    }
}

/// The listener in a dynamic setting's prefix, if it has one, and the rest of the name.
pub(super) fn split_listener(name: &str) -> (Option<&str>, &str) {
    match name.strip_prefix(broker::LISTENER_PREFIX).and_then(|rest| rest.split_once('.')) {
        Some((listener, setting)) if PER_LISTENER.contains(&setting) => (Some(listener), setting),
        _ => (None, name),
    }
}

/// The type of a broker setting, if it can change while running.
pub(super) fn kind_of(name: &str) -> Option<Kind> {
    let (_, name) = split_listener(name);
    (THROTTLES.contains(&name).then_some(long(0)))
        .or_else(|| broker::row(name).filter(|_| APPLIED.contains(&name)).map(|row| row.0))
        .or_else(|| default_for_topics(name).map(|setting| setting.kind))
        .or_else(|| tuning::kind_of(name))
}

pub(crate) fn needs_format_2(name: &str) -> bool {
    !THROTTLES.contains(&name) && !IN_FORMAT_1.contains(&name)
}

/// Whether a topic's or a broker's setting is accepted, and then only stored.
pub(crate) fn has_no_effect(name: &str) -> bool {
    name == LOG_DIRS_THROTTLE
        || tuning::kind_of(split_listener(name).1).is_some()
        || for_topics(name).is_some_and(|setting| !setting.has_effect)
}

/// The topic setting that has this name, or this name for its default.
fn for_topics(name: &str) -> Option<&'static topic::Setting> {
    topic::SETTINGS.iter().find(|setting| {
        setting.name == name || setting.broker.iter().any(|&(known, _)| known == name)
    })
}

fn default_for_topics(name: &str) -> Option<&'static topic::Setting> {
    topic::SETTINGS.iter().find(|setting| setting.dynamic_default() == Some(name))
}

fn why_not_dynamic(name: &str) -> String {
    const RESTART: &str = "set it in each broker's file, and restart";
    let shown = excerpt(name);
    if let Some(instead) = for_topics(name).and_then(topic::Setting::dynamic_default) {
        format!("{shown} cannot be set on a running broker: set {instead}")
    } else if let Some((_, instead)) = differences::find(name) {
        format!("{shown:?} would change what Kafka does, but here {instead}")
    } else if broker::row(name).is_none() {
        let defaults = topic::SETTINGS.iter().filter_map(topic::Setting::dynamic_default);
        let hint = spelling::suggest(name, defaults.chain([THROTTLES, APPLIED].concat()));
        format!("{shown:?} is not a setting that a running broker acts on{hint}")
    } else if name.contains("ssl.keystore.") || name.contains("ssl.truststore.") {
        format!(
            "{shown} cannot change while running: replace the store's file, which the broker \
             reloads by itself, or {RESTART}"
        )
    } else {
        format!("{shown} cannot change while running: {RESTART}")
    }
}
