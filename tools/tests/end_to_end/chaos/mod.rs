//! Faults strike real brokers while an idempotent producer writes with acks=all.
//!
//! Each test waits until the cluster shows the fault, and until writes succeed in spite of it. In
//! the end the topic must hold every record once and in order.

mod controller;
mod damage;
mod links;
mod majority;
mod processes;
mod space;
mod upgrade;

use stave_bench::ClusterOptions;

use crate::harness::client::{Client, ClientSettings, PartitionState};
use crate::harness::wire::Socket;
use crate::harness::writer::Writer;
use crate::harness::{Cluster, eventually};

/// Each of three brokers leads one partition and follows two.
const SPREAD: &[&[i32]] = &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
/// A busy machine may trip these by itself, so no test counts on a leader or an ISR staying put.
const SHORT_TIMEOUTS: [&str; 3] = [
    "broker.heartbeat.interval.ms=200",
    "broker.session.timeout.ms=3000",
    "replica.lag.time.max.ms=3000",
];
/// The producer retries for ever, and soon gives up on a connection that is silent.
const PERSISTENT: ClientSettings<'_> = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("message.timeout.ms", "0"),
    ("request.timeout.ms", "2000"),
    ("socket.timeout.ms", "3000"),
    ("socket.connection.setup.timeout.ms", "3000"),
    ("reconnect.backoff.max.ms", "200"),
    ("retry.backoff.max.ms", "200"),
    ("topic.metadata.refresh.interval.ms", "500"),
    ("metadata.max.age.ms", "60000"),
];

/// A cluster, and a topic that is being written to.
struct Scene {
    writer: Writer,
    topic: String,
    cluster: Cluster,
}

fn brokers(voters: usize, non_voters: usize) -> ClusterOptions {
    ClusterOptions { brokers: voters + non_voters, non_voters, ..ClusterOptions::default() }
}

fn cluster(shape: ClusterOptions, overrides: &[&str]) -> Cluster {
    Cluster::shaped(shape, &[&SHORT_TIMEOUTS, overrides].concat())
}

impl Scene {
    fn new(overrides: &[&str]) -> Self {
        Self::on(cluster(brokers(3, 0), overrides), SPREAD)
    }

    fn on(cluster: Cluster, replicas: &[&[i32]]) -> Self {
        let topic = cluster.client().topic_on(replicas, &[]);
        let writer = Writer::start(&cluster.bootstrap(), &topic, replicas.len(), PERSISTENT);
        Self { writer, topic, cluster }
    }

    /// A client that knows only the brokers that answer now.
    fn client(&self) -> Client {
        self.cluster.client()
    }

    fn socket(&self, node: usize) -> Socket {
        Socket::connect(&self.cluster.address(node))
    }

    fn leader(&self, topic: &str) -> usize {
        self.await_full_isr(topic)[0].leader as usize
    }

    /// Waits until the other brokers carry on without `node`.
    #[track_caller]
    fn await_absence(&self, node: usize) {
        let witness = self.cluster.address(if node == 1 { 2 } else { 1 });
        await_states(&witness, &self.topic, "the broker has left every ISR", |state| {
            state.leader > 0 && !state.isr.contains(&(node as i32))
        });
        self.writer.await_progress();
    }

    /// Every broker must agree, since one that was away may have stale metadata.
    #[track_caller]
    fn await_full_isr(&self, topic: &str) -> Vec<PartitionState> {
        let mut states = Vec::new();
        for address in self.cluster.addresses() {
            states = await_states(&address, topic, "every replica is in sync", |state| {
                state.leader > 0 && state.isr.len() == state.replicas.len()
            });
        }
        states
    }

    #[track_caller]
    fn await_recovery(&mut self) {
        self.cluster.wait_until_ready().unwrap();
        self.await_full_isr(&self.topic);
        self.writer.await_progress();
    }

    #[track_caller]
    fn restart(&mut self, node: usize) {
        self.cluster.restart(node, &[]).unwrap();
        self.await_recovery();
    }

    #[track_caller]
    fn await_log(&self, node: usize, text: &str) {
        eventually(&format!("broker {node} logs {text:?}"), || self.cluster.log(node).find(text));
    }

    /// Nothing was lost, repeated or reordered, and no broker died unasked.
    #[track_caller]
    fn verify(mut self) {
        self.writer.await_progress();
        let client = self.client();
        for (partition, expected) in (0..).zip(self.writer.finish()) {
            client.assert_holds(&self.topic, partition, &expected);
        }
        self.cluster.check_alive().unwrap();
    }
}

/// Waits until `holds` of every partition, in the view of the broker at `address`.
#[track_caller]
fn await_states(
    address: &str,
    topic: &str,
    what: &str,
    holds: impl Fn(&PartitionState) -> bool,
) -> Vec<PartitionState> {
    let mut socket = Socket::connect(address);
    eventually(what, || {
        Some(socket.states(topic)).filter(|states| !states.is_empty() && states.iter().all(&holds))
    })
}

/// Values that differ in their first bytes, and have `bytes` each.
fn padded(count: usize, bytes: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|number| [format!("<{number:06}>").into_bytes(), vec![b'.'; bytes - 8]].concat())
        .collect()
}
