//! What a request's sender may do.
//!
//! Each API's row has a [`Rule`], and its module puts the names that a request gives to
//! [`Call::check`] before it looks any of them up. So a refusal changes nothing, and is the same
//! whether or not the resource exists. One request is judged by one version of the ACLs throughout.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use tokio::sync::watch;
use uuid::Uuid;

use super::call::Call;
use super::partitions;
use crate::control::{ApiError, View};
use crate::metadata::{Image, Topic};
use crate::security::acl::{Acls, CLUSTER, Operation, ResourceType, Subject};

/// Each core logs so many denials in a period, and counts the rest.
const LOGGED_DENIALS_MAX: u32 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);
const LOGGED_NAME_MAX_BYTES: usize = 256;

/// The operation that an API needs on each type of resource that its requests name.
pub(super) type Rule = &'static [(ResourceType, Operation)];

/// For an API that tells only what every client needs in order to log in and find its way.
pub(super) const ANYBODY: Rule = &[];

/// A sender that ACLs bind, and those ACLs.
pub(super) type Bound = (Subject, Snapshot);

/// Its uses are counted by one core alone, so that a write touches nothing that others change.
type Snapshot = Rc<Arc<Acls>>;

/// What one core keeps for its checks.
pub(crate) struct Warden {
    /// The control thread's views, so that a change holds here by the time that it is answered.
    views: RefCell<watch::Receiver<View>>,
    acls: RefCell<Snapshot>,
    denials: Cell<Denials>,
}

impl Warden {
    pub(crate) fn new(mut views: watch::Receiver<View>) -> Self {
        let acls = Rc::new(views.borrow_and_update().image.acls.clone());
        Self { views: views.into(), acls: acls.into(), denials: Cell::default() }
    }

    fn acls(&self) -> Snapshot {
        let mut views = self.views.borrow_mut();
        if views.has_changed().unwrap_or(true) {
            self.acls.replace(views.borrow_and_update().image.acls.clone().into());
        }
        self.acls.borrow().clone()
    }
}

#[derive(Clone, Copy, Default)]
struct Denials {
    period_ends_at: Option<Instant>,
    logged: u32,
    unlogged: u64,
}

impl Denials {
    /// If this one is to be logged, gives how many were not since the last that was.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.period_ends_at.is_none_or(|end| now >= end) {
            (self.period_ends_at, self.logged) = (Some(now + LOG_PERIOD), 0);
        }
        if self.logged == LOGGED_DENIALS_MAX {
            self.unlogged += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.unlogged))
    }
}

impl Call {
    /// `None` if the sender may do anything.
    pub(super) fn bound(&self) -> Option<&Bound> {
        let (session, shard) = (&self.session, &self.session.shard);
        let authorizer = shard.config.authorizer.as_ref()?;
        let bind =
            || Some((authorizer.subject(&session.principal(), session.peer)?, shard.warden.acls()));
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

    /// The topic that the sender named, if the API's rule lets it use that.
    pub(super) fn topic<'a>(&self, image: &'a Image, name: &str) -> Result<&'a Topic, Code> {
        self.check(ResourceType::Topic, name)?;
        partitions::topic_named(image, name)
    }

    /// An id is looked up first, since ACLs have only names. Nobody can guess one.
    pub(super) fn topic_with_id<'a>(&self, image: &'a Image, id: Uuid) -> Result<&'a Topic, Code> {
        let topic = partitions::topic_with_id(image, id)?;
        self.check(ResourceType::Topic, &topic.name).map(|()| topic)
    }

    /// [`Self::topic`], as a Produce or a Fetch names one.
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

    /// Logs nothing, as suits a listing, or a right that another can stand in for.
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
        let denials = &self.session.shard.warden.denials;
        let mut counts = denials.get();
        if let Some(unlogged) = counts.admit(Instant::now()) {
            let name = &name[..name.floor_char_boundary(LOGGED_NAME_MAX_BYTES)];
            tracing::info!(
                principal = %self.session.principal(),
                host = self.session.peer.map(|host| tracing::field::display(host.to_canonical())),
                api = ApiKey::try_from(self.api.key).ok().map(tracing::field::debug),
                unlogged = (unlogged > 0).then_some(unlogged),
                "denied {operation:?} on {resource:?} {name:?}"
            );
        }
        denials.set(counts);
    }
}

/// A refusal, for a response that has room for a message.
pub(super) fn denied(code: Code) -> ApiError {
    ApiError::new(code, "the ACLs do not allow this")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_denials_is_counted_and_not_logged() {
        let (mut denials, start) = (Denials::default(), Instant::now());
        let logged = Vec::from_iter((0..1000).filter_map(|_| denials.admit(start)));
        assert_eq!(logged, [0; LOGGED_DENIALS_MAX as usize]);
        assert_eq!(denials.admit(start + LOG_PERIOD), Some(990));
        assert_eq!(denials.admit(start + LOG_PERIOD), Some(0));
    }
}
