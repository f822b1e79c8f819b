//! What every command owes a shell: help, completions, exit codes, and manners with pipes.

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::process::Stdio;

use stave_bench::Port;

use super::{Operator, succeeded};
use crate::harness::command::{Job, run, stave};
use crate::harness::{Cluster, until};

#[test]
fn every_command_has_examples_in_its_help_and_is_completed() {
    let script = succeeded(run(&mut stave("completions bash")));
    let (mut unvisited, mut visited) = (vec![String::new()], 0);
    while let Some(command) = unvisited.pop() {
        let help = succeeded(run(&mut stave(&format!("{command} --help"))));
        let examples = help.split_once("Examples:").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("stave{command} ")), "no example in:\n{help}");
        let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
        for name in
            listed.map_while(|line| line.split_whitespace().next()).filter(|&name| name != "help")
        {
            assert!(script.contains(name), "{name} is not completed");
            unvisited.push(format!("{command} {name}"));
        }
        visited += 1;
    }
    assert!(visited > 20);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    let cluster = Cluster::shared();
    let (operator, topic) = (Operator::of(&cluster), cluster.client().topic(1, &[]));
    succeeded(operator.produce(&topic, "one\n"));
    // Nothing else would end this consumer.
    let consume = operator.command(&format!("consume {topic} --from-beginning"));
    for mut command in [consume, operator.command("topic list"), stave("completions zsh")] {
        let (_, closed) = io::pipe().unwrap();
        // Another test's child may hold the reading end for a moment, between its fork and its exec.
        until("the pipe is closed", || (&closed).write(b"x").is_err());
        let output = command.stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{command:?}");

        let full = File::options().write(true).open("/dev/full").unwrap();
        let output = command.stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{command:?}");
        assert!(output.stderr.starts_with(b"error: cannot write the output"));
    }
}

#[test]
fn a_wrong_address_is_explained_and_a_list_needs_only_one_good_one() {
    let port = Port::reserve(None).unwrap();
    let operator = Operator { bootstrap: port.address().to_string() };
    for command in ["topic list", "group list", "cluster describe", "produce t", "consume t"] {
        operator.run(command).assert_refused("nothing listens there");
    }
    assert_eq!(Operator { bootstrap: "no-port".into() }.run("topic list").code, Some(2));

    let listener = TcpListener::bind(port.address()).unwrap();
    let job = Job::start(&mut operator.command("topic list"));
    let (mut socket, _) = listener.accept().unwrap();
    socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    job.finish().assert_refused("not in Kafka's protocol");

    // The listener is silent from here on, like a broker that is paused.
    let cluster = Cluster::shared();
    let operator = Operator { bootstrap: format!("{},{}", port.address(), cluster.bootstrap()) };
    assert!(operator.json("topic list")["topics"].is_array());
}
