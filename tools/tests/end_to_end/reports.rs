//! `stave bench` saves its reports, and `stave bench compare` reads them.

use std::fs;

use crate::harness::Cluster;
use crate::harness::command::{assert_nothing_left, run, scratch, stave, succeeded};

#[test]
fn a_run_is_saved_in_every_format_and_compared_with_another() {
    let (cluster, directory) = (Cluster::shared(), scratch());
    let succeed = |line: &str| succeeded(run(stave(line).current_dir(directory.path())));
    let bench = format!("bench --bootstrap-server {} --duration 200ms", cluster.bootstrap());
    succeed(&format!("{bench} --warm-up 0s --json a --html page --hdr log --label <old>"));
    succeed(&format!("{bench} --warm-up 0s --json b --record-size 100"));

    let saved = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(saved("page").contains("<h1>&lt;old&gt;</h1>"));
    assert!(saved("log").contains(",HISTF"));
    let comparison = succeed("bench compare a b");
    for phrase in ["A: a (<old>)", "B/A", "B: 100 bytes"] {
        assert!(comparison.contains(phrase), "no {phrase:?} in\n{comparison}");
    }
    succeed("bench compare a a --max-regression p95=0%,throughput=0% --json gate --html both");
    assert!(
        saved("gate").contains("\"passed\": true") && saved("both").contains("Within the limits")
    );
    let mut slower: serde_json::Value = serde_json::from_str(&saved("a")).unwrap();
    slower["runs"][0]["ack_latency_us"]["p99"] = u32::MAX.into();
    fs::write(directory.path().join("c"), slower.to_string()).unwrap();
    let exit =
        run(stave("bench compare a c --max-regression p99=20%").current_dir(directory.path()));
    assert!(exit.code == Some(1) && exit.stderr.contains("past the limit of 20%"), "{exit:#?}");
    run(stave("bench compare a b --json b").current_dir(directory.path()))
        .assert_refused("cannot write");
    run(stave("bench compare a page").current_dir(directory.path())).assert_refused("not a report");
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_anything_starts() {
    let directory = scratch();
    for flags in ["--html missing/page", "--hdr .", "--json same --html same"] {
        let exit = run(stave(&format!("bench {flags}")).current_dir(directory.path()));
        exit.assert_refused("cannot write");
        assert_eq!(exit.stderr.lines().count(), 2, "{exit:#?}");
    }
    assert_nothing_left(directory.path());
}
