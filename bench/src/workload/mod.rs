//! The options of a load, and the checks that they agree with each other.

mod fault;
pub(crate) mod payload;
mod tuning;

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

pub use fault::{Fault, FaultTiming};
use serde::{Deserialize, Serialize};
use stave_client::producer::{Acks, IDEMPOTENT_IN_FLIGHT_MAX};
use stave_client::{CommitQuorum, CommitRule, Error};
pub use tuning::Tuning;

/// Leaves room for a batch's framing under Kafka's default `max.message.bytes`.
const RECORD_MAX_BYTES: usize = 1_000_000;
pub(crate) const RATE_MAX: u64 = 1_000_000_000;
const PARTITIONS_MAX: usize = 100_000;
/// Each producer and consumer is a thread.
const CLIENTS_MAX: usize = 1024;
/// Each producer keeps a window and a ledger for each partition.
const STREAMS_MAX: usize = 2_000_000;
const LOAD_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// The load.
#[derive(Clone, Debug)]
pub struct Workload {
    /// What a write waits for.
    pub acks: Acks,
    /// The topic's `commit.quorum`. None leaves the setting out, as brokers without it need.
    pub commit_quorum: Option<CommitQuorum>,
    /// The rate of all producers together.
    pub rate: Rate,
    /// The size of each record's value.
    pub record_bytes: usize,
    /// The partitions of the topic that the run creates.
    pub partitions: usize,
    /// By default three, or the number of brokers if that is less.
    pub replication_factor: Option<usize>,
    /// How many producers there are. Each writes to every partition.
    pub producers: usize,
    /// How many consumers share the partitions, and read while the load runs.
    pub consumers: usize,
    /// Load that is verified but not measured.
    pub warm_up: Duration,
    /// The measured load, which follows the warm-up.
    pub duration: Duration,
    /// What happens to the cluster during the measured load.
    pub fault: Option<Fault>,
    /// When the fault strikes, and for how long.
    pub fault_timing: FaultTiming,
    /// Whether brokers can tell a retry from a new batch. By default they can with acks=all.
    pub idempotence: Option<bool>,
    /// The most that a run may write, in millions of bytes. The brokers' free space limits it too.
    pub max_write_mb: Option<u64>,
    /// Batches, compression, keys and the like.
    pub tuning: Tuning,
}

impl Workload {
    pub(crate) fn check(&self) -> Result<(), Error> {
        within("--record-size", self.record_bytes, payload::HEADER_BYTES, RECORD_MAX_BYTES)?;
        within("--partitions", self.partitions, 1, PARTITIONS_MAX)?;
        within("--producers", self.producers, 1, CLIENTS_MAX)?;
        within("--producers times --partitions", self.producers * self.partitions, 1, STREAMS_MAX)?;
        within("--max-write", self.max_write_mb.unwrap_or(1), 1, u64::MAX / 1_000_000)?;
        within("--consumers", self.consumers, 0, CLIENTS_MAX)?;
        if self.consumers > self.partitions {
            return Err(Error::with_fix(
                format!("{} consumers cannot share {} partitions", self.consumers, self.partitions),
                "lower --consumers or raise --partitions",
            ));
        }
        if self.duration.is_zero() || self.warm_up.saturating_add(self.duration) > LOAD_MAX {
            return Err(Error::with_fix(
                "--duration must be more than zero, and at most a week with --warm-up",
                "give a time such as --duration 10s",
            ));
        }
        if let Rate::PerSecond(rate) = self.rate {
            within("--rate", rate.get(), 1, RATE_MAX)?;
            if self.duration.as_nanos() * u128::from(rate.get()) < 1_000_000_000 {
                return Err(Error::with_fix(
                    format!("{rate} records a second make no record in {:?}", self.duration),
                    "raise --rate or --duration",
                ));
            }
        }
        if self.tuning.group && self.consumers == 0 {
            return Err(Error::with_fix("--group has no members", "add --consumers 1 or more"));
        }
        if self.commit_quorum.is_some()
            && self.tuning.topic_config.contains_key(CommitQuorum::SETTING)
        {
            return Err(Error::with_fix(
                "--commit-quorum and --topic-config both set commit.quorum",
                "leave it out of --topic-config",
            ));
        }
        self.check_idempotence()?;
        self.tuning.check(self.record_bytes, self.partitions)?;
        self.check_transactions()
    }

