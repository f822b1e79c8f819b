//! `stave cluster`.

mod describe;
mod elect;

use serde_json::json;
use stave_bench::admin::BrokerId;

use crate::output::Failure;
use crate::remote::Remote;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave cluster describe --bootstrap-server broker-1:9092
  stave cluster elect")]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the controller, the quorum, the brokers, and what is unhealthy
    #[command(after_help = "Examples:
  stave cluster describe
  stave cluster describe --json | jq -e '.problems == []'")]
    Describe,
    /// Give partitions back to their preferred leaders, or force a leader on offline ones
    Elect(elect::Arguments),
    /// Forget a broker that has been drained and stopped for good
    #[command(after_help = "Examples:
  stave cluster unregister --id 4")]
    Unregister {
        /// The broker's node.id
        #[arg(long)]
        id: i32,
    },
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Failure> {
    match command {
        Command::Describe => describe::run(&remote),
        Command::Elect(arguments) => elect::run(&arguments, &remote),
        Command::Unregister { id } => {
            remote.connect()?.unregister_broker(BrokerId(id))?;
            remote.show(&json!({ "unregistered": id }), || format!("Unregistered broker {id}."));
            Ok(())
        }
    }
}
