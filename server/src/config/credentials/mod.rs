//! Keys and users that come from beside the settings: from a JAAS file, or from variables that the
//! scripts of Kafka's container images read.
//!
//! They become ordinary settings here, or a new cluster's first users, and never replace a setting
//! that is given. No file is read unless a listener needs it.

mod bitnami;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod stores;
mod users;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use stave_protocol::Problem;

use self::variables::Variables;
pub(super) use self::variables::is_own_variable;
use super::broker::{BrokerSettings, LISTENERS};
use super::{Given, Protocol};
use crate::security::sasl::{Hash, Passwords};

/// A listener that this node has, or dials.
struct Port {
    /// In lower case, as in a setting's prefix.
    name: String,
    protocol: Protocol,
    is_controller: bool,
}

/// Returns the users that a new cluster is to store.
pub(super) fn fill_in(
    given: &mut Given,
    environment: &[(OsString, OsString)],
    warn: &mut dyn FnMut(String),
) -> Result<BTreeMap<Hash, Passwords>, Problem> {
    // A setting that is wrong is reported later, with all the other checks.
    let Ok(settings) = BrokerSettings::check(given) else { return Ok(BTreeMap::new()) };
    let (ports, variables) = (ports(&settings), Variables(environment));
    let mut added = users::settings(&settings, &ports, variables, warn)?;
    bitnami::leave_out_clients(&settings, &ports, variables, &mut added)?;
    let first_users = bitnami::first_users(&settings, &ports, variables)?;
    if ports.iter().any(|port| port.protocol.has_tls()) {
        added.extend(stores::settings(&settings, variables, warn)?);
    }
    given.extend(added);
    Ok(first_users)
}

/// A file that is mounted where Bitnami's image looks, if `environment` is for that image.
pub(super) fn bitnamis_file(
    environment: &[(OsString, OsString)],
    name: &str,
) -> Result<Option<PathBuf>, Problem> {
    Variables(environment).mounted(name)
}

fn ports(settings: &BrokerSettings<'_>) -> Vec<Port> {
    let controllers = settings.list("controller.listener.names");
    let own = if settings.is_given(LISTENERS) { LISTENERS } else { "advertised.listeners" };
    let mut ports = Vec::<Port>::new();
    for item in settings.list(own).iter().chain(&controllers) {
        let name = item.split(':').next().unwrap_or_default().trim().to_lowercase();
        let is_controller = controllers.iter().any(|one| one.eq_ignore_ascii_case(&name));
        if let Ok(protocol) = Protocol::of_listener(settings, &name, is_controller)
            && ports.iter().all(|port| port.name != name)
        {
            ports.push(Port { name, protocol, is_controller });
        }
    }
    ports
}
