//! Every version of the APIs of groups, over a socket. The groups are spread over both shards.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::broker::Broker;
use super::client::{Client, batch, produce, versions};
use crate::coordinator::groups::tests::requests::{self, Consumer};
use crate::kafka::wire::{text, topic_name};
use crate::metadata::OFFSETS_TOPIC;

fn id(group: &str) -> GroupId {
    text(group).into()
}

fn near<R: Request>(version: i16) -> i16 {
    version.clamp(*versions::<R>().start(), *versions::<R>().end())
}

/// A client of a broker that coordinates every group.
fn start() -> (Broker, Client) {
    let broker = Broker::start();
    broker.lead(OFFSETS_TOPIC, &[1]);
    let mut client = broker.client();
    await_load(&mut client);
    (broker, client)
}

fn await_load(client: &mut Client) {
    // These four group ids hash to the four partitions.
    let request = DescribeGroupsRequest::default().with_groups(["0", "1", "2", "3"].map(id).into());
    while client.call(0, &request).groups.iter().any(|group| group.error_code != 0) {
        std::thread::yield_now();
    }
}

fn commit(client: &mut Client, version: i16, group: &str, generation: i32) -> Vec<i16> {
    let partitions = [1, 4].map(|index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(version.into())
            .with_committed_leader_epoch(3)
            .with_committed_metadata(Some(text("note")))
    });
    let topic = OffsetCommitRequestTopic::default().with_partitions(partitions.into());
    let request = OffsetCommitRequest::default()
        .with_group_id(id(group))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic.with_name(topic_name("own"))]);
    client.call(version, &request).topics[0].partitions.iter().map(|it| it.error_code).collect()
}

/// The group's error, and each partition's error, offset, leader epoch and metadata.
fn fetch(
    client: &mut Client,
    version: i16,
    group: &str,
    indexes: Option<Vec<i32>>,
) -> (i16, Vec<(i16, i64, i32, String)>) {
    macro_rules! call {
        ($topic:ty, $request:expr, $found:expr) => {{
            let own = <$topic>::default().with_name(topic_name("own"));
            let topics = indexes.map(|indexes| vec![own.with_partition_indexes(indexes)]);
            let found = $found(client.call(version, &$request(topics)));
            let partitions =
                found.topics.into_iter().flat_map(|topic| topic.partitions).map(|it| {
                    let metadata = it.metadata.unwrap().to_string();
                    (it.error_code, it.committed_offset, it.committed_leader_epoch, metadata)
                });
            (found.error_code, partitions.collect())
        }};
    }
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let request = |topics| request.with_group_id(id(group)).with_topics(topics);
        return call!(OffsetFetchRequestTopic, request, std::convert::identity);
    }
    let group = OffsetFetchRequestGroup::default().with_group_id(id(group));
    let request = |topics| request.with_groups(vec![group.with_topics(topics)]);
    call!(OffsetFetchRequestTopics, request, |mut all: OffsetFetchResponse| all.groups.remove(0))
}

#[test]
fn every_version_commits_and_fetches() {
    let (_broker, mut client) = start();
    let none = (0, -1, -1, String::new());
    for version in versions::<OffsetFetchRequest>() {
        let (group, committing) = (&version.to_string(), near::<OffsetCommitRequest>(version));
        assert_eq!(
            commit(&mut client, committing, group, 1),
            [if version < 9 { 22 } else { 69 }; 2]
        );
        assert_eq!(commit(&mut client, committing, group, -1), [0, 3]);
        let found = (0, committing.into(), if version < 6 { -1 } else { 3 }, "note".to_owned());
        let expected = vec![found.clone(), none.clone(), none.clone()];
        assert_eq!(fetch(&mut client, version, group, Some(vec![1, 2, 1, 99])), (0, expected));
        if version >= 2 {
            assert_eq!(fetch(&mut client, version, group, None), (0, vec![found]));
        }
    }
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(1);
    let topic = OffsetDeleteRequestTopic::default().with_partitions(vec![partition]);
    let request =
        OffsetDeleteRequest::default().with_topics(vec![topic.with_name(topic_name("own"))]);
    assert_eq!(client.call(0, &request).error_code, 24);
    assert_eq!(client.call(0, &request.clone().with_group_id(id("unknown"))).error_code, 69);
    assert_eq!(
        client.call(0, &request.with_group_id(id("9"))).topics[0].partitions[0].error_code,
        0
    );
    assert_eq!(fetch(&mut client, 9, "9", None), (0, vec![]));
}

