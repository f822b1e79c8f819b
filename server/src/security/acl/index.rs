//! The cluster's ACLs, by pattern and then by principal, and the decisions that follow from them.
//!
//! A decision looks only at the patterns that cover the resource, and in those only at the client's
//! own ACLs and everybody's. No map here has an empty value.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Bound;
use std::sync::Arc;

use super::PatternType::{Literal, Prefixed};
use super::{
    Acl, EVERY_USER, Filter, Operation, PatternType, Permission, ResourceType, Subject, WILDCARD,
    address,
};

/// Patterns by name. An unchanged pattern is shared with the previous metadata image.
type Patterns = BTreeMap<Arc<str>, Arc<Entries>>;
/// One pattern's ACLs by principal and in order, each with its host, or `None` for every host.
type Entries = BTreeMap<Arc<str>, Vec<(Acl, Option<IpAddr>)>>;

/// It is stored as a plain list, so the index may change without the format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Acls {
    patterns: BTreeMap<(ResourceType, PatternType), Patterns>,
    /// How many ACLs name each address.
    hosts: BTreeMap<IpAddr, usize>,
    len: usize,
    /// Rises with each change.
    version: u64,
}

impl Acls {
    /// The index of a stored list.
    pub(super) fn restore(version: u64, acls: &[Acl]) -> Self {
        let mut index = Self::default();
        acls.iter().for_each(|acl| index.insert(acl));
        Self { version, ..index }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let entries = self.pattern(acl.resource_type, acl.pattern_type, &acl.name);
        entries.and_then(|all| all.get(&acl.principal)).is_some_and(|own| place(own, acl).is_ok())
    }

    pub(crate) fn insert(&mut self, acl: &Acl) {
        let patterns = self.patterns.entry((acl.resource_type, acl.pattern_type)).or_default();
        let entries = Arc::make_mut(patterns.entry(acl.name.clone()).or_default());
        let (own, host) = (entries.entry(acl.principal.clone()).or_default(), address(&acl.host));
        if let Err(free) = place(own, acl) {
            own.insert(free, (acl.clone(), host));
            host.into_iter().for_each(|host| *self.hosts.entry(host).or_default() += 1);
            (self.len, self.version) = (self.len + 1, self.version + 1);
        }
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let kind = (acl.resource_type, acl.pattern_type);
        let Some(patterns) = self.patterns.get_mut(&kind) else { return };
        let Some(entries) = patterns.get_mut(&acl.name).map(Arc::make_mut) else { return };
        let Some(own) = entries.get_mut(&acl.principal) else { return };
        let Ok((_, host)) = place(own, acl).map(|found| own.remove(found)) else { return };
        if own.is_empty() {
            entries.remove(&acl.principal);
        }
        if entries.is_empty() {
            patterns.remove(&acl.name);
        }
        if patterns.is_empty() {
            self.patterns.remove(&kind);
        }
        if let Some(host) = host {
            let others = self.hosts.remove(&host).expect("it was counted") - 1;
            self.hosts.extend((others > 0).then_some((host, others)));
        }
        (self.len, self.version) = (self.len - 1, self.version + 1);
    }

    /// The ACLs that match `filter`, in order.
    pub(crate) fn find<'a>(&'a self, filter: &Filter<'_>) -> impl Iterator<Item = &'a Acl> {
        let kinds = self.patterns.iter().filter(|(kind, _)| filter.passes_kind(kind.0, kind.1));
        let patterns = kinds.flat_map(move |(&(_, pattern_type), patterns)| {
            patterns.iter().filter(move |(name, _)| filter.passes_name(pattern_type, name))
        });
        let acls = patterns.flat_map(|(_, entries)| entries.values().flatten());
        acls.map(|(acl, _)| acl).filter(|acl| filter.passes_entry(acl))
    }

