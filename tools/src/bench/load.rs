//! The flags that describe the load.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use humantime::parse_duration;
use stave_bench::{Fault, FaultTiming, Rate, Sweep, Tuning, Workload};
use stave_client::CommitQuorum;
use stave_client::producer::Acks;
use stave_protocol::batch::Codec;

use crate::remote::parse_setting;

#[derive(clap::Args)]
pub(super) struct LoadArguments {
    /// What a write waits for: 0, 1 or all. A list makes a run for each
    #[arg(long, value_delimiter = ',', default_value = "all", allow_negative_numbers = true)]
    acks: Vec<Acks>,
    /// Whether a write waits for the whole ISR or a majority. A list makes a run for each [default: the cluster's]
    #[arg(long, value_name = "isr|majority", value_delimiter = ',')]
    commit_quorum: Vec<CommitQuorum>,
    /// Records a second from all producers together, or max. A list makes a run for each
    #[arg(long, value_delimiter = ',', default_value = "1000")]
    rate: Vec<Rate>,
    /// The size of each record's value
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    record_size: usize,
    /// Partitions of the topic that the run creates. A list makes a run for each
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "3")]
    partitions: Vec<usize>,
    /// Replicas of each partition [default: 3, or the number of brokers if that is less]
    #[arg(long, value_name = "N")]
    replication_factor: Option<usize>,
    /// Producers, each with its own thread and connections
    #[arg(long, value_name = "N", default_value_t = 1)]
    producers: usize,
    /// Consumers that share the partitions and read while the load runs
    #[arg(long, value_name = "N", default_value_t = 0)]
    consumers: usize,
    /// Let the consumers share the partitions through a KIP-848 group, and commit their offsets
    #[arg(long)]
    group: bool,
    /// Write in transactions of this many records, and time each until its commit is answered
    #[arg(long, value_name = "RECORDS")]
    transaction: Option<u64>,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// How long to write before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    warm_up: Duration,
    /// How often to run each combination of the lists
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: usize,
    /// Search, starting at --rate, for the highest rate whose p99 ack latency is within this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    hold_p99: Option<Duration>,
    /// The largest batch, before compression
    #[arg(long, value_name = "BYTES", default_value_t = Tuning::default().batch_size)]
    batch_size: usize,
    /// How long a batch that is not full waits for more records
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    linger: Duration,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", default_value_t = Tuning::default().in_flight)]
    in_flight: usize,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// How much of each value is zeros instead of random bytes
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    compressible: usize,
    /// Give the records this many different keys [default: no keys]
    #[arg(long, value_name = "N")]
    keys: Option<u64>,
    /// Whether brokers can tell a retry from a new batch. A list makes a run for each [default: on with acks=all]
    #[arg(long, value_name = "on|off", value_delimiter = ',', value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    idempotence: Vec<bool>,
    /// A setting of the topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    topic_config: Vec<(String, String)>,
    /// Write this much to a second topic first, and read it over and over during the load
    #[arg(long, value_name = "MB")]
    backlog: Option<u64>,
    /// The most that a run may write, before replication [default: what the brokers' free space allows]
    #[arg(long, value_name = "MB")]
    max_write: Option<u64>,
    /// During each load: kill-leader, isolate-then-kill-leader, pause-leader, pause-follower or slow-follower
    #[arg(long)]
    fault: Option<Fault>,
    /// How far into the measured load the fault strikes [default: a quarter of --duration]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "fault")]
    fault_delay: Option<Duration>,
    /// How long the broker is paused, slow or down [default: 3s, two thirds of --duration, 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "fault")]
    fault_length: Option<Duration>,
    /// How late batches reach the follower with slow-follower [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "fault")]
    fault_latency: Option<Duration>,
}

impl LoadArguments {
    pub(super) fn sweep(self) -> Sweep {
        let tuning = Tuning {
            batch_size: self.batch_size,
            linger_us: self.linger.as_micros().try_into().unwrap_or(u64::MAX),
            in_flight: self.in_flight,
            compression: self.compression,
            compressible_percent: self.compressible,
            keys: self.keys,
            topic_config: self.topic_config.into_iter().collect(),
            backlog_mb: self.backlog,
            transaction_records: self.transaction,
            group: self.group,
        };
        let workload = Workload {
            acks: self.acks[0],
            commit_quorum: None,
            rate: self.rate[0],
            record_bytes: self.record_size,
            partitions: self.partitions[0],
            replication_factor: self.replication_factor,
            producers: self.producers,
            consumers: self.consumers,
            warm_up: self.warm_up,
            duration: self.duration,
            idempotence: None,
            max_write_mb: self.max_write,
            fault: self.fault,
            fault_timing: FaultTiming {
                delay: self.fault_delay,
                length: self.fault_length,
                latency: self.fault_latency,
            },
            tuning,
        };
        Sweep {
            workload,
            acks: self.acks,
            commit_quorums: self.commit_quorum,
            idempotence: self.idempotence,
            partitions: self.partitions,
            rates: self.rate,
            repeats: self.repeat,
            p99_limit: self.hold_p99,
        }
    }
}
