//! `stave bench`.

mod load;
mod progress;
mod summary;

use std::path::PathBuf;

use stave_bench::{ReportFile, Target};

use crate::dev::cluster_options;
use crate::output::{self, Failure};

const LOCAL_BROKERS: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    load: load::LoadArguments,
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
    let sweep = arguments.load.sweep();
    let target = if arguments.bootstrap_server.is_empty() {
        Target::Local(cluster_options(LOCAL_BROKERS, arguments.data_dir, None)?)
    } else {
        Target::Remote(arguments.bootstrap_server)
    };
    let json = arguments.json.as_deref().map(ReportFile::check).transpose()?;
    let report = {
        let display = progress::Display::new(&sweep);
        stave_bench::run(&target, &sweep, &|progress| display.show(progress))?
    };
    report.runs.iter().for_each(|run| output::result(summary::Summary(run)));
    if cfg!(debug_assertions) {
        output::note("warning: this is a debug build; measure with cargo run --release");
    }
    json.map(|file| file.write(&report)).transpose()?;
    Ok(report.verdict()?)
}
