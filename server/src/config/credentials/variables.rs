//! The variables about keys and users that the images' scripts read, and that are not settings.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use stave_protocol::Problem;
use stave_protocol::settings::properties;

use crate::config::mounts::is_mounted;

/// Those of Apache's and Confluent's images. Each names a file.
const APACHE: [&str; 5] = [
    "KAFKA_SSL_KEYSTORE_CREDENTIALS",
    "KAFKA_SSL_KEYSTORE_FILENAME",
    "KAFKA_SSL_KEY_CREDENTIALS",
    "KAFKA_SSL_TRUSTSTORE_CREDENTIALS",
    "KAFKA_SSL_TRUSTSTORE_FILENAME",
];
/// Each may also be in a file, which the variable with [`IN_A_FILE`] after its name names.
const BITNAMI: [&str; 13] = [
    "KAFKA_BROKER_PASSWORD",
    "KAFKA_BROKER_USER",
    "KAFKA_CERTIFICATE_PASSWORD",
    "KAFKA_CLIENT_PASSWORDS",
    "KAFKA_CLIENT_USERS",
    "KAFKA_CONTROLLER_PASSWORD",
    "KAFKA_CONTROLLER_USER",
    "KAFKA_INTER_BROKER_PASSWORD",
    "KAFKA_INTER_BROKER_USER",
    "KAFKA_MOUNTED_CONF_DIR",
    "KAFKA_TLS_CLIENT_AUTH",
    "KAFKA_TLS_TRUSTSTORE_FILE",
    "KAFKA_TLS_TYPE",
];
const IN_A_FILE: &str = "_FILE";
/// Where Bitnami's image looks for mounted files. The first wins.
const BITNAMI_DIRECTORIES: [&str; 2] = ["/bitnami/kafka/config", "/opt/bitnami/kafka/config"];

/// Whether this module reads the variable, which is then no setting.
pub(in crate::config) fn is_own_variable(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| APACHE.contains(&name) || is_bitnamis(name))
}

fn is_bitnamis(name: &str) -> bool {
    BITNAMI.iter().any(|own| matches!(name.strip_prefix(own), Some("" | IN_A_FILE)))
}

#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub(super) &'a [(OsString, OsString)]);

impl Variables<'_> {
    /// A variable's value, unless that is empty.
    pub(super) fn get(self, name: &str) -> Result<Option<String>, Problem> {
        assert!(is_own_variable(name.as_ref()), "{name} is in a table");
        let file = format!("{name}{IN_A_FILE}");
        let value = match self.find(&file)?.filter(|_| is_bitnamis(&file)) {
            Some(path) => Some(read(&file, path.as_ref())?),
            None => self.find(name)?,
        };
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// Whether they were written for Bitnami's image.
    pub(super) fn are_bitnamis(self) -> bool {
        let mut names = self.0.iter().filter_map(|(variable, _)| variable.to_str());
        names.any(|variable| variable.starts_with("KAFKA_CFG_") || is_bitnamis(variable))
    }

    /// A file that is mounted where Bitnami's image looks, if the variables are for that image.
    pub(super) fn mounted(self, name: &str) -> Result<Option<PathBuf>, Problem> {
        if !self.are_bitnamis() {
            return Ok(None);
        }
        let [mounted, built_in] = BITNAMI_DIRECTORIES;
        let own = self.get("KAFKA_MOUNTED_CONF_DIR")?;
        let paths =
            [own.as_deref().unwrap_or(mounted), built_in].map(|at| Path::new(at).join(name));
        for path in paths {
            if is_mounted(&path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn find(self, name: &str) -> Result<Option<String>, Problem> {
        let Some((_, value)) = self.0.iter().rfind(|(variable, _)| variable == name) else {
            return Ok(None);
        };
        let value = value.to_str().ok_or_else(|| {
            Problem::new(format!("the value of {name} is not UTF-8"), "set it again")
        })?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }
}

/// The text of the file that `variable` leads to. The error does not quote the path, since a
/// password is easily put in its place.
pub(super) fn read(variable: &str, path: &Path) -> Result<String, Problem> {
    let text = properties::text(path, "a file").map_err(|problem| {
        let directory = path.parent().filter(|directory| directory.is_dir());
        let place = directory.map(|directory| format!(" in {directory:?}")).unwrap_or_default();
        let file = format!("the file{place} that {variable} names");
        Problem::new(problem.cause.replace(&format!("{path:?}"), &file), problem.fix)
    })?;
    Ok(text.trim().to_owned())
}
