//! The longest gap in a steady producer's acknowledgements when a leader goes away.
//!
//! `STAVE_BINARY` names the broker to measure, in place of the one that is built with this.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/end_to_end/harness/mod.rs"]
mod harness;

use std::path::{self, Path};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use harness::client::Client;
use harness::wire::Socket;
use harness::writer::Writer;
use stave_bench::{ClusterOptions, LocalCluster, Progress, Target, Workload};
use stave_client::producer::Acks;

const ROUNDS: usize = 5;
/// Each broker leads one partition of each topic.
const BROKERS: usize = 3;
const WARM_UP: Duration = Duration::from_millis(500);
const FAULT_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Stop {
    Kill,
    Terminate,
}

fn main() {
    let executable = env::var_os("STAVE_BINARY").unwrap_or(harness::STAVE.into());
    let executable = path::absolute(executable).expect("STAVE_BINARY is a path");
    println!("{}: longest gap in ms, median and worst of {ROUNDS} rounds", executable.display());
    println!("{:<32}{:>16}{:>16}", "", "stave bench", "librdkafka");
    for (stop, signal) in [(Stop::Kill, "kill -9"), (Stop::Terminate, "SIGTERM")] {
        for (is_controller, role) in [(false, "leader"), (true, "leader and controller")] {
            let (own, librdkafka) =
                (0..ROUNDS).map(|_| round(&executable, stop, is_controller)).unzip();
            println!("{:<32}{}{}", format!("{signal}, {role}"), cells(own), cells(librdkafka));
        }
    }
}

fn cells(mut gaps: Vec<Duration>) -> String {
    gaps.sort();
    format!("{:>8}{:>8}", gaps[ROUNDS / 2].as_millis(), gaps[ROUNDS - 1].as_millis())
}

/// The gaps of the bench's own producer and of librdkafka, through one fault in a new cluster.
fn round(executable: &Path, stop: Stop, is_controller: bool) -> (Duration, Duration) {
    let options =
        ClusterOptions { executable: executable.into(), brokers: BROKERS, ..Default::default() };
    let mut cluster = LocalCluster::start(&options).unwrap_or_else(|error| panic!("{error}"));
    let addresses = cluster.addresses();
    let topic = Client::new(&addresses.join(",")).topic(BROKERS as i32, &[]);
    let writer = Writer::start(&addresses.join(","), &topic, BROKERS, &[]);

    let (announce, announced) = mpsc::channel();
    let own = thread::spawn(move || {
        stave_bench::run(
            &Target::Remote(addresses.join(",").parse().unwrap()),
            &workload().into(),
            &Default::default(),
            &|progress| {
                if let Progress::Prepared { topic, .. } = progress {
                    announce.send(topic.to_owned()).unwrap();
                }
            },
        )
    });
    let own_topic = announced.recv().expect("the bench's producer starts");
    thread::sleep(FAULT_AFTER);

    let mut socket = Socket::connect(&cluster.address(1));
    let controller = socket.controller();
    let victim = if is_controller { controller } else { controller % BROKERS + 1 };
    for topic in [&topic, &own_topic] {
        let leads = socket.states(topic).iter().any(|state| state.leader == victim as i32);
        assert!(leads, "broker {victim} leads no partition of {topic}");
    }
    match stop {
        Stop::Kill => cluster.kill(&[victim]).unwrap(),
        Stop::Terminate => cluster.terminate(victim).unwrap(),
    }

    let report = own.join().unwrap().and_then(|report| report.check().map(|()| report));
    let run = report.unwrap_or_else(|error| panic!("{error}")).runs.remove(0);
    assert_eq!(run.failed, 0, "a gap never ended: {:?}", run.last_error);
    writer.await_progress();
    (Duration::from_micros(run.ack_gap_max_us), writer.longest_gap())
}

fn workload() -> Workload {
    Workload {
        acks: Acks::All,
        commit_quorum: None,
        rate: "1000".parse().unwrap(),
        record_bytes: 100,
        partitions: BROKERS,
        replication_factor: None,
        producers: 1,
        consumers: 0,
        warm_up: WARM_UP,
        duration: Duration::from_secs(2),
        idempotence: None,
        max_write_mb: None,
        fault: None,
        fault_timing: stave_bench::FaultTiming::default(),
        tuning: stave_bench::Tuning::default(),
    }
}
