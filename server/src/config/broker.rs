//! The table of a broker's own settings. Its defaults for topics are in [`super::topic`].

use std::fmt::Display;
use std::str::FromStr;

use stave_protocol::Problem;
use stave_protocol::batch::PLAIN_MAX_BYTES;

use super::Given;
use super::kind::Kind::{Boolean, Integer, ListOf, Text};
use super::kind::{self, Kind, int, long};

pub(super) const LISTENERS: &str = "listeners";
pub(super) const SHARDS_MAX: i64 = 1024;

/// Name, type and default. A default is `None` where it depends on something else.
pub(super) const SETTINGS: &[(&str, Kind, Option<&str>)] = &[
    ("node.id", int(0), None),
    ("broker.id", int(0), None),
    ("cluster.id", Text, None),
    ("broker.rack", Text, None),
    ("replica.selector.class", Text, None),
    ("process.roles", ListOf(&["broker", "controller"]), None),
    ("controller.quorum.voters", Text, None),
    ("controller.quorum.bootstrap.servers", Text, None),
    ("controller.quorum.fetch.timeout.ms", int(1), Some("350")),
    ("controller.quorum.election.timeout.ms", int(1), Some("150")),
    ("controller.quorum.election.backoff.max.ms", int(0), Some("100")),
    ("controller.quorum.request.timeout.ms", int(1), Some("5000")),
    ("controller.quorum.retry.backoff.ms", int(0), Some("10")),
    ("controller.listener.names", Text, Some("CONTROLLER")),
    ("listeners", Text, Some("PLAINTEXT://127.0.0.1:9092")),
    ("advertised.listeners", Text, None),
    ("listener.security.protocol.map", Text, None),
    ("inter.broker.listener.name", Text, None),
    ("security.inter.broker.protocol", Text, None),
    ("sasl.mechanism.controller.protocol", Text, None),
    ("sasl.enabled.mechanisms", Text, None),
    ("sasl.jaas.config", Kind::Secret, None),
    ("sasl.server.max.receive.size", int(1), Some("524288")),
    ("connection.failed.authentication.delay.ms", int(0), Some("100")),
    ("connections.max.reauth.ms", long(0), Some("0")),
    ("config.providers", Text, None),
    ("metrics.listener", Text, None),
    ("ssl.keystore.type", Text, None),
    ("ssl.keystore.location", Text, None),
    ("ssl.keystore.password", Kind::Secret, None),
    ("ssl.keystore.key", Kind::Secret, None),
    ("ssl.keystore.certificate.chain", Kind::Secret, None),
    ("ssl.key.password", Kind::Secret, None),
    ("ssl.truststore.type", Text, None),
    ("ssl.truststore.location", Text, None),
    ("ssl.truststore.password", Kind::Secret, None),
    ("ssl.truststore.certificates", Kind::Secret, None),
    ("ssl.client.auth", Text, Some("none")),
    ("ssl.enabled.protocols", Text, Some("TLSv1.2,TLSv1.3")),
    ("ssl.cipher.suites", Text, None),
    ("ssl.endpoint.identification.algorithm", Text, Some("https")),
    ("ssl.principal.mapping.rules", Text, Some("DEFAULT")),
    ("log.dirs", Text, Some("stave-data")),
    ("log.dir", Text, None),
    ("metadata.log.dir", Text, None),
    ("log.dirs.allow.tmpfs", Boolean, Some("false")),
    ("num.shards", Integer(1, SHARDS_MAX), None),
    ("journal.bytes", Integer(1 << 20, 1 << 30), Some("33554432")),
    ("memory.bytes", long(1), None),
    ("busy.poll.us", int(0), Some("0")),
    ("replica.lag.time.max.ms", int(1), Some("10000")),
    ("broker.heartbeat.interval.ms", int(1), Some("200")),
    ("broker.session.timeout.ms", int(1), None),
    ("auto.leader.rebalance.enable", Boolean, Some("true")),
    ("leader.imbalance.check.interval.seconds", long(1), Some("5")),
    ("log.retention.check.interval.ms", int(1), Some("300000")),
    ("log.cleaner.enable", Boolean, Some("true")),
    ("log.cleaner.backoff.ms", long(0), Some("15000")),
    ("log.scrub.interval.ms", long(1), Some("600000")),
    ("producer.id.expiration.ms", int(1), Some("86400000")),
    ("authorizer.class.name", Text, None),
    ("super.users", Text, None),
    ("allow.everyone.if.no.acl.found", Boolean, Some("false")),
    ("auto.create.topics.enable", Boolean, Some("true")),
    ("delete.topic.enable", Boolean, Some("true")),
    ("num.partitions", int(1), Some("1")),
    ("default.replication.factor", Integer(1, i16::MAX as i64), None),
    ("offsets.topic.num.partitions", int(1), Some("50")),
    ("offsets.topic.replication.factor", Integer(1, i16::MAX as i64), None),
    ("offsets.topic.segment.bytes", int(1 << 20), Some("104857600")),
    ("offsets.commit.timeout.ms", int(1), Some("5000")),
    ("offsets.retention.minutes", int(1), Some("10080")),
    ("offsets.retention.check.interval.ms", long(1), Some("600000")),
    ("offset.metadata.max.bytes", int(0), Some("4096")),
    ("group.initial.rebalance.delay.ms", int(0), Some("3000")),
    ("group.min.session.timeout.ms", int(0), Some("6000")),
    ("group.max.session.timeout.ms", int(0), Some("1800000")),
    ("group.max.size", int(1), Some("2000")),
    ("group.consumer.heartbeat.interval.ms", int(1), Some("5000")),
    ("group.consumer.min.heartbeat.interval.ms", int(1), Some("5000")),
    ("group.consumer.max.heartbeat.interval.ms", int(1), Some("15000")),
    ("group.consumer.session.timeout.ms", int(1), Some("45000")),
    ("group.consumer.min.session.timeout.ms", int(1), Some("45000")),
    ("group.consumer.max.session.timeout.ms", int(1), Some("60000")),
    ("group.consumer.assignment.interval.ms", int(0), Some("0")),
    ("group.consumer.min.assignment.interval.ms", int(0), Some("0")),
    ("group.consumer.max.assignment.interval.ms", int(0), Some("15000")),
    ("group.consumer.max.size", int(1), Some("2000")),
    ("group.consumer.migration.policy", Text, Some("bidirectional")),
    ("transaction.state.log.num.partitions", int(1), Some("50")),
    ("transaction.state.log.replication.factor", Integer(1, i16::MAX as i64), None),
    ("transaction.state.log.min.isr", int(1), None),
    ("transaction.state.log.segment.bytes", int(1 << 20), Some("104857600")),
    ("transaction.max.timeout.ms", int(1), Some("900000")),
    ("transactional.id.expiration.ms", int(1), Some("604800000")),
    ("socket.request.max.bytes", int(1), Some("104857600")),
    ("max.decompressed.batch.bytes", Integer(1, PLAIN_MAX_BYTES as i64), Some("67108864")),
    ("fetch.max.bytes", int(1024), Some("57671680")),
    ("connections.max.idle.ms", long(-1), Some("600000")),
    ("socket.connection.setup.timeout.ms", long(1), Some("10000")),
    ("max.connection.creation.rate", int(0), Some("2147483647")),
    ("max.connections", int(0), Some("2147483647")),
    ("max.connections.per.ip", int(0), Some("2147483647")),
    ("max.connections.per.ip.overrides", Text, None),
];

