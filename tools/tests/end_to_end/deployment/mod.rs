//! Nodes that are set up by hand: their disks, roles, networks, upgrades and tools.

mod disks;
mod doctor;
mod fixture_access;
mod fixtures;
mod helm;
mod namespaces;
mod offline;
mod roles;
mod seccomp;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::messages::MetadataRequest;
use rustix::process::Signal;
use stave_bench::{DataDirectory, Port};

use crate::harness::client::Client;
use crate::harness::command::{Exit, Job, paths_under, run, scratch, stave, succeeded};
use crate::harness::until;
use crate::harness::wire::Socket;

const QUICK: &str = "journal.bytes=1048576 memory.bytes=200000000 log.cleaner.backoff.ms=100 \
    offsets.topic.num.partitions=2 transaction.state.log.num.partitions=2";

/// Adds small sizes and then `settings`, which are separated by spaces, to a `serve` command.
fn with_settings(mut serve: Command, settings: &str) -> Command {
    for setting in QUICK.split_whitespace().chain(settings.split_whitespace()) {
        serve.args(["--override", setting]);
    }
    serve
}

/// The brokers that one lists, each as `id@host:port`.
fn listed_by(address: &str) -> Vec<String> {
    let Some(mut socket) = Socket::answering(address) else { return Vec::new() };
    let brokers = socket.call(&MetadataRequest::default(), 8).brokers;
    brokers.iter().map(|one| format!("{}@{}:{}", one.node_id.0, &*one.host, one.port)).collect()
}

#[track_caller]
fn stop(job: Job) {
    succeeded(job.end_with(Signal::TERM));
}

/// A single node's port, and the directory that its commands run in.
struct Site {
    directory: DataDirectory,
    port: Port,
}

impl Site {
    fn new() -> Self {
        Self { directory: scratch(), port: Port::reserve(None).unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = stave(line);
        command.current_dir(self.directory.path());
        command
    }

    fn run(&self, line: &str) -> Exit {
        run(&mut self.command(line))
    }

    fn serve(&self, settings: &str) -> Command {
        let settings = format!("listeners=PLAINTEXT://{} {settings}", self.port.address());
        with_settings(self.command("serve"), &settings)
    }

    /// Returns once the broker is active. To drop the job is to `kill -9` it.
    fn start(&self, settings: &str) -> (Job, Client) {
        let (job, address) =
            (Job::start(&mut self.serve(settings)), self.port.address().to_string());
        until("the broker lists itself", || !listed_by(&address).is_empty());
        (job, Client::new(&address))
    }

    /// Every file, by its path from here.
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let relative =
            |path: &Path| path.strip_prefix(self.directory.path()).unwrap().display().to_string();
        let paths = paths_under(self.directory.path());
        paths.iter().map(|path| (relative(path), fs::read(path).unwrap())).collect()
    }
}
