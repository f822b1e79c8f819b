//! What Kafka's container images take for granted when a setting is left out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stave_protocol::Problem;

use super::address::{address, is_loopback};
use super::broker::LISTENERS;
use super::mounts::is_mounted;
use super::network::ADVERTISED;
use super::{Given, credentials, environment, foreign, kind};
use crate::net::Address;

/// Where Confluent's and Bitnami's images keep data by default, so where their users mount a volume.
const VOLUMES: [&str; 2] = ["/var/lib/kafka/data", "/bitnami/kafka"];
/// Where Apache's image looks for a mounted file of settings.
pub(super) const APACHES_FILE: &str = "/mnt/shared/config/server.properties";

/// The file that Bitnami's or Apache's image would read, if `variables` were written for an image.
pub(super) fn mounted_file(
    variables: &[(OsString, OsString)],
    apaches: &Path,
    warn: &mut dyn FnMut(String),
) -> Result<Option<PathBuf>, Problem> {
    let found = match credentials::bitnamis_file(variables, "server.properties") {
        Ok(None) => is_mounted(apaches).map(|is_there| is_there.then(|| apaches.to_owned())),
        bitnamis => bitnamis,
    };
    if kafkas_settings(variables).is_empty()
        && variables.iter().all(|(name, _)| name != "CLUSTER_ID")
    {
        // The file would not be read, so a failure to look for it changes nothing.
        if let Ok(Some(path)) = found {
            warn(format!("ignoring {path:?}: name it as the file of settings if it is meant"));
        }
        return Ok(None);
    }
    let Some(path) = found? else { return Ok(None) };
    warn(format!("no file of settings is named, so {path:?} is read, as in Kafka's images"));
    Ok(Some(path))
}

/// The settings that `KAFKA_` variables give.
fn kafkas_settings(variables: &[(OsString, OsString)]) -> Vec<String> {
    let mut kafkas = variables.to_vec();
    kafkas.retain(|(name, _)| name.as_encoded_bytes().starts_with(b"KAFKA_"));
    environment::names(&kafkas)
}

pub(super) fn fill_in(
    given: &mut Given,
    variables: &[(OsString, OsString)],
    warn: &mut dyn FnMut(String),
) {
    let is_in_container = kafkas_settings(variables).iter().any(|name| name == ADVERTISED);
    if let Some(listeners) = listeners(given, is_in_container) {
        given.insert(LISTENERS.to_owned(), listeners);
    }
    if !environment::names(variables).is_empty() {
        unused_volume(given, &VOLUMES).into_iter().for_each(warn);
    }
}

/// The `listeners` that follow from the advertised ones, if there are none of the node's own: the
/// same names and ports, on every interface.
///
/// A container that advertises `localhost` to clients is reached through a published port, which does not
/// lead to its own loopback. Anywhere else a loopback address stays on loopback.
fn listeners(given: &Given, is_in_container: bool) -> Option<String> {
    // A misspelt `listeners` may have been meant to keep the node off some interface.
    let is_listeners = |name: &str| foreign::misspelt(name) == Some(LISTENERS);
    if given.iter().any(|(name, value)| !value.is_empty() && is_listeners(name)) {
        return None;
    }
    let names = given.get("controller.listener.names").map_or("CONTROLLER", String::as_str);
    let mut all = Vec::new();
    for item in kind::list(given.get(ADVERTISED)?) {
        let (name, advertised) = item.split_once("://")?;
        let Address { host, port } = address(advertised)?;
        let is_published =
            is_in_container && !kind::list(names).any(|one| one.eq_ignore_ascii_case(name));
        let host = if is_loopback(&host) && !is_published { host } else { String::new() };
        all.push((name, Address { host, port }));
    }
    if all.is_empty() {
        return None;
    }
    let controller = kind::list(names).next();
    let unlisted = controller.filter(|one| !all.iter().any(|own| own.0.eq_ignore_ascii_case(one)));
    if let Some((name, Address { host, port })) = unlisted.zip(as_voter(given)) {
        let host = if is_loopback(&host) { host } else { String::new() };
        all.push((name, Address { host, port }));
    }
    Some(Vec::from_iter(all.iter().map(|(name, bind)| format!("{name}://{bind}"))).join(","))
}

/// This node's address in `controller.quorum.voters`.
fn as_voter(given: &Given) -> Option<Address> {
    let id = given.get("node.id").or(given.get("broker.id"))?;
    let mut voters = kind::list(given.get("controller.quorum.voters")?);
    voters.find_map(|voter| address(voter.strip_prefix(id.as_str())?.strip_prefix('@')?))
}

/// Warns if data would stay in the container, though one of `volumes` exists or may exist.
pub(super) fn unused_volume(given: &Given, volumes: &[&str]) -> Option<String> {
    let is_placed = ["log.dirs", "log.dir"].iter().any(|name| given.contains_key(*name));
    let may_exist = |volume: &Path| volume.is_dir() || is_mounted(volume).is_err();
    let volume = volumes.iter().find(|volume| !is_placed && may_exist(Path::new(volume)))?;
    Some(format!(
        "no data goes to {volume}, as it would in Kafka's images, until log.dirs names it"
    ))
}
