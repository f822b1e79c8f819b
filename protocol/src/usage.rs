//! How hard a broker works. Its [`Usage`] only counts upwards, and two of them give its [`Load`].

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::BrokerId;
use crate::machine::{CpuTimes, Drive, Machine};
use crate::stages::Distribution;

/// What a broker runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    /// Its kernel and processors.
    pub machine: Machine,
    /// Its `num.shards`.
    pub shards: u16,
    /// The drive under each of its `log.dirs`.
    pub drives: Vec<Drive>,
    /// Whether it was built without optimizations.
    pub debug_build: bool,
}

/// A broker's counters, since its process started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Random for each start of the process.
    pub incarnation: Uuid,
    /// Since that start.
    pub uptime: Duration,
    /// What it runs on.
    pub server: Server,
    /// Whether it is in touch with a controller. Otherwise its metadata may be stale.
    pub has_controller: bool,
    /// In the order of their ids.
    pub shards: Vec<ShardUsage>,
    /// The whole machine's.
    pub cpu_times: Option<CpuTimes>,
    /// The busy time of each of the server's drives.
    pub drives_busy: Vec<Option<Duration>>,
    /// How often it has seen the controller fence each broker.
    pub fencings: BTreeMap<BrokerId, u64>,
}

/// One shard's counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardUsage {
    /// Its CPU time, less the time that it polled and found nothing to do.
    pub busy: Duration,
    /// Its time in the run queue.
    pub cpu_wait: Duration,
    /// How often it was given a CPU.
    pub time_slices: u64,
    /// How late its periodic timer was. Unlike the run queue, this also shows steal time, a process
    /// that was stopped, and a shard with too much to do.
    pub timer_delays: Distribution,
    /// Commits of its journal.
    pub flushes: u64,
    /// Their time, less what the shard waited for a CPU.
    pub flush_time: Duration,
    /// How often its disk filled up or stalled.
    pub disk_stalls: u64,
    /// Records and their bytes.
    pub traffic: Traffic,
}

/// What producers wrote and consumers read. Replication is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Records that were appended.
    pub records_in: u64,
    /// The size of their batches.
    pub bytes_in: u64,
    /// Records that were fetched.
    pub records_out: u64,
    /// The size of their batches.
    pub bytes_out: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.records_in += more.records_in;
        self.bytes_in += more.bytes_in;
        self.records_out += more.records_out;
        self.bytes_out += more.bytes_out;
    }
}

/// A broker's work over some time. A share of time runs from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// In the order of their ids.
    pub shards: Vec<ShardLoad>,
    /// The mean wait of a shard for a CPU, each time that it wanted one.
    pub wake_delay_us: f64,
    /// The share of the machine's CPU time that a hypervisor took.
    pub steal: Option<f64>,
    /// The share of the time in which the busiest drive had a request in flight.
    pub disk_utilisation: Option<f64>,
    /// The mean time of a flush, if there was one.
    pub flush_us: Option<f64>,
    /// How often a shard's disk filled up or stalled.
    pub disk_stalls: u64,
    /// Records from producers.
    pub records_in_per_s: f64,
    /// Their batches, in millions of bytes.
    pub mb_in_per_s: f64,
    /// Records to consumers.
    pub records_out_per_s: f64,
    /// Their batches, in millions of bytes.
    pub mb_out_per_s: f64,
    /// Those of the shard whose timer was latest on average.
    #[serde(skip)]
    pub timer_delays: Distribution,
}

/// One shard's shares of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardLoad {
    /// At work.
    pub busy: f64,
    /// Ready to work, with no CPU.
    pub cpu_wait: f64,
}

