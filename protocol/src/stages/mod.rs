//! Where the time of a write goes, from its first byte to its response.
//!
//! Stages overlap, since every replica works at once, and percentiles do not add up. So beside a
//! histogram of each stage there is each write's *critical path*: its stages on the leader and on
//! the replica that was last, which do add up. A shard's [`Recorder`] only ever counts upwards. The
//! difference of two [`Snapshot`]s describes the time between them, as a [`Summary`].

mod distribution;
mod recorder;
mod snapshot;
mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::distribution::{Distribution, Times};
pub use self::recorder::{Recorder, Write};
pub use self::snapshot::Snapshot;
pub use self::summary::{CriticalPath, LastReplica, StageRow, Step, Summary};
use crate::BrokerId;

/// One step of a write, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// From the request's first bytes leaving the socket until it is decoded.
    Decode,
    /// The hop to the shard that owns the partition, with any recompression before it and any wait
    /// for memory there.
    Hop,
    /// Checking the batch and giving it its offsets.
    Append,
    /// On the leader, until a commit takes the batch.
    JournalWait,
    /// That commit, without the next stage.
    JournalWrite,
    /// The part of that commit in which the shard was ready to run, and had no CPU.
    LeaderCpu,
    /// The network time to a follower, and of its report back.
    FollowerWay,
    /// On that follower, until a commit takes the batch.
    FollowerWait,
    /// That commit, without the next stage.
    FollowerWrite,
    /// The part of that commit in which the follower's shard had no CPU.
    FollowerCpu,
    /// From the last replica's flush until HW moves. It is long when the ISR had to change first.
    Watermark,
    /// From then until the socket has the response, which waits for earlier ones.
    Response,
}

impl Stage {
    /// All of them, in order.
    pub const ALL: [Self; 12] = [
        Self::Decode,
        Self::Hop,
        Self::Append,
        Self::JournalWait,
        Self::JournalWrite,
        Self::LeaderCpu,
        Self::FollowerWay,
        Self::FollowerWait,
        Self::FollowerWrite,
        Self::FollowerCpu,
        Self::Watermark,
        Self::Response,
    ];

    /// Its name in JSON and in metrics, and in words.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Decode => ("decode", "read and decode"),
            Self::Hop => ("hop", "hop to its shard"),
            Self::Append => ("append", "check and append"),
            Self::JournalWait => ("journal_wait", "leader waits for journal"),
            Self::JournalWrite => ("journal_write", "leader's flush"),
            Self::LeaderCpu => ("leader_cpu", "leader waits for a CPU"),
            Self::FollowerWay => ("follower_way", "to follower and back"),
            Self::FollowerWait => ("follower_wait", "follower waits for journal"),
            Self::FollowerWrite => ("follower_write", "follower's flush"),
            Self::FollowerCpu => ("follower_cpu", "follower waits for a CPU"),
            Self::Watermark => ("watermark", "HW"),
            Self::Response => ("response", "response"),
        }
    }
}

/// A write from its append until its producer may be answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// At least one, in the order in which they ended.
    pub legs: Vec<Leg>,
    /// The replica of the last leg, unless the write went on waiting for a replica that then left
    /// the ISR.
    pub last_replica: BrokerId,
    /// From the last replica's flush until HW moved.
    pub watermark: Duration,
    /// How long ago it was ready to be answered.
    pub since_release: Duration,
}

/// One replica's share of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leg {
    /// The replica's broker.
    pub replica: BrokerId,
    /// `None` for the leader.
    pub way: Option<Duration>,
    /// Until a commit took the batch.
    pub wait: Duration,
    /// How long that commit took, without `cpu_wait`.
    pub write: Duration,
    /// How long the shard waited for a CPU during that commit.
    pub cpu_wait: Duration,
}

impl Leg {
    /// From the append on the leader until the leader knew that this replica had flushed.
    pub fn total(&self) -> Duration {
        self.way.unwrap_or_default() + self.wait + self.write + self.cpu_wait
    }

    fn stages(&self) -> impl Iterator<Item = (Stage, Duration)> {
        let [wait, write, cpu] = match self.way {
            Some(_) => [Stage::FollowerWait, Stage::FollowerWrite, Stage::FollowerCpu],
            None => [Stage::JournalWait, Stage::JournalWrite, Stage::LeaderCpu],
        };
        let way = self.way.map(|way| (Stage::FollowerWay, way));
        way.into_iter().chain([(wait, self.wait), (write, self.write), (cpu, self.cpu_wait)])
    }
}

mod format_2 {
    use super::*;

    crate::schema! {
        // The names are those of the JSON reports.
        enum Stage {
            #[serde(rename = "decode")]
            Decode,
            #[serde(rename = "hop")]
            Hop,
            #[serde(rename = "append")]
            Append,
            #[serde(rename = "journal_wait")]
            JournalWait,
            #[serde(rename = "journal_write")]
            JournalWrite,
            #[serde(rename = "follower_way")]
            FollowerWay,
            #[serde(rename = "follower_wait")]
            FollowerWait,
            #[serde(rename = "follower_write")]
            FollowerWrite,
            #[serde(rename = "watermark")]
            Watermark,
            #[serde(rename = "response")]
            Response,
            #[serde(rename = "leader_cpu")]
            LeaderCpu,
            #[serde(rename = "follower_cpu")]
            FollowerCpu,
        }
    }
}
