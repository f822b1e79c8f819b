//! Metadata: the brokers, and who leads what. Asking for a topic can create it.
//!
//! This reads the control thread's view, because the shard's may be a moment behind. A client
//! therefore sees the topics that it has just created or deleted through this broker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use stave_engine::PartitionState;
use stave_protocol::BrokerId;
use uuid::Uuid;

use super::admin::forward;
use super::topics::partitions_to_create;
use crate::cluster::control::{NewTopic, View};
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{BOOL, STRING, Shape, UUID, structures};
use crate::kafka::wire::{text, topic_name};
use crate::kafka::work_quotas::Mutations;
use crate::kafka::{Fault, partitions};
use crate::metadata::{INTERNAL_TOPICS, Image, METADATA_TOPIC, Topic, check_topic_name};
use crate::security::acl::{Operation, ResourceType};

pub(super) const SHAPE: Shape =
    &[structures(&[UUID.since(10), STRING]), BOOL.since(4), BOOL.since(8).until(10), BOOL.since(8)];

/// After this the client is told to ask again, well before its own request would time out.
const AUTO_CREATE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Name(TopicName),
    Id(Uuid),
}

impl From<MetadataRequestTopic> for Wanted {
    fn from(topic: MetadataRequestTopic) -> Self {
        match topic.name {
            Some(name) if topic.topic_id.is_nil() => Self::Name(name),
            _ => Self::Id(topic.topic_id),
        }
    }
}

pub(super) async fn answer(
    call: &Call,
    mut request: MetadataRequest,
) -> Result<MetadataResponse, Fault> {
    let tagged = std::mem::take(&mut request.unknown_tagged_fields);
    let wants_cluster_operations = request.include_cluster_authorized_operations;
    let wants_topic_operations = request.include_topic_authorized_operations;
    let offline = super::confirmation::catch_up(call, &tagged).await;
    let mut response = topics(call, request).await?;
    super::confirmation::answer(&tagged, offline, &mut response);
    if wants_cluster_operations {
        response.cluster_authorized_operations = call.cluster_operations();
    }
    for topic in response.topics.iter_mut().filter(|_| wants_topic_operations) {
        if let Some(name) = topic.name.as_ref().filter(|_| topic.error_code == 0) {
            topic.topic_authorized_operations = call.operations(ResourceType::Topic, name);
        }
    }
    super::probe::answer(call, &tagged, &mut response).await;
    super::inspection::answer(call, &tagged, &mut response).await?;
    Ok(response)
}

async fn topics(call: &Call, request: MetadataRequest) -> Result<MetadataResponse, Fault> {
    // v0 has no null, and means every topic by an empty list.
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let Some(asked) = asked else {
        let view = latest_view(call);
        let seen =
            view.image.topics.values().filter(|one| call.sees(ResourceType::Topic, &one.name));
        let every = seen.map(|topic| describe(call, &view.image, topic));
        return Ok(cluster(call, &view).with_topics(every.collect()));
    };
    // Each topic is answered once, or a small request could ask for an enormous response.
    let mut seen = BTreeSet::new();
    let mut wanted: Vec<_> = asked.into_iter().map(Wanted::from).collect();
    wanted.retain(|topic| seen.insert(topic.clone()));
    let attempts =
        if request.allow_auto_topic_creation && call.session.shard.config.auto_create_topics {
            create_missing(call, &wanted).await
        } else {
            BTreeMap::new()
        };

    let view = latest_view(call);
    let topics = wanted.into_iter().map(|wanted| {
        let missing = MetadataResponseTopic::default();
        let topic = match wanted {
            Wanted::Name(name) => call.legal_topic(&view.image, &name).map_err(|code| {
                let code = attempts.get(&name).copied().unwrap_or(code.code());
                missing.with_error_code(code).with_name(Some(name))
            }),
            Wanted::Id(id) => call.topic_with_id(&view.image, id).map_err(|code| {
                let name = (call.version < 12).then(TopicName::default);
                missing.with_error_code(code.code()).with_topic_id(id).with_name(name)
            }),
        };
        topic.map_or_else(|missing| missing, |topic| describe(call, &view.image, topic))
    });
    Ok(cluster(call, &view).with_topics(topics.collect()))
}

fn latest_view(call: &Call) -> View {
    call.session.shard.control.views().borrow().clone()
}

