//! Settings in environment variables, spelt as Kafka's container images spell them.
//!
//! Other variables have the same prefixes: JVM options, and those that Kubernetes sets for a
//! service called `kafka` or `stave`. These are skipped, and any other unknown name gets a warning.

use std::ffi::OsString;

use stave_protocol::Problem;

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
            given.insert(name, value.trim().to_owned());
        }
    }
    Ok(given)
}

fn name(spelt: &str) -> String {
    let dashed = spelt.to_lowercase().replace("___", "-");
    Vec::from_iter(dashed.split("__").map(|part| part.replace('_', "."))).join("_")
}

fn is_setting(name: &str) -> bool {
    let is_of_a_service =
        name.ends_with("service.host") || name.split('.').any(|word| word == "port");
    let is_for_a_script =
        name.ends_with(".opts") || OTHER_FAMILIES.iter().any(|family| name.starts_with(family));
    // Such as HOME or VERSION.
    let is_a_lone_word = !name.contains('.') && foreign::misspelt(name).is_none();
    !(is_of_a_service || is_for_a_script || is_a_lone_word)
}
