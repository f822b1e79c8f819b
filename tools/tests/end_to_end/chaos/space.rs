//! One broker's disk fills up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use stave_bench::ClusterOptions;

use super::{SPREAD, Scene, brokers, cluster, padded};
use crate::harness::command::scratch;
use crate::harness::until;
use crate::metrics::{await_answer, await_metrics};

const NODE: usize = 3;
const FULL: &str = "the disk is full";

/// 48 MiB of tmpfs, which any user may mount in namespaces of their own. The process that holds
/// them ends with its input, and the rest of us get in through its working directory.
struct SmallDisk(Child);

impl SmallDisk {
    fn mount() -> Self {
        let point = scratch();
        let script =
            r#"mount -t tmpfs -o size=48m tmpfs "$0" && cd "$0" && echo mounted && read _"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(point.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut disk = Self(command.spawn().expect("this test needs util-linux's unshare"));
        let said = BufReader::new(disk.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs user namespaces, to mount a small tmpfs");
        // Removing the mount point only detaches it, and the working directory keeps it alive.
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.0.id()).into()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The broker's journal and reserve leave it about 19 MiB for records.
fn on_a_small_disk(disk: &SmallDisk) -> Scene {
    let settings = ["log.dirs.allow.tmpfs=true", "num.shards=1", "memory.bytes=77594624"];
    let mut cluster = cluster(ClusterOptions { metrics: true, ..brokers(3, 0) }, &settings);
    cluster.kill(&[NODE]).unwrap();
    fs::remove_dir_all(cluster.data_directory(NODE)).unwrap();
    fs::create_dir(disk.path("data")).unwrap();
    symlink(disk.path("data"), cluster.data_directory(NODE)).unwrap();
    cluster.restart(NODE, &[]).unwrap();
    until("it serves from its new disk", || cluster.log(NODE).matches("is Active").count() > 1);
    cluster.wait_until_ready().unwrap();
    Scene::on(cluster, SPREAD)
}

fn steps_aside_and_survives_a_restart(scene: &mut Scene) {
    scene.await_log(NODE, FULL);
    scene.await_absence(NODE);
    let warnings = scene.cluster.log(NODE).matches(FULL).count();
    scene.cluster.restart(NODE, &[]).unwrap();
    scene.cluster.wait_until_ready().unwrap();
    assert!(scene.cluster.log(NODE).matches(FULL).count() > warnings);
    scene.await_absence(NODE);
}

#[test]
fn a_broker_whose_disk_another_program_fills_steps_aside_until_there_is_room() {
    let disk = SmallDisk::mount();
    let mut scene = on_a_small_disk(&disk);
    let filled = io::copy(&mut io::repeat(1), &mut File::create(disk.path("other")).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    steps_aside_and_survives_a_restart(&mut scene);
    let address = scene.cluster.metrics_address(NODE);
    await_answer(&address, "/readyz", 503, FULL);
    await_answer(&address, "/healthz", 200, "every core answers");
    await_metrics(&address, &[("stave_disk_full", 1.0), ("stave_unfit_cores", 1.0)]);

    fs::remove_file(disk.path("other")).unwrap();
    await_answer(&address, "/readyz", 200, "fit disk");
    scene.await_recovery();
    scene.verify();
}

#[test]
fn a_broker_that_fills_its_own_disk_steps_aside_until_retention_makes_room() {
    let disk = SmallDisk::mount();
    let mut scene = on_a_small_disk(&disk);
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
