//! `stave bench --commit-quorum`, and `--idempotence` as a list.

use super::*;

#[test]
fn both_commit_quorums_are_swept_with_and_without_idempotence() {
    let cluster = Cluster::shared();
    let lists = "--commit-quorum isr,majority --idempotence on,off";
    let (exit, report) = Bench::on(&cluster, &format!("{BRIEF} {lists}")).finish(0);
    let expected = [("isr", true), ("isr", false), ("majority", true), ("majority", false)];
    for (index, (quorum, idempotence)) in expected.into_iter().enumerate() {
        let settings = json!({"commit_quorum": quorum, "idempotence": idempotence});
        assert_clean(&report["runs"][index], 60);
        assert_fields(&report["runs"][index], settings.clone());
        assert_fields(&report["groups"][index], settings);
    }
    assert!(!exit.stdout.contains("gains nothing"), "{exit:#?}");
}

#[test]
fn the_clusters_default_is_reported_with_a_note_if_it_gains_nothing() {
    let shape = "--brokers 2 --override commit.quorum=majority";
    let (exit, report) = Bench::start(&format!("{BRIEF} {shape}")).finish(0);
    assert_fields(&report["runs"][0], json!({"commit_quorum": "majority", "topic_config": {}}));
    assert_eq!(report["floor"]["majority"]["ack_all_us"], report["floor"]["ack_all_us"]);
    assert!(exit.stdout.contains("gains nothing"), "{exit:#?}");
}

#[test]
fn a_majority_is_completed_without_a_late_follower_whose_lag_is_reported() {
    // No batch reaches the follower before the load ends, and it is not late enough to leave the ISR.
    let fault = "--fault slow-follower --fault-delay 0s --fault-length 1h --fault-latency 1h \
                 --override replica.lag.time.max.ms=600000";
    let load = "--commit-quorum majority --partitions 1 --rate 100 --duration 3s";
    let (_, report) = Bench::start(&format!("{load} {fault}")).finish(0);
    let run = &report["runs"][0];
    assert_clean(run, 300);
    let broker = |of: &Value| of["broker"].as_u64().unwrap_or_else(|| panic!("{run:#}"));
    let (late, slowest) = (broker(&run["fault"]), &run["slowest_replica"]);
    assert!(broker(slowest) == late && slowest["max_records"].as_u64() > Some(0), "{run:#}");
    assert_ne!(broker(&run["stages"]["typical"]["last_replicas"][0]), late, "{run:#}");
    assert_fields(&report["floor"], json!({"slack": 1}));
    let floor_us = [&report["floor"]["majority"], &report["floor"]];
    assert!(floor_us.map(|floor| floor["ack_all_us"].as_u64().unwrap()).is_sorted(), "{report:#}");
}
