//! The commands when they are needed most: while brokers are down.

use std::io::{self, Write};
use std::thread;

use serde_json::json;
use stave_bench::ClusterOptions;

use super::{Operator, column, has_row, lines, succeeded};
use crate::harness::client::{Client, numbered};
use crate::harness::command::Job;
use crate::harness::{Cluster, until};

#[test]
fn records_pass_once_and_in_order_through_a_failover_and_the_leader_is_then_restored() {
    let mut cluster = Cluster::new(&["auto.leader.rebalance.enable=false"]);
    let operator = Operator::of(&cluster);
    let topic = Client::new(&cluster.bootstrap()).topic_on(&[&[1, 2, 3]], &[]);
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
fn an_unclean_election_says_what_is_lost_and_waits_for_execute() {
    let shape = ClusterOptions { brokers: 4, non_voters: 3, ..ClusterOptions::default() };
    let mut cluster = Cluster::shaped(shape, &[]);
    let (operator, client) =
        (Operator { bootstrap: cluster.address(1) }, Client::new(&cluster.address(1)));
    let topic = client.topic_on(&[&[2, 3]], &[("min.insync.replicas", "1")]);
    client.write(&topic, 0, &numbered("", 3), &[]);
    cluster.terminate(3).unwrap();
    succeeded(operator.produce(&topic, "lost\n"));
    cluster.kill(&[2]).unwrap();
    cluster.restart(3, &[]).unwrap();

    let plan = operator.await_json("cluster elect --unclean", |result| {
        column(&result["candidates"][0]["logs"], "log_end_offset") == json!([null, 3])
    });
    assert_eq!(plan["executed"], false);
    until("the plan is in words", || {
        let plan = operator.text("cluster elect --unclean");
        plan.contains("lost for good") && has_row(&plan, &format!("{topic} 0 2 3:3"))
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
    assert_eq!(column(&operator.json("cluster describe")["brokers"], "id"), json!([1, 2, 3]));
}
