//! Where a benchmark's results go: the terminal, and any files.

use std::path::PathBuf;

use stave_bench::{Format, Report, ReportFile};
use stave_client::Error;

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct Outputs {
    /// Save all the results, for programs and for `stave bench compare`
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Save a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the ack latencies as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
    /// A name for this benchmark in its reports
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

/// Outputs that can all be written.
pub(super) struct Checked {
    files: Vec<ReportFile>,
    label: Option<String>,
}

impl Outputs {
    pub(super) fn check(self, inputs: &[PathBuf]) -> Result<Checked, Error> {
        let paths = [(Format::Json, self.json), (Format::Html, self.html), (Format::Hdr, self.hdr)];
        let wanted = paths.into_iter().filter_map(|(format, path)| Some((format, path?)));
        Ok(Checked { files: ReportFile::check(wanted, inputs)?, label: self.label })
    }
}

impl Checked {
    /// A file that fails does not cost the others.
    pub(super) fn publish(self, report: &mut Report) -> Result<(), Error> {
        report.label = self.label;
        output::result(format_args!("\n{}", report.summary()));
        let outcomes = Vec::from_iter(self.files.iter().map(|file| file.write(report)));
        outcomes.into_iter().collect()
    }
}
