//! `stave profile`, and the place where the bench's probes get the broker's sockets.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanCount;
use stave_bench::probe::{DiskPlan, Meter, NetPlan, Profile, Row, Size, Step, Test};
use stave_bench::{Format, ReportFile, Survey, Sweep, Target, probe};
use stave_client::runtime::block_on;
use stave_client::{Bootstrap, Error};
use stave_server::probe::{Listener, check_kernel};

use crate::{output, remote};

#[derive(clap::Subcommand)]
pub(crate) enum Arguments {
    /// Have a running cluster measure each of its disks and links, and flag the slow ones
    #[command(after_help = "Examples:
  stave profile cluster --bootstrap-server broker-1:9092
  stave profile cluster --command-config admin.properties --json cluster.json")]
    Cluster(Cluster),
    /// Measure durable writes, throughput and reads, in a temporary directory
    #[command(after_help = "Examples:
  stave profile disk /var/lib/stave --json disk.json
  stave profile disk --tests overwrite-sync --sizes 4k --depths 1")]
    Disk(Disk),
    /// Measure round trips and bandwidth, on loopback or to a listening peer
    #[command(after_help = "Examples:
  stave profile net --listen broker-2:9400
  stave profile net --peer broker-2:9400 --json net.json")]
    Net(Net),
}

#[derive(clap::Args)]
pub(crate) struct Cluster {
    /// Any brokers of the cluster [default: those of --command-config, or 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<Bootstrap>,
    /// A Kafka client's properties, for TLS and SASL. The user needs Alter on the cluster
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to measure, for everything together
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Also write the results to this file. With no file, print them as JSON instead
    #[arg(long, value_name = "FILE")]
    json: Option<Option<PathBuf>>,
}

#[derive(clap::Args)]
pub(crate) struct Disk {
    /// Where to make the temporary directory [default: TMPDIR, if it is on a disk]
    #[arg(value_name = "DIR")]
    parent: Option<PathBuf>,
    /// Only these of overwrite, overwrite-sync, allocated-sync, append-sync, sequential-write,
    /// sequential-read and random-read
    #[arg(long, value_name = "TEST,...", value_delimiter = ',')]
    tests: Vec<Test>,
    /// Of each write or read, in multiples of 4k; the sequential tests use 1m
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', default_value = "4k,16k,128k")]
    sizes: Vec<Size>,
    /// How many are in flight; the sequential tests use 4
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,8")]
    depths: Vec<usize>,
    /// Of each of the probe's two files
    #[arg(long, value_name = "SIZE", default_value = "256m")]
    file_size: Size,
    /// How long to measure, for all rows together
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Net {
    /// Answer other machines' probes here until Ctrl-C
    #[arg(long, value_name = "HOST:PORT", exclusive = true)]
    listen: Option<String>,
    /// Measure the way to this listening probe instead of loopback
    #[arg(long, value_name = "HOST:PORT")]
    peer: Option<String>,
    /// Of the round trips' messages
    #[arg(
        long,
        value_name = "SIZE,...",
        value_delimiter = ',',
        default_value = "64,1k,16k,128k,1m"
    )]
    sizes: Vec<Size>,
    /// How long to measure, for all rows together
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    if !matches!(arguments, Arguments::Cluster(_)) {
        check_kernel()?;
    }
    match arguments {
        Arguments::Cluster(arguments) => cluster(arguments),
        Arguments::Disk(Disk { parent, tests, sizes, depths, file_size, duration, json }) => {
            let plan = DiskPlan { parent, tests, sizes, depths, file_size, duration };
            save(json, || probe::disk(&plan, &show))
        }
        Arguments::Net(Net { listen: Some(address), .. }) => {
            let listener = Listener::bind(&address)?;
            output::note(format_args!("Listening on {} until Ctrl-C", listener.address()));
            let Err(error) = listener.serve();
            Err(error.into())
        }
        Arguments::Net(Net { listen: None, peer, sizes, duration, json }) => {
            save(json, || probe::net(&NetPlan { peer, sizes, duration }, exchange, &show))
        }
    }
}

fn cluster(
    Cluster { bootstrap_server, command_config, duration, json }: Cluster,
) -> Result<(), Error> {
    let bootstrap = remote::bootstrap(bootstrap_server.as_ref(), command_config.as_deref())?;
    let files = output_file(json.clone().flatten())?;
    let profile = block_on(probe::cluster(&bootstrap, duration))?;
    output::result(match json {
        Some(None) => serde_json::to_string(&profile).expect("plain data always encodes"),
        _ => profile.summary(),
    });
    files.iter().try_for_each(|file| file.write_json(&profile))?;
    profile.check()
}

/// The hardware under a benchmark. Only a local one needs io_uring here.
pub(crate) fn survey(
    target: &Target,
    sweep: &Sweep,
    profiles: &[PathBuf],
) -> Result<Survey, Error> {
    if let Target::Local(_) = target {
        check_kernel()?;
    }
    probe::survey(target, sweep, profiles, exchange)
}

fn output_file(json: Option<PathBuf>) -> Result<Vec<ReportFile>, Error> {
    json.as_deref().map_or(Ok(()), Profile::check_replaceable)?;
    ReportFile::check(json.map(|path| (Format::Json, path)), &[])
}

fn save(
    json: Option<PathBuf>,
    measure: impl FnOnce() -> Result<Profile, Error>,
) -> Result<(), Error> {
    let files = output_file(json)?;
    let profile = measure()?;
    if cfg!(debug_assertions) {
        output::note("warning: this is a debug build; measure with cargo run --release");
    }
    files.iter().try_for_each(|file| file.write_json(&profile))
}

fn exchange(peer: Option<&str>, bytes: usize, depth: usize, meter: &Meter) -> Result<(), Error> {
    stave_server::probe::exchange(peer, bytes, depth, || meter.begin(), |began| meter.end(began))
        .map_err(Error::from)
}

/// Prints each row as it comes, so that an interrupted probe has shown what it had.
fn show(step: Step<'_>) {
    match step {
        Step::Began(subject) => {
            output::result(format_args!("{subject}\n"));
            line("test", ["size", "depth", "per s", "MB/s", "p50 µs", "p99 µs", "max µs"]);
        }
        Step::Measured(&Row { trial, operations_per_s, mb_per_s, latency_us, .. }) => {
            let [per_s, p50, p99, max] =
                [operations_per_s.round() as u64, latency_us.p50, latency_us.p99, latency_us.max]
                    .map(|count| HumanCount(count).to_string());
            let (size, depth) = (trial.size_bytes.to_string(), trial.depth.to_string());
            let mb_per_s = format!("{mb_per_s:.1}");
            line(&trial.test.to_string(), [&size, &depth, &per_s, &mb_per_s, &p50, &p99, &max]);
        }
    }
}

fn line(test: &str, cells: [&str; 7]) {
    output::result(format_args!("{test:<16}{}", cells.map(|cell| format!(" {cell:>8}")).concat()));
}
