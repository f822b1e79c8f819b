//! The results of a benchmark, whether they pass, and the ways in which they are shown and saved.
//!
//! A field that is added needs a default, so that earlier files of the same version still read.

pub(crate) mod block;
mod compare;
pub(crate) mod content;
mod environment;
mod file;
mod floor;
mod group;
#[cfg(test)]
mod output_tests;
mod page;
mod variant;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stave_client::producer::Acks;
use stave_client::runtime::nanoseconds;
use stave_client::{CommitQuorum, Error};
use stave_protocol::BrokerId;
use stave_protocol::usage::{Load, Server};

pub use self::compare::{Comparison, Limit};
pub use self::environment::Survey;
pub(crate) use self::environment::{Environment, describe as describe_server};
pub use self::file::{Format, ReportFile};
pub use self::floor::Floor;
pub(crate) use self::floor::{Source, Terms};
pub(crate) use self::group::{Capacity, Group, Spread};
pub(crate) use self::variant::Variant;
use crate::cluster::Site;
use crate::generator::{Generator, Outcome};
use crate::latency::{Interval, Latencies, Percentiles, Timeline};
use crate::verdict::Verdict;
use crate::verifier::Findings;
use crate::workload::{Rate, Workload};

/// Rises when a field is removed or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;

/// Everything that a benchmark found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    format_version: u32,
    stave_version: String,
    /// The user's name for it.
    pub label: Option<String>,
    #[serde(default)]
    environment: Environment,
    /// Where the brokers ran, if the benchmark started them.
    pub(crate) local_cluster: Option<Site>,
    /// Each broker's `host:port`, if the cluster was already running.
    #[serde(default)]
    pub(crate) brokers: Vec<String>,
    /// What those brokers run on, as far as they told.
    #[serde(default)]
    pub(crate) servers: Vec<BrokerServer>,
    /// The clients' `security.protocol`. Brokers that the benchmark started use mutual TLS among
    /// themselves if it is `SSL`.
    pub(crate) security_protocol: Option<String>,
    /// What the hardware allows for acks=all, where that is known.
    pub floor: Option<Floor>,
    /// One for each workload.
    pub runs: Vec<Run>,
    /// The repeats of each workload, with their spread.
    #[serde(default)]
    pub(crate) groups: Vec<Group>,
    /// What each search for the highest rate found.
    #[serde(default)]
    pub(crate) capacity: Vec<Capacity>,
    /// Reasons to doubt the figures of every run.
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    /// Why the benchmark ended before its last run had, if it did.
    pub(crate) incomplete: Option<String>,
    #[serde(skip)]
    pub(crate) ended_by: Option<Error>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BrokerServer {
    pub(crate) broker: BrokerId,
    #[serde(flatten)]
    pub(crate) server: Server,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BrokerLoad {
    pub(crate) broker: BrokerId,
    #[serde(flatten)]
    pub(crate) load: Load,
}

/// One workload and its results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// What is to blame for its latency. A report from an earlier release has none.
    pub(crate) verdict: Option<Verdict>,
    /// With acks=0, "acknowledged" means only that the socket took the record.
    pub(crate) acks: Acks,
    /// The topic's `commit.quorum`, unless the brokers have no such setting or did not tell it.
    pub(crate) commit_quorum: Option<CommitQuorum>,
    /// The rate of all producers together.
    pub(crate) rate: Rate,
    record_size: usize,
    pub(crate) partitions: usize,
    replication_factor: usize,
    producers: usize,
    consumers: usize,
    warm_up_s: f64,
    duration_s: f64,
    #[serde(default)]
    pub(crate) idempotence: bool,
    /// The `transaction.version` of its transactions, if it had any: 1 or 2.
    pub(crate) transaction_version: Option<u8>,
    #[serde(flatten)]
    pub(crate) tuning: crate::workload::Tuning,
    /// Whether a signal or a failure cut it short. Nothing was then verified, and the findings are
    /// all zero.
    #[serde(default)]
    pub(crate) interrupted: bool,
    /// Why no run can follow it.
    #[serde(skip)]
    pub(crate) ended_by: Option<Error>,
    /// Reasons to doubt its figures.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub(crate) generator: Generator,
    /// How fast the backlog was read during the load, in millions of bytes, if there was one.
    pub backlog_mb_per_s: Option<f64>,
    /// Records that fell due after the warm-up.
    pub(crate) sent: u64,
    pub(crate) acked: u64,
    /// How many were never acknowledged. No latency figure includes these.
    pub failed: u64,
    /// Why a write last had to be repeated or given up.
    pub last_error: Option<String>,
    #[serde(flatten)]
    pub(crate) findings: Findings,
    /// Acknowledged records over the time from the warm-up's end to the last acknowledgement.
    pub records_per_s: f64,
    /// The same in millions of bytes of values.
    pub mb_per_s: f64,
    /// From when a record was due to its acknowledgement.
    pub ack_latency_us: Percentiles,
    /// The ack latency as pairs of a percentile, from 0 to 100, and its latency.
    #[serde(default)]
    pub(crate) ack_curve_us: Vec<(f64, u64)>,
    /// The ack latency over time, from the warm-up's end to the last acknowledgement.
    #[serde(default)]
    pub(crate) intervals: Vec<Interval>,
    /// The longest time between two acknowledgements to one producer on one partition.
    pub ack_gap_max_us: u64,
    /// From when a record was due to when a consumer had it, if there were consumers.
    pub(crate) end_to_end_latency_us: Option<Percentiles>,
    /// Where the brokers spent the time of the measured writes, if they are Stave.
    pub(crate) stages: Option<stave_protocol::stages::Summary>,
    /// How hard each broker worked during the measured load, if they are Stave.
    #[serde(default)]
    pub(crate) loads: Vec<BrokerLoad>,
    /// The smallest ISR that any partition was seen to have after the warm-up.
    pub(crate) smallest_isr: Option<usize>,
    /// The sampled replica that was furthest behind HW, if the brokers are Stave.
    pub(crate) slowest_replica: Option<crate::watch::ReplicaLag>,
    pub(crate) fault: Option<crate::fault::FaultRecord>,
    /// The first few partitions over time.
    #[serde(default)]
    pub(crate) replication: Vec<crate::watch::Sample>,
}

