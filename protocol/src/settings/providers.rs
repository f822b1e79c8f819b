//! Kafka's config providers (KIP-297 and KIP-421), which fill in `${PROVIDER:[PATH:]KEY}` placeholders.
//!
//! Kafka leaves a placeholder that it cannot resolve as it stands, so that it becomes a rack's name
//! or a password. Here that is an error. What a provider gives is not searched for placeholders,
//! and no [`Problem`] quotes it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use regex::bytes::{Regex, RegexBuilder};

use super::properties;
use crate::Problem;

const PROVIDERS: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
const CLASSES: [&str; 3] =
    ["EnvVarConfigProvider", "FileConfigProvider", "DirectoryConfigProvider"];
/// It came before Kafka's own, which has replaced it.
const STRIMZI_VARIABLES: &str = "io.strimzi.kafka.EnvVarConfigProvider";
/// Strimzi's providers of Secrets and ConfigMaps start with this.
const STRIMZI_KUBERNETES: &str = "io.strimzi.kafka.Kubernetes";
/// In this setting, `${NAME}` refers to a regex group and is not a placeholder.
const MAPPING_RULES: &str = "ssl.principal.mapping.rules";

type Properties = BTreeMap<String, String>;

enum Provider {
    /// With the pattern that a variable's whole name must match, if there is one.
    Environment(Option<Regex>),
    File(AllowedPaths),
    Directory(AllowedPaths),
}

/// Canonical paths. With none, every path is allowed.
struct AllowedPaths(Vec<PathBuf>);

/// The settings that had placeholders. It holds secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Filled(BTreeMap<String, Substitution>);

struct Substitution {
    written: String,
    value: String,
}

/// Whether a value has a `${…}`.
pub fn has_placeholder(value: &str) -> bool {
    value.split_once("${").is_some_and(|(_, rest)| rest.contains('}'))
}

/// Fills in every placeholder of `settings`, and takes out the classes and parameters of the providers.
pub fn fill(
    settings: &mut Properties,
    environment: &[(OsString, OsString)],
) -> Result<Filled, Problem> {
    let listed = settings.get(PROVIDERS).cloned().unwrap_or_default();
    let mut providers = BTreeMap::new();
    for name in listed.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        if !providers.contains_key(name) {
            providers.insert(name, Provider::take(name, settings)?);
        }
    }
    let mut filled = Filled::default();
    for (setting, value) in settings.iter_mut().filter(|(_, value)| value.contains("${")) {
        let new = substitute(setting, value, &providers, environment).map_err(|problem| {
            let cause = format!("cannot fill in {}: {}", setting.escape_debug(), problem.cause);
            Problem { cause, ..problem }
        })?;
        if new != *value {
            let written = std::mem::replace(value, new);
            filled.0.insert(setting.clone(), Substitution { written, value: value.clone() });
        }
    }
    Ok(filled)
}

fn substitute(
    setting: &str,
    mut rest: &str,
    providers: &BTreeMap<&str, Provider>,
    environment: &[(OsString, OsString)],
) -> Result<String, Problem> {
    let mut done = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        done += before;
        let closed = after.split_once('}');
        let inside = closed.map_or(after, |(inside, _)| inside);
        let known =
            inside.split_once(':').and_then(|(name, key)| Some((providers.get(name)?, key)));
        match (known, closed) {
            (Some((provider, reference)), Some((_, tail))) if !reference.contains("${") => {
                // Editors and `echo` end a file with a line break, which is no part of a password.
                let value = provider.get(reference, environment)?;
                if value.trim().is_empty() {
                    return Err(Problem::new(
                        format!("${{{}}} is empty", inside.escape_debug()),
                        "give it a value, or write the setting without that placeholder",
                    ));
                }
                done += value.trim();
                rest = tail;
            }
            (Some(_), _) => {
                let cause = "a placeholder is not closed, or has another inside it";
                return Err(Problem::new(cause, "write it like ${PROVIDER:KEY}"));
            }
            (None, Some(_)) if inside.contains(':') || !setting.ends_with(MAPPING_RULES) => {
                // It may be part of a password, so it is not quoted.
                return Err(Problem::new(
                    format!("it has a ${{…}} placeholder that names none of {PROVIDERS}"),
                    format!(
                        "for a variable, write ${{env:NAME}} and set {PROVIDERS}=env and \
                         {PROVIDERS}.env.class={PACKAGE}{}; a value that really has ${{…}} in it \
                         must come from a provider too",
                        CLASSES[0]
                    ),
                ));
            }
            (None, _) => {
                done += "${";
                rest = after;
            }
        }
    }
    Ok(done + rest)
}

impl Provider {
    /// Takes the provider's own settings out of `settings`.
    fn take(name: &str, settings: &mut Properties) -> Result<Self, Problem> {
        let prefix = format!("{PROVIDERS}.{name}.");
        let shown = prefix.escape_debug().to_string();
        let mut take = |suffix: &str| settings.remove(&format!("{prefix}{suffix}"));
        let class = take("class").unwrap_or_default();
        let known = CLASSES.iter().position(|&one| class.strip_prefix(PACKAGE) == Some(one));
        let provider = match known.or((class == STRIMZI_VARIABLES).then_some(0)) {
            Some(0) => take("param.allowlist.pattern")
                .map(|pattern| allowlist(&pattern))
                .transpose()
                .map(Self::Environment),
            Some(1) => AllowedPaths::parse(take("param.allowed.paths")).map(Self::File),
            Some(_) => AllowedPaths::parse(take("param.allowed.paths")).map(Self::Directory),
            None if class.starts_with(STRIMZI_KUBERNETES) => {
                return Err(Problem::new(
                    format!("{shown}class reads from the Kubernetes API, which is not supported"),
                    format!(
                        "mount what it reads as files, set it to {PACKAGE}{}, and write each \
                             of its placeholders like ${{{}:/the/mount:KEY}}, with no * in the key",
                        CLASSES[2],
                        name.escape_debug()
                    ),
                ));
            }
            None => {
                let fault = if class.is_empty() { "is not set" } else { "is not supported" };
                return Err(Problem::new(
                    format!("{shown}class {fault}"),
                    format!("set it to {PACKAGE} followed by one of {}", CLASSES.join(", ")),
                ));
            }
        };
        // A misspelt restriction would restrict nothing.
        if let Some(stray) = settings.keys().find(|setting| setting.starts_with(&prefix)) {
            return Err(Problem::new(
                format!("{stray:?} is not a setting of that provider"),
                "use param.allowlist.pattern for variables, and param.allowed.paths for files",
            ));
        }
        provider.map_err(|problem| Problem { cause: shown + &problem.cause, ..problem })
    }

