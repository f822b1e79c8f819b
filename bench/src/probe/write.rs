//! The least time that the hardware needs for an acks=all write: the client's round trip, plus a
//! round trip to a follower, plus the durable write that completes the quorum. That is the slowest
//! replica's under `commit.quorum=isr`, and the second fastest of three under `majority`.

use std::time::Duration;

use stave_client::CommitQuorum;
use stave_protocol::batch::Codec;

use super::Size;
use super::disk::BLOCK;
use crate::report::{Floor, Terms};
use crate::workload::{Rate, Workload};

/// About what a batch's header and the journal add to a record.
pub(super) const FRAMING_BYTES: u64 = 160;
/// A slower pace would leave too few samples for a median.
const INTERVAL_MAX: Duration = Duration::from_millis(5);

/// How far apart a probe's operations are for a load at `rate`. A CPU or a device that has been idle
/// answers more slowly than a busy one.
pub(super) fn interval(rate: Rate) -> Duration {
    match rate {
        Rate::PerSecond(rate) => Duration::from_nanos(1_000_000_000 / rate).min(INTERVAL_MAX),
        Rate::Max => Duration::ZERO,
    }
}

/// That interval in words.
pub(super) fn pace(rate: Rate) -> String {
    match rate {
        Rate::PerSecond(_) => format!("one every {:.0?}", interval(rate)),
        Rate::Max => "back to back".to_owned(),
    }
}

/// One record on its way to its replicas.
pub(super) struct Write {
    pub(super) message: Size,
    pub(super) blocks: Size,
    pub(super) replicas: usize,
    /// How many of them a majority topic does not wait for.
    slack: usize,
}

impl Write {
    pub(super) fn new(record_bytes: u64, replicas: usize, slack: usize) -> Self {
        let bytes = record_bytes + FRAMING_BYTES;
        Self {
            message: Size(bytes),
            blocks: Size(bytes.next_multiple_of(BLOCK.0)),
            replicas,
            slack,
        }
    }

    pub(super) fn of(workload: &Workload, replicas: usize) -> Self {
        // A codec removes a value's zeros, and none of its random bytes.
        let removed_percent = match workload.tuning.compression {
            Codec::None => 0,
            _ => workload.tuning.compressible_percent,
        };
        let bytes = (workload.record_bytes * (100 - removed_percent) / 100) as u64;
        let quorum = workload.commit_rule(Some(CommitQuorum::Majority), replicas).min_isr(replicas);
        Self::new(bytes, replicas, replicas.saturating_sub(quorum))
    }

    /// Takes medians in rising order. The fastest round trip is the client's.
    pub(super) fn floor(&self, disks_us: &[u64], trips_us: &[u64], method: String) -> Floor {
        let to_followers_us = if trips_us.len() > 1 { &trips_us[1..] } else { trips_us };
        let terms = |slack: usize| {
            let awaited = |times_us: &[u64]| times_us[(times_us.len() - 1).saturating_sub(slack)];
            // A lone replica has no follower to wait for.
            let trips_us = &[trips_us[0], awaited(to_followers_us)][..self.replicas.clamp(1, 2)];
            let network_us = trips_us.iter().copied().fold(0, u64::saturating_add);
            Terms {
                ack_all_us: network_us.saturating_add(awaited(disks_us)),
                disk_write_us: awaited(disks_us),
                round_trip_us: network_us / trips_us.len() as u64,
            }
        };
        let (isr, majority) = (terms(0), Some(terms(self.slack)));
        Floor { isr, majority, slack: self.slack, method, rate: None, profiles: Vec::new() }
    }
}
