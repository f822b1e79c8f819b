//! A running cluster's disks and links, as its own brokers measure them.

mod findings;
mod prober;
mod summary;

use std::time::Duration;

use serde::Serialize;
use stave_client::{Bootstrap, Error};
use stave_protocol::BrokerId;
use stave_protocol::usage::Server;

use self::findings::Outlier;
pub(super) use self::prober::Prober;
use super::write::Write;
use crate::report::Floor;
use crate::workload::Rate;

/// Rises when a field is removed or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;
const DURATION_MAX: Duration = Duration::from_secs(60);
/// What `stave profile cluster` times: a bench's default load.
const RECORD_BYTES: u64 = 1024;
const RATE: Rate = Rate::PerSecond(std::num::NonZero::new(1000).unwrap());

/// Everything that a probe of a cluster found. What could not be measured is `None` or absent.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterProfile {
    format_version: u32,
    stave_version: &'static str,
    pub(super) brokers: Vec<BrokerProfile>,
    links: Vec<Link>,
    outliers: Vec<Outlier>,
    pub(super) floor: Option<Floor>,
    /// The steps that failed.
    pub(super) errors: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct BrokerProfile {
    pub(super) id: BrokerId,
    address: String,
    pub(super) server: Option<Server>,
    /// For each of its `log.dirs`.
    disks: Vec<Option<Speed>>,
    /// From the command to this broker, with the broker's handling of a request.
    pub(super) client_link: Option<Speed>,
    /// How long a shard waited each time that it wanted a CPU.
    wake_delay_us: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
struct Link {
    from: BrokerId,
    to: BrokerId,
    #[serde(flatten)]
    speed: Speed,
}

/// The times are for one record, and the bandwidth is for bulk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Speed {
    pub(super) p50_us: f64,
    p99_us: f64,
    mb_per_s: Option<f64>,
}

/// What to measure.
pub(super) struct Plan {
    pub(super) write: Write,
    pub(super) rate: Rate,
    /// For each of the three: disks, links and the client's links.
    pub(super) latency_time: Duration,
    pub(super) bandwidth_time: Option<Duration>,
}

/// Measures a running cluster, for about `duration`.
pub async fn cluster(bootstrap: &Bootstrap, duration: Duration) -> Result<ClusterProfile, Error> {
    if duration.is_zero() || duration > DURATION_MAX {
        let cause = "--duration must be more than zero, and at most a minute";
        return Err(Error::with_fix(cause, "give a time such as --duration 10s"));
    }
    let mut prober = Prober::connect(bootstrap).await?;
    prober.take_leases().await?;
    let replicas = prober.profile.brokers.len().min(3);
    let write = Write::new(RECORD_BYTES, replicas, (replicas - 1) / 2);
    let time = duration / 6;
    prober
        .measure(&Plan { write, rate: RATE, latency_time: time, bandwidth_time: Some(time) })
        .await;
    Ok(prober.profile)
}

impl ClusterProfile {
    /// Fails if any step did.
    pub fn check(&self) -> Result<(), Error> {
        let fix = "see what is down with `stave cluster describe`";
        self.errors.first().map_or(Ok(()), |error| Err(Error::with_fix(error, fix)))
    }
}
