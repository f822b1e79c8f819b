use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::cluster::controller::planner::PARTITIONS_MAX;
use crate::cluster::controller::topics::TOMBSTONES_MAX;

fn errors<T>(results: Vec<Result<T, ApiError>>) -> Vec<Option<ResponseError>> {
    let error = |result: Result<T, ApiError>| ResponseError::try_from_code(result.err()?.code);
    results.into_iter().map(error).collect()
}

fn by_name(name: &str) -> TopicRef {
    TopicRef::Name(name.to_owned())
}

impl Cluster {
    fn delete(&mut self, copy: u128, topics: &[TopicRef]) -> Vec<Result<DeletedTopic, ApiError>> {
        let (request, topics) = (Uuid::from_u128(copy), topics.to_vec());
        match self.ask(Request::DeleteTopics { request, topics }) {
            Answer::Deleted { version, results } if version == self.image.version => results,
            other => panic!("{other:?}"),
        }
    }

    /// How many partitions have each value of `key` for their replicas.
    fn tally<K: Ord>(&self, key: impl Fn(&[BrokerId]) -> K) -> Vec<usize> {
        let mut counts = BTreeMap::new();
        for partition in self.image.topics.values().flat_map(|topic| topic.partitions.iter()) {
            *counts.entry(key(&partition.state.replicas)).or_default() += 1;
        }
        counts.into_values().collect()
    }
}

#[test]
fn a_bad_topic_gets_kafkas_code_and_changes_nothing() {
    let mut cluster = Cluster::of(3);
    cluster.create(new_topic("taken.name", 1, 1)).unwrap();
    cluster.stop(&[3]);
    let before = cluster.image.clone();
    let with = |value: &str| NewTopic {
        settings: [("retention.ms".to_owned(), value.to_owned())].into(),
        ..new_topic("t", 1, 1)
    };
    let names = ["", ".", "..", "../escape", "a b", "caf\u{e9}", &"x".repeat(250), "taken_name"];
    let cases =
        names.map(|name| (new_topic(name, 1, 1), InvalidTopicException)).into_iter().chain([
            (new_topic("taken.name", 1, 1), TopicAlreadyExists),
            (new_topic("t", 0, 1), InvalidPartitions),
            (new_topic("t", -2, 1), InvalidPartitions),
            (new_topic("t", i32::MAX, 1), PolicyViolation),
            (new_topic("t", 1, 0), InvalidReplicationFactor),
            (new_topic("t", 1, -2), InvalidReplicationFactor),
            (new_topic("t", 1, 4), InvalidReplicationFactor),
            (with("soon"), InvalidConfig),
            (with(&"0".repeat(5000)), InvalidConfig),
            (NewTopic { partitions: 1, ..assigned("t", &[(0, &[1])]) }, InvalidRequest),
            (assigned("t", &[(1, &[1])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[1]), (0, &[2])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[1]), (1, &[1, 2])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[1, 1])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[1, 9])]), InvalidReplicaAssignment),
            (assigned("t", &[(0, &[3])]), InvalidReplicaAssignment),
        ]);
    for (topic, expected) in cases {
        assert_eq!(errors(cluster.create_all(vec![topic.clone()])), [Some(expected)], "{topic:?}");
    }
    assert_eq!(cluster.image, before);
}

#[test]
fn topics_in_one_request_are_judged_apart_but_count_against_each_other() {
    let mut cluster = Cluster::of(1);
    let most = PARTITIONS_MAX as i32 - 1;
    let asked = [("twice", 1), ("a.b", most), ("twice", 1), ("a_b", 1), ("c", 2), ("d", 1)];
    let results = cluster.create_all(asked.map(|(name, count)| new_topic(name, count, 1)).into());
    let twice = Some(InvalidRequest);
    let expected = [twice, None, twice, Some(InvalidTopicException), Some(PolicyViolation), None];
    assert_eq!(errors(results), expected);
    assert_eq!(cluster.image.topics.len(), 2);
}

