//! What the table of cases cannot show: partly denied requests, rights that imply others, and the
//! ACL APIs.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::*;
use stave_protocol::probe;
use stave_protocol::tags::{LAGS_TAG, POSITIONS_TAG, PROBE_TAG, SNAPSHOT_TAG, USAGE_TAG};

use super::Operation::*;
use super::ResourceType::{Cluster, Group, Topic, TransactionalId};
use super::cluster::{create_acl, delete_acls, describe_acls, reassign};
use super::coordinators::{add_partitions, commit, fetch_offsets, init, write_in_transaction};
use super::scene::{AUTHORIZER, everything};
use super::topics::{create, delete, metadata, metadata_by_id};
use super::{CLUSTER, Code, Scene, allow, retry, topic_id};
use crate::coordinator::groups::tests::requests::Consumer;
use crate::kafka::tests::broker::Broker;
use crate::kafka::tests::client::{batch, produce};
use crate::kafka::wire::text;
use crate::security::acl::Acl;
use crate::security::acl::tests::index;

const REFUSED: i16 = 29;

#[test]
fn a_refused_topic_leaves_the_rest_of_its_request_alone_unless_that_is_all_or_nothing() {
    let mut scene = Scene::full();
    let rights =
        [allow(All, Topic, "own"), allow(Read, Group, "g"), allow(Write, TransactionalId, "t")];
    scene.set(&rights);
    let mut write = produce(-1, "hidden", [(0, batch(b"a"))]);
    write.topic_data.extend(produce(-1, "own", [(0, batch(b"b"))]).topic_data);
    let written = scene.client.produce(9, &write);
    assert!(
        written.iter().map(|one| (one.error_code, one.base_offset)).eq([(REFUSED, -1), (0, 2)])
    );

    let commit = commit("g", &["hidden", "own", "hidden"], 7);
    let codes = || {
        let topics = scene.client.call(9, &commit).topics;
        Vec::from_iter(topics.iter().map(|one| one.partitions[0].error_code))
    };
    assert_eq!(retry(codes, |codes| codes[1]), [REFUSED, 0, REFUSED]);
    scene.set(&everything());
    let found = scene.client.call(7, &fetch_offsets(7, None)).topics;
    assert!(found.iter().map(|one| one.partitions[0].committed_offset).eq([1, 7]));

    for (other, acls) in [("hidden", rights.into()), ("__consumer_offsets", everything())] {
        let add = add_partitions("t", scene.producer, &["own", other], 3);
        let topics = scene.unchanged_by(&acls, |it| it.call(3, &add)).results_by_topic_v3_and_below;
        let codes = topics.iter().map(|one| one.results_by_partition[0].partition_error_code);
        assert!(codes.eq([Code::OperationNotAttempted.code(), REFUSED]));
    }
}

#[test]
fn a_write_cannot_slip_by_unanswered_or_into_a_transaction_that_it_does_not_name() {
    let mut scene = Scene::full();
    let unnamed = write_in_transaction(scene.producer);
    let named = unnamed.clone().with_transactional_id(Some(text("t").into()));
    assert_eq!(retry(|| scene.client.produce(9, &named)[0].error_code, |&code| code), 0);
    let written = scene.unchanged_by(&[allow(Write, Topic, "own")], |it| it.produce(9, &unnamed));
    assert_eq!(written[0].error_code, Code::TransactionalIdAuthorizationFailed.code());

    let mut silent = scene.broker.client();
    scene.unchanged_by(&[], |_| {
        silent.send(9, &produce(0, "own", [(0, batch(b"a"))]));
        assert!(silent.is_closed());
    });
}

#[test]
fn some_rights_stand_in_for_others() {
    let mut scene = Scene::full();
    let on_cluster = |operation| allow(operation, Cluster, CLUSTER);
    scene.set(&[allow(Write, Topic, "any*")]);
    assert_eq!(scene.client.call(4, &init(None)).error_code, 0);
    scene.set(&[on_cluster(Describe)]);
    assert_eq!(scene.client.call(4, &ListGroupsRequest::default()).groups.len(), 3);
    scene.set(&[on_cluster(Delete)]);
    assert_eq!(scene.client.call(5, &delete(5, "own")).responses[0].error_code, 0);
    scene.set(&[on_cluster(Create), allow(Describe, Topic, "auto")]);
    assert_eq!(scene.client.call(12, &metadata("auto")).topics[0].error_code, 0);

    let created = scene.client.call(7, &create("new")).topics.remove(0);
    assert_eq!((created.error_code, created.topic_config_error_code), (0, REFUSED));
    assert_eq!((created.num_partitions, created.configs), (-1, Some(Vec::new())));
    scene.set(&[on_cluster(Create), allow(AlterConfigs, Topic, "new")]);
    assert!(!scene.client.call(7, &create("new")).topics.remove(0).configs.unwrap().is_empty());
}

