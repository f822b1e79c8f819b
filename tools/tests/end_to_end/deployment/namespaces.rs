//! Nodes with their own addresses, well-known ports and host names, in network namespaces.
//!
//! Each test runs itself again in a user namespace, where any user may build a network. Nothing
//! there has a route out.

use std::process::Command;
use std::{env, fs, thread};

use rdkafka::admin::{NewTopic, TopicReplication};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Site, listed_by, stop, with_settings};
use crate::harness::client::{Client, numbered};
use crate::harness::command::{Job, run};
use crate::harness::{STAVE, until};

const INSIDE: &str = "IN_TEST_NAMESPACES";

/// Says whether this is the run inside. If not, that has just passed.
pub(super) fn is_isolated() -> bool {
    if env::var_os(INSIDE).is_some() {
        shell("ip link set lo up");
        return true;
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "--uts"]).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(INSIDE, "");
    let output = command.output().expect("this test needs util-linux's unshare");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    false
}

#[track_caller]
pub(super) fn shell(script: &str) {
    let exit =
        run(Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin\n{script}")]));
    assert_eq!(exit.code, Some(0), "this test needs iproute2 and user namespaces: {exit:#?}");
}

#[test]
fn shards_are_pinned_on_a_machine_whose_topology_cannot_be_read() {
    if !is_isolated() {
        return;
    }
    // With one CPU and one shard, the shard is pinned.
    let allowed = sched_getaffinity(None).unwrap();
    let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    shell(&format!("mount -t tmpfs tmpfs /sys/devices/system/cpu/cpu{cpu}"));
    let site = Site::new();
    let (job, client) = site.start("num.shards=1");
    client.write("pinned", 0, &numbered("", 3), &[]);
    stop(job);
}

#[test]
fn a_controller_and_a_broker_run_with_kafkas_stock_addresses() {
    if !is_isolated() {
        return;
    }
    let site = Site::new();
    let start = |name: &str, settings: &str| {
        let shared = "controller.quorum.bootstrap.servers=localhost:9093 \
                      controller.listener.names=CONTROLLER num.io.threads=8";
        let lines = Vec::from_iter(settings.split_whitespace().chain(shared.split_whitespace()));
        fs::write(site.path(&format!("{name}.properties")), lines.join("\n")).unwrap();
        let mut serve = with_settings(site.command(&format!("serve {name}.properties")), "");
        Job::start(serve.env("KAFKA_LOG_DIRS", name).env("STAVE_NUM_SHARDS", "1"))
    };
    let broker = start(
        "broker",
        "process.roles=broker node.id=2 listeners=PLAINTEXT://localhost:9092 \
         inter.broker.listener.name=PLAINTEXT advertised.listeners=PLAINTEXT://localhost:9092",
    );
    let controller = start(
        "controller",
        "process.roles=controller node.id=1 listeners=CONTROLLER://:9093 \
         advertised.listeners=CONTROLLER://localhost:9093",
    );
    until("the broker is active", || listed_by("127.0.0.1:9092") == ["2@localhost:9092"]);
    let client = Client::new("127.0.0.1:9092");
    client.write("stock", 0, &numbered("", 3), &[]);
    client.assert_holds("stock", 0, &numbered("", 3));
    std::net::TcpStream::connect("127.0.0.1:10092").expect("its internal port is fixed");
    assert!(site.path("broker/journals").exists());
    stop(controller);
    stop(broker);
}

#[test]
fn an_empty_host_is_advertised_by_its_full_name_and_takes_ipv4_and_ipv6() {
    if !is_isolated() {
        return;
    }
    let site = Site::new();
    fs::write(site.path("hosts"), "127.0.0.1 localhost\n127.0.0.2 pod.set.svc pod\n").unwrap();
    rustix::system::sethostname(b"pod").unwrap();
    shell(&format!("mount --bind '{}' /etc/hosts", site.path("hosts").display()));
    let mut serve = with_settings(site.command("serve"), "num.shards=1");
    let job = Job::start(serve.env("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://:19092"));
    for address in ["127.0.0.2:19092", "[::1]:19092"] {
        until("it lists itself", || listed_by(address) == ["1@pod.set.svc:19092"]);
    }
    stop(job);
}

/// Four machines on a bridge. Machine N is 10.9.0.N and fd00:9::N, and the test is outside them all.
pub(super) fn build_network(site: &Site) {
    fs::write(site.path("hosts"), "127.0.0.1 localhost\n").unwrap();
    shell(&format!(
        "mount --bind '{}' /etc/hosts
         mount -t tmpfs tmpfs /run
         ip link add hub type bridge
         ip address add 10.9.0.254/24 dev hub
         ip address add fd00:9::fe/64 dev hub nodad
         ip link set hub up
         for n in 1 2 3 4; do
           touch /run/net$n
           unshare --net=/run/net$n true
           ip link add port$n type veth peer name eth0 netns /run/net$n
           ip link set port$n master hub up
           nsenter --net=/run/net$n sh -ec \"ip link set lo up; ip link set eth0 up
             ip address add 10.9.0.$n/24 dev eth0; ip address add fd00:9::$n/64 dev eth0 nodad\"
         done",
        site.path("hosts").display()
    ));
}

#[test]
fn a_cluster_spans_four_machines_by_names_that_appear_late_and_move() {
    if !is_isolated() {
        return;
    }
    let site = Site::new();
    build_network(&site);
    let start = |node: i32| {
        let own = match node {
            1 => "process.roles=controller listeners=CONTROLLER://:9093".to_owned(),
            // Only the last is reached by other brokers over IPv6.
            _ => format!(
                "process.roles=broker listeners=V6://[::]:9094,NAMED://:9092 \
                 advertised.listeners=NAMED://node-{node}:9092,V6://[fd00:9::{node}]:9094 \
                 inter.broker.listener.name={}",
                if node == 4 { "V6" } else { "NAMED" }
            ),
        };
        let settings = format!(
            "{own} node.id={node} controller.quorum.voters=1@node-1:9093 log.dirs={node} \
             listener.security.protocol.map=NAMED:PLAINTEXT,V6:PLAINTEXT num.shards=1"
        );
        let mut serve = Command::new("nsenter");
        serve.args([&format!("--net=/run/net{node}"), STAVE, "serve"]).current_dir(site.path(""));
        Job::start(&mut with_settings(serve, &settings))
    };
    // Nothing listens at node-3's first address.
    let name = |first_two: [i32; 2]| {
        let [one, two] = first_two.map(|host| format!("10.9.0.{host}"));
        let hosts = format!(
            "127.0.0.1 localhost\n{one} node-1\n{two} node-2\nfd00:9::3 node-3\n10.9.0.3 node-3\n\
             10.9.0.4 node-4\n"
        );
        fs::write(site.path("hosts"), hosts).unwrap();
    };

    let mut nodes = [1, 2, 3, 4].map(start);
    nodes[1..].iter_mut().for_each(|broker| _ = broker.await_word("waiting"));
    name([1, 2]);
    let named = ["2@node-2:9092", "3@node-3:9092", "4@node-4:9092"];
    until("all have joined", || listed_by("10.9.0.3:9092") == named);
    let by_ipv6 = ["2@fd00:9::2:9094", "3@fd00:9::3:9094", "4@fd00:9::4:9094"];
    until("each listener has its own addresses", || listed_by("[fd00:9::2]:9094") == by_ipv6);

    // With all three needed for an ack, each broker must reach both of the others.
    let client = Client::new("[fd00:9::3]:9094");
    let write_everywhere = |topic: &str| {
        let replicas = TopicReplication::Variable(&[&[2, 3, 4], &[3, 4, 2], &[4, 2, 3]]);
        client.create(&NewTopic::new(topic, 3, replicas).set("min.insync.replicas", "3")).unwrap();
        (0..3).for_each(|partition| client.write(topic, partition, &numbered(topic, 5), &[]));
    };
    write_everywhere("before");

    let [controller, second, _third, _fourth] = nodes;
    stop(second);
    stop(controller);
    shell(
        "for n in 1 2; do nsenter --net=/run/net$n sh -ec \
           \"ip address del 10.9.0.$n/24 dev eth0; ip address add 10.9.0.1$n/24 dev eth0\"; done",
    );
    name([11, 12]);
    let _moved = [1, 2].map(start);
    until("it is back", || listed_by("10.9.0.12:9092") == named);
    write_everywhere("after");
    Client::new("node-4:9092").assert_holds("before", 0, &numbered("before", 5));
}
