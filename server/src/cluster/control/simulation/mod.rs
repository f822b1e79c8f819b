//! The control plane of a whole cluster in one thread, from one seed.
//!
//! openraft, the store, the transport, the timers, the controller and the brokers' sessions are the
//! code that runs in production. Time is tokio's paused clock, the network is a model, and the files
//! are real ones in memory, whose flushes take simulated time. A seed replays exactly.
//!
//! ```sh
//! STAVE_SEEDS=0..10000 cargo test --release -p stave-server breaks_the_control -- --nocapture
//! STAVE_SEEDS=4711 cargo test -p stave-server breaks_the_control -- --nocapture    # with its logs
//! ```

mod disks;
mod founding;
mod host;
mod ledger;
mod network;
mod operator;
mod outages;
mod renaming;
mod scenario;
mod world;

use crate::seeds;

const QUICK_SEEDS: u64 = 70;

/// A run in which one of these never happens has not tested what it claims to.
const EXPECTED: &[&str] = &[
    "foundings from bootstrap servers",
    "foundings held up by a partial list",
    "joins through one bootstrap server",
    "topics created",
    "producer ids",
    "rounds with a round trip of 300 ms",
    "rounds with a flush of 300 ms",
    "kills",
    "power cuts",
    "one-way cuts",
    "partitions",
    "failovers",
    "silent brokers",
    "controllers that could not be dialled",
    "controllers that only the brokers could not dial",
    "losses of the majority",
    "wiped disks",
    "restored disks",
    "restored disks after an outage",
    "returns as a new member",
    "voters added",
    "voters removed",
    "changes of voters refused",
    "edits of the listed voters",
    "lone voters restored",
    "recoveries",
    "recoveries refused",
    "backups recovered twice",
    "old disks fenced",
];

#[test]
fn no_seed_breaks_the_control_plane() {
    let simulate = |seed, narrate| scenario::run(seed, narrate).counts;
    seeds::run(QUICK_SEEDS, EXPECTED.iter().copied(), simulate);
}

#[test]
fn voters_with_bootstrap_servers_elect_a_leader_after_all_their_advertised_names_change() {
    // These are the seeds whose settings list bootstrap servers.
    for seed in (1..48).step_by(4) {
        println!("seed {seed}");
        scenario::run_with(seed, false, async |world| world.play_renamings().await);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(scenario::run(seed, false), scenario::run(seed, false));
    }
    assert_ne!(scenario::run(0, false), scenario::run(1, false));
}
