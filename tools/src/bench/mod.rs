//! `stave bench`.

mod progress;
mod summary;

use std::path::PathBuf;
use std::time::Duration;

use stave_bench::{Acks, Rate, ReportFile, Target, Workload};

use crate::dev::cluster_options;
use crate::output::{self, Failure};

const LOCAL_BROKERS: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What a write waits for: 0, 1 or all
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
    /// Records a second from all producers together, or max
    #[arg(long, default_value = "1000")]
    rate: Rate,
    /// The size of each record's value
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    record_size: usize,
    /// Partitions of the topic that the run creates
    #[arg(long, value_name = "N", default_value_t = 3)]
    partitions: usize,
    /// Replicas of each partition [default: 3, or the number of brokers if that is less]
    #[arg(long, value_name = "N")]
    replication_factor: Option<usize>,
    /// Producers, each with its own thread and connections
    #[arg(long, value_name = "N", default_value_t = 1)]
    producers: usize,
    /// Consumers that share the partitions and read while the load runs
    #[arg(long, value_name = "N", default_value_t = 0)]
    consumers: usize,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How long to write before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    warm_up: Duration,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Where to make the local brokers' temporary directory [default: TMPDIR, if it is on a disk]
    #[arg(long, value_name = "DIR", conflicts_with = "bootstrap_server")]
    data_dir: Option<PathBuf>,
    /// Measure this running cluster instead of three local brokers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    bootstrap_server: Vec<String>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let workload = Workload {
        acks: arguments.acks,
        rate: arguments.rate,
        record_bytes: arguments.record_size,
        partitions: arguments.partitions,
        replication_factor: arguments.replication_factor,
        producers: arguments.producers,
        consumers: arguments.consumers,
        warm_up: arguments.warm_up,
        duration: arguments.duration,
        idempotence: None,
        tuning: stave_bench::Tuning::default(),
    };
    let target = if arguments.bootstrap_server.is_empty() {
        Target::Local(cluster_options(LOCAL_BROKERS, arguments.data_dir, None)?)
    } else {
        Target::Remote(arguments.bootstrap_server)
    };
    let json = arguments.json.as_deref().map(ReportFile::check).transpose()?;
    let report = {
        let display = progress::Display::new(&workload);
        stave_bench::run(&target, &workload, &|progress| display.show(progress))?
    };
    report.runs.iter().for_each(|run| output::result(summary::Summary(run)));
    if cfg!(debug_assertions) {
        output::note("warning: this is a debug build; measure with cargo run --release");
    }
    json.map(|file| file.write(&report)).transpose()?;
    Ok(report.verdict()?)
}
