//! `stave topic create`, `alter`, `delete` and `delete-records`.

use std::collections::BTreeMap;

use clap::{ArgGroup, value_parser};
use serde_json::json;
use stave_client::admin::{Admin, NewTopic, Topic};
use stave_client::{CommitQuorum, CommitRule, Error};
use stave_protocol::{BrokerId, Offset};

use crate::output::{self, counted};
use crate::remote::{Remote, TopicName, parse_setting};
use crate::table::{printable, row, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave topic create orders --partitions 6 --replication-factor 3
  stave topic create --topic prices --config cleanup.policy=compact --if-not-exists")]
pub(super) struct Create {
    #[command(flatten)]
    topic: TopicName,
    /// How many partitions [default: the brokers' num.partitions]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas of each [default: the brokers' default.replication.factor]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, the preferred leader first, such as 1:2,2:3
    #[arg(
        long,
        value_name = "ID:ID,...",
        value_delimiter = ',',
        value_parser = parse_replicas,
        conflicts_with_all = ["partitions", "replication_factor"]
    )]
    replica_assignment: Vec<Replicas>,
    /// A setting of the topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

type Replicas = Vec<BrokerId>;

fn parse_replicas(text: &str) -> Result<Replicas, &'static str> {
    let ids = text.split(':').map(|id| id.trim().parse().map(BrokerId));
    ids.collect::<Result<_, _>>().map_err(|_| "expected broker ids such as 1:2,2:3")
}

impl Create {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let new = NewTopic {
            name: self.topic.get().to_owned(),
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            assignment: self.replica_assignment,
            configs: self.config.into_iter().collect(),
        };
        let mut admin = remote.connect()?;
        let created = admin.create_topic(&new, self.if_not_exists)?;
        let topic = admin.topic(&new.name)?;
        let (partitions, replicas) = (topic.partitions.len(), topic.replication_factor());
        let result = json!({
            "name": topic.name,
            "created": created,
            "partition_count": partitions,
            "replication_factor": replicas,
        });
        remote.show(&result, || {
            let verb = if created { "Created" } else { "There is already a" };
            let (partitions, replicas) =
                (counted(partitions, "partition"), counted(replicas, "replica"));
            format!("{verb} topic {}: {partitions}, {replicas} of each.", printable(&topic.name))
        });
        if created {
            note_settings_without_effect(&mut admin, &topic, new.configs.into_keys().collect());
            note_if_majority_gains_nothing(&mut admin, &topic);
        }
        Ok(())
    }
}

fn note_settings_without_effect(admin: &mut Admin, topic: &Topic, names: Vec<String>) {
    for name in admin.settings_without_effect(topic, names) {
        output::note(format_args!("note: {} is stored, but has no effect", printable(&name)));
    }
}

fn note_if_majority_gains_nothing(admin: &mut Admin, topic: &Topic) {
    let rule = admin.commit_rule(topic);
    if let Some(note) = rule.and_then(|rule| rule.no_gain_note(topic.replication_factor())) {
        output::note(format_args!("note: {note}"));
    }
}

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("changes").required(true).multiple(true),
    after_help = "Examples:
  stave topic alter orders --partitions 12
  stave topic alter orders --config retention.ms=86400000 --delete-config retention.bytes"
)]
pub(super) struct Alter {
    #[command(flatten)]
    topic: TopicName,
    /// Grow to this many partitions. Most keys then belong to another partition than before
    #[arg(long, group = "changes", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to give the topic; may be repeated
    #[arg(long, group = "changes", value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// Settings to return to their defaults
    #[arg(long, group = "changes", value_name = "KEY,...", value_delimiter = ',')]
    delete_config: Vec<String>,
}

impl Alter {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        if let Some((key, _)) = self.config.iter().find(|(key, _)| self.delete_config.contains(key))
        {
            let cause = format!("{key:?} is both set and deleted");
            return Err(Error::with_fix(
                cause,
                "give it to only one of --config and --delete-config",
            ));
        }
        let set = self.config.into_iter().map(|(key, value)| (key, Some(value)));
        let configs =
            BTreeMap::from_iter(set.chain(self.delete_config.into_iter().map(|key| (key, None))));
        let mut admin = remote.connect()?;
        let topic = admin.topic(self.topic.get())?;
        admin.alter_topic(&topic, self.partitions, &configs)?;
        let partitions = self.partitions.map_or(topic.partitions.len(), |count| count as usize);
        let result =
            json!({ "name": topic.name, "partition_count": partitions, "configs": configs });
        remote.show(&result, || format!("Altered topic {}.", printable(&topic.name)));
        let set = configs.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name.clone());
        note_settings_without_effect(&mut admin, &topic, set.collect());
        let rule_settings = [CommitQuorum::SETTING, CommitRule::MIN_INSYNC_REPLICAS];
        if rule_settings.into_iter().any(|name| configs.contains_key(name)) {
            note_if_majority_gains_nothing(&mut admin, &topic);
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stave topic delete orders
  stave topic delete --topic orders --if-exists")]
pub(super) struct Delete {
    #[command(flatten)]
    topic: TopicName,
    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Delete {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let (mut admin, name) = (remote.connect()?, self.topic.get());
        let topic = if self.if_exists { admin.find_topic(name)? } else { Some(admin.topic(name)?) };
        topic.iter().try_for_each(|topic| admin.delete_topic(topic))?;
        remote.show(&json!({ "name": name, "deleted": topic.is_some() }), || {
            let verb = if topic.is_some() { "Deleted" } else { "There is no" };
            format!("{verb} topic {}.", printable(name))
        });
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("extent").required(true),
    after_help = "Examples:
  stave topic delete-records orders --partition 0 --offset 1000
  stave topic delete-records orders --all"
)]
pub(super) struct DeleteRecords {
    #[command(flatten)]
    topic: TopicName,
    /// Only in these partitions [default: all]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Delete the records below this offset
    #[arg(long, group = "extent", value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Delete every record, and keep the topic
    #[arg(long, group = "extent")]
    all: bool,
}

impl DeleteRecords {
    pub(super) fn run(self, remote: &Remote) -> Result<(), Error> {
        let mut admin = remote.connect()?;
        let mut topic = admin.topic(self.topic.get())?;
        topic.narrow(&self.partition)?;
        let partitions = admin.delete_records(&topic, self.offset.map(Offset))?;
        remote.show(&json!({ "name": topic.name, "partitions": partitions }), || {
            let rows = partitions.iter().map(|one| row![one.partition, one.log_start_offset]);
            table(&["PARTITION", "START"], rows)
        });
        Ok(())
    }
}
