//! Access control lists, as Kafka's StandardAuthorizer has them. Nothing here does IO.
//!
//! The cluster's [`Acls`] are in the metadata. A broker's [`Authorizer`] makes a [`Subject`] of
//! each client that is not a super user, and the ACLs then decide what that subject may do.

mod filter;
mod index;
mod schema;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use filter::{Filter, Matching};
pub(crate) use index::Acls;
pub(crate) use stave_protocol::acl::{CLUSTER, Operation, PatternType, Permission, ResourceType};
use stave_protocol::acl::{TEXT_MAX_BYTES, WILDCARD};

use super::Principal;

/// The most ACLs that a cluster may have.
pub(crate) const ACLS_MAX: usize = 100_000;
const EVERY_USER: &str = "User:*";

/// One ACL. Its order is that of listings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub(crate) resource_type: ResourceType,
    pub(crate) pattern_type: PatternType,
    pub(crate) name: Arc<str>,
    pub(crate) principal: Arc<str>,
    /// As it was given, so that a tool that compares listings finds its own text.
    pub(crate) host: Arc<str>,
    pub(crate) operation: Operation,
    pub(crate) permission: Permission,
}

impl Acl {
    /// Validates the ACL. Unlike Kafka, this refuses a host name, since a Deny for one would match
    /// nobody.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_client = |address: IpAddr| !address.is_unspecified();
        Err(if self.name.is_empty() {
            "the resource's name is empty".into()
        } else if self.name.len().max(self.principal.len()) > TEXT_MAX_BYTES {
            format!("a resource's name or a principal has at most {TEXT_MAX_BYTES} bytes")
        } else if self.resource_type == ResourceType::Cluster && *self.name != *CLUSTER {
            format!("the cluster's name as a resource is {CLUSTER}")
        } else if !self.principal.contains(':') {
            "a principal has a type, as in User:alice".into()
        } else if *self.host != *WILDCARD && !address(&self.host).is_some_and(is_client) {
            "a host is a client's IP address, or * for every one".into()
        } else {
            return Ok(());
        })
    }
}

/// An IPv4 address is the same one when it is written as IPv6.
fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// A broker's settings for access control.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Authorizer {
    pub(crate) super_users: BTreeSet<String>,
    /// Whether everybody may use a resource that no ACL covers.
    pub(crate) is_open: bool,
}

impl Authorizer {
    /// `None` for a super user, to whom no ACL applies.
    pub(crate) fn subject(&self, principal: &Principal, host: Option<IpAddr>) -> Option<Subject> {
        (!self.super_users.contains(principal.as_str())).then(|| Subject {
            principal: principal.clone(),
            host: host.map(|address| address.to_canonical()),
            is_open: self.is_open,
        })
    }
}

/// A client that is subject to ACLs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    pub(crate) principal: Principal,
    /// A client whose socket no longer tells its address is held to the denials for every host.
    pub(crate) host: Option<IpAddr>,
    /// See [`Authorizer::is_open`].
    pub(crate) is_open: bool,
}
