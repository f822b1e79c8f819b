//! Operators' changes: settings, more partitions, elections and unregistering.

use kafka_protocol::ResponseError as Code;

use super::*;
use crate::admission::quotas::{Entity, Flow, Who};
use crate::cluster::controller::admin::RECEIPTS_MAX;
use crate::config::dynamic::{Edit, Edits};
use crate::metadata::InFormat;
use crate::security::acl::tests::allow;
use crate::security::acl::{ACLS_MAX, Operation, ResourceType};

const MINIMUM: &str = "min.insync.replicas";
const CLUSTER_WIDE: Resource = Resource::Broker(None);

pub(super) fn set(value: &str) -> Edit {
    Edit::Set(value.into())
}

pub(super) fn alteration(resource: Resource, name: &str, edit: Edit) -> Admin {
    let edits = Edits { replace: false, by_name: [(name.into(), edit)].into() };
    Admin::AlterConfigs { resources: vec![(resource, edits)], validate_only: false }
}

fn growth(count: i32, layout: Option<&[&[i32]]>, validate_only: bool) -> Admin {
    let assignments = layout.map(|layout| layout.iter().map(|one| ids(one)).collect());
    let topics = vec![MorePartitions { topic: "t".into(), count, assignments }];
    Admin::CreatePartitions { topics, validate_only }
}

impl Cluster {
    fn apply_as(&mut self, request: Uuid, change: Admin) -> Result<(), Code> {
        match self.ask(Request::Admin { request, change }) {
            Answer::Administered { version, mut results } if version == self.image.version => {
                results.remove(0).map_err(|error| Code::try_from_code(error.code).unwrap())
            }
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn apply(&mut self, change: Admin) -> Result<(), Code> {
        let request = self.fresh_id();
        self.apply_as(request, change)
    }

    pub(super) fn topic_name(&self, id: PartitionId) -> String {
        self.image.topics[&id.topic].name.to_string()
    }

    pub(super) fn alter(&mut self, id: PartitionId, name: &str, edit: Edit) -> Result<(), Code> {
        self.apply(alteration(Resource::Topic(self.topic_name(id)), name, edit))
    }

    fn hold_election(&mut self, election: Election, id: PartitionId) -> Result<(), Code> {
        let topics = vec![(self.topic_name(id), vec![id.index])];
        self.apply(Admin::ElectLeaders { election, topics })
    }
}

#[test]
fn a_lower_minimum_ends_eligibility_in_the_same_change_and_a_higher_one_restores_none() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2, 3], &[(MINIMUM, "3")]);
    cluster.stop(&[3]);
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 2], vec![3]));
    let version = cluster.image.version;
    cluster.alter(id, MINIMUM, set("2")).unwrap();
    assert_eq!((cluster.roles(id).2, cluster.image.version), (vec![], version + 1));
    cluster.alter(id, MINIMUM, set("3")).unwrap();
    assert_eq!(cluster.roles(id), (Some(1), vec![1, 2], vec![]));
}

#[test]
fn replicas_stay_eligible_through_a_new_minimum_while_hw_still_cannot_move() {
    let mut cluster = Cluster::of(3);
    let id = cluster.partition_on(&[1, 2], &[(MINIMUM, "2")]);
    cluster.stop(&[1, 2]);
    cluster.alter(id, MINIMUM, set("1")).unwrap();
    assert_eq!(cluster.roles(id), (None, vec![], vec![1, 2]));
    cluster.start(2);
    cluster.start(1);
    assert_eq!(cluster.roles(id), (Some(1), vec![1], vec![]));
}

#[test]
fn the_clusters_minimum_applies_to_old_and_new_topics_that_have_none_of_their_own() {
    let mut cluster = Cluster::of(3);
    let plain = cluster.partition_on(&[1, 2, 3], &[]);
    let own = cluster.partition_on(&[1, 2, 3], &[(MINIMUM, "1")]);
    cluster.apply(alteration(CLUSTER_WIDE, MINIMUM, set("3"))).unwrap();
    let later = cluster.partition_on(&[1, 2, 3], &[]);
    let minimums = |cluster: &Cluster| {
        [plain, own, later].map(|id| cluster.image.topics[&id.topic].min_insync_replicas)
    };
    assert_eq!(minimums(&cluster), [3, 1, 3]);
    cluster.alter(own, MINIMUM, Edit::Delete).unwrap();
    assert_eq!(minimums(&cluster), [3, 3, 3]);
    cluster.stop(&[3]);
    cluster.apply(alteration(CLUSTER_WIDE, MINIMUM, Edit::Delete)).unwrap();
    assert_eq!((minimums(&cluster), cluster.roles(plain).2), ([2, 2, 2], vec![]));
    assert!(cluster.image.broker_settings.is_empty());
}

