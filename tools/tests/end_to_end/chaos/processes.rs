//! Brokers are killed, frozen and restarted.

use super::{Scene, brokers, cluster};

#[test]
fn each_broker_in_turn_is_killed() {
    let mut scene = Scene::new(&["num.shards=2"]);
    for node in 1..=3 {
        scene.cluster.kill(&[node]).unwrap();
        scene.await_absence(node);
        scene.restart(node);
    }
    scene.verify();
}

#[test]
fn a_follower_and_then_the_leader_freeze_and_thaw() {
    let mut scene = Scene::on(cluster(brokers(3, 0), &[]), &[&[1, 2, 3]]);
    for is_leader in [false, true] {
        let leader = scene.leader(&scene.topic);
        let node = if is_leader { leader } else { leader % 3 + 1 };
        scene.cluster.pause(node).unwrap();
        scene.await_absence(node);
        scene.cluster.resume(node).unwrap();
        scene.await_recovery();
    }
    scene.verify();
}

#[test]
fn a_rolling_restart_fails_no_write() {
    let mut scene = Scene::new(&[]);
    for node in 1..=3 {
        scene.cluster.terminate(node).unwrap();
        scene.await_absence(node);
        scene.restart(node);
    }
    scene.verify();
}
