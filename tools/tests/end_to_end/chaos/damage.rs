//! A byte changes on a broker's disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Scene, await_states, padded};
use crate::harness::{eventually, until};

/// Old records are on the disk and nowhere else.
const SMALL_CACHE: [&str; 2] = ["num.shards=1", "memory.bytes=77594624"];
const DAMAGED: usize = 7;
const REPAIRED: &str = "repaired damaged records";

/// A topic of one partition with a batch for each value. Whichever replica is left may lead it.
fn filled(scene: &Scene, replicas: &[i32], values: &[Vec<u8>]) -> String {
    let settings = [("segment.bytes", "1048576"), ("unclean.leader.election.enable", "true")];
    let client = scene.client();
    let topic = client.topic_on(&[replicas], &settings);
    client.write(&topic, 0, values, &[("batch.num.messages", "1")]);
    topic
}

fn several_segments() -> Vec<Vec<u8>> {
    padded(40, 100_000)
}

/// Flips a bit of `value` where a file in `folder` has it.
fn flip(scene: &Scene, node: usize, folder: &str, value: &[u8]) {
    let (folder, start) = (scene.cluster.data_directory(node).join(folder), &value[..8]);
    let (path, position) = eventually("the record is on the disk", || {
        fs::read_dir(&folder).unwrap().find_map(|entry| {
            let path = entry.unwrap().path();
            let position = fs::read(&path).ok()?.windows(8).position(|bytes| bytes == start)?;
            Some((path, position))
        })
    });
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[start[0] ^ 1], position as u64).unwrap();
    file.sync_all().unwrap();
}

/// Whether a fetch from `offset` gets records, which must be the right ones.
fn fetch(
    scene: &Scene,
    node: usize,
    topic: &str,
    values: &[Vec<u8>],
    offset: usize,
) -> Result<(), ResponseError> {
    let mut socket = scene.socket(node);
    eventually("the broker leads, and answers with records or an error", || {
        socket.send_fetch(topic, offset as i64, Duration::from_secs(1));
        match socket.receive_fetch() {
            Err(ResponseError::NotLeaderOrFollower) => None,
            Err(error) => Some(Err(error)),
            Ok(served) => {
                assert!(values[offset..].starts_with(&served), "wrong bytes from offset {offset}");
                (!served.is_empty()).then_some(Ok(()))
            }
        }
    })
}

/// Kills the other of brokers 1 and 2, so that all that is read comes from `node`.
fn assert_holds_alone(mut scene: Scene, node: usize, topic: &str, values: &[Vec<u8>]) {
    scene.await_full_isr(topic);
    scene.cluster.kill(&[3 - node]).unwrap();
    let address = scene.cluster.address(node);
    await_states(&address, topic, "it leads alone", |state| state.isr == [node as i32]);
    scene.client().assert_holds(topic, 0, values);
    scene.verify();
}

#[test]
fn damage_that_a_read_finds_is_never_served_and_is_repaired() {
    let (scene, values) = (Scene::new(&SMALL_CACHE), several_segments());
    let topic = filled(&scene, &[1, 2], &values);
    let leader = scene.leader(&topic);
    flip(&scene, leader, "segments", &values[DAMAGED]);
    until("the record is served", || fetch(&scene, leader, &topic, &values, DAMAGED).is_ok());
    scene.await_log(leader, REPAIRED);
    assert_holds_alone(scene, leader, &topic, &values);
}

#[test]
fn damage_that_nobody_reads_is_found_and_repaired_by_the_scrubber() {
    let scene = Scene::new(&[&SMALL_CACHE[..], &["log.scrub.interval.ms=200"]].concat());
    let values = several_segments();
    let topic = filled(&scene, &[1, 2], &values);
    let follower = 3 - scene.leader(&topic);
    flip(&scene, follower, "segments", &values[DAMAGED]);
    scene.await_log(follower, REPAIRED);
    assert_holds_alone(scene, follower, &topic, &values);
}

#[test]
fn damage_to_the_only_replica_costs_one_batch_and_is_reported() {
    let (scene, values) = (Scene::new(&SMALL_CACHE), several_segments());
    let topic = filled(&scene, &[1], &values);
    flip(&scene, 1, "segments", &values[DAMAGED]);
    let refusals: Vec<_> = (0..values.len())
        .filter_map(|offset| Some((offset, fetch(&scene, 1, &topic, &values, offset).err()?)))
        .collect();
    assert_eq!(refusals, [(DAMAGED, ResponseError::KafkaStorageError)]);
    scene.await_log(1, &format!("offsets {DAMAGED} to {DAMAGED} in segments/"));
    scene.verify();
}

#[test]
fn a_damaged_journal_is_rebuilt_from_the_other_replicas() {
    // Large enough that no checkpoint retires the damaged group.
    let (mut scene, values) = (Scene::new(&["journal.bytes=67108864"]), padded(20, 100));
    let topic = filled(&scene, &[1, 2], &values);
    // Later groups are what tells damage from a torn write.
    scene.writer.await_progress();
    scene.await_full_isr(&topic);
    scene.cluster.kill(&[1]).unwrap();
    scene.await_absence(1);
    flip(&scene, 1, "journals", &values[DAMAGED]);
    scene.restart(1);
    scene.await_log(1, "a journal or manifest is damaged");
    assert_holds_alone(scene, 1, &topic, &values);
}
