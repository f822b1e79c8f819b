//! Changes to the settings of topics, brokers and groups.
//!
//! A new `min.insync.replicas` commits together with its effect on the ELR. A replica is eligible
//! only while HW cannot advance, and a lower minimum can let HW advance again.

use kafka_protocol::ResponseError;
use stave_engine::CommitQuorum;
use stave_protocol::{BrokerId, TopicId};

use super::api::{duplicates, find_topic, require_format_2};
use super::draft::Draft;
use super::{ApiError, Resource, TopicRef};
use crate::config;
use crate::config::dynamic::{Edits, Values};
use crate::metadata::{Format, INTERNAL_TOPICS, MetadataRecord};

const SETTINGS_MAX_BYTES: usize = 2048;
/// The extra allowance for the `*.throttled.replicas` lists.
const THROTTLES_MAX_BYTES_PER_PARTITION: usize = 256;
const GROUPS_MAX: usize = 10_000;
const CLEANUP_POLICY: &str = "cleanup.policy";
const COMPACT: &str = "compact";

pub(super) fn alter(
    draft: &mut Draft,
    resources: &[(Resource, Edits)],
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let repeated = duplicates(resources.iter().map(|(resource, _)| resource));
    let records_before = draft.unsent_records();
    let alter_one = |(resource, edits): &(Resource, Edits)| {
        if repeated.contains(resource) {
            let message = "the request names this resource more than once";
            return Err(ApiError::new(ResponseError::InvalidRequest, message));
        }
        let records = match resource {
            Resource::Topic(name) => of_topic(draft, name, edits)?,
            Resource::Broker(id) => of_broker(draft, *id, edits)?,
            Resource::Group(id) => of_group(draft, id, edits)?,
        };
        records.into_iter().filter(|_| !validate_only).for_each(|record| draft.push(record));
        Ok(())
    };
    let results = resources.iter().map(alter_one).collect();
    if draft.unsent_records() > records_before {
        revise_commit_quorums(draft);
        draft.settle_partitions(|_, _| false);
    }
    results
}

fn of_topic(draft: &Draft, name: &str, edits: &Edits) -> Result<Vec<MetadataRecord>, ApiError> {
    // Kafka takes an empty name as a request for a default, which only brokers have.
    crate::metadata::check_topic_name(name).map_err(|problem| match name {
        "" => ApiError::new(ResponseError::InvalidRequest, problem),
        _ => ApiError::new(ResponseError::InvalidTopicException, problem),
    })?;
    let topic = find_topic(draft.image(), &TopicRef::Name(name.to_owned()))?;
    let settings = edits
        .of_topic(&topic.settings)
        .map_err(|message| ApiError::new(ResponseError::InvalidConfig, message))?;
    check_settings(&settings, topic.partitions.len())?;
    check_internal_policy(name, &settings)?;
    check_format(draft, &settings)?;
    let own_minimum = config::topic::min_insync_replicas;
    let mut records = Vec::new();
    if own_minimum(&settings) != own_minimum(&topic.settings) {
        let cluster = draft.image().broker_settings.get(&None);
        let replicas = topic.partitions[0].original().len();
        let minimum = min_insync_replicas(draft, &settings, cluster, replicas);
        records.push(MetadataRecord::MinInsyncReplicas(topic.id, minimum));
    }
    if settings != topic.settings {
        records.push(MetadataRecord::TopicSettings(topic.id, settings));
    }
    Ok(records)
}

fn check_internal_policy(name: &str, settings: &Values) -> Result<(), ApiError> {
    if INTERNAL_TOPICS.contains(&name)
        && settings.get(CLEANUP_POLICY).is_none_or(|policy| policy != COMPACT)
    {
        let message = "an internal topic keeps cleanup.policy=compact, or its state would expire";
        return Err(ApiError::new(ResponseError::InvalidConfig, message));
    }
    Ok(())
}

/// The settings of a new topic. An internal one is compacted, whoever creates it.
pub(super) fn of_new_topic(name: &str, asked: &Values) -> Result<Values, ApiError> {
    let mut settings = asked.clone();
    if INTERNAL_TOPICS.contains(&name) {
        settings.entry(CLEANUP_POLICY.into()).or_insert(COMPACT.into());
    }
    check_internal_policy(name, &settings).map(|()| settings)
}

/// Stored metadata may have an internal topic that a client created with another policy.
pub(super) fn restore_internal_policies(draft: &mut Draft) {
    for name in INTERNAL_TOPICS {
        if let Ok(topic) = find_topic(draft.image(), &TopicRef::Name(name.into()))
            && check_internal_policy(name, &topic.settings).is_err()
        {
            let (id, mut settings) = (topic.id, topic.settings.clone());
            settings.insert(CLEANUP_POLICY.into(), COMPACT.into());
            draft.push(MetadataRecord::TopicSettings(id, settings));
        }
    }
}

