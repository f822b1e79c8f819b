//! The kernel's counters of where a thread's, a machine's and a device's time has gone.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::{Drive, read};

/// A thread's time so far, from `/proc/thread-self/schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadTimes {
    /// On a CPU.
    pub running: Duration,
    /// In the run queue: ready to run, with no CPU. This includes throttling by a cgroup.
    pub waiting: Duration,
    /// How often it was given a CPU.
    pub time_slices: u64,
}

/// Reads the [`ThreadTimes`] of the thread that made it, in one system call.
#[derive(Debug)]
pub struct ThreadClock(Option<File>);

impl ThreadClock {
    /// For the calling thread.
    pub fn of_this_thread() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    /// All are zero if the kernel keeps no scheduler statistics.
    pub fn read(&self) -> ThreadTimes {
        let mut buffer = [0; 64];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut buffer, 0).ok());
        let line = str::from_utf8(&buffer[..length.unwrap_or(0)]).unwrap_or_default();
        let [running, waiting, time_slices] = numbers(line).unwrap_or_default();
        let [running, waiting] = [running, waiting].map(Duration::from_nanos);
        ThreadTimes { running, waiting, time_slices }
    }
}

/// The time of all of a machine's CPUs since it started, from `/proc/stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTimes {
    /// Idle time is included.
    pub total: Duration,
    /// What a hypervisor gave to others while this machine had work to do.
    pub steal: Duration,
}

impl CpuTimes {
    /// The present times.
    pub fn read() -> Option<Self> {
        Self::parse(&read("/proc/stat")?, rustix::param::clock_ticks_per_second())
    }

    fn parse(statistics: &str, ticks_per_s: u64) -> Option<Self> {
        // Steal is the eighth. The two after it are for guests, and are counted in the first two.
        let ticks: [u64; 8] = numbers(statistics.strip_prefix("cpu ")?)?;
        let time = |ticks: u64| Duration::from_millis(ticks * 1000 / ticks_per_s);
        Some(Self { total: time(ticks.iter().sum()), steal: time(ticks[7]) })
    }
}

impl Drive {
    /// How long the device has had any request in flight. Its rate is `%util` in iostat.
    pub fn busy_time(&self) -> Option<Duration> {
        let statistics = read(format!("/sys/block/{}/stat", self.device.as_ref()?))?;
        let [.., busy_ms] = numbers::<10>(&statistics)?;
        Some(Duration::from_millis(busy_ms))
    }
}

/// The first `N` words of `text`.
fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let (mut numbers, mut words) = ([0; N], text.split_ascii_whitespace());
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some(numbers)
}

mod format_2 {
    use super::*;

    crate::schema! {
        struct CpuTimes {
            total: Duration,
            steal: Duration,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_time_counts_a_guests_once() {
        let times = CpuTimes::parse("cpu  100 0 50 700 100 0 20 30 99 99\ncpu0 1 2", 100).unwrap();
        assert_eq!((times.total.as_millis(), times.steal.as_millis()), (10_000, 300));
        assert_eq!(CpuTimes::parse("cpu  100 0 50", 100), None);
    }

    #[test]
    fn each_reading_of_a_threads_clock_is_a_new_one() {
        let clock = ThreadClock::of_this_thread();
        let before = clock.read();
        std::thread::sleep(Duration::from_millis(5));
        assert!(clock.read().time_slices > before.time_slices);
    }
}
