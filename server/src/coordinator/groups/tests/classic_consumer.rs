//! The client's side of the classic protocol, with real subscriptions and assignments, for the
//! unit tests and the simulator.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, SyncGroupRequest, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::requests;
use crate::coordinator::groups::text;

const VERSION: i16 = 3;

/// A consumer of one topic.
#[derive(Clone, Default)]
pub(crate) struct ClassicConsumer {
    pub(crate) id: String,
    pub(crate) instance: Option<&'static str>,
    pub(crate) topic: String,
    pub(crate) is_cooperative: bool,
    pub(crate) generation: i32,
    /// What it consumes. A cooperative member revokes as late as it may, just before it rejoins.
    pub(crate) owned: BTreeSet<i32>,
    pub(crate) assigned: BTreeSet<i32>,
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    message.encode(&mut bytes, VERSION).unwrap();
    bytes.into()
}

fn decode<T: Decodable>(mut bytes: Bytes) -> T {
    let version = bytes.get_i16();
    T::decode(&mut bytes, version).unwrap()
}

pub(crate) fn assignment(topic: &str, partitions: Vec<i32>, user_data: Option<Bytes>) -> Bytes {
    let assigned = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(text(topic).into())
        .with_partitions(partitions);
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![assigned]);
    encode(&assignment.with_user_data(user_data))
}

impl ClassicConsumer {
    pub(crate) fn new(topic: &str, is_cooperative: bool) -> Self {
        Self { topic: topic.into(), is_cooperative, ..Self::default() }
    }

    /// Revokes what the member must, and then makes its request.
    pub(crate) fn join(&mut self, group: &str) -> JoinGroupRequest {
        if !self.is_cooperative {
            self.assigned.clear();
        }
        self.owned.clone_from(&self.assigned);
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(text(&self.topic).into())
            .with_partitions(self.owned.iter().copied().collect());
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![text(&self.topic)])
            .with_owned_partitions(vec![owned])
            .with_generation_id(self.generation);
        let mut request = requests::join(group, &self.id, &self.topic, &["cooperative-sticky"]);
        request.protocols[0].metadata = encode(&subscription);
        request.with_group_instance_id(self.instance.map(text))
    }

    /// A leader deals out the topic's `partitions`, but withholds any that another member owns.
    pub(crate) fn sync(
        &mut self,
        group: &str,
        joined: &JoinGroupResponse,
        partitions: i32,
    ) -> SyncGroupRequest {
        (self.id, self.generation) = (joined.member_id.to_string(), joined.generation_id);
        let claims = Vec::from_iter(joined.members.iter().map(|member| {
            let subscription: ConsumerProtocolSubscription = decode(member.metadata.clone());
            subscription.owned_partitions[0].partitions.clone()
        }));
        let shares = joined.members.iter().enumerate().map(|(place, member)| {
            let dealt = (place as i32..partitions).step_by(claims.len()).filter(|index| {
                claims[place].contains(index) || !claims.iter().any(|claim| claim.contains(index))
            });
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(assignment(&self.topic, dealt.collect(), None))
        });
        requests::sync(group, joined)
            .with_group_instance_id(self.instance.map(text))
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(shares.collect())
    }

    /// Takes an assignment. Returns whether the member has to revoke partitions and rejoin.
    pub(crate) fn apply(&mut self, assignment: Bytes) -> bool {
        let topics = decode::<ConsumerProtocolAssignment>(assignment).assigned_partitions;
        self.assigned = topics.into_iter().flat_map(|topic| topic.partitions).collect();
        self.owned.extend(&self.assigned);
        self.owned != self.assigned
    }

    pub(crate) fn heartbeat(&self, group: &str) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance.map(text))
            .with_generation_id(self.generation)
    }

    pub(crate) fn start_over(&mut self) {
        (self.id, self.generation, self.owned, self.assigned) = Default::default();
    }
}
