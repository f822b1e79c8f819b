//! The admin operations on groups: list, describe, delete, and delete offsets.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{consumer_group_describe_response, describe_groups_response};

use super::membership::Membership;
use super::{CONSUMER, Groups, PartitionResults, commits, text};
use crate::coordinator::Context;
use crate::metadata::Image;

impl Groups {
    pub(crate) fn list(&self) -> Vec<ListedGroup> {
        let listed = self.groups.iter().map(|(name, group)| {
            let (kind, protocol_type, state) = match &group.membership {
                Membership::Classic(group) => ("classic", &*group.protocol_type, group.state()),
                Membership::Consumer(group) => (CONSUMER, CONSUMER, group.state()),
            };
            ListedGroup::default()
                .with_group_id(text(name).into())
                .with_protocol_type(text(protocol_type))
                .with_group_state(state.into())
                .with_group_type(kind.into())
        });
        listed.collect()
    }

    pub(crate) fn describe_classic(
        &self,
        name: &str,
    ) -> Result<describe_groups_response::DescribedGroup, Code> {
        match self.groups.get(name).map(|group| &group.membership) {
            Some(Membership::Classic(group)) => Ok(group.describe()),
            _ => Err(Code::GroupIdNotFound),
        }
    }

    pub(crate) fn describe_consumer(
        &self,
        image: &Image,
        name: &str,
    ) -> Result<consumer_group_describe_response::DescribedGroup, Code> {
        match self.groups.get(name).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => Ok(group.describe(image)),
            _ => Err(Code::GroupIdNotFound),
        }
    }

    pub(crate) fn delete(&mut self, context: &mut Context<'_>, name: &str) -> Result<(), Code> {
        self.groups.get(name).ok_or(Code::GroupIdNotFound)?;
        self.with_group(context, name, |group, step| {
            if group.membership.has_members() {
                return Err(Code::NonEmptyGroup);
            }
            group.offsets.erase_if(&mut step.records, |_, _| true);
            group.membership.erase(&mut step.records);
            Ok(())
        })
    }

    /// Deletes offsets, unless members read their topics.
    pub(crate) fn delete_offsets<'a>(
        &mut self,
        context: &mut Context<'_>,
        name: &str,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> PartitionResults {
        self.groups.get(name).ok_or(Code::GroupIdNotFound)?;
        self.with_group(context, name, |group, step| {
            let in_use = group.membership.topics(step.image)?;
            let delete = |(topic, index): (&str, i32)| {
                commits::find(step.image, topic, index).ok_or(Code::UnknownTopicOrPartition)?;
                if in_use.contains(topic) {
                    return Err(Code::GroupSubscribedToTopic);
                }
                group.offsets.erase(&mut step.records, &(topic.to_owned(), index));
                Ok(())
            };
            Ok(partitions.map(delete).collect())
        })
    }
}
