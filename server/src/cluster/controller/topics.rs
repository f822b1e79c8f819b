//! Creating, growing and deleting topics, with Kafka's rules and error codes.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use stave_protocol::TopicId;
use uuid::Uuid;

use super::api::{duplicates, find_topic};
use super::draft::Draft;
use super::planner::Planner;
use super::{ApiError, CreatedTopic, DeletedTopic, MorePartitions, NewTopic, TopicRef};
use crate::metadata::{INTERNAL_TOPICS, Image, MetadataRecord, Tombstone, Topic};

/// A broker that is away for more deletions than this keeps the older topics' files.
pub(super) const TOMBSTONES_MAX: usize = 10_000;

pub(super) fn create(
    draft: &mut Draft,
    topics: &[(TopicId, NewTopic)],
    validate_only: bool,
) -> Vec<Result<CreatedTopic, ApiError>> {
    let repeated = duplicates(topics.iter().map(|(_, new)| &new.name));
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
            draft.push(MetadataRecord::Topic(Arc::new(topic)));
        }
        Ok(created)
    };
    topics.iter().map(create_one).collect()
}

pub(super) fn grow(
    draft: &mut Draft,
    topics: &[MorePartitions],
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let repeated = duplicates(topics.iter().map(|more| &more.topic));
    let mut planner = Planner::new(draft.image());
    let grow_one = |more: &MorePartitions| {
        if repeated.contains(&more.topic) {
            return Err(named_twice());
        }
        let topic = find_topic(draft.image(), &TopicRef::Name(more.topic.clone()))?;
        let (id, partitions) = (topic.id, planner.plan_more(draft, topic, more)?);
        if !validate_only {
            draft.push(MetadataRecord::MorePartitions(id, partitions));
        }
        Ok(())
    };
    topics.iter().map(grow_one).collect()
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

pub(super) fn delete(
    draft: &mut Draft,
    request: Uuid,
    topics: &[TopicRef],
) -> Vec<Result<DeletedTopic, ApiError>> {
    let repeated = duplicates(topics.iter());
    let mut done = BTreeMap::new();
    for tombstone in draft.image().tombstones.iter().filter(|one| one.request == request) {
        remember(&mut done, tombstone);
    }
    let delete_one = |named: &TopicRef| {
        if draft.cluster_defaults().keep_topics {
            let message = "delete.topic.enable is false";
            return Err(ApiError::new(ResponseError::TopicDeletionDisabled, message));
        }
        if repeated.contains(named) {
            return Err(named_twice());
        }
        if let Some(deleted) = done.get(named) {
            return Ok(deleted.clone());
        }
        let topic = find_topic(draft.image(), named)?;
        // The broker that was asked checks this too, but may not know the topic's id yet.
        if INTERNAL_TOPICS.contains(&&*topic.name) {
            let message = "an internal topic cannot be deleted";
            return Err(ApiError::new(ResponseError::InvalidTopicException, message));
        }
        let tombstone = Tombstone { id: topic.id, name: topic.name.clone(), request };
        let deleted = remember(&mut done, &tombstone);
        draft.push(MetadataRecord::DeleteTopic(tombstone));
        Ok(deleted)
    };
    let results: Vec<_> = topics.iter().map(delete_one).collect();
    // This request's tombstones all stay, however many, so that brokers get to see them.
    let own = draft.image().tombstones.iter().filter(|one| one.request == request).count();
    while draft.image().tombstones.len() > TOMBSTONES_MAX.max(own) {
        draft.push(MetadataRecord::ForgetOldestTombstone);
    }
    results
}

fn remember(done: &mut BTreeMap<TopicRef, DeletedTopic>, tombstone: &Tombstone) -> DeletedTopic {
    let deleted = (tombstone.id, tombstone.name.clone());
    done.insert(TopicRef::Id(tombstone.id), deleted.clone());
    done.insert(TopicRef::Name(tombstone.name.to_string()), deleted.clone());
    deleted
}

fn named_twice() -> ApiError {
    ApiError::new(ResponseError::InvalidRequest, "the request names this topic more than once")
}
