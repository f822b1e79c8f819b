//! Fault injection. Each fault is a task that does its damage, and later undoes what it can.
//!
//! Only one node in a run loses or damages what it had flushed, since no system outlives the loss
//! of every copy. Everything else can happen to any node, and to all at once.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use stave_engine::MemoryDisk;
use stave_protocol::PartitionId;

use super::executor::Process;
use super::network::cut_during;
use super::quorum::lose_controller;
use super::{World, compaction, dates, losses, moves, ms, operator, rollbacks};

type Fault = fn(Rc<World>, usize) -> LocalBoxFuture<'static, bool>;

/// Each fault returns whether it was able to happen.
const FAULTS: [(&str, Fault); 25] = [
    ("fault: crash", |world, node| outage(world, vec![node], false).boxed_local()),
    ("fault: controlled shutdown", |world, node| shut_down(world, node).boxed_local()),
    ("fault: power loss", |world, node| outage(world, vec![node], true).boxed_local()),
    ("fault: power loss on every node", |world, _| blackout(world).boxed_local()),
    ("fault: pause", |world, node| pause(world, node).boxed_local()),
    ("fault: one-way cut", |world, node| cut_one_way(world, node).boxed_local()),
    ("fault: isolation", |world, node| isolate(world, node).boxed_local()),
    ("fault: leaders die in turn while apart", |world, _| depose_in_turn(world).boxed_local()),
    ("fault: each new leader is cut off", |world, _| cut_off_in_turn(world).boxed_local()),
    ("fault: change of commit.quorum", |world, _| operator::switch_scheme(world).boxed_local()),
    ("fault: controller failover", |world, _| lose_controller(world).boxed_local()),
    ("fault: failing flush", |world, node| fail_flush(world, node).boxed_local()),
    ("fault: stalled disk", |world, node| stall_disk(world, node).boxed_local()),
    ("fault: full disk", |world, node| fill_disk(world, node).boxed_local()),
    ("fault: clock jump", |world, node| dates::jump(world, node).boxed_local()),
    ("fault: start with a wrong date", |world, node| {
        dates::start_misdated(world, node).boxed_local()
    }),
    ("fault: new disk", |world, _| replace_disk(world).boxed_local()),
    ("fault: restored disk", |world, _| rollbacks::restore_disk(world).boxed_local()),
    ("fault: rot in a journal's last group", |world, _| {
        rollbacks::rot_last_groups(world).boxed_local()
    }),
    ("fault: rot in a segment", |world, _| rot_segment(world).boxed_local()),
    ("fault: rot in a compacted log", |world, _| rot_compacted(world).boxed_local()),
    ("fault: rot in a journal", |world, _| rot_while_off(world, ".journal").boxed_local()),
    ("fault: rot in a manifest", |world, _| rot_while_off(world, ".manifest").boxed_local()),
    ("fault: missing or short segments", |world, _| losses::lose_files(world).boxed_local()),
    ("fault: reassignment", |world, _| moves::reassign(world).boxed_local()),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FAULTS.iter().map(|&(name, _)| name).chain([
        "late messages",
        "lost messages",
        "reset connections",
        "fault: held ISR addition",
    ])
}

/// Runs faults for a while, and returns when the last is over. A run uses only some kinds, since
/// a few kinds often reach states that all of them together never would.
pub(super) async fn inject(world: &Rc<World>) {
    let mut kinds = Vec::from_iter(FAULTS.into_iter().filter(|_| world.one_in(2)));
    // A reassignment tests little unless another fault hits its partition, so make it more likely.
    if let Some(&moving) = kinds.last().filter(|(name, _)| name.ends_with("reassignment")) {
        kinds.extend(vec![moving; kinds.len() / 2]);
    }
    world.network.unreliable.set(!world.one_in(4));
    let faults =
        (0..world.draw(4..16)).filter_map(|_| world.pick(&kinds)).map(|(name, fault)| async move {
            world.sleep_ms(0..world.plan.faults_ms).await;
            let node = world.draw(0..world.nodes.len() as u64) as usize;
            world.note(format_args!("{name}, perhaps on {node}"));
            let happened = fault(world.clone(), node).await;
            world.count(name, happened.into());
        });
    futures::future::join_all(faults).await;
    world.network.unreliable.set(false);
    // `delay_isr_addition` leaves its cut behind if its broker dies.
    world.network.cuts.borrow_mut().clear();
}