#[test]
fn defaults_follow_the_cluster_unless_they_are_set() {
    let shape = |brokers, settings| {
        let mut cluster = Cluster::with(brokers, settings);
        let created = cluster.create(new_topic(&"x".repeat(249), -1, -1)).ok()?;
        let minimum = cluster.image.topics[&created.id].min_insync_replicas;
        Some((created.partitions, created.replication_factor, minimum))
    };
    assert_eq!(shape(1, settings()), Some((1, 1, 1)));
    assert_eq!(shape(2, settings()), Some((1, 2, 1)));
    assert_eq!(shape(5, settings()), Some((1, 3, 2)));
    assert_eq!(
        shape(1, ControllerConfig { voters: 3, ..settings() }),
        None,
        "two are still starting"
    );
    let set = ControllerConfig {
        default_partitions: 6,
        cluster_defaults: ClusterDefaults {
            replication_factor: Some(4),
            min_insync_replicas: Some(3),
            keep_topics: false,
        },
        ..settings()
    };
    assert_eq!(shape(5, set), Some((6, 4, 3)));
}

fn create_one(cluster: &mut Cluster, new: NewTopic) -> Option<(i16, usize)> {
    let id = TopicId(cluster.fresh_id());
    cluster.ask(Request::CreateTopics { topics: vec![(id, new)], validate_only: false });
    let topic = cluster.image.topics.get(&id)?;
    Some((topic.partitions[0].state.replicas.len() as i16, topic.min_insync_replicas))
}

#[test]
fn the_strictest_defaults_of_any_broker_hold() {
    let mut cluster = Cluster::of(2);
    let cluster_defaults = ClusterDefaults {
        replication_factor: Some(2),
        min_insync_replicas: Some(2),
        keep_topics: true,
    };
    let registration = Registration { cluster_defaults, ..cluster.registration(3) };
    cluster.start_as(&registration);
    assert_eq!(create_one(&mut cluster, new_topic("orders", 1, -1)), Some((2, 2)));
    let (request, topics) = (cluster.fresh_id(), vec![TopicRef::Name("orders".into())]);
    cluster.ask(Request::DeleteTopics { request, topics });
    assert!(cluster.image.topic_ids.contains_key("orders"));
}

#[test]
fn an_internal_topic_waits_for_every_voter_whatever_the_default_for_others() {
    let copies = |brokers| {
        let mut cluster = Cluster::of(brokers);
        let cluster_defaults =
            ClusterDefaults { replication_factor: Some(1), ..ClusterDefaults::default() };
        cluster.fail_over(ControllerConfig { voters: 3, cluster_defaults, ..settings() });
        create_one(&mut cluster, new_topic("__consumer_offsets", 1, -1))
    };
    assert_eq!([copies(2), copies(3), copies(5)], [None, Some((3, 2)), Some((3, 2))]);
}

#[test]
fn validate_only_answers_without_creating() {
    let mut cluster = Cluster::of(3);
    let (id, before) = (TopicId(cluster.fresh_id()), cluster.image.clone());
    let topics = vec![(id, new_topic("orders", 4, -1))];
    let results = vec![Ok(CreatedTopic { id, partitions: 4, replication_factor: 3 })];
    let answer = cluster.ask(Request::CreateTopics { topics, validate_only: true });
    assert_eq!(answer, Answer::Created { version: before.version, results });
    assert_eq!(cluster.image, before);
}

#[test]
fn an_explicit_layout_is_kept_and_starts_without_its_fenced_brokers() {
    let mut cluster = Cluster::of(3);
    cluster.stop(&[3]);
    let topic = cluster.create(assigned("t", &[(1, &[3, 1]), (0, &[2, 1])])).unwrap().id;
    let [first, second] = [0, 1].map(|index| PartitionId { topic, index });
    assert_eq!(cluster.roles(first), (Some(2), vec![2, 1], vec![]));
    assert_eq!(cluster.roles(second), (Some(1), vec![1], vec![]));
    assert_eq!(cluster.partition(second).state.replicas, ids(&[3, 1]));
}

