//! `stave cluster`.

mod describe;
mod elect;
mod moves;

pub(crate) use moves::Moving;
use serde_json::json;
use stave_client::Error;
use stave_client::admin::Goal;
use stave_protocol::BrokerId;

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
    /// Even out replicas and leaders over the brokers that are up
    #[command(after_help = "Examples:
  stave cluster rebalance --dry-run
  stave cluster rebalance --throttle 50MB")]
    Rebalance(Moving),
    /// Move every replica off a broker
    #[command(after_help = "Examples:
  stave cluster drain 4 --dry-run
  stave cluster drain 4 --throttle 50MB")]
    Drain {
        /// The broker's node.id
        broker: i32,
        #[command(flatten)]
        moving: Moving,
    },
    /// Show the partitions that are moving, change their throttle, or cancel them
    Moves(moves::Arguments),
    /// Forget a broker that has been drained and stopped for good
    #[command(after_help = "Examples:
  stave cluster unregister --id 4")]
    Unregister {
        /// The broker's node.id
        #[arg(long)]
        id: i32,
    },
    /// Give a vote in the metadata quorum to a running node that has the controller's role
    #[command(after_help = "Examples:
  stave cluster add-voter --id 4")]
    AddVoter {
        /// The node's node.id
        #[arg(long)]
        id: i32,
    },
    /// Take away a node's vote in the metadata quorum, whether or not the node is running
    #[command(after_help = "Examples:
  stave cluster remove-voter --id 3")]
    RemoveVoter {
        /// The node's node.id
        #[arg(long)]
        id: i32,
    },
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Error> {
    match command {
        Command::Describe => describe::run(&remote),
        Command::Elect(arguments) => elect::run(&arguments, &remote),
        Command::Rebalance(moving) => moving.run(&Goal::Rebalance, &remote),
        Command::Drain { broker, moving } => moving.run(&Goal::Drain(BrokerId(broker)), &remote),
        Command::Moves(arguments) => arguments.run(&remote),
        Command::Unregister { id } => {
            remote.connect()?.unregister_broker(BrokerId(id))?;
            remote.show(&json!({ "unregistered": id }), || format!("Unregistered broker {id}."));
            Ok(())
        }
        Command::AddVoter { id } => {
            remote.connect()?.add_voter(BrokerId(id))?;
            remote.show(&json!({ "added_voter": id }), || format!("Node {id} is now a voter."));
            Ok(())
        }
        Command::RemoveVoter { id } => {
            remote.connect()?.remove_voter(BrokerId(id))?;
            remote.show(&json!({ "removed_voter": id }), || format!("Node {id} no longer votes."));
            Ok(())
        }
    }
}
