//! `stave bench compare`.

use std::path::PathBuf;

use stave_bench::Report;
use stave_client::Error;

use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show saved runs side by side, each held against the first
    #[command(after_help = "Examples:
  stave bench compare before.json after.json")]
    Compare {
        /// Files from --json
        #[arg(value_name = "FILE", required = true, num_args = 2..=26)]
        files: Vec<PathBuf>,
    },
}

pub(super) fn run(Command::Compare { files }: Command) -> Result<(), Error> {
    let read =
        |file: &PathBuf| Report::read(file).map(|report| (file.display().to_string(), report));
    let reports = files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    output::result(stave_bench::compare(&reports)?);
    Ok(())
}
