//! From the resources and entries that an operator names, as in `kafka-acls.sh`, to single ACLs.
//!
//! Every ACL is validated here first, so that a broker does not add some and refuse others.

use std::net::IpAddr;

use stave_protocol::acl::Operation::{self, All, Create, Describe, Read, Write};
use stave_protocol::acl::{
    CLUSTER, PatternFilter, Permission, ResourceType, TEXT_MAX_BYTES, WILDCARD,
};

use crate::error::Error;

/// The resources that some ACLs are for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AclResources {
    /// Topics' names.
    pub topics: Vec<String>,
    /// Groups' names.
    pub groups: Vec<String>,
    /// Transactional ids.
    pub transactional_ids: Vec<String>,
    /// The cluster, which is always literal.
    pub cluster: bool,
    /// How the names are taken. By default they are literal.
    pub pattern_type: Option<PatternFilter>,
}

/// Who may or may not do what. A principal with no host has every host.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AclEntries {
    /// Such as `User:alice`, or `User:*` for everybody.
    pub allow_principals: Vec<String>,
    /// The IP addresses from which they are allowed.
    pub allow_hosts: Vec<String>,
    /// The principals that are denied.
    pub deny_principals: Vec<String>,
    /// The IP addresses from which they are denied.
    pub deny_hosts: Vec<String>,
    /// With none of these and neither role, the operation is `All`.
    pub operations: Vec<Operation>,
    /// What a producer does to topics and transactional ids.
    pub producer: bool,
    /// What a consumer does to topics and groups.
    pub consumer: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Resource<'a> {
    pub(super) kind: ResourceType,
    pub(super) name: &'a str,
    pub(super) pattern_type: PatternFilter,
}

/// In a removal, a field that is `None` matches anything.
pub(super) struct Entry<'a> {
    /// With a principal and a host.
    pub(super) whom: Option<(Permission, &'a str, &'a str)>,
    pub(super) operation: Option<Operation>,
}

impl AclResources {
    pub(super) fn each(&self) -> impl Iterator<Item = Resource<'_>> {
        let pattern_type = self.pattern_type.unwrap_or(PatternFilter::Literal);
        let lists = [
            (ResourceType::Topic, &self.topics),
            (ResourceType::Group, &self.groups),
            (ResourceType::TransactionalId, &self.transactional_ids),
        ];
        let named = lists.into_iter().flat_map(move |(kind, names)| {
            names.iter().map(move |name| Resource { kind, name, pattern_type })
        });
        let (kind, pattern_type) = (ResourceType::Cluster, PatternFilter::Literal);
        named.chain(self.cluster.then_some(Resource { kind, name: CLUSTER, pattern_type }))
    }
}

impl AclEntries {
    fn whom(&self) -> Vec<(Permission, &str, &str)> {
        let sides = [
            (Permission::Allow, &self.allow_principals, &self.allow_hosts),
            (Permission::Deny, &self.deny_principals, &self.deny_hosts),
        ];
        let mut whom = Vec::new();
        for (permission, principals, hosts) in sides {
            for host in hosts.iter().map(String::as_str).chain(hosts.is_empty().then_some(WILDCARD))
            {
                whom.extend(principals.iter().map(|principal| (permission, &**principal, host)));
            }
        }
        whom
    }

    fn operations_on(&self, kind: ResourceType) -> Result<Vec<Operation>, Error> {
        let (to_produce, to_consume): (&[_], &[_]) = match kind {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let mut operations = self.operations.clone();
        operations.extend(to_produce.iter().filter(|_| self.producer));
        operations.extend(to_consume.iter().filter(|_| self.consumer));
        if operations.is_empty() && (self.producer || self.consumer) {
            let fix = "leave it out: --producer is for topics and transactional ids, and --consumer for topics and groups";
            return Err(Error::with_fix(format_args!("that role does nothing to a {kind:?}"), fix));
        }
        Ok(operations)
    }
}

/// Each resource with each entry.
pub(super) fn pairs<'a>(
    resources: &'a AclResources,
    entries: &'a AclEntries,
) -> Result<Vec<(Resource<'a>, Entry<'a>)>, Error> {
    let (whom, mut pairs) = (entries.whom(), Vec::new());
    whom.iter().try_for_each(|(_, principal, _)| check_principal(principal))?;
    for resource in resources.each() {
        let operations = entries.operations_on(resource.kind)?;
        for whom in or_none(&whom) {
            let operations = or_none(&operations).map(|it| it.or(whom.and(Some(All))));
            pairs.extend(operations.map(|operation| (resource, Entry { whom, operation })));
        }
    }
    Ok(pairs)
}

fn or_none<T: Copy>(items: &[T]) -> impl Iterator<Item = Option<T>> {
    items.iter().copied().map(Some).chain(items.is_empty().then_some(None))
}

/// [`pairs`], each of which makes a valid ACL.
pub(super) fn additions<'a>(
    resources: &'a AclResources,
    entries: &'a AclEntries,
) -> Result<Vec<(Resource<'a>, Entry<'a>)>, Error> {
    let pairs = pairs(resources, entries)?;
    for (Resource { kind, name, pattern_type }, Entry { whom, operation }) in &pairs {
        let (Some((_, principal, host)), Some(operation)) = (whom, operation) else {
            let fix = "give --allow-principal or --deny-principal";
            return Err(Error::with_fix("an ACL needs a principal", fix));
        };
        let is_address = host.parse().is_ok_and(|address: IpAddr| !address.is_unspecified());
        let (cause, fix) = if matches!(pattern_type, PatternFilter::Any | PatternFilter::Match) {
            let fix = "give --resource-pattern-type literal or prefixed";
            (format!("{pattern_type:?} only finds ACLs"), fix.into())
        } else if name.is_empty() || name.len().max(principal.len()) > TEXT_MAX_BYTES {
            ("a name is empty or too long".into(), format!("give it 1 to {TEXT_MAX_BYTES} bytes"))
        } else if *host != WILDCARD && !is_address {
            (
                format!("{host:?} is not a client's IP address"),
                "give one, or no host for all".into(),
            )
        } else if *operation != All && !kind.valid_operations().contains(operation) {
            let fix = format!("give All, or some of {:?}", kind.valid_operations());
            (format!("{operation:?} means nothing for a {kind:?}"), fix)
        } else {
            continue;
        };
        return Err(Error::with_fix(cause, fix));
    }
    Ok(pairs)
}

pub(super) fn check_principal(principal: &str) -> Result<(), Error> {
    // An ACL for `user:alice` would be stored, and would bind nobody.
    let is_typo = |kind: &str| kind != "User" && kind.eq_ignore_ascii_case("User");
    match principal.split_once(':') {
        Some((kind, _)) if !is_typo(kind) => Ok(()),
        _ => Err(Error::with_fix(
            format_args!("{principal:?} is not a principal"),
            "write it as User:alice, or as 'User:*' for everybody",
        )),
    }
}
