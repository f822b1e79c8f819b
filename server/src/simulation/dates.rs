//! Machines with wrong wall clocks. A wrong date must not expire data early, or keep it for ever.
//!
//! One machine is wrong at a time. The controller reads no clock, and treats its own node's
//! reported date like any other, so it does not matter which machine that is.

use std::cell::Cell;
use std::rc::Rc;

use stave_engine::{Acks, Moment};
use stave_protocol::{BrokerId, PartitionId};

use super::executor::Process;
use super::ledger::Tag;
use super::plan::SESSION;
use super::{SimulatedEngine, World, ms};
use crate::cluster::controller::NodeClock;
use crate::coordinator::groups::Groups;
use crate::coordinator::groups::tests::requests;
use crate::metadata::Image;

const HOUR_MS: u64 = 3600 * 1000;
const IDLE_GROUP: &str = "idle";
const IDLE_OFFSET: i64 = 500;
const IDLE_PRODUCER: Tag = Tag { producer: 1_000_000, number: 0 };

/// A machine's date, and the clock of the process that runs on it.
#[derive(Default)]
pub(super) struct Clocks {
    error_ms: Cell<i64>,
    process: Cell<Option<NodeClock>>,
}

impl World {
    /// The true date, which clients have.
    pub(super) fn unix_ms(&self) -> i64 {
        1_800_000_000_000 + self.now().as_millis() as i64
    }

    fn date_ms(&self, node: usize) -> i64 {
        self.unix_ms() + self.nodes[node].clocks.error_ms.get()
    }

    fn node_clock(&self, node: usize) -> NodeClock {
        self.nodes[node].clocks.process.get().expect("a process starts its clock first")
    }

    /// Starts the clock of a new process, which reports the machine's date for as long as it runs.
    pub(super) fn start_clock(self: &Rc<Self>, node: usize) {
        let mut clock = NodeClock::new(self.instant(), self.date_ms(node));
        self.nodes[node].clocks.process.set(Some(clock));
        self.spawn(Process::Broker(node), async move |world| {
            loop {
                let sent_at = world.instant();
                let request = clock.request(BrokerId(node as i32), sent_at, world.date_ms(node));
                let answer = world.ask(Process::Broker(node), request).await;
                let warnings =
                    clock.handle_answer(&answer, sent_at, world.instant(), world.date_ms(node));
                world.count("warnings of a wrong date", warnings.len() as u64);
                world.nodes[node].clocks.process.set(Some(clock));
                world.sleep(clock.delay(2 * SESSION.heartbeat_interval)).await;
            }
        });
    }

    pub(super) async fn until_clock_is_ready(&self, node: usize, image: &Image) {
        while !self.node_clock(node).is_ready_for(image) {
            self.sleep(ms(5)).await;
        }
    }

    pub(super) fn clock(self: &Rc<Self>, node: usize) -> impl Fn() -> Moment + use<> {
        let world = self.clone();
        move || world.node_clock(node).read(world.instant(), world.date_ms(node))
    }

    /// Shifts the date by up to 30 days, unless some machine's is wrong already. Returns the shift.
    fn misdate(&self, node: usize) -> Option<i64> {
        if self.nodes.iter().any(|node| node.clocks.error_ms.get() != 0) {
            return None;
        }
        let size_ms = self.draw(2 * HOUR_MS..30 * 24 * HOUR_MS) as i64;
        let error_ms = if self.one_in(2) { size_ms } else { -size_ms };
        self.note(format_args!("the date of {node} is out by {error_ms} ms"));
        self.nodes[node].clocks.error_ms.set(error_ms);
        Some(error_ms)
    }

    /// Now and then a date stays wrong to the end of the run.
    async fn correct_date(&self, node: usize) {
        if self.one_in(3) {
            return self.count("dates that stayed wrong", 1);
        }
        self.sleep_ms(0..2500).await;
        self.nodes[node].clocks.error_ms.set(0);
    }
}

/// Sometimes gives a machine a wrong date from before the cluster is created.
pub(super) fn misdate_at_bootstrap(world: &Rc<World>) {
    let node = world.draw(0..world.nodes.len() as u64) as usize;
    if world.one_in(8) && world.misdate(node).is_some() {
        world.count("bootstraps with a wrong date", 1);
        world.spawn(Process::Outside, async move |world| world.correct_date(node).await);
    }
}

pub(super) async fn jump(world: Rc<World>, node: usize) -> bool {
    let happened = world.misdate(node).is_some();
    if happened {
        world.correct_date(node).await;
    }
    happened
}

pub(super) async fn start_misdated(world: Rc<World>, node: usize) -> bool {
    let Some(error_ms) = world.misdate(node) else { return false };
    world.count(if error_ms > 0 { "starts in the future" } else { "starts in the past" }, 1);
    world.stop(node, world.one_in(2));
    world.start(node);
    world.correct_date(node).await;
    true
}

/// A producer and a group that write once, before the faults, and whose state must not expire.
pub(super) struct IdleClients {
    pub(super) world: Rc<World>,
    /// A partition of a topic that keeps its records, and whose name is its id.
    pub(super) partition: PartitionId,
}

impl IdleClients {
    /// May be tried again until it succeeds.
    pub(super) async fn write(&self) -> Option<()> {
        let (world, partition) = (&self.world, self.partition);
        let engine = leader(world, partition)?;
        let appended =
            engine.append(partition, world.batch(partition, IDLE_PRODUCER, 1), Acks::All);
        let appended = appended.ok()?;
        world.executor.timeout(ms(300), engine.acknowledged(&appended)).await?.ok()?;
        world.observe(partition, appended.base_offset, IDLE_PRODUCER);

        let topic = partition.topic.to_string();
        let commit = requests::commit(IDLE_GROUP, ("", -1), (&topic, 0), IDLE_OFFSET);
        let committed = world.change::<Groups, _>(IDLE_GROUP, move |groups, context| {
            groups.commit(context, &commit)
        });
        committed.await.ok()?.ok()?[0].ok()
    }

    /// Returns `None` until a leader and a coordinator answer.
    pub(super) async fn check(&self) -> Option<()> {
        let (world, partition) = (&self.world, self.partition);
        let topic = partition.topic.to_string();
        let found = world.change::<Groups, _>(IDLE_GROUP, move |groups, context| {
            groups.fetch(context.image, IDLE_GROUP, (&topic, 0), true)
        });
        let offset = found.await.ok()?.ok()?.map(|committed| committed.offset);
        let producers = leader(world, partition)?.producers(partition).ok()?;
        if world.promises_hold() {
            assert_eq!(offset, Some(IDLE_OFFSET), "an idle group's offset has expired");
            let is_known = producers.iter().any(|one| one.id == i64::from(IDLE_PRODUCER.producer));
            assert!(is_known, "an idle producer of {partition} has expired");
            world.count("idle offsets and producers found", 1);
        }
        Some(())
    }
}

/// Whether retention by time has left a partition, which is no longer written, with no records.
pub(super) fn has_expired(world: &World, partition: PartitionId) -> Option<()> {
    let position = leader(world, partition)?.position(partition)?;
    (position.start == position.end).then(|| world.count("logs emptied by age", 1))
}

fn leader(world: &World, partition: PartitionId) -> Option<SimulatedEngine> {
    let leader = world.quorum.latest().partition(partition)?.1.state.leader?;
    let engine = world.broker(leader)?.engine(partition).clone();
    engine.bounds(partition, None).is_ok().then_some(engine)
}
