use fastrand::Rng;

use super::Operation::*;
use super::ResourceType::{Cluster, Group, Topic};
use super::*;

/// Allows everybody, from anywhere. A name such as `a*` stands for a prefix.
pub(crate) fn allow(operation: Operation, resource_type: ResourceType, name: &str) -> Acl {
    let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
    Acl {
        resource_type,
        pattern_type: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
        name: prefix.unwrap_or(name).into(),
        principal: EVERY_USER.into(),
        host: WILDCARD.into(),
        operation,
        permission: Permission::Allow,
    }
}

pub(crate) fn deny(operation: Operation, resource_type: ResourceType, name: &str) -> Acl {
    Acl { permission: Permission::Deny, ..allow(operation, resource_type, name) }
}

pub(crate) fn index(acls: &[Acl]) -> Acls {
    let mut index = Acls::default();
    acls.iter().for_each(|acl| index.insert(acl));
    index
}

pub(crate) fn subject(user: &str, host: &str) -> Subject {
    let authorizer = Authorizer { super_users: BTreeSet::new(), is_open: false };
    authorizer.subject(&Principal::user(user), host.parse().ok()).unwrap()
}

fn alice() -> Subject {
    subject("alice", "10.0.0.1")
}

#[test]
fn an_allowance_implies_describing_and_a_denial_implies_nothing() {
    let may = |acls: &[Acl], operation| index(acls).allow(&alice(), operation, Topic, "t");
    for &given in Topic.operations() {
        let implied = match given {
            Read | Write | Delete | Alter => Describe,
            AlterConfigs => DescribeConfigs,
            _ => given,
        };
        for &asked in Topic.operations() {
            assert_eq!(may(&[allow(given, Topic, "t")], asked), [given, implied].contains(&asked));
            let all_but = [allow(All, Topic, "t"), deny(given, Topic, "*")];
            assert_eq!(may(&all_but, asked), asked != given);
        }
        assert!(!may(&[allow(given, Topic, "t"), deny(All, Topic, "t*")], given));
        assert!(!may(&[allow(given, Group, "t"), allow(given, Topic, "tt*")], given));
    }
}

#[test]
fn a_resource_is_open_only_until_any_acl_covers_it_and_a_super_user_is_never_bound() {
    let authorizer = Authorizer { super_users: ["User:root".into()].into(), is_open: true };
    assert_eq!(authorizer.subject(&Principal::user("root"), None), None);
    let open = authorizer.subject(&Principal::user("Root"), None).unwrap();
    let acls = index(&[Acl { principal: "User:bob".into(), ..deny(Read, Topic, "a*") }]);
    assert!(acls.allow(&open, Write, Topic, "b") && acls.allow(&open, Read, Group, "ab"));
    assert!(!acls.allow(&open, Write, Topic, "ab") && !acls.allow(&alice(), Write, Topic, "b"));
}

#[test]
fn a_host_is_an_address_however_it_is_written() {
    for (host, client, is_same) in [
        ("10.0.0.1", "10.0.0.1", true),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("::ffff:a00:1", "10.0.0.1", true),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("10.0.0.1", "10.0.0.10", false),
        ("127.0.0.1", "::1", false),
    ] {
        let acl = Acl { host: host.into(), ..allow(Read, Topic, "t") };
        let acls = index(std::slice::from_ref(&acl));
        assert_eq!(acls.allow(&subject("a", client), Read, Topic, "t"), is_same, "{host}");
        let found = acls.find(&Filter { host: Some(client), ..Filter::default() }).count();
        assert_eq!(found, usize::from(is_same));

        let denial = Acl { permission: Permission::Deny, ..acl };
        for acls in [acls, index(&[denial, allow(Read, Topic, "t")])] {
            assert!(!acls.allow(&subject("a", "gone"), Read, Topic, "t"));
        }
    }
}

#[test]
fn some_topic_is_writable_unless_denials_cover_all_that_is_allowed() {
    for (allowed, denied, expected) in [
        ("a", "b", true),
        ("a", "a", false),
        ("ab", "a*", false),
        ("a*", "a", true),
        ("a*", "ab*", true),
        ("ab*", "a*", false),
        ("*", "a*", true),
        ("a*", "*", false),
    ] {
        let acls = index(&[allow(Write, Topic, allowed), deny(Write, Topic, denied)]);
        assert_eq!(acls.allow_some(&alice(), Write, Topic), expected, "{allowed} {denied}");
    }
    let (open, reads) = (Subject { is_open: true, ..alice() }, |name| [allow(Read, Topic, name)]);
    assert!(!index(&reads("a")).allow_some(&alice(), Write, Topic));
    assert!(index(&reads("a")).allow_some(&open, Write, Topic));
    assert!(!index(&reads("*")).allow_some(&open, Write, Topic));
}

