//! A cluster's ACLs: listing, adding and removing them.

mod choice;

use std::collections::BTreeSet;
use std::fmt::Debug;

pub use choice::{AclEntries, AclResources};
use choice::{Entry, Resource};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;
use stave_protocol::acl::{Operation, PatternFilter, Permission, ResourceType};

use super::{Admin, failed};
use crate::error::{ClientError, Error};

/// Matches every value, in any field of a filter.
const ANY: i8 = 1;

/// One ACL. A value that this release does not know is given as Kafka's number for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Acl {
    /// Such as `Topic`.
    pub resource_type: String,
    /// The resource's name, or the start of it. A literal `*` is every resource.
    pub name: String,
    /// `Literal` or `Prefixed`.
    pub pattern_type: String,
    /// Such as `User:alice`.
    pub principal: String,
    /// An IP address, or `*`.
    pub host: String,
    /// Such as `Read`.
    pub operation: String,
    /// `Allow` or `Deny`.
    pub permission: String,
}

impl Acl {
    fn new(
        (resource_type, name, pattern_type): (i8, &str, i8),
        (principal, host, operation, permission): (&str, &str, i8, i8),
    ) -> Self {
        Self {
            resource_type: name_of(resource_type, ResourceType::from_code),
            name: name.to_owned(),
            pattern_type: name_of(pattern_type, PatternFilter::from_code),
            principal: principal.to_owned(),
            host: host.to_owned(),
            operation: name_of(operation, Operation::from_code),
            permission: name_of(permission, Permission::from_code),
        }
    }
}

impl Admin {
    /// In order, the ACLs of these resources and principals. An empty list matches all.
    pub fn acls(
        &mut self,
        resources: &AclResources,
        principals: &[String],
    ) -> Result<Vec<Acl>, Error> {
        let every = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(resources.pattern_type.map_or(ANY, |it| it as i8))
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let mut requests = Vec::from_iter(resources.each().map(|resource| {
            (every.clone())
                .with_resource_type_filter(resource.kind as i8)
                .with_resource_name_filter(Some(text(resource.name)))
                .with_pattern_type_filter(resource.pattern_type as i8)
        }));
        requests.extend(requests.is_empty().then_some(every));
        principals.iter().try_for_each(|principal| choice::check_principal(principal))?;
        let mut acls = BTreeSet::new();
        for request in requests {
            let found = self.ask(&request, |response| {
                ClientError::check(response.error_code, response.error_message.as_deref())?;
                Ok(response.resources)
            });
            for of in found.map_err(|error| refused("cannot list the ACLs", &error))? {
                let pattern = (of.resource_type, &*of.resource_name, of.pattern_type);
                acls.extend(of.acls.iter().map(|one| {
                    Acl::new(
                        pattern,
                        (&one.principal, &one.host, one.operation, one.permission_type),
                    )
                }));
            }
        }
        acls.retain(|acl| principals.is_empty() || principals.contains(&acl.principal));
        Ok(Vec::from_iter(acls))
    }

    /// Gives each of the resources each of the entries, and returns those ACLs, new or not.
    pub fn add_acls(
        &mut self,
        resources: &AclResources,
        entries: &AclEntries,
    ) -> Result<Vec<Acl>, Error> {
        let creation = |(resource, entry): (Resource<'_>, Entry<'_>)| {
            let (permission, principal, host) = entry.whom.expect("additions have principals");
            AclCreation::default()
                .with_resource_type(resource.kind as i8)
                .with_resource_name(text(resource.name))
                .with_resource_pattern_type(resource.pattern_type as i8)
                .with_principal(text(principal))
                .with_host(text(host))
                .with_operation(entry.operation.unwrap_or(Operation::All) as i8)
                .with_permission_type(permission as i8)
        };
        let creations = choice::additions(resources, entries)?.into_iter().map(creation);
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        let added = self.ask(&request, |response| {
            let mut results = response.results.iter();
            results.try_for_each(|one| {
                ClientError::check(one.error_code, one.error_message.as_deref())
            })
        });
        added.map_err(|error| refused("cannot add the ACLs", &error))?;
        let acls = request.creations.iter().map(|one| {
            let pattern = (one.resource_type, &*one.resource_name, one.resource_pattern_type);
            Acl::new(pattern, (&one.principal, &one.host, one.operation, one.permission_type))
        });
        Ok(Vec::from_iter(BTreeSet::from_iter(acls)))
    }

    /// Takes the entries from the resources, and returns the ACLs that were removed. An entry with
    /// no principal matches every principal.
    pub fn remove_acls(
        &mut self,
        resources: &AclResources,
        entries: &AclEntries,
    ) -> Result<Vec<Acl>, Error> {
        let filter = |(resource, Entry { whom, operation }): (Resource<'_>, Entry<'_>)| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(resource.kind as i8)
                .with_resource_name_filter(Some(text(resource.name)))
                .with_pattern_type_filter(resource.pattern_type as i8)
                .with_principal_filter(whom.map(|(_, principal, _)| text(principal)))
                .with_host_filter(whom.map(|(.., host)| text(host)))
                .with_operation(operation.map_or(ANY, |operation| operation as i8))
                .with_permission_type(whom.map_or(ANY, |(permission, ..)| permission as i8))
        };
        let filters = choice::pairs(resources, entries)?.into_iter().map(filter);
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        let mut removed = BTreeSet::new();
        let outcome = self.ask(&request, |response| {
            for result in response.filter_results {
                ClientError::check(result.error_code, result.error_message.as_deref())?;
                for one in result.matching_acls {
                    ClientError::check(one.error_code, one.error_message.as_deref())?;
                    let pattern = (one.resource_type, &*one.resource_name, one.pattern_type);
                    let entry = (&*one.principal, &*one.host, one.operation, one.permission_type);
                    removed.insert(Acl::new(pattern, entry));
                }
            }
            Ok(())
        });
        outcome.map_err(|error| refused("cannot remove the ACLs", &error))?;
        Ok(Vec::from_iter(removed))
    }
}

fn name_of<T: Debug>(code: i8, from_code: fn(i8) -> Option<T>) -> String {
    from_code(code).map_or_else(|| code.to_string(), |value| format!("{value:?}"))
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

fn refused(attempt: &str, error: &ClientError) -> Error {
    if !error.is(Code::SecurityDisabled) {
        return failed(attempt, error);
    }
    Error::with_fix(
        format_args!("{attempt}: the broker has no access control"),
        "start every broker with authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer, and with yourself in super.users",
    )
}
