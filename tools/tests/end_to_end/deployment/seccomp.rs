//! The container's seccomp profile, against the system calls that a broker makes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use super::{Site, listed_by, stop, with_settings};
use crate::harness::client::{Client, numbered};
use crate::harness::command::Job;
use crate::harness::{STAVE, skip, until};

const PROFILE: &str = include_str!("../../../../packaging/docker/seccomp.json");

#[test]
fn the_profile_allows_every_system_call_of_a_broker() {
    let trial = Command::new("strace").args(["-o", "/dev/null", "true"]).status();
    if !trial.is_ok_and(|status| status.success()) {
        return skip("it needs strace, and the right to trace a child");
    }
    let site = Site::new();
    let address = site.port.address().to_string();
    let mut traced = Command::new("strace");
    traced.args(["-f", "-c", "-U", "name", "-o", "calls", STAVE, "serve"]);
    traced.current_dir(site.directory.path());
    let settings = format!("listeners=PLAINTEXT://{address} num.shards=2");
    let job = Job::start(&mut with_settings(traced, &settings));
    until("the broker lists itself", || !listed_by(&address).is_empty());
    let (client, values) = (Client::new(&address), numbered(&"x".repeat(100_000), 20));
    client.write("traced", 0, &values, &[]);
    client.assert_holds("traced", 0, &values);
    client.delete("traced").unwrap();
    stop(job);

    let profile: serde_json::Value = serde_json::from_str(PROFILE).unwrap();
    let rules = profile["syscalls"].as_array().unwrap().iter();
    let allowed = rules.flat_map(|rule| rule["names"].as_array().unwrap());
    let allowed = BTreeSet::from_iter(allowed.map(|name| name.as_str().unwrap()));
    let summary = fs::read_to_string(site.path("calls")).unwrap();
    // Before the table, strace may report a thread that ended in the middle of a call.
    let is_rule = |row: &str| row.starts_with('-');
    let rows =
        summary.lines().skip_while(|row| !is_rule(row)).skip(1).take_while(|row| !is_rule(row));
    let mut made = BTreeSet::from_iter(rows.map(str::trim));
    assert!(made.contains("io_uring_enter") && made.contains("sched_getattr"), "{summary}");
    // The profile refuses this on purpose, and libc then uses `clone`.
    made.remove("clone3");
    assert_eq!(Vec::from_iter(made.difference(&allowed)), [&""; 0]);
}
