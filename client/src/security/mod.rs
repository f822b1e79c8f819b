//! How a client protects its connections and says who it is, by a Kafka client's properties.
//!
//! No password or key reaches an error or `Debug`, and nor does a line that might be part of one.

mod authority;
mod properties;
mod stores;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeMap;
use std::fmt;

pub use authority::{Authority, Issued};
pub(crate) use properties::ClientProperties;
use stave_protocol::Problem;
use stave_protocol::scram::{Hash, Mechanism};
use stave_protocol::settings::jaas;
use tls::Tls;

use crate::error::{ClientError, Error};

/// Each with whether it has TLS, and whether it has SASL.
const PROTOCOLS: [(&str, bool, bool); 4] = [
    ("PLAINTEXT", false, false),
    ("SSL", true, false),
    ("SASL_PLAINTEXT", false, true),
    ("SASL_SSL", true, true),
];

/// In the order in which an error lists them.
const MECHANISMS: [Mechanism; 3] =
    [Mechanism::Plain, Mechanism::Scram(Hash::Sha256), Mechanism::Scram(Hash::Sha512)];

/// Plaintext by default.
#[derive(Debug, Default)]
pub(crate) struct Security {
    pub(crate) tls: Option<Tls>,
    pub(crate) login: Option<Login>,
}

impl Security {
    pub(crate) fn new(settings: &ClientProperties) -> Result<Self, Error> {
        if !settings.has("security.protocol") {
            return Ok(Self::default());
        }
        let protocol = settings.get("security.protocol").unwrap_or_default();
        let known = PROTOCOLS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(protocol));
        let &(_, has_tls, has_sasl) = known.ok_or_else(|| {
            settings.wrong_choice("security.protocol", &PROTOCOLS.map(|(name, ..)| name))
        })?;
        Ok(Self {
            tls: has_tls.then(|| Tls::new(settings)).transpose()?,
            login: has_sasl.then(|| login(settings)).transpose()?,
        })
    }

    /// Kafka's name for it.
    pub(crate) fn protocol(&self) -> &'static str {
        let layers = (self.tls.is_some(), self.login.is_some());
        let named = PROTOCOLS.iter().find(|&&(_, has_tls, has_sasl)| (has_tls, has_sasl) == layers);
        named.expect("every combination has a name").0
    }

    /// Gives an error of TLS its cause and its fix.
    pub(crate) fn explain(&self, error: ClientError) -> ClientError {
        match (&self.tls, error) {
            (Some(tls), ClientError::Io(error)) => tls.explain(error),
            (_, error) => error,
        }
    }
}

fn login(settings: &ClientProperties) -> Result<Login, Error> {
    let chosen = settings.one_of(&["sasl.mechanism", "sasl.mechanisms"])?;
    let (name, chosen) = chosen.unwrap_or(("sasl.mechanism", ""));
    let mechanism = MECHANISMS.into_iter().find(|one| one.name().eq_ignore_ascii_case(chosen));
    let mechanism =
        mechanism.ok_or_else(|| settings.wrong_choice(name, &MECHANISMS.map(Mechanism::name)))?;
    let options = jaas_options(settings)?;
    let field = |option: &str| {
        let in_line = options.get(option).map(String::as_str);
        let name = format!("sasl.{option}");
        match (in_line, settings.get(&name)) {
            (Some(one), Some(other)) if one != other => Err(settings.conflict("sasl.jaas.config", &name)),
            (Some(value), _) | (None, Some(value)) if !value.is_empty() && !value.contains('\0') => {
                Ok(value.to_owned())
            }
            _ => Err(settings.fault(
                format_args!("SASL has no usable {option}"),
                "set sasl.username and sasl.password, or put username=\"...\" password=\"...\" in sasl.jaas.config",
            )),
        }
    };
    if options.get("tokenauth").is_some_and(|on| on.eq_ignore_ascii_case("true")) {
        let cause = "sasl.jaas.config asks for a delegation token, which is not supported";
        return Err(settings.fault(cause, "log in with a user and a password"));
    }
    Ok(Login { mechanism, user: field("username")?, password: field("password")? })
}

fn jaas_options(settings: &ClientProperties) -> Result<BTreeMap<String, String>, Error> {
    let Some(line) = settings.get("sasl.jaas.config") else {
        let has_login = settings.has("sasl.username") || settings.has("sasl.password");
        return if has_login { Ok(BTreeMap::new()) } else { Ok(jaas_file_options(settings)?) };
    };
    // To Java these are letters, so they would become part of the password.
    let options = match line.contains("=“") {
        true => Err("its values are not in plain quotes".to_owned()),
        false => jaas::options(line),
    };
    let options = options.map_err(|why| {
        let fix = match line.contains(['\u{a0}', '“', '”']) {
            true => "it has no-break spaces or curly quotes, as from a web page: type plain ones",
            false => "write it like org.apache.kafka.common.security.scram.ScramLoginModule required username=\"NAME\" password=\"PASSWORD\"; on one line, or with a backslash at the end of all but the last",
        };
        settings.fault(format_args!("sasl.jaas.config cannot be used: {why}"), fix)
    });
    options.map(BTreeMap::from_iter)
}

/// The login in the JAAS file that `KAFKA_OPTS` names, if it names one.
fn jaas_file_options(settings: &ClientProperties) -> Result<BTreeMap<String, String>, Problem> {
    let Some(file) = jaas::File::read(&settings.environment, None)? else {
        return Ok(BTreeMap::new());
    };
    let mut entries = file.section("KafkaClient").unwrap_or_default().iter();
    let entry = entries.find(|entry| jaas::MODULES.contains(&entry.module.as_str()));
    file.options(entry.ok_or_else(|| {
        file.refuse(
            "it has no KafkaClient section with Kafka's PlainLoginModule or ScramLoginModule",
            "add one, or put sasl.jaas.config in the file of --command-config",
        )
    })?)
}

#[derive(PartialEq, Eq)]
pub(crate) struct Login {
    pub(crate) mechanism: Mechanism,
    pub(crate) user: String,
    pub(crate) password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} by {}", self.user, self.mechanism.name())
    }
}
