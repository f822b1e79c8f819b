//! Partition reassignment (KIP-455).
//!
//! A reassignment first adds its new replicas, which catch up as followers. The old ones are
//! removed once the ISR has the new ones and is large enough without them. Cancelling reassigns
//! back to the original replicas, so it too keeps every copy that `min.insync.replicas` needs.
//!
//! Removing a replica bumps the leader epoch. So if the replica is added again, no late message
//! about its old log is applied to its new one.

use kafka_protocol::ResponseError as Code;
use stave_protocol::{BrokerId, PartitionId};

use super::api::{duplicates, find_topic};
use super::draft::Draft;
use super::election::Outcome;
use super::{ApiError, Move, TopicRef, configs, election};
use crate::metadata::{Image, MetadataRecord, Partition, PlannedChange, Reassignment};

pub(super) fn alter(
    draft: &mut Draft,
    topics: &[(String, Vec<Move>)],
    allow_replication_factor_change: bool,
) -> Vec<Result<(), ApiError>> {
    let asked = || topics.iter().flat_map(|(name, moves)| moves.iter().map(move |one| (name, one)));
    let repeated = duplicates(asked().map(|(name, one)| (name, one.partition)));
    let alter_one = |(name, one): (&String, &Move)| {
        if repeated.contains(&(name, one.partition)) {
            let message = "the request names this partition more than once";
            return Err(ApiError::new(Code::InvalidRequest, message));
        }
        let image = draft.image();
        let topic = find_topic(image, &TopicRef::Name(name.clone()))?.id;
        let id = PartitionId { topic, index: one.partition };
        let (topic, old) = image.partition(id).ok_or_else(|| {
            ApiError::new(Code::UnknownTopicOrPartition, "there is no such partition")
        })?;
        let target = match (&one.replicas, &old.reassignment) {
            (Some(target), _) => check(image, old, target, allow_replication_factor_change)?,
            (None, Some(running)) => &running.original,
            (None, None) => {
                let message = "this partition is not being moved";
                return Err(ApiError::new(Code::NoReassignmentInProgress, message));
            }
        };
        if let Some(retargeted) = retarget(old, target) {
            // The reassignment may be complete already, or give an offline partition a candidate.
            let isr = &retargeted.state.isr;
            let next = election::next(id, &retargeted, isr, |_| false, draft.context(topic));
            draft.push_election(id, next.unwrap_or(Outcome::clean(retargeted)));
        }
        Ok(())
    };
    asked().map(alter_one).collect()
}

/// A fenced broker may be a target. The reassignment then waits for it.
fn check<'a>(
    image: &Image,
    old: &Partition,
    target: &'a [BrokerId],
    allow_replication_factor_change: bool,
) -> Result<&'a [BrokerId], ApiError> {
    let refuse = |message| Err(ApiError::new(Code::InvalidReplicaAssignment, message));
    if target.is_empty() {
        return refuse("a partition needs at least one replica".to_owned());
    }
    if let Some(id) = target.iter().find(|id| !image.brokers.contains_key(id)) {
        return refuse(format!("broker {id} is not registered"));
    }
    if let Some(id) = duplicates(target.iter()).first() {
        return refuse(format!("broker {id} is named twice"));
    }
    let (before, after) = (old.target().len(), target.len());
    if before != after && !allow_replication_factor_change {
        let message = format!("the replication factor would change from {before} to {after}");
        return Err(ApiError::new(Code::InvalidReplicationFactor, message));
    }
    Ok(target)
}

/// Starts a reassignment or changes its target. `None` if the target is already `target`.
fn retarget(old: &Partition, target: &[BrokerId]) -> Option<Partition> {
    if old.target() == target {
        return None;
    }
    let mut new = old.clone();
    let state = &mut new.state;
    state.partition_epoch.0 += 1;
    let fresh = target.iter().filter(|id| !old.state.replicas.contains(id));
    state.added.extend(fresh.map(|&id| (id, state.partition_epoch)));
    let leaving = old.state.replicas.iter().filter(|id| !target.contains(id));
    state.replicas = target.iter().chain(leaving).copied().collect();
    let (original, target) = (old.original().to_vec(), target.to_vec());
    new.reassignment = Some(Box::new(Reassignment { original, target }));
    new.planned.take_if(|plan| *plan != PlannedChange::LeaderShutdown);
    Some(new)
}

/// Recomputes the default `min.insync.replicas` of each topic whose replication factor changed. A
/// topic keeps its value for as long as its partitions would give different defaults.
pub(super) fn revise_minimums(draft: &mut Draft) {
    let mut revised_any = false;
    for id in draft.take_resized_topics() {
        let Some(topic) = draft.image().topics.get(&id) else { continue };
        let cluster = draft.image().broker_settings.get(&None);
        let minimum =
            |factor| configs::min_insync_replicas(draft, &topic.settings, cluster, factor);
        let factors = topic.partitions.iter().map(|partition| partition.original().len());
        let [least, most] = [factors.clone().min(), factors.max()].map(|one| one.map(minimum));
        if let Some(minimum) =
            least.filter(|&one| least == most && one != topic.min_insync_replicas)
        {
            draft.push(MetadataRecord::MinInsyncReplicas(id, minimum));
            revised_any = true;
        }
    }
    if revised_any {
        draft.settle_partitions(|_, _| false);
    }
}
