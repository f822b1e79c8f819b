//! Nodes that are only controllers, with brokers that are only brokers.

use std::io::{Read, Write};
use std::net::TcpStream;

use rdkafka::admin::{NewTopic, TopicReplication};
use stave_bench::Port;

use super::{Site, listed_by, stop, with_settings};
use crate::harness::client::numbered;
use crate::harness::command::{Job, run, stave_with_little_memlock};
use crate::harness::{eventually, until};

/// The whole response, or nothing.
fn get(port: &Port, path: &str) -> String {
    let mut response = String::new();
    if let Ok(mut socket) = TcpStream::connect(port.address()) {
        _ = write!(socket, "GET {path} HTTP/1.0\r\n\r\n");
        _ = socket.read_to_string(&mut response);
    }
    response
}

#[test]
fn three_controllers_need_no_io_uring_report_their_state_and_stop_cleanly() {
    let site = Site::new();
    let reserve = || [(); 3].map(|()| Port::reserve(None).unwrap());
    let (ports, http, own) = (reserve(), reserve(), Port::reserve(None).unwrap());
    let voters = (1..).zip(&ports).map(|(node, port)| format!("{node}@{}", port.address()));
    let voters = Vec::from_iter(voters).join(",");
    let start = |index: usize| {
        let (node, port, http) = (index + 1, ports[index].address(), http[index].address());
        let settings = format!(
            "process.roles=controller node.id={node} controller.quorum.voters={voters} \
             listeners=CONTROLLER://{port} metrics.listener={http} log.dirs={node} num.shards=1"
        );
        let mut serve = with_settings(stave_with_little_memlock("serve"), &settings);
        Some(Job::start(serve.current_dir(site.path(""))))
    };

    let first = start(0);
    until("it says what it lacks", || get(&http[0], "/readyz").contains("not in a quorum"));
    assert!(get(&http[0], "/healthz").contains(" 200 "));
    let mut controllers = [first, start(1), start(2)];
    until("all are ready", || http.iter().all(|port| get(port, "/readyz").contains(" 200 ")));

    // It is told of only one, and learns of the others.
    let broker = format!(
        "process.roles=broker controller.quorum.bootstrap.servers={} num.shards=1 \
         listeners=PLAINTEXT://{},CONTROLLER://{}",
        ports[0].address(),
        site.port.address(),
        own.address()
    );
    run(&mut site.serve(&format!("{broker} node.id=3 log.dirs=x")))
        .assert_refused("a controller's");
    let (broker, client) =
        site.start(&format!("{broker} node.id=4 log.dirs=4 default.replication.factor=1"));
    let address = site.port.address().to_string();
    assert_eq!(listed_by(&address), [format!("4@{address}")]);
    client.write("before", 0, &numbered("", 3), &[]);

    let leader = eventually("one leads", || {
        http.iter().position(|port| get(port, "/metrics").contains("\nstave_controller 1"))
    });
    stop(controllers[leader].take().unwrap());
    client.create(&NewTopic::new("after", 1, TopicReplication::Fixed(1))).unwrap();
    client.assert_holds("before", 0, &numbered("", 3));
    until("the stopped controller is missed", || {
        let describe = format!("cluster describe --bootstrap-server {address}");
        run(&mut site.command(&describe)).stdout.contains(&format!("voter {} does not", leader + 1))
    });
    assert!(!site.path("1/journals").exists());
    stop(broker);
    controllers.into_iter().flatten().for_each(stop);
}