/// Tries to create the unknown topics. Returns each one's error, should it still be missing.
async fn create_missing(call: &Call, wanted: &[Wanted]) -> BTreeMap<TopicName, i16> {
    let image = latest_view(call).image;
    let names = wanted.iter().filter_map(|wanted| match wanted {
        Wanted::Name(name) => Some(name),
        Wanted::Id(_) => None,
    });
    let (mut missing, refused): (Vec<_>, Vec<_>) = names
        .filter(|name| call.sees(ResourceType::Topic, name))
        .filter(|name| !image.topic_ids.contains_key(name.as_str()))
        .filter(|name| !INTERNAL_TOPICS.contains(&name.as_str()) && name.as_str() != METADATA_TOPIC)
        .partition(|name| may_create(call, name));
    let refused =
        refused.into_iter().map(|name| (name.clone(), Code::TopicAuthorizationFailed.code()));
    missing.retain(|name| check_topic_name(name).is_ok());
    if missing.is_empty() {
        return refused.collect();
    }
    let topics = missing.iter().map(|name| NewTopic {
        name: name.to_string(),
        partitions: -1,
        replication_factor: -1,
        assignments: Vec::new(),
        settings: BTreeMap::new(),
    });
    let control = &call.session.shard.control;
    // A client that is over its quota is told to ask again, and is not muted: it may need other topics.
    let mutations = Mutations::of(call, true, false);
    let checked = topics.map(|new| mutations.admit(partitions_to_create(call, &new)).map(|()| new));
    let create = |topics| mutations.settle(control.create_topics(topics, false, AUTO_CREATE_WAIT));
    let results = forward(checked, create).await;
    let codes = results.into_iter().map(|result| {
        match result.err().and_then(|error| Code::try_from_code(error.code)) {
            Some(code) if !code.is_retriable() && code != Code::TopicAlreadyExists => code.code(),
            _ => Code::LeaderNotAvailable.code(),
        }
    });
    missing.into_iter().cloned().zip(codes).chain(refused).collect()
}

fn may_create(call: &Call, topic: &str) -> bool {
    call.may_on_cluster(Operation::Create)
        || call.demand(Operation::Create, ResourceType::Topic, topic).is_ok()
}

fn cluster(call: &Call, view: &View) -> MetadataResponse {
    let reach = |id| partitions::endpoint(&view.image, id, &call.session.listener);
    let live = || view.image.brokers.keys().copied().filter_map(reach);
    let brokers = live().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_host(text(&broker.address.host))
            .with_port(broker.address.port.into())
            .with_rack(broker.rack.map(text))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(view.image.cluster_id().into()))
        .with_controller_id(controller_id(call, view).into())
}

/// The broker to which clients send admin requests. Any broker can forward them to the controller.
pub(super) fn controller_id(call: &Call, view: &View) -> i32 {
    let mut candidates = view.controller.into_iter().chain(view.image.brokers.keys().copied());
    let is_reachable =
        |&id: &_| partitions::endpoint(&view.image, id, &call.session.listener).is_some();
    candidates.find(is_reachable).map_or(-1, |id| id.0)
}

fn describe(call: &Call, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        describe_partition(call, image, &partition.state).with_partition_index(index)
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(INTERNAL_TOPICS.contains(&&*topic.name))
        .with_partitions(partitions.collect())
}

fn describe_partition(
    call: &Call,
    image: &Image,
    state: &PartitionState,
) -> MetadataResponsePartition {
    let is_reachable = |id| partitions::endpoint(image, id, &call.session.listener).is_some();
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0.into()).collect();
    let offline = state.replicas.iter().filter(|&&id| !is_reachable(id));
    let partition = MetadataResponsePartition::default()
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(ids(&state.replicas))
        .with_isr_nodes(ids(&state.isr))
        .with_offline_replicas(offline.map(|id| id.0.into()).collect());
    let code = match state.leader.filter(|&id| partitions::live_broker(image, id).is_some()) {
        Some(leader) if is_reachable(leader) => return partition.with_leader_id(leader.0.into()),
        Some(_) if call.version >= 6 => Code::ListenerNotFound,
        _ => Code::LeaderNotAvailable,
    };
    partition.with_error_code(code.code()).with_leader_id((-1).into())
}
