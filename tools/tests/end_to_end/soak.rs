//! The consume-transform-produce example is fed while it and the brokers are killed at random.
//!
//! `STAVE_SOAK=5m cargo test --test end_to_end soak -- --nocapture` kills for that long.

#[allow(dead_code, reason = "its `main` is for when it is built as an example")]
#[path = "../../examples/exactly_once.rs"]
mod example;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use rdkafka::Message;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::harness::client::Client;
use crate::harness::command::Job;
use crate::harness::writer::Writer;
use crate::harness::{Cluster, eventually, until};

/// With this set, the test's process is the example. `cargo test` does not always build examples.
const ARGUMENTS: &str = "STAVE_SOAK_APPLICATION";
const BROKERS: usize = 3;
const PARTITIONS: usize = 4;
const INSTANCES: usize = 2;
/// Each copies the input to an output of its own. Short sessions make every kill a rebalance.
const PIPELINES: [&str; 2] = [
    "group.protocol=classic session.timeout.ms=2000 heartbeat.interval.ms=300",
    "group.protocol=consumer",
];
const BROKER_SETTINGS: [&str; 3] =
    ["num.shards=2", "group.min.session.timeout.ms=2000", "group.consumer.session.timeout.ms=2000"];

#[test]
fn every_input_is_in_the_output_exactly_once() {
    if let Ok(line) = env::var(ARGUMENTS) {
        // Nothing else would end it if the soak were interrupted.
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        example::run(&Vec::from_iter(line.split(' ').map(str::to_owned)));
    }
    let duration = env::var("STAVE_SOAK").unwrap_or("15s".into());
    let duration = humantime::parse_duration(&duration).expect("STAVE_SOAK is a time such as 5m");
    let mut cluster = Cluster::new(&BROKER_SETTINGS);
    let bootstrap = cluster.bootstrap();
    let client = Client::new(&bootstrap);
    let topic = || client.topic(PARTITIONS as i32, &[("min.insync.replicas", "2")]);
    let (input, outputs) = (topic(), PIPELINES.map(|_| topic()));
    let mut applications = Vec::new();
    for (output, settings) in outputs.iter().zip(PIPELINES) {
        let line = |instance| format!("{bootstrap} {input} {output} {instance} {settings}");
        applications.extend((0..INSTANCES).map(line).map(Application::start));
    }
    let writer = Writer::start(&bootstrap, &input, PARTITIONS, &[("enable.idempotence", "true")]);
    let committed = |output: &str| client.committed(&format!("to-{output}"), &input, PARTITIONS);
    // While the input grows, one instance or the other nearly always has an offset pending.
    let so_far = |output: &str| {
        client.committed_as("read_uncommitted", &format!("to-{output}"), &input, PARTITIONS)
    };
    for output in &outputs {
        until("the pipeline runs", || so_far(output).iter().any(Option::is_some));
    }

    let [broker_kills, application_kills] = kill_for(duration, &mut cluster, &mut applications);

    for output in &outputs {
        let copied: i64 = so_far(output).into_iter().flatten().sum();
        println!("{output}: {copied} inputs were copied when the killing ended");
    }
    let inputs = writer.finish();
    let ends = Vec::from_iter(inputs.iter().map(|values| Some(values.len() as i64)));
    for output in &outputs {
        let mut reached = committed(output);
        while reached != ends {
            let what = format!("{output} moves on from {reached:?} towards {ends:?}");
            reached = eventually(&what, || Some(committed(output)).filter(|now| *now != reached));
        }
        let records = client.read_to_end(output, "read_committed");
        let mut surplus = BTreeMap::<Vec<u8>, i64>::new();
        for record in &records {
            *surplus.entry(record.payload().unwrap().to_vec()).or_default() += 1;
        }
        for value in inputs.iter().flatten() {
            *surplus.entry(value.to_ascii_uppercase()).or_default() -= 1;
        }
        let count = |sign: i64| surplus.values().map(|&by| (sign * by).max(0)).sum::<i64>();
        let aborted = client.read_to_end(output, "read_uncommitted").len() - records.len();
        println!("{output}: {} records, and {aborted} more that were aborted", records.len());
        assert_eq!((count(-1), count(1)), (0, 0), "lost and repeated in {output}");
    }
    println!(
        "{} inputs, {broker_kills} kills of a broker and {application_kills} of the application",
        inputs.iter().map(Vec::len).sum::<usize>()
    );
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Broker(usize),
    Application(usize),
}

/// Kills a broker and an application in turn, and counts each kind. A victim may still be down when
/// the next is struck, and may stay down past its session. All of them run again in the end.
fn kill_for(
    duration: Duration,
    cluster: &mut Cluster,
    applications: &mut [Application],
) -> [usize; 2] {
    let within = |range| Instant::now() + Duration::from_millis(fastrand::u64(range));
    let (end, mut strike_at) = (Instant::now() + duration, Instant::now());
    let (mut down, mut kills) = (BTreeMap::new(), [0; 2]);
    while Instant::now() < end || !down.is_empty() {
        thread::sleep(Duration::from_millis(10));
        cluster.check_alive().unwrap_or_else(|error| panic!("{error}"));
        let now = Instant::now();
        for (victim, _) in down.extract_if(.., |_, back_at| *back_at <= now) {
            match victim {
                Victim::Broker(node) => cluster.restart(node, &[]).unwrap(),
                Victim::Application(index) => applications[index].revive(),
            }
        }
        let victim = match kills[0] == kills[1] {
            true => Victim::Broker(fastrand::usize(1..=BROKERS)),
            false => Victim::Application(fastrand::usize(..applications.len())),
        };
        if (strike_at..end).contains(&now) && !down.contains_key(&victim) {
            match victim {
                Victim::Broker(node) => cluster.kill(&[node]).unwrap(),
                Victim::Application(index) => applications[index].job = None,
            }
            kills[usize::from(matches!(victim, Victim::Application(_)))] += 1;
            down.insert(victim, within(0..3000));
            strike_at = within(200..3000);
        }
    }
    kills
}

struct Application {
    arguments: String,
    /// Dropping it sends SIGKILL.
    job: Option<Job>,
}

impl Application {
    fn start(arguments: String) -> Self {
        let mut application = Self { arguments, job: None };
        application.revive();
        application
    }

    fn revive(&mut self) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "soak::every_input_is_in_the_output_exactly_once", "--nocapture"]);
        self.job = Some(Job::start(command.env(ARGUMENTS, &self.arguments)));
    }
}
