//! The metadata quorum loses members, and has brokers outside it.

use std::fs;

use super::{Scene, await_states, brokers, cluster};
use crate::harness::client::{Client, numbered};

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