#[test]
fn a_listing_of_moves_and_the_fields_for_the_bench_keep_to_what_may_be_described() {
    let mut scene = Scene::full();
    assert_eq!(scene.client.call(0, &reassign("away")).responses[0].partitions[0].error_code, 0);
    let moves = ListPartitionReassignmentsRequest::default().with_topics(None);
    let mut inspect = metadata_by_id("hidden");
    inspect.unknown_tagged_fields =
        [SNAPSHOT_TAG, POSITIONS_TAG].map(|tag| (tag, Bytes::new())).into();
    for (acls, expected) in [
        (everything(), (1, true, true)),
        (vec![allow(Describe, Cluster, CLUSTER)], (0, true, false)),
        (vec![allow(Describe, Topic, "*")], (0, false, true)),
    ] {
        scene.set(&acls);
        let moving = scene.client.call(0, &moves).topics.len();
        let fields = scene.client.call(12, &inspect).unknown_tagged_fields;
        let has_positions = fields[&POSITIONS_TAG] != [0][..];
        assert_eq!((moving, fields.contains_key(&SNAPSHOT_TAG), has_positions), expected);
    }
}

#[test]
fn a_probe_needs_the_right_to_alter_the_cluster_and_stays_within_its_bounds_and_the_cluster() {
    let mut scene = Scene::full();
    let ask = |scene: &mut Scene, tag, field: Vec<u8>| {
        let request = MetadataRequest::default().with_unknown_tagged_field(tag, field.into());
        scene.client.call(12, &request).unknown_tagged_fields.remove(&tag)
    };
    let step = |scene: &mut Scene, request: probe::Request| {
        let answer = ask(scene, PROBE_TAG, postcard::to_stdvec(&request).unwrap()).unwrap();
        postcard::from_bytes::<probe::Answer>(&answer)
            .unwrap()
            .map(drop)
            .map_err(|why| why.to_string())
    };
    let (interval, duration) = Default::default();
    let trial = probe::Trial { bytes: 1, depth: 1, interval, duration };

    scene.set(&[allow(Describe, Topic, "*")]);
    assert_eq!([USAGE_TAG, LAGS_TAG].map(|tag| ask(&mut scene, tag, Vec::new())), [None, None]);
    scene.set(&[allow(Describe, Cluster, CLUSTER)]);
    assert_eq!(ask(&mut scene, LAGS_TAG, Vec::new()).unwrap(), [0][..], "its group is hidden");
    assert!(step(&mut scene, probe::Request::Begin).unwrap_err().contains("may not alter"));
    scene.set(&everything());
    assert_ne!(ask(&mut scene, LAGS_TAG, Vec::new()).unwrap(), [0][..]);
    assert!(step(&mut scene, probe::Request::Disk(0, trial)).unwrap_err().contains("no lease"));
    step(&mut scene, probe::Request::Begin).unwrap();
    for (request, cause) in [
        (probe::Request::Disk(9, trial), "no such directory"),
        (probe::Request::Disk(0, probe::Trial { bytes: 0, ..trial }), "too long or too large"),
        (
            probe::Request::Disk(0, probe::Trial { bytes: 5 << 20, ..trial }),
            "too long or too large",
        ),
        (
            probe::Request::Disk(0, probe::Trial { interval: Duration::MAX, ..trial }),
            "too long or too large",
        ),
        (probe::Request::Link(stave_protocol::BrokerId(99), trial), "has no broker 99"),
    ] {
        assert!(step(&mut scene, request).unwrap_err().contains(cause), "{request:?}");
    }
}

