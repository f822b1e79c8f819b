//! A whole cluster in one thread, from one seed.
//!
//! The engine, recovery, the controller and each broker's session are the code that runs in
//! production. Time, disks, the network, Raft and the clients are models. There is no other source
//! of nondeterminism, so a seed replays exactly.
//!
//! ```sh
//! STAVE_SEEDS=0..100000 cargo test --release -p stave-server breaks_a_promise -- --nocapture
//! STAVE_SEEDS=4711 cargo test -p stave-server breaks_a_promise -- --nocapture    # prints its events
//! ```

mod clients;
mod compaction;
mod coordinators;
mod dates;
mod electable;
mod executor;
mod faults;
mod follower_reads;
mod groups;
mod ledger;
mod losses;
mod moves;
mod network;
mod node;
mod operator;
mod plan;
mod quorum;
mod rollbacks;
mod scenario;
mod transactions;

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use stave_engine::{Engine, MemoryDisk};
use stave_protocol::PartitionId;

use self::compaction::Table;
use self::executor::{Executor, Process};
use self::ledger::Ledger;
use self::network::Network;
use self::node::Node;
use self::plan::Plan;
use self::quorum::Quorum;
use crate::seeds::{self, Counts};

type SimulatedEngine = Rc<Engine<MemoryDisk>>;

/// What every part of one run shares.
struct World {
    plan: Plan,
    executor: Rc<Executor>,
    rng: RefCell<Rng>,
    network: Network,
    quorum: Quorum,
    /// A node's index is its broker id.
    nodes: Vec<Node>,
    ledger: RefCell<Ledger>,
    table: Table,
    counts: RefCell<Counts>,
    narrate: bool,
    /// The controller wants an `Instant`. Only distances from this one matter.
    origin: Instant,
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

impl World {
    fn now(&self) -> Duration {
        self.executor.now()
    }

    fn instant(&self) -> Instant {
        self.origin + self.now()
    }

    fn draw(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    fn one_in(&self, chances: u64) -> bool {
        self.draw(0..chances) == 0
    }

    fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        self.rng.borrow_mut().choice(items).cloned()
    }

    fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        self.executor.sleep(wait)
    }

    fn sleep_ms(&self, range: Range<u64>) -> impl Future<Output = ()> + Unpin + use<> {
        self.sleep(Duration::from_micros(self.draw(range.start * 1000..range.end * 1000)))
    }

    fn spawn<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        process: Process,
        task: impl FnOnce(Rc<Self>) -> F,
    ) {
        self.executor.spawn(process, task(self.clone()));
    }

    /// Sleeps for a time that is either shorter than every timeout, or may be longer than all.
    async fn outage_time(&self) {
        self.sleep_ms(0..if self.one_in(2) { 100 } else { 1200 }).await;
    }

    fn disk(&self, node: usize) -> MemoryDisk {
        self.nodes[node].disk.borrow().clone()
    }

    fn count(&self, what: &'static str, times: u64) {
        *self.counts.borrow_mut().entry(what).or_default() += times;
    }

    fn note(&self, event: impl Display) {
        if self.narrate {
            println!("{:>10.3} ms  {event}", self.now().as_secs_f64() * 1e3);
        }
    }

    fn partitions(&self) -> Vec<PartitionId> {
        let image = self.quorum.latest();
        let topics = image.topics.values();
        let of = |topic: &std::sync::Arc<crate::metadata::Topic>| {
            let (id, count) = (topic.id, topic.partitions.len() as i32);
            (0..count).map(move |index| PartitionId { topic: id, index })
        };
        topics.flat_map(of).collect()
    }
}

const QUICK_SEEDS: u64 = 300;

/// Events that must each happen under some seed, or the simulation has not tested them.
const EXPECTED: &[&str] = &[
    "records found after a trial power cut",
    "acknowledged batches",
    "consumed batches",
    "batches read from followers",
    "consumers sent back to the leader",
    "retries recognised",
    "classic assignments",
    "KIP-848 assignments",
    "groups with members of both protocols",
    "groups downgraded",
    "committed offsets",
    "offsets found after a failover",
    "elections",
    "elections from outside the ISR",
    "short eligible replicas passed over",
    "polls won",
    "slack raised",
    "slack raised to 2",
    "slack lowered",
    "leaders changed after giving up slack",
    "electable replicas found behind HW",
    "refused connections",
    "ISR shrinks",
    "ISR expansions",
    "reassignments completed",
    "reassignments cancelled",
    "leaders moved away",
    "throttles set",
    "truncations",
    "restarts at the leader's first offset",
    "repairs",
    "segment files removed",
    "segment files shortened",
    "replicas found whole after losing files",
    "batches with no intact copy",
    "disks found within their bounds",
    "passes of compaction",
    "records compacted away",
    "recoveries that found damage",
    "periods with an unhealthy disk",
    "torn writes",
    "failed flushes",
    "transactions committed",
    "transactions aborted",
    "transactions timed out",
    "transactions with offsets",
    "producers fenced",
    "late writes refused",
    "deletions of records",
    "deletions found after a trial power cut",
    "changes of min.insync.replicas",
    "elections by an operator",
    "records read as committed",
    "reads of committed records from followers",
    "bootstraps with a wrong date",
    "starts in the future",
    "starts in the past",
    "dates that stayed wrong",
    "warnings of a wrong date",
    "idle offsets and producers found",
    "logs emptied by age",
];

#[test]
fn no_seed_breaks_a_promise() {
    let expected = EXPECTED.iter().copied().chain(faults::names());
    seeds::run(QUICK_SEEDS, expected, |seed, narrate| scenario::run(seed, narrate).counts);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(scenario::run(seed, false), scenario::run(seed, false));
    }
    assert_ne!(scenario::run(0, false), scenario::run(1, false));
}
