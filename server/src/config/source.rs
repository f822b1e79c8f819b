//! Reads a properties file, the environment and overrides, in that order, into names and values.
//! The last value of a name wins.

use std::ffi::OsString;
use std::path::Path;

use stave_protocol::Problem;
use stave_protocol::settings::properties;

use super::{Given, cluster_id, credentials, environment};

pub(super) fn read(
    file: Option<&Path>,
    variables: &[(OsString, OsString)],
    overrides: &[String],
) -> Result<Given, Problem> {
    let mut given = match file {
        Some(path) => properties::read(path, "a server.properties file")?,
        None => Given::new(),
    };
    let mut variables = variables.to_vec();
    variables.retain(|(name, _)| !credentials::is_own_variable(name));
    for (name, value) in environment::settings(&variables)? {
        // Docker Compose makes an empty value of a `${VARIABLE}` that is not set.
        if value.is_empty() && given.get(&name).is_some_and(|in_file| !in_file.is_empty()) {
            return Err(Problem::new(
                format!("an empty environment variable would erase the file's {name}"),
                "give the variable a value, unset it, or take the setting out of the file",
            ));
        }
        given.insert(name, value);
    }
    if let Some(path) = file.filter(|_| given.is_empty() && overrides.is_empty()) {
        return Err(Problem::new(
            format!("{path:?} has no settings"),
            "check that the file was saved whole, or name no file to run a single node",
        ));
    }
    cluster_id::fill(&mut given, &variables);
    for pair in overrides {
        let split = pair.split_once('=').filter(|(name, _)| !name.trim().is_empty());
        let (name, value) = split.ok_or_else(|| {
            Problem::new(
                format!("the override {pair:?} is not KEY=VALUE"),
                "write it like --override num.partitions=3",
            )
        })?;
        given.insert(name.trim().to_owned(), value.trim().to_owned());
    }
    Ok(given)
}