#[test]
fn a_pattern_matches_and_a_group_shows_only_topics_that_may_be_described() {
    let mut scene = Scene::full();
    scene.set(&[
        allow(Read, Group, "new"),
        allow(Read, Topic, "seen"),
        allow(Alter, Cluster, CLUSTER),
    ]);
    // In this order, a coordinator that knows `seen` also knows `unseen` and the ACLs.
    scene.broker.lead("unseen", &[1]);
    scene.broker.lead("seen", &[1]);
    let mut member = Consumer { pattern: Some(".*seen"), ..Consumer::new("member", "seen") };
    let mut await_topics = |scene: &mut Scene, allowed: &[&str]| loop {
        let beat = || scene.client.call(1, &member.request("new"));
        let response = retry(beat, |response| response.error_code);
        assert_eq!(response.error_code, 0);
        member.apply(response);
        assert!(
            member.owned.iter().all(|id| allowed.iter().any(|name| topic_id(name) == id.topic))
        );
        if member.owned.len() == 4 * allowed.len() {
            break;
        }
    };
    await_topics(&mut scene, &["seen"]);
    assert_eq!(scene.client.call(3, &create_acl("unseen")).results[0].error_code, 0);
    await_topics(&mut scene, &["seen", "unseen"]);

    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("new").into()]);
    assert_eq!(scene.client.call(1, &describe).groups[0].members.len(), 1);
    scene.client.call(3, &delete_acls(Some("unseen")));
    let group = scene.client.call(1, &describe).groups.remove(0);
    assert_eq!((group.error_code, group.members.len()), (REFUSED, 0));
}

#[test]
fn authorized_operations_have_a_bit_for_each() {
    let mut scene = Scene::full();
    let topic = metadata("own")
        .with_include_topic_authorized_operations(true)
        .with_include_cluster_authorized_operations(true);
    let cluster =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    let group = DescribeGroupsRequest::default()
        .with_groups(vec![text("g").into()])
        .with_include_authorized_operations(true);
    let mut ask = |acls: &[Acl]| {
        scene.set(acls);
        let metadata = scene.client.call(10, &topic);
        let of_cluster = scene.client.call(1, &cluster).cluster_authorized_operations;
        assert_eq!(metadata.cluster_authorized_operations, of_cluster);
        let of_group = scene.client.call(5, &group).groups[0].authorized_operations;
        [metadata.topics[0].topic_authorized_operations, of_group, of_cluster]
    };
    assert_eq!(ask(&everything()), [0b1101_1111_1000, 0b1101_0100_1000, 0b1_1111_1010_0000]);
    let some =
        [allow(Write, Topic, "own"), allow(Read, Group, "g"), allow(Create, Cluster, CLUSTER)];
    assert_eq!(ask(&some), [0b1_0001_0000, 0b1_0000_1000, 0]);
}

#[test]
fn an_acl_holds_once_it_is_answered_and_a_bad_one_stops_no_other() {
    let mut scene = Scene::full();
    scene.set(&[allow(Alter, Cluster, CLUSTER)]);
    let mut request = create_acl("own");
    let good = request.creations[0].clone();
    request.creations.extend([
        good.clone().with_operation(1),
        good.clone().with_host(text("here")),
        good,
    ]);
    let results = scene.client.call(3, &request).results;
    assert!(results.iter().map(|one| one.error_code).eq([0, 42, 42, 0]));
    assert_eq!(scene.client.call(12, &metadata("own")).topics[0].error_code, 0);

    let covering =
        describe_acls().with_pattern_type_filter(2).with_resource_name_filter(Some(text("own")));
    let found = scene.client.call(3, &covering).resources;
    assert!(found.iter().map(|one| (one.resource_name.as_str(), one.acls.len())).eq([("own", 1)]));
    assert_eq!(scene.client.call(3, &describe_acls().with_operation(0)).error_code, 42);

    let mut request = delete_acls(Some("own"));
    request.filters.insert(0, delete_acls(None).filters.remove(0).with_permission_type(9));
    let results = scene.client.call(3, &request).filter_results;
    assert!(
        results.iter().map(|one| (one.error_code, one.matching_acls.len())).eq([(42, 0), (0, 1)])
    );
    assert_eq!(scene.client.call(12, &metadata("own")).topics[0].error_code, REFUSED);
}

#[test]
fn without_an_authorizer_there_are_no_acls_to_manage() {
    let (broker, disabled) = (Broker::start(), Code::SecurityDisabled.code());
    let mut client = broker.client();
    assert_eq!(client.call(3, &describe_acls()).error_code, disabled);
    assert_eq!(client.call(3, &create_acl("own")).results[0].error_code, disabled);
    assert_eq!(client.call(3, &delete_acls(None)).filter_results[0].error_code, disabled);
}

#[test]
fn an_open_broker_serves_nobody_before_it_knows_the_acls() {
    let broker = Broker::launch(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]);
    let mut client = broker.client();
    client.send(12, &metadata("own"));
    broker.edit(|image| image.acls = index(&[allow(Create, Topic, "own")]).into());
    broker.register();
    assert_eq!(client.receive::<MetadataRequest>(12).topics[0].error_code, REFUSED);
    assert_eq!(client.call(12, &metadata("away")).topics[0].error_code, 0);
}
