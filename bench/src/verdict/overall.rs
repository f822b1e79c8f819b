//! What a write costs when no broker stands out.

use std::collections::BTreeSet;

use stave_protocol::BrokerId;
use stave_protocol::stages::{CriticalPath, Snapshot, Stage};
use stave_protocol::usage::Load;

use super::outliers::median;
use super::suspects::SATURATED;
use super::{Cause, Evidence, Finding, percent, time};

/// A write is slow enough to need a cause if it takes this long, or this many times the floor.
const SLOW_US: f64 = 3000.0;
const SLOW_OVER_FLOOR: f64 = 6.0;
/// The brokers are short of CPU if they wait for one, or lose it to a hypervisor, this much of the time.
const STARVED: f64 = 0.2;
/// The share of a path that makes one cause the limit.
const DOMINANT: f64 = 0.6;

/// The finding, and whether the evidence for it is mixed.
pub(super) fn explain(evidence: &Evidence) -> (Finding, bool) {
    let client = &evidence.client;
    let mut writes = Snapshot::default();
    evidence.writes.values().for_each(|led| writes.add(led));
    let only_broker = only_broker(&writes);
    let finding = |cause, claim: String, advice| {
        let broker = only_broker.filter(|_| matches!(cause, Cause::Disk | Cause::Cpu));
        Finding { cause, broker, cost_us: client.typical_us, claim, advice }
    };
    if client.acked == 0 {
        let claim = "no cause can be named, since no measured record was acknowledged".to_owned();
        return (finding(Cause::None, claim, "See the warnings and the last error."), false);
    }

    let (summary, cost) = (writes.summary(), cost(evidence));
    let in_broker_us = summary.as_ref().map_or(0.0, |summary| summary.typical.total_us);
    let typical_us = client.typical_us.max(in_broker_us);
    let is_slow = typical_us >= SLOW_US
        || evidence.floor_us.is_some_and(|floor_us| typical_us >= SLOW_OVER_FLOOR * floor_us);
    let is_in_tail = !is_slow && client.tail_recurs && client.p99_us >= SLOW_US;
    let trip_us = median(client.round_trips_us.values().copied()).unwrap_or(0.0);
    if is_slow && trip_us >= typical_us / 2.0 {
        let claim = format!(
            "the client's network is the limit: {cost}, and a round trip to a broker {}",
            time(trip_us)
        );
        return (finding(Cause::Network, claim, "Run the bench nearer to the brokers."), false);
    }
    if let Some(shortage) = shortage_of_cpu(evidence).filter(|_| is_slow || is_in_tail) {
        let claim = format!("the brokers' CPUs are the limit: {cost}, and {shortage}");
        return (
            finding(Cause::Cpu, claim, "Give the brokers more CPUs, or lower the rate."),
            false,
        );
    }
    let Some(summary) = summary else {
        let claim =
            format!("no cause can be named: {cost}, and the brokers did not say where that went");
        let advice = "Only Stave's brokers tell, for acks=1 or all, and to a user who may describe the cluster.";
        return (finding(Cause::None, claim, advice), false);
    };

    let (path, whose, latency_us) = match is_in_tail {
        true => (&summary.slowest, "the slowest writes' time", client.p99_us),
        false => (&summary.typical, "its time", typical_us),
    };
    let is_disk_busy = usual(evidence, |load| load.disk_utilisation.unwrap_or(0.0)) >= SATURATED;
    let parts = Parts::of(path, is_disk_busy);
    let is_mostly_outside = latency_us > 2.0 * (path.total_us + trip_us) && !is_disk_busy;
    let (cause, subject, advice) = match parts.dominant() {
        _ if !is_slow && !is_in_tail => (
            Cause::None,
            "nothing stands out",
            "To find the highest rate that holds a p99, use --hold-p99.",
        ),
        _ if is_mostly_outside && evidence.is_transactional => (
            Cause::None,
            "the evidence is mixed, since most of a transaction's time is in its coordinator's own writes",
            "Run the same load without --transaction to see the cause of a single write.",
        ),
        _ if is_mostly_outside && path.total_us < SLOW_US => (
            Cause::None,
            "the evidence is mixed, since most of the time passes outside the brokers",
            "Check the client's link with `stave profile cluster`, or raise --in-flight or --producers.",
        ),
        Cause::Disk => (
            Cause::Disk,
            if only_broker.is_some() {
                "the disk is the limit"
            } else {
                "the disks are the limit, on every broker alike"
            },
            "Use drives that flush sooner, such as NVMe with power-loss protection, or lower the rate.",
        ),
        // A follower's own work and its wake-ups count as time on the way, and can pass for a short trip.
        Cause::Network if parts.network >= SLOW_US / 2.0 && !is_in_tail => (
            Cause::Network,
            "the network is the limit, on every link alike",
            "See the round trips and the bandwidth with `stave profile cluster`.",
        ),
        Cause::Cpu => (
            Cause::Cpu,
            "the brokers' CPUs are the limit",
            "Give the brokers more CPUs, add partitions, or send larger batches.",
        ),
        Cause::Network | Cause::Client | Cause::None => (
            Cause::None,
            "the evidence is mixed, and no broker stands out",
            "Compare a lower rate, and the hardware's own figures from `stave profile cluster`.",
        ),
    };
    let [disk, network, cpu] =
        [parts.disk, parts.network, parts.cpu].map(|us| percent(us / path.total_us));
    let shares = format!(
        "{whose} in the brokers is {disk} disk, {network} the trip to a follower and {cpu} CPU"
    );
    let is_mixed = cause == Cause::None && (is_slow || is_in_tail);
    (finding(cause, format!("{subject}: {cost}, and {shares}"), advice), is_mixed)
}

