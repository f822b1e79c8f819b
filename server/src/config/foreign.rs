//! Settings that Stave does not act on: Kafka settings that it lacks, and unknown names.
//!
//! Such a setting gets a warning. If ignoring it would leave the broker less safe than its operator
//! believes, start-up fails, even if the name is misspelt. Unknown values are never logged, since
//! some are passwords.

use stave_protocol::Problem;

use super::spelling::{nearest, suggest};
use super::{Given, broker, differences, topic};

/// Name, its harmless value, what it asks for, and the fix.
pub(super) const UNSAFE: &[(&str, &str, &str, &str)] = &[
    ("create.topic.policy.class.name", "", "a Java policy", "remove it, if any topic is allowed"),
    ("alter.config.policy.class.name", "", "a Java policy", "remove it, if any change is allowed"),
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
        "a Java class to name clients",
        "remove it, and use ssl.principal.mapping.rules",
    ),
    ("ssl.engine.factory.class", "", "a TLS engine in Java", "remove it, and name a key store"),
    (
        "zookeeper.connect",
        "",
        "a cluster that ZooKeeper runs",
        "remove it, and list the voters in controller.quorum.voters",
    ),
];

type Matters = fn(&str) -> bool;

/// Settings that Stave has, each with a test for the values that it would be unsafe to ignore.
const PROTECTIVE: &[(&str, Matters)] = &[
    ("min.insync.replicas", is_beyond::<1>),
    ("transaction.state.log.min.isr", is_beyond::<1>),
    ("default.replication.factor", is_beyond::<1>),
    ("offsets.topic.replication.factor", is_beyond::<1>),
    ("transaction.state.log.replication.factor", is_beyond::<1>),
    ("log.retention.hours", is_beyond::<168>),
    ("log.retention.minutes", is_beyond::<10_080>),
    ("log.retention.ms", is_beyond::<604_800_000>),
    ("log.cleanup.policy", |value| !value.contains("delete")),
    ("delete.topic.enable", |value| value == "false"),
    ("connections.max.reauth.ms", is_beyond::<0>),
    ("authorizer.class.name", |value| !value.is_empty()),
    ("log.dirs", |value| !value.is_empty()),
    ("log.dir", |value| !value.is_empty()),
    ("controller.quorum.voters", |value| !value.is_empty()),
    ("controller.quorum.bootstrap.servers", |value| !value.is_empty()),
    ("listeners", is_secure),
    ("security.inter.broker.protocol", is_secure),
    ("inter.broker.listener.name", |value| value != "plaintext"),
    ("ssl.client.auth", |value| value != "none"),
    ("listener.security.protocol.map", is_secure),
];

/// A negative number is no limit.
fn is_beyond<const DEFAULT: i64>(value: &str) -> bool {
    value.parse().is_ok_and(|number| !(0..=DEFAULT).contains(&number))
}

fn is_secure(value: &str) -> bool {
    value.contains("ssl") || value.contains("sasl")
}

/// Kafka's other broker settings and those of its common plug-ins, one a line. A name that ends in a
/// dot stands for a family.
const IGNORED: &str = include_str!("ignored.txt");

pub(super) fn refuse_unsafe(given: &Given) -> Result<(), Problem> {
    for &(name, harmless, feature, fix) in UNSAFE {
        // The setting may also have a listener's prefix.
        let is_it = |own: &str| {
            own.strip_suffix(name)
                .is_some_and(|prefix| prefix.is_empty() || prefix.starts_with("listener.name."))
        };
        let mut all = given.iter().filter(|(own, _)| is_it(own));
        if let Some((name, value)) = all.find(|(_, value)| !value.eq_ignore_ascii_case(harmless)) {
            let cause = format!("{name}={value:?} asks for {feature}, which is not supported");
            return Err(Problem::new(cause, fix));
        }
    }
    for (name, value) in given.iter().filter(|(name, _)| is_unknown(name)) {
        let meant = for_broker(name).or_else(|| misspelt(name));
        let Some(meant) = meant.filter(|meant| !given.contains_key(*meant)) else { continue };
        let value = value.to_lowercase();
        if UNSAFE.iter().any(|row| row.0 == meant && !value.eq_ignore_ascii_case(row.1))
            || PROTECTIVE.iter().any(|(name, matters)| *name == meant && matters(&value))
        {
            return Err(Problem::new(
                format!(
                    "the setting {name:?} is unknown, and to ignore it could be unsafe; did you mean {meant}?"
                ),
                format!("write {meant}, or remove it"),
            ));
        }
    }
    Ok(())
}

