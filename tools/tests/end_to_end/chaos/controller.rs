//! The metadata quorum loses members, is far apart, and has brokers outside it.

use std::fs;
use std::process::Command;
use std::time::Duration;

use stave_bench::{ClusterOptions, LinkState};

use super::{Scene, await_states, brokers, cluster};
use crate::harness::client::{Client, numbered};
use crate::harness::command::scratch;
use crate::harness::wire::Socket;
use crate::harness::{Cluster, eventually, until};
use crate::metrics::current;

#[test]
fn writes_go_on_without_a_quorum_and_elections_resume_with_it() {
    // Nothing can undo a needless fencing while the quorum is away, so none may happen.
    let patient = ["broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000"];
    let mut scene = Scene::on(cluster(brokers(3, 1), &patient), &[&[3, 4], &[4, 3]]);
    scene.cluster.kill(&[1, 2]).unwrap();
    for _ in 0..20 {
        scene.writer.await_progress();
    }

    // It cannot register, so the partition that it led has no working leader.
    scene.cluster.restart(4, &[]).unwrap();
    scene.restart(1);
    scene.restart(2);
    scene.client().topic(1, &[]);
    scene.verify();
}

#[test]
fn a_voter_that_returns_with_an_empty_disk_gets_its_records_and_its_vote_back() {
    let mut scene = Scene::new(&[]);
    let pair = scene.client().topic_on(&[&[1, 2]], &[("unclean.leader.election.enable", "true")]);
    let values = numbered("before ", 100);
    scene.client().write(&pair, 0, &values, &[]);

    scene.cluster.kill(&[1]).unwrap();
    scene.await_absence(1);
    fs::remove_dir_all(scene.cluster.data_directory(1)).unwrap();
    scene.restart(1);
    scene.await_full_isr(&pair);

    // This election needs its vote, and leaves it with the only copy.
    scene.cluster.kill(&[2]).unwrap();
    scene.await_absence(2);
    await_states(&scene.cluster.address(1), &pair, "it leads", |state| state.leader == 1);
    scene.client().assert_holds(&pair, 0, &values);
    scene.verify();
}

#[test]
fn a_broker_without_a_vote_leads_follows_and_fails_like_any_other() {
    let mut scene = Scene::on(cluster(brokers(3, 1), &[]), &[&[4, 1, 2], &[1, 4, 3]]);
    scene.cluster.kill(&[4]).unwrap();
    scene.await_absence(4);
    scene.restart(4);

    // It must keep up with the metadata when a voter goes, too.
    scene.cluster.kill(&[3]).unwrap();
    scene.await_absence(3);
    let client = Client::new(&scene.cluster.address(4));
    let (own, values) = (client.topic_on(&[&[4]], &[]), numbered("alone ", 10));
    client.write(&own, 0, &values, &[]);
    client.assert_holds(&own, 0, &values);
    scene.verify();
}

#[test]
fn a_voter_that_returns_with_an_older_copy_of_its_disk_joins_as_a_new_member() {
    let (mut scene, aside) = (Scene::new(&[]), scratch());
    let node = scene.socket(1).controller() % 3 + 1;
    let (data, copy) = (scene.cluster.data_directory(node), aside.path().join("copy"));
    scene.cluster.terminate(node).unwrap();
    assert!(Command::new("cp").arg("-a").arg(&data).arg(&copy).status().unwrap().success());
    scene.restart(node);
    scene.cluster.terminate(node).unwrap();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&copy, &data).unwrap();
    scene.restart(node);

    // This election needs its vote.
    let other = node % 3 + 1;
    scene.cluster.kill(&[other]).unwrap();
    scene.await_absence(other);
    scene.verify();
}

#[test]
fn voters_300_ms_apart_keep_a_controller_and_elect_the_next() {
    let mut cluster = Cluster::shaped(ClusterOptions { relayed: true, ..brokers(3, 0) }, &[]);
    for (from, to) in [(1, 2), (2, 1), (1, 3), (3, 1), (2, 3), (3, 2)] {
        cluster.set_link(from, to, LinkState::Delayed(Duration::from_millis(150)));
    }
    cluster.client().topic_on(&[&[1]], &[]);
    let old = Socket::connect(&cluster.address(1)).controller();
    cluster.kill(&[old]).unwrap();
    let survivor = cluster.address(old % 3 + 1);
    until("another is the controller", || Socket::connect(&survivor).controller() != old);
    Client::new(&survivor).topic_on(&[&[old as i32 % 3 + 1]], &[]);
}

#[test]
fn a_controller_that_no_majority_answers_says_that_it_is_none() {
    let mut cluster = cluster(ClusterOptions { metrics: true, ..brokers(3, 0) }, &[]);
    let is_controller = |cluster: &Cluster, node| {
        current(&cluster.metrics_address(node), "stave_controller") == 1.0
    };
    let last = eventually("there is one", || (1..=3).find(|&node| is_controller(&cluster, node)));
    cluster.kill(&Vec::from_iter((1..=3).filter(|&node| node != last))).unwrap();
    until("it gives up the role", || !is_controller(&cluster, last));
    until("it says why", || cluster.log(last).contains("there is no controller"));
}
