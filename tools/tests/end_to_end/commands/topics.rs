//! `stave topic`.

use serde_json::json;

use super::{Operator, column, has_row};
use crate::harness::client::{fresh_name, numbered};
use crate::harness::wire::Socket;
use crate::harness::{Cluster, until};

#[test]
fn a_topic_is_created_described_altered_trimmed_and_deleted() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let name = fresh_name();
    let create = format!("topic create --topic {name} --replica-assignment 1:2:3,3:1:2");
    assert_eq!(
        operator.json(&format!("{create} --config retention.ms=-1")),
        json!({ "name": name, "created": true, "partition_count": 2, "replication_factor": 3 })
    );
    operator.run(&create).assert_refused("TopicAlreadyExists");
    assert_eq!(operator.json(&format!("{create} --if-not-exists"))["created"], false);
    assert_eq!(client.await_full_isr(&name)[1].replicas, [3, 1, 2]);
    until("it is listed", || has_row(&operator.text("topic list"), &format!("{name} 2 3")));

    client.write(&name, 1, &numbered("", 5), &[]);
    let describe = format!("topic describe {name}");
    operator.await_json(&describe, |result| {
        let (topic, partition) = (&result["topics"][0], &result["topics"][0]["partitions"][1]);
        column(&partition["logs"], "log_end_offset") == json!([5, 5, 5])
            && (partition["high_watermark"] == 5 && partition["osr"] == json!([]))
            && topic["configs"] == json!({ "retention.ms": "-1" })
    });
    until("the table shows the same", || operator.text(&describe).contains("3:5,1:5,2:5"));

    // A change that is half wrong is not half made.
    let alter = format!("topic alter {name}");
    operator
        .run(&format!("{alter} --partitions 1 --config segment.ms=9000"))
        .assert_refused("InvalidPartitions");
    operator.run(&format!("{alter} --partitions 9 --config no.such=1")).assert_refused("no.such");
    operator.text(&format!(
        "{alter} --partitions 3 --config retention.bytes=99999 --delete-config retention.ms"
    ));
    operator.await_json(&describe, |result| {
        result["topics"][0]["configs"] == json!({ "retention.bytes": "99999" })
    });
    for address in cluster.addresses() {
        until("every broker has three", || Socket::connect(&address).states(&name).len() == 3);
    }

    let trim = format!("topic delete-records {name}");
    operator.run(&format!("{trim} --offset 2")).assert_refused("partition 0 ends at offset 0");
    operator.run(&format!("{trim} --partition 7 --all")).assert_refused("no partition 7");
    assert_eq!(client.watermarks(&name, 1), (0, 5));
    assert!(has_row(&operator.text(&format!("{trim} --partition 1 --offset 2")), "1 2"));
    assert_eq!(client.watermarks(&name, 1), (2, 5));
    let trimmed = operator.json(&format!("{trim} --all"));
    assert_eq!(column(&trimmed["partitions"], "log_start_offset"), json!([0, 5, 0]));

    operator.text(&format!("topic delete {name}"));
    until("librdkafka sees it gone", || !client.topic_names().contains(&name));
    operator.await_json(&format!("topic delete {name} --if-exists"), |result| {
        result["deleted"] == false
    });
}

#[test]
fn a_topic_that_is_unknown_or_impossible_is_refused_and_not_created() {
    let cluster = Cluster::shared();
    let (operator, name) = (Operator::of(&cluster), fresh_name());
    operator
        .run(&format!("topic create {name} --replication-factor 4"))
        .assert_refused("InvalidReplicationFactor");
    operator.produce(&name, "a\n").assert_refused("there is no topic");
    let exit = operator.run("topic describe \x1b[2J");
    exit.assert_refused("there is no topic");
    assert!(!exit.stderr.contains('\x1b'));
    assert!(!cluster.client().topic_names().contains(&name));
}

#[test]
fn a_setting_that_has_no_effect_is_noted() {
    let cluster = Cluster::shared();
    let (operator, name) = (Operator::of(&cluster), fresh_name());
    assert_eq!(operator.run(&format!("topic create {name} --config segment.ms=9000")).stderr, "");
    cluster.client().await_full_isr(&name);
    until("it is noted", || {
        let exit = operator.run(&format!("topic alter {name} --config flush.ms=5"));
        exit.stderr.trim() == "note: flush.ms is stored, but has no effect"
    });
}

#[test]
fn a_topics_commit_quorum_is_shown_and_noted_where_it_gains_nothing() {
    let cluster = Cluster::shared();
    let (operator, name) = (Operator::of(&cluster), fresh_name());
    let is_noted = |line: String| {
        let exit = operator.run(&line);
        assert_eq!(exit.code, Some(0), "{exit:#?}");
        exit.stderr.contains("note: commit.quorum=majority gains nothing")
    };
    let majority = "--config commit.quorum=majority";
    assert!(is_noted(format!("topic create {} --replication-factor 2 {majority}", fresh_name())));
    assert!(!is_noted(format!("topic create {name} --replication-factor 3")));
    let describe = format!("topic describe {name}");
    operator.await_json(&describe, |result| result["topics"][0]["commit_quorum"] == "isr");

    assert!(!is_noted(format!("topic alter {name} {majority} --config min.insync.replicas=1")));
    until("it is shown", || {
        operator.text(&describe).contains("commit quorum majority, minimum ISR 2")
    });
    assert!(is_noted(format!("topic alter {name} --config min.insync.replicas=3")));
}