async fn outage(world: Rc<World>, nodes: Vec<usize>, power_lost: bool) -> bool {
    nodes.iter().for_each(|&node| world.stop(node, power_lost));
    let world = &world;
    let returns = nodes.iter().map(|&node| world.outage_time().map(move |()| world.start(node)));
    futures::future::join_all(returns).await;
    true
}

async fn shut_down(world: Rc<World>, node: usize) -> bool {
    let running = || world.nodes[node].broker.borrow().clone();
    let Some(broker) = running() else { return false };
    broker.terminate.notify_one();
    while running().is_some_and(|now| Rc::ptr_eq(&now, &broker)) {
        if broker.has_left.get() {
            return outage(world.clone(), vec![node], false).await;
        }
        world.sleep(ms(5)).await;
    }
    false
}

async fn blackout(world: Rc<World>) -> bool {
    let nodes = (0..world.nodes.len()).collect();
    futures::join!(lose_controller(world.clone()), outage(world, nodes, true)).1
}

async fn pause(world: Rc<World>, node: usize) -> bool {
    let process = if world.one_in(5) { Process::Controller } else { Process::Broker(node) };
    world.executor.pause(process);
    world.outage_time().await;
    world.executor.resume(process);
    true
}

fn others(world: &World, node: usize) -> Vec<Process> {
    let brokers = (0..world.nodes.len()).filter(|&other| other != node).map(Process::Broker);
    brokers.chain([Process::Controller]).collect()
}

async fn cut(world: &World, routes: Vec<(Process, Process)>) -> bool {
    cut_during(world, routes, world.outage_time()).await
}

async fn cut_one_way(world: Rc<World>, node: usize) -> bool {
    let (here, there) = (Process::Broker(node), world.pick(&others(&world, node)).unwrap());
    cut(&world, vec![if world.one_in(2) { (here, there) } else { (there, here) }]).await
}

/// Cuts a node off from the other nodes. Clients still reach it.
async fn isolate(world: Rc<World>, node: usize) -> bool {
    let here = Process::Broker(node);
    cut(
        &world,
        others(&world, node).into_iter().flat_map(|there| [(here, there), (there, here)]).collect(),
    )
    .await
}

/// Each new leader takes records that no other replica gets, so the logs diverge repeatedly.
async fn depose_in_turn(world: Rc<World>) -> bool {
    let partition = world.pick(&world.partitions()).unwrap();
    let brokers = || (0..world.nodes.len()).map(Process::Broker);
    let routes = Vec::from_iter(brokers().flat_map(|from| brokers().map(move |to| (from, to))));
    let depose = async {
        for _ in 0..world.draw(2..6) {
            world.sleep_ms(100..400).await;
            if let Some(leader) = world.quorum.latest().partition(partition).unwrap().1.state.leader
            {
                world.stop(leader.0 as usize, world.one_in(2));
                world.start(leader.0 as usize);
            }
        }
    };
    cut_during(&world, routes, depose).await
}

/// Each new leader reaches at most one follower, and is then cut off from the controller too. No
/// process restarts, so each poll ends on the fewest answers, among logs that differ.
async fn cut_off_in_turn(world: Rc<World>) -> bool {
    let partition = world.pick(&Vec::from_iter(world.partitions().into_iter().take(3))).unwrap();
    let state = || world.quorum.latest().partition(partition).unwrap().1.state.clone();
    let brokers = || (0..world.nodes.len()).map(Process::Broker);
    let mut rounds = 0;
    for _ in 0..world.draw(3..7) {
        let old = state();
        let Some(leader) = old.leader.map(|id| Process::Broker(id.0 as usize)) else { break };
        let reached = world.pick(&Vec::from_iter(brokers())).filter(|_| world.one_in(2));
        let links = brokers().flat_map(|from| brokers().map(move |to| (from, to)));
        let is_open =
            |route| reached.is_some_and(|one| route == (leader, one) || route == (one, leader));
        let mut routes = Vec::from_iter(links.filter(|&route| !is_open(route)));
        routes.extend([(leader, Process::Controller), (Process::Controller, leader)]);
        let replaced = async {
            while state().leader.is_none_or(|now| Some(now) == old.leader) {
                world.sleep(ms(2)).await;
            }
        };
        cut_during(&world, routes, world.executor.timeout(ms(2500), replaced)).await;
        rounds += 1;
    }
    rounds > 1
}

