//! Topics that commit by a majority, under faults.

use super::{Scene, brokers, cluster};
use crate::harness::client::numbered;
use crate::harness::command::{run, stave, succeeded};
use crate::harness::until;

const MAJORITY: &str = "commit.quorum=majority";

#[test]
fn a_hung_follower_stops_no_write_and_is_not_elected_while_it_is_behind() {
    // With these timeouts, only a majority can keep writes going.
    let settings = [MAJORITY, "broker.session.timeout.ms=600000", "replica.lag.time.max.ms=600000"];
    let mut scene = Scene::on(cluster(brokers(3, 2), &settings), &[&[4, 5, 1]]);
    let topic = scene.client().topic_on(&[&[4, 5, 1]], &[]);
    scene.cluster.pause(5).unwrap();
    // This is far more than a socket holds.
    let values = numbered(&"x".repeat(500_000), 40);
    scene.client().write(&topic, 0, &values, &[]);
    scene.writer.await_progress();
    assert_eq!(scene.socket(4).states(&topic)[0].isr.len(), 3);

    scene.cluster.kill(&[4]).unwrap();
    scene.cluster.resume(5).unwrap();
    scene.await_absence(4);
    scene.client().assert_holds(&topic, 0, &values);
    scene.verify();
}

#[test]
fn the_scheme_changes_under_load_while_brokers_are_killed_and_stopped() {
    let mut scene = Scene::new(&["num.shards=2"]);
    for (node, scheme) in [(1, "majority"), (2, "isr"), (3, "majority"), (1, "majority")] {
        let (topic, bootstrap) = (&scene.topic, scene.cluster.bootstrap());
        let alter = format!("topic alter {topic} --config commit.quorum={scheme}");
        succeeded(run(&mut stave(&format!("{alter} --bootstrap-server {bootstrap}"))));
        scene.writer.await_progress();
        match node {
            3 => scene.cluster.terminate(node).unwrap(),
            _ => scene.cluster.kill(&[node]).unwrap(),
        }
        scene.await_absence(node);
        scene.restart(node);
    }
    scene.await_preferred_leaders();
    scene.verify();
}

#[test]
fn every_record_outlasts_a_crash_of_all_brokers() {
    let mut scene = Scene::new(&[MAJORITY]);
    scene.cluster.crash_and_restart();
    scene.await_recovery();
    scene.verify();
}

impl Scene {
    /// On a busy machine, a preferred leader may be too slow for one election.
    fn await_preferred_leaders(&self) {
        let elect = format!("cluster elect --bootstrap-server {}", self.cluster.bootstrap());
        until("the preferred replicas lead", || {
            run(&mut stave(&elect));
            self.socket(1).states(&self.topic).iter().all(|state| state.leader == state.replicas[0])
        });
    }
}
