//! DescribeCluster, DescribeQuorum and UnregisterBroker.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeQuorumRequest, DescribeQuorumResponse,
    UnregisterBrokerRequest, UnregisterBrokerResponse,
};
use stave_protocol::BrokerId;

use super::{DEFAULT_TIMEOUT, administer, code_and_message, message};
use crate::cluster::controller::Admin;
use crate::cluster::raft::{MemberStatus, QuorumStatus};
use crate::kafka::Fault;
use crate::kafka::apis::metadata;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, I8, I32, STRING, Shape, structures};
use crate::kafka::wire::{text, topic_name};
use crate::metadata::{BrokerStatus, METADATA_TOPIC};

pub(crate) const DESCRIBE: Shape = &[BOOL, I8.since(1), BOOL.since(2)];
pub(crate) const QUORUM: Shape = &[structures(&[STRING, structures(&[I32])])];
pub(crate) const UNREGISTER: Shape = &[I32];

/// Kafka's types of endpoint.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(crate) async fn describe(
    call: &Call,
    request: DescribeClusterRequest,
) -> Result<DescribeClusterResponse, Fault> {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let code = match request.endpoint_type {
            CONTROLLERS => Code::MismatchedEndpointType,
            _ => Code::UnsupportedEndpointType,
        };
        let message = "only brokers take clients' requests: connect with --bootstrap-server";
        return Ok(response.with_error_code(code.code()).with_error_message(Some(text(message))));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.cluster_operations();
    }
    let view = call.session.shard.control.views().borrow().clone();
    let brokers = view.image.brokers.iter().filter_map(|(id, broker)| {
        let is_fenced = broker.status == BrokerStatus::Fenced;
        let address = broker.listeners.get(&*call.session.listener)?;
        (!is_fenced || request.include_fenced_brokers).then(|| {
            DescribeClusterBroker::default()
                .with_broker_id(id.0.into())
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(broker.rack.as_deref().map(text))
                .with_is_fenced(is_fenced)
        })
    });
    Ok(response
        .with_cluster_id(view.image.cluster_id().into())
        .with_controller_id(metadata::controller_id(call, &view).into())
        .with_brokers(brokers.collect()))
}

pub(crate) async fn quorum(
    call: &Call,
    request: DescribeQuorumRequest,
) -> Result<DescribeQuorumResponse, Fault> {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    if let Err(code) = call.check_cluster() {
        return Ok(response.with_error_code(code.code()));
    }
    let is_for_the_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
    if !is_for_the_log {
        let unknown =
            PartitionData::default().with_error_code(Code::UnknownTopicOrPartition.code());
        let topics = request.topics.into_iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|one| one.partition_index);
            let partitions = indexes.map(|index| unknown.clone().with_partition_index(index));
            TopicData::default()
                .with_topic_name(topic.topic_name)
                .with_partitions(partitions.collect())
        });
        return Ok(response.with_topics(topics.collect()));
    }
    let status = match call.session.shard.control.quorum_status(DEFAULT_TIMEOUT).await {
        Ok(status) => status,
        Err(error) => {
            return Ok(response.with_error_code(error.code).with_error_message(message(&error)));
        }
    };
    let voters = status.members.iter().filter(|member| member.is_voter && call.version >= 2);
    let nodes = voters.map(|MemberStatus { node, address, .. }| {
        let listener = Listener::default()
            .with_name("CONTROLLER".into())
            .with_host(text(&address.host))
            .with_port(address.port);
        Node::default().with_node_id(node.0.into()).with_listeners(vec![listener])
    });
    let topic = TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![metadata_log(&status, call.version)]);
    Ok(response.with_topics(vec![topic]).with_nodes(nodes.collect()))
}

fn metadata_log(status: &QuorumStatus, version: i16) -> PartitionData {
    let state = |member: &MemberStatus| {
        let heard_ms = member.heard_at.map_or(-1, |at| at.as_millis() as i64);
        let is_caught_up = member.entries >= Some(status.committed);
        ReplicaState::default()
            .with_replica_id(member.node.0.into())
            .with_replica_directory_id(if version >= 2 {
                member.directory
            } else {
                Default::default()
            })
            .with_log_end_offset(member.entries.map_or(-1, u64::cast_signed))
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if is_caught_up { heard_ms } else { -1 })
    };
    let states = |of_voters| {
        status.members.iter().filter(|one| one.is_voter == of_voters).map(state).collect()
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(status.leader.0.into())
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.committed.cast_signed())
        .with_current_voters(states(true))
        .with_observers(states(false))
}

pub(crate) async fn unregister(
    call: &Call,
    request: UnregisterBrokerRequest,
) -> Result<UnregisterBrokerResponse, Fault> {
    let change = Admin::UnregisterBroker(BrokerId(request.broker_id.0));
    let results = administer(call, call.check_cluster(), change, DEFAULT_TIMEOUT).await;
    let (code, message) = code_and_message(&results[0]);
    Ok(UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message))
}
