//! Creating and deleting topics, with Kafka's rules and error codes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use stave_engine::{BrokerId, LeaderEpoch, PartitionEpoch, PartitionState, TopicId};
use uuid::Uuid;

use super::draft::Draft;
use super::placement::Placer;
use super::{ApiError, CreatedTopic, DeletedTopic, NewTopic, TopicRef};
use crate::config;
use crate::metadata::{Image, Partition, Record, Tombstone, Topic};

/// In the whole cluster. With the two limits below, it bounds the size of an image.
pub(super) const PARTITIONS_MAX: usize = 100_000;
const NAME_MAX_BYTES: usize = 249;
const SETTINGS_MAX_BYTES: usize = 2048;
/// A broker that is away for more deletions than this keeps the older topics' files.
pub(super) const TOMBSTONES_MAX: usize = 10_000;

pub(super) fn create(
    draft: &mut Draft,
    topics: &[(TopicId, NewTopic)],
    validate_only: bool,
) -> Vec<Result<CreatedTopic, ApiError>> {
    let repeated = repeats(topics.iter().map(|(_, new)| &new.name));
    let mut planner = Planner::new(draft.image());
    let create_one = |(id, new): &(TopicId, NewTopic)| {
        if repeated.contains(&new.name) {
            return Err(named_twice());
        }
        if let Some(earlier) = created_by_an_earlier_copy(draft.image(), *id, new) {
            return Ok(earlier);
        }
        let topic = planner.plan(draft, *id, new)?;
        let created = describe(&topic);
        if !validate_only {
            draft.push(Record::Topic(Arc::new(topic)));
        }
        Ok(created)
    };
    topics.iter().map(create_one).collect()
}

fn created_by_an_earlier_copy(image: &Image, id: TopicId, new: &NewTopic) -> Option<CreatedTopic> {
    let NewTopic { partitions, replication_factor, .. } = *new;
    let deleted_since = image.deleted_topics.contains(&id);
    let as_asked = deleted_since.then_some(CreatedTopic { id, partitions, replication_factor });
    image.topics.get(&id).map(|topic| describe(topic)).or(as_asked)
}

fn describe(topic: &Topic) -> CreatedTopic {
    CreatedTopic {
        id: topic.id,
        partitions: topic.partitions.len() as i32,
        replication_factor: topic.partitions[0].state.replicas.len() as i16,
    }
}

/// What one request needs to know of all topics, gathered once. It counts those that it plans.
struct Planner {
    placer: Placer,
    partitions: usize,
    /// Every name, under its [`collision_key`].
    names: BTreeMap<String, Arc<str>>,
}

impl Planner {
    fn new(image: &Image) -> Self {
        Self {
            placer: Placer::new(image),
            partitions: image.topics.values().map(|topic| topic.partitions.len()).sum(),
            names: image.topic_ids.keys().map(|name| (collision_key(name), name.clone())).collect(),
        }
    }

    fn plan(&mut self, draft: &Draft, id: TopicId, new: &NewTopic) -> Result<Topic, ApiError> {
        self.check_name(&new.name)?;
        check_settings(&new.settings)?;
        let layout = if new.assignments.is_empty() {
            self.place(draft, new)?
        } else {
            self.check_room(new.assignments.len())?;
            check_assignments(draft.image(), new)?
        };
        let min_insync_replicas = config::topic::min_insync_replicas(&new.settings)
            .or(draft.settings().default_min_insync_replicas)
            .unwrap_or(if layout[0].len() >= 3 { 2 } else { 1 });

        let name: Arc<str> = new.name.as_str().into();
        self.names.insert(collision_key(&name), name.clone());
        self.partitions += layout.len();
        layout.iter().for_each(|replicas| self.placer.count(replicas));
        let partitions = layout.into_iter().map(|one| first_state(draft.image(), one)).collect();
        Ok(Topic { id, name, settings: new.settings.clone(), min_insync_replicas, partitions })
    }

