//! Settings in environment variables, spelt as Kafka's container images spell them.
//!
//! Other variables have the same prefixes: JVM options, and those that Kubernetes sets for a
//! service called `kafka` or `stave`. These are skipped, and any other unknown name gets a warning.

use std::ffi::{OsStr, OsString};

use stave_protocol::Problem;
use stave_protocol::settings::properties;

use super::{Given, foreign};

/// A later prefix wins. `KAFKA_CFG_` is Bitnami's.
const PREFIXES: [&str; 3] = ["KAFKA_", "KAFKA_CFG_", "STAVE_"];
/// What the variables of Kafka's scripts and images, and of Stave's tests, start with.
const OTHER_FAMILIES: [&str; 6] = ["cfg.", "kraft.cluster.id", "jmx.", "log4j.", "tools.", "soak."];

pub(super) fn settings(variables: &[(OsString, OsString)]) -> Result<Given, Problem> {
    let mut given = Given::new();
    for prefix in PREFIXES {
        for (variable, value) in variables {
            let spelt = variable.to_str().and_then(|variable| variable.strip_prefix(prefix));
            let Some(name) = spelt.map(name).filter(|name| is_setting(name)) else { continue };
            let value = value.to_str().ok_or_else(|| {
                Problem::new(format!("the value of {variable:?} is not UTF-8"), "set it again")
            })?;
            given.insert(with_protocol(prefix, name), unescaped(prefix, variable, value)?);
        }
    }
    Ok(given)
}

/// The settings that `variables` give, whatever their values.
pub(super) fn names(variables: &[(OsString, OsString)]) -> Vec<String> {
    let variables = variables.iter().filter_map(|(variable, _)| variable.to_str());
    let spelt = variables.flat_map(|one| PREFIXES.map(|prefix| one.strip_prefix(prefix))).flatten();
    spelt.map(name).filter(|name| is_setting(name)).collect()
}

/// Bitnami's image has a variable of its own for a listener's `ssl.client.auth`, and keeps the
/// underscore of a listener that is named after its protocol.
fn with_protocol(prefix: &str, name: String) -> String {
    let own = name.strip_prefix("tls.").and_then(|rest| rest.strip_suffix(".client.auth"));
    if let Some(listener) = own.filter(|_| prefix == "KAFKA_") {
        return format!("listener.name.{}.ssl.client.auth", listener.replace('.', "_"));
    }
    if prefix != "KAFKA_CFG_" {
        return name;
    }
    name.replace(".sasl.ssl.", ".sasl_ssl.").replace(".sasl.plaintext.", ".sasl_plaintext.")
}

/// Kafka's images paste a value into a properties file, so a backslash in it is an escape or
/// continues a line.
fn unescaped(prefix: &str, variable: &OsStr, value: &str) -> Result<String, Problem> {
    if prefix == "STAVE_" || !value.contains('\\') {
        return Ok(value.trim().to_owned());
    }
    properties::unescape(value).ok_or_else(|| {
        Problem::new(
            format!("the value of {variable:?} has a \\u escape that is not a character"),
            "write the character itself, or \\\\ for a backslash",
        )
    })
}

fn name(spelt: &str) -> String {
    let dashed = spelt.to_lowercase().replace("___", "-");
    Vec::from_iter(dashed.split("__").map(|part| part.replace('_', "."))).join("_")
}

/// Whether a variable steers the start-up script of Bitnami's image, or a REST proxy or an exporter
/// that shares an image with the broker.
fn is_for_an_image(name: &str) -> bool {
    const SWITCHES: [&str; 7] = [
        "client.listener.name",
        "enable.kraft",
        "kraft.bootstrap.scram.users",
        "kraft.mode",
        "min.id",
        "skip.kraft.storage.init",
        "volume.dir",
    ];
    SWITCHES.contains(&name) || name.starts_with("rest.") || name.starts_with("exporter.")
}

fn is_setting(name: &str) -> bool {
    let is_of_a_service =
        name.ends_with("service.host") || name.split('.').any(|word| word == "port");
    let is_for_a_script =
        name.ends_with(".opts") || OTHER_FAMILIES.iter().any(|family| name.starts_with(family));
    // Such as HOME or VERSION.
    let is_a_lone_word = !name.contains('.') && foreign::misspelt(name).is_none();
    !(is_of_a_service || is_for_a_script || is_for_an_image(name) || is_a_lone_word)
}