async fn fail_flush(world: Rc<World>, node: usize) -> bool {
    world.disk(node).fail_next_write();
    true
}

async fn stall_disk(world: Rc<World>, node: usize) -> bool {
    let stall = ms(world.draw(50..1200));
    world.nodes[node].stalled_until.set(world.now() + stall);
    world.sleep(stall).await;
    true
}

async fn fill_disk(world: Rc<World>, node: usize) -> bool {
    let disk = world.disk(node);
    disk.set_full(true);
    world.outage_time().await;
    disk.set_full(false);
    true
}

async fn replace_disk(world: Rc<World>) -> bool {
    let node = world.plan.unlucky_node;
    world.stop(node, true);
    world.install_disk(node);
    world.outage_time().await;
    world.start(node);
    true
}

/// Corrupts a committed record, of which some other disk has a copy, or the header before it.
async fn rot_segment(world: Rc<World>) -> bool {
    let keeps_all = |id: &PartitionId| world.plan.keeps_all(id.topic) && world.promises_hold();
    let Some(partition) =
        world.pick(&Vec::from_iter(world.partitions().into_iter().filter(keeps_all)))
    else {
        return false;
    };
    let known_records = Vec::from_iter(world.ledger.borrow().known_records(partition));
    let Some(needle) =
        world.pick(&known_records[..known_records.len() / 2]).map(|(_, tag)| tag.bytes(partition))
    else {
        return false;
    };
    rot_record(&world, partition, &needle)
}

async fn rot_compacted(world: Rc<World>) -> bool {
    let needle = world.table.any_value(&world).filter(|_| world.promises_hold());
    needle.is_some_and(|needle| rot_record(&world, compaction::PARTITION, &needle))
}

/// Flips a bit in a value's first 20 bytes, or shortly before them.
fn rot_record(world: &World, partition: PartitionId, needle: &[u8]) -> bool {
    let disk = world.disk(world.plan.unlucky_node);
    let flip = |bytes: &mut Vec<u8>| {
        let found = bytes.windows(needle.len()).position(|window| window == needle);
        found
            .map(|at| bytes[at + 19 - world.draw(0..85) as usize] ^= 1 << world.draw(0..8))
            .is_some()
    };
    let mut names = disk.names();
    names.retain(|name| name.contains(&partition.to_string()) && name.ends_with(".log"));
    names.iter().filter(|name| disk.edit(name, flip)).count() > 0
}

async fn rot_while_off(world: Rc<World>, suffix: &'static str) -> bool {
    let node = world.plan.unlucky_node;
    world.stop(node, true);
    let disk = world.disk(node);
    let names = Vec::from_iter(disk.names().into_iter().filter(|name| name.ends_with(suffix)));
    let happened = world.pick(&names).is_some_and(|name| rot_blocks(&world, &disk, &name));
    world.outage_time().await;
    world.start(node);
    happened
}

/// Flips bits near the start of a few blocks. A journal's last group is spared, since damage there
/// looks like a torn write: [`rollbacks`] has that fault.
fn rot_blocks(world: &World, disk: &MemoryDisk, name: &str) -> bool {
    let blocks = disk.edit(name, |bytes| bytes.len() as u64 / 4096);
    let places = (0..world.draw(1..4).min(blocks))
        .map(|_| (world.draw(0..blocks) * 4096 + world.draw(0..40)) as usize);
    let places = Vec::from_iter(
        places.filter(|&at| !name.ends_with(".journal") || !disk.is_recent(name, at)),
    );
    disk.edit(name, |bytes| places.iter().for_each(|&at| bytes[at] ^= 4));
    !places.is_empty()
}
