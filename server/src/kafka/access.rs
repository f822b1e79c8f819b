//! Authorization of requests.
//!
//! Each API's row has a [`Rule`], and its module passes the names in a request to [`Call::check`]
//! before it looks any of them up. So a denied request changes nothing, and gets the same response
//! whether or not the resource exists. One request sees one version of the ACLs throughout.

use std::time::Instant;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::call::{Bound, Call, Rule};
use super::partitions;
use crate::cluster::control::ApiError;
use crate::metadata::{Image, Topic, check_topic_name};
use crate::security::acl::{CLUSTER, Operation, ResourceType};

const LOGGED_NAME_MAX_BYTES: usize = 256;

/// The rule of an API that needs no authorization.
pub(super) const ANYBODY: Rule = &[];

impl Call {
    /// `None` if the sender may do anything.
    pub(super) fn bound(&self) -> Option<&Bound> {
        let (session, shard) = (&self.session, &self.session.shard);
        let authorizer = shard.config.authorizer.as_ref()?;
        let bind = || {
            Some((authorizer.subject(&session.principal(), session.peer)?, shard.acl_cache.acls()))
        };
        self.bound.get_or_init(bind).as_ref()
    }

    /// Whether the API's rule lets the sender use a resource that it named. A refusal is logged.
    pub(super) fn check(&self, resource: ResourceType, name: &str) -> Result<(), Code> {
        let need = self.api.rule.iter().find(|need| need.0 == resource);
        let &(_, operation) = need.expect("an API checks only what its rule has");
        self.demand(operation, resource, name)
    }

    pub(super) fn check_cluster(&self) -> Result<(), Code> {
        self.check(ResourceType::Cluster, CLUSTER)
    }

    /// The topic that the sender named, if the API's rule authorizes it.
    pub(super) fn topic<'a>(&self, image: &'a Image, name: &str) -> Result<&'a Topic, Code> {
        self.check(ResourceType::Topic, name)?;
        partitions::topic_named(image, name)
    }

    /// [`Self::topic`], for the APIs in which Kafka tells an illegal name from an unknown one.
    pub(super) fn legal_topic<'a>(&self, image: &'a Image, name: &str) -> Result<&'a Topic, Code> {
        self.topic(image, name).map_err(|code| match code {
            Code::UnknownTopicOrPartition if check_topic_name(name).is_err() => {
                Code::InvalidTopicException
            }
            code => code,
        })
    }

    /// ACLs have only names, so the id is looked up first. That leaks nothing: ids are random.
    pub(super) fn topic_with_id<'a>(&self, image: &'a Image, id: Uuid) -> Result<&'a Topic, Code> {
        let topic = partitions::topic_with_id(image, id)?;
        self.check(ResourceType::Topic, &topic.name).map(|()| topic)
    }

    /// Looks a topic up by name or by id, as this version of Produce or Fetch requires.
    pub(super) fn data_topic<'a>(
        &self,
        image: &'a Image,
        name: &str,
        id: Uuid,
    ) -> Result<&'a Topic, Code> {
        let is_by_id = self.version >= partitions::TOPIC_IDS_SINCE;
        if is_by_id { self.topic_with_id(image, id) } else { self.topic(image, name) }
    }

    /// [`Self::check`], for a right that only some of the API's requests need.
    pub(super) fn demand(
        &self,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> Result<(), Code> {
        if self.may(operation, resource, name) {
            if self.bound().is_some() {
                tracing::debug!(
                    principal = %self.session.principal(),
                    "allowed {operation:?} on {resource:?} {:?}",
                    &name[..name.floor_char_boundary(LOGGED_NAME_MAX_BYTES)]
                );
            }
            return Ok(());
        }
        self.log_denial(operation, resource, name);
        Err(match resource {
            ResourceType::Topic => Code::TopicAuthorizationFailed,
            ResourceType::Group => Code::GroupAuthorizationFailed,
            ResourceType::TransactionalId => Code::TransactionalIdAuthorizationFailed,
            _ => Code::ClusterAuthorizationFailed,
        })
    }

    /// Checks a right without logging a denial: for listings, and for rights with an alternative.
    pub(super) fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        self.bound().is_none_or(|(subject, acls)| acls.allow(subject, operation, resource, name))
    }

    pub(super) fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER)
    }

    /// Whether the sender may learn of a resource that it did not name.
    pub(super) fn sees(&self, resource: ResourceType, name: &str) -> bool {
        self.may(Operation::Describe, resource, name)
    }

    /// A response's field of authorized operations, which has a bit for each.
    pub(super) fn operations(&self, resource: ResourceType, name: &str) -> i32 {
        let allowed = resource.operations().iter().filter(|&&one| self.may(one, resource, name));
        allowed.map(|&operation| 1 << operation as i32).sum()
    }

    pub(super) fn cluster_operations(&self) -> i32 {
        let is_told = self.may_on_cluster(Operation::Describe);
        if is_told { self.operations(ResourceType::Cluster, CLUSTER) } else { 0 }
    }

    #[cold]
    fn log_denial(&self, operation: Operation, resource: ResourceType, name: &str) {
        if let Some(unlogged) = self.session.shard.acl_cache.count_denial(Instant::now()) {
            let name = &name[..name.floor_char_boundary(LOGGED_NAME_MAX_BYTES)];
            tracing::info!(
                principal = %self.session.principal(),
                host = self.session.peer.map(|host| tracing::field::display(host.to_canonical())),
                api = ApiKey::try_from(self.api.key).ok().map(tracing::field::debug),
                unlogged = (unlogged > 0).then_some(unlogged),
                "denied {operation:?} on {resource:?} {name:?}"
            );
        }
    }
}

/// An authorization error, for a response that has a message field.
pub(super) fn denied(code: Code) -> ApiError {
    ApiError::new(code, "the ACLs do not allow this")
}
