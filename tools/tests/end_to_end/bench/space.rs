//! A bench never fills a cluster's disks.

use stave_bench::ClusterOptions;

use super::*;
use crate::harness::disk::SmallDisk;

#[test]
fn a_load_at_the_maximum_rate_stops_with_its_figures_before_a_small_disk_is_full() {
    let disk = SmallDisk::tmpfs(120);
    let shape = ClusterOptions { brokers: 1, ..ClusterOptions::default() };
    let directory = format!("log.dirs={}", disk.path("data").display());
    let cluster = Cluster::shaped(
        shape,
        &[&directory, "log.dirs.allow.tmpfs=true", "memory.bytes=71303168", "num.shards=1"],
    );
    let (exit, report) = Bench::on(&cluster, "--rate max --duration 1h").finish(1);
    exit.assert_refused("could fill a broker's disk");
    let run = &report["runs"][0];
    assert_fields(run, json!({"interrupted": true, "warm_up_s": 0.0}));
    assert!(run["mb_per_s"].as_f64() > Some(0.0) && run["verdict"].is_object(), "{run:#}");
    assert!(!cluster.log(1).contains("the disk is full"));
    let client = cluster.client();
    until("its topic is gone", || client.topic_names().is_empty());
}

#[test]
fn max_write_bounds_a_load_its_transactions_and_its_backlog() {
    let cluster = Cluster::shared();
    for load in ["--rate max", "--rate max --transaction 100", "--backlog 100"] {
        let line = format!(
            "bench --bootstrap-server {} --max-write 2 --duration 1h {load}",
            cluster.bootstrap()
        );
        run(&mut stave(&line)).assert_refused("that is --max-write");
    }
}
