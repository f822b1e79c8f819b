//! A probe's results, and the JSON that holds them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use stave_client::Error;

use super::Size;
use crate::latency::Percentiles;
use crate::report::Environment;

/// Rises when a field is removed or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;
const FILE_MAX_BYTES: u64 = 16 << 20;

/// Everything that a probe found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    format_version: u32,
    stave_version: String,
    pub(super) environment: Environment,
    /// The other end of a network probe that was not on loopback.
    pub(super) peer: Option<String>,
    pub(super) rows: Vec<Row>,
}

/// What a row measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Test {
    /// `O_DSYNC` over written blocks, which is how the journal commits.
    Overwrite,
    /// Over written blocks, then `fdatasync`.
    OverwriteSync,
    /// Into allocated blocks that were never written, then `fdatasync`.
    AllocatedSync,
    /// Past the end of the file, then `fdatasync`.
    AppendSync,
    /// Large overwrites with `O_DSYNC`, several at a time.
    SequentialWrite,
    /// Large reads in order, several at a time.
    SequentialRead,
    /// Reads from anywhere in the file.
    RandomRead,
    /// A message, and a short answer to it.
    RoundTrip,
    /// Large messages, many at a time.
    Bandwidth,
}

/// A test with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// What is done.
    pub test: Test,
    /// The size of each write, read or message.
    pub size_bytes: Size,
    /// How many are in flight.
    pub depth: usize,
}

/// A trial and its results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// What was measured.
    #[serde(flatten)]
    pub trial: Trial,
    /// Writes, reads or messages.
    pub(crate) operations: u64,
    /// From the start of the first to the end of the last.
    pub(crate) duration_s: f64,
    /// `operations` divided by `duration_s`.
    pub operations_per_s: f64,
    /// The throughput in millions of bytes a second.
    pub mb_per_s: f64,
    /// The latency of one operation.
    pub latency_us: Percentiles,
}

/// What a probe has to show while it runs.
#[derive(Debug)]
pub enum Step<'a> {
    /// It begins, and this line says on what.
    Began(String),
    /// A row is done.
    Measured(&'a Row),
}

impl Profile {
    pub(super) fn new(environment: Environment, peer: Option<String>, rows: Vec<Row>) -> Self {
        let stave_version = env!("CARGO_PKG_VERSION").to_owned();
        Self { format_version: FORMAT_VERSION, stave_version, environment, peer, rows }
    }

    pub(super) fn has(&self, test: Test) -> bool {
        self.rows.iter().any(|row| row.trial.test == test)
    }

    /// Fails if saving a profile at `path` would destroy anything but an earlier profile.
    pub fn check_replaceable(path: &Path) -> Result<(), Error> {
        let has_data = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let is_profile = |json: serde_json::Value| {
            json["stave_version"].is_string()
                && (json["rows"].is_array() || json["links"].is_array())
        };
        if has_data && !read_json(path).is_ok_and(is_profile) {
            return Err(Error::with_fix(
                format!("cannot write {}: it exists and is not a profile", path.display()),
                "give --json another file, or remove this one",
            ));
        }
        Ok(())
    }

    pub(super) fn load(path: &Path) -> Result<Self, Error> {
        let refuse = |cause: &dyn fmt::Display| {
            Error::with_fix(
                format!("cannot use {path:?} as a profile: {cause}"),
                "give --profile a file that this release's `stave profile disk` or `net` wrote with --json",
            )
        };
        let json = read_json(path).map_err(|cause| refuse(&cause))?;
        if json["format_version"] != FORMAT_VERSION {
            return Err(refuse(&format_args!("its format_version is not {FORMAT_VERSION}")));
        }
        serde_json::from_value(json).map_err(|cause| refuse(&cause))
    }
}

fn read_json(path: &Path) -> std::io::Result<serde_json::Value> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?)
}

impl FromStr for Test {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

impl fmt::Display for Test {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