impl Report {
    pub(crate) fn new(local_cluster: Option<Site>, runs: Vec<Run>) -> Self {
        let stave_version = env!("CARGO_PKG_VERSION").to_owned();
        let (groups, capacity) = (Group::all(&runs), Vec::new());
        Self {
            format_version: FORMAT_VERSION,
            stave_version,
            label: None,
            environment: Environment::observe(local_cluster.as_ref()),
            local_cluster,
            brokers: Vec::new(),
            servers: Vec::new(),
            security_protocol: None,
            floor: None,
            runs,
            groups,
            capacity,
            warnings: Vec::new(),
            incomplete: None,
            ended_by: None,
        }
    }

    pub(crate) fn add_survey(&mut self, survey: &Survey) {
        let Survey { floor, servers, gaps, .. } = survey.clone();
        self.floor = floor;
        self.servers =
            servers.into_iter().map(|(broker, server)| BrokerServer { broker, server }).collect();
        self.warnings.extend(gaps);
    }

    /// Fails if it ended early, if the cluster broke a promise or acknowledged nothing, or if a search
    /// found no rate that held.
    pub fn check(&self) -> Result<(), Error> {
        self.ended_by.clone().map_or_else(|| self.runs.iter().try_for_each(Run::check), Err)?;
        let Some(search) = self.capacity.iter().find(|search| search.rate.is_none()) else {
            return Ok(());
        };
        let name = content::variant_name(search.variant, variant::Varied::within([self]));
        Err(Error::with_fix(
            format!(
                "no rate held a p99 of {} with {name}",
                crate::verdict::time(search.p99_limit_us as f64)
            ),
            "see the verdict of the lowest rate, or raise --hold-p99",
        ))
    }
}

impl Run {
    pub(crate) fn new(
        workload: &Workload,
        replication_factor: usize,
        producers: &[Outcome],
        consumers: &[Latencies],
        findings: Findings,
    ) -> Self {
        let latencies = Latencies::merged(producers.iter().map(|producer| &producer.latencies));
        let sent = producers.iter().map(|producer| producer.sent).sum();
        let acked = latencies.count();
        let last_ack_ns = producers.iter().map(|producer| producer.last_ack_ns).max().unwrap_or(0);
        let elapsed_ns = last_ack_ns
            .saturating_sub(nanoseconds(workload.warm_up))
            .max(nanoseconds(workload.duration));
        let ack_gap_max_ns = producers.iter().map(|producer| producer.ack_gap_max_ns).max();
        let records_per_s = acked as f64 * 1e9 / elapsed_ns as f64;
        let timelines: Vec<_> = producers.iter().map(|producer| &producer.timeline).collect();
        Self {
            verdict: None,
            acks: workload.acks,
            commit_quorum: workload.commit_quorum,
            rate: workload.rate,
            record_size: workload.record_bytes,
            partitions: workload.partitions,
            replication_factor,
            producers: workload.producers,
            consumers: workload.consumers,
            warm_up_s: workload.warm_up.as_secs_f64(),
            duration_s: workload.duration.as_secs_f64(),
            idempotence: workload.is_idempotent(),
            transaction_version: None,
            tuning: workload.tuning.clone(),
            interrupted: false,
            ended_by: None,
            warnings: Vec::new(),
            generator: Generator::default(),
            backlog_mb_per_s: None,
            sent,
            acked,
            failed: sent - acked,
            last_error: producers.iter().find_map(|producer| producer.last_error.clone()),
            findings,
            records_per_s,
            mb_per_s: records_per_s * workload.record_bytes as f64 / 1e6,
            ack_latency_us: latencies.percentiles(),
            ack_curve_us: latencies.curve(),
            intervals: Timeline::intervals(&timelines),
            ack_gap_max_us: ack_gap_max_ns.unwrap_or(0) / 1000,
            end_to_end_latency_us: (!consumers.is_empty())
                .then(|| Latencies::merged(consumers).percentiles()),
            stages: None,
            loads: Vec::new(),
            smallest_isr: None,
            slowest_replica: None,
            fault: None,
            replication: Vec::new(),
        }
    }

