//! One simulation: a cluster is founded, and then goes through a few incidents while clients change
//! its metadata. After each it must recover fully, and at the end it must be idle.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use stave_protocol::BrokerId;
use tokio::runtime::{Builder, RngSeed, UnhandledPanic};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::host::Site;
use super::ledger::Ledger;
use super::network::Network;
use super::world::{Machine, World, ms};
use crate::cluster::controller::new_topic;
use crate::metadata::Preset;
use crate::seeds::Counts;

/// In milliseconds. The clock has no finer steps, so nothing takes less than one.
const ROUND_TRIPS: [u64; 8] = [1, 1, 1, 1, 20, 70, 150, 300];
const FLUSHES: [u64; 8] = [1, 1, 1, 1, 10, 50, 150, 300];
/// For each node and second, in a cluster where nothing happens. Heartbeats make about 40.
const IDLE_MESSAGES_MAX: u64 = 100;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) counts: Counts,
    messages: u64,
    lasted: Duration,
}

pub(super) fn run(seed: u64, narrate: bool) -> Outcome {
    run_with(seed, narrate, async |world| world.play().await)
}

/// Gives `play` the seed's machines, none of which has started.
pub(super) fn run_with(seed: u64, narrate: bool, play: impl AsyncFnOnce(&Rc<World>)) -> Outcome {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    // A check that fails in any task must fail the run.
    builder.unhandled_panic(UnhandledPanic::ShutdownRuntime);
    LocalSet::new().unhandled_panic(UnhandledPanic::ShutdownRuntime).block_on(
        &builder.build().unwrap(),
        async {
            let _logging = narrate.then(|| {
                let filter =
                    EnvFilter::try_from_default_env().unwrap_or("stave_server=info".into());
                let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
                tracing::subscriber::set_default(logs.with_timer(Since(Instant::now())).finish())
            });
            let world = Rc::new(World::new(seed));
            play(&world).await;
            let (messages, lasted) = (world.site.network.messages(), world.site.began.elapsed());
            Outcome { counts: world.counts.take(), messages, lasted }
        },
    )
}

