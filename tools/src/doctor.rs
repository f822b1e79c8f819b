//! `stave doctor`.

use serde_json::json;
use stave_client::Error;
use stave_server::CheckStatus;

use crate::output::{self, counted};
use crate::serve::Sources;
use crate::table::{row, table};

#[derive(clap::Args)]
#[command(after_help = "\
Run it as the user, and under the limits, that the node will have. It changes nothing, and exits
with 1 if a check fails.

Examples:
  stave doctor
  stave doctor /etc/stave/server.properties --json")]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    let checks = arguments.sources.give_to(stave_server::doctor);
    let failures = checks.iter().filter(|check| check.status == CheckStatus::Failure).count();
    if arguments.json {
        output::result(json!({ "ok": failures == 0, "checks": checks }));
    } else {
        let rows = checks.iter().flat_map(|check| {
            let status = match check.status {
                CheckStatus::Ok => "ok",
                CheckStatus::Warning => "warning",
                CheckStatus::Failure => "FAILURE",
            };
            let fix = check.fix.as_ref().map(|fix| row!["", "", format!("fix: {fix}")]);
            [row![status, check.name, check.detail]].into_iter().chain(fix)
        });
        output::result(table(&[], rows));
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::new(format_args!("{} failed", counted(failures, "check")))),
    }
}
