//! One broker's disk fills up.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;

use stave_bench::ClusterOptions;

use super::{SPREAD, Scene, brokers, cluster, padded};
use crate::harness::disk::SmallDisk;
use crate::harness::wire::{Socket, batch};
use crate::harness::{Cluster, until};
use crate::metrics::{await_answer, await_metrics};

const NODE: usize = 3;
const FULL: &str = "the disk is full";
/// The broker's journal and reserve leave about 19 MiB of this for records.
const DISK_MEBIBYTES: u64 = 48;

/// A cluster of `size` brokers, of which the last is on `disk`.
fn with_last_on(disk: &SmallDisk, size: usize) -> Cluster {
    let settings = ["log.dirs.allow.tmpfs=true", "num.shards=1", "memory.bytes=71303168"];
    let mut cluster = cluster(ClusterOptions { metrics: true, ..brokers(size, 0) }, &settings);
    cluster.kill(&[size]).unwrap();
    fs::remove_dir_all(cluster.data_directory(size)).unwrap();
    fs::create_dir(disk.path("data")).unwrap();
    symlink(disk.path("data"), cluster.data_directory(size)).unwrap();
    // The first process may have been killed just before it logged that it was active.
    let earlier_bytes = cluster.log(size).len();
    cluster.restart(size, &[]).unwrap();
    until("it serves from its new disk", || {
        cluster.log(size)[earlier_bytes..].contains("is Active")
    });
    cluster.wait_until_ready().unwrap();
    cluster
}

fn steps_aside_and_survives_a_restart(scene: &mut Scene) {
    scene.await_log(NODE, FULL);
    scene.await_absence(NODE);
    let warnings = scene.cluster.log(NODE).matches(FULL).count();
    scene.cluster.restart_and_wait(NODE);
    assert!(scene.cluster.log(NODE).matches(FULL).count() > warnings);
    scene.await_absence(NODE);
}

#[test]
fn a_broker_whose_disk_another_program_fills_steps_aside_until_there_is_room() {
    another_program_fills(SmallDisk::tmpfs(DISK_MEBIBYTES));
}

#[test]
fn a_broker_whose_xfs_another_program_fills_steps_aside_until_there_is_room() {
    let Some(disk) = SmallDisk::xfs(DISK_MEBIBYTES) else { return };
    another_program_fills(disk);
}

fn another_program_fills(disk: SmallDisk) {
    let mut scene = Scene::on(with_last_on(&disk, NODE), SPREAD);
    let filled = io::copy(&mut io::repeat(1), &mut File::create(disk.path("other")).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    steps_aside_and_survives_a_restart(&mut scene);
    let address = scene.cluster.metrics_address(NODE);
    await_answer(&address, "/readyz", 503, FULL);
    await_answer(&address, "/healthz", 200, "every shard answers");
    await_metrics(&address, &[("stave_disk_full", 1.0), ("stave_unfit_cores", 1.0)]);

    fs::remove_file(disk.path("other")).unwrap();
    await_answer(&address, "/readyz", 200, "healthy disk");
    scene.await_recovery();
    scene.verify();
}

#[test]
fn a_broker_that_fills_its_own_disk_steps_aside_until_retention_makes_room() {
    the_broker_fills(SmallDisk::tmpfs(DISK_MEBIBYTES));
}

#[test]
fn a_broker_that_fills_its_own_xfs_steps_aside_until_retention_makes_room() {
    let Some(disk) = SmallDisk::xfs(DISK_MEBIBYTES) else { return };
    the_broker_fills(disk);
}

fn the_broker_fills(disk: SmallDisk) {
    let mut scene = Scene::on(with_last_on(&disk, NODE), SPREAD);
    // Retention can remove nothing until the first segment ends, at more than the disk holds.
    let settings = [("segment.bytes", "28000000"), ("retention.bytes", "1")];
    let topic = scene.client().topic_on(&[&[3, 1, 2]], &settings);
    let values = padded(300, 100_000);
    scene.client().write(&topic, 0, &values[..250], &[]);
    steps_aside_and_survives_a_restart(&mut scene);

    scene.client().write(&topic, 0, &values[250..], &[]);
    scene.await_recovery();
    scene.await_full_isr(&topic);
    let kept = crate::harness::client::values(&scene.client().read(&topic, 0, values.len()));
    assert!(!kept.is_empty() && kept.len() < 50 && values.ends_with(&kept));
    scene.verify();
}

/// XFS refuses to allocate a range that is longer than its free space, even if most of it is allocated.
#[test]
fn one_segment_may_fill_xfs_and_deleting_its_topic_frees_it() {
    let Some(disk) = SmallDisk::xfs(100) else { return };
    let cluster = with_last_on(&disk, 1);
    let client = cluster.client();
    let (topic, free_bytes) = (client.topic_on(&[&[1]], &[]), disk.free_bytes());
    let (mut socket, large) =
        (Socket::connect(&cluster.address(1)), batch(&"x".repeat(900_000), None));
    let mut written_bytes = 0;
    while socket.produce(&topic, &large).is_ok() {
        written_bytes += large.len() as u64;
    }
    // The disk counts as full with 8 MiB free, and a segment of this size grows by 1 MiB at a time.
    assert!(written_bytes + (12 << 20) > free_bytes, "{written_bytes} of {free_bytes}");

    client.delete(&topic).unwrap();
    until("the disk has room again", || cluster.log(1).contains("the disk has room again"));
    let (topic, values) = (client.topic_on(&[&[1]], &[]), padded(3, 100_000));
    client.write(&topic, 0, &values, &[]);
    client.assert_holds(&topic, 0, &values);
}