/// Stamps a log line with the simulated time.
struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{:>8.3}", self.0.elapsed().as_secs_f64())
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cluster_id = matches!(seed % 8, 1 | 2).then(|| "given".to_owned());
        let founders = rng.choice([1, 3, 3, 3, 3, 3, 5]).unwrap();
        let voters = BTreeSet::from_iter((1..=founders).map(BrokerId));
        let are_voters_brokers = founders == 1 || rng.u8(..4) > 0;
        let others = rng.i32(if founders == 3 && are_voters_brokers { 0..=2 } else { 1..=2 });
        let machine = |node| {
            let is_voter = voters.contains(&node);
            let machine = Machine {
                is_broker: !is_voter || are_voters_brokers,
                is_controller: is_voter || rng.u8(..4) > 0,
                listed: voters.clone().into(),
                disk: RefCell::default(),
                process: RefCell::default(),
                failure: RefCell::default(),
            };
            (node, machine)
        };
        let machines = (1..=founders + others).map(BrokerId).map(machine).collect();
        let (network, began) = (Arc::new(Network::new(rng.fork())), Instant::now());
        Self {
            site: Arc::new(Site {
                network,
                rng: rng.into(),
                flush: Mutex::default(),
                names: Mutex::default(),
                began,
            }),
            root: tempfile::tempdir_in("/dev/shm").unwrap(),
            machines,
            voters: voters.into(),
            delay: Cell::default(),
            lists_servers: seed % 4 == 1,
            ledger: Ledger::new(cluster_id.clone()).into(),
            preset: Preset { cluster_id, ..Preset::default() },
            counts: RefCell::default(),
        }
    }

    async fn play(self: &Rc<Self>) {
        self.change_delays();
        if self.lists_servers {
            self.begin_with_partial_lists().await;
        }
        self.heal();
        if self.one_in(4) {
            self.random_faults().await;
        }
        self.settle().await;
        for _ in 0..3 {
            if self.one_in(3) {
                self.change_delays();
                self.ledger.borrow_mut().fenced.clear();
                // The timers take two probes to follow.
                self.expect_none_fenced_but(None, ms(3000)).await;
                self.settle().await;
            }
            let clients = spawn_local(self.clone().run_clients());
            self.pause(0..500).await;
            self.incident().await;
            self.heal();
            self.settle().await;
            clients.abort();
        }
        self.check_idle().await;
    }

    async fn incident(self: &Rc<Self>) {
        let has_spare_voter = self.voters().len() >= 3;
        match self.draw(0..14) {
            0 | 1 if has_spare_voter => self.fail_over().await,
            2 | 10 if has_spare_voter => self.block_the_controllers_port().await,
            3 if has_spare_voter => self.lose_the_majority().await,
            4 if has_spare_voter => self.wipe_a_disk().await,
            5 if has_spare_voter => self.restore_a_disk().await,
            6 if has_spare_voter => self.restore_a_disk_in_an_outage().await,
            7 | 8 => self.change_the_voters().await,
            11 if has_spare_voter => self.silence_a_broker().await,
            9 => self.lose_most_disks().await,
            _ => self.random_faults().await,
        }
    }

    pub(super) fn change_delays(&self) {
        let [round_trip, flush] = [ROUND_TRIPS, FLUSHES].map(|all| ms(self.pick(all).unwrap()));
        tracing::info!("== a round trip takes {round_trip:?}, and a flush {flush:?}");
        self.site.network.set_round_trip(round_trip);
        *self.site.flush.lock().unwrap() = flush;
        self.delay.set(round_trip + flush);
        if round_trip == ms(300) {
            self.record("rounds with a round trip of 300 ms", ());
        }
        if flush == ms(300) {
            self.record("rounds with a flush of 300 ms", ());
        }
    }

    /// A time limit that is `least` on a LAN, and grows by so many round trips and flushes.
    pub(super) fn limit(&self, least: Duration, delays: u32) -> Duration {
        least + self.delay.get() * delays
    }

    async fn run_clients(self: Rc<Self>) {
        // A busy client fills the log, so that nodes which fall behind need snapshots.
        let pause_max = if self.one_in(4) { 10 } else { 400 };
        for _ in 0..200 {
            self.pause(0..pause_max).await;
            let node = self.pick(self.nodes()).unwrap();
            if self.one_in(4) {
                self.take_producer_id(node).await;
            } else {
                self.create_topic(node, self.limit(ms(300), 6)).await;
            }
        }
    }

    pub(super) async fn take_producer_id(&self, node: BrokerId) {
        let Some(control) = self.control(node) else { return };
        if let Ok(id) = control.producer_id().await {
            self.ledger.borrow_mut().add_producer_id(id);
            *self.counts.borrow_mut().entry("producer ids").or_default() += 1;
        }
    }

    /// Returns whether the node acknowledged the topic in time.
    pub(super) async fn create_topic(&self, node: BrokerId, limit: Duration) -> bool {
        let Some(control) = self.control(node) else { return false };
        let topic = new_topic(&self.site.random_id().to_string(), 1, self.draw(1..3) as i16);
        let outcome = control.create_topics(vec![topic], false, limit).await.remove(0);
        let Ok(created) = outcome else { return false };
        self.ledger.borrow_mut().topics.insert(created.id);
        *self.counts.borrow_mut().entry("topics created").or_default() += 1;
        true
    }

    /// Fails the run unless `holds` comes true within `limit`.
    pub(super) async fn expect(&self, what: &str, limit: Duration, holds: impl AsyncFn() -> bool) {
        let wait = async {
            while !holds().await {
                sleep(ms(20)).await;
            }
        };
        assert!(timeout(limit, wait).await.is_ok(), "not within {limit:?}: {what}");
    }

    /// Waits until the cluster is healthy, and checks that it has kept what it acknowledged.
    pub(super) async fn settle(&self) {
        let limit = self.limit(ms(20_000), 150);
        self.expect("the cluster is healthy", limit, async || self.is_healthy().await).await;
        let (node, before) =
            (self.pick(self.nodes()).unwrap(), self.ledger.borrow().topics.clone());
        self.expect("a topic is created", limit, async || self.create_topic(node, limit).await)
            .await;
        Ledger::check_kept(&before, &self.view(node).unwrap().image);
        // A fencing that was being committed during the first check has now been applied.
        self.expect("the cluster stays healthy", limit, async || self.is_healthy().await).await;
        tracing::info!("== the cluster is healthy");
    }

    /// Every node has a controller, every broker is active, and the right members vote.
    async fn is_healthy(&self) -> bool {
        for (&node, machine) in &self.machines {
            if let Some(error) = &*machine.failure.borrow() {
                panic!("node {node} has stopped: {error}");
            }
            let Some(view) = self.view(node).filter(|view| view.controller.is_some()) else {
                return false;
            };
            let mut brokers = self.machines.iter().filter(|(_, one)| one.is_broker);
            if (machine.is_broker && !view.is_current)
                || !brokers.all(|(&broker, _)| view.image.is_active(broker))
            {
                return false;
            }
        }
        let Some(status) = self.status().await else { return false };
        let voters = status.members.iter().filter(|member| member.is_voter);
        let expected = self.voters().into_iter().map(|node| (node, self.member(node)));
        voters.map(|member| (member.node, member.directory)).eq(expected)
    }

    /// Checks that no node sends messages in a loop, and that no needless election is held.
    async fn check_idle(&self) {
        sleep(self.limit(ms(500), 10)).await;
        let (term, before) = (self.status().await.unwrap().term, self.site.network.messages());
        sleep(ms(2000)).await;
        let rate = (self.site.network.messages() - before) / 2 / self.machines.len() as u64;
        assert!(rate <= IDLE_MESSAGES_MAX, "an idle node sends {rate} messages a second");
        assert_eq!(self.status().await.unwrap().term, term, "an idle cluster held an election");
    }
}
