//! The bench's verdict on real brokers, with each kind of fault at two strengths.
//!
//! Other tests would take the CPUs and the disk, and would really be to blame. So these are a program of
//! their own, and run one at a time.

mod faults;

use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use stave_bench::{ClusterOptions, DataDirectory, LinkState, LocalCluster};

use self::faults::{BusyCpu, DiskLimit};

const STAVE: &str = env!("CARGO_BIN_EXE_stave");

struct Bed {
    cluster: LocalCluster,
    /// Records a second.
    rate: u32,
    /// Released once the brokers are gone.
    _turn: MutexGuard<'static, ()>,
}

impl Bed {
    fn new(relayed: bool) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let overrides = ["num.shards=1", "journal.bytes=4194304"].map(String::from).into();
        let options = ClusterOptions {
            executable: STAVE.into(),
            brokers: 3,
            relayed,
            overrides,
            ..Default::default()
        };
        // Unoptimized brokers must leave most of one CPU free, or they would all be short of it.
        Self { cluster: LocalCluster::start(&options).unwrap(), rate: 60, _turn }
    }

    /// `launcher` is the command that the bench runs under, if any.
    fn verdict(&self, launcher: &str) -> Value {
        let directory = DataDirectory::create(None).unwrap();
        let mut command = Command::new("env");
        command.args(launcher.split_whitespace()).arg(STAVE).current_dir(directory.path());
        command.args("bench --duration 2s --warm-up 200ms --json report".split(' '));
        command.args(["--rate", &self.rate.to_string()]);
        let output = command
            .args(["--bootstrap-server", &self.cluster.addresses().join(",")])
            .output()
            .unwrap();
        assert!(output.status.success() && output.stdout.starts_with(b"\nverdict"), "{output:?}");
        let report: Value =
            serde_json::from_slice(&fs::read(directory.path().join("report")).unwrap()).unwrap();
        report["runs"][0]["verdict"].clone()
    }

    /// A second run is allowed, since something else on the machine may have disturbed the first.
    #[track_caller]
    fn assert_verdict(&self, launcher: &str, expected: Value) {
        let is_right = |verdict: &Value| {
            expected.as_object().unwrap().iter().all(|(name, value)| verdict[name] == *value)
        };
        let first = self.verdict(launcher);
        if !is_right(&first) {
            let second = self.verdict(launcher);
            assert!(
                is_right(&second),
                "expected {expected}, and got {first:#} and then {second:#}"
            );
        }
    }
}

/// Unlike `eprintln!`, this is not captured.
fn skip(reason: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap());
}

#[test]
fn a_healthy_run_blames_no_broker() {
    Bed::new(false).assert_verdict("", json!({"broker": null, "left_isr": []}));
}

#[test]
fn a_slow_disk_is_named() {
    let bed = Bed { rate: 200, ..Bed::new(false) };
    let limit = match DiskLimit::on(bed.cluster.pid(2).unwrap(), &bed.cluster.data_directory(2)) {
        Ok(limit) => limit,
        Err(why) => {
            return skip(&format!("slowing a disk needs root and a cgroup for block IO: {why}"));
        }
    };
    for writes_per_s in [120, 40] {
        limit.set(writes_per_s).unwrap();
        bed.assert_verdict("", json!({"cause": "disk", "broker": 2}));
    }
}

#[test]
fn a_slow_link_is_named() {
    let bed = Bed::new(true);
    for delay in [3, 25].map(Duration::from_millis) {
        for (from, to) in [(1, 3), (2, 3), (3, 1), (3, 2)] {
            bed.cluster.set_link(from, to, LinkState::Delayed(delay));
        }
        bed.assert_verdict("", json!({"cause": "network", "broker": 3}));
    }
}

#[test]
fn a_starved_broker_is_named_and_its_disk_is_not() {
    let bed = Bed::new(false);
    let Some(cpu) = BusyCpu::with_rivals(3) else { return skip("this test needs two CPUs") };
    [2, 3].into_iter().for_each(|broker| cpu.keep_off(bed.cluster.pid(broker).unwrap()));
    for niceness in [6, 10] {
        cpu.confine(bed.cluster.pid(1).unwrap(), niceness);
        bed.assert_verdict(
            &format!("taskset -c {}", cpu.other_number),
            json!({"cause": "cpu", "broker": 1}),
        );
    }
}

#[test]
fn a_starved_client_is_named() {
    let bed = Bed::new(false);
    let Some(cpu) = BusyCpu::with_rivals(1) else { return skip("this test needs two CPUs") };
    (1..=3).for_each(|broker| cpu.keep_off(bed.cluster.pid(broker).unwrap()));
    for niceness in [15, 19] {
        let launcher = format!("nice -n {niceness} taskset -c {}", cpu.number);
        bed.assert_verdict(&launcher, json!({"cause": "client", "broker": null}));
    }
}
