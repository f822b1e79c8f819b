//! Moving a group's offsets: first a plan, which changes nothing, and then its commit.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use serde::Serialize;
use stave_protocol::Offset;

use super::{active, group_id};
use crate::admin::{Admin, OffsetSpec, Topic, by_topic, failed};
use crate::coordinator::first_error;
use crate::error::Error;

/// Where a group should read next. An offset outside the log becomes the nearer end of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Reset {
    /// The same place in each partition.
    To(OffsetSpec),
    /// The same offset in each.
    ToOffset(Offset),
    /// So many records after its commit, or before it.
    ShiftBy(i64),
}

/// One partition's part in a reset.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OffsetChange {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The committed offset before the reset.
    pub committed_offset: Option<Offset>,
    /// The committed offset after the reset.
    pub new_offset: Offset,
    /// How far behind the group is then.
    pub new_lag: i64,
}

impl Admin {
    /// What `reset` would do in the partitions that `topics` list, or else in every partition where
    /// the group has a commit. A group with members is refused, since they would overwrite it.
    pub fn plan_reset(
        &mut self,
        group: &str,
        topics: Option<Vec<Topic>>,
        reset: Reset,
    ) -> Result<Vec<OffsetChange>, Error> {
        if self.membership(group)?.is_some_and(|detail| !detail.members.is_empty()) {
            return Err(active(group));
        }
        let commits = self.committed(group)?;
        let topics = match topics {
            Some(topics) => topics,
            None => self.partitions_among(&commits.keys().cloned().collect())?,
        };
        let mut plan = BTreeMap::new();
        for topic in &topics {
            let found = match reset {
                Reset::To(spec @ OffsetSpec::Time(_)) => self.offsets(topic, spec, false)?,
                _ => BTreeMap::new(),
            };
            let starts = self.offsets(topic, OffsetSpec::Start, false)?;
            for (partition, end) in self.offsets(topic, OffsetSpec::End, false)? {
                let name = (topic.name.clone(), partition);
                let committed_offset = commits.get(&name).copied();
                let wanted = match reset {
                    Reset::To(OffsetSpec::Start) => Offset(0),
                    Reset::To(_) => {
                        found.get(&partition).copied().filter(|at| at.0 >= 0).unwrap_or(end)
                    }
                    Reset::ToOffset(offset) => offset,
                    Reset::ShiftBy(records) => {
                        let from =
                            committed_offset.ok_or_else(|| nothing_to_shift(topic, partition))?;
                        Offset(from.0.saturating_add(records))
                    }
                };
                let new_offset = wanted.max(starts[&partition]).min(end);
                let (topic, new_lag) = (topic.name.clone(), end.0 - new_offset.0);
                plan.insert(
                    name,
                    OffsetChange { topic, partition, committed_offset, new_offset, new_lag },
                );
            }
        }
        if plan.is_empty() {
            return Err(Error::with_fix(
                format_args!("the group {group:?} has committed no offset"),
                "check its name with `stave group list`, or name a --topic",
            ));
        }
        Ok(plan.into_values().collect())
    }

    /// Commits a plan. The coordinator refuses it if a member has joined since.
    pub fn execute_reset(&self, group: &str, plan: &[OffsetChange]) -> Result<(), Error> {
        let partitions = plan.iter().map(|change| {
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(change.partition)
                .with_committed_offset(change.new_offset.0);
            (change.topic.clone(), partition)
        });
        let topics = by_topic(partitions).map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.collect());
        let committed = self.ask_coordinator(group, &request, |response| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            first_error(partitions.map(|one| one.error_code))
        });
        match committed {
            Ok(_) => Ok(()),
            Err(error) if error.is(Code::UnknownMemberId) => Err(active(group)),
            Err(error) => Err(failed(format_args!("cannot reset the group {group:?}"), &error)),
        }
    }

    fn partitions_among(&mut self, names: &BTreeSet<(String, i32)>) -> Result<Vec<Topic>, Error> {
        let mut topics = self.topics()?;
        for Topic { name, partitions, .. } in &mut topics {
            partitions.retain(|one| names.contains(&(name.clone(), one.partition)));
        }
        Ok(topics)
    }
}

fn nothing_to_shift(topic: &Topic, partition: i32) -> Error {
    Error::with_fix(
        format_args!(
            "the group has no offset to shift in partition {partition} of {:?}",
            topic.name
        ),
        "name only the partitions where it has one, as in --topic orders:0,1, or use --to-offset",
    )
}