impl Usage {
    /// The load between `earlier` and this. There is none if the broker restarted in between.
    pub fn since(&self, earlier: &Self) -> Option<Load> {
        let time = self.uptime.saturating_sub(earlier.uptime);
        if self.incarnation != earlier.incarnation || time.is_zero() {
            return None;
        }
        let shards = Vec::from_iter(self.shards.iter().zip(&earlier.shards));
        let count = |of: fn(&ShardUsage) -> u64| {
            shards.iter().map(|(now, then)| of(now).saturating_sub(of(then)) as f64).sum::<f64>()
        };
        let per_s = |of| count(of) / time.as_secs_f64();
        let mean_us = |nanoseconds, events| {
            Some(count(nanoseconds) / 1e3 / count(events)).filter(|mean| mean.is_finite())
        };
        let share = |now: Duration, then| now.saturating_sub(then).div_duration_f64(time).min(1.0);
        let shard_loads = shards.iter().map(|(now, then)| ShardLoad {
            busy: share(now.busy, then.busy),
            cpu_wait: share(now.cpu_wait, then.cpu_wait),
        });
        let steal = self.cpu_times.zip(earlier.cpu_times).map(|(now, then)| {
            let total = now.total.saturating_sub(then.total);
            now.steal.saturating_sub(then.steal).div_duration_f64(total)
        });
        let drives = self.drives_busy.iter().zip(&earlier.drives_busy);
        let drives = drives.filter_map(|(&now, &then)| Some(share(now?, then?)));
        let timers = shards.iter().map(|(now, then)| now.timer_delays.since(&then.timer_delays));
        Some(Load {
            shards: shard_loads.collect(),
            wake_delay_us: mean_us(|one| one.cpu_wait.as_nanos() as u64, |one| one.time_slices)
                .unwrap_or(0.0),
            steal: steal.filter(|share| share.is_finite()),
            disk_utilisation: drives.reduce(f64::max),
            flush_us: mean_us(|one| one.flush_time.as_nanos() as u64, |one| one.flushes),
            disk_stalls: count(|one| one.disk_stalls) as u64,
            records_in_per_s: per_s(|one| one.traffic.records_in),
            mb_in_per_s: per_s(|one| one.traffic.bytes_in) / 1e6,
            records_out_per_s: per_s(|one| one.traffic.records_out),
            mb_out_per_s: per_s(|one| one.traffic.bytes_out) / 1e6,
            timer_delays: timers.max_by_key(Distribution::sum_ns).unwrap_or_default(),
        })
    }
}

impl Load {
    /// The busy share of the busiest shard.
    pub fn busy(&self) -> f64 {
        self.shards.iter().map(|shard| shard.busy).fold(0.0, f64::max)
    }

    /// The waiting share of the shard that waited most for a CPU.
    pub fn cpu_wait(&self) -> f64 {
        self.shards.iter().map(|shard| shard.cpu_wait).fold(0.0, f64::max)
    }
}

/// How far a group's committed offsets in one topic are behind the high watermarks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupLag {
    /// The group's id.
    pub group: String,
    /// The topic's name.
    pub topic: String,
    /// The sum over the partitions in which the group has committed. It is unknown if one of them
    /// has no leader that answers.
    pub records: Option<u64>,
}

impl GroupLag {
    /// Orders lags from the greatest to the least, after the unknown ones.
    pub fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse(self.records.unwrap_or(u64::MAX))
    }
}

mod format_2 {
    use super::*;

    crate::schema! {
        // The names in these two are those of the JSON reports.
        struct Server {
            machine: Machine,
            shards: u16,
            drives: Vec<Drive>,
            debug_build: bool,
        }

        struct GroupLag {
            group: String,
            topic: String,
            records: Option<u64>,
        }

        struct Usage {
            incarnation: Uuid,
            uptime: Duration,
            server: Server,
            has_controller: bool,
            shards: Vec<ShardUsage>,
            cpu_times: Option<CpuTimes>,
            drives_busy: Vec<Option<Duration>>,
            fencings: BTreeMap<BrokerId, u64>,
        }

        struct ShardUsage {
            busy: Duration,
            cpu_wait: Duration,
            time_slices: u64,
            timer_delays: Distribution,
            flushes: u64,
            flush_time: Duration,
            disk_stalls: u64,
            traffic: Traffic,
        }

        struct Traffic {
            records_in: u64,
            bytes_in: u64,
            records_out: u64,
            bytes_out: u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After `seconds` of the same work in each.
    fn usage(seconds: u32) -> Usage {
        let time = |milliseconds| Duration::from_millis(milliseconds) * seconds;
        let shard = |busy_ms, cpu_wait_ms| ShardUsage {
            busy: time(busy_ms),
            cpu_wait: time(cpu_wait_ms),
            time_slices: 1000 * u64::from(seconds),
            traffic: Traffic { records_in: 50 * u64::from(seconds), ..Traffic::default() },
            ..ShardUsage::default()
        };
        Usage {
            uptime: time(1000),
            shards: vec![shard(500, 0), shard(125, 250)],
            cpu_times: Some(CpuTimes { total: time(4000), steal: time(1000) }),
            drives_busy: vec![Some(time(250)), None, Some(time(750))],
            ..Usage::default()
        }
    }

    #[test]
    fn a_load_is_the_shares_and_rates_between_two_readings_of_one_process() {
        let load = usage(5).since(&usage(3)).unwrap();
        assert_eq!((load.busy(), load.cpu_wait(), load.wake_delay_us), (0.5, 0.25, 125.0));
        assert_eq!((load.steal, load.disk_utilisation), (Some(0.25), Some(0.75)));
        assert_eq!((load.records_in_per_s, load.flush_us), (100.0, None));
        assert_eq!(Usage { incarnation: Uuid::max(), ..usage(5) }.since(&usage(3)), None);
        assert_eq!(usage(3).since(&usage(3)), None);
    }
}
