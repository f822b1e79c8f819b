//! Settings that change while a broker runs, and the edits that change them.
//!
//! Every topic setting is dynamic. Of the broker settings, only those that take effect at once are:
//! the replication throttles, and the defaults for topics.

use std::collections::BTreeMap;

use super::kind::{self, Kind, long};
use super::topic::{self, COMMIT_QUORUM, MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION, excerpt};
use super::{broker, spelling};

/// Rates in bytes a second. With none set, there is no limit.
pub(super) const THROTTLES: &[&str] = &[
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];
/// The controller acts on these, so one broker cannot have a value of its own.
const CLUSTER_WIDE: &[&str] = &[COMMIT_QUORUM, MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION];
const BROKER_VALUE_MAX_BYTES: usize = 256;

pub(crate) type Values = BTreeMap<String, String>;

/// What one request does to the settings of one topic or broker.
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
        for (name, value) in &new {
            let kind = kind_of(name).ok_or_else(|| why_not_dynamic(name))?;
            if !is_for_cluster && CLUSTER_WIDE.contains(&name.as_str()) {
                return Err(format!(
                    "{name} cannot differ between brokers: set it as the cluster's default, or \
                     for a topic"
                ));
            }
            topic::check_from_client(name, kind, value)?;
            if value.len() > BROKER_VALUE_MAX_BYTES {
                return Err(format!("{name}={:?} is not valid: set it to {kind}", excerpt(value)));
            }
        }
        Ok(new)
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

/// The type of a broker setting, if it can change while running.
pub(super) fn kind_of(name: &str) -> Option<Kind> {
    let throttle = THROTTLES.contains(&name).then_some(long(0));
    throttle.or(default_for_topics(name).map(|setting| setting.kind))
}

fn default_for_topics(name: &str) -> Option<&'static topic::Setting> {
    topic::SETTINGS.iter().find(|setting| setting.dynamic_default() == Some(name))
}

fn why_not_dynamic(name: &str) -> String {
    let is_named = |setting: &&topic::Setting| {
        setting.name == name || setting.broker.iter().any(|&(known, _)| known == name)
    };
    let instead = topic::SETTINGS.iter().find(is_named).and_then(topic::Setting::dynamic_default);
    if let Some(instead) = instead {
        format!("{name} cannot be set on a running broker: set {instead}")
    } else if broker::SETTINGS.iter().any(|row| row.0 == name) {
        format!("{name} cannot change while running: set it in each broker's file, and restart")
    } else {
        let defaults = topic::SETTINGS.iter().filter_map(topic::Setting::dynamic_default);
        let hint = spelling::suggest(name, defaults.chain(THROTTLES.iter().copied()));
        format!("{:?} is not a setting that a running broker acts on{hint}", excerpt(name))
    }
}
