//! What the process logs, and the levels that an operator changes while it runs (KIP-412).
//!
//! The loggers have Kafka's names, and each stands for the modules that do the same job here. As in
//! Kafka, a change lasts until the process ends.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::{EnvFilter, Registry, reload};

/// Openraft reports each failed call to a stopped peer as an error, many times a second.
const DEFAULT_FILTER: &str = "info,openraft=off,glommio=error";
/// The target of the line for each request. It does not follow the root's level.
pub(crate) const REQUESTS: &str = "requests";
pub(crate) const ROOT: &str = "root";
const LEVELS: [&str; 7] = ["OFF", "FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"];

/// Each logger's name, and how the targets of its events begin.
const LOGGERS: &[(&str, &str)] = &[
    (ROOT, ""),
    ("glommio", "glommio"),
    ("kafka", "stave"),
    ("kafka.authorizer.logger", "stave_server::kafka::access"),
    ("kafka.controller", "stave_server::cluster::control"),
    ("kafka.coordinator", "stave_server::coordinator"),
    ("kafka.log", "stave_engine"),
    ("kafka.network", "stave_server::kafka::listener"),
    ("kafka.request.logger", REQUESTS),
    ("kafka.server", "stave_server"),
    ("openraft", "openraft"),
    ("org.apache.kafka", "stave"),
    ("org.apache.kafka.controller", "stave_server::cluster::control"),
    ("org.apache.kafka.raft", "stave_server::cluster::raft"),
    ("org.apache.kafka.storage.internals.log.LogCleaner", "stave_engine::replicas::cleaner"),
    ("state.change.logger", "stave_engine::replicas::replication"),
];

static PROCESS: LazyLock<Mutex<Loggers>> =
    LazyLock::new(|| Loggers::new(std::env::var(EnvFilter::DEFAULT_ENV).ok().as_deref()).into());

/// The filter for the process's subscriber. It starts from `RUST_LOG`, and then follows the changes
/// that clients make to the broker's loggers.
pub fn log_filter() -> reload::Layer<EnvFilter, Registry> {
    loggers().attach()
}

pub(crate) fn loggers() -> MutexGuard<'static, Loggers> {
    PROCESS.lock().expect("no holder panics")
}

pub(crate) struct Loggers {
    /// The directives that the process started with.
    initial: String,
    /// The levels that have been set since, by target.
    changed: BTreeMap<&'static str, &'static str>,
    filter: Option<reload::Handle<EnvFilter, Registry>>,
}

/// A checked change to one logger.
pub(crate) struct LevelChange {
    target: &'static str,
    /// `None` returns to the level from the start.
    level: Option<&'static str>,
}

impl LevelChange {
    /// The error is the message for INVALID_CONFIG.
    pub(crate) fn new(logger: &str, level: Option<&str>) -> Result<Self, String> {
        let Some(&(_, target)) = LOGGERS.iter().find(|row| row.0 == logger) else {
            let names = Vec::from_iter(LOGGERS.iter().map(|row| row.0)).join(", ");
            return Err(format!("the loggers are {names}, and not {logger:?}"));
        };
        let known = |level| {
            let found = LEVELS.into_iter().find(|&known| known == level);
            found.ok_or_else(|| format!("the levels are {}, and not {level:?}", LEVELS.join(", ")))
        };
        Ok(Self { target, level: level.map(known).transpose()? })
    }
}

impl Loggers {
    fn new(from_environment: Option<&str>) -> Self {
        let given = from_environment.filter(|text| EnvFilter::builder().parse(text).is_ok());
        let initial = format!("{REQUESTS}=warn,{}", given.unwrap_or(DEFAULT_FILTER));
        Self { initial, changed: BTreeMap::new(), filter: None }
    }

    fn attach(&mut self) -> reload::Layer<EnvFilter, Registry> {
        let (layer, handle) = reload::Layer::new(self.filter());
        self.filter = Some(handle);
        layer
    }

