//! Brokers stop, cleanly or not, and what was acknowledged is still there.

use std::time::Duration;

use crate::harness::client::{Client, numbered};
use crate::harness::wire::{Socket, batch};
use crate::harness::{Cluster, until};

const ALL: [usize; 3] = [1, 2, 3];

/// Small records, which the journal carries, and then large ones, which go straight to a segment.
fn mixed(label: &str) -> Vec<Vec<u8>> {
    [numbered(label, 200), numbered(&label.repeat(300_000 / label.len()), 2), numbered(label, 3)]
        .concat()
}

fn restart_all(cluster: &mut Cluster, overrides: &[&str]) -> Client {
    ALL.iter().for_each(|&node| cluster.restart(node, overrides).unwrap());
    cluster.wait_until_ready().unwrap();
    cluster.client()
}

/// Adds to each partition, and to what is expected of it.
fn append(client: &Client, topic: &str, logs: &mut [Vec<Vec<u8>>], label: &str) {
    for (partition, log) in (0..).zip(logs) {
        let values = mixed(&format!("{label} {partition} "));
        client.write(topic, partition, &values, &[("batch.num.messages", "20")]);
        log.extend(values);
    }
}

fn assert_holds(client: &Client, topic: &str, logs: &[Vec<Vec<u8>>]) {
    (0..).zip(logs).for_each(|(partition, log)| client.assert_holds(topic, partition, log));
}

#[test]
fn killing_every_broker_at_once_loses_nothing() {
    let mut cluster = Cluster::new(&[]);
    let mut client = cluster.client();
    let (topic, mut logs) = (client.topic(3, &[]), vec![Vec::new(); 3]);
    for incarnation in ["first", "second"] {
        append(&client, &topic, &mut logs, incarnation);
        cluster.kill(&ALL).unwrap();
        client = restart_all(&mut cluster, &[]);
        assert_holds(&client, &topic, &logs);
    }
}

#[test]
fn data_opens_with_any_number_of_shards_after_a_crash_or_a_clean_stop() {
    let mut cluster = Cluster::new(&["num.shards=2"]);
    let client = cluster.client();
    let (topic, mut logs) = (client.topic(4, &[]), vec![Vec::new(); 4]);
    append(&client, &topic, &mut logs, "on two");

    cluster.kill(&ALL).unwrap();
    append(&restart_all(&mut cluster, &["num.shards=3"]), &topic, &mut logs, "on three");

    ALL.iter().for_each(|&node| cluster.terminate(node).unwrap());
    let client = restart_all(&mut cluster, &["num.shards=1"]);
    append(&client, &topic, &mut logs, "on one");
    assert_holds(&client, &topic, &logs);
}

/// A topic that broker 1 leads, and that takes acks=all writes only with all three in sync.
fn led_by_the_first(client: &Client) -> String {
    let name = client.topic_on(&[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    assert_eq!(client.await_full_isr(&name)[0].leader, 1);
    name
}

#[test]
fn a_restarted_follower_catches_up() {
    let mut cluster = Cluster::new(&[]);
    let client = Client::new(&cluster.address(1));
    let (topic, sent) =
        (led_by_the_first(&client), [mixed("before "), mixed("while down "), mixed("after ")]);
    client.write(&topic, 0, &sent[0], &[]);

    cluster.kill(&[3]).unwrap();
    let leader_only = [("enable.idempotence", "false"), ("acks", "1"), ("max.in.flight", "1")];
    client.write(&topic, 0, &sent[1], &leader_only);

    cluster.restart_and_wait(3);
    // With min.insync.replicas=3, this is acknowledged only once the follower has all before it.
    client.write(&topic, 0, &sent[2], &[]);
    client.assert_holds(&topic, 0, &sent.concat());
    until("the follower is in sync", || {
        client.states(&topic).is_some_and(|states| states[0].isr.contains(&3))
    });
}

#[test]
fn a_paused_follower_holds_back_the_acknowledgement_and_the_consumers() {
    // The follower must stay in the ISR however slow this machine is.
    let mut cluster =
        Cluster::new(&["replica.lag.time.max.ms=600000", "broker.session.timeout.ms=600000"]);
    let topic = led_by_the_first(&Client::new(&cluster.address(1)));
    let [mut producer, mut consumer] = [(); 2].map(|()| Socket::connect(&cluster.address(1)));
    assert_eq!(producer.produce(&topic, &batch("on all", None)), Ok(0));

    cluster.pause(3).unwrap();
    producer.send_produce(&topic, &batch("on two", None));
    assert!(producer.stays_silent_for(Duration::from_millis(500)));
    consumer.send_fetch(&topic, 0, Duration::ZERO);
    assert_eq!(consumer.receive_fetch(), Ok(vec![b"on all".to_vec()]));

    cluster.resume(3).unwrap();
    assert_eq!(producer.receive_produce(), Ok(1));
}
