//! `stave serve` starts, or says why not and what to do.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, ListTransactionsRequest};
use rustix::process::Signal;
use stave_bench::{DataDirectory, Port};

use crate::harness::client::{Client, numbered};
use crate::harness::command::{Job, run, scratch, stave, stave_with_little_memlock};
use crate::harness::until;
use crate::harness::wire::Socket;

/// The port and directory for a single node.
struct Node {
    directory: DataDirectory,
    port: Port,
}

impl Node {
    fn new() -> Self {
        Self { directory: scratch(), port: Port::reserve(None).unwrap() }
    }

    /// Adds this node's port and directory to a `serve` command.
    fn place(&self, mut serve: Command) -> Command {
        let listeners = format!("listeners=PLAINTEXT://{}", self.port.address());
        serve.args(["--override", &listeners, "--override", "log.dirs=data"]);
        serve.current_dir(self.directory.path());
        serve
    }

    fn serve(&self, arguments: &str) -> Command {
        self.place(stave(&format!("serve {arguments}")))
    }

    /// Returns once the broker takes writes.
    fn start(&self, command: &mut Command) -> (Job, Client) {
        let job = Job::start(command);
        until("the port is open", || std::net::TcpStream::connect(self.port.address()).is_ok());
        let client = Client::new(&self.port.address().to_string());
        client.write("greeting", 0, &numbered("hello ", 1), &[]);
        (job, client)
    }
}

#[test]
fn a_single_node_serves_with_overrides_on_either_side_of_its_file_and_stops_on_sigterm() {
    let node = Node::new();
    let file = node.directory.path().join("server.properties");
    fs::write(file, "node.id=7\nnum.partitions=2\n").unwrap();
    let mut serve = node.serve("--override num.partitions=4 server.properties");
    let (job, client) = node.start(serve.env_remove("RUST_LOG"));
    let leaders: Vec<_> =
        client.await_full_isr("greeting").iter().map(|state| state.leader).collect();
    assert_eq!(leaders, [7; 4]);

    let exit = job.end_with(Signal::TERM);
    assert_eq!((exit.code, exit.stdout.as_str()), (Some(0), ""), "{exit:#?}");
    assert!(exit.stderr.contains(" INFO ") && !exit.stderr.contains('\x1b'), "{exit:#?}");
}

#[test]
fn a_loggers_level_changes_what_a_running_node_logs() {
    const BROKER: i8 = 4;
    const LOGGER: i8 = 8;
    let node = Node::new();
    let (job, _) = node.start(node.serve("--override node.id=1").env_remove("RUST_LOG"));
    let mut socket = Socket::connect(&node.port.address().to_string());
    let mut lines_after = |kind, name: &'static str, value: &'static str, text: &str| {
        let change =
            AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name("1".into())
            .with_configs(vec![change]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(socket.call(&request, 1).responses[0].error_code, 0);
        socket.call(&ListTransactionsRequest::default(), 0);
        job.printed("stderr").matches(text).count()
    };
    let (request, warning) = ("api=ListTransactions", "have no effect here: num.io.threads");
    assert_eq!(lines_after(LOGGER, "root", "DEBUG", request), 0);
    assert_eq!(lines_after(LOGGER, "kafka.request.logger", "DEBUG", request), 1);
    assert_eq!(lines_after(LOGGER, "kafka.request.logger", "WARN", request), 1);
    assert_eq!(lines_after(BROKER, "num.io.threads", "4", warning), 1);
    assert_eq!(lines_after(LOGGER, "root", "ERROR", warning), 1);
    assert_eq!(lines_after(BROKER, "num.io.threads", "5", warning), 1);
}

#[test]
fn a_directory_is_refused_while_in_use_and_to_another_node() {
    let node = Node::new();
    let (job, _) = node.start(node.serve("--override node.id=1").env("RUST_LOG", "off"));
    let elsewhere = Port::reserve(None).unwrap();
    let listeners = format!("listeners=PLAINTEXT://{}", elsewhere.address());
    run(node.serve("--override node.id=1").args(["--override", &listeners]))
        .assert_refused("another");

    let exit = job.end_with(Signal::INT);
    assert_eq!((exit.code, exit.stderr.as_str()), (Some(0), ""));
    run(&mut node.serve("--override node.id=2")).assert_refused("node.id");
}

#[test]
fn a_port_that_is_taken_is_refused() {
    let node = Node::new();
    let _holder = TcpListener::bind(node.port.address()).unwrap();
    run(&mut node.serve("")).assert_refused(&node.port.address().to_string());
}

#[test]
fn a_bad_setting_or_a_missing_file_is_refused() {
    let node = Node::new();
    run(&mut node.serve("--override num.partitions=many")).assert_refused("num.partitions");
    run(&mut node.serve("--override num.partitions")).assert_refused("KEY=VALUE");
    run(&mut node.serve("missing.properties")).assert_refused("missing.properties");
}

#[test]
fn a_directory_on_tmpfs_is_refused_and_not_created() {
    let directory = format!("/dev/shm/stave-test-{}", std::process::id());
    let node = Node::new();
    run(node.serve("").args(["--override", &format!("log.dirs={directory}")]))
        .assert_refused("tmpfs");
    assert!(!Path::new(&directory).exists());
}

#[test]
fn too_little_memlock_is_refused() {
    let node = Node::new();
    run(&mut node.place(stave_with_little_memlock("serve"))).assert_refused("memlock");
}

#[test]
fn a_member_whose_logs_are_gone_does_not_start_as_if_they_were_empty() {
    let node = Node::new();
    let (job, _) = node.start(&mut node.serve(""));
    job.end_with(Signal::TERM);
    for directory in ["data/journals", "data/segments"] {
        fs::remove_dir_all(node.directory.path().join(directory)).unwrap();
    }
    run(&mut node.serve("")).assert_refused("journals/layout");
}
