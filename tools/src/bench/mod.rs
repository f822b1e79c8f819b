//! `stave bench`.

mod compare;
mod load;
mod outputs;
mod progress;

use std::path::PathBuf;

use stave_bench::{ClusterOptions, Target};
use stave_client::{Bootstrap, Error};

use crate::dev::cluster_options;
use crate::remote::parse_setting;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Arguments {
    #[command(flatten)]
    load: load::LoadArguments,
    /// How many local brokers to start
    #[arg(long, value_name = "N", default_value_t = 3, conflicts_with = "bootstrap_server")]
    brokers: usize,
    /// A setting for every local broker; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = parse_setting, conflicts_with = "bootstrap_server")]
    overrides: Vec<(String, String)>,
    /// Where to make the local brokers' temporary directory [default: TMPDIR, if it is on a disk]
    #[arg(long, value_name = "DIR", conflicts_with = "bootstrap_server")]
    data_dir: Option<PathBuf>,
    /// Give the local brokers throwaway certificates: TLS for clients, and mutual TLS between brokers
    #[arg(long, conflicts_with = "bootstrap_server")]
    tls: bool,
    /// Measure this running cluster instead of local brokers
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<Bootstrap>,
    /// A Kafka client's properties, for that cluster's TLS and SASL
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<PathBuf>,
    /// What `stave profile` saved on one of that cluster's servers, for the floor if the brokers cannot measure it; repeat it for each
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    profile: Vec<PathBuf>,
    #[command(flatten)]
    outputs: outputs::Outputs,
    #[command(subcommand)]
    command: Option<compare::Command>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    if let Some(command) = arguments.command {
        return compare::run(command);
    }
    let sweep = arguments.load.sweep();
    let target = match (arguments.bootstrap_server, arguments.command_config) {
        (Some(given), Some(file)) => {
            Target::Remote(Bootstrap::from_properties(&file, Some(&given))?)
        }
        (Some(given), None) => Target::Remote(given),
        (None, _) => {
            let options = cluster_options(arguments.brokers, arguments.data_dir, None)?;
            let overrides =
                arguments.overrides.iter().map(|(key, value)| format!("{key}={value}")).collect();
            Target::Local(ClusterOptions { tls: arguments.tls, overrides, ..options })
        }
    };
    let outputs = arguments.outputs.check(&arguments.profile)?;
    let survey = crate::profile::survey(&target, &sweep, &arguments.profile)?;
    let mut report = {
        let display = progress::Display::new(&sweep);
        stave_bench::run(&target, &sweep, &survey, &|progress| display.show(progress))?
    };
    outputs.publish(&mut report)?;
    report.check()
}
