//! `stave topic list` and `describe`.

use serde_json::json;
use stave_client::Error;
use stave_client::admin::{Filter, PartitionDetail, Topic, TopicDetail};

use crate::output::{self, counted};
use crate::remote::Remote;
use crate::table::{list, optional, printable, row, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave topic list
  stave topic list --exclude-internal --json | jq -r '.topics[].name'")]
pub(super) struct List {
    /// Leave out the brokers' own topics
    #[arg(long)]
    exclude_internal: bool,
}

impl List {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let mut topics = remote.connect()?.topics()?;
        topics.retain(|topic| !(topic.internal && self.exclude_internal));
        let entries = topics.iter().map(|topic| {
            json!({
                "name": topic.name,
                "internal": topic.internal,
                "partition_count": topic.partitions.len(),
                "replication_factor": topic.replication_factor(),
            })
        });
        let row = |one: &Topic| row![one.name, one.partitions.len(), one.replication_factor()];
        remote.show(&json!({ "topics": Vec::from_iter(entries) }), || {
            table(&["TOPIC", "PARTITIONS", "REPLICAS"], topics.iter().map(row))
        });
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
AR are the assigned replicas, ISR those in sync and OSR the others. START is the first offset, HW the
high watermark, and LEO each replica's log end offset. An offset is ? if its broker did not answer.

Examples:
  stave topic describe orders
  stave topic describe --under-replicated-partitions")]
pub(super) struct Describe {
    /// The topics [default: all]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// A topic, as Kafka's tools take it; may be repeated
    #[arg(long)]
    topic: Vec<String>,
    /// Only partitions with a replica that is out of sync
    #[arg(long, visible_alias = "under-replicated", group = "filter")]
    under_replicated_partitions: bool,
    /// Only partitions with too few replicas in sync to take a write with acks=all
    #[arg(long, visible_alias = "under-min-isr", group = "filter")]
    under_min_isr_partitions: bool,
    /// Only partitions with no leader
    #[arg(long, visible_alias = "offline", group = "filter")]
    unavailable_partitions: bool,
    /// Also show the settings that have their default
    #[arg(long)]
    all_configs: bool,
}

impl Describe {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let (filter, nothing) = if self.under_replicated_partitions {
            (Filter::UnderReplicated, "No partition is under-replicated.")
        } else if self.under_min_isr_partitions {
            (Filter::UnderMinIsr, "No partition is below its minimum ISR.")
        } else if self.unavailable_partitions {
            (Filter::Unavailable, "Every partition has a leader.")
        } else {
            (Filter::All, "There are no topics.")
        };
        let mut admin = remote.connect()?;
        // A filter asks after the cluster's health, which stale metadata cannot tell.
        match admin.confirm_metadata() {
            Err(error) if filter != Filter::All => return Err(error),
            Err(_) => {
                output::note("warning: no controller confirms this description, so it may be stale")
            }
            Ok(()) => {}
        }
        let names = std::collections::BTreeSet::from_iter(self.topics.iter().chain(&self.topic));
        let topics = match names.is_empty() {
            true => admin.topics()?,
            false => names.iter().map(|name| admin.topic(name)).collect::<Result<_, _>>()?,
        };
        let details = admin.describe_topics(&topics, filter, self.all_configs);
        remote.show(&details, || match details.topics.is_empty() {
            true => nothing.into(),
            false => Vec::from_iter(details.topics.iter().map(topic)).join("\n\n"),
        });
        for broker in details.silent_brokers {
            output::note(format_args!("warning: broker {broker} is down or does not answer"));
        }
        Ok(())
    }
}

fn topic(topic: &TopicDetail) -> String {
    let quorum = topic.commit_quorum.map(|quorum| format!(", commit quorum {quorum}"));
    let min_isr = topic.min_isr.map(|least| format!(", minimum ISR {least}"));
    let mut lines = vec![format!(
        "Topic {}: {}, {} of each{}{}",
        printable(&topic.name),
        counted(topic.partition_count, "partition"),
        counted(topic.replication_factor, "replica"),
        quorum.unwrap_or_default(),
        min_isr.unwrap_or_default()
    )];
    let configs = topic.configs.iter().flatten();
    lines.extend(configs.map(|(name, value)| printable(&format!("  {name}={value}"))));
    let headers = ["PARTITION", "LEADER", "AR", "ISR", "OSR", "START", "HW", "BROKER:LEO"];
    lines.push(table(&headers, topic.partitions.iter().map(partition)));
    lines.extend(topic.partitions.iter().filter_map(reason_for_no_leader));
    lines.join("\n")
}

fn reason_for_no_leader(detail: &PartitionDetail) -> Option<String> {
    let reason = match &detail.waits_for.as_ref()?[..] {
        [] => "has no eligible replica to wait for: see `stave cluster elect --unclean`".into(),
        [broker] => format!("waits for its eligible replica on broker {broker}"),
        brokers => format!("waits for its eligible replicas on brokers {}", list(brokers)),
    };
    Some(format!("Partition {} {reason}.", detail.placement.partition))
}

fn partition(detail: &PartitionDetail) -> Vec<String> {
    let known = |offset: Option<_>| offset.as_ref().map_or("?".into(), ToString::to_string);
    let ends =
        detail.logs.iter().map(|log| format!("{}:{}", log.broker, known(log.log_end_offset)));
    let placement = &detail.placement;
    row![
        placement.partition,
        optional(placement.leader),
        list(&placement.replicas),
        list(&placement.isr),
        list(&placement.osr),
        known(detail.log_start_offset),
        known(detail.high_watermark),
        list(ends),
    ]
}