#[test]
fn leaders_followers_and_successors_are_spread_evenly() {
    let (mut one_wide, mut many_narrow) = (Cluster::of(5), Cluster::of(5));
    one_wide.create(new_topic("wide", 60, 3)).unwrap();
    for number in 0..60 {
        many_narrow.create(new_topic(&format!("t{number}"), 1, 3)).unwrap();
    }
    for cluster in [one_wide, many_narrow] {
        for place in 0..3 {
            assert_eq!(cluster.tally(|replicas| replicas[place]), [12; 5]);
        }
        assert_eq!(cluster.tally(|replicas| (replicas[0], replicas[1])), [3; 20]);
        assert_eq!(cluster.tally(|r| r[0] != r[1] && r[1] != r[2] && r[0] != r[2]), [60]);
    }
}

#[test]
fn a_fenced_broker_gets_replicas_only_when_there_are_too_few_others() {
    let mut cluster = Cluster::of(3);
    cluster.stop(&[1]);
    cluster.create(new_topic("two", 4, 2)).unwrap();
    cluster.create(new_topic("three", 6, 3)).unwrap();
    let place_of_fenced = |replicas: &[BrokerId]| replicas.iter().position(|id| id.0 == 1);
    assert_eq!(cluster.tally(place_of_fenced), [4, 6]);
    cluster.stop(&[2, 3]);
    let results = cluster.create_all(vec![new_topic("none", 1, 1)]);
    assert_eq!(errors(results), [Some(InvalidReplicationFactor)]);
}

#[test]
fn a_resent_create_succeeds_and_does_not_bring_a_deleted_topic_back() {
    let mut cluster = Cluster::of(1);
    let topics = vec![(TopicId(cluster.fresh_id()), new_topic("orders", 2, 1))];
    let create = Request::CreateTopics { topics, validate_only: false };
    let first = cluster.ask(create.clone());
    cluster.fail_over(settings());
    assert_eq!(cluster.ask(create.clone()), first);
    assert_eq!(errors(cluster.delete(1, &[by_name("orders")])), [None]);
    cluster.ask(create);
    assert!(cluster.image.topics.is_empty());
}

#[test]
fn a_resent_delete_succeeds_and_spares_the_next_topic_of_that_name() {
    let mut cluster = Cluster::of(1);
    let old = cluster.create(new_topic("orders", 1, 1)).unwrap().id;
    assert_eq!(cluster.delete(1, &[by_name("orders")]), [Ok((old, "orders".into()))]);
    let new = cluster.create(new_topic("orders", 1, 1)).unwrap().id;
    cluster.fail_over(settings());
    assert_eq!(cluster.delete(1, &[by_name("orders")]), [Ok((old, "orders".into()))]);
    assert_eq!(cluster.image.topic_ids["orders"], new);
    assert_eq!(*cluster.image.deleted_topics, [old].into());
}

#[test]
fn a_bad_delete_gets_kafkas_code() {
    let mut cluster = Cluster::of(1);
    cluster.create(new_topic("kept", 1, 1)).unwrap();
    let asked = [by_name("none"), TopicRef::Id(TopicId(CLUSTER)), by_name("kept"), by_name("kept")];
    let expected = [UnknownTopicOrPartition, UnknownTopicId, InvalidRequest, InvalidRequest];
    assert_eq!(errors(cluster.delete(1, &asked)), expected.map(Some));
    cluster.fail_over(ControllerConfig {
        cluster_defaults: ClusterDefaults { keep_topics: true, ..ClusterDefaults::default() },
        ..settings()
    });
    assert_eq!(errors(cluster.delete(2, &[by_name("kept")])), [Some(TopicDeletionDisabled)]);
    assert_eq!(cluster.image.topics.len(), 1);
}

#[test]
fn the_oldest_tombstones_go_but_not_those_of_the_request_in_hand() {
    let mut cluster = Cluster::of(1);
    let topics = (0..TOMBSTONES_MAX + 2).map(|number| new_topic(&format!("t{number}"), 1, 1));
    let created = cluster.create_all(topics.collect());
    let all: Vec<_> = created.into_iter().map(|topic| topic.unwrap().id).collect();
    let named: Vec<_> = all.iter().copied().map(TopicRef::Id).collect();
    cluster.delete(1, &named[..=TOMBSTONES_MAX]);
    assert_eq!(cluster.image.deleted_topics.len(), TOMBSTONES_MAX + 1);
    cluster.delete(2, &named[TOMBSTONES_MAX + 1..]);
    assert!(cluster.image.deleted_topics.iter().eq(&all[2..]));
}