#[test]
fn a_snapshot_has_the_settings_of_groups_and_the_quotas_on_work() {
    let mut cluster = Cluster::of(1);
    let group = Resource::Group("g".into());
    cluster.apply(alteration(group, "consumer.session.timeout.ms", set("50000"))).unwrap();
    let entity = Entity { user: Who::Default, client: Who::Unspecified };
    let changes = vec![(entity, Flow::ALL.map(|flow| (flow, flow.rate(2.0))).into())];
    cluster.apply(as_sent(&Admin::AlterQuotas { changes, validate_only: false })).unwrap();
    let image = Image { format: Format::V2, ..cluster.image.clone() };
    assert_eq!((image.group_settings.len(), image.work_quotas.all().len()), (1, 1));
    let snapshot: InFormat<2> = as_sent(&InFormat(image.clone().into()));
    assert!(*snapshot.0 == image);
}

#[test]
fn a_refused_setting_changes_nothing() {
    let mut cluster = Cluster::of(1);
    let topic = cluster.partition_on(&[1], &[]);
    let (topic, before) = (Resource::Topic(cluster.topic_name(topic)), cluster.image.clone());
    let broker = |id| Resource::Broker(Some(BrokerId(id)));
    for (resource, name, edit, code) in [
        (topic.clone(), "retention.ms", set("soon"), Code::InvalidConfig),
        (topic.clone(), "retention.ms", Edit::Append("1".into()), Code::InvalidConfig),
        (topic, "message.format.version", set(&"9".repeat(3000)), Code::InvalidConfig),
        (Resource::Topic("none".into()), MINIMUM, set("1"), Code::UnknownTopicOrPartition),
        (broker(1), MINIMUM, set("1"), Code::InvalidRequest),
        (broker(9), "log.retention.ms", set("1"), Code::InvalidRequest),
        (broker(-1), "log.retention.ms", set("1"), Code::InvalidRequest),
        (CLUSTER_WIDE, "num.shards", set("1"), Code::InvalidRequest),
    ] {
        assert_eq!(cluster.apply(alteration(resource, name, edit)), Err(code), "{name}");
    }
    assert_eq!(cluster.image, before);
}

#[test]
fn a_late_copy_gives_no_false_error_and_undoes_nothing_even_under_another_controller() {
    let mut cluster = Cluster::of(1);
    let id = PartitionId { topic: cluster.create(new_topic("t", 1, 1)).unwrap().id, index: 0 };
    let early = alteration(Resource::Topic("t".into()), "retention.ms", set("1"));
    let copies = [early, growth(2, None, false)].map(|change| (cluster.fresh_id(), change));
    copies.iter().for_each(|(id, change)| cluster.apply_as(*id, change.clone()).unwrap());
    cluster.alter(id, "retention.ms", set("2")).unwrap();
    cluster.fail_over(settings());
    let before = cluster.image.clone();
    copies.into_iter().for_each(|(id, change)| cluster.apply_as(id, change).unwrap());
    assert_eq!(cluster.image, before);

    for value in 0..RECEIPTS_MAX {
        cluster.alter(id, "retention.ms", set(&value.to_string())).unwrap();
    }
    assert_eq!(cluster.image.receipts.len(), RECEIPTS_MAX);
}

