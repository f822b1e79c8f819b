//! The `KEY=VALUE` settings that a user gives the bench's brokers.
//!
//! Each reaches a broker as one argument and never through a file, so no value is read as syntax.

use stave_client::Error;

/// These make the brokers one cluster, on their own ports and in their own directory.
const RESERVED: [&str; 11] = [
    "advertised.listeners",
    "broker.id",
    "controller.listener.names",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "listeners",
    "log.dir",
    "log.dirs",
    "metadata.log.dir",
    "node.id",
    "process.roles",
];
/// Parts of the names of the settings that may hold a credential.
const SECRET_NAMES: [&str; 4] = ["jaas", "keystore.key", "password", "secret"];

/// As a broker reads it.
fn split(setting: &str) -> (&str, &str) {
    let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
    (name.trim(), value.trim())
}

/// Whether the values are valid is for the brokers to say.
pub(super) fn check(overrides: &[String]) -> Result<(), Error> {
    for (name, _) in overrides.iter().map(|setting| split(setting)) {
        if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_graphic()) {
            return Err(Error::with_fix(
                format!("{name:?} is not the name of a setting"),
                "give each setting its own flag, like --override num.shards=2",
            ));
        }
        if RESERVED.contains(&name) {
            return Err(Error::with_fix(
                format!("--override cannot set {name}, which the bench chooses for each broker"),
                "use --brokers and --data-dir, or start a cluster and give --bootstrap-server",
            ));
        }
    }
    Ok(())
}

/// The value that a broker takes for `name`, which is the last.
pub(super) fn value<'a>(overrides: &'a [String], name: &str) -> Option<&'a str> {
    overrides.iter().map(|setting| split(setting)).rfind(|one| one.0 == name).map(|one| one.1)
}

/// For a report, which may be shared.
pub(super) fn without_secrets(overrides: &[String]) -> Vec<String> {
    let show = |(name, value): (&str, &str)| {
        let is_secret = SECRET_NAMES.iter().any(|part| name.to_lowercase().contains(part));
        format!("{name}={}", if is_secret { "[hidden]" } else { value })
    };
    overrides.iter().map(|setting| show(split(setting))).collect()
}

/// The warnings in a broker's `log` that name an override, such as one that it ignores.
pub(super) fn warnings(overrides: &[String], log: &str) -> Vec<String> {
    let messages = log.lines().filter_map(|line| line.split_once(" WARN ")?.1.split_once(": "));
    let about_one = messages.filter(|(_target, message)| {
        overrides.iter().any(|setting| message.contains(split(setting).0))
    });
    about_one.map(|(_target, message)| format!("the brokers say: {message}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_be_one_word_that_the_bench_does_not_set() {
        let passes = |setting: &str| check(&[setting.to_owned()]).is_ok();
        assert!(passes(" num.shards = 2") && passes("broker.rack=a\nnode.id=7"));
        assert!(!passes("=1") && !passes("a\nnode.id=7") && !passes(" log.dirs =/data"));
    }

    #[test]
    fn the_last_value_wins_and_a_report_gets_no_secret() {
        let overrides = ["num.shards=1", "ssl.key.password=x", "num.shards = 2"].map(String::from);
        assert_eq!(value(&overrides, "num.shards"), Some("2"));
        let shown = ["num.shards=1", "ssl.key.password=[hidden]", "num.shards=2"];
        assert_eq!(without_secrets(&overrides), shown);
    }
}
