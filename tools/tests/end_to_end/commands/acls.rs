//! `stave acl`, and what its ACLs do to the other commands.

use std::fs;

use serde_json::json;

use super::{Operator, column, has_row, succeeded};
use crate::harness::command::{Exit, scratch};
use crate::harness::{Cluster, until};

const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

#[test]
fn acls_outlive_a_crash_of_every_broker_and_bind_all_but_super_users() {
    let mut cluster = Cluster::new(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]);
    let anybody = Operator::of(&cluster);
    for topic in ["app-orders", "app-audit", "payroll"] {
        anybody.text(&format!("topic create {topic} --partitions 3"));
    }
    for (flags, cause) in [
        ("--allow-principal user:ann --topic t", "not a principal"),
        ("--allow-principal User:ann --topic t --allow-host localhost", "IP address"),
        ("--allow-principal User:ann --topic t --group g --operation Write", "nothing for a Group"),
        ("--allow-principal User:ann --topic t --resource-pattern-type match", "only finds"),
        ("--allow-principal User:ann --topic t --cluster --producer", "nothing to a Cluster"),
    ] {
        anybody.run(&format!("acl add {flags}")).assert_refused(cause);
    }
    for wrong in ["add --topic t", "add --allow-principal User:ann", "remove --topic t"] {
        assert_eq!(anybody.run(&format!("acl {wrong}")).code, Some(2), "{wrong}");
    }
    let app = "--allow-principal User:ann --topic app- --resource-pattern-type prefixed";
    let added = anybody.json(&format!("acl add {app} --producer --consumer --group app-"));
    let operations = json!(["Read", "Create", "Describe", "Read", "Write"]);
    assert_eq!(column(&added["acls"], "operation"), operations);
    anybody.text(
        "acl add --deny-principal User:* --deny-host 127.0.0.1 --operation write --topic app-audit",
    );
    anybody.text("acl add --allow-principal User:ann --allow-host 127.0.0.2 --topic payroll");

    cluster.kill(&[1, 2, 3]).unwrap();
    let users = format!(
        r#"listener.name.plaintext.plain.sasl.jaas.config={PLAIN} user_root="pw" user_ann="pw";"#
    );
    let secured = [
        "allow.everyone.if.no.acl.found=false",
        "super.users=User:root",
        "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms=PLAIN",
        &users,
    ];
    (1..=3).for_each(|node| cluster.restart(node, &secured).unwrap());
    let directory = scratch();
    let log_in = |user: &str, brokers: String| {
        let path = directory.path().join(user);
        let login = format!("sasl.jaas.config={PLAIN} username=\"{user}\" password=\"pw\";");
        fs::write(
            &path,
            format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{login}"),
        )
        .unwrap();
        Operator { bootstrap: format!("{brokers} --command-config {}", path.display()) }
    };
    for address in cluster.addresses() {
        let listed = log_in("root", address).await_json("acl list", |_| true);
        assert_eq!(listed["acls"].as_array().unwrap().len(), 7);
    }
    let [root, ann] = ["root", "ann"].map(|user| log_in(user, cluster.bootstrap()));
    let covering = root.text("acl list --topic app-audit --resource-pattern-type match");
    assert!(has_row(&covering, "Topic app-audit Literal User:* 127.0.0.1 Write Deny"));
    assert!(has_row(&covering, "Topic app- Prefixed User:ann * Write Allow"));
    assert_eq!(
        column(&root.json("acl list --principal User:*")["acls"], "name"),
        json!(["app-audit"])
    );

    assert_eq!(
        column(&ann.json("topic list")["topics"], "name"),
        json!(["app-audit", "app-orders"])
    );
    succeeded(ann.produce("app-orders", "one\n"));
    succeeded(root.produce("app-audit", "one\n"));
    let consume = "consume app-orders --from-beginning --max-messages 1 --group";
    assert_eq!(ann.text(&format!("{consume} app-billing")), "one\n");
    ann.run(&format!("{consume} other")).assert_refused("GroupAuthorizationFailed");
    for topic in ["app-audit", "payroll", "missing"] {
        ann.produce(topic, "two\n").assert_refused("TopicAuthorizationFailed");
    }
    ann.run("acl add --allow-principal User:ann --cluster").assert_refused("ClusterAuthorization");
    ann.run("profile cluster").assert_refused("may not alter the cluster");
    assert!(ann.text("top --once --interval 100ms").contains("no counters from broker 1,2,3"));
    root.text(
        "acl add --allow-principal User:ann --topic stave-bench- --resource-pattern-type prefixed",
    );
    let mut report = String::new();
    until("her bench goes on without the cluster's rights", || {
        let exit = ann.run("bench --rate 100 --duration 200ms --warm-up 0s");
        report = exit.stdout;
        exit.code == Some(0)
    });
    assert!(
        report.contains("there is no floor") && report.contains("No cause can be named"),
        "{report}"
    );
    let logs = [1, 2, 3].map(|node| cluster.log(node)).concat();
    assert!(logs.contains(r#"denied Describe on Group "other""#));

    let removed = root.json(&format!("acl remove {app} --operation Write"));
    assert_eq!(column(&removed["acls"], "operation"), json!(["Write"]));
    until("her records are refused", || ann.produce("app-orders", "two\n").code == Some(1));
    let removed = root.text("acl remove --topic payroll --force");
    assert!(has_row(&removed, "Topic payroll Literal User:ann 127.0.0.2 All Allow"));
    assert_eq!(root.text("acl remove --topic payroll --force"), "No ACL matches.\n");

    root.text("acl add --allow-principal User:ann --cluster");
    let is_told = |run: Exit| run.stdout.contains("ACLs hide some topics");
    until("her description is incomplete", || is_told(ann.run("cluster describe")));
    assert!(!is_told(root.run("cluster describe")));
    for change in ["cluster drain 3", "cluster unregister --id 3"] {
        ann.run(change).assert_refused("ACLs hide some topics");
    }
}

#[test]
fn a_cluster_without_an_authorizer_says_how_to_get_one() {
    let cluster = Cluster::shared();
    Operator::of(&cluster).run("acl list").assert_refused("no access control");
}
