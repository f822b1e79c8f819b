//! Directories that Kafka has touched. Its data is refused, but a directory that `kafka-storage.sh
//! format` has only formatted is as good as empty, and presets a new cluster's id and users.
//!
//! Kafka's files are left as they are, so that a script may format again with `--ignore-formatted`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use stave_protocol::Problem;
use stave_protocol::settings::properties;

use super::bootstrap_records;
use super::identity::{failed, refuse};
use crate::config::{Config, is_cluster_id};
use crate::metadata::Preset;
use crate::security::sasl::{Secret, Users, random};

const META: &str = "meta.properties";
const BOOTSTRAP: &str = "bootstrap.checkpoint";
const BOOTSTRAP_MAX_BYTES: u64 = 4 << 20;
const METADATA_LOG: &str = "__cluster_metadata-0";
/// All that `--standalone` or `--initial-controllers` puts in the metadata log's directory.
const FIRST_SNAPSHOT: &str = "00000000000000000000-0000000000.checkpoint";
/// Only a broker that has run writes this.
const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";

/// What `meta.properties` says.
pub(super) struct Formatted {
    cluster_id: String,
    node_id: i32,
}

/// `None` if Kafka has left nothing in the directory, and an error if it has left data.
pub(super) fn inspect(path: &Path) -> Result<Option<Formatted>, Problem> {
    let holds_data = |name: &str| {
        refuse(
            path,
            format!("it holds a Kafka broker's data ({name}), which Stave cannot read"),
            "set log.dirs to an empty directory, which needs no formatting, and copy topics over \
             with a client such as MirrorMaker",
        )
    };
    if !path.join(META).exists() {
        let found = [METADATA_LOG, RECOVERY_POINTS].into_iter().find(|it| path.join(it).exists());
        return found.map_or(Ok(None), |name| Err(holds_data(name)));
    }
    if let Some(name) = find_data(path).map_err(|error| failed(path, &error))? {
        return Err(holds_data(&name));
    }
    // A broker of the ZooKeeper era wrote version 0 itself, with no format step.
    let meta = properties::read(&path.join(META), "a directory")?;
    let value = |name: &str| meta.get(name).map(String::as_str);
    match (value("version"), value("cluster.id"), value("node.id").and_then(|id| id.parse().ok())) {
        (Some("1"), Some(id), Some(node_id)) if is_cluster_id(id) => {
            Ok(Some(Formatted { cluster_id: id.to_owned(), node_id }))
        }
        _ => Err(holds_data(META)),
    }
}

/// The name of something that a running Kafka node has written.
fn find_data(path: &Path) -> io::Result<Option<String>> {
    for entry in fs::read_dir(path)? {
        let (inner, name) = entry.map(|it| (it.path(), it.file_name()))?;
        let name = name.to_string_lossy();
        let is_data = match name.rsplit_once('-') {
            _ if name == METADATA_LOG => fs::read_dir(inner)?
                .any(|entry| !entry.is_ok_and(|it| it.file_name() == FIRST_SNAPSHOT)),
            _ if name == RECOVERY_POINTS => true,
            Some((_, "delete" | "future" | "stray")) => inner.is_dir(),
            Some((_, partition)) => partition.parse::<u32>().is_ok() && inner.is_dir(),
            None => false,
        };
        if is_data {
            return Ok(Some(name.into_owned()));
        }
    }
    Ok(None)
}

/// What the settings and the formatted directories give to a new cluster. A formatted directory's
/// credential comes before one from the settings.
pub(crate) fn preset(config: &Config, is_member: bool) -> Result<Preset, Problem> {
    let mut preset = read(config, is_member)?;
    // Even a member may be the first to lead, and so the one that stores the users.
    for (&hash, passwords) in config.first_users.iter().filter(|_| config.is_controller) {
        preset.users.add(hash, passwords).ok_or_else(|| {
            Problem::new("the system gives no random numbers", "allow the getrandom system call")
        })?;
    }
    Ok(preset)
}

/// The cluster's id, and the formatted directories' users. The directories must agree with the
/// settings, unless the node `is_member` of a cluster already.
pub(super) fn read(config: &Config, is_member: bool) -> Result<Preset, Problem> {
    const REMOVE: &str = "or remove its meta.properties, which Stave does not need";
    let mut preset = Preset { cluster_id: config.cluster_id.clone(), users: Users::default() };
    for path in &config.directories() {
        let Some(Formatted { cluster_id, node_id }) = inspect(path)? else { continue };
        let expected = preset.cluster_id.get_or_insert_with(|| cluster_id.clone());
        if !is_member && *expected != cluster_id {
            return Err(refuse(
                path,
                format!("it was formatted for cluster {cluster_id}, and this is {expected}"),
                format!("use one cluster id everywhere, {REMOVE}"),
            ));
        }
        if !is_member && node_id != config.node_id.0 {
            return Err(refuse(
                path,
                format!("it was formatted for node {node_id}, and node.id is {}", config.node_id),
                format!("set node.id={node_id}, {REMOVE}"),
            ));
        }
        if preset.users.credentials.is_empty() {
            preset.users = users(path)?;
        }
    }
    Ok(preset)
}

fn users(path: &Path) -> Result<Users, Problem> {
    let mut bytes = Vec::new();
    let file = File::open(path.join(BOOTSTRAP));
    match file.and_then(|file| file.take(BOOTSTRAP_MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(path, &error)),
        _ => {}
    }
    let mut users = bootstrap_records::users(bytes.into()).ok_or_else(|| {
        let fix = "format it again; or remove that file, and lose any users of --add-scram";
        refuse(path, format!("its {BOOTSTRAP} is damaged, or of an unknown version"), fix)
    })?;
    if !users.credentials.is_empty() {
        users.salt_key = random().map(Secret);
    }
    Ok(users)
}
