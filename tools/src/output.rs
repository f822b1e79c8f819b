//! Results go to standard output, and everything else to standard error.
//!
//! Unlike `println!`, nothing here panics on a closed pipe, which would skip a cluster's cleanup.
//! A reader that has gone is no failure. Any other lost result makes the command fail at its end.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use stave_bench::Site;
use stave_client::Error;

/// The first error of standard output.
static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

pub(crate) fn result(text: impl Display) {
    written(writeln!(io::stdout(), "{text}"));
}

/// Takes the outcome of a write to standard output, and says whether it is worth going on.
pub(crate) fn written(outcome: io::Result<()>) -> bool {
    outcome.map_err(|error| WRITE_ERROR.set(error)).is_ok()
}

/// Whether every result so far was written.
pub(crate) fn is_open() -> bool {
    WRITE_ERROR.get().is_none()
}

/// Fails if a result was lost while somebody still wanted it.
pub(crate) fn check() -> Result<(), Error> {
    match WRITE_ERROR.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => Err(Error::new(format_args!("cannot write the output: {error}"))),
        None => Ok(()),
    }
}

pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Such as "3 brokers with 1 shard each, sharing CPUs and one disk: /var/tmp/stave-x (ext4)".
pub(crate) fn describe(site: &Site) -> String {
    let Site { brokers, shards_per_broker, own_cpus, directory, file_system, .. } = site;
    let place = match (brokers, own_cpus) {
        (1, _) => ", in",
        (_, true) => " each, on their own CPUs and one disk:",
        (_, false) => " each, sharing CPUs and one disk:",
    };
    let (brokers, shards) = (counted(*brokers, "broker"), counted(*shards_per_broker, "shard"));
    format!("{brokers} with {shards}{place} {directory} ({file_system})")
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Prints why a command failed, and returns its exit code.
pub(crate) fn report(error: Error) -> ExitCode {
    note(format_args!("error: {error}"));
    if let Some(fix) = error.fix() {
        note(format_args!("  fix: {fix}"));
    }
    match error {
        // A shell reports the same for a command that the signal killed.
        Error::Interrupted { signal } => (128 + signal as u8).into(),
        Error::Failed(_) => ExitCode::FAILURE,
    }
}