/// The settings that a listener may have for itself, as `listener.name.NAME.SETTING`.
pub(super) const PER_LISTENER: &[&str] = &[
    "max.connection.creation.rate",
    "max.connections",
    "sasl.enabled.mechanisms",
    "sasl.jaas.config",
    "sasl.server.max.receive.size",
    "connection.failed.authentication.delay.ms",
    "connections.max.reauth.ms",
    "ssl.keystore.type",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.key",
    "ssl.keystore.certificate.chain",
    "ssl.key.password",
    "ssl.truststore.type",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.certificates",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
    "ssl.principal.mapping.rules",
];
pub(super) const LISTENER_PREFIX: &str = "listener.name.";

/// The listener and the setting, if `name` is one of [`PER_LISTENER`] with its prefix.
pub(super) fn split_listener(name: &str) -> Option<(&str, &'static str)> {
    let rest = name.strip_prefix(LISTENER_PREFIX)?;
    let split = |&setting| Some((rest.strip_suffix(setting)?.strip_suffix('.')?, setting));
    PER_LISTENER.iter().find_map(split)
}

pub(super) fn row(name: &str) -> Option<(Kind, Option<&'static str>)> {
    let name = split_listener(name).map_or(name, |(_, setting)| setting);
    SETTINGS.iter().find(|row| row.0 == name).map(|&(_, kind, default)| (kind, default))
}

