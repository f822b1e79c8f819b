//! Moves partitions between brokers.
//!
//! A move first adds its new replicas, which catch up as any follower does. The old ones go once
//! the new ones are in the ISR and that can do without them. To cancel is to move back, so not even
//! that gives up a copy which `min.insync.replicas` needs.
//!
//! When a replica goes, the leader epoch rises. So nothing that was said of its log can be taken
//! for the log that it starts if it is added again.

use kafka_protocol::ResponseError as Code;
use stave_protocol::{BrokerId, PartitionId};

use super::api::{find, repeats};
use super::draft::Draft;
use super::election::Outcome;
use super::{ApiError, Move, TopicRef, configs, election};
use crate::metadata::{Image, MetadataRecord, Partition, Reassignment};

pub(super) fn alter(
    draft: &mut Draft,
    topics: &[(String, Vec<Move>)],
    allow_replication_factor_change: bool,
) -> Vec<Result<(), ApiError>> {
    let asked = || topics.iter().flat_map(|(name, moves)| moves.iter().map(move |one| (name, one)));
    let repeated = repeats(asked().map(|(name, one)| (name, one.partition)));
    let alter_one = |(name, one): (&String, &Move)| {
        if repeated.contains(&(name, one.partition)) {
            let message = "the request names this partition more than once";
            return Err(ApiError::new(Code::InvalidRequest, message));
        }
        let image = draft.image();
        let topic = find(image, &TopicRef::Name(name.clone()))?.id;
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
        if let Some(aimed) = aim(old, target) {
            // Either the move is over already, or an offline partition has a new candidate.
            let isr = &aimed.state.isr;
            let next = election::next(id, &aimed, isr, |_| false, draft.context(topic));
            draft.push_election(id, next.unwrap_or(Outcome::clean(aimed)));
        }
        Ok(())
    };
    asked().map(alter_one).collect()
}

/// A fenced broker may be a target. The move then waits for it.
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
    if let Some(id) = repeats(target.iter()).first() {
        return refuse(format!("broker {id} is named twice"));
    }
    let (before, after) = (old.target().len(), target.len());
    if before != after && !allow_replication_factor_change {
        let message = format!("the replication factor would change from {before} to {after}");
        return Err(ApiError::new(Code::InvalidReplicationFactor, message));
    }
    Ok(target)
}

/// The state that starts a move or redirects the running one, unless it is going there already.
fn aim(old: &Partition, target: &[BrokerId]) -> Option<Partition> {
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
    Some(new)
}

/// Gives each topic whose replication factor has changed the default `min.insync.replicas` that
/// goes with that. While its partitions disagree on which that is, it keeps the one that it has.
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
