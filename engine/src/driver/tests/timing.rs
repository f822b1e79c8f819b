//! A delay in one stage of one replica is attributed there.

use stave_protocol::stages::{Recorder, Stage, Write};

use super::*;

const DELAY: Duration = Duration::from_millis(70);

/// The stages of an acknowledged write that took any time, in milliseconds, and who was last.
fn path(cluster: &Cluster, appended: &Appended) -> (Vec<(Stage, u64)>, i32) {
    assert_eq!(cluster.leader().acknowledged(appended).now_or_never(), Some(Ok(())));
    let (timeline, zero) = (cluster.leader().timeline(appended).unwrap(), Duration::ZERO);
    let mut recorder = Recorder::new(BrokerId(0));
    recorder.record(&Write {
        decode: zero,
        hop: zero,
        append: zero,
        timeline,
        response: zero,
        total: DELAY,
    });
    let path = recorder.snapshot().summary().unwrap().typical;
    let steps = path.steps.iter().map(|step| (step.stage, (step.us / 1e3).round() as u64));
    (steps.filter(|&(_, ms)| ms > 0).collect(), path.last_replicas[0].broker.0)
}

impl Cluster {
    fn delay(&mut self) {
        self.settle();
        self.now.set(self.now.get() + DELAY);
    }
}

#[test]
fn a_slow_flush_is_that_replicas_and_so_is_the_next_writes_wait_for_it() {
    for (slow, wait, write) in [
        (0, Stage::JournalWait, Stage::JournalWrite),
        (1, Stage::FollowerWait, Stage::FollowerWrite),
        (2, Stage::FollowerWait, Stage::FollowerWrite),
    ] {
        let mut cluster = Cluster::new();
        let held = cluster.nodes[slow].gate.try_lock_owned().unwrap();
        let first = cluster.append(10, None, Acks::All).unwrap();
        cluster.delay();
        let second = cluster.append(10, None, Acks::All).unwrap();
        cluster.delay();
        drop(held);
        cluster.settle();
        assert_eq!(path(&cluster, &first), (vec![(write, 140)], slow as i32));
        assert_eq!(path(&cluster, &second), (vec![(wait, 70)], slow as i32));
    }
}

#[test]
fn a_commit_that_overlaps_another_waits_until_that_has_ended() {
    let mut cluster = Cluster::new();
    let (held, (_, before)) =
        (cluster.nodes[0].gate.try_lock_owned().unwrap(), cluster.leader().flushes());
    cluster.append(10, None, Acks::All).unwrap();
    cluster.delay();
    let second = cluster.append(40_000, None, Acks::All).unwrap();
    cluster.delay();
    assert_eq!(cluster.leader().manager.borrow().store.commits.running(), 2);
    drop(held);
    cluster.settle();
    assert_eq!(path(&cluster, &second), (vec![(Stage::JournalWait, 70)], 0));
    assert_eq!(cluster.leader().flushes().1 - before, 2 * DELAY);
}

#[test]
fn a_slow_link_is_the_way_to_that_follower() {
    for slow in [1, 2] {
        let mut cluster = Cluster::new();
        let held = cluster.wires.remove(&slow).unwrap();
        let appended = cluster.append(10, None, Acks::All).unwrap();
        cluster.delay();
        cluster.wires.insert(slow, held);
        cluster.settle();
        assert_eq!(path(&cluster, &appended), (vec![(Stage::FollowerWay, 70)], slow as i32));
    }
}

#[test]
fn waiting_for_a_dead_follower_to_leave_the_isr_is_the_watermarks() {
    let mut cluster = Cluster::new();
    cluster.wires.remove(&2);
    let appended = cluster.append(10, None, Acks::All).unwrap();
    cluster.delay();
    cluster.state.isr = vec![BrokerId(0), BrokerId(1)];
    cluster.publish();
    assert_eq!(path(&cluster, &appended), (vec![(Stage::Watermark, 70)], 2));
}

#[test]
fn acks_1_waits_for_no_follower() {
    let mut cluster = Cluster::new();
    let _held = cluster.nodes[1].gate.try_lock_owned().unwrap();
    let appended = cluster.append(10, None, Acks::Leader).unwrap();
    cluster.delay();
    assert_eq!(path(&cluster, &appended), (vec![], 0));
}
