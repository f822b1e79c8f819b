//! Links between brokers fail, while clients still reach every broker.

use std::time::{Duration, Instant};

use stave_bench::{ClusterOptions, LinkState};

use super::{SPREAD, Scene, await_states, brokers, cluster, padded};
use crate::harness::until;
use crate::harness::wire::batch;

fn relayed(replicas: &[&[i32]]) -> Scene {
    Scene::on(cluster(ClusterOptions { relayed: true, ..brokers(3, 0) }, &[]), replicas)
}

fn set_links(scene: &Scene, node: usize, outward: LinkState, inward: LinkState) {
    for other in (1..=3).filter(|&other| other != node) {
        scene.cluster.set_link(node, other, outward);
        scene.cluster.set_link(other, node, inward);
    }
}

/// The controller leads a partition too, so both of its roles must move.
fn cut_off_the_controller(outward: LinkState, inward: LinkState) {
    let mut scene = relayed(SPREAD);
    let node = scene.socket(1).controller();
    set_links(&scene, node, outward, inward);
    scene.await_absence(node);
    set_links(&scene, node, LinkState::Open, LinkState::Open);
    scene.await_recovery();
    scene.verify();
}

#[test]
fn an_isolated_broker_is_replaced_and_returns() {
    cut_off_the_controller(LinkState::Cut, LinkState::Cut);
}

#[test]
fn a_broker_that_hears_but_is_not_heard_is_replaced_and_returns() {
    cut_off_the_controller(LinkState::Cut, LinkState::Open);
}

#[test]
fn a_broker_that_is_heard_but_does_not_hear_is_replaced_and_returns() {
    cut_off_the_controller(LinkState::Open, LinkState::Cut);
}

#[test]
fn a_leader_and_a_follower_that_lose_only_each_other_part_and_meet_again() {
    let mut scene = relayed(&[&[1, 2, 3]]);
    let controller = scene.socket(1).controller();
    let leader = scene.leader(&scene.topic);
    let follower = (1..=3).find(|node| ![leader, controller].contains(node)).unwrap();
    let witness = scene.cluster.address(6 - leader - follower);

    scene.cluster.set_link(leader, follower, LinkState::Cut);
    await_states(&witness, &scene.topic, "one of them has left the ISR", |state| {
        state.isr.len() < 3
    });
    scene.writer.await_progress();
    scene.cluster.set_link(leader, follower, LinkState::Open);
    scene.await_recovery();
    scene.verify();
}

#[test]
fn an_acknowledgement_waits_for_a_distant_follower() {
    const DELAY: Duration = Duration::from_millis(100);
    let scene = relayed(SPREAD);
    let topic = scene.client().topic_on(&[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    let leader = scene.leader(&topic);
    scene.cluster.set_link(leader, leader % 3 + 1, LinkState::Delayed(DELAY));
    let (mut socket, started) = (scene.socket(leader), Instant::now());
    let outcome = socket.produce(&topic, &batch("far", None));
    // Only a lower bound, which a slow machine cannot break.
    assert!(started.elapsed() >= DELAY, "{outcome:?} came too soon");
    scene.verify();
}

#[test]
fn a_batch_that_takes_longer_to_cross_than_a_link_may_be_silent_arrives() {
    let cluster = cluster(ClusterOptions { relayed: true, ..brokers(3, 0) }, &[]);
    let client = cluster.client();
    let topic = client.topic_on(&[&[1, 2]], &[("min.insync.replicas", "2")]);
    let leader = client.await_full_isr(&topic)[0].leader as usize;
    // With these timeouts a link may be silent for 2 s, and the batch takes 3.
    cluster.set_link(leader, 3 - leader, LinkState::Slow(300_000));
    client.write(&topic, 0, &padded(1, 900_000), &[("acks", "1"), ("enable.idempotence", "false")]);
    until("the follower has the batch", || client.watermarks(&topic, 0) == (0, 1));
}
