//! Checks new topics and partitions by Kafka's rules, and lays them out.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use stave_engine::PartitionState;
use stave_protocol::{BrokerId, TopicId};

use super::api::duplicates;
use super::draft::Draft;
use super::placement::Placer;
use super::{ApiError, MorePartitions, NewTopic, configs};
use crate::metadata::{INTERNAL_TOPICS, Image, Partition, Topic, check_topic_name};

/// The limit for the whole cluster. With those on names and settings, it bounds an image's size.
pub(super) const PARTITIONS_MAX: usize = 100_000;

/// The state of all topics, gathered once for a request and updated with each topic it plans.
pub(super) struct Planner {
    placer: Placer,
    partitions: usize,
    /// The [`collision_key`] of every name.
    names: BTreeSet<String>,
}

impl Planner {
    pub(super) fn new(image: &Image) -> Self {
        Self {
            placer: Placer::new(image),
            partitions: image.topics.values().map(|topic| topic.partitions.len()).sum(),
            names: image.topic_ids.keys().map(|name| collision_key(name)).collect(),
        }
    }

    pub(super) fn plan(
        &mut self,
        draft: &Draft,
        id: TopicId,
        new: &NewTopic,
    ) -> Result<Topic, ApiError> {
        self.check_name(draft.image(), &new.name)?;
        configs::check_settings(
            &new.settings,
            new.assignments.len().max(new.partitions.max(1) as usize),
        )?;
        configs::check_format(draft, &new.settings)?;
        let settings = configs::of_new_topic(&new.name, &new.settings)?;
        let layout = if new.assignments.is_empty() {
            self.place(draft, new.partitions, replication_factor(draft, new))?
        } else {
            self.check_room(new.assignments.len())?;
            check_assignments(draft.image(), new)?
        };
        let cluster = draft.image().broker_settings.get(&None);
        let min_insync_replicas =
            configs::min_insync_replicas(draft, &new.settings, cluster, layout[0].len());

        let name: Arc<str> = new.name.as_str().into();
        self.names.insert(collision_key(&name));
        let partitions = self.count(draft.image(), layout).into_iter().collect();
        let commit_quorum = configs::commit_quorum(draft, &settings);
        Ok(Topic { id, name, settings, min_insync_replicas, commit_quorum, partitions })
    }

    /// The partitions that `more` adds to `topic`.
    pub(super) fn plan_more(
        &mut self,
        draft: &Draft,
        topic: &Topic,
        more: &MorePartitions,
    ) -> Result<Vec<Partition>, ApiError> {
        let (had, replicas) = (topic.partitions.len(), topic.partitions[0].target().len());
        if more.count <= had as i32 {
            let message = format!("the topic has {had} partitions, and can only get more");
            return Err(ApiError::new(ResponseError::InvalidPartitions, message));
        }
        let added = more.count as usize - had;
        self.check_room(added)?;
        let layout = match &more.assignments {
            None => self.place(draft, added as i32, replicas as i16)?,
            Some(layout) if layout.len() != added => {
                let message =
                    format!("{added} partitions are added, but {} assigned", layout.len());
                return Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
            }
            Some(layout) => {
                for (index, one) in (had as i32..).zip(layout) {
                    check_assignment(draft.image(), index, one, replicas)?;
                }
                layout.clone()
            }
        };
        Ok(self.count(draft.image(), layout))
    }

    /// Counts new partitions, and returns their initial states.
    fn count(&mut self, image: &Image, layout: Vec<Vec<BrokerId>>) -> Vec<Partition> {
        self.partitions += layout.len();
        layout.iter().for_each(|replicas| self.placer.count(replicas));
        layout.into_iter().map(|one| first_state(image, one)).collect()
    }

