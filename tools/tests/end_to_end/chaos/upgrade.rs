//! A cluster of the last release is upgraded, one node at a time, while it is written to.
//!
//! ```sh
//! STAVE_LAST_RELEASE=/path/to/stave cargo test --test end_to_end upgrade -- --ignored
//! ```

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use stave_bench::ClusterOptions;

use super::{SPREAD, Scene, brokers, cluster};
use crate::harness::command::scratch;
use crate::harness::{STAVE, until};

#[test]
#[ignore = "it needs the last release's binary"]
fn a_cluster_rolls_forward_and_can_go_back_until_its_last_node_is_upgraded() {
    let (old, home) = (std::env::var("STAVE_LAST_RELEASE").unwrap(), scratch());
    let executable = home.path().join("stave");
    let install = |release: &str| {
        _ = fs::remove_file(&executable);
        symlink(Path::new(release).canonicalize().unwrap(), &executable).unwrap();
    };
    install(&old);
    let shape = ClusterOptions { executable: executable.clone(), ..brokers(3, 0) };
    let mut scene = Scene::on(cluster(shape, &[]), SPREAD);
    for (node, release) in [(1, STAVE), (2, STAVE), (1, &old), (3, STAVE), (1, STAVE)] {
        install(release);
        scene.cluster.terminate(node).unwrap();
        scene.restart(node);
    }

    let identity = scene.cluster.data_directory(2).join("identity");
    until("the cluster is in format 2", || fs::read(&identity).unwrap()[8] == 2);
    install(&old);
    scene.cluster.restart(2, &[]).unwrap();
    scene.await_log(2, "has format version 2");
    install(STAVE);
    scene.restart(2);
    scene.verify();
}
