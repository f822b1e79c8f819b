//! `stave serve`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use stave_client::Error;
use stave_server::Config;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave serve
  stave serve server.properties --override num.shards=4
  STAVE_LOG_DIRS=/disk1,/disk2 stave serve server.properties")]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
}

#[derive(clap::Args)]
pub(crate) struct Sources {
    /// A Kafka server.properties file [default: a single node on 127.0.0.1:9092]
    file: Option<PathBuf>,
    /// A setting that replaces the file's and the environment's; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Sources {
    /// Calls `read` with the file, the environment and the overrides.
    pub(crate) fn give_to<T>(
        &self,
        read: impl FnOnce(Option<&Path>, &[(OsString, OsString)], &[String]) -> T,
    ) -> T {
        read(self.file.as_deref(), &Vec::from_iter(std::env::vars_os()), &self.overrides)
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    // A panic on one thread must end the process, not leave it half alive.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // It would report a closed standard error on standard error, and panic.
        .log_internal_errors(false);
    tracing_subscriber::registry().with(stave_server::log_filter()).with(lines).init();
    Ok(stave_server::serve(arguments.sources.give_to(Config::read)?)?)
}
