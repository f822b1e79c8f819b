//! `stave recover`.

use serde_json::json;
use stave_client::Error;
use stave_server::{Config, RecoveryAction, RecoveryPlan};

use crate::output::{self, counted};
use crate::serve::Sources;
use crate::table::{list, row, table};

#[derive(clap::Args)]
#[command(after_help = "\
Run it on one stopped node that still has its disk, with that node's settings. Without --execute it
only says what it would do, and what may be lost. It refuses while the old voters have a majority.

Examples:
  stave recover /etc/stave/server.properties
  stave recover /etc/stave/server.properties --execute
  stave recover /etc/stave/server.properties --rejoin --execute    # on a disk that turns up later")]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Join the quorum that another node has rebuilt, and keep this node's logs
    #[arg(long)]
    rejoin: bool,
    /// Do it
    #[arg(long)]
    execute: bool,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    let config = arguments.sources.give_to(Config::read)?;
    let action = if arguments.rejoin { RecoveryAction::Rejoin } else { RecoveryAction::Rebuild };
    let plan = stave_server::recover(&config, action, arguments.execute)?;
    if arguments.json {
        output::result(json!({ "executed": arguments.execute, "plan": plan }));
        return Ok(());
    }
    output::result(summary(&plan));
    if plan.action == RecoveryAction::Rebuild && !plan.partitions_at_risk.is_empty() {
        let rows = plan.partitions_at_risk.iter();
        let rows = rows
            .map(|one| row![one.topic, one.partition, list(&one.replicas), list(&one.complete_on)]);
        output::result(
            "\nThese partitions stay offline until a complete replica returns with its disk, or until\nan unclean election, which may lose acknowledged records:",
        );
        output::result(table(&["TOPIC", "PARTITION", "REPLICAS", "COMPLETE ON"], rows));
    }
    output::note(match (arguments.execute, plan.action) {
        (false, _) => "Nothing was changed. Add --execute to do this.",
        (true, RecoveryAction::Rebuild) => {
            "Done. Start this node, and then the others. Those with empty log.dirs rejoin, and \
             regain their votes, by themselves."
        }
        (true, RecoveryAction::Rejoin) => "Done. Start this node.",
    });
    Ok(())
}

fn summary(plan: &RecoveryPlan) -> String {
    let (node, lost) = (plan.node, counted(plan.entries_lost as usize, "later change"));
    let mut rows = vec![row!["Cluster", plan.cluster_id]];
    match plan.action {
        RecoveryAction::Rebuild => rows.extend([
            row!["Action", format!("node {node} becomes the only voter, until the others return")],
            row!["Voters", list(&plan.voters)],
            row!["Still running", list(&plan.running)],
            row!["Kept", format!("{}, as this node last knew them", counted(plan.topics, "topic"))],
            row![
                "May be lost",
                format!(
                    "changes to topics, settings, users and ACLs that this node missed, and \
                     records written since it stopped ({lost} seen on running nodes)"
                )
            ],
            row!["Complete here", counted(plan.partitions_complete_here, "partition")],
        ]),
        RecoveryAction::Rejoin => rows.extend([
            row!["Action", format!("node {node} joins the cluster that another node has rebuilt")],
            row!["Kept", "its logs, as far as they agree with their leaders'"],
            row!["Lost", format!("its own metadata, with {lost} that the recovery lacks")],
        ]),
    }
    table(&[], rows)
}