    fn check_name(&self, name: &str) -> Result<(), ApiError> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let problem = if name.is_empty() || name.len() > NAME_MAX_BYTES {
            format!("a topic's name has 1 to {NAME_MAX_BYTES} characters")
        } else if !name.bytes().all(legal) {
            format!("{name:?} has characters other than ASCII letters, digits, '.', '_' and '-'")
        } else if name == "." || name == ".." {
            format!("a topic cannot be named {name:?}")
        } else {
            match self.names.get(&collision_key(name)) {
                None => return Ok(()),
                Some(taken) if **taken == *name => {
                    let message = format!("topic {name:?} already exists");
                    return Err(ApiError::new(ResponseError::TopicAlreadyExists, message));
                }
                Some(taken) => format!("{name:?} differs from topic {taken:?} only in '.' and '_'"),
            }
        };
        Err(ApiError::new(ResponseError::InvalidTopicException, problem))
    }

    fn check_room(&self, partitions: usize) -> Result<(), ApiError> {
        let room = PARTITIONS_MAX.saturating_sub(self.partitions);
        if partitions > room {
            let message = format!(
                "a cluster holds at most {PARTITIONS_MAX} partitions, and has room for {room} more"
            );
            return Err(ApiError::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }

    fn place(&self, draft: &Draft, new: &NewTopic) -> Result<Vec<Vec<BrokerId>>, ApiError> {
        let (image, settings) = (draft.image(), draft.settings());
        let brokers = image.brokers.len();
        let partitions = match new.partitions {
            -1 => settings.default_partitions,
            asked => asked,
        };
        let replicas = match (new.replication_factor, settings.default_replication_factor) {
            (-1, None) => brokers.max(settings.voters).min(3) as i16,
            (-1, Some(replicas)) | (replicas, _) => replicas,
        };
        let refuse = |message| Err(ApiError::new(ResponseError::InvalidReplicationFactor, message));
        if replicas < 1 {
            return refuse(
                "the replication factor is at least 1, or -1 for the default".to_owned(),
            );
        }
        if partitions < 1 {
            let message = "the number of partitions is at least 1, or -1 for the default";
            return Err(ApiError::new(ResponseError::InvalidPartitions, message));
        }
        self.check_room(partitions as usize)?;
        if replicas as usize > brokers {
            return refuse(format!(
                "{replicas} replicas need as many brokers; there are {brokers}"
            ));
        }
        if !image.brokers.keys().any(|&id| image.is_active(id)) {
            return refuse("no broker is active".to_owned());
        }
        Ok(self.placer.place(partitions as usize, replicas as usize))
    }
}

/// Kafka's metric names treat '.' as '_', so names that differ only there cannot both exist.
fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

fn check_settings(settings: &BTreeMap<String, String>) -> Result<(), ApiError> {
    let bytes: usize = settings.iter().map(|(key, value)| key.len() + value.len()).sum();
    let checked = if bytes > SETTINGS_MAX_BYTES {
        Err(format!("a topic's settings take at most {SETTINGS_MAX_BYTES} bytes"))
    } else {
        config::topic::check(settings)
    };
    checked.map_err(|message| ApiError::new(ResponseError::InvalidConfig, message))
}

/// An explicit layout, in the order of its partitions.
fn check_assignments(image: &Image, new: &NewTopic) -> Result<Vec<Vec<BrokerId>>, ApiError> {
    if (new.partitions, new.replication_factor) != (-1, -1) {
        let message = "with an assignment, the partition count and replication factor must be -1";
        return Err(ApiError::new(ResponseError::InvalidRequest, message));
    }
    let mut sorted: Vec<_> = new.assignments.iter().collect();
    sorted.sort_by_key(|(index, _)| index);
    let check_one = |(expected, (index, replicas)): (i32, &&(i32, Vec<BrokerId>))| {
        let problem = if *index != expected {
            "breaks the numbering, which starts at 0 and has no gap or repeat".to_owned()
        } else if replicas.len() != sorted[0].1.len() {
            "has another number of replicas than partition 0".to_owned()
        } else if let Some(id) = replicas.iter().find(|id| !image.brokers.contains_key(id)) {
            format!("names broker {id}, which is not registered")
        } else if let Some(id) = repeats(replicas.iter()).first() {
            format!("names broker {id} twice")
        } else if !replicas.iter().any(|&id| image.is_active(id)) {
            "has no replica on an active broker".to_owned()
        } else {
            return Ok(replicas.clone());
        };
        let message = format!("partition {index} {problem}");
        Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message))
    };
    (0..).zip(&sorted).map(check_one).collect()
}

fn first_state(image: &Image, replicas: Vec<BrokerId>) -> Partition {
    let isr: Vec<_> = replicas.iter().copied().filter(|&id| image.is_active(id)).collect();
    let state = PartitionState {
        leader: Some(isr[0]),
        replicas,
        isr,
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
    };
    Partition { state, eligible: Vec::new() }
}

pub(super) fn delete(
    draft: &mut Draft,
    request: Uuid,
    topics: &[TopicRef],
) -> Vec<Result<DeletedTopic, ApiError>> {
    let repeated = repeats(topics.iter());
    let mut done = BTreeMap::new();
    for tombstone in draft.image().tombstones.iter().filter(|one| one.request == request) {
        remember(&mut done, tombstone);
    }
    let delete_one = |named: &TopicRef| {
        if !draft.settings().delete_topics {
            let message = "delete.topic.enable is false";
            return Err(ApiError::new(ResponseError::TopicDeletionDisabled, message));
        }
        if repeated.contains(named) {
            return Err(named_twice());
        }
        if let Some(deleted) = done.get(named) {
            return Ok(deleted.clone());
        }
        let topic = find(draft.image(), named)?;
        let tombstone = Tombstone { id: topic.id, name: topic.name.clone(), request };
        let deleted = remember(&mut done, &tombstone);
        draft.push(Record::DeleteTopic(tombstone));
        Ok(deleted)
    };
    let results: Vec<_> = topics.iter().map(delete_one).collect();
    // This request's tombstones all stay, however many, so that brokers get to see them.
    let own = draft.image().tombstones.iter().filter(|one| one.request == request).count();
    while draft.image().tombstones.len() > TOMBSTONES_MAX.max(own) {
        draft.push(Record::ForgetOldestTombstone);
    }
    results
}

fn remember(done: &mut BTreeMap<TopicRef, DeletedTopic>, tombstone: &Tombstone) -> DeletedTopic {
    let deleted = (tombstone.id, tombstone.name.clone());
    done.insert(TopicRef::Id(tombstone.id), deleted.clone());
    done.insert(TopicRef::Name(tombstone.name.to_string()), deleted.clone());
    deleted
}

fn find<'a>(image: &'a Image, named: &TopicRef) -> Result<&'a Arc<Topic>, ApiError> {
    let (id, error) = match named {
        TopicRef::Name(name) => {
            (image.topic_ids.get(name.as_str()), ResponseError::UnknownTopicOrPartition)
        }
        TopicRef::Id(id) => (Some(id), ResponseError::UnknownTopicId),
    };
    let topic = id.and_then(|id| image.topics.get(id));
    topic.ok_or_else(|| ApiError::new(error, "there is no such topic"))
}

fn repeats<T: Ord + Copy>(items: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.filter(|&item| !seen.insert(item)).collect()
}

fn named_twice() -> ApiError {
    ApiError::new(ResponseError::InvalidRequest, "the request names this topic more than once")
}
