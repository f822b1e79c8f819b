//! The commands when they are needed most: while brokers are down.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use serde_json::json;
use stave_bench::ClusterOptions;

use super::{Operator, column, has_row, lines, succeeded};
use crate::harness::client::{Client, numbered};
use crate::harness::command::{Job, scratch};
use crate::harness::{Cluster, until};
use crate::metrics::{await_answer, await_metrics};

#[test]
fn records_pass_once_and_in_order_through_a_failover_and_the_leader_is_then_restored() {
    let mut cluster = Cluster::new(&["auto.leader.rebalance.enable=false"]);
    let operator = Operator::of(&cluster);
    let topic = cluster.client().topic_on(&[&[1, 2, 3]], &[]);
    let (input, mut pipe) = io::pipe().unwrap();
    let producer =
        Job::reading(&mut operator.command(&format!("produce {topic} --batch-size 512")), input);
    let consume = format!("consume {topic} --from-beginning --max-messages 40000");
    let consumer = Job::start(&mut operator.command(&consume));
    pipe.write_all(lines(0..100).as_bytes()).unwrap();
    until("records flow", || !consumer.printed("stdout").is_empty());
    pipe.write_all(lines(100..30_000).as_bytes()).unwrap();
    cluster.kill(&[1]).unwrap();
    thread::spawn(move || pipe.write_all(lines(30_000..40_000).as_bytes()));
    succeeded(producer.finish());
    assert!(succeeded(consumer.finish()) == lines(0..40_000));

    let result = operator.await_json("topic describe --under-replicated-partitions", |result| {
        column(&result["topics"][0]["partitions"][0]["logs"], "log_end_offset")
            == json!([null, 40_000, 40_000])
    });
    assert_eq!(result["topics"][0]["partitions"][0]["osr"], json!([1]));
    assert_eq!(result["silent_brokers"], json!([1]));
    let result = operator.await_json("cluster describe", |result| {
        column(&result["brokers"], "state") == json!(["fenced", "active", "active"])
            && result["quorum"].is_object()
    });
    assert_eq!(column(&result["quorum"]["voters"], "id"), json!([1, 2, 3]));
    assert_eq!(result["under_replicated_partitions"], 1);
    assert!(operator.text("cluster describe").contains("broker 1 is fenced"));
    operator.run("cluster elect").assert_refused("1 of 1 election failed");
    operator.run("cluster unregister --id 1").assert_refused("still holds replicas");

    cluster.restart(1, &[]).unwrap();
    operator.await_json("cluster describe", |result| result["problems"] == json!([]));
    operator.await_json("cluster elect", |_| true);
    let describe = format!("topic describe {topic}");
    operator.await_json(&describe, |result| result["topics"][0]["partitions"][0]["leader"] == 1);

    // It is the first bootstrap address, too.
    cluster.pause(1).unwrap();
    operator.await_json(&describe, |result| {
        result["silent_brokers"] == json!([1])
            && result["topics"][0]["partitions"][0]["logs"][1]["log_end_offset"] == 40_000
    });
}

#[test]
fn an_unclean_election_names_the_longest_replica_and_waits_for_execute() {
    let shape = ClusterOptions { brokers: 5, non_voters: 4, ..ClusterOptions::default() };
    let mut cluster = Cluster::shaped(shape, &[]);
    let (operator, client) =
        (Operator { bootstrap: cluster.address(1) }, Client::new(&cluster.address(1)));
    let topic = client.topic_on(&[&[2, 5, 3]], &[("min.insync.replicas", "1")]);
    for (records, leaver) in [(0..1, 5), (1..3, 3)] {
        succeeded(operator.produce(&topic, lines(records)));
        cluster.terminate(leaver).unwrap();
    }
    succeeded(operator.produce(&topic, "lost\n"));
    cluster.kill(&[2]).unwrap();
    [5, 3].into_iter().for_each(|node| cluster.restart(node, &[]).unwrap());

    let plan = operator.await_json("cluster elect --unclean", |result| {
        column(&result["candidates"][0]["logs"], "log_end_offset") == json!([null, 1, 3])
            && result["candidates"][0]["winner"] == 3
    });
    assert_eq!(plan["executed"], false);
    until("the plan is in words", || {
        let plan = operator.text("cluster elect --unclean");
        plan.contains("lost for good") && has_row(&plan, &format!("{topic} 0 2 5:1,3:3 3"))
    });
    assert_eq!(
        column(&operator.json("topic describe --offline")["topics"], "name"),
        json!([topic])
    );
    operator
        .produce(&format!("{topic} --retry-for 100ms"), "a\nb\n")
        .assert_refused("2 of 2 records were not");
    operator.await_json(&format!("cluster elect --unclean --topic {topic} --execute"), |_| true);
    assert_eq!(
        operator.text(&format!("consume {topic} --from-beginning --max-messages 3")),
        lines(0..3)
    );

    let unregister = "cluster unregister --id 4";
    operator.run(unregister).assert_refused("it is running");
    cluster.terminate(4).unwrap();
    operator.await_json(unregister, |_| true);
    assert_eq!(column(&operator.json("cluster describe")["brokers"], "id"), json!([1, 2, 3, 5]));
}

