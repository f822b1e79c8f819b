//! The elections that an operator asks for.

use kafka_protocol::ResponseError as Code;
use stave_engine::PartitionId;

use super::draft::Draft;
use super::election::{self, Circumstances};
use super::{ApiError, Election};
use crate::metadata::Partition;

pub(super) fn elect(
    draft: &mut Draft,
    election: Election,
    topics: &[(String, Vec<i32>)],
) -> Vec<Result<(), ApiError>> {
    let asked = topics.iter().flat_map(|(name, some)| some.iter().map(move |&index| (name, index)));
    let elect_one = |(name, index): (&String, i32)| {
        let topic = draft.image().topic_ids.get(name.as_str());
        let id = topic.map(|&topic| PartitionId { topic, index });
        let found = id.and_then(|id| Some((id, draft.image().partition(id)?)));
        let (id, (topic, old)) = found.ok_or_else(|| {
            ApiError::new(Code::UnknownTopicOrPartition, "there is no such partition")
        })?;
        let new = match election {
            Election::Preferred => preferred(old)?,
            Election::Unclean => unclean(id, old, draft.circumstances(topic))?,
        };
        draft.push_election(id, new);
        Ok(())
    };
    asked.map(elect_one).collect()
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
    circumstances: Circumstances<'_>,
) -> Result<Partition, ApiError> {
    if old.state.leader.is_some() {
        return Err(ApiError::new(Code::ElectionNotNeeded, "the partition has a leader"));
    }
    let is_any_active = old.state.replicas.iter().any(|&id| circumstances.image.is_active(id));
    let circumstances = Circumstances { unclean: true, ..circumstances };
    let new = election::next(id, old, &[], |_| false, circumstances);
    new.filter(|new| new.state.leader.is_some()).ok_or_else(|| {
        let message = if is_any_active {
            "an eligible replica has just returned, and a clean election is about to be held"
        } else {
            "no replica is on an active broker"
        };
        ApiError::new(Code::EligibleLeadersNotAvailable, message)
    })
}
