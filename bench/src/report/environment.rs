//! The machines that a benchmark ran on.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stave_protocol::BrokerId;
use stave_protocol::machine::{Drive, Machine};
use stave_protocol::usage::Server;

use super::Floor;
use crate::cluster::Site;

/// The bench's own machine, which is also the brokers' only if the bench started them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Environment {
    pub(super) client_only: bool,
    pub(super) debug_build: bool,
    #[serde(flatten)]
    pub(super) machine: Machine,
    /// Under the local brokers' data, or else under the current directory.
    #[serde(flatten)]
    pub(crate) drive: Drive,
}

impl Environment {
    pub(super) fn observe(site: Option<&Site>) -> Self {
        // The brokers' own directory goes with them, and its parent stays.
        let parent = site.and_then(|site| Path::new(&site.directory).parent());
        Self { client_only: site.is_none(), ..Self::at(parent.unwrap_or(Path::new("."))) }
    }

    /// With the disk that holds `directory`.
    pub(crate) fn at(directory: &Path) -> Self {
        let (machine, drive) = (Machine::observe(), Drive::under(directory));
        Self { client_only: false, debug_build: cfg!(debug_assertions), machine, drive }
    }
}

/// What was learnt of a cluster's hardware before its load. `crate::probe` finds it out.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub(crate) floor: Option<Floor>,
    /// What each broker of a running cluster runs on.
    pub(crate) servers: BTreeMap<BrokerId, Server>,
    /// The bench's own round trip to each.
    pub(crate) client_trips_us: BTreeMap<BrokerId, f64>,
    /// What could not be learnt, and why.
    pub(crate) gaps: Vec<String>,
}

/// A server in one line.
pub(crate) fn describe(server: &Server) -> String {
    let drives = Vec::from_iter(server.drives.iter().map(Drive::to_string)).join(" and ");
    let build = if server.debug_build { "; debug build" } else { "" };
    let (machine, shards) =
        (&server.machine, super::content::counted(server.shards.into(), "shard"));
    format!("{shards} on {}; {}; {drives}{build}", machine.processors(), machine.kernel())
}