pub(super) fn is_secret(name: &str) -> bool {
    row(name).is_some_and(|(kind, _)| kind == Kind::Secret)
}

/// A stray backslash joins the next line to a value, which errors and DescribeConfigs would show.
pub(super) fn refuse_joined_secrets(given: &Given) -> Result<(), Problem> {
    let secrets = SETTINGS.iter().map(|row| row.0).filter(|name| is_secret(name));
    let is_assigned = |value: &str, secret: &str| {
        value.split(secret).skip(1).any(|rest| rest.trim_start().starts_with('='))
    };
    for (name, value) in given.iter().filter(|(name, _)| !is_secret(name)) {
        if let Some(secret) = secrets.clone().find(|secret| is_assigned(value, secret)) {
            return Err(Problem::new(
                format!("the value of {name:?} runs on into {secret}"),
                "give each setting a line of its own, with no backslash at the end of the one before",
            ));
        }
    }
    Ok(())
}

/// The given settings, with their types checked. Asking for a setting that is not in [`SETTINGS`],
/// or for a type that cannot hold its range, is a bug and panics.
pub(super) struct BrokerSettings<'a>(&'a Given);

impl<'a> BrokerSettings<'a> {
    pub(super) fn check(given: &'a Given) -> Result<Self, Problem> {
        for name in given.keys() {
            row(name).map(|(kind, _)| checked(given, name, kind)).transpose()?;
        }
        Ok(Self(given))
    }

    pub(super) fn given(&self) -> &'a Given {
        self.0
    }

    /// The name to look up for one of [`PER_LISTENER`]: with the listener's prefix, if that is set.
    pub(super) fn on_listener(&self, listener: &str, setting: &'static str) -> &'a str {
        assert!(PER_LISTENER.contains(&setting), "{setting} is for each listener");
        let is_own = |name: &&String| {
            split_listener(name).is_some_and(|(owner, what)| {
                what == setting && owner.eq_ignore_ascii_case(listener)
            })
        };
        self.0.keys().rfind(is_own).map_or(setting, String::as_str)
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_empty())
    }

    pub(super) fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        let text = self.text(name).filter(|text| !text.is_empty())?;
        Some(text.parse().unwrap_or_else(|_| panic!("the range of {name} fits its type")))
    }

    pub(super) fn value<T: FromStr>(&self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("{name} has a default"))
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.text(name).and_then(kind::boolean).unwrap_or_else(|| panic!("{name} is a boolean"))
    }

    pub(super) fn list(&self, name: &str) -> Vec<&'a str> {
        kind::list(self.text(name).unwrap_or_default()).collect()
    }

    pub(super) fn refuse(&self, name: &str, why: impl Display, fix: impl Display) -> Problem {
        if is_secret(name) {
            return Problem::new(format!("cannot use {name}: {why}"), fix);
        }
        let value = self.text(name).unwrap_or_default();
        Problem::new(format!("cannot use {name}={value:?}: {why}"), fix)
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        let (_, default) = row(name).unwrap_or_else(|| panic!("{name} is in the table"));
        self.0.get(name).map(String::as_str).or(default)
    }
}

/// The value that was given for `name`, if any, checked against `kind`.
pub(super) fn checked<'a>(
    given: &'a Given,
    name: &str,
    kind: Kind,
) -> Result<Option<&'a str>, Problem> {
    match given.get(name) {
        Some(value) if !kind.admits(value) => {
            let hint = if value.contains('#') { "; a comment needs a line of its own" } else { "" };
            Err(Problem::new(
                format!("{name}={value:?} is not valid"),
                format!("set {name} to {kind}{hint}"),
            ))
        }
        value => Ok(value.map(String::as_str)),
    }
}