    fn check_transactions(&self) -> Result<(), Error> {
        let Some(records) = self.tuning.transaction_records else { return Ok(()) };
        if !self.is_idempotent() {
            return Err(Error::with_fix(
                "transactions need acks=all and idempotence",
                "leave out --acks and --idempotence",
            ));
        }
        if self.tuning.linger_us > 0 {
            return Err(Error::with_fix(
                "the records of a transaction fall due together, so none can linger",
                "leave out --linger",
            ));
        }
        if let Rate::PerSecond(rate) = self.rate
            && self.duration.as_secs_f64() * (rate.get() as f64) < records as f64
        {
            return Err(Error::with_fix(
                format!("{rate} records a second fill no transaction in {:?}", self.duration),
                "raise --rate or --duration, or lower --transaction",
            ));
        }
        Ok(())
    }

    fn check_idempotence(&self) -> Result<(), Error> {
        if self.is_idempotent() && self.acks != Acks::All {
            return Err(Error::with_fix(
                format!("idempotence needs acks=all, not acks={}", self.acks),
                "leave out --idempotence, which is then on only with acks=all",
            ));
        }
        if self.is_idempotent() && self.tuning.in_flight > IDEMPOTENT_IN_FLIGHT_MAX {
            return Err(Error::with_fix(
                format!("idempotence allows at most {IDEMPOTENT_IN_FLIGHT_MAX} requests in flight"),
                "lower --in-flight, or add --idempotence off",
            ));
        }
        Ok(())
    }

    /// The default is that of Kafka's clients. Below acks=all an election may drop an acknowledged
    /// batch, and the broker would then refuse every later sequence.
    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    /// How many of `replicas` a write needs, if the topic has `quorum`.
    pub(crate) fn commit_rule(&self, quorum: Option<CommitQuorum>, replicas: usize) -> CommitRule {
        CommitRule { quorum, min_insync_replicas: self.tuning.min_insync_replicas(replicas) }
    }

    /// The replication factor on a cluster of `brokers`.
    pub(crate) fn replicas(&self, brokers: usize) -> Result<usize, Error> {
        let replicas = self.replication_factor.unwrap_or(brokers.min(3));
        if (1..=brokers).contains(&replicas) {
            return self.tuning.check_replicas(replicas).map(|()| replicas);
        }
        Err(Error::with_fix(
            format!("a cluster of {brokers} cannot hold {replicas} replicas of a partition"),
            format!("give --replication-factor a value from 1 to {brokers}"),
        ))
    }
}

pub(crate) fn within<T>(flag: &str, value: T, least: T, most: T) -> Result<(), Error>
where
    T: PartialOrd + fmt::Display,
{
    if least <= value && value <= most {
        return Ok(());
    }
    Err(Error::with_fix(
        format!("{flag} cannot be {value}"),
        format!("give it a value from {least} to {most}"),
    ))
}

/// How fast records fall due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rate {
    /// As fast as acknowledgements allow.
    #[serde(rename = "max")]
    Max,
    /// On a fixed schedule, whatever the cluster does.
    #[serde(untagged)]
    PerSecond(NonZeroU64),
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "max" {
            return Ok(Self::Max);
        }
        text.parse().map(Self::PerSecond).or(Err("expected a whole number above zero, or max"))
    }
}

#[cfg(test)]
impl Workload {
    /// One second at `rate`, with no warm-up.
    pub(crate) fn example(rate: &str, partitions: usize) -> Self {
        Self {
            acks: Acks::All,
            commit_quorum: None,
            rate: rate.parse().unwrap(),
            record_bytes: 64,
            partitions,
            replication_factor: None,
            producers: 1,
            consumers: 0,
            warm_up: Duration::ZERO,
            duration: Duration::from_secs(1),
            fault: None,
            fault_timing: FaultTiming::default(),
            idempotence: None,
            max_write_mb: None,
            tuning: Tuning::default(),
        }
    }
}
