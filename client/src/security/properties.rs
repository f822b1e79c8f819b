//! A client's properties file, in Java's spelling or in librdkafka's.
//!
//! Such a file is often shared with producers and consumers, so their settings are passed over. One
//! that looks like a security setting and is not known is refused, so that a typo never leads to
//! plaintext or to a skipped check.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use stave_protocol::Problem;
use stave_protocol::settings::providers::Filled;
use stave_protocol::settings::{properties, providers};

use crate::error::Error;

const SUPPORTED: [&str; 26] = [
    "enable.ssl.certificate.verification",
    "sasl.jaas.config",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];
/// Prefixes of settings that only tune Java, that only a broker reads, or that belong to mechanisms
/// which are refused anyway.
const IGNORED: [&str; 9] = [
    "sasl.kerberos.",
    "sasl.login.refresh.",
    "sasl.oauthbearer.",
    "security.providers",
    "ssl.client.auth",
    "ssl.keymanager.algorithm",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
];
const FAMILIES: [&str; 3] = ["sasl.", "security.", "ssl."];
/// How many wrong characters still make a name a misspelling.
const TYPOS_MAX: usize = 3;
/// No more of a name is compared.
const NAME_MAX_CHARS: usize = 64;

/// It holds secrets, so it has no `Debug`.
pub(crate) struct ClientProperties {
    file: PathBuf,
    given: BTreeMap<String, String>,
    filled: Filled,
    pub(super) environment: Vec<(OsString, OsString)>,
}

impl ClientProperties {
    pub(crate) fn read(file: &Path) -> Result<Self, Error> {
        let given = properties::read(file, "a Kafka client's properties file")?;
        let environment = Vec::from_iter(std::env::vars_os());
        let mut settings =
            Self { file: file.to_owned(), given, filled: Filled::default(), environment };
        if settings.given.is_empty() {
            return Err(
                settings.fault("there is no setting", "check that the file was saved whole")
            );
        }
        settings.given.keys().try_for_each(|name| settings.check_name(name))?;
        let filled = providers::fill(&mut settings.given, &settings.environment);
        settings.filled = filled.map_err(|problem| settings.problem(problem))?;
        if !settings.has("security.protocol") && settings.given.iter().any(mentions_security) {
            return Err(settings.fault(
                "there are settings for security, and no security.protocol",
                "add a line such as security.protocol=SASL_SSL, or PLAINTEXT if that is meant",
            ));
        }
        Ok(settings)
    }

    /// Whether the file has this setting, even with an empty value.
    pub(super) fn has(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// A setting's value, unless that is empty.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The name and value of whichever of these synonyms is set. Fails if two of them disagree.
    pub(super) fn one_of<'a>(&self, names: &[&'a str]) -> Result<Option<(&'a str, &str)>, Error> {
        let mut set = names.iter().filter_map(|&name| Some((name, self.get(name)?)));
        let Some((name, value)) = set.next() else { return Ok(None) };
        match set.find(|(_, other)| *other != value) {
            Some((other, _)) => Err(self.conflict(name, other)),
            None => Ok(Some((name, value))),
        }
    }

    pub(crate) fn fault(&self, cause: impl Display, fix: impl Display) -> Error {
        let cause = self.filled.conceal(cause.to_string());
        Error::with_fix(format_args!("in {:?}, {cause}", self.file), fix)
    }

    pub(super) fn problem(&self, problem: Problem) -> Error {
        self.fault(problem.cause, problem.fix)
    }

    pub(super) fn conflict(&self, one: &str, other: &str) -> Error {
        self.fault(format_args!("{one} and {other} disagree"), "keep only one of them")
    }

    pub(super) fn wrong_choice(&self, name: &str, choices: &[&str]) -> Error {
        let is_word =
            |value: &str| value.chars().all(|one| one.is_alphanumeric() || "-_.\"'".contains(one));
        let cause = match self.get(name) {
            None => format!("{name} has no value"),
            Some(_) if self.filled.has(name) => format!("{name} cannot be what was filled in"),
            Some(value) if is_word(value) => format!("{name} cannot be {value}"),
            // Lines may have run together, and the next be a password's.
            Some(_) => format!("{name} has more than one word"),
        };
        let fix =
            format!("set it to one of {}, with no quotes and nothing after it", choices.join(", "));
        self.fault(cause, fix)
    }

    fn check_name(&self, name: &str) -> Result<(), Error> {
        if SUPPORTED.contains(&name) || IGNORED.iter().any(|start| name.starts_with(start)) {
            return Ok(());
        }
        let plain = name.to_lowercase().replace(['_', '-'], ".");
        let plain = String::from_iter(plain.chars().take(NAME_MAX_CHARS));
        let distances = SUPPORTED.map(|known| (strsim::damerau_levenshtein(&plain, known), known));
        let (typos, nearest) = distances.into_iter().min().expect("there are names");
        // A password's line that has lost its equals sign is all name.
        let is_whole = self.get(name).is_some() && !plain.contains("pas");
        let shown = if is_whole { format!("{name:?}") } else { format!("a name like {nearest}") };
        if typos <= TYPOS_MAX {
            return Err(
                self.fault(format_args!("{shown} is misspelt"), format_args!("write {nearest}"))
            );
        }
        if FAMILIES.iter().any(|start| plain.starts_with(start)) {
            return Err(self.fault(
                format_args!("{shown} is not a security setting that is supported"),
                "correct the line or take it out: docs/security.md lists the settings",
            ));
        }
        Ok(())
    }
}

/// Catches a security setting that is too mangled to match any name: by a prefix, `export`, JSON,
/// or a table's row.
fn mentions_security((name, value): (&String, &String)) -> bool {
    let line = format!("{name} {value}").to_lowercase();
    // With an equals sign, a stray backslash has joined the next line to it.
    let is_free_text =
        (name.ends_with(".id") || name.ends_with(".servers")) && !value.contains('=');
    let words = ["sasl", "security", "ssl", "tls"];
    let text = if is_free_text { &name.to_lowercase() } else { &line };
    text.split(|one: char| !one.is_alphabetic()).any(|word| words.contains(&word))
}