/// The lines of a pasted key would each be taken for a name, and a warning would log them.
pub(super) fn refuse_cut_pem(given: &Given) -> Result<(), Problem> {
    let is_cut =
        |value: &str| value.matches("-----BEGIN").count() > value.matches("-----END").count();
    let setting = given.iter().find(|(_, value)| is_cut(value)).map(|(name, _)| &name[..]);
    match setting.or(given.contains_key("-----BEGIN").then_some("a setting")) {
        Some(name) => Err(Problem::new(
            format!("the PEM text of {} is cut short", name.escape_debug()),
            "end each of its lines but the last with a backslash, or name a file instead",
        )),
        None => Ok(()),
    }
}

/// One warning for each unknown name, one for all of Kafka's that have no effect, and one more for
/// each of those that asks for other behaviour.
pub(super) fn warnings(given: &Given) -> Vec<String> {
    let (ignored, unknown): (Vec<_>, Vec<_>) = given
        .keys()
        .filter(|name| !supported().any(|known| known == *name))
        .filter(|name| broker::split_listener(name).is_none())
        .partition(|name| !is_unknown(name));
    let mut warnings: Vec<_> = unknown
        .into_iter()
        .map(|name| format!("ignoring the unknown setting {name:?}{}", hint(name)))
        .collect();
    if !ignored.is_empty() {
        let names: Vec<_> = ignored.iter().map(|name| name.escape_debug().to_string()).collect();
        warnings.push(format!("these Kafka settings have no effect here: {}", names.join(", ")));
    }
    warnings.extend(ignored.iter().filter_map(|&name| differences::warning(name, &given[name])));
    warnings.extend(super::access::warning(given));
    warnings
}

/// The known setting of which `name` is almost certainly a misspelling.
pub(super) fn misspelt(name: &str) -> Option<&'static str> {
    nearest(name, supported(), |length| (length / 6).clamp(1, 2))
}

/// The broker's name for a topic's setting.
fn for_broker(name: &str) -> Option<&'static str> {
    Some(topic::find(name)?.broker.first()?.0)
}

fn hint(name: &str) -> String {
    match for_broker(name) {
        Some(for_broker) => format!("; it is a topic's, and a broker's is {for_broker}"),
        None => suggest(name, supported().chain(ignored().filter(|name| !name.ends_with('.')))),
    }
}

pub(super) fn is_ignored(name: &str) -> bool {
    ignored().any(|known| known == name || (known.ends_with('.') && name.starts_with(known)))
}

/// Whether nothing is lost if this setting has no effect.
pub(super) fn is_harmless(name: &str, value: &str) -> bool {
    is_ignored(name) || UNSAFE.iter().any(|row| row.0 == name && row.1.eq_ignore_ascii_case(value))
}

/// A misspelt known setting is unknown, even if it falls in a family of ignored names.
fn is_unknown(name: &str) -> bool {
    !supported().chain(ignored()).any(|known| known == name)
        && (!is_ignored(name) || misspelt(name).is_some())
}

fn supported() -> impl Iterator<Item = &'static str> {
    let own = broker::SETTINGS.iter().map(|row| row.0);
    own.chain(UNSAFE.iter().map(|row| row.0)).chain(topic_defaults(true))
}

fn ignored() -> impl Iterator<Item = &'static str> {
    IGNORED.lines().chain(topic_defaults(false))
}

fn topic_defaults(has_effect: bool) -> impl Iterator<Item = &'static str> {
    let settings = topic::SETTINGS.iter().filter(move |setting| setting.has_effect == has_effect);
    settings.flat_map(|setting| setting.broker).map(|&(name, _)| name)
}