fn of_broker(
    draft: &Draft,
    id: Option<BrokerId>,
    edits: &Edits,
) -> Result<Vec<MetadataRecord>, ApiError> {
    let image = draft.image();
    if let Some(id) = id.filter(|id| !image.brokers.contains_key(id)) {
        let message = format!("broker {id} is not registered");
        return Err(ApiError::new(ResponseError::InvalidRequest, message));
    }
    let old = image.broker_settings.get(&id).cloned().unwrap_or_default();
    let new = edits
        .of_broker(&old, id.is_none())
        .map_err(|message| ApiError::new(ResponseError::InvalidRequest, message))?;
    check_format(draft, &new)?;
    if let Some(name) = new.keys().find(|name| config::dynamic::needs_format_2(name)) {
        require_format_2(image, &format!("to change {name} while running"))?;
    }
    let mut records = Vec::new();
    if config::topic::min_insync_replicas(&new) != config::topic::min_insync_replicas(&old) {
        let minimums = changed_minimums(draft, &new);
        records
            .extend(minimums.map(|(id, minimum)| MetadataRecord::MinInsyncReplicas(id, minimum)));
    }
    if new != old {
        records.push(MetadataRecord::BrokerSettings(id, new));
    }
    Ok(records)
}

/// The broker that took the request has checked its format, its id and its bounds.
fn of_group(draft: &Draft, id: &str, edits: &Edits) -> Result<Vec<MetadataRecord>, ApiError> {
    let all = &draft.image().group_settings;
    let old = all.get(id).cloned().unwrap_or_default();
    let new = edits
        .of_group(&old)
        .map_err(|message| ApiError::new(ResponseError::InvalidConfig, message))?;
    if new != old && old.is_empty() && all.len() >= GROUPS_MAX {
        let message = format!("{GROUPS_MAX} groups have settings; delete those of unused groups");
        return Err(ApiError::new(ResponseError::PolicyViolation, message));
    }
    Ok(Vec::from_iter((new != old).then(|| MetadataRecord::GroupSettings(id.to_owned(), new))))
}

/// The topics whose minimum changes when the cluster's settings become `cluster`.
fn changed_minimums(draft: &Draft, cluster: &Values) -> impl Iterator<Item = (TopicId, usize)> {
    draft.image().topics.values().filter_map(move |topic| {
        let replicas = topic.partitions[0].original().len();
        let minimum = min_insync_replicas(draft, &topic.settings, Some(cluster), replicas);
        (minimum != topic.min_insync_replicas).then_some((topic.id, minimum))
    })
}

/// The effective `min.insync.replicas` of a topic with these settings and replication factor.
pub(super) fn min_insync_replicas(
    draft: &Draft,
    topic: &Values,
    cluster: Option<&Values>,
    replicas: usize,
) -> usize {
    config::topic::min_insync_replicas(topic)
        .or(cluster.and_then(config::topic::min_insync_replicas))
        .or(draft.cluster_defaults().min_insync_replicas)
        .unwrap_or(config::topic::usual_min_insync_replicas(replicas))
}

/// The effective `commit.quorum` of a topic with these settings. A default of `majority` waits for
/// format 2.
pub(super) fn commit_quorum(draft: &Draft, topic: &Values) -> CommitQuorum {
    let image = draft.image();
    let asked = config::topic::commit_quorum(topic)
        .or_else(|| config::topic::commit_quorum(image.broker_settings.get(&None)?))
        .unwrap_or(draft.settings().commit_quorum);
    if image.format >= Format::V2 { asked } else { CommitQuorum::Isr }
}

/// Gives each topic its effective `commit.quorum`. That may change its minimum ISR, so the caller
/// must then settle the partitions.
pub(super) fn revise_commit_quorums(draft: &mut Draft) {
    let changed = draft.image().topics.values().filter_map(|topic| {
        let quorum = commit_quorum(draft, &topic.settings);
        (quorum != topic.commit_quorum).then_some(MetadataRecord::CommitQuorum(topic.id, quorum))
    });
    Vec::from_iter(changed).into_iter().for_each(|record| draft.push(record));
}

pub(super) fn check_format(draft: &Draft, settings: &Values) -> Result<(), ApiError> {
    let is_majority = config::topic::commit_quorum(settings) == Some(CommitQuorum::Majority);
    if is_majority && draft.image().format < Format::V2 {
        let message = "commit.quorum=majority needs format 2, because a node of format 1 could \
                       elect a replica that lacks acknowledged records: upgrade every node first";
        return Err(ApiError::new(ResponseError::InvalidConfig, message));
    }
    Ok(())
}

pub(super) fn check_settings(settings: &Values, partitions: usize) -> Result<(), ApiError> {
    let bytes = |of_throttles: bool| -> usize {
        let some =
            settings.iter().filter(|(key, _)| key.ends_with(".throttled.replicas") == of_throttles);
        some.map(|(key, value)| key.len() + value.len()).sum()
    };
    let throttles_max_bytes = partitions * THROTTLES_MAX_BYTES_PER_PARTITION;
    let checked =
        if bytes(false) + bytes(true).saturating_sub(throttles_max_bytes) > SETTINGS_MAX_BYTES {
            Err(format!("a topic's settings take at most {SETTINGS_MAX_BYTES} bytes"))
        } else {
            config::topic::check(settings)
        };
    checked.map_err(|message| ApiError::new(ResponseError::InvalidConfig, message))
}