    /// `reference` is `KEY` or `PATH:KEY`.
    fn get(
        &self,
        reference: &str,
        environment: &[(OsString, OsString)],
    ) -> Result<String, Problem> {
        let located = reference.split_once(':').filter(|(path, _)| !path.is_empty());
        match (self, located) {
            (Self::Environment(allowlist), None) => {
                variable(reference.trim_start_matches(':'), allowlist.as_ref(), environment)
            }
            (Self::Environment(_), Some(_)) => Err(Problem::new(
                "a variable's placeholder has a path or a default value",
                "write it like ${PROVIDER:NAME}",
            )),
            (Self::File(allowed), Some((path, key))) => {
                let path = allowed.check(Path::new(path))?;
                properties::read(&path, "a properties file")?.remove(key).ok_or_else(|| {
                    Problem::new(format!("{path:?} has no {key:?}"), "add a line KEY=VALUE to it")
                })
            }
            (Self::Directory(allowed), Some((path, key))) => {
                if Path::new(key).file_name() != Some(key.as_ref()) {
                    let fix = "write it like ${PROVIDER:/the/directory:NAME}";
                    return Err(Problem::new(format!("{key:?} is not a file's name"), fix));
                }
                properties::text(&allowed.check(&Path::new(path).join(key))?, "a file")
            }
            (_, None) => Err(Problem::new(
                "a file's placeholder has no path, or no key",
                "write it like ${PROVIDER:/the/path:KEY}",
            )),
        }
    }
}

fn allowlist(pattern: &str) -> Result<Regex, Problem> {
    // As in Java, classes such as `\w` are ASCII.
    RegexBuilder::new(&format!("^(?:{pattern})$")).unicode(false).build().map_err(|_| {
        Problem::new(
            "param.allowlist.pattern is not a regular expression that is supported",
            "write it like KAFKA_.*, with no look-around or back-reference",
        )
    })
}

fn variable(
    name: &str,
    allowlist: Option<&Regex>,
    environment: &[(OsString, OsString)],
) -> Result<String, Problem> {
    let refuse = |why, fix| Problem::new(format!("the environment variable {name:?} {why}"), fix);
    if allowlist.is_some_and(|pattern| !pattern.is_match(name.as_bytes())) {
        return Err(refuse("does not match allowlist.pattern", "let that match its whole name"));
    }
    let found = environment.iter().find(|(variable, _)| variable == name);
    let (_, value) = found.ok_or_else(|| refuse("is not set", "set it, and export it"))?;
    value.to_str().map(str::to_owned).ok_or_else(|| refuse("is not UTF-8", "set it again"))
}

impl AllowedPaths {
    fn parse(list: Option<String>) -> Result<Self, Problem> {
        let list = list.unwrap_or_default();
        let paths = list.split(',').map(str::trim).filter(|path| !path.is_empty());
        let canonical = |path: &str| {
            fs::canonicalize(path).ok().filter(|_| Path::new(path).is_absolute()).ok_or_else(|| {
                Problem::new(
                    format!(
                        "param.allowed.paths has {path:?}, which is relative or does not exist"
                    ),
                    "list absolute paths that exist, with commas between them",
                )
            })
        };
        paths.map(canonical).collect::<Result<_, _>>().map(Self)
    }

    /// The path to read. Neither `..` nor a symbolic link leads out of the allowed ones.
    fn check(&self, path: &Path) -> Result<PathBuf, Problem> {
        if self.0.is_empty() {
            return Ok(path.to_owned());
        }
        let refuse = |why: String, fix| Problem::new(format!("cannot read {path:?}: {why}"), fix);
        let real = fs::canonicalize(path)
            .map_err(|error| refuse(error.to_string(), "name a file that can be read"))?;
        match self.0.iter().any(|allowed| real.starts_with(allowed)) {
            true => Ok(real),
            false => Err(refuse("it is outside allowed.paths".into(), "move it, or list it there")),
        }
    }
}

impl Filled {
    /// Whether a provider gave any of this setting's value.
    pub fn has(&self, setting: &str) -> bool {
        self.0.contains_key(setting)
    }

    /// A message about some settings, with their placeholders back in place of the values that it quotes.
    pub fn conceal(&self, mut message: String) -> String {
        for (setting, Substitution { written, value }) in &self.0 {
            if message.contains(setting) {
                // The rest of the setting, as it was written, may be a secret too.
                let is_one_placeholder =
                    written.starts_with("${") && written.find('}') == Some(written.len() - 1);
                let instead = if is_one_placeholder { written } else { "${…}" };
                for part in [&**value].into_iter().chain(value.split([',', ';']).map(str::trim)) {
                    message = message.replace(&format!("{part:?}"), &format!("{instead:?}"));
                }
            }
        }
        message
    }
}