#[test]
fn a_topic_grows_by_placement_or_by_assignment() {
    let mut cluster = Cluster::of(3);
    let topic = cluster.create(new_topic("t", 1, 2)).unwrap().id;
    let before = cluster.image.clone();
    for (change, outcome) in [
        (growth(3, None, true), Ok(())),
        (growth(1, None, false), Err(Code::InvalidPartitions)),
        (growth(-1, None, false), Err(Code::InvalidPartitions)),
        (growth(i32::MAX, None, false), Err(Code::PolicyViolation)),
        (growth(3, Some(&[&[1, 2]]), false), Err(Code::InvalidReplicaAssignment)),
        (growth(2, Some(&[&[1]]), false), Err(Code::InvalidReplicaAssignment)),
        (growth(2, Some(&[&[1, 1]]), false), Err(Code::InvalidReplicaAssignment)),
        (growth(2, Some(&[&[1, 9]]), false), Err(Code::InvalidReplicaAssignment)),
    ] {
        assert_eq!(cluster.apply(change), outcome);
    }
    assert_eq!(cluster.image, before);
    cluster.apply(growth(3, None, false)).unwrap();
    let mut leaders = [0, 1, 2].map(|index| cluster.roles(PartitionId { topic, index }).0);
    leaders.sort();
    assert_eq!(leaders, [Some(1), Some(2), Some(3)]);
    cluster.apply(growth(4, Some(&[&[3, 1]]), false)).unwrap();
    assert_eq!(cluster.roles(PartitionId { topic, index: 3 }), (Some(3), vec![3, 1], vec![]));
}

#[test]
fn the_preferred_replica_is_elected_only_from_the_isr() {
    let mut cluster = Cluster::of(2);
    let id = cluster.partition_on(&[1, 2], &[]);
    assert_eq!(cluster.hold_election(Election::Preferred, id), Err(Code::ElectionNotNeeded));
    cluster.stop(&[1]);
    cluster.start(1);
    let early = cluster.hold_election(Election::Preferred, id);
    assert_eq!(early, Err(Code::PreferredLeaderNotAvailable));
    cluster.propose(id, &[1, 2]);
    cluster.hold_election(Election::Preferred, id).unwrap();
    assert_eq!(cluster.roles(id).0, Some(1));
    let missing = cluster.hold_election(Election::Preferred, PartitionId { index: -1, ..id });
    assert_eq!(missing, Err(Code::UnknownTopicOrPartition));
}

#[test]
fn an_offline_partition_gets_a_leader_by_an_unclean_election_or_by_either_setting() {
    const UNCLEAN: &str = "unclean.leader.election.enable";
    for way in 0..3 {
        let mut cluster = Cluster::of(2);
        let id = cluster.partition_on(&[1, 2], &[]);
        assert_eq!(cluster.hold_election(Election::Unclean, id), Err(Code::ElectionNotNeeded));
        cluster.stop(&[2]);
        cluster.stop(&[1]);
        let early = cluster.hold_election(Election::Unclean, id);
        assert_eq!(early, Err(Code::EligibleLeadersNotAvailable));
        cluster.start(2);
        assert_eq!(cluster.roles(id), (None, vec![], vec![1]));
        let outcome = match way {
            0 => cluster.hold_election(Election::Unclean, id),
            1 => cluster.alter(id, UNCLEAN, set("true")),
            _ => cluster.apply(alteration(CLUSTER_WIDE, UNCLEAN, set("true"))),
        };
        assert_eq!((outcome, cluster.roles(id)), (Ok(()), (Some(2), vec![2], vec![])));
        assert!(cluster.warnings[0].starts_with("unclean election"));
    }
}

#[test]
fn an_unregistered_broker_stays_in_assignments_and_is_not_trusted_when_it_returns() {
    let mut cluster = Cluster::of(2);
    let id = cluster.partition_on(&[1, 2], &[(MINIMUM, "2")]);
    let unregister = || Admin::UnregisterBroker(BrokerId(2));
    assert_eq!(cluster.apply(unregister()), Err(Code::InvalidRequest));
    cluster.stop(&[2]);
    let late_proposal = cluster.proposal(id, &[1, 2]);
    cluster.apply(unregister()).unwrap();
    assert_eq!(cluster.apply(unregister()), Err(Code::BrokerIdNotRegistered));
    cluster.outcome(late_proposal);
    cluster.fail_over(settings());
    assert_eq!(cluster.roles(id), (Some(1), vec![1], vec![]));
    cluster.stop(&[1]);
    cluster.start_on_new_disk(2);
    assert_eq!(cluster.roles(id), (None, vec![], vec![1]));
}

