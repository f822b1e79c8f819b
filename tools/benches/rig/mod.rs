//! Clusters of the binary under measurement, and `stave bench` as a process that loads them.

use std::fs::{self, File};
use std::path::{self, PathBuf};
use std::process::{Child, Command};
use std::{env, thread};

use stave_bench::{ClusterOptions, DataDirectory, LocalCluster, Report, Run};

use crate::harness;

pub(crate) fn executable() -> PathBuf {
    let executable = env::var_os("STAVE_BINARY").unwrap_or(harness::STAVE.into());
    path::absolute(executable).expect("STAVE_BINARY is a path")
}

/// Each broker has a shard for every CPU that it may use, as it would by default.
pub(crate) fn start(brokers: usize, overrides: &[&str]) -> LocalCluster {
    let mut overrides = Vec::from_iter(overrides.iter().map(|&setting| setting.to_owned()));
    // With enough CPUs, a local cluster divides them and does that by itself.
    let cpus = thread::available_parallelism().unwrap().get();
    if cpus < brokers {
        overrides.push(format!("num.shards={cpus}"));
    }
    let options =
        ClusterOptions { executable: executable(), brokers, overrides, ..Default::default() };
    LocalCluster::start(&options).unwrap_or_else(|error| panic!("{error}"))
}

/// A run of `stave bench` to its end, with every record acknowledged and read back.
pub(crate) fn measure(cluster: &mut LocalCluster, flags: &str) -> Run {
    let mut load = Load::start(cluster, flags);
    let status = load.child.wait().unwrap();
    cluster.check_alive().unwrap_or_else(|error| panic!("{error}"));
    assert!(status.success(), "stave bench failed: {}", load.output());
    let run = load.finish();
    assert_eq!(run.failed, 0, "records have no latency: {:?}", run.last_error);
    run
}

/// A `stave bench` process. Dropping it kills it.
pub(crate) struct Load {
    pub(crate) child: Child,
    directory: DataDirectory,
}

impl Load {
    pub(crate) fn start(cluster: &LocalCluster, flags: &str) -> Self {
        let directory = DataDirectory::create(None).unwrap();
        let output = File::create(directory.path().join("output")).unwrap();
        let child = Command::new(executable())
            .args(["bench", "--bootstrap-server", &cluster.addresses().join(",")])
            .args(["--json", "report.json"])
            .args(flags.split_whitespace())
            .current_dir(directory.path())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self { child, directory }
    }

    pub(crate) fn assert_running(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "stave bench ended: {}", self.output());
    }

    /// Waits for its results, and passes on its reasons to doubt them.
    pub(crate) fn finish(mut self) -> Run {
        self.child.wait().unwrap();
        let report = Report::read(&self.directory.path().join("report.json"));
        let run =
            report.unwrap_or_else(|error| panic!("{error}\n{}", self.output())).runs.remove(0);
        run.warnings.iter().for_each(|warning| println!("  warning, for the next line: {warning}"));
        run
    }

    fn output(&self) -> String {
        fs::read_to_string(self.directory.path().join("output")).unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn latency(run: &Run) -> String {
    format!("p50 {} us, p99 {} us", run.ack_latency_us.p50, run.ack_latency_us.p99)
}

/// A size in the process's `status` file.
#[allow(dead_code, reason = "not every benchmark shows memory")]
pub(crate) fn status_mb(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// User and system time, which Linux gives in hundredths of a second.
#[allow(dead_code, reason = "not every benchmark shows CPU time")]
pub(crate) fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// A name, a function and the size that it is given by default.
pub(crate) type Scenario = (&'static str, fn(u64), u64);

/// Runs the scenarios that the arguments name, each with the size that follows it, or else all.
#[allow(dead_code, reason = "not every benchmark has sizes")]
pub(crate) fn run_scenarios(scenarios: &[Scenario]) {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = Vec::from_iter(scenarios.iter().map(|&(name, ..)| name));
    for word in &words {
        let is_known = names.contains(&word.as_str()) || word.parse::<u64>().is_ok();
        assert!(is_known, "{word} is not a size, or one of {names:?}");
    }
    println!("{}", executable().display());
    for &(name, scenario, size) in scenarios {
        let mut rest = words.iter().skip_while(|&word| word != name);
        if words.is_empty() || rest.next().is_some() {
            scenario(rest.next().and_then(|word| word.parse().ok()).unwrap_or(size));
        }
    }
}
