//! What the hardware allows, measured through the broker's own IO path.
//!
//! [`disk`] and [`net`] each give a [`Profile`], and [`cluster`] has a running cluster's brokers measure
//! themselves. [`survey`] derives from such figures the least that an acks=all write can take.
//! The sockets are the broker's, so the caller lends an [`Exchange`].

mod cluster;
mod disk;
mod meter;
mod net;
mod profile;
mod size;
mod survey;
mod write;

use std::time::Duration;

pub use cluster::{ClusterProfile, cluster};
pub use disk::{DiskPlan, disk};
pub use meter::Meter;
pub use net::{Exchange, NetPlan, net};
pub use profile::{Profile, Row, Step, Test, Trial};
pub use size::Size;
use stave_client::Error;
pub use survey::survey;

use crate::workload::within;

/// The largest write, read or message. A listener takes no larger frame.
const SIZE_MAX: Size = Size(4 << 20);
const DEPTH_MAX: usize = 128;
const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);

/// Checks the trials, and gives each an equal share of `duration`.
fn share(duration: Duration, trials: &[Trial]) -> Result<Duration, Error> {
    for trial in trials {
        within("--sizes", trial.size_bytes, Size(1), SIZE_MAX)?;
        within("--depths", trial.depth, 1, DEPTH_MAX)?;
    }
    let share = duration.checked_div(trials.len() as u32).unwrap_or_default();
    if share.is_zero() || duration > DURATION_MAX {
        return Err(Error::with_fix(
            "--duration must be more than zero, and at most a day",
            "give a time such as --duration 10s",
        ));
    }
    Ok(share)
}
