//! A consumer group as ConsumerGroupDescribe and ListGroups show it.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use stave_protocol::PartitionId;

use super::{Consumer, Profile, by_topic};
use crate::coordinator::groups::text;
use crate::metadata::Image;

/// Member types, which say what protocol a member speaks.
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl Consumer {
    pub(in crate::coordinator::groups) fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.target_epoch < self.epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.has_reached(self.target_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(in crate::coordinator::groups) fn describe(&self, image: &Image) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let Profile { instance, rack, client, subscription, .. } = &member.profile;
            let names = subscription.names.iter().map(|name| text(name).into());
            Member::default()
                .with_member_id(text(id))
                .with_instance_id(instance.as_deref().map(text))
                .with_rack_id(rack.as_deref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&client.id))
                .with_client_host(text(&client.host))
                .with_subscribed_topic_names(names.collect())
                .with_subscribed_topic_regex(subscription.pattern.as_deref().map(text))
                .with_assignment(assignment(image, member.assigned.keys()))
                .with_target_assignment(assignment(image, &member.target))
                .with_member_type(if member.is_classic() {
                    CLASSIC_MEMBER
                } else {
                    CONSUMER_MEMBER
                })
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor().name().into())
            .with_members(members.collect())
    }
}

/// A topic that has been deleted has no name to show.
fn assignment<'a>(
    image: &Image,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(topic, indexes)| {
        let named = TopicPartitions::default()
            .with_topic_name(text(&image.topics.get(&topic)?.name).into());
        Some(named.with_topic_id(topic.0).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
