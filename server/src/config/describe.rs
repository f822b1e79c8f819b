//! Settings as DescribeConfigs reports them: each value, and its source.
//!
//! Stave cannot tell which of the settings that it ignores are passwords. So all ignored settings
//! count as sensitive, and their values are not even kept.

use std::collections::BTreeMap;
use std::time::Duration;

use super::dynamic::{self, Edit, Edits, THROTTLES, Values};
use super::kind::{Kind, long};
use super::topic::{self, COMMIT_QUORUM, MIN_INSYNC_REPLICAS, Setting, TopicDefaults};
use super::{Config, Given, broker, foreign, group, tuning};
use crate::metadata::{Image, Topic};

/// Where a value comes from, by Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    StaticBroker = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

/// A value's type, by Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Unknown = 0,
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

pub(crate) type Synonym = (String, Option<String>, Source);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Described {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
    pub(crate) value_type: Type,
    pub(crate) is_read_only: bool,
    pub(crate) is_sensitive: bool,
    /// Each setting that could supply the value, in order of precedence.
    pub(crate) synonyms: Vec<Synonym>,
}

impl Described {
    fn new(name: &str, kind: Kind, value: Option<String>, synonyms: Vec<Synonym>) -> Self {
        let value_type = match kind {
            Kind::Boolean => Type::Boolean,
            Kind::Integer(_, i64::MAX) => Type::Long,
            Kind::Integer(_, most) if most == i64::from(i16::MAX) => Type::Short,
            Kind::Integer(..) => Type::Int,
            Kind::Ratio => Type::Double,
            Kind::ListOf(_) | Kind::Replicas => Type::List,
            Kind::OneOf(_) | Kind::Text => Type::String,
            Kind::Secret => Type::Password,
        };
        let value = value.map(|value| match kind {
            Kind::Boolean => value.trim().to_ascii_lowercase(),
            _ => value.trim().to_owned(),
        });
        let is_read_only = dynamic::kind_of(name).is_none();
        Self {
            name: name.to_owned(),
            value,
            value_type,
            is_read_only,
            is_sensitive: kind == Kind::Secret,
            synonyms,
        }
    }

    fn by_synonyms(name: &str, kind: Kind, synonyms: Vec<Synonym>) -> Self {
        Self::new(name, kind, synonyms.first().and_then(|(_, value, _)| value.clone()), synonyms)
    }

    fn sensitive(name: &str) -> Self {
        let synonyms = vec![(name.to_owned(), None, Source::StaticBroker)];
        let value_type = Type::Unknown;
        Self { value_type, is_sensitive: true, ..Self::new(name, Kind::Text, None, synonyms) }
    }

    pub(crate) fn logger(name: &str, level: String) -> Self {
        let synonyms = vec![(name.to_owned(), Some(level), Source::Logger)];
        Self { is_read_only: false, ..Self::by_synonyms(name, Kind::Text, synonyms) }
    }

    pub(crate) fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |&(.., source)| source)
    }
}

/// The settings that a broker was started with. A sensitive setting has no value here. An unknown
/// name is left out, since it may be a stray line of a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disclosed(BTreeMap<String, Option<String>>);

impl Disclosed {
    pub(super) fn of(given: &Given) -> Self {
        let is_checked = |name: &str| {
            let mut for_topics = topic::SETTINGS.iter().flat_map(|setting| setting.broker);
            broker::row(name).is_some()
                || for_topics.any(|row| row.0 == name)
                || tuning::kind_of(name).is_some_and(|kind| kind.admits(&given[name]))
        };
        let tidy = |value: &str| Vec::from_iter(value.split(',').map(str::trim)).join(",");
        let is_shown = |name: &str| is_checked(name) && !broker::is_secret(name);
        let known = given.iter().filter(|(name, _)| is_checked(name) || foreign::is_ignored(name));
        Self(
            known
                .map(|(name, value)| (name.clone(), is_shown(name).then(|| tidy(value))))
                .collect(),
        )
    }

