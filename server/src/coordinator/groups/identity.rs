//! How a request identifies a member, in either protocol.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use uuid::Uuid;

use crate::security::acl::Subject;

/// A longer client id is truncated. It is only displayed, and used as a member id's prefix.
const CLIENT_ID_MAX_BYTES: usize = 255;

/// Who sent a request that may add a member.
pub(crate) struct Caller {
    pub(super) client: Client,
    pub(super) version: i16,
    /// A random suffix for the member id, if the request needs a new one.
    pub(super) token: Uuid,
    /// `None` if the sender may describe every topic.
    pub(super) subject: Option<Subject>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Client {
    pub(super) id: String,
    pub(super) host: String,
}

impl Caller {
    pub(crate) fn new(client_id: &str, host: String, version: i16, token: Uuid) -> Self {
        let id = client_id[..client_id.floor_char_boundary(CLIENT_ID_MAX_BYTES)].to_owned();
        Self { client: Client { id, host }, version, token, subject: None }
    }

    pub(crate) fn with_subject(self, subject: Option<Subject>) -> Self {
        Self { subject, ..self }
    }
}

/// A member id and an instance id. A LeaveGroup gives either, or both.
pub(crate) type Leaver<'a> = (&'a str, Option<&'a str>);

/// Maps a group's instance ids to member ids.
pub(super) struct Instances(BTreeMap<String, String>);

impl Instances {
    pub(super) fn of<'a>(members: impl Iterator<Item = (&'a String, &'a Option<String>)>) -> Self {
        Self(members.filter_map(|(id, instance)| Some((instance.clone()?, id.clone()))).collect())
    }

    /// An operator removes a static member by its instance id alone.
    pub(super) fn member_id<'a>(&'a self, (id, instance): Leaver<'a>) -> Result<&'a str, Code> {
        match instance.map(|instance| self.0.get(instance)) {
            None => Ok(id),
            Some(Some(holder)) if id.is_empty() || id == holder => Ok(holder),
            Some(Some(_)) => Err(Code::FencedInstanceId),
            Some(None) => Err(Code::UnknownMemberId),
        }
    }
}
