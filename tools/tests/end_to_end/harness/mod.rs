//! Clusters, clients and commands for the tests.

pub(crate) mod certificates;
pub(crate) mod client;
pub(crate) mod command;
pub(crate) mod disk;
pub(crate) mod wire;
pub(crate) mod writer;

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use stave_bench::{ClusterOptions, LocalCluster};

pub(crate) const STAVE: &str = env!("CARGO_BIN_EXE_stave");
/// Only a failing test waits this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the probe's first answer.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Says why the current test does nothing on this machine. Unlike `eprintln!`, it is not captured.
pub(crate) fn skip(reason: &str) {
    let thread = std::thread::current();
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {}", thread.name().unwrap(), reason.trim());
}

/// The `listeners` that a broker was given. The internal one is last.
pub(crate) fn listeners(cluster: &LocalCluster, node: usize) -> String {
    let file = std::fs::read_to_string(cluster.data_directory(node).with_extension("properties"));
    file.unwrap().lines().find_map(|line| line.strip_prefix("listeners=")).unwrap().to_owned()
}

/// Brokers, three by default, whose logs are printed if the test fails.
pub(crate) struct Cluster(LocalCluster);

impl Cluster {
    /// For a test that injects faults.
    pub(crate) fn new(overrides: &[&str]) -> Self {
        Self::shaped(ClusterOptions { brokers: 3, ..ClusterOptions::default() }, overrides)
    }

    /// With the brokers, votes and relays of `shape`, and its executable if it names one.
    pub(crate) fn shaped(shape: ClusterOptions, overrides: &[&str]) -> Self {
        let quick = [
            "log.retention.check.interval.ms=200",
            "log.cleaner.backoff.ms=200",
            "journal.bytes=4194304",
            "group.initial.rebalance.delay.ms=0",
            "group.consumer.heartbeat.interval.ms=200",
            "offsets.topic.num.partitions=6",
            "transaction.state.log.num.partitions=6",
        ];
        let is_this_build = shape.executable.as_os_str().is_empty();
        let options = ClusterOptions {
            executable: if is_this_build { STAVE.into() } else { shape.executable },
            overrides: quick.iter().chain(overrides).map(|&setting| setting.to_owned()).collect(),
            ..shape
        };
        Self(LocalCluster::start(&options).unwrap_or_else(|error| panic!("{error}")))
    }

    /// Lives as long as some test uses it, since a static would never be cleaned up. Its brokers
    /// have two shards on any machine, so that requests cross between shards.
    pub(crate) fn shared() -> Shared {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(|| Arc::new(Self::new(&["num.shards=2"])));
        *shared = Arc::downgrade(&cluster);
        Shared(cluster)
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.addresses().join(",")
    }

    pub(crate) fn client(&self) -> client::Client {
        client::Client::new(&self.bootstrap())
    }

    #[track_caller]
    pub(crate) fn restart_and_wait(&mut self, node: usize) {
        self.restart(node, &[]).unwrap();
        self.wait_until_ready().unwrap();
    }

    /// Kills every broker at once, and starts them again without waiting for them.
    pub(crate) fn crash_and_restart(&mut self) {
        let nodes = Vec::from_iter(1..=self.site().brokers);
        self.kill(&nodes).unwrap();
        nodes.into_iter().for_each(|node| self.restart(node, &[]).unwrap());
    }

    fn print_logs_on_failure(&self) {
        if std::thread::panicking() {
            for node in 1..=self.site().brokers {
                eprintln!("--- broker {node}\n{}", self.log(node));
            }
        }
    }
}

impl Deref for Cluster {
    type Target = LocalCluster;

    fn deref(&self) -> &LocalCluster {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut LocalCluster {
        &mut self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.print_logs_on_failure();
    }
}

/// A cluster that other tests use too, so no fault can be injected through it.
pub(crate) struct Shared(Arc<Cluster>);

impl Deref for Shared {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.print_logs_on_failure();
        }
    }
}
