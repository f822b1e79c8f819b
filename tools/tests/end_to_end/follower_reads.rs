//! Consumers read from the follower in their rack (KIP-392).

use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use crate::harness::client::{numbered, values};
use crate::harness::wire::Socket;
use crate::harness::{Cluster, until};

const SELECTOR: &str =
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
const VERSION: i16 = 11;

/// A fetch that waits for as long as it takes.
fn fetch(topic: &str, rack: &'static str, offset: i64) -> FetchRequest {
    let partition =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(TopicName(topic.to_owned().into()))
        .with_partitions(vec![partition]);
    let request = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(i32::MAX);
    request.with_rack_id(rack.into()).with_topics(vec![topic])
}

/// The error, the preferred replica, and whether there are records.
fn answer(socket: &mut Socket) -> (i16, i32, bool) {
    let PartitionData { error_code, preferred_read_replica, records, .. } =
        socket.receive::<FetchRequest>(VERSION).responses.remove(0).partitions.remove(0);
    (error_code, preferred_read_replica.0, !records.unwrap().is_empty())
}

#[test]
fn a_consumer_is_sent_to_its_rack_and_outlives_the_leader() {
    // No session may run out: that would change the leader's epoch, or end the follower's long poll.
    let patient = "broker.session.timeout.ms=600000";
    let mut cluster = Cluster::new(&[SELECTOR, "broker.rack=near", "num.shards=2", patient]);
    // This follower does not have the selector yet, as in the middle of a roll.
    cluster.restart(3, &["broker.rack=far", "replica.selector.class="]).unwrap();
    cluster.wait_until_ready().unwrap();
    let (client, sent) = (cluster.client(), numbered("value", 3));
    let topic = client.topic_on(&[&[1, 2, 3]], &[]);
    client.write(&topic, 0, &sent[..1], &[]);
    let [mut leader, mut follower] = [0, 2].map(|at| Socket::connect(&cluster.addresses()[at]));
    let ask = |socket: &mut Socket, rack, offset| {
        socket.send(&fetch(&topic, rack, offset), VERSION);
        answer(socket)
    };
    until("the follower is preferred", || ask(&mut leader, "far", 0) == (0, 3, false));
    for rack in ["near", "elsewhere", ""] {
        assert_eq!(ask(&mut leader, rack, 0), (0, -1, true), "{rack}");
    }
    until("the follower serves", || ask(&mut follower, "far", 0) == (0, -1, true));
    assert_eq!(ask(&mut follower, "", 0), (6, -1, false));

    let consumer = client.consumer(&[("client.rack", "far")]);
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let mut messages = Vec::new();
    let mut read = |count| {
        until("the consumer has every record", || {
            let polled = consumer.poll(Duration::ZERO).and_then(Result::ok);
            messages.extend(polled.map(|message| message.detach()));
            messages.len() >= count
        });
        assert_eq!(values(&messages), sent[..count]);
    };
    client.write(&topic, 0, &sent[1..2], &[]);
    read(2);

    // A long poll on the follower ends with the leader's epoch, as FENCED_LEADER_EPOCH.
    let mut poll = fetch(&topic, "far", 2);
    poll.topics[0].partitions[0].current_leader_epoch = 0;
    follower.send(&poll, VERSION);
    cluster.kill(&[1]).unwrap();
    assert_eq!(answer(&mut follower), (74, -1, false));
    client.write(&topic, 0, &sent[2..], &[]);
    read(3);
}
