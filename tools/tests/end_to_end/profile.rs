//! `stave profile`, and the floor that `stave bench` derives from the same probes.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;
use stave_bench::ClusterOptions;

use crate::harness::Cluster;
use crate::harness::command::{Job, assert_nothing_left, run, scratch, stave, succeeded};

const QUICK_DISK: &str = "profile disk --duration 200ms --file-size 4m";
const QUICK_NET: &str = "profile net --duration 100ms --sizes 64,1k";
const QUICK_BENCH: &str = "bench --rate 100 --duration 100ms --warm-up 0s";

/// Runs a command that must succeed, and gives what it printed and what it saved in `file`.
fn saved(line: &str, file: &Path) -> (String, Value) {
    let printed = succeeded(run(stave(line).arg("--json").arg(file)));
    (printed, serde_json::from_slice(&fs::read(file).unwrap()).unwrap())
}

/// Each row as "test size depth", once it is known to hold a measurement and to have been printed.
fn rows((table, profile): &(String, Value)) -> Vec<String> {
    assert_eq!(profile["format_version"], 1);
    let describe = |row: &Value| {
        let test = row["test"].as_str().unwrap();
        assert!(row["operations"].as_u64() > Some(0) && row["mb_per_s"].is_f64(), "{row}");
        assert!(table.lines().any(|line| line.starts_with(&format!("{test} "))), "{table}");
        format!("{test} {} {}", row["size_bytes"], row["depth"])
    };
    profile["rows"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn the_disk_probe_runs_every_test_and_leaves_a_users_files_alone() {
    let (parent, output) = (scratch(), scratch());
    let names = ["fresh", "reserve", "written-0"];
    names.iter().for_each(|name| fs::write(parent.path().join(name), "mine").unwrap());
    let line = format!("{QUICK_DISK} --sizes 8k --depths 2 {}", parent.path().display());
    let result = saved(&line, &output.path().join("disk.json"));
    let expected = [
        "overwrite 8192 2",
        "overwrite-sync 8192 2",
        "allocated-sync 8192 2",
        "append-sync 8192 2",
        "sequential-write 1048576 4",
        "sequential-read 1048576 4",
        "random-read 8192 2",
    ];
    assert_eq!(rows(&result), expected);
    assert!(result.0.contains("cache mode"), "{}", result.0);
    for file in names.map(|name| parent.path().join(name)) {
        assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
        fs::remove_file(file).unwrap();
    }
    assert_nothing_left(parent.path());
}

#[test]
fn a_probe_does_not_save_over_a_file_that_is_not_a_profile() {
    let output = scratch();
    let notes = output.path().join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    for probe in [QUICK_DISK, QUICK_NET] {
        run(stave(probe).arg("--json").arg(&notes)).assert_refused("not a profile");
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
}

#[test]
fn a_test_that_needs_new_blocks_writes_each_of_them_once() {
    let line = "profile disk --tests allocated-sync,append-sync --sizes 4k --depths 3 \
                --file-size 32k --duration 1h";
    let (_, profile) = saved(line, &scratch().path().join("disk.json"));
    assert_eq!([0, 1].map(|row| &profile["rows"][row]["operations"]), [8, 8]);
}

#[test]
fn ctrl_c_ends_the_disk_probe_and_leaves_nothing() {
    let parent = scratch();
    let mut command = stave("profile disk --duration 1h --file-size 4m --json");
    let mut job = Job::start(command.arg(parent.path().join("disk.json")).arg(parent.path()));
    job.await_word("depth");
    assert_eq!(job.end_with(Signal::INT).code, Some(130));
    assert_nothing_left(parent.path());
}

#[test]
fn a_probe_that_cannot_be_run_is_refused_before_it_starts() {
    let parent = scratch();
    for (flags, cause) in [
        ("--sizes 1000", "blocks"),
        ("--sizes 1g", "--sizes"),
        ("--depths 0", "--depths"),
        ("--duration 0s", "--duration"),
        ("--tests round-trip", "not a test of a disk"),
        ("--file-size 4k", "do not fit"),
        ("--file-size 1000000t", "room"),
        ("--json /dev/null/disk.json", "cannot write"),
    ] {
        let exit = run(stave(&format!("profile disk {flags}")).arg(parent.path()));
        exit.assert_refused(cause);
        assert_eq!(exit.stdout, "");
        assert_nothing_left(parent.path());
    }
    run(&mut stave("profile disk /dev/shm")).assert_refused("tmpfs");
    run(&mut stave("profile net --peer 127.0.0.1")).assert_refused("cannot reach");
    run(&mut stave("profile net --listen 127.0.0.1")).assert_refused("cannot listen");
}

#[test]
fn the_network_probe_measures_loopback_or_a_listener_and_knows_a_broker_from_one() {
    let output = scratch();
    let file = output.path().join("net.json");
    let expected = ["round-trip 64 1", "round-trip 1024 1", "bandwidth 262144 128"];
    assert_eq!(rows(&saved(QUICK_NET, &file)), expected);

    let mut listener = Job::start(&mut stave("profile net --listen 127.0.0.1:0"));
    let address = listener.await_word("127.0.0.1:");
    let result = saved(&format!("{QUICK_NET} --peer {address}"), &file);
    assert_eq!(rows(&result), expected);
    assert_eq!(result.1["peer"], address);

    let cluster = Cluster::shared();
    let brokers = cluster.bootstrap();
    run(stave("profile net --peer").args(brokers.split(',').next()))
        .assert_refused("does not answer as a probe");
}

#[test]
fn a_local_bench_measures_its_floor() {
    let (_, report) = saved(QUICK_BENCH, &scratch().path().join("report.json"));
    let [all, disk, trip] = ["ack_all_us", "disk_write_us", "round_trip_us"]
        .map(|field| report["floor"][field].as_u64().unwrap());
    assert_eq!(all, disk + 2 * trip);
    assert!(report["floor"]["method"].as_str().unwrap().contains("3 concurrent"), "{report}");
}

#[test]
fn a_given_cluster_measures_its_own_floor_unless_there_are_saved_profiles() {
    let (cluster, output) = (Cluster::shared(), scratch());
    let [disk, net, report] = ["disk", "net", "report"].map(|name| output.path().join(name));
    let median = |profile: Value, row: usize| profile["rows"][row]["latency_us"]["p50"].as_u64();
    let disk_us = median(saved(&format!("{QUICK_DISK} --tests overwrite"), &disk).1, 0).unwrap();
    let trip_us = median(saved(QUICK_NET, &net).1, 1).unwrap();

    let bench = |profiles: &[&Path]| {
        let flags = profiles.iter().map(|file| format!(" --profile {}", file.display()));
        format!(
            "{QUICK_BENCH} --bootstrap-server {}{}",
            cluster.bootstrap(),
            String::from_iter(flags)
        )
    };
    let (summary, results) = saved(&bench(&[&disk, &net]), &report);
    assert_eq!(results["floor"]["ack_all_us"], disk_us + 2 * trip_us);
    assert_eq!(results["floor"]["profiles"][1]["peer"], "loopback");
    assert!(results["floor"]["profiles"][0]["environment"]["kernel"].is_string(), "{results}");
    assert_eq!(results["brokers"].as_array().unwrap().len(), 3);
    assert_eq!(summary.lines().filter(|line| line.starts_with("profile ")).count(), 2);

    let lone = Cluster::shaped(ClusterOptions { brokers: 1, ..ClusterOptions::default() }, &[]);
    let own = saved(&bench(&[]).replace(&cluster.bootstrap(), &lone.bootstrap()), &report).1;
    assert!(own["floor"]["method"].as_str().unwrap().contains("the brokers measured"), "{own}");
    assert_eq!(own["servers"][0]["machine"]["kernel"], own["environment"]["kernel"]);
    let on_lone = bench(&[&disk, &net]).replace(&cluster.bootstrap(), &lone.bootstrap());
    assert_eq!(saved(&on_lone, &report).1["floor"]["ack_all_us"], disk_us + trip_us);

    run(stave(&bench(&[&disk, &net])).arg("--json").arg(&net)).assert_refused("cannot write");
    run(&mut stave(&bench(&[&disk]))).assert_refused("round-trip");
    run(&mut stave(&bench(&[&disk, &net, &report]))).assert_refused("as a profile");
}