    /// Each logger's name, and the level in force.
    pub(crate) fn levels(&self) -> Vec<(&'static str, String)> {
        let mut levels = BTreeMap::from([(String::new(), "OFF".to_owned())]);
        // A directive for a span or a field says nothing of a whole target.
        let plain = self.initial.split(',').filter(|one| !one.is_empty() && !one.contains('['));
        for targets in plain.filter_map(|one| one.parse::<Targets>().ok()) {
            for (target, level) in targets.iter().chain(targets.default_level().map(|it| ("", it)))
            {
                levels.insert(target.to_owned(), level.to_string().to_uppercase());
            }
        }
        levels.extend(self.changed.iter().map(|(&target, &level)| (target.into(), level.into())));
        let level = |target: &str| {
            let longest = levels.iter().rfind(|(start, _)| target.starts_with(start.as_str()));
            longest.expect("the root covers every target").1.clone()
        };
        LOGGERS.iter().map(|&(name, target)| (name, level(target))).collect()
    }

    pub(crate) fn change(&mut self, changes: impl IntoIterator<Item = LevelChange>) {
        for LevelChange { target, level } in changes {
            match level {
                Some(level) => self.changed.insert(target, level),
                None => self.changed.remove(target),
            };
        }
        if let Some(handle) = &self.filter {
            // This fails only if the subscriber is gone, and then nothing is logged at all.
            _ = handle.reload(self.filter());
        }
    }

    /// Of two directives for one target, the later counts.
    fn filter(&self) -> EnvFilter {
        let changed = self.changed.iter().map(|(&target, &level)| {
            // No event here is above an error.
            let level = if level == "FATAL" { "OFF" } else { level };
            if target.is_empty() { level.to_owned() } else { format!("{target}={level}") }
        });
        let all = Vec::from_iter([self.initial.clone()].into_iter().chain(changed));
        EnvFilter::builder().parse_lossy(all.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(loggers: &Loggers, name: &str) -> String {
        loggers.levels().into_iter().find(|row| row.0 == name).unwrap().1
    }

    #[test]
    fn a_logger_has_its_own_level_or_else_that_of_the_nearest_above_it() {
        let mut loggers = Loggers::new(None);
        let names = [ROOT, "kafka.log", "kafka.controller", "openraft", "kafka.request.logger"];
        for (name, new, expected) in [
            (ROOT, Some("DEBUG"), ["DEBUG", "DEBUG", "DEBUG", "OFF", "WARN"]),
            ("kafka.server", Some("FATAL"), ["DEBUG", "DEBUG", "FATAL", "OFF", "WARN"]),
            ("openraft", Some("WARN"), ["DEBUG", "DEBUG", "FATAL", "WARN", "WARN"]),
            ("kafka.server", None, ["DEBUG", "DEBUG", "DEBUG", "WARN", "WARN"]),
            ("openraft", None, ["DEBUG", "DEBUG", "DEBUG", "OFF", "WARN"]),
        ] {
            loggers.change([LevelChange::new(name, new).unwrap()]);
            assert_eq!(names.map(|name| level(&loggers, name)), expected, "{name}");
        }
    }

    #[test]
    fn the_first_levels_come_from_the_environment_unless_it_is_malformed() {
        for (given, root, log) in [
            ("warn,stave_engine=trace,stave[span]=debug", "WARN", "TRACE"),
            ("stave=debug,", "OFF", "DEBUG"),
            ("stave=loud", "INFO", "INFO"),
        ] {
            let loggers = Loggers::new(Some(given));
            assert_eq!([level(&loggers, ROOT), level(&loggers, "kafka.log")], [root, log]);
        }
    }

    #[test]
    fn every_logger_is_documented_and_names_a_module_that_exists() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let page = std::fs::read_to_string(root.join("docs/administration.md")).unwrap();
        for (name, target) in LOGGERS {
            assert!(page.contains(&format!("`{name}`")), "{name}");
            if let Some((krate, module)) = target.trim_start_matches("stave_").split_once("::") {
                let path = root.join(krate).join("src").join(module.replace("::", "/"));
                assert!(path.is_dir() || path.with_extension("rs").is_file(), "{target}");
            }
        }
    }
}