    /// Drops the edits that set a listener's store to the file or the type that it already has,
    /// which is how Kafka is told to reload a store. Returns whether there were any.
    pub(crate) fn drop_reloads(&self, edits: &mut Edits) -> bool {
        let is_reload = |name: &String, edit: &mut Edit| {
            let Some((_, setting)) = broker::split_listener(name) else { return false };
            let running = self.0.get(name).or(self.0.get(setting)).and_then(Option::as_deref);
            let Edit::Set(value) = edit else { return false };
            match running {
                Some(running) => {
                    ["store.location", "store.type"].iter().any(|end| setting.ends_with(end))
                        && value.trim() == running
                }
                // The file's contents decide its type.
                None => {
                    setting.ends_with("store.type")
                        && ["PEM", "PKCS12", "JKS"].contains(&value.trim())
                }
            }
        };
        edits.by_name.extract_if(.., is_reload).count() > 0
    }
}

/// One broker's settings, as of one image.
pub(crate) struct Describer<'a> {
    config: &'a Config,
    image: &'a Image,
    defaults: TopicDefaults,
}

impl<'a> Describer<'a> {
    pub(crate) fn new(config: &'a Config, image: &'a Image) -> Self {
        Self { config, image, defaults: config.topic_defaults.overlaid(image, config.node_id) }
    }

    /// `topic` is `None` for one that a request only validates, which would have `replicas`.
    pub(crate) fn topic(
        &self,
        settings: &Values,
        topic: Option<&Topic>,
        replicas: usize,
    ) -> Vec<Described> {
        let minimum = topic.map_or_else(
            || self.min_insync_replicas(settings, replicas),
            |topic| topic.min_insync_replicas,
        );
        let describe = |setting: &Setting| {
            let own = settings.get(setting.name);
            let (mut value, mut synonyms) = self.default_for_topics(setting);
            // The controller has fixed these defaults, perhaps by another node's settings.
            let fixed = match setting.name {
                MIN_INSYNC_REPLICAS => Some(minimum.to_string()),
                COMMIT_QUORUM => topic.map(|it| topic::quorum_name(it.commit_quorum).to_owned()),
                _ => None,
            };
            if let Some(fixed) = fixed.filter(|_| own.is_none()) {
                value = fixed;
                synonyms.retain(|(_, other, _)| other.as_deref().map(str::trim) == Some(&value));
            }
            if let Some(own) = own {
                value.clone_from(own);
                synonyms.insert(0, (setting.name.to_owned(), Some(own.clone()), Source::Topic));
            }
            let described = Described::new(setting.name, setting.kind, Some(value), synonyms);
            Described { is_read_only: false, ..described }
        };
        topic::SETTINGS.iter().map(describe).collect()
    }

    /// The `min.insync.replicas` that a new topic with these settings and replicas would have.
    fn min_insync_replicas(&self, settings: &Values, replicas: usize) -> usize {
        let given = topic::min_insync_replicas(settings).or(self.defaults.min_insync_replicas());
        given.unwrap_or(topic::usual_min_insync_replicas(replicas))
    }

    pub(crate) fn broker(&self) -> Vec<Described> {
        let mut all = BTreeMap::new();
        let mut add = |described: Described| drop(all.insert(described.name.clone(), described));
        for (name, _) in self.config.disclosed.0.iter().filter(|(_, value)| value.is_none()) {
            add(Described::sensitive(name));
        }
        let throttles = THROTTLES.iter().map(|&name| (name, long(0), Some(topic::FOREVER)));
        for (name, kind, default) in throttles.chain(broker::SETTINGS.iter().copied()) {
            let default = default.map(str::to_owned).or_else(|| self.derived(name));
            let mut synonyms = self.synonyms(&[name], default);
            if kind == Kind::Secret && self.config.disclosed.0.contains_key(name) {
                synonyms = Described::sensitive(name).synonyms;
            }
            add(Described::by_synonyms(name, kind, synonyms));
        }
        for setting in topic::SETTINGS {
            let Some((&(first, _), coarser)) = setting.broker.split_first() else { continue };
            let (value, synonyms) = self.default_for_topics(setting);
            add(Described::new(first, setting.kind, Some(value), synonyms));
            for &(name, unit) in coarser {
                let default = setting.default.parse().ok().map(|ms: i64| (ms / unit).to_string());
                add(Described::by_synonyms(name, setting.kind, self.synonyms(&[name], default)));
            }
        }
        // These have no row above, and are listed only where they are set.
        let given = self.config.disclosed.0.iter().filter(|(_, value)| value.is_some());
        let dynamic = dynamic::in_force(self.image, self.config.node_id).map(|(name, _)| name);
        for name in given.map(|(name, _)| name).chain(dynamic) {
            let kind = dynamic::kind_of(name).or(broker::row(name).map(|row| row.0));
            if let Some(kind) = kind.filter(|_| all.get(name).is_none_or(|it| it.value.is_none())) {
                let synonyms = self.synonyms(&[name], None);
                all.insert(name.clone(), Described::by_synonyms(name, kind, synonyms));
            }
        }
        all.into_values().collect()
    }

