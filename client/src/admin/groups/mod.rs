//! Consumer groups of either protocol: their members and their lag, and deleting one.

mod members;
mod reset;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    DeleteGroupsRequest, GroupId, ListGroupsRequest, OffsetFetchRequest,
};
pub use members::GroupMember;
pub use reset::{OffsetChange, Reset};
use serde::Serialize;
use stave_protocol::{BrokerId, Offset};

use super::offsets::leaders;
use super::{ADMIN_RETRY_TIMEOUT, Admin, OffsetSpec, PartitionName, failed};
use crate::connection::Api;
use crate::coordinator::{Coordinator, first_error};
use crate::error::{ClientError, Error};

/// The groups of a cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Groups {
    /// In order of name.
    pub groups: Vec<Group>,
    /// Brokers whose groups are missing, since they gave no full answer in time.
    pub silent_brokers: Vec<BrokerId>,
}

/// One group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Its `group.id`.
    pub name: String,
    /// `classic`, or `consumer` for KIP-848.
    pub protocol: String,
    /// In Kafka's words, such as `Stable` or `Empty`.
    pub state: String,
}

/// One group in detail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupDetail {
    /// Its name and state.
    #[serde(flatten)]
    pub group: Group,
    /// The assignor's name, once one is chosen.
    pub(crate) assignor: Option<String>,
    /// In order of id.
    pub members: Vec<GroupMember>,
    /// Each partition that has a commit or an owner, in order.
    pub partitions: Vec<Lag>,
}

/// How far a group is behind in one partition.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Lag {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// None if the group has committed nothing.
    pub committed_offset: Option<Offset>,
    /// None if the leader did not answer.
    pub high_watermark: Option<Offset>,
    /// The difference, if both are known.
    pub lag: Option<i64>,
    /// The member that reads it.
    pub member_id: Option<String>,
}

impl Admin {
    /// The groups that each broker coordinates.
    pub fn groups(&self) -> Groups {
        let (mut groups, mut silent_brokers) = (BTreeMap::new(), Vec::new());
        for (broker, answer) in self.ask_all(&ListGroupsRequest::default()) {
            if !answer.as_ref().is_ok_and(|response| response.error_code == 0) {
                silent_brokers.push(broker);
            }
            for listed in answer.into_iter().flat_map(|response| response.groups) {
                let protocol = match listed.group_type.as_str() {
                    "" => "classic".into(),
                    named => named.to_lowercase(),
                };
                let (name, state) = (listed.group_id.to_string(), listed.group_state.to_string());
                groups.insert(name.clone(), Group { name, protocol, state });
            }
        }
        Groups { groups: groups.into_values().collect(), silent_brokers }
    }

    /// Each of the named groups, or None for one that does not exist.
    pub fn describe_groups(&mut self, names: &[String]) -> Result<Vec<Option<GroupDetail>>, Error> {
        let details = names.iter().map(|name| self.group_with_commits(name));
        let mut details = details.collect::<Result<Vec<_>, _>>()?;
        // After the commits, so that a lag is never negative for having been measured late.
        let lags = details.iter().flatten().flat_map(|detail| &detail.partitions);
        let read = BTreeSet::from_iter(lags.map(|lag| &lag.topic));
        let topics = self.topics()?;
        let leaders = leaders(topics.iter().filter(|topic| read.contains(&topic.name)));
        let ends = self.survey_offsets(&leaders, OffsetSpec::End);
        for lag in details.iter_mut().flatten().flat_map(|detail| &mut detail.partitions) {
            lag.high_watermark = ends.get(&(lag.topic.clone(), lag.partition)).copied();
            let both = lag.high_watermark.zip(lag.committed_offset);
            lag.lag = both.map(|(end, committed)| end.0.saturating_sub(committed.0));
        }
        Ok(details)
    }

    /// Deletes a group that has no members, with its offsets.
    pub fn delete_group(&self, name: &str) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(name)]);
        let deleted = self.ask_coordinator(name, &request, |response| {
            first_error(response.results.iter().map(|result| result.error_code))
        });
        match deleted {
            Ok(_) => Ok(()),
            Err(error) if error.is(Code::NonEmptyGroup) => Err(active(name)),
            Err(error) => Err(failed(format_args!("cannot delete the group {name:?}"), &error)),
        }
    }

    /// A group's committed offsets.
    pub fn committed(&self, name: &str) -> Result<BTreeMap<PartitionName, Offset>, Error> {
        let request = OffsetFetchRequest::default().with_group_id(group_id(name)).with_topics(None);
        let response = self.ask_coordinator(name, &request, |response| response.error_code);
        let topics = match response {
            Ok(response) => response.topics,
            Err(error) if error.is(Code::GroupIdNotFound) => Vec::new(),
            Err(error) => {
                return Err(failed(format_args!("cannot get the offsets of {name:?}"), &error));
            }
        };
        let commits = topics.iter().flat_map(|topic| {
            let made = topic.partitions.iter().filter(|one| one.committed_offset >= 0);
            made.map(|one| {
                ((topic.name.to_string(), one.partition_index), Offset(one.committed_offset))
            })
        });
        Ok(commits.collect())
    }

    /// `code` finds the error code in a response.
    fn ask_coordinator<R: Api>(
        &self,
        group: &str,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ClientError> {
        let mut coordinator = Coordinator::of_group(group_id(group).0, self.bootstrap());
        coordinator.retry_timeout = ADMIN_RETRY_TIMEOUT;
        self.event_loop.run(coordinator.call(request, code))
    }

    fn group_with_commits(&self, name: &str) -> Result<Option<GroupDetail>, Error> {
        let Some(mut detail) = self.membership(name)? else { return Ok(None) };
        let (commits, mut owners) = (self.committed(name)?, BTreeMap::new());
        for member in &detail.members {
            for (topic, partitions) in &member.assignment {
                owners.extend(partitions.iter().map(|&index| ((topic.clone(), index), &member.id)));
            }
        }
        let lags =
            BTreeSet::from_iter(commits.keys().chain(owners.keys())).into_iter().map(|key| Lag {
                topic: key.0.clone(),
                partition: key.1,
                committed_offset: commits.get(key).copied(),
                high_watermark: None,
                lag: None,
                member_id: owners.get(key).map(|&id| id.clone()),
            });
        detail.partitions = lags.collect();
        Ok(Some(detail))
    }
}

fn group_id(name: &str) -> GroupId {
    GroupId(name.to_owned().into())
}

fn active(name: &str) -> Error {
    Error::with_fix(
        format_args!("the group {name:?} is active"),
        "stop its consumers, which `stave group describe` lists; one that crashed counts until its session times out",
    )
}
