//! What `/metrics` says of how busy the shards, the process and the machine are.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use stave_protocol::machine::{CpuTimes, Drive};
use stave_protocol::usage::ShardUsage;

use super::page::{Labels, Page};

pub(super) fn add_shards(page: &mut Page, shards: &[&ShardUsage]) {
    let mut by_shard = |name: &str, help: &str, time: fn(&ShardUsage) -> Duration| {
        let series = shards.iter().enumerate();
        let series =
            series.map(|(id, one)| (vec![("shard", id.to_string())], time(one).as_secs_f64()));
        page.counters(name, help, series);
    };
    by_shard("stave_shard_busy_seconds_total", "A shard was at work.", |one| one.busy);
    by_shard("stave_shard_cpu_wait_seconds_total", "A shard waited for a CPU.", |one| one.cpu_wait);
    let flushes = shards.iter().map(|one| one.flushes).sum();
    page.counter("stave_flushes_total", "A shard's journal was flushed.", flushes);
    let time = shards.iter().map(|one| one.flush_time).sum();
    add_time(page, "stave_flush_seconds_total", "The time that those flushes took.", Some(time));
}

pub(super) fn add_machine(page: &mut Page, drives: &[Drive]) {
    let resident = resident_bytes().map(|bytes| (Labels::new(), bytes));
    page.gauges("process_resident_memory_bytes", "The process's resident memory.", resident);
    let own = clock_gettime(ClockId::ProcessCPUTime).try_into().ok();
    add_time(page, "process_cpu_seconds_total", "The process's CPU time.", own);
    let (total, steal) = CpuTimes::read().map(|times| (times.total, times.steal)).unzip();
    add_time(page, "stave_machine_cpu_seconds_total", "The time of all CPUs, idle or not.", total);
    add_time(page, "stave_machine_steal_seconds_total", "CPU time that a hypervisor took.", steal);
    // Several directories may be on one device.
    let devices =
        drives.iter().filter_map(|drive| Some((drive.device.clone()?, drive.busy_time()?)));
    let devices = BTreeMap::from_iter(devices).into_iter();
    let series = devices.map(|(device, busy)| (vec![("device", device)], busy.as_secs_f64()));
    page.counters("stave_disk_busy_seconds_total", "A device had a request in flight.", series);
}

fn add_time(page: &mut Page, name: &str, help: &str, time: Option<Duration>) {
    page.counters(name, help, time.map(|time| (Labels::new(), time.as_secs_f64())));
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}
