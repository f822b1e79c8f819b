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
mod executor;
mod faults;
mod groups;
mod ledger;
mod losses;
mod moves;
mod network;
mod node;
mod operator;
mod quorum;
mod rollbacks;
mod scenario;
mod transactions;
mod world;

use crate::seeds::{self, Counts};

const QUICK_SEEDS: u64 = 300;

/// Events that must each happen under some seed, or the simulation has not tested them.
const EXPECTED: &[&str] = &[
    "records found after a trial power cut",
    "acknowledged batches",
    "consumed batches",
    "retries recognised",
    "classic assignments",
    "KIP-848 assignments",
    "committed offsets",
    "offsets found after a failover",
    "elections",
    "elections from outside the ISR",
    "short eligible replicas passed over",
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
