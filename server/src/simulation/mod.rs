//! A whole cluster in one thread, from one seed.
//!
//! The engine's cores, recovery, the controller and each broker's session are the code that runs
//! in production. Time, disks, the network, Raft and the clients are models. Nothing else decides
//! anything, so a seed replays exactly.
//!
//! ```sh
//! STAVE_SEEDS=0..100000 cargo test --release -p stave-server simulation -- --nocapture
//! STAVE_SEEDS=4711 cargo test -p stave-server simulation -- --nocapture    # tells its story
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
mod scenario;
mod transactions;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

/// How often each thing happened.
type Counts = BTreeMap<&'static str, u64>;

const QUICK_SEEDS: Range<u64> = 0..300;

/// A run in which one of these never happens has not tested what it claims to.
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
    "spells with an unfit disk",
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
    "foundings with a wrong date",
    "starts in the future",
    "starts in the past",
    "dates that stayed wrong",
    "warnings of a wrong date",
    "idle offsets and producers found",
    "logs emptied by age",
];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("STAVE_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("STAVE_SEEDS is SEED or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn no_seed_breaks_a_promise() {
    let seeds = seeds();
    let (next, narrate) = (AtomicU64::new(seeds.start), seeds.end == seeds.start + 1);
    let work = || {
        let mut totals = Counts::new();
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let Ok(outcome) = catch_unwind(|| scenario::run(seed, narrate)) else {
                next.store(seeds.end, Ordering::Relaxed);
                return Err(seed);
            };
            add(&mut totals, outcome.counts);
        }
        Ok(totals)
    };
    let mut totals = Counts::new();
    thread::scope(|scope| {
        let threads = thread::available_parallelism().unwrap().get();
        for worker in Vec::from_iter((0..threads).map(|_| scope.spawn(work))) {
            match worker.join().unwrap() {
                Ok(counts) => add(&mut totals, counts),
                Err(seed) => panic!("seed {seed} failed: replay it with STAVE_SEEDS={seed}"),
            }
        }
    });

    totals.iter().for_each(|(what, count)| println!("{count:>12} {what}"));
    if seeds.end - seeds.start >= QUICK_SEEDS.end {
        for what in EXPECTED.iter().copied().chain(faults::names()) {
            assert!(totals.get(what).is_some_and(|&count| count > 0), "no {what}");
        }
    }
}

fn add(totals: &mut Counts, counts: Counts) {
    counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(scenario::run(seed, false), scenario::run(seed, false));
    }
    assert_ne!(scenario::run(0, false), scenario::run(1, false));
}
