//! Who is in a group and what each reads, which the two protocols tell in different ways.

use std::collections::BTreeMap;

use bytes::Buf;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};
use serde::Serialize;

use super::group_id;
use crate::admin::{Admin, Group, GroupDetail, failed, only};
use crate::coordinator::first_error;
use crate::error::{ClientError, Error};

/// One member of a group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// Its member id.
    pub id: String,
    /// Its `group.instance.id`, if it is static.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// Its partitions, by topic.
    pub assignment: BTreeMap<String, Vec<i32>>,
}

impl Admin {
    /// The group without its partitions, if it exists.
    pub(super) fn membership(&self, name: &str) -> Result<Option<GroupDetail>, Error> {
        let is_not_kip_848 = |error: &ClientError| {
            let is_unsupported = matches!(error, ClientError::Protocol(_));
            is_unsupported || error.is(Code::GroupIdNotFound) || error.is(Code::UnsupportedVersion)
        };
        let described = match self.consumer_group(name) {
            Err(error) if is_not_kip_848(&error) => self.classic_group(name),
            outcome => outcome,
        };
        match described {
            // Older brokers give an unknown group the state `Dead`.
            Ok(detail) => Ok(Some(detail).filter(|detail| detail.group.state != "Dead")),
            Err(error) if error.is(Code::GroupIdNotFound) => Ok(None),
            Err(error) => Err(failed(format_args!("cannot describe the group {name:?}"), &error)),
        }
    }

    fn consumer_group(&self, name: &str) -> Result<GroupDetail, ClientError> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(name)]);
        let response = self.ask_coordinator(name, &request, |response| {
            first_error(response.groups.iter().map(|group| group.error_code))
        });
        let group = only(response?.groups)?;
        let members = group.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: (member.assignment.topic_partitions.iter())
                .map(|topic| (topic.topic_name.to_string(), topic.partitions.clone()))
                .collect(),
        });
        Ok(detail(name, "consumer", &group.group_state, &group.assignor_name, members.collect()))
    }

    fn classic_group(&self, name: &str) -> Result<GroupDetail, ClientError> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(name)]);
        let response = self.ask_coordinator(name, &request, |response| {
            first_error(response.groups.iter().map(|group| group.error_code))
        });
        let group = only(response?.groups)?;
        let members = group.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: assignment(&member.member_assignment)
                .filter(|_| group.protocol_type.as_str() == "consumer")
                .unwrap_or_default(),
        });
        Ok(detail(name, "classic", &group.group_state, &group.protocol_data, members.collect()))
    }
}

fn detail(
    name: &str,
    protocol: &str,
    state: &str,
    assignor: &str,
    mut members: Vec<GroupMember>,
) -> GroupDetail {
    members.sort_by(|a, b| a.id.cmp(&b.id));
    let shares = members.iter_mut().flat_map(|member| member.assignment.values_mut());
    shares.for_each(|partitions| partitions.sort_unstable());
    GroupDetail {
        group: Group { name: name.into(), protocol: protocol.into(), state: state.into() },
        assignor: (!assignor.is_empty()).then(|| assignor.into()),
        members,
        partitions: Vec::new(),
    }
}

/// Any client may have written these bytes, and the library's decoder allocates what a count claims.
fn assignment(mut bytes: &[u8]) -> Option<BTreeMap<String, Vec<i32>>> {
    let _version = bytes.try_get_i16().ok()?;
    let mut topics = BTreeMap::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = bytes.try_get_u16().ok()?;
        let name = String::from_utf8_lossy(bytes.split_off(..usize::from(length))?).into_owned();
        let partitions = (0..bytes.try_get_i32().ok()?).map(|_| bytes.try_get_i32().ok());
        topics.insert(name, partitions.collect::<Option<_>>()?);
    }
    Some(topics)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_read_only_if_its_counts_are_true() {
        let good = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x07\0\0\0\x09";
        assert_eq!(assignment(good), Some(BTreeMap::from([("t".into(), vec![7, 9])])));
        assert!((0..good.len()).all(|cut| assignment(&good[..cut]).is_none()));
        assert_eq!(assignment(b"\0\0\x7f\xff\xff\xff\0\x01t\x7f\xff\xff\xff"), None);
    }
}
