//! `stave bench` with transactions and with a group.

use rustix::process::Signal;
use serde_json::json;

use super::{Bench, assert_ascending, assert_clean, assert_fields};
use crate::harness::{Cluster, until};

#[test]
fn transactions_of_any_shape_are_timed_to_their_commits_and_read_back() {
    let cluster = Cluster::shared();
    // Fewer records than partitions, more, and more than a batch holds.
    for shape in ["--transaction 2", "--transaction 10", "--transaction 20 --batch-size 3000"] {
        let load = "--rate 200 --duration 300ms --warm-up 0s --producers 2 --consumers 1";
        let (exit, report) = Bench::on(&cluster, &format!("{shape} {load}")).finish(0);
        let run = &report["runs"][0];
        assert_clean(run, 60);
        assert_fields(run, json!({"read_back": 60, "transaction_version": 2}));
        assert_ascending(&run["ack_latency_us"]);
        assert_ascending(&run["end_to_end_latency_us"]);
        assert!(exit.stdout.contains("commit"), "{exit:#?}");
    }
}

#[test]
fn a_fenced_transaction_counts_as_failed_and_none_of_it_is_read_back() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let load = "--transaction 3 --rate 30 --duration 5s --warm-up 0s";
    let mut bench = Bench::on(&cluster, load);
    let topic = bench.await_acknowledgement(&client);
    bench.job.signal(Signal::STOP);
    drop(client.transactional(&format!("{topic}-0")));
    bench.job.signal(Signal::CONT);
    let (_, report) = bench.finish(0);
    let expected = json!({"sent": 150, "failed": 3, "read_back": 147, "lost": 0, "duplicated": 0});
    assert_fields(&report["runs"][0], expected);
}

#[test]
fn a_group_commits_and_is_deleted_even_after_an_interrupt() {
    let cluster = Cluster::shared();
    let client = cluster.client();
    let mut bench =
        Bench::on(&cluster, "--group --consumers 2 --rate 100 --duration 1h --warm-up 0s");
    let name = bench.job.await_word("stave-bench-");
    until("every partition has a commit", || {
        client.committed(&name, &name, 3).iter().all(|offset| *offset > Some(1))
    });
    assert!(client.group_names().contains(&name));
    bench.job.signal(Signal::INT);
    let (exit, _) = bench.finish(130);
    assert!(!exit.stderr.contains("cannot delete"), "{exit:#?}");
    assert!(!client.group_names().contains(&name));
}

#[test]
fn transactions_and_a_group_carry_on_when_every_broker_is_killed_under_them() {
    let mut cluster = Cluster::new(&[]);
    let load = "--transaction 10 --group --consumers 2 --rate 100 --duration 4s --warm-up 0s";
    let mut bench = Bench::on(&cluster, load);
    bench.await_acknowledgement(&cluster.client());
    bench.job.signal(Signal::STOP);
    cluster.crash_and_restart();
    bench.job.signal(Signal::CONT);
    let (_, report) = bench.finish(0);
    let run = &report["runs"][0];
    // The transaction that was open may time out if the brokers are slow to return.
    assert!(run["acked"].as_u64() >= Some(390), "{run:#}");
    assert_fields(run, json!({"sent": 400, "lost": 0, "duplicated": 0, "group": true}));
    assert_ascending(&run["end_to_end_latency_us"]);
}