    /// The replicas that its writes waited for.
    pub(crate) fn quorum(&self) -> CommitQuorum {
        self.commit_quorum.unwrap_or_default()
    }

    /// The floor in microseconds, if it is that of this run.
    pub(crate) fn floor_us(&self, floor: Option<&Floor>) -> Option<f64> {
        let applies = |floor: &&Floor| floor.rate.is_none_or(|rate| rate == self.rate);
        let is_plain = self.acks == Acks::All && self.tuning.transaction_records.is_none();
        let terms = floor.filter(|_| is_plain).filter(applies)?.under(self.quorum())?;
        Some(terms.ack_all_us as f64)
    }

    /// The measured load, in seconds since the warm-up began.
    pub(crate) fn measured_s(&self) -> Range<f64> {
        self.warm_up_s..self.warm_up_s + self.duration_s
    }

    /// Whether its acks level allows a loss, given what was done to the cluster.
    pub(crate) fn may_lose_records(&self) -> bool {
        match self.acks {
            Acks::None => true,
            Acks::Leader => self.fault.as_ref().is_some_and(|fault| fault.kind.takes_leader()),
            Acks::All => false,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Findings { lost, duplicated, reordered, corrupt, .. } = self.findings;
        // Without idempotence a retry may repeat or overtake.
        let faults = [
            (lost, "lost", !self.may_lose_records()),
            (duplicated, "duplicated", self.idempotence),
            (reordered, "reordered", self.idempotence),
            (corrupt, "corrupt", true),
        ];
        let broken: Vec<_> = faults
            .into_iter()
            .filter(|&(count, _, forbidden)| count > 0 && forbidden)
            .map(|(count, fault, _)| format!("{count} {fault}"))
            .collect();
        if !broken.is_empty() {
            let broken = broken.join(", ");
            return Err(Error::new(format!("records written with acks={}: {broken}", self.acks)));
        }
        if self.acked == 0 {
            let cause =
                self.last_error.as_deref().unwrap_or("the cluster is too slow for this run");
            return Err(Error::new(format!("no measured record was acknowledged: {cause}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second's load of 100 records, of which `acked` were acknowledged by `last_ack_ns`.
    fn run(acks: Acks, acked: u64, last_ack_ns: u64, findings: Findings) -> Run {
        let mut producer = Outcome { sent: 100, last_ack_ns, ..Outcome::default() };
        (0..acked).for_each(|_| producer.latencies.record(0, 1000));
        Run::new(&Workload { acks, ..Workload::example("100", 1) }, 3, &[producer], &[], findings)
    }

    #[test]
    fn each_acks_level_is_held_to_its_own_promise() {
        let clean = Findings::default();
        let passes = |findings| {
            [Acks::None, Acks::Leader, Acks::All]
                .map(|acks| run(acks, 100, 0, findings).check().is_ok())
        };
        assert_eq!(passes(clean), [true, true, true]);
        assert_eq!(passes(Findings { lost: 1, ..clean }), [true, false, false]);
        assert_eq!(passes(Findings { duplicated: 1, ..clean }), [true, true, false]);
        assert_eq!(passes(Findings { reordered: 1, ..clean }), [true, true, false]);
        assert_eq!(passes(Findings { corrupt: 1, ..clean }), [false, false, false]);
    }

    #[test]
    fn only_a_fault_that_takes_the_leader_excuses_a_loss_and_only_with_acks_1() {
        let passes = |acks, kind: &str| {
            let mut run = run(acks, 100, 0, Findings { lost: 1, ..Findings::default() });
            let (kind, broker) = (kind.parse().unwrap(), stave_protocol::BrokerId(1));
            run.fault = Some(crate::fault::FaultRecord {
                kind,
                broker,
                schedule: None,
                events: Vec::new(),
            });
            run.check().is_ok()
        };
        assert!(passes(Acks::Leader, "kill-leader"));
        assert!(passes(Acks::Leader, "pause-leader"));
        assert!(!passes(Acks::Leader, "pause-follower"));
        assert!(!passes(Acks::All, "kill-leader"));
    }

    #[test]
    fn a_run_with_no_acknowledgement_does_not_pass() {
        assert!(run(Acks::All, 0, 0, Findings::default()).check().is_err());
    }

    #[test]
    fn throughput_counts_the_time_that_a_backlog_took_to_drain() {
        let late = run(Acks::All, 80, 4_000_000_000, Findings::default());
        assert_eq!((late.failed, late.records_per_s), (20, 20.0));
    }
}