#[test]
fn a_fenced_broker_that_still_runs_is_told_to_stop_once_it_is_unregistered() {
    let mut cluster = Cluster::of(1);
    let registration = cluster.registration(2);
    let mut session = BrokerSession::new(registration.clone(), every(SESSION / 4), cluster.now);
    cluster.register(&registration);
    session.handle_image(&cluster.image, cluster.now).unwrap();
    let gone = (BrokerId(2), cluster.epoch(2));
    cluster.apply(Admin::UnregisterBroker(BrokerId(2))).unwrap();
    cluster.controller.handle_gone(&[gone]);
    cluster.pass(2 * SESSION);

    let answer = cluster.ask(session.poll_request(cluster.now).unwrap());
    assert_eq!(session.handle_answer(answer, cluster.now), Err(Deregistered::Unregistered));
    assert_eq!(session.handle_image(&cluster.image, cluster.now), Err(Deregistered::Unregistered));
    cluster.register(&registration);
    assert_eq!(session.handle_image(&cluster.image, cluster.now), Err(Deregistered::Unregistered));
}

#[test]
fn a_late_copy_of_a_change_to_acls_undoes_nothing_and_a_full_list_takes_none() {
    let mut cluster = Cluster::of(3);
    let acl = |number: usize| allow(Operation::Read, ResourceType::Topic, &number.to_string());
    let (create, delete) =
        (Admin::CreateAcls(vec![acl(0), acl(0)]), Admin::DeleteAcls(vec![acl(0)]));
    let (first, second) = (cluster.fresh_id(), cluster.fresh_id());
    for (request, change, left) in [(first, &create, 1), (second, &delete, 0), (first, &create, 0)]
    {
        assert_eq!(cluster.apply_as(request, change.clone()), Ok(()));
        assert_eq!(cluster.image.acls.len(), left);
    }

    cluster.apply(Admin::CreateAcls((1..ACLS_MAX).map(acl).collect())).unwrap();
    let too_many = Admin::CreateAcls(vec![acl(0), acl(ACLS_MAX)]);
    assert_eq!(cluster.apply(too_many), Err(Code::PolicyViolation));
    assert!(!cluster.image.acls.contains(&acl(0)));
    cluster.apply(Admin::CreateAcls(vec![acl(0), acl(1)])).unwrap();
    assert_eq!(cluster.image.acls.len(), ACLS_MAX);
}

#[test]
fn an_internal_topic_stays_compacted() {
    let (mut cluster, name) = (Cluster::of(1), "__consumer_offsets");
    let settings = [("cleanup.policy".into(), "compact".into())].into();
    let new = NewTopic { settings, ..new_topic(name, 1, 1) };
    let topics = vec![(TopicId(cluster.fresh_id()), new)];
    cluster.ask(Request::CreateTopics { topics, validate_only: false });
    let mut alter =
        |setting, edit| cluster.apply(alteration(Resource::Topic(name.into()), setting, edit));
    assert_eq!(alter("segment.ms", set("60000")), Ok(()));
    assert_eq!(alter("cleanup.policy", set("compact,delete")), Err(Code::InvalidConfig));
    assert_eq!(alter("cleanup.policy", Edit::Delete), Err(Code::InvalidConfig));
}

#[test]
fn an_internal_topic_is_compacted_however_it_came_to_be_and_cannot_be_blocked_or_deleted() {
    let (mut cluster, name) = (Cluster::of(1), "__consumer_offsets");
    let expiring = BTreeMap::from([("cleanup.policy".to_owned(), "delete".to_owned())]);
    let refused = cluster.create(NewTopic { settings: expiring.clone(), ..new_topic(name, 1, 1) });
    assert_eq!(refused.unwrap_err().code, Code::InvalidConfig.code());
    let lookalike = cluster.create(new_topic("__consumer.offsets", 1, 1));
    assert_eq!(lookalike.unwrap_err().code, Code::InvalidTopicException.code());

    let id = cluster.create(new_topic(name, 1, 1)).unwrap().id;
    assert_eq!(cluster.image.topics[&id].settings["cleanup.policy"], "compact");
    cluster.image.apply_record(&MetadataRecord::TopicSettings(id, expiring));
    cluster.fail_over(settings());
    assert_eq!(cluster.image.topics[&id].settings["cleanup.policy"], "compact");

    let request = cluster.fresh_id();
    cluster.ask(Request::DeleteTopics { request, topics: vec![TopicRef::Id(id)] });
    assert!(cluster.image.topics.contains_key(&id));
}
