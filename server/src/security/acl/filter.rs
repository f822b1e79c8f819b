//! The filters of DescribeAcls and DeleteAcls.

use super::{Acl, Operation, PatternType, Permission, ResourceType, WILDCARD, address};

/// A field that is `None` lets every ACL pass.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Filter<'a> {
    pub(crate) resource_type: Option<ResourceType>,
    pub(crate) matching: Matching,
    pub(crate) name: Option<&'a str>,
    pub(crate) principal: Option<&'a str>,
    pub(crate) host: Option<&'a str>,
    pub(crate) operation: Option<Operation>,
    pub(crate) permission: Option<Permission>,
}

/// How a filter's name is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Matching {
    /// As the name of a pattern of either type.
    #[default]
    Any,
    /// As the name of a pattern of this type.
    Only(PatternType),
    /// As a resource's name, to find every pattern that covers it.
    Covering,
}

impl Filter<'_> {
    pub(super) fn passes_kind(&self, resource: ResourceType, pattern: PatternType) -> bool {
        self.resource_type.is_none_or(|wanted| wanted == resource)
            && !matches!(self.matching, Matching::Only(wanted) if wanted != pattern)
    }

    pub(super) fn passes_name(&self, pattern: PatternType, name: &str) -> bool {
        self.name.is_none_or(|wanted| match (self.matching, pattern) {
            (Matching::Covering, PatternType::Literal) => name == wanted || name == WILDCARD,
            (Matching::Covering, PatternType::Prefixed) => wanted.starts_with(name),
            _ => name == wanted,
        })
    }

    /// In a filter, `User:*` and the host `*` are not wildcards, and no operation implies another.
    pub(super) fn passes_entry(&self, acl: &Acl) -> bool {
        let is_host = |wanted: &str| {
            *wanted == *acl.host || address(wanted).is_some_and(|it| Some(it) == address(&acl.host))
        };
        self.principal.is_none_or(|wanted| *wanted == *acl.principal)
            && self.operation.is_none_or(|wanted| wanted == acl.operation)
            && self.permission.is_none_or(|wanted| wanted == acl.permission)
            && self.host.is_none_or(is_host)
    }
}
