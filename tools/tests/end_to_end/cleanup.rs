//! However `stave dev` and `stave bench` end, they leave nothing running and nothing on disk.

use std::fs;

use rustix::process::{Signal, kill_process};

use crate::harness::client::{Client, numbered};
use crate::harness::command::{
    Job, assert_nothing_left, brokers_under, run, scratch, stave, stave_with_little_memlock,
};
use crate::harness::{Cluster, until};

const ENDLESS_BENCH: &str = "bench --rate 100 --duration 1h";

#[test]
fn dev_serves_at_the_address_that_it_prints_until_ctrl_c() {
    let parent = scratch();
    let mut job = Job::start(stave("dev --brokers 2 --data-dir").arg(parent.path()));
    let setting = job.await_word("bootstrap.servers=");
    assert_eq!(brokers_under(parent.path()).len(), 2);
    let (client, sent) = (Client::new(setting.split_once('=').unwrap().1), numbered("record ", 3));
    client.write("greeting", 0, &sent, &[]);
    client.assert_holds("greeting", 0, &sent);
    drop(client);

    assert_eq!(job.end_with(Signal::INT).code, Some(0));
    assert_nothing_left(parent.path());
}

#[test]
fn a_signal_during_start_up_leaves_nothing() {
    for (command, signal, code) in [
        ("dev", Signal::TERM, 0),
        (ENDLESS_BENCH, Signal::INT, 130),
        (ENDLESS_BENCH, Signal::HUP, 129),
    ] {
        let parent = scratch();
        let job = Job::start(stave(command).arg("--data-dir").arg(parent.path()));
        until("its directory appears", || fs::read_dir(parent.path()).unwrap().count() > 0);
        assert_eq!(job.end_with(signal).code, Some(code), "{command}");
        assert_nothing_left(parent.path());
    }
}

#[test]
fn ctrl_c_during_the_warm_up_leaves_nothing_and_no_report() {
    let parent = scratch();
    let mut command = stave(&format!("{ENDLESS_BENCH} --warm-up 1h"));
    command.args(["--consumers", "1", "--json"]).arg(parent.path().join("report.json"));
    let mut job = Job::start(command.arg("--data-dir").arg(parent.path()));
    job.await_word("stave-bench-");
    assert_eq!(brokers_under(parent.path()).len(), 3);
    assert_eq!(job.end_with(Signal::INT).code, Some(130));
    assert_nothing_left(parent.path());
}

#[test]
fn an_interrupted_bench_deletes_its_topic_from_a_given_cluster() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let mut job =
        Job::start(stave(ENDLESS_BENCH).args(["--bootstrap-server", &cluster.bootstrap()]));
    let topic = job.await_word("stave-bench-");
    client.await_full_isr(&topic);
    assert_eq!(job.end_with(Signal::TERM).code, Some(143));
    until("its topic is gone", || !client.topic_names().contains(&topic));
}

#[test]
fn brokers_die_with_a_parent_that_is_killed() {
    let parent = scratch();
    let mut job = Job::start(stave(ENDLESS_BENCH).arg("--data-dir").arg(parent.path()));
    job.await_word("Starting");
    assert_eq!(brokers_under(parent.path()).len(), 3);
    assert_eq!(job.end_with(Signal::KILL).code, None);
    until("the brokers are gone", || brokers_under(parent.path()).is_empty());
}

#[test]
fn a_broker_that_dies_ends_the_bench_with_an_error() {
    let parent = scratch();
    let mut job = Job::start(stave(ENDLESS_BENCH).arg("--data-dir").arg(parent.path()));
    job.await_word("stave-bench-");
    kill_process(brokers_under(parent.path())[0], Signal::KILL).unwrap();
    let exit = job.finish();
    assert_eq!(exit.code, Some(1));
    assert!(exit.stderr.contains("error: broker ") && exit.stderr.contains("SIGKILL"), "{exit:#?}");
    assert_nothing_left(parent.path());
}

#[test]
fn a_broker_that_cannot_start_is_quoted() {
    for command in ["dev", "bench"] {
        let parent = scratch();
        let exit = run(stave_with_little_memlock(command).arg("--data-dir").arg(parent.path()));
        assert_eq!(exit.code, Some(1));
        assert!(exit.stderr.contains("memlock") && exit.stderr.contains("fix: "), "{exit:#?}");
        assert_nothing_left(parent.path());
    }
}
