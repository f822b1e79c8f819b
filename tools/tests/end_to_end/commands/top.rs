//! `stave top`, and the counters that it shares with the metrics.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{Operator, column, has_row, lines, succeeded};
use crate::harness::command::{Job, run, scratch};
use crate::harness::{Cluster, STAVE, skip, until};

const FRAME: &str = "top --once --interval 300ms";

fn with_lagging_group(operator: &Operator) {
    operator.text("topic create orders --partitions 3");
    for partition in 0..3 {
        succeeded(operator.produce(&format!("orders --partition {partition}"), lines(0..10)));
    }
    operator.text("consume orders --from-beginning --max-messages 30 --group billing");
    for partition in 0..3 {
        succeeded(operator.produce(&format!("orders --partition {partition}"), lines(0..7)));
    }
}

#[test]
fn a_frame_has_the_load_the_lag_and_a_short_isr_and_says_when_it_may_be_stale() {
    let mut cluster = Cluster::new(&["num.shards=2"]);
    let operator = Operator::of(&cluster);
    with_lagging_group(&operator);
    let lag = json!([{"group": "billing", "topic": "orders", "records": 21}]);
    operator.await_json(FRAME, |frame| frame["consumer_lag"] == lag);

    let load = Job::start(&mut operator.command("bench --rate 100 --duration 1h --consumers 1"));
    let frame = operator.await_json(FRAME, |frame| {
        frame["writes"].is_object() && frame["throughput"]["records_out_per_s"].as_f64() > Some(0.0)
    });
    assert!(frame["throughput"]["mb_in_per_s"].as_f64() > Some(0.0), "{frame:#}");
    assert_eq!(column(&frame["brokers"], "id"), json!([1, 2, 3]));
    assert_eq!(frame["brokers"][0]["load"]["shards"].as_array().unwrap().len(), 2);
    drop(load);
    assert!(has_row(&operator.text(FRAME), "billing orders 21"));

    cluster.kill(&[3]).unwrap();
    let is_short =
        |frame: &Value| frame["partitions"]["under_replicated"] == frame["partitions"]["count"];
    let frame = operator.await_json(FRAME, is_short);
    assert_eq!(frame["partitions"]["short_isrs"][0]["isr"].as_array().unwrap().len(), 2);
    assert_eq!(frame["warnings"], json!(["no answer from broker 3"]));
    assert!(operator.run("profile cluster --duration 300ms").stderr.contains("broker 3 is fenced"));
    cluster.kill(&[2]).unwrap();
    operator.await_json(FRAME, |frame| frame["warnings"].to_string().contains("may be stale"));
}

/// Runs `script` in a terminal until the live view is drawn, and then `test`, which gets a way to run
/// tmux. The script's `$0` is the binary, and its `$1` the cluster.
fn with_live_view(script: &str, test: impl FnOnce(&dyn Fn(&[&str]) -> String, &Path)) {
    if Command::new("tmux").arg("-V").output().is_err() {
        return skip("this test needs tmux");
    }
    let (cluster, directory) = (Cluster::shared(), scratch());
    let tmux = |arguments: &[&str]| {
        let mut command = Command::new("tmux");
        command.args(["-f", "/dev/null", "-S", "socket"]).current_dir(directory.path());
        succeeded(run(command.env("LC_ALL", "C.UTF-8").args(arguments)))
    };
    let session = ["new-session", "-d", "-x", "100", "-y", "30"];
    tmux(&[&session[..], &["sh", "-c", script, STAVE, &cluster.bootstrap()]].concat());
    until("the brokers are drawn", || tmux(&["capture-pane", "-p"]).contains(&cluster.address(3)));
    test(&tmux, directory.path());
}

#[test]
fn the_live_view_draws_in_a_terminal_and_gives_it_back() {
    // The session ends by itself if the test fails.
    let script = r#"timeout --foreground 90 "$0" top --interval 200ms --bootstrap-server "$1"
                    echo "ended with $?"; timeout --foreground 30 head -1"#;
    with_live_view(script, |tmux, _| {
        tmux(&["send-keys", "q"]);
        until("the first screen is back", || {
            tmux(&["capture-pane", "-p"]).trim() == "ended with 0"
        });
        tmux(&["kill-server"]);
    });
}

#[test]
fn the_live_view_ends_when_its_terminal_is_gone_even_if_no_signal_says_so() {
    let script = r#"trap '' HUP
                    timeout --foreground -s KILL 90 "$0" top --interval 200ms --bootstrap-server "$1"
                    echo $? > status"#;
    with_live_view(script, |tmux, directory| {
        tmux(&["kill-server"]);
        let status = || fs::read_to_string(directory.join("status")).unwrap_or_default();
        until("the command has ended", || status().ends_with('\n'));
        assert_eq!(status(), "1\n");
    });
}
