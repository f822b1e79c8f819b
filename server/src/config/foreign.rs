//! Settings that Stave does not act on: Kafka's other ones, and names that nobody knows.
//!
//! Ignoring one earns a warning, unless it would leave the broker less safe than its operator
//! believes. Then the start stops. Values are never logged, since some are passwords.

use super::source::Given;
use super::{broker, topic};
use crate::StartError;

/// Name, its harmless value, what it asks for, and the fix.
pub(super) const UNSAFE: &[(&str, &str, &str, &str)] = &[
    ("authorizer.class.name", "", "access control", "remove it, if every client may do anything"),
    ("create.topic.policy.class.name", "", "a Java policy", "remove it, if any topic is allowed"),
    ("alter.config.policy.class.name", "", "a Java policy", "remove it, if any change is allowed"),
    (
        "security.inter.broker.protocol",
        "PLAINTEXT",
        "TLS or SASL between brokers",
        "remove it, if you trust the brokers' network",
    ),
    (
        "zookeeper.connect",
        "",
        "a cluster that ZooKeeper runs",
        "remove it, and list the voters in controller.quorum.voters",
    ),
];

/// Kafka's other broker settings, one a line. A name that ends in a dot stands for a family.
const IGNORED: &str = include_str!("ignored.txt");

pub(super) fn refuse_unsafe(given: &Given) -> Result<(), StartError> {
    for &(name, harmless, feature, fix) in UNSAFE {
        if let Some(value) = given.get(name).filter(|value| !value.eq_ignore_ascii_case(harmless)) {
            let cause = format!("{name}={value:?} asks for {feature}, which is not supported");
            return Err(StartError::new(cause, fix));
        }
    }
    Ok(())
}

/// One warning for each unknown name, and one for all of Kafka's that have no effect.
pub(super) fn warnings(given: &Given) -> Vec<String> {
    let (ignored, unknown): (Vec<_>, Vec<_>) = given
        .keys()
        .filter(|name| !heeded().any(|known| known == *name))
        .partition(|name| is_ignored(name));
    let mut warnings: Vec<_> = unknown
        .into_iter()
        .map(|name| format!("ignoring the unknown setting {name:?}{}", hint(name)))
        .collect();
    if !ignored.is_empty() {
        let names: Vec<_> = ignored.iter().map(|name| name.escape_debug().to_string()).collect();
        warnings.push(format!("these Kafka settings have no effect here: {}", names.join(", ")));
    }
    warnings
}

/// The end of a message about an unknown `name`: the nearest known one, if any is near.
pub(super) fn suggest(name: &str, known: impl Iterator<Item = &'static str>) -> String {
    let name = name.to_lowercase().replace(['_', '-'], ".");
    known
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= candidate.len() / 3)
        .map(|candidate| (strsim::osa_distance(&name, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len() / 3)
        .min()
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean {nearest}?"))
}

fn hint(name: &str) -> String {
    match topic::find(name).and_then(|setting| setting.broker.first()) {
        Some((for_broker, _)) => format!("; it is a topic's, and a broker's is {for_broker}"),
        None => suggest(name, heeded().chain(ignored().filter(|name| !name.ends_with('.')))),
    }
}

pub(super) fn is_ignored(name: &str) -> bool {
    ignored().any(|known| known == name || (known.ends_with('.') && name.starts_with(known)))
}

fn heeded() -> impl Iterator<Item = &'static str> {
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
