//! A member of a KIP-848 group that reads one topic, and the group of a run's consumers.
//!
//! That group has the name of the run's topic. A member's id follows from its number, so
//! [`delete_group`] can remove members whose threads are gone.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    FencedMemberEpoch, GroupIdNotFound, StaleMemberEpoch, UnknownMemberId,
};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, DeleteGroupsRequest, GroupId, OffsetCommitRequest,
    OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use stave_protocol::Offset;

use crate::bootstrap::Bootstrap;
use crate::coordinator::{Coordinator, first_error};
use crate::error::ClientError;
use crate::timeouts::{BACKOFF, CLEANUP_TIMEOUT, RETRY_TIMEOUT};
use crate::topic::{Positions, Topic};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// One member of a KIP-848 group.
pub struct GroupMembership {
    coordinator: Coordinator,
    group: GroupId,
    topic: Topic,
    id: StrBytes,
    epoch: i32,
    /// The partitions that this member reads, and reports as its own in heartbeats.
    owned: Share,
    /// The partitions that the coordinator last assigned to this member.
    assigned: Share,
    /// How often the coordinator wants a heartbeat.
    pub interval: Duration,
}

/// Some of the topic's partitions, in order, with the topic's id.
type Share = Option<TopicPartitions>;

/// Joins `count` members, and waits until each has its assignment. They hold no connections, so any
/// thread may use one.
pub async fn form_group(
    topic: &Topic,
    count: usize,
    bootstrap: &Bootstrap,
) -> Result<Vec<GroupMembership>, ClientError> {
    let member = |index| GroupMembership::new(&topic.name, topic.name_for(index), topic, bootstrap);
    let mut members = Vec::from_iter((0..count).map(member));
    let started = Instant::now();
    while !is_settled(&members, topic) {
        if started.elapsed() > RETRY_TIMEOUT {
            return Err(ClientError::Protocol(format!(
                "it has not settled after {RETRY_TIMEOUT:?}"
            )));
        }
        tokio::time::sleep(BACKOFF).await;
        for member in &mut members {
            member.accept().await?;
        }
    }
    members.iter_mut().for_each(|member| member.coordinator.disconnect());
    Ok(members)
}

fn is_settled(members: &[GroupMembership], topic: &Topic) -> bool {
    let is_ready = |member: &GroupMembership| {
        member.epoch == members[0].epoch && member.owned.is_some() && !member.is_reassigned()
    };
    let owned = BTreeSet::from_iter(members.iter().flat_map(GroupMembership::partitions));
    members.iter().all(is_ready) && owned.len() == topic.partitions
}

/// Removes the group of `count` members and its offsets, whether or not it was ever formed.
pub async fn delete_group(
    topic: &Topic,
    count: usize,
    bootstrap: Bootstrap,
) -> Result<(), ClientError> {
    let group = GroupId(topic.name.0.clone());
    let mut coordinator = Coordinator::of_group(group.0.clone(), bootstrap);
    coordinator.retry_timeout = CLEANUP_TIMEOUT;
    let unless_gone = |outcome: Result<(), ClientError>| match outcome {
        Err(error) if error.is(UnknownMemberId) || error.is(GroupIdNotFound) => Ok(()),
        outcome => outcome,
    };
    for index in 0..count {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(topic.name_for(index))
            .with_member_epoch(LEAVING);
        unless_gone(coordinator.call(&request, |response| response.error_code).await.map(drop))?;
    }
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group]);
    let call = coordinator.call(&request, |response| {
        first_error(response.results.iter().map(|result| result.error_code))
    });
    unless_gone(call.await.map(drop))
}

impl GroupMembership {
    /// The member joins with its first [`Self::accept`].
    pub fn new(group: &str, id: StrBytes, topic: &Topic, bootstrap: &Bootstrap) -> Self {
        let group = GroupId(group.to_owned().into());
        Self {
            coordinator: Coordinator::of_group(group.0.clone(), bootstrap.clone()),
            group,
            topic: topic.clone(),
            id,
            epoch: JOINING,
            owned: None,
            assigned: None,
            interval: BACKOFF,
        }
    }

    /// Whether the assignment has changed, so that the caller must stop reading and call
    /// [`Self::accept`].
    pub fn is_reassigned(&self) -> bool {
        self.epoch == JOINING || self.assigned != self.owned
    }

    /// Takes up the latest assignment, and acknowledges it in a heartbeat.
    pub async fn accept(&mut self) -> Result<(), ClientError> {
        self.owned = self.assigned.clone();
        self.heartbeat().await
    }

    /// The group's committed offsets for this member's partitions, or zero where there is none.
    pub async fn committed(&mut self) -> Result<Positions, ClientError> {
        let mut positions = Positions::from_iter(self.partitions().map(|index| (index, Offset(0))));
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes(self.partitions().map(|index| index as i32).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![topic]));
        let call = self.coordinator.call(&request, |response| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            first_error(partitions.map(|one| one.error_code).chain([response.error_code]))
        });
        for found in call.await?.topics.into_iter().flat_map(|topic| topic.partitions) {
            if let Some(position) = positions.get_mut(&(found.partition_index as usize)) {
                *position = Offset(found.committed_offset.max(0));
            }
        }
        Ok(positions)
    }

    /// Sends a heartbeat and then, unless the member has been fenced, commits `positions`. Returns
    /// whether they are committed.
    pub async fn report(&mut self, positions: Positions) -> Result<bool, ClientError> {
        if self.epoch != JOINING {
            self.heartbeat().await?;
        }
        if self.epoch == JOINING || positions.is_empty() {
            return Ok(positions.is_empty());
        }
        let partitions = positions.into_iter().map(|(index, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index as i32)
                .with_committed_offset(offset.0)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![topic]);
        let call = self.coordinator.call(&request, |response| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            first_error(partitions.map(|one| one.error_code))
        });
        match call.await {
            // The next heartbeat finds out whether the member has been fenced.
            Err(error) if error.is(StaleMemberEpoch) || error.is(UnknownMemberId) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Leaves the group, so that its partitions are reassigned without waiting for the session
    /// timeout.
    pub async fn leave(mut self) -> Result<(), ClientError> {
        self.coordinator.retry_timeout = CLEANUP_TIMEOUT;
        (self.epoch, self.owned) = (LEAVING, None);
        self.heartbeat().await
    }

    async fn heartbeat(&mut self) -> Result<(), ClientError> {
        // With every field in every heartbeat, a lost answer needs no special care.
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(2 * RETRY_TIMEOUT.as_millis() as i32)
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
            .with_topic_partitions(Some(Vec::from_iter(self.owned.clone())));
        let response = match self.coordinator.call(&request, |answer| answer.error_code).await {
            Err(error) if error.is(FencedMemberEpoch) || error.is(UnknownMemberId) => {
                (self.epoch, self.assigned) = (JOINING, None);
                return Ok(());
            }
            outcome => outcome?,
        };
        self.epoch = response.member_epoch;
        self.interval = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
        if let Some(assignment) = response.assignment {
            self.assigned = assignment.topic_partitions.into_iter().find_map(|mut topic| {
                topic.partitions.retain(|index| *index >= 0);
                topic.partitions.sort_unstable();
                let share = TopicPartitions::default().with_topic_id(topic.topic_id);
                (!topic.partitions.is_empty()).then(|| share.with_partitions(topic.partitions))
            });
        }
        Ok(())
    }

    /// The partitions that this member owns.
    pub fn partitions(&self) -> impl Iterator<Item = usize> {
        self.owned.iter().flat_map(|share| &share.partitions).map(|&index| index as usize)
    }
}
