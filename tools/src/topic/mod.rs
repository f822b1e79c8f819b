//! `stave topic`.

mod change;
mod describe;

use stave_client::Error;
use stave_client::admin::Goal;

use crate::cluster::Moving;
use crate::remote::{Remote, TopicName};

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
    /// Give each of a topic's partitions more replicas, or fewer
    #[command(after_help = "Examples:
  stave topic replicate --topic orders --replication-factor 3 --throttle 50MB")]
    Replicate {
        #[command(flatten)]
        topic: TopicName,
        /// How many replicas each partition is to have
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        replication_factor: u16,
        #[command(flatten)]
        moving: Moving,
    },
    /// Delete a topic and all its records
    Delete(change::Delete),
    /// Delete a topic's oldest records
    DeleteRecords(change::DeleteRecords),
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Error> {
    match command {
        Command::List(arguments) => arguments.run(&remote),
        Command::Create(arguments) => arguments.run(&remote),
        Command::Describe(arguments) => arguments.run(&remote),
        Command::Alter(arguments) => arguments.run(&remote),
        Command::Replicate { topic, replication_factor, moving } => {
            let (topic, replication_factor) = (topic.get().to_owned(), replication_factor.into());
            moving.run(&Goal::Replicate { topic, replication_factor }, &remote)
        }
        Command::Delete(arguments) => arguments.run(&remote),
        Command::DeleteRecords(arguments) => arguments.run(&remote),
    }
}
