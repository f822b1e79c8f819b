//! Requests as ordinary clients send them, for the unit tests, the socket tests and the simulator.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
};
use stave_protocol::{PartitionId, TopicId};

use crate::coordinator::groups::codec::Writer;
use crate::coordinator::groups::{Commit, NewOffset, text};

pub(crate) const SESSION_MS: i32 = 10_000;
pub(crate) const REBALANCE_MS: i32 = 30_000;

pub(crate) fn subscription(topic: &str) -> Bytes {
    let mut metadata = Writer::new(0, false);
    metadata.array([topic], Writer::string).i32(-1);
    metadata.bytes.into()
}

pub(crate) fn join(group: &str, member: &str, topic: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocols = protocols.iter().map(|name| {
        JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription(topic))
    });
    JoinGroupRequest::default()
        .with_group_id(text(group).into())
        .with_member_id(text(member))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.collect())
}

/// A leader gives each member its own id as its assignment.
pub(crate) fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let shares = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(member.member_id.clone().into_bytes())
    });
    SyncGroupRequest::default()
        .with_group_id(text(group).into())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(shares.collect())
}

pub(crate) fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(group).into())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
}

pub(crate) fn commit(
    group: &str,
    (member, generation): (&str, i32),
    (topic, partition): (&str, i32),
    offset: i64,
) -> Commit {
    let new = NewOffset { topic: text(topic), partition, offset, leader_epoch: 7, metadata: None };
    let (group, member) = (text(group), text(member));
    Commit { group, member, instance: None, generation, offsets: vec![new] }
}

/// The client's side of KIP-848.
#[derive(Clone, Default)]
pub(crate) struct Consumer {
    pub(crate) id: String,
    pub(crate) instance: Option<&'static str>,
    pub(crate) topics: Vec<String>,
    pub(crate) pattern: Option<&'static str>,
    pub(crate) epoch: i32,
    pub(crate) owned: BTreeSet<PartitionId>,
}

impl Consumer {
    pub(crate) fn new(id: impl ToString, topic: &str) -> Self {
        Self { id: id.to_string(), topics: vec![topic.to_owned()], ..Self::default() }
    }

    /// A request with every field, as after an error.
    pub(crate) fn request(&self, group: &str) -> ConsumerGroupHeartbeatRequest {
        let topics = self.topics.iter().map(|topic| text(topic).into());
        self.brief_request(group)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(topics.collect()))
            .with_subscribed_topic_regex(self.pattern.map(text))
    }

    pub(crate) fn brief_request(&self, group: &str) -> ConsumerGroupHeartbeatRequest {
        let owned = self.owned.iter().map(|id| {
            TopicPartitions::default().with_topic_id(id.topic.0).with_partitions(vec![id.index])
        });
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(&self.id))
            .with_instance_id(self.instance.map(text))
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(owned.collect()))
    }

    pub(crate) fn apply(&mut self, response: ConsumerGroupHeartbeatResponse) {
        self.epoch = response.member_epoch;
        let Some(assignment) = response.assignment else { return };
        self.owned = BTreeSet::from_iter(assignment.topic_partitions.iter().flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            owned.partitions.iter().map(move |&index| PartitionId { topic, index })
        }));
    }

    pub(crate) fn start_over(&mut self) {
        (self.epoch, self.owned) = Default::default();
    }
}
