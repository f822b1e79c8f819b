//! The `KEY=VALUE` settings that a user gives the bench's brokers.
//!
//! Each reaches a broker as one argument and never through a file, so no value is read as syntax.

use std::collections::BTreeSet;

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
/// Defaults that the bench's topic would not take, each with the flag that does set it.
const TOPIC_FLAGS: [(&str, &str); 3] = [
    ("default.replication.factor", "--replication-factor N"),
    ("min.insync.replicas", "--topic-config min.insync.replicas=N"),
    ("num.partitions", "--partitions N"),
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
        if let Some((_, flag)) = TOPIC_FLAGS.iter().find(|(default, _)| *default == name) {
            return Err(Error::with_fix(
                format!("--override {name} would not reach the bench's topic, which sets its own"),
                format!("use {flag}"),
            ));
        }
    }
    Ok(())
}

/// The value that a broker takes for `name`, which is the last.
pub(super) fn value<'a>(overrides: &'a [String], name: &str) -> Option<&'a str> {
    overrides.iter().map(|setting| split(setting)).rfind(|one| one.0 == name).map(|one| one.1)
}

/// For a report, which may be shared. A setting that a broker's `log` says it ignores may be a
/// misspelt credential, or one of Kafka's, so its value is hidden too.
pub(super) fn without_secrets(overrides: &[String], log: &str) -> Vec<String> {
    let show = |(name, value): (&str, &str)| {
        let is_secret = SECRET_NAMES.iter().any(|part| name.to_lowercase().contains(part))
            || logged_warnings(log).any(|message| says_ignored(message, name));
        format!("{name}={}", if is_secret { "[hidden]" } else { value })
    };
    overrides.iter().map(|setting| show(split(setting))).collect()
}

/// The warnings in a broker's `log` that name an override, such as one that it ignores. Each is
/// given once, though a broker repeats them whenever it starts.
pub(super) fn warnings(overrides: &[String], log: &str) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let about_one = logged_warnings(log).filter(|message| {
        let mut names = overrides.iter().map(|setting| split(setting).0);
        names.any(|name| says_ignored(message, name) || mentions(message, name))
    });
    let distinct = about_one.filter(|&message| seen.insert(message));
    distinct.map(|message| format!("the brokers say: {message}")).collect()
}

fn logged_warnings(log: &str) -> impl Iterator<Item = &str> {
    log.lines().filter_map(|line| Some(line.split_once(" WARN ")?.1.split_once(": ")?.1))
}

/// Whether `message` calls the setting unknown or without effect, and does not merely suggest it.
fn says_ignored(message: &str, name: &str) -> bool {
    let without_effect = message.split_once("no effect here: ").map_or("", |(_, names)| names);
    message.contains(&format!("unknown setting {name:?}"))
        || without_effect.split(", ").any(|listed| listed == name.escape_debug().to_string())
}

/// Whether `message` has the whole name, and not just a longer one that contains it.
fn mentions(message: &str, name: &str) -> bool {
    let mut words =
        message.split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter));
    words.any(|word| word.trim_end_matches('.') == name)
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
        assert_eq!(without_secrets(&overrides, ""), shown);
    }

    const LOG: &str = "\
        0 WARN stave: ignoring the unknown setting \"num.shard\"; did you mean num.shards?\n\
        0 WARN stave: these Kafka settings have no effect here: delegation.token.master.key, x.y\n\
        0 WARN stave: super.users is set, but every client may do anything\n";

    #[test]
    fn a_report_gets_no_value_of_a_setting_that_the_brokers_ignore() {
        let overrides =
            ["num.shard=1", "num.shards=2", "delegation.token.master.key=3", "super.users=4"];
        let shown = [
            "num.shard=[hidden]",
            "num.shards=2",
            "delegation.token.master.key=[hidden]",
            "super.users=4",
        ];
        assert_eq!(without_secrets(&overrides.map(String::from), LOG), shown);
    }

    #[test]
    fn a_warning_must_have_the_whole_name_and_is_given_once_however_often_a_broker_starts() {
        let count = |setting: &str| warnings(&[setting.to_owned()], &LOG.repeat(2)).len();
        assert_eq!(["num.shard=1", "x.y=1", "super.users=1"].map(count), [1; 3]);
        assert_eq!(["num=1", "master.key=1", "super.user=1"].map(count), [0; 3]);
    }
}
