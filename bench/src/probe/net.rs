//! The network probe: round trips by size, then bandwidth.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use stave_client::Error;

use super::{Meter, Profile, Row, Size, Step, Test, Trial, share};
use crate::report::Environment;

/// 32 MiB in flight fill a link of 25 Gbit/s with a round trip of 10 ms.
const BANDWIDTH: Trial = Trial { test: Test::Bandwidth, size_bytes: Size(256 << 10), depth: 128 };

/// Sends messages for as long as the meter allows, to a peer or else on loopback. Its other
/// arguments are their size in bytes, and how many may be unanswered.
pub type Exchange = fn(Option<&str>, usize, usize, &Meter<'_>) -> Result<(), Error>;

/// What the network probe measures.
#[derive(Clone, Debug)]
pub struct NetPlan {
    /// The `host:port` of a listening probe, or else loopback.
    pub peer: Option<String>,
    /// The sizes of the round trips' messages.
    pub sizes: Vec<Size>,
    /// The time for all rows together.
    pub duration: Duration,
}

/// Measures the network. It has nothing to clean up, so it leaves signals alone.
pub fn net(plan: &NetPlan, exchange: Exchange, show: &dyn Fn(Step<'_>)) -> Result<Profile, Error> {
    let round_trips = plan.sizes.iter().copied().map(round_trip);
    let trials: Vec<_> = round_trips.chain([BANDWIDTH]).collect();
    let duration = share(plan.duration, &trials)?;
    let (peer, never) = (plan.peer.as_deref(), AtomicBool::new(false));
    // With no message to send, this only finds out whether a probe is there.
    exchange(peer, 0, 1, &Meter::new(Duration::ZERO, &never))?;
    show(Step::Began(peer.map_or("On loopback".to_owned(), |peer| format!("To {peer}"))));
    let row = |trial| {
        measure(exchange, peer, trial, Meter::new(duration, &never))
            .inspect(|row| show(Step::Measured(row)))
    };
    let rows = trials.into_iter().map(row).collect::<Result<_, _>>()?;
    Ok(Profile::new(Environment::at(Path::new(".")), plan.peer.clone(), rows))
}

pub(super) fn round_trip(size_bytes: Size) -> Trial {
    Trial { test: Test::RoundTrip, size_bytes, depth: 1 }
}

pub(super) fn measure(
    exchange: Exchange,
    peer: Option<&str>,
    trial: Trial,
    meter: Meter<'_>,
) -> Result<Row, Error> {
    exchange(peer, trial.size_bytes.bytes(), trial.depth, &meter)?;
    meter.finish(trial)
}