#[test]
fn every_version_takes_a_classic_group_through_its_states() {
    let (_broker, mut client) = start();
    for version in versions::<JoinGroupRequest>() {
        let group = &version.to_string();
        let mut joined = client.call(version, &requests::join(group, "", "own", &["range"]));
        if version >= 4 {
            assert_eq!(joined.error_code, 79);
            joined =
                client.call(version, &requests::join(group, &joined.member_id, "own", &["range"]));
        }
        assert_eq!((joined.error_code, joined.generation_id, joined.members.len()), (0, 1, 1));
        let share = client.call(near::<SyncGroupRequest>(version), &requests::sync(group, &joined));
        assert_eq!(share.assignment, joined.member_id.as_bytes());
        let beat = requests::heartbeat(group, &joined);
        assert_eq!(client.call(near::<HeartbeatRequest>(version), &beat).error_code, 0);

        let describe =
            DescribeGroupsRequest::default().with_groups(vec![id(group), id(group), id("?")]);
        let described = client.call(near::<DescribeGroupsRequest>(version), &describe).groups;
        let [stable, dead] = &described[..] else { panic!("{described:?}") };
        assert_eq!([&*stable.group_state, &*dead.group_state], ["Stable", "Dead"]);
        assert_eq!(dead.error_code, if version < 6 { 0 } else { 69 });
        assert_eq!(stable.members[0].client_host.as_str(), "/127.0.0.1");
        let listed = client.call(near::<ListGroupsRequest>(version), &ListGroupsRequest::default());
        assert_eq!(Vec::from_iter(listed.groups.into_iter().map(|it| it.group_id)), [id(group)]);

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![id(group)]);
        let deleting = near::<DeleteGroupsRequest>(version);
        assert_eq!(client.call(deleting, &delete).results[0].error_code, 68);
        let leave = LeaveGroupRequest::default().with_group_id(id(group));
        let leave = match version {
            ..3 => leave.with_member_id(joined.member_id),
            _ => {
                leave.with_members(vec![MemberIdentity::default().with_member_id(joined.member_id)])
            }
        };
        for code in [0, 25] {
            let left = client.call(near::<LeaveGroupRequest>(version), &leave);
            assert_eq!(left.members.first().map_or(left.error_code, |one| one.error_code), code);
        }
        assert_eq!(client.call(deleting, &delete).results[0].error_code, 0);
    }
}

#[test]
fn every_version_serves_a_consumer_group_and_lists_are_filtered() {
    let (_broker, mut client) = start();
    for (version, member) in [(0, ""), (1, "chosen")] {
        let group = &version.to_string();
        let joined = client.call(version, &Consumer::new(member, "own").request(group));
        assert_eq!((joined.member_epoch, joined.heartbeat_interval_ms), (1, 5000));
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![id(group), id("?")]);
        let described = client.call(version, &request).groups;
        let member = &described[0].members[0];
        assert_eq!(
            (Some(&member.member_id), described[1].error_code),
            (joined.member_id.as_ref(), 69)
        );
        assert_eq!(member.assignment.topic_partitions[0].partitions, [0, 1, 2, 3]);
    }
    commit(&mut client, 9, "simple", -1);
    let mut count = |states: &[&str], types: &[&str]| {
        let [states, types] = [states, types].map(|it| it.iter().map(|name| text(name)).collect());
        let request =
            ListGroupsRequest::default().with_states_filter(states).with_types_filter(types);
        client.call(5, &request).groups.len()
    };
    assert_eq!([count(&[], &[]), count(&["STABLE"], &[]), count(&[], &["Classic"])], [3, 2, 1]);
    assert_eq!(count(&["Empty", "Dead"], &["consumer"]), 0);
}

#[test]
fn a_member_that_waits_is_sent_away_when_the_coordinator_moves() {
    let (broker, mut waiting) = start();
    let (mut client, join) = (broker.client(), requests::join("g", "", "own", &["range"]));
    client.call(3, &join);
    waiting.send(3, &join);
    let describe = DescribeGroupsRequest::default().with_groups(vec![id("g")]);
    while client.call(0, &describe).groups[0].members.len() < 2 {}
    broker.lead(OFFSETS_TOPIC, &[2, 1]);
    assert_eq!(waiting.receive::<JoinGroupRequest>(3).error_code, 16);
    assert_eq!(commit(&mut client, 9, "g", -1), [16, 16]);
    assert_eq!(fetch(&mut client, 1, "g", Some(vec![1])).1[0].0, 16);
    assert_eq!(fetch(&mut client, 2, "g", Some(vec![1])), (16, vec![(16, -1, -1, String::new())]));
}

#[test]
fn clients_cannot_write_to_an_internal_topic() {
    let (_broker, mut client) = start();
    for version in versions::<ProduceRequest>() {
        let request = produce(-1, OFFSETS_TOPIC, [(0, batch(b"forged"))]);
        assert_eq!(client.produce(version, &request)[0].error_code, 17);
    }
}
