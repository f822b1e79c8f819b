//! `stave topic`.

mod change;
mod describe;

use crate::output::Failure;
use crate::remote::Remote;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave topic create orders --partitions 6
  stave topic describe orders --bootstrap-server broker-1:9092")]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the topics
    List(describe::List),
    /// Create a topic
    Create(change::Create),
    /// Show each partition's leader, AR, ISR, OSR and HW, and each replica's LEO
    Describe(describe::Describe),
    /// Add partitions to a topic, or change its settings
    Alter(change::Alter),
    /// Delete a topic and all its records
    Delete(change::Delete),
    /// Delete a topic's oldest records
    DeleteRecords(change::DeleteRecords),
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Failure> {
    match command {
        Command::List(arguments) => arguments.run(&remote),
        Command::Create(arguments) => arguments.run(&remote),
        Command::Describe(arguments) => arguments.run(&remote),
        Command::Alter(arguments) => arguments.run(&remote),
        Command::Delete(arguments) => arguments.run(&remote),
        Command::DeleteRecords(arguments) => arguments.run(&remote),
    }
}
