//! `stave group`, and `stave consume --group`.

use std::time::Duration;

use rdkafka::consumer::Consumer;
use rustix::process::Signal;
use serde_json::json;

use super::{Operator, column, has_row, lines, succeeded};
use crate::harness::client::{ProducerRecord, numbered};
use crate::harness::command::Job;
use crate::harness::{Cluster, until};

#[test]
fn a_group_of_either_protocol_shows_its_members_and_lag_and_is_left_alone_while_active() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    for protocol in ["classic", "consumer"] {
        let name = client.topic(2, &[]);
        client.write(&name, 0, &numbered("", 5), &[]);
        let reset = format!("group reset {name} --topic {name}:0 --to-offset 2 --execute");
        operator.text(&reset);
        let settings =
            [("group.id", &*name), ("group.protocol", protocol), ("client.id", "a\x1b[2Jb")];
        let member = client.consumer(&settings);
        member.subscribe(&[&name]).unwrap();
        let describe = format!("group describe --group {name}");
        let result = operator.await_json(&describe, |result| {
            member.poll(Duration::ZERO);
            let group = &result["groups"][0];
            group["members"][0]["assignment"] == json!({ &name: [0, 1] })
                && column(&group["partitions"], "lag") == json!([3, null])
        });
        let group = &result["groups"][0];
        assert_eq!(group["protocol"], protocol);
        assert_eq!(group["partitions"][0]["member_id"], group["members"][0]["id"]);
        let table = operator.text(&describe);
        assert!(table.contains(r"a\u{1b}[2Jb") && !table.contains('\x1b'), "{table}");
        until("it is listed", || {
            has_row(&operator.text("group list"), &format!("{name} {protocol} Stable"))
        });

        let delete = format!("group delete {name}");
        operator.run(&reset).assert_refused("is active");
        operator.run(&delete).assert_refused("is active");
        drop(member);
        operator.await_json(&delete, |result| result["deleted"] == true);
        operator.run(&describe).assert_refused("there is no group");
    }
}

#[test]
fn a_reset_shows_its_plan_stays_inside_the_log_and_commits_only_when_told() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let name = client.topic(2, &[("retention.ms", "-1")]);
    // One an hour, from 2020-01-01T00:00:00Z.
    let record = |hour: i64| {
        ProducerRecord::to(&name)
            .partition(0)
            .payload(b"x")
            .timestamp(1_577_836_800_000 + hour * 3_600_000)
    };
    client.send((0..10).map(record), &[("enable.idempotence", "true")]);
    let reset = |flags: &str| {
        column(&operator.json(&format!("group reset {name} {flags}"))["partitions"], "new_offset")
    };
    for (goal, expected) in [
        ("--to-earliest", 0),
        ("--to-latest", 10),
        ("--to-offset 99", 10),
        ("--to-datetime 2020-01-01T02:00:00.001", 3),
        ("--to-datetime 2020-01-01T06:30:00+05:30", 1),
        ("--to-datetime 2020-01-01T00:00:00-04", 4),
        ("--to-datetime 2021-01-01T00:00:00Z", 10),
    ] {
        assert_eq!(reset(&format!("--topic {name} {goal}")), json!([expected, 0]), "{goal}");
    }
    assert_eq!(client.committed(&name, &name, 2), [None, None]);
    operator
        .run(&format!("group reset {name} --topic {name} --shift-by 1"))
        .assert_refused("no offset to shift");
    operator
        .run(&format!("group reset {name} --all-topics --to-latest"))
        .assert_refused("has committed no");

    reset(&format!("--topic {name}:0 --to-offset 7 --execute"));
    assert_eq!(reset("--all-topics --shift-by -9223372036854775808"), json!([0]));
    assert_eq!(reset("--all-topics --shift-by -3 --execute"), json!([4]));
    assert_eq!(client.committed(&name, &name, 2), [Some(4), None]);
}

#[test]
fn a_consumer_in_a_group_commits_exactly_what_it_printed_and_shares_the_partitions() {
    let cluster = Cluster::shared();
    let (operator, client) = (Operator::of(&cluster), cluster.client());
    let name = client.topic(2, &[]);
    succeeded(operator.produce(&format!("{name} --partition 0"), lines(0..10)));
    let consume = format!("consume {name} --group {name} --from-beginning");
    assert_eq!(operator.text(&format!("{consume} --max-messages 4")), lines(0..4));
    assert_eq!(client.committed(&name, &name, 1), [Some(4)]);
    operator.text(&format!("topic delete-records {name} --partition 0 --offset 6"));
    let exit = operator.run(&format!("{consume} --exit-at-end"));
    assert!(exit.stderr.contains("no longer has offset 4"), "{exit:#?}");
    assert_eq!(succeeded(exit), lines(6..10));

    let members = [(); 2].map(|()| Job::start(&mut operator.command(&consume)));
    let describe = format!("group describe {name}");
    operator.await_json(&describe, |result| {
        let owners = column(&result["groups"][0]["partitions"], "member_id");
        result["groups"][0]["state"] == "Stable"
            && owners[0] != owners[1]
            && owners[0].is_string()
            && owners[1].is_string()
    });
    for partition in 0..2 {
        succeeded(
            operator.produce(&format!("{name} --partition {partition}"), format!("{partition}\n")),
        );
    }
    until("each has printed", || members.iter().all(|job| !job.printed("stdout").is_empty()));
    operator.await_json(&describe, |result| {
        column(&result["groups"][0]["partitions"], "lag") == json!([0, 0])
    });
    members.iter().for_each(|job| job.signal(Signal::TERM));
    let mut printed = members.map(|job| succeeded(job.finish()));
    printed.sort();
    assert_eq!(printed, ["0\n", "1\n"]);
    assert_eq!(operator.json(&describe)["groups"][0]["members"], json!([]));
}