    /// Any id has settings, whether or not there is such a group.
    pub(crate) fn group(&self, id: &str) -> Vec<Described> {
        let describe = |(name, kind): (&str, Kind)| {
            let for_broker = group::broker_name(name);
            let default = broker::row(&for_broker).and_then(|row| row.1).map(str::to_owned);
            let mut synonyms = self.synonyms(&[&for_broker], default);
            if let Some(own) = self.image.group_settings.get(id).and_then(|own| own.get(name)) {
                synonyms.insert(0, (name.to_owned(), Some(own.clone()), Source::Group));
            }
            Described { is_read_only: false, ..Described::by_synonyms(name, kind, synonyms) }
        };
        group::SETTINGS.map(describe).into()
    }

    /// The cluster-wide dynamic defaults.
    pub(crate) fn cluster(&self) -> Vec<Described> {
        let describe = |(name, value): (&String, &String)| {
            let synonyms = vec![(name.clone(), Some(value.clone()), Source::DynamicCluster)];
            Some(Described::by_synonyms(name, dynamic::kind_of(name)?, synonyms))
        };
        self.image.broker_settings.get(&None).into_iter().flatten().filter_map(describe).collect()
    }

    /// The default for a topic setting, in that setting's unit, and its synonyms.
    fn default_for_topics(&self, setting: &Setting) -> (String, Vec<Synonym>) {
        let built_in = self.derived(setting.name).unwrap_or_else(|| setting.default.to_owned());
        let names = Vec::from_iter(setting.broker.iter().map(|&(name, _)| name));
        let value = self.defaults.get(setting.name).map_or_else(|| built_in.clone(), str::to_owned);
        (value, self.synonyms(&names, Some(built_in)))
    }

    /// `names` stand for the same thing, and the first that is set wins.
    fn synonyms(&self, names: &[&str], default: Option<String>) -> Vec<Synonym> {
        let Some(&first) = names.first() else { return Vec::new() };
        let dynamic = |id| self.image.broker_settings.get(&id)?.get(first).cloned();
        let given = |name| self.config.disclosed.0.get(name).cloned().flatten();
        let dynamic = [
            (first, dynamic(Some(self.config.node_id)), Source::DynamicBroker),
            (first, dynamic(None), Source::DynamicCluster),
        ];
        let given = names.iter().map(|&name| (name, given(name), Source::StaticBroker));
        let all = dynamic.into_iter().chain(given).chain([(first, default, Source::Default)]);
        let set = all.filter(|(_, value, _)| value.is_some());
        set.map(|(name, value, source)| (name.to_owned(), value, source)).collect()
    }

    /// A default that depends on the machine or the cluster.
    fn derived(&self, name: &str) -> Option<String> {
        let replicas = self.image.brokers.len().max(self.config.voter_count()).min(3);
        Some(match name {
            "node.id" | "broker.id" => self.config.node_id.to_string(),
            "broker.session.timeout.ms" => {
                self.config.session.timeout(Duration::ZERO).as_millis().to_string()
            }
            "num.shards" => self.config.shards.to_string(),
            "default.replication.factor"
            | "offsets.topic.replication.factor"
            | "transaction.state.log.replication.factor" => replicas.to_string(),
            MIN_INSYNC_REPLICAS => {
                let asked =
                    self.config.cluster_defaults.replication_factor.map(|count| count as usize);
                topic::usual_min_insync_replicas(asked.unwrap_or(replicas)).to_string()
            }
            _ => return None,
        })
    }
}
