//! Every API at every version, with no rights, with each right missing, and with just enough.
//!
//! The child modules have the cases. No case names or allows a resource called `hidden`.

mod cluster;
mod coordinators;
pub(super) mod scene;
mod subtleties;
mod topics;

use std::fmt::Debug;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::Request;
use scene::Scene;

use super::broker::topic_id;
use super::client::{Client, versions};
use super::transactions::retry;
use crate::kafka::apis::APIS;
use crate::security::acl::tests::{allow, deny};
use crate::security::acl::{CLUSTER, Operation, ResourceType};

type Need = (Operation, ResourceType, &'static str);
/// A response's error codes at the level where Kafka puts a refusal, and all of it as text.
type Reply = (Vec<i16>, String);
type Ask = Box<dyn Fn(&mut Client, i16) -> Reply>;

struct Case {
    key: i16,
    versions: RangeInclusive<i16>,
    /// The least rights, in the order in which they are checked.
    needs: Vec<Need>,
    ask: Ask,
    /// The error codes that show that the request was authorized.
    passes: Vec<i16>,
    /// The API omits unauthorized resources from its response, and returns no error.
    is_listing: bool,
    /// From this version the request has a topic id, which is looked up before it is authorized.
    by_id_since: i16,
}

fn case<R: Request<Response: Debug>>(
    needs: &[Need],
    request: impl Fn(i16) -> R + 'static,
    codes: impl Fn(&R::Response) -> Vec<i16> + 'static,
) -> Case {
    Case {
        key: R::KEY,
        versions: versions::<R>(),
        needs: needs.into(),
        ask: Box::new(move |client, version| {
            let response = client.call(version, &request(version));
            (codes(&response), format!("{response:?}"))
        }),
        passes: vec![0],
        is_listing: false,
        by_id_since: i16::MAX,
    }
}

impl Case {
    fn since(self, first: i16) -> Self {
        Self { versions: first..=*self.versions.end(), ..self }
    }

    fn or(mut self, code: Code) -> Self {
        self.passes.push(code.code());
        self
    }

    fn listing(self) -> Self {
        Self { is_listing: true, ..self }
    }

    fn by_id_since(self, by_id_since: i16) -> Self {
        Self { by_id_since, ..self }
    }

    #[track_caller]
    fn assert_refused(&self, version: i16, (codes, text): &Reply, missing: &Need) {
        let code = match missing.1 {
            ResourceType::Topic => Code::TopicAuthorizationFailed,
            ResourceType::Group => Code::GroupAuthorizationFailed,
            ResourceType::TransactionalId => Code::TransactionalIdAuthorizationFailed,
            _ => Code::ClusterAuthorizationFailed,
        };
        let secret = match version >= self.by_id_since {
            true => "\"own\"".into(),
            false => topic_id("own").0.to_string(),
        };
        let is_refused =
            codes.is_empty() == self.is_listing && codes.iter().all(|&one| one == code.code());
        let has_leaked = text.contains("hidden") || text.contains(&secret);
        assert!(is_refused && !has_leaked, "v{version} without {missing:?}: {text}");
    }
}

/// The order matters: each case leaves the state that the later ones need.
fn cases(scene: &Scene) -> Vec<Case> {
    [topics::cases(), coordinators::cases(scene), cluster::cases()].into_iter().flatten().collect()
}

#[test]
fn every_api_has_a_case_for_each_version_and_each_part_of_its_rule() {
    let cases = cases(&Scene::empty());
    for api in APIS {
        let own = || cases.iter().filter(|case| case.key == api.key);
        assert!(own().any(|case| case.versions == api.versions), "API {} has no case", api.key);
        let needs = Vec::from_iter(own().flat_map(|case| &case.needs).map(|need| (need.1, need.0)));
        assert!(api.rule.iter().all(|part| needs.contains(part)), "API {}", api.key);
        assert_eq!(api.rule.is_empty(), needs.is_empty(), "API {}", api.key);
    }
}

#[test]
fn with_no_rights_a_request_changes_nothing_and_cannot_tell_a_full_cluster_from_an_empty_one() {
    let (mut full, mut empty) = (Scene::full(), Scene::empty());
    for case in cases(&full) {
        for version in case.versions.clone() {
            let [reply, other] = [&mut full, &mut empty]
                .map(|scene| scene.unchanged_by(&[], |client| (case.ask)(client, version)));
            if let Some(first) = case.needs.first() {
                case.assert_refused(version, &reply, first);
            }
            assert!(reply == other || version >= case.by_id_since, "{reply:?}\n{other:?}");
        }
    }
}

#[test]
fn every_response_that_has_a_throttle_time_tells_of_a_quota_on_request_time() {
    let scene = Scene::empty();
    super::quotas::limit_request_time(&scene.broker);
    for case in cases(&scene) {
        for version in case.versions.clone() {
            let (_, text) = (case.ask)(&mut scene.broker.client(), version);
            let has_field = version == *case.versions.end() && text.contains("throttle_time_ms");
            assert!(!has_field || text.contains("throttle_time_ms: 1000"), "{text}");
        }
    }
}

#[test]
fn no_other_operation_stands_in_for_one_that_a_request_needs() {
    let mut scene = Scene::full();
    for case in cases(&scene) {
        for missing @ &(operation, resource, name) in &case.needs {
            let all = case.needs.iter().map(|need| allow(Operation::All, need.1, need.2));
            let acls = Vec::from_iter(all.chain([deny(operation, resource, name)]));
            for version in case.versions.clone() {
                let reply = scene.unchanged_by(&acls, |client| (case.ask)(client, version));
                case.assert_refused(version, &reply, missing);
            }
        }
    }
}

#[test]
fn the_least_rights_let_a_request_through_and_show_nothing_else() {
    let mut scene = Scene::full();
    for case in cases(&scene) {
        let acls = Vec::from_iter(case.needs.iter().map(|need| allow(need.0, need.1, need.2)));
        for version in case.versions.clone() {
            scene.set(&acls);
            let ask = || (case.ask)(&mut scene.client, version);
            let (codes, text) = retry(ask, |(codes, _)| codes.first().copied().unwrap_or(0));
            let has_passed = !codes.is_empty() && codes.iter().all(|it| case.passes.contains(it));
            assert!(has_passed && !text.contains("hidden"), "v{version}: {text}");
        }
    }
}