/// Such as "a write takes 1.2 ms at p50 (2.1 times the floor) and 4.0 ms at p99".
fn cost(Evidence { client, floor_us, is_transactional, .. }: &Evidence) -> String {
    let subject = if *is_transactional { "a transaction" } else { "a write" };
    let floor =
        floor_us.map(|floor_us| format!(" ({:.1} times the floor)", client.p50_us / floor_us));
    let (p50, p99) = (time(client.p50_us), time(client.p99_us));
    format!("{subject} takes {p50} at p50{} and {p99} at p99", floor.unwrap_or_default())
}

/// The broker that made every stage, as with one replica, or with acks=1 and one partition.
fn only_broker(writes: &Snapshot) -> Option<BrokerId> {
    let brokers = BTreeSet::from_iter(writes.stages().map(|(_, broker, _)| broker));
    brokers.first().copied().filter(|_| brokers.len() == 1)
}

fn usual(evidence: &Evidence, figure: fn(&Load) -> f64) -> f64 {
    median(evidence.loads.values().map(figure)).unwrap_or(0.0)
}

/// The evidence that most brokers are short of CPU, if they are.
fn shortage_of_cpu(evidence: &Evidence) -> Option<String> {
    let [busy, waiting] = [Load::busy, Load::cpu_wait].map(|figure| usual(evidence, figure));
    let steal = usual(evidence, |load| load.steal.unwrap_or(0.0));
    if steal >= STARVED.max(waiting) {
        return Some(format!("a hypervisor took {} of their machines' time", percent(steal)));
    }
    (waiting >= STARVED || busy + waiting >= SATURATED).then(|| {
        format!(
            "shards worked {} of the time and waited for a CPU {}",
            percent(busy),
            percent(waiting)
        )
    })
}

/// A critical path by cause, in microseconds. Its waits for earlier writes and for a change of the ISR
/// are in none of these.
#[derive(Default)]
struct Parts {
    disk: f64,
    network: f64,
    cpu: f64,
}

impl Parts {
    fn of(path: &CriticalPath, is_disk_busy: bool) -> Self {
        let mut parts = Self::default();
        for step in &path.steps {
            match step.stage {
                Stage::JournalWait | Stage::JournalWrite => parts.disk += step.us,
                Stage::FollowerWait | Stage::FollowerWrite => parts.disk += step.us,
                // A hop also waits while the shard's cache is full of what the disk has yet to take.
                Stage::Hop if is_disk_busy => parts.disk += step.us,
                Stage::FollowerWay => parts.network += step.us,
                Stage::Decode | Stage::Hop | Stage::Append => parts.cpu += step.us,
                Stage::LeaderCpu | Stage::FollowerCpu => parts.cpu += step.us,
                Stage::Watermark | Stage::Response => {}
            }
        }
        parts
    }

    /// Earlier writes have the same causes, so the wait for them does not change which is greatest.
    fn dominant(&self) -> Cause {
        let parts =
            [(Cause::Disk, self.disk), (Cause::Network, self.network), (Cause::Cpu, self.cpu)];
        let most = parts
            .into_iter()
            .find(|&(_, part)| part >= DOMINANT * (self.disk + self.network + self.cpu));
        most.map_or(Cause::None, |(cause, _)| cause)
    }
}
