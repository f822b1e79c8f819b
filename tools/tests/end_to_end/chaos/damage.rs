//! A byte changes on a broker's disk, or its files are missing, short or old.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Scene, await_states, brokers, cluster, padded};
use crate::harness::client::Client;
use crate::harness::command::{run, scratch, stave};
use crate::harness::wire::Socket;
use crate::harness::{Cluster, eventually, until};

/// Old records are on the disk and nowhere else.
const SMALL_CACHE: [&str; 2] = ["num.shards=1", "memory.bytes=71303168"];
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

/// Flips a bit of `value` where a file in `directory` has it.
fn flip(scene: &Scene, node: usize, directory: &str, value: &[u8]) {
    let (directory, start) = (scene.cluster.data_directory(node).join(directory), &value[..8]);
    let (path, position) = eventually("the record is on the disk", || {
        fs::read_dir(&directory).unwrap().find_map(|entry| {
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

/// The files among a broker's segments that have this extension.
fn files(cluster: &Cluster, node: usize, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cluster.data_directory(node).join("segments")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn await_description(cluster: &Cluster, text: &str) {
    until(&format!("the cluster's description has {text:?}"), || {
        let line = format!("cluster describe --bootstrap-server {}", cluster.bootstrap());
        run(&mut stave(&line)).stdout.contains(text)
    });
}

#[test]
fn a_broker_whose_segments_are_missing_or_short_is_in_sync_only_once_it_has_them_again() {
    let (mut scene, values) = (Scene::new(&SMALL_CACHE), several_segments());
    let topic = filled(&scene, &[1, 2], &values);
    // A start moves all that the journal has into segments.
    scene.restart(1);
    scene.await_full_isr(&topic);
    scene.cluster.kill(&[1]).unwrap();
    await_states(&scene.cluster.address(2), &topic, "1 has left", |state| state.isr == [2]);
    for (number, path) in files(&scene.cluster, 1, "log").iter().enumerate() {
        let length = fs::metadata(path).unwrap().len();
        match number % 2 {
            0 => fs::remove_file(path).unwrap(),
            _ => File::options().write(true).open(path).unwrap().set_len(length / 2).unwrap(),
        }
    }
    scene.restart(1);
    scene.await_log(1, "is missing or short");
    assert_holds_alone(scene, 1, &topic, &values);
}

#[test]
fn a_batch_with_no_intact_copy_is_reported_and_costs_neither_its_neighbour_nor_the_disk() {
    let mut cluster = cluster(brokers(1, 2), &["log.scrub.interval.ms=200"]);
    let (client, values) = (cluster.client(), padded(4, 30_000));
    let topic = client.topic_on(&[&[2, 3]], &[]);
    client.write(&topic, 0, &values, &[("batch.num.messages", "1")]);
    // A start moves all that the journal has into segments.
    for node in [2, 3] {
        cluster.restart_and_wait(node);
    }
    // Neither may be repaired before the other is corrupt.
    [2, 3].into_iter().for_each(|node| cluster.pause(node).unwrap());
    // The first three batches share an entry of the index.
    for (node, damaged) in [(2, 1..3), (3, 2..3)] {
        let path = &files(&cluster, node, "log")[0];
        let file = File::options().write(true).open(path).unwrap();
        damaged.for_each(|batch| file.write_all_at(b"rot", batch * 30_000 + 20_000).unwrap());
        file.sync_all().unwrap();
    }
    [2, 3].into_iter().for_each(|node| cluster.resume(node).unwrap());
    await_description(
        &cluster,
        &format!("no replica has an intact copy of offsets 2 to 2 of {topic}-0"),
    );
    until("both know of the loss, and 2 is repaired", || {
        cluster.log(2).contains(REPAIRED)
            && [2, 3].iter().all(|&node| cluster.log(node).contains("no replica has"))
    });
    let leader = client.await_full_isr(&topic)[0].leader as usize;
    let mut socket = Socket::connect(&cluster.address(leader));
    for _ in 0..20 {
        let fetched = [1, 2].map(|offset| {
            socket.send_fetch(&topic, offset, Duration::from_secs(1));
            socket.receive_fetch()
        });
        assert!(fetched == [Ok(values[1..2].to_vec()), Err(ResponseError::KafkaStorageError)]);
    }
    assert_eq!([2, 3].map(|node| files(&cluster, node, "log").len()), [2, 1]);
    assert_eq!(cluster.log(2).matches(REPAIRED).count(), 1);
}

#[test]
fn committed_records_that_a_leader_lacks_are_kept_and_shown_until_the_operator_removes_them() {
    let (mut cluster, copy) = (cluster(brokers(1, 2), &[]), scratch());
    let (client, values) = (Client::new(&cluster.address(1)), padded(4, 100));
    let topic = client.topic_on(&[&[2, 3]], &[("min.insync.replicas", "1")]);
    let (witness, data) = (cluster.address(1), cluster.data_directory(2));
    let copy_logs = |from: &Path, to: &Path| {
        for directory in ["journals", "segments"] {
            _ = fs::remove_dir_all(to.join(directory));
            assert!(
                Command::new("cp")
                    .arg("-a")
                    .arg(from.join(directory))
                    .arg(to)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    };
    client.write(&topic, 0, &values[..1], &[]);
    cluster.terminate(2).unwrap();
    copy_logs(&data, copy.path());
    cluster.restart(2, &[]).unwrap();
    await_states(&witness, &topic, "2 is back", |state| state.isr.len() == 2);
    // Each write takes the HW of the one before it to both disks.
    values[1..].chunks(1).for_each(|value| client.write(&topic, 0, value, &[]));

    // With one replica in sync, nothing can tell that its disk has gone back in time.
    cluster.terminate(3).unwrap();
    await_states(&witness, &topic, "2 is alone", |state| state.isr == [2]);
    cluster.terminate(2).unwrap();
    copy_logs(copy.path(), &data);
    cluster.restart(2, &[]).unwrap();
    await_states(&witness, &topic, "2 leads", |state| state.leader == 2);
    for _ in 0..2 {
        cluster.restart(3, &[]).unwrap();
        await_description(&cluster, "broker 3 had committed records that their leader lacked");
    }
    assert!(cluster.log(3).contains("the leader lacks committed offsets 1 to"));
    let [orphan] = &files(&cluster, 3, "orphan")[..] else { panic!("there is not one orphan") };
    let bytes = fs::read(orphan).unwrap();
    let is_kept = |value: &Vec<u8>| bytes.windows(value.len()).any(|some| some == value);
    assert_eq!(Vec::from_iter(values.iter().map(is_kept)), [false, true, true, true]);
    fs::remove_file(orphan).unwrap();
    await_description(&cluster, "Healthy");
}
