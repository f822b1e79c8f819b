//! Runs a simulator over the seeds in `STAVE_SEEDS`, on every CPU, and counts what happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

/// How often each thing happened.
pub(crate) type Counts = BTreeMap<&'static str, u64>;

/// `STAVE_SEEDS` is one seed or `FIRST..END`, and by default the first `quick` seeds. A single seed is
/// told to narrate. A run of at least `quick` seeds must have counted each of `expected`.
pub(crate) fn run(
    quick: u64,
    expected: impl IntoIterator<Item = &'static str>,
    simulate: impl Fn(u64, bool) -> Counts + Sync + RefUnwindSafe,
) {
    let seeds = std::env::var("STAVE_SEEDS").map_or(0..quick, |text| parse(&text));
    let (next, narrate) = (AtomicU64::new(seeds.start), seeds.end == seeds.start + 1);
    let work = || {
        let mut totals = Counts::new();
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let Ok(counts) = catch_unwind(|| simulate(seed, narrate)) else {
                next.store(seeds.end, Ordering::Relaxed);
                return Err(seed);
            };
            add(&mut totals, counts);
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
    if seeds.end - seeds.start >= quick {
        for what in expected {
            assert!(totals.get(what).is_some_and(|&count| count > 0), "no {what}");
        }
    }
}

fn parse(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("STAVE_SEEDS is SEED or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    }
}

fn add(totals: &mut Counts, counts: Counts) {
    counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
}