    fn check_name(&self, image: &Image, name: &str) -> Result<(), ApiError> {
        let problem = if let Err(problem) = check_topic_name(name) {
            problem
        } else if image.topic_ids.contains_key(name) {
            let message = format!("topic {name:?} already exists");
            return Err(ApiError::new(ResponseError::TopicAlreadyExists, message));
        } else if INTERNAL_TOPICS.contains(&name) {
            // A colliding name must not block the creation of an internal topic.
            return Ok(());
        } else {
            let key = collision_key(name);
            match self.names.contains(&key) || INTERNAL_TOPICS.contains(&key.as_str()) {
                false => return Ok(()),
                // The other topic is not named, since the client may not be authorized to see it.
                true => format!("{name:?} differs from another topic only in '.' and '_'"),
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

    /// Assigns replicas to `partitions` partitions, or to the default number if that is -1.
    fn place(
        &self,
        draft: &Draft,
        partitions: i32,
        replicas: i16,
    ) -> Result<Vec<Vec<BrokerId>>, ApiError> {
        let (image, settings) = (draft.image(), draft.settings());
        let brokers = image.brokers.len();
        let partitions = match partitions {
            -1 => settings.default_partitions,
            asked => asked,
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

/// A voter counts as a broker before it registers. So a cluster that is still forming waits for its
/// third broker, rather than keep fewer copies for ever.
fn replication_factor(draft: &Draft, new: &NewTopic) -> i16 {
    let is_internal = INTERNAL_TOPICS.contains(&&*new.name);
    match (new.replication_factor, draft.cluster_defaults().replication_factor) {
        (-1, Some(by_default)) if !is_internal => by_default,
        (-1, _) => draft.image().brokers.len().max(draft.settings().voters).min(3) as i16,
        (asked, _) => asked,
    }
}

/// Kafka's metric names treat '.' as '_', so names that differ only there cannot both exist.
fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

/// Validates a manual assignment, and returns it in partition order.
fn check_assignments(image: &Image, new: &NewTopic) -> Result<Vec<Vec<BrokerId>>, ApiError> {
    if (new.partitions, new.replication_factor) != (-1, -1) {
        let message = "with an assignment, the partition count and replication factor must be -1";
        return Err(ApiError::new(ResponseError::InvalidRequest, message));
    }
    let mut sorted: Vec<_> = new.assignments.iter().collect();
    sorted.sort_by_key(|(index, _)| index);
    let check_one = |(expected, (index, replicas)): (i32, &&(i32, Vec<BrokerId>))| {
        if *index != expected {
            let problem = "breaks the numbering, which starts at 0 and has no gap or repeat";
            return Err(bad_assignment(*index, problem));
        }
        check_assignment(image, *index, replicas, sorted[0].1.len()).map(|()| replicas.clone())
    };
    (0..).zip(&sorted).map(check_one).collect()
}

fn check_assignment(
    image: &Image,
    index: i32,
    replicas: &[BrokerId],
    count: usize,
) -> Result<(), ApiError> {
    let problem = if replicas.len() != count {
        "has another number of replicas than partition 0".to_owned()
    } else if let Some(id) = replicas.iter().find(|id| !image.brokers.contains_key(id)) {
        format!("names broker {id}, which is not registered")
    } else if let Some(id) = duplicates(replicas.iter()).first() {
        format!("names broker {id} twice")
    } else if !replicas.iter().any(|&id| image.is_active(id)) {
        "has no replica on an active broker".to_owned()
    } else {
        return Ok(());
    };
    Err(bad_assignment(index, &problem))
}

fn bad_assignment(index: i32, problem: &str) -> ApiError {
    ApiError::new(ResponseError::InvalidReplicaAssignment, format!("partition {index} {problem}"))
}

fn first_state(image: &Image, replicas: Vec<BrokerId>) -> Partition {
    let isr: Vec<_> = replicas.iter().copied().filter(|&id| image.is_active(id)).collect();
    Partition::new(PartitionState { leader: Some(isr[0]), replicas, isr, ..Default::default() })
}
