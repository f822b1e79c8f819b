//! The `ssl.` settings that the scripts of Apache's, Confluent's and Bitnami's images would write.

use std::path::Path;

use stave_protocol::Problem;

use super::variables::{Variables, read};
use crate::config::Given;
use crate::config::broker::BrokerSettings;

/// Where Apache's and Confluent's images look for the files that their variables name.
const SECRETS: &str = "/etc/kafka/secrets";

const CLIENT_AUTH: &str = "ssl.client.auth";
const KEY: &str = "ssl.keystore.key";
const KEY_FILE: &str = "ssl.keystore.location";
const KEY_PASSWORD: &str = "ssl.key.password";
const KEY_STORE_PASSWORD: &str = "ssl.keystore.password";
const TRUST: &str = "ssl.truststore.certificates";
const TRUST_FILE: &str = "ssl.truststore.location";
const TRUST_PASSWORD: &str = "ssl.truststore.password";

pub(super) fn settings(
    settings: &BrokerSettings<'_>,
    variables: Variables<'_>,
    warn: &mut dyn FnMut(String),
) -> Result<Given, Problem> {
    let mut stores = Stores { given: settings.given(), added: Given::new(), variables, warn };
    stores.add_apaches()?;
    stores.add_bitnamis()?;
    Ok(stores.added)
}

struct Stores<'a> {
    given: &'a Given,
    added: Given,
    variables: Variables<'a>,
    warn: &'a mut dyn FnMut(String),
}

impl Stores<'_> {
    fn add_apaches(&mut self) -> Result<(), Problem> {
        let variables = self.variables;
        let path = |variable: &str| {
            variables.get(variable).map(|name| name.map(|name| Path::new(SECRETS).join(name)))
        };
        for (variable, setting) in [
            ("KAFKA_SSL_KEYSTORE_FILENAME", KEY_FILE),
            ("KAFKA_SSL_TRUSTSTORE_FILENAME", TRUST_FILE),
        ] {
            if let Some(path) = path(variable)? {
                self.offer(variable, setting, path.display().to_string());
            }
        }
        for (variable, setting) in [
            ("KAFKA_SSL_KEYSTORE_CREDENTIALS", KEY_STORE_PASSWORD),
            ("KAFKA_SSL_KEY_CREDENTIALS", KEY_PASSWORD),
            ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", TRUST_PASSWORD),
        ] {
            match path(variable)?.map(|path| read(variable, &path)) {
                None => {}
                Some(Ok(password)) => self.offer(variable, setting, password),
                // The images do not read this one unless clients' certificates are checked.
                Some(Err(problem)) if setting == TRUST_PASSWORD || self.has(setting) => {
                    (self.warn)(problem.cause);
                }
                Some(Err(problem)) => {
                    let fix = format!("put the password in a file in {SECRETS}, and name that");
                    return Err(Problem::new(problem.cause, fix));
                }
            }
        }
        Ok(())
    }

    fn add_bitnamis(&mut self) -> Result<(), Problem> {
        let variables = self.variables;
        let kind = variables.get("KAFKA_TLS_TYPE")?;
        let extension = match kind.as_deref().map(str::to_uppercase).as_deref() {
            None | Some("JKS") => "jks",
            Some("PEM") => "pem",
            Some(_) => return Err(Problem::new("KAFKA_TLS_TYPE is unknown", "use JKS or PEM")),
        };
        let mounted = |name: &str| variables.mounted(&format!("certs/kafka.{name}"));
        let key_store = mounted(&format!("keystore.{extension}"))?;
        match (&key_store, mounted("keystore.key")?.filter(|_| extension == "pem")) {
            _ if self.has(KEY_FILE) => {}
            (Some(chain), Some(key)) => {
                self.add(KEY, read("KAFKA_TLS_TYPE", &key)?);
                self.add("ssl.keystore.certificate.chain", read("KAFKA_TLS_TYPE", chain)?);
            }
            (Some(store), None) => self.add(KEY_FILE, store.display().to_string()),
            (None, _) => {}
        }
        if let Some(path) = variables.get("KAFKA_TLS_TRUSTSTORE_FILE")? {
            self.offer("KAFKA_TLS_TRUSTSTORE_FILE", TRUST_FILE, path);
        } else if let Some(path) = mounted(&format!("truststore.{extension}"))? {
            self.add(TRUST_FILE, path.display().to_string());
        }
        let password = variables.get("KAFKA_CERTIFICATE_PASSWORD")?;
        if let Some(password) = &password {
            for setting in [KEY_STORE_PASSWORD, KEY_PASSWORD, TRUST_PASSWORD] {
                self.offer("KAFKA_CERTIFICATE_PASSWORD", setting, password.clone());
            }
        }
        match (variables.get("KAFKA_TLS_CLIENT_AUTH")?, self.value(CLIENT_AUTH)) {
            (Some(wanted), Some(given)) if !wanted.eq_ignore_ascii_case(given) => {
                let cause = format!("KAFKA_TLS_CLIENT_AUTH and {CLIENT_AUTH} disagree");
                return Err(Problem::new(cause, "keep one of them"));
            }
            (Some(wanted), _) => self.add(CLIENT_AUTH, wanted),
            // This image asks for clients' certificates unless it is told not to, and Kafka does not.
            (None, _) if kind.is_some() || password.is_some() || key_store.is_some() => {
                self.add(CLIENT_AUTH, "required".to_owned());
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// Adds what a variable asks for, and warns if a setting overrules it.
    fn offer(&mut self, variable: &str, setting: &str, value: String) {
        if self.has(setting) && self.value(setting) != Some(&value) {
            (self.warn)(format!("{variable} does not decide {setting}, which is already set"));
        }
        self.add(setting, value);
    }

    fn add(&mut self, setting: &str, value: String) {
        if !self.has(setting) {
            self.added.insert(setting.to_owned(), value);
        }
    }

    /// A store's text counts as its file.
    fn has(&self, setting: &str) -> bool {
        let inline = match setting {
            KEY_FILE => KEY,
            TRUST_FILE => TRUST,
            other => other,
        };
        self.value(setting).or(self.value(inline)).is_some()
    }

    fn value(&self, setting: &str) -> Option<&String> {
        self.added.get(setting).or(self.given.get(setting)).filter(|value| !value.is_empty())
    }
}