    /// Whether `subject` may do `operation` to one resource.
    pub(crate) fn allow(
        &self,
        subject: &Subject,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> bool {
        let literal = self.pattern(resource, Literal, name);
        decide(subject, operation, literal.into_iter().chain(self.wider(resource, name)))
    }

    /// Whether there could be a resource of this type to which `subject` may do `operation`.
    pub(crate) fn allow_some(
        &self,
        subject: &Subject,
        operation: Operation,
        resource: ResourceType,
    ) -> bool {
        let granted = |pattern_type| {
            let patterns = self.patterns.get(&(resource, pattern_type)).into_iter().flatten();
            patterns.filter(|(_, entries)| decide(subject, operation, [&***entries].into_iter()))
        };
        decide(subject, operation, self.pattern(resource, Literal, WILDCARD).into_iter())
            || granted(Literal).any(|(name, _)| self.allow(subject, operation, resource, name))
            || granted(Prefixed)
                .any(|(name, _)| decide(subject, operation, self.wider(resource, name)))
    }

    /// Replaces a host that no ACL names with 0.0.0.0, so that subjects with equal rights compare
    /// equal.
    pub(crate) fn generalize(&self, subject: &Subject) -> Subject {
        let unnamed = IpAddr::from(Ipv4Addr::UNSPECIFIED);
        let host = subject.host.map(|it| if self.hosts.contains_key(&it) { it } else { unnamed });
        Subject { host, ..subject.clone() }
    }

    fn pattern(&self, resource: ResourceType, kind: PatternType, name: &str) -> Option<&Entries> {
        self.patterns.get(&(resource, kind))?.get(name).map(AsRef::as_ref)
    }

    /// The patterns that cover every name that starts with `name`.
    fn wider<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Entries> {
        let prefixed = self.patterns.get(&(resource, Prefixed)).into_iter();
        let wildcard = self.pattern(resource, Literal, WILDCARD);
        prefixed.flat_map(move |patterns| prefixes(patterns, name)).chain(wildcard)
    }
}

fn place(own: &[(Acl, Option<IpAddr>)], acl: &Acl) -> Result<usize, usize> {
    own.binary_search_by(|(other, _)| other.cmp(acl))
}

/// The patterns whose names `name` starts with. A search that lands on another name goes on from
/// what the two share, since no longer prefix sorts between them.
fn prefixes<'a>(patterns: &'a Patterns, name: &'a str) -> impl Iterator<Item = &'a Entries> {
    let mut end = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (found, entries) = patterns.range::<str, _>((Bound::Unbounded, end)).next_back()?;
            if name.starts_with(&**found) {
                end = Bound::Excluded(&**found);
                return Some(&**entries);
            }
            let shared = found.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            end = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}

/// Whether the operation is allowed on a resource that exactly these patterns cover. One Deny
/// outweighs every Allow.
fn decide<'a>(
    subject: &Subject,
    operation: Operation,
    covering: impl Iterator<Item = &'a Entries>,
) -> bool {
    let (mut is_covered, mut is_allowed) = (false, false);
    for entries in covering {
        is_covered = true;
        let own = [subject.principal.as_str(), EVERY_USER].map(|principal| entries.get(principal));
        for &(ref acl, host) in own.into_iter().flatten().flatten() {
            let is_denial = acl.permission == Permission::Deny;
            let is_here =
                host.is_none() || host == subject.host || (is_denial && subject.host.is_none());
            if is_here && covers(acl, operation) {
                if is_denial {
                    return false;
                }
                is_allowed = true;
            }
        }
    }
    is_allowed || (subject.is_open && !is_covered)
}

/// Whether `acl` applies to `asked`. An ACL that allows an operation may imply Describe or
/// DescribeConfigs too, and one that denies implies nothing.
fn covers(acl: &Acl, asked: Operation) -> bool {
    use Operation::*;
    let is_implied = matches!(
        (acl.operation, asked),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    [All, asked].contains(&acl.operation) || (is_implied && acl.permission == Permission::Allow)
}
