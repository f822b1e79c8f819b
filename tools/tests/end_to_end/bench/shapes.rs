//! The size, the settings and the faults of the bench's own cluster.

use super::*;

#[test]
fn the_brokers_take_each_override_as_text_and_the_report_names_one_that_they_ignore() {
    let directory = scratch();
    let mut command = stave(&format!(
        "bench --json report.json {BRIEF} --brokers 1 --override num.shards=2 --override no.such=1"
    ));
    // In a properties file, the second line would stop the broker from starting.
    command.args(["--override", "no.other=1\nsocket.request.max.bytes=never"]);
    let job = Job::start(command.current_dir(directory.path()));
    let (exit, report) = Bench { job, directory }.finish(0);
    let site = &report["local_cluster"];
    assert_fields(site, json!({"brokers": 1, "shards_per_broker": 2}));
    assert_eq!(site["overrides"], json!(["num.shards=2", "no.such=[hidden]", "no.other=[hidden]"]));
    assert_fields(&report["runs"][0], json!({"replication_factor": 1, "acked": 60}));
    assert!(exit.stdout.contains("unknown setting \"no.such\""), "{exit:#?}");
}

#[test]
fn a_value_that_the_brokers_refuse_ends_the_bench_with_their_reason() {
    let line = "bench --acks 1 --brokers 1 --override socket.request.max.bytes=never";
    let exit = run(&mut stave(line));
    assert_eq!(exit.code, Some(1));
    assert!(
        exit.stderr.contains("| error:") && exit.stderr.contains("socket.request.max.bytes"),
        "{exit:#?}"
    );
}

/// One partition's run, with a broker that is paused for several times its session timeout.
fn run_through_a_pause(fault: &str) -> Value {
    let load = "--partitions 1 --rate 100 --duration 8s --warm-up 500ms";
    let fault = format!("--fault {fault} --fault-delay 0s --fault-length 1h");
    let (_, report) = Bench::start(&format!("{load} {fault}")).finish(0);
    let run = report["runs"][0].clone();
    assert_clean(&run, 800);
    assert_fields(&run["fault"]["schedule"], json!({"delay_s": 0.0, "length_s": 8.0}));
    run
}

/// The values of one field of the samples, without repeats.
fn changes(run: &Value, field: impl Fn(&Value) -> Option<u64>) -> Vec<u64> {
    let mut values =
        Vec::from_iter(run["replication"].as_array().unwrap().iter().filter_map(field));
    values.dedup();
    values
}

#[test]
fn a_paused_follower_falls_behind_leaves_the_isr_and_returns() {
    let run = run_through_a_pause("pause-follower");
    let sizes = changes(&run, |sample| Some(sample["isr"].as_array()?.len() as u64));
    assert!(sizes.contains(&2) && sizes.last() == Some(&3), "{sizes:?}");
    assert_eq!(run["slowest_replica"]["broker"], run["fault"]["broker"], "{run:#}");
}

#[test]
fn a_paused_leader_is_replaced_and_no_record_is_lost_or_repeated() {
    let run = run_through_a_pause("pause-leader");
    let leaders = changes(&run, |sample| sample["leader"].as_u64());
    assert!(leaders.len() > 1 && run["fault"]["broker"] == leaders[0], "{leaders:?}");
}