#[test]
fn a_filter_finds_patterns_by_name_or_by_what_they_cover() {
    let names = ["*", "ab", "abc", "a*", "ab*", "abc*"];
    let all = names.map(|name| allow(Read, Topic, name));
    let acls = index(&[&all[..], &[deny(Write, Group, "ab")]].concat());
    let topics = Filter { resource_type: Some(Topic), ..Filter::default() };
    for (matching, name, expected) in [
        (Matching::Any, None, &names[..]),
        (Matching::Any, Some("ab"), &["ab", "ab*"]),
        (Matching::Only(PatternType::Literal), Some("*"), &["*"]),
        (Matching::Only(PatternType::Prefixed), None, &["a*", "ab*", "abc*"]),
        (Matching::Covering, Some("ab"), &["*", "ab", "a*", "ab*"]),
    ] {
        let found = Vec::from_iter(acls.find(&Filter { matching, name, ..topics }).cloned());
        assert_eq!(found, Vec::from_iter(expected.iter().map(|name| allow(Read, Topic, name))));
    }
    let count = |filter| acls.find(&filter).count();
    assert_eq!(count(Filter { permission: Some(Permission::Deny), ..Filter::default() }), 1);
    assert_eq!(count(Filter { operation: Some(Describe), ..topics }), 0);
    assert_eq!(count(Filter { principal: Some("User:alice"), ..topics }), 0);
    assert_eq!(count(Filter { host: Some("10.0.0.1"), ..topics }), 0);
}

#[test]
fn an_acl_that_could_not_mean_what_it_says_is_refused() {
    let good = || allow(Read, Topic, "t");
    assert_eq!((good().check(), allow(Alter, Cluster, CLUSTER).check()), (Ok(()), Ok(())));
    for (bad, why) in [
        (allow(Read, Topic, ""), "empty"),
        (allow(Read, Topic, &"t".repeat(1025)), "1024 bytes"),
        (allow(Alter, Cluster, "*"), CLUSTER),
        (Acl { principal: "alice".into(), ..good() }, "User:alice"),
        (Acl { host: "localhost".into(), ..good() }, "IP address"),
        (Acl { host: "10.0.0.0/8".into(), ..good() }, "IP address"),
        (Acl { host: "0.0.0.0".into(), ..good() }, "IP address"),
    ] {
        assert!(bad.check().unwrap_err().contains(why), "{bad:?}");
    }
}

#[test]
fn the_index_agrees_with_a_plain_list_through_changes_and_storage() {
    let mut rng = Rng::with_seed(8);
    let name = |rng: &mut Rng| {
        String::from_iter((0..rng.usize(1..5)).map(|_| rng.choice(['a', 'b', 'é', 'ê']).unwrap()))
    };
    let (mut list, mut acls, mut decisions) = (BTreeSet::new(), Acls::default(), [0, 0]);
    for _ in 0..3000 {
        let pattern = name(&mut rng) + rng.choice(["", "*"]).unwrap();
        let acl = Acl {
            principal: rng.choice(["User:alice", "User:bob", EVERY_USER]).unwrap().into(),
            host: rng.choice(["10.0.0.1", "10.0.0.2", WILDCARD]).unwrap().into(),
            ..rng.choice([allow, allow, deny]).unwrap()(Read, Topic, &pattern)
        };
        acls.insert(&acl);
        list.insert(acl);
        if list.len() > 60 {
            let gone = rng.choice(&list).unwrap().clone();
            list.remove(&gone);
            acls.remove(&gone);
        }
        let asked = name(&mut rng);
        let binding = list.iter().filter(|acl| {
            let is_prefix = acl.pattern_type == PatternType::Prefixed;
            (*acl.name == asked || (is_prefix && asked.starts_with(&*acl.name)))
                && *acl.principal != *"User:bob"
                && *acl.host != *"10.0.0.2"
        });
        let expected = binding.map(|acl| acl.permission).min() == Some(Permission::Allow);
        for subject in [alice(), acls.generalize(&alice())] {
            assert_eq!(acls.allow(&subject, Read, Topic, &asked), expected, "{asked}");
        }
        decisions[usize::from(expected)] += 1;
    }
    assert!(decisions.iter().all(|&count| count > 300), "{decisions:?}");
    assert!(acls.len() == list.len() && acls.find(&Filter::default()).eq(&list));
    assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&acls).unwrap()), Ok(acls));
}

#[test]
fn each_value_keeps_the_index_under_which_it_is_stored() {
    fn places<W: serde::Serialize>(from_code: fn(i8) -> Option<W>) -> Vec<u8> {
        let words = (0..=i8::MAX).filter_map(from_code);
        words.flat_map(|word| postcard::to_stdvec(&word).unwrap()).collect()
    }
    assert!(places(ResourceType::from_code).into_iter().eq(0..6));
    assert!(places(PatternType::from_code).into_iter().eq(0..2));
    assert!(places(Permission::from_code).into_iter().eq(0..2));
    assert!(places(Operation::from_code).into_iter().eq(0..14));
}
