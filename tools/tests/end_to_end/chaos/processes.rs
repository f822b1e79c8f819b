//! Brokers are killed, frozen and restarted.

use std::ptr::null_mut;
use std::{fs, io};

use super::{SPREAD, Scene, brokers, cluster};
use crate::harness::{Cluster, skip};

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
fn a_broker_with_a_stuck_shard_is_fenced_and_returns_when_the_shard_runs_again() {
    let mut scene = Scene::on(Cluster::new(&["num.shards=1"]), SPREAD);
    let tasks = fs::read_dir(format!("/proc/{}/task", scene.cluster.pid(1).unwrap())).unwrap();
    let shards = tasks.map(Result::unwrap).filter(|task| {
        fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "shard-0\n")
    });
    let ids = shards.map(|task| task.file_name().to_str().unwrap().parse::<i32>().unwrap());
    let thread = ids.min().unwrap();
    // SAFETY: none of the requests below reads or writes through its two pointers.
    let trace =
        |request| unsafe { libc::ptrace(request, thread, null_mut::<u8>(), null_mut::<u8>()) };
    if trace(libc::PTRACE_SEIZE) != 0 {
        return skip(&format!("cannot stop one thread: {}", io::Error::last_os_error()));
    }
    assert_eq!(trace(libc::PTRACE_INTERRUPT), 0);
    // SAFETY: the status may be null.
    assert_eq!(unsafe { libc::waitpid(thread, null_mut(), libc::__WALL) }, thread);
    let fenced = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scene.await_absence(1)));
    // A broker with a traced thread could not be cleaned up.
    assert_eq!(trace(libc::PTRACE_DETACH), 0);
    fenced.unwrap();
    scene.await_log(1, "a shard has not answered");
    scene.await_recovery();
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
