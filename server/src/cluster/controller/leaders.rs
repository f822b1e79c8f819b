//! Elections that an operator asks for: Kafka's ElectLeaders (KIP-460).

use kafka_protocol::ResponseError as Code;
use stave_protocol::PartitionId;

use super::candidates::{self, Choice, ElectionContext, Unclean};
use super::draft::Draft;
use super::election::Outcome;
use super::{ApiError, Election, OfflinePartition, election};
use crate::metadata::{Image, Partition, Topic};

type TopicPartitions = [(String, Vec<i32>)];

pub(super) fn elect(
    draft: &mut Draft,
    election: Election,
    topics: &TopicPartitions,
) -> Vec<Result<(), ApiError>> {
    let elect_one = |(name, index)| {
        let (id, topic, old) = find(draft.image(), name, index).ok_or_else(|| {
            ApiError::new(Code::UnknownTopicOrPartition, "there is no such partition")
        })?;
        let outcome = match election {
            Election::Preferred => Outcome::clean(preferred(old)?),
            Election::Unclean => unclean(id, old, forced_context(draft, topic))?,
        };
        draft.push_election(id, outcome);
        Ok(())
    };
    partitions(topics).map(elect_one).collect()
}

/// Whether an unclean election in one of these partitions has yet to hear from an active replica.
pub(super) fn awaits_reports(draft: &Draft, topics: &TopicPartitions) -> bool {
    let found = partitions(topics).filter_map(|(name, index)| find(draft.image(), name, index));
    found.filter(|(_, _, old)| old.state.leader.is_none()).any(|(id, topic, old)| {
        candidates::choose(id, old, &old.state.eligible, forced_context(draft, topic))
            == Choice::Deferred
    })
}

/// For each offline partition, the brokers it waits for and who would win an unclean election.
pub(super) fn describe_offline(draft: &Draft) -> Vec<OfflinePartition> {
    let image = draft.image();
    let describe = |id| {
        let (topic, old) = image.partition(id).expect("it is offline");
        let winner =
            match candidates::choose(id, old, &old.state.eligible, forced_context(draft, topic)) {
                Choice::Clean(winner) | Choice::Unclean(winner) => Some(winner),
                Choice::Deferred | Choice::Nobody => None,
            };
        let absent = old.state.eligible.iter().filter(|&&broker| !image.is_active(broker));
        OfflinePartition { partition: id, waits_for: absent.copied().collect(), winner }
    };
    draft.reports().offline_partitions().map(describe).collect()
}

fn partitions(topics: &TopicPartitions) -> impl Iterator<Item = (&str, i32)> {
    topics.iter().flat_map(|(name, some)| some.iter().map(move |&index| (name.as_str(), index)))
}

fn find<'a>(
    image: &'a Image,
    name: &str,
    index: i32,
) -> Option<(PartitionId, &'a Topic, &'a Partition)> {
    let id = PartitionId { topic: *image.topic_ids.get(name)?, index };
    image.partition(id).map(|(topic, partition)| (id, topic, partition))
}

fn forced_context<'a>(draft: &'a Draft, topic: &'a Topic) -> ElectionContext<'a> {
    ElectionContext { unclean: Unclean::Forced, ..draft.context(topic) }
}

fn preferred(old: &Partition) -> Result<Partition, ApiError> {
    let first = old.state.replicas[0];
    if old.state.leader == Some(first) {
        return Err(ApiError::new(Code::ElectionNotNeeded, "the preferred replica leads already"));
    }
    if !old.state.isr.contains(&first) {
        let message = format!("the preferred replica, on broker {first}, is not in sync");
        return Err(ApiError::new(Code::PreferredLeaderNotAvailable, message));
    }
    Ok(election::preferred(old))
}

fn unclean(
    id: PartitionId,
    old: &Partition,
    context: ElectionContext<'_>,
) -> Result<Outcome, ApiError> {
    if old.state.leader.is_some() {
        return Err(ApiError::new(Code::ElectionNotNeeded, "the partition has a leader"));
    }
    let outcome = election::next(id, old, &[], |_| false, context);
    outcome.filter(|outcome| outcome.partition.state.leader.is_some()).ok_or_else(|| {
        ApiError::new(Code::EligibleLeadersNotAvailable, "no replica is on an active broker")
    })
}