/// Replaces the logs in one data directory with those in another.
fn copy_logs(from: &Path, to: &Path) {
    for directory in ["journals", "segments"] {
        _ = fs::remove_dir_all(to.join(directory));
        let copied = Command::new("cp").arg("-a").arg(from.join(directory)).arg(to).status();
        assert!(copied.unwrap().success());
    }
}

#[test]
fn a_replica_restored_from_an_older_copy_waits_for_the_intact_one_and_says_so() {
    let shape = ClusterOptions { brokers: 3, non_voters: 2, ..ClusterOptions::default() };
    let (mut cluster, backup) = (Cluster::shaped(shape, &[]), scratch());
    let (operator, client) =
        (Operator { bootstrap: cluster.address(1) }, Client::new(&cluster.address(1)));
    let (topic, values) =
        (client.topic_on(&[&[2, 3]], &[("min.insync.replicas", "2")]), numbered("", 10));
    client.write(&topic, 0, &values[..2], &[]);
    cluster.kill(&[2]).unwrap();
    copy_logs(&cluster.data_directory(2), backup.path());
    cluster.restart_and_wait(2);
    client.await_full_isr(&topic);
    client.write(&topic, 0, &values[2..], &[]);
    cluster.kill(&[2, 3]).unwrap();
    copy_logs(backup.path(), &cluster.data_directory(2));
    cluster.restart(2, &[]).unwrap();

    until("the wait is logged", || cluster.log(1).contains(&format!("{topic}-0 for broker 3")));
    let description = operator.text("topic describe --unavailable-partitions");
    assert!(description.contains("waits for its eligible replica on broker 3"), "{description}");
    assert!(operator.text("cluster describe").contains("waits for broker 3"));
    assert_eq!(operator.json("cluster elect --unclean")["candidates"][0]["winner"], 2);

    cluster.restart(3, &[]).unwrap();
    client.await_full_isr(&topic);
    client.assert_holds(&topic, 0, &values);
}

#[test]
fn a_broker_with_no_controller_does_not_pass_its_metadata_for_health() {
    let shape =
        ClusterOptions { brokers: 2, non_voters: 1, metrics: true, ..ClusterOptions::default() };
    let quick = ["broker.heartbeat.interval.ms=200", "broker.session.timeout.ms=2000"];
    let mut cluster = Cluster::shaped(shape, &quick);
    let (operator, metrics) =
        (Operator { bootstrap: cluster.address(2) }, cluster.metrics_address(2));
    let topic = Client::new(&cluster.address(2)).topic_on(&[&[1]], &[]);
    let unavailable = "topic describe --unavailable-partitions";
    operator.await_json(unavailable, |result| result["topics"] == json!([]));
    cluster.kill(&[1]).unwrap();

    let start = |line| Job::start(&mut operator.command(line));
    let refused = [unavailable, "cluster elect --unclean", "cluster drain 1 --dry-run"].map(start);
    let warned = start("topic describe");
    refused.into_iter().for_each(|job| job.finish().assert_refused("may be stale"));
    let warned = warned.finish();
    assert!(warned.stderr.contains("may be stale") && succeeded(warned).contains(&topic));
    await_answer(&metrics, "/readyz", 503, "out of touch with the controller");
    let page = await_metrics(&metrics, &[("stave_ready", 0.0), ("stave_controller", 0.0)]);
    assert!(!page.contains("stave_offline_partitions"), "{page}");

    cluster.restart(1, &[]).unwrap();
    await_metrics(&metrics, &[("stave_ready", 1.0), ("stave_offline_partitions", 0.0)]);
}

#[test]
fn one_replica_of_three_is_under_the_minimum_isr_only_in_a_majority_topic() {
    let shape = ClusterOptions { brokers: 3, non_voters: 2, ..ClusterOptions::default() };
    let mut cluster = Cluster::shaped(shape, &["min.insync.replicas=1"]);
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let [_, majority] = ["isr", "majority"]
        .map(|quorum| client.topic_on(&[&[1, 2, 3]], &[("commit.quorum", quorum)]));
    cluster.kill(&[2, 3]).unwrap();
    operator.await_json("topic describe --under-replicated-partitions", |result| {
        let topics = result["topics"].as_array().unwrap();
        topics.len() == 2 && topics.iter().all(|topic| topic["partitions"][0]["isr"] == json!([1]))
    });
    operator.await_json("topic describe --under-min-isr-partitions", |result| {
        column(&result["topics"], "name") == json!([majority])
    });
    operator.await_json("cluster describe", |result| result["under_min_isr_partitions"] == 1);
}
