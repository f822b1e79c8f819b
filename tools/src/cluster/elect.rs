//! `stave cluster elect`.

use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Candidate, Election};

use crate::output::counted;
use crate::remote::Remote;
use crate::table::{list, optional, row, table};

const LOSS: &str = "The winner will lead, and every record from its LEO on is lost for good, even if it \
was\nacknowledged. To lose nothing, bring back the brokers that are down instead.";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave cluster elect
  stave cluster elect --unclean --topic orders --partition 3
  stave cluster elect --unclean --topic orders --partition 3 --execute")]
pub(super) struct Arguments {
    /// Only in this topic [default: all]
    #[arg(long)]
    topic: Option<String>,
    /// Only in these of its partitions
    #[arg(long, value_name = "N,...", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Show what is lost if out-of-sync replicas lead the partitions that have no leader
    #[arg(long)]
    unclean: bool,
    /// Accept that loss, and hold the unclean election
    #[arg(long, requires = "unclean")]
    execute: bool,
}

pub(super) fn run(arguments: &Arguments, remote: &Remote) -> Result<(), Error> {
    let mut admin = remote.connect()?;
    admin.confirm_metadata()?;
    let mut topics = match &arguments.topic {
        Some(name) => vec![admin.topic(name)?],
        None => admin.topics()?,
    };
    topics.iter_mut().try_for_each(|topic| topic.narrow(&arguments.partition))?;
    if !arguments.unclean {
        let elections = admin.elect_preferred(&topics)?;
        remote.show(&json!({ "elections": elections }), || match elections.is_empty() {
            true => "Every partition that has a leader has its preferred one.".into(),
            false => outcomes(&elections),
        });
        return check_elections(&elections);
    }
    let candidates = admin.unclean_candidates(&topics);
    let elections = if arguments.execute { admin.elect_unclean(&topics)? } else { Vec::new() };
    let result =
        json!({ "candidates": candidates, "executed": arguments.execute, "elections": elections });
    remote.show(&result, || match (candidates.is_empty(), arguments.execute) {
        (true, _) => "Every partition has a leader.".into(),
        (false, false) => {
            format!("{}\n\n{LOSS}\nNothing has changed: add --execute.", plan(&candidates))
        }
        (false, true) => format!(
            "{}\n\n{}\n\nWhere a replica was elected, the records from its LEO on are lost.",
            plan(&candidates),
            outcomes(&elections)
        ),
    });
    check_elections(&elections)
}

fn plan(candidates: &[Candidate]) -> String {
    let row = |Candidate { topic, detail, winner, .. }: &Candidate| {
        let up = detail
            .logs
            .iter()
            .filter_map(|log| Some(format!("{}:{}", log.broker, log.log_end_offset?)));
        let down = detail.logs.iter().filter(|log| log.log_end_offset.is_none());
        row![
            topic,
            detail.placement.partition,
            list(down.map(|log| log.broker)),
            list(up),
            optional(*winner)
        ]
    };
    table(&["TOPIC", "PARTITION", "DOWN", "UP (BROKER:LEO)", "WINNER"], candidates.iter().map(row))
}

fn outcomes(elections: &[Election]) -> String {
    let row = |Election { topic, partition, previous_leader, error, .. }: &Election| {
        row![topic, partition, optional(*previous_leader), error.as_deref().unwrap_or("elected")]
    };
    table(&["TOPIC", "PARTITION", "LEADER BEFORE", "OUTCOME"], elections.iter().map(row))
}

fn check_elections(elections: &[Election]) -> Result<(), Error> {
    match elections.iter().filter(|election| election.error.is_some()).count() {
        0 => Ok(()),
        failed => Err(Error::with_fix(
            format_args!("{failed} of {} failed", counted(elections.len(), "election")),
            "start the brokers that `stave cluster describe` shows as fenced, and let them catch up",
        )),
    }
}
