//! `stave dev`.

use std::path::PathBuf;

use stave_bench::ClusterOptions;
use stave_client::Error;

use crate::output;

const KAFKA_PORT: u16 = 9092;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 3)]
    brokers: usize,
    /// Where to make the cluster's temporary directory [default: TMPDIR, if it is on a disk]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A setting for every broker; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    let options = cluster_options(arguments.brokers, arguments.data_dir, Some(KAFKA_PORT))?;
    let options = ClusterOptions { metrics: true, overrides: arguments.overrides, ..options };
    stave_bench::run_until_interrupted(&options, |cluster| {
        output::note(format_args!("Running {}", output::describe(cluster.site())));
        for node in 1..=options.brokers {
            let address = cluster.metrics_address(node);
            output::note(format_args!("Metrics of broker {node}: http://{address}/metrics"));
        }
        output::note("Ctrl-C stops the cluster and removes its data.");
        output::result(format_args!("bootstrap.servers={}", cluster.addresses().join(",")));
    })
}

/// A cluster whose brokers are this same program.
pub(crate) fn cluster_options(
    brokers: usize,
    data_parent: Option<PathBuf>,
    first_port: Option<u16>,
) -> Result<ClusterOptions, Error> {
    let executable = std::env::current_exe()
        .map_err(|cause| Error::new(format_args!("cannot find this program: {cause}")))?;
    Ok(ClusterOptions { executable, brokers, data_parent, first_port, ..ClusterOptions::default() })
}
