//! `stave bench compare`.

use std::path::PathBuf;

use stave_bench::{Comparison, Format, Limit, Report, ReportFile};
use stave_client::Error;

use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show saved runs side by side, each held against the first
    #[command(after_help = "Examples:
  stave bench compare before.json after.json
  stave bench compare main.json branch.json --max-regression p99=20%,throughput=5%")]
    Compare {
        /// Files from --json
        #[arg(value_name = "FILE", required = true, num_args = 2..=26)]
        files: Vec<PathBuf>,
        /// Fail if a percentile such as p99, or max, throughput or capacity, is worse by more than this
        #[arg(long, value_name = "FIGURE=N%,...", value_delimiter = ',')]
        max_regression: Vec<Limit>,
        /// Save the comparison, for programs
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
        /// Save a page with charts, which needs no network
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
}

pub(super) fn run(
    Command::Compare { files, max_regression, json, html }: Command,
) -> Result<(), Error> {
    let wanted = json
        .map(|path| (Format::Json, path))
        .into_iter()
        .chain(html.map(|path| (Format::Html, path)));
    let outputs = ReportFile::check(wanted, &files)?;
    let read =
        |file: &PathBuf| Report::read(file).map(|report| (file.display().to_string(), report));
    let reports = files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let comparison = Comparison::new(&reports, &max_regression)?;
    output::result(comparison.summary());
    outputs.iter().try_for_each(|file| file.write_comparison(&comparison))?;
    comparison.check()
}
