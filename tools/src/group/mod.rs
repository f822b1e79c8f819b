//! `stave group`.

mod describe;
mod reset;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use stave_client::Error;

use crate::remote::Remote;
use crate::table::printable;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave group list
  stave group describe billing --bootstrap-server broker-1:9092")]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the consumer groups
    #[command(after_help = "Examples:
  stave group list
  stave group list --json | jq -r '.groups[] | select(.state == \"Empty\") | .name'")]
    List,
    /// Show a group's members, and its lag in each partition
    Describe(describe::Arguments),
    /// Move the offsets of a group that has no members
    Reset(reset::Arguments),
    /// Delete a group that has no members, and its offsets
    #[command(after_help = "Examples:
  stave group delete billing")]
    Delete(GroupName),
}

/// One group's name, with or without a flag in front.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct GroupName {
    /// The group
    #[arg(value_name = "GROUP", value_parser = NonEmptyStringValueParser::new())]
    bare_group: Option<String>,
    /// The group, as Kafka's tools take it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
}

impl GroupName {
    fn get(&self) -> &str {
        self.group.as_ref().or(self.bare_group.as_ref()).expect("one of the two is required")
    }
}

pub(crate) fn run(Arguments { remote, command }: Arguments) -> Result<(), Error> {
    match command {
        Command::List => describe::list_all(&remote),
        Command::Describe(arguments) => arguments.run(&remote),
        Command::Reset(arguments) => arguments.run(&remote),
        Command::Delete(group) => {
            let name = group.get();
            remote.connect()?.delete_group(name)?;
            let result = json!({ "name": name, "deleted": true });
            remote.show(&result, || format!("Deleted group {}.", printable(name)));
            Ok(())
        }
    }
}
