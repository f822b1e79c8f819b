//! Segment files that are missing or short, batches with no intact copy, and the space that repairs take.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use stave_engine::{Acks, MemoryDisk, PartitionError};
use stave_protocol::batch::{Batch, Builder, Sequence};
use stave_protocol::{BrokerId, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::executor::Process;
use super::{SimulatedEngine, World, ms};

/// The only topic that loses every copy of a batch. It has no other client.
pub(super) const TOPIC: TopicId = TopicId(Uuid::from_u128(30));
const PARTITION: PartitionId = PartitionId { topic: TOPIC, index: 0 };
const BATCHES: usize = 10;
const VALUE_BYTES: usize = 3000;
/// Each batch may have a segment and a few patches of its own, of one block each.
const DISK_BYTES_MAX: usize = 4 * BATCHES * 4096;

fn log_files(disk: &MemoryDisk, text: &str) -> Vec<String> {
    disk.names().into_iter().filter(|name| name.ends_with(".log") && name.contains(text)).collect()
}

fn length(disk: &MemoryDisk, names: &[String]) -> usize {
    names.iter().map(|name| disk.edit(name, |bytes| bytes.len())).sum()
}

fn has_happened(world: &World, what: &str) -> bool {
    world.counts.borrow().get(what).is_some_and(|&count| count > 0)
}

/// Removes or shortens some of the unlucky node's segments while the node is off.
pub(super) async fn lose_files(world: Rc<World>) -> bool {
    // An unclean election could make the node's missing records the only ones.
    if !world.promises_hold() {
        return false;
    }
    let node = world.plan.unlucky_node;
    world.stop(node, true);
    world.nodes[node].rolled_back.set(true);
    let (disk, chances) = (world.disk(node), world.draw(1..5));
    let names = Vec::from_iter(log_files(&disk, "").into_iter().filter(|_| world.one_in(chances)));
    for name in &names {
        if world.one_in(2) {
            disk.lose_file(name);
            world.count("segment files removed", 1);
        } else {
            disk.edit(name, |bytes| bytes.truncate(world.draw(0..bytes.len() as u64 + 1) as usize));
            world.count("segment files shortened", 1);
        }
    }
    for partition in world.partitions().into_iter().filter(|id| world.plan.keeps_all(id.topic)) {
        world.spawn(Process::Outside, async move |world| {
            check_return(&world, node, partition).await
        });
    }
    world.sleep_ms(0..600).await;
    world.start(node);
    !names.is_empty()
}

/// When `node` next joins the ISR, it must be able to read every committed record.
async fn check_return(world: &World, node: usize, partition: PartitionId) {
    let (id, mut was_out) = (BrokerId(node as i32), false);
    let last_committed = || world.ledger.borrow().known_records(partition).next_back();
    let at_stop = last_committed();
    let (broker, slack) = loop {
        world.sleep(ms(5)).await;
        let image = world.quorum.latest();
        let state = &image.partition(partition).unwrap().1.state;
        if !state.replicas.contains(&id) || was_out && state.leader == Some(id) {
            return;
        }
        let is_in = state.isr.contains(&id);
        let epoch = image.brokers.get(&id).map(|broker| broker.epoch);
        if let Some(broker) =
            world.broker(id).filter(|one| was_out && is_in && one.epoch.get() == epoch)
        {
            break (broker, state.slack);
        }
        was_out = !is_in;
    };
    // With slack, a member of the ISR may lack the latest records.
    let last = if slack == 0 { last_committed() } else { at_stop };
    let (engine, mut next) = (broker.engine(partition), Offset(0));
    while last.is_some_and(|(last, _)| next <= last) {
        let batches = engine.inspect(partition, next).await;
        let Some(batch) = batches.as_ref().and_then(|batches| batches.last()) else {
            // Corruption is unknown until a read finds it, and another fault may have struck since.
            let is_excused = has_happened(world, "fault: rot in a segment")
                || has_happened(world, "fault: reassignment")
                    && engine.position(partition).is_none_or(|at| at.end <= next)
                || world.broker(id).is_none_or(|now| !Rc::ptr_eq(&now, &broker));
            assert!(is_excused, "{node} is in the ISR of {partition} without offset {next}");
            return;
        };
        next = batch.end_offset();
    }
    world.count("replicas found whole after losing files", 1);
}

/// A log in which some batches are corrupted on every replica, and others on all but one.
pub(super) struct RottenLog {
    /// For each offset, whether it had an intact copy on a disk that no other fault can take.
    survives: RefCell<[bool; BATCHES]>,
}

fn value(number: usize) -> Vec<u8> {
    let mut value = format!("<rotten {number:02}>").into_bytes();
    value.resize(VALUE_BYTES, 0);
    value
}

fn records(world: &World, number: usize) -> Bytes {
    let mut builder = Builder::default();
    builder.push(world.unix_ms(), None, Some(&value(number)));
    builder.finish(Some(Sequence { producer_id: 1, producer_epoch: 0, first: number as i32 }))
}

/// Every replica's engine, the leader's first, once all are in the ISR and have committed all.
fn replicas_in_sync(world: &World) -> Option<Vec<SimulatedEngine>> {
    let image = world.quorum.latest();
    let state = &image.partition(PARTITION)?.1.state;
    let mut replicas = state.replicas.clone();
    replicas.sort_by_key(|&id| Some(id) != state.leader);
    let engine = |id: &BrokerId| {
        let engine =
            world.broker(*id).filter(|_| state.isr.contains(id))?.engine(PARTITION).clone();
        (engine.position(PARTITION)?.high_watermark == Offset(BATCHES as i64)).then_some(engine)
    };
    replicas.iter().map(engine).collect()
}

impl RottenLog {
    /// Fills [`TOPIC`] before any fault, and corrupts it at some time during the faults.
    pub(super) async fn start(world: &Rc<World>) -> Rc<Self> {
        for number in 0..BATCHES {
            let records = records(world, number);
            loop {
                let leader = world.quorum.latest().partition(PARTITION).unwrap().1.state.leader;
                if let Some(broker) = leader.and_then(|leader| world.broker(leader))
                    && let Ok(appended) =
                        broker.engine(PARTITION).append(PARTITION, records.clone(), Acks::All)
                    && broker.engine(PARTITION).acknowledged(&appended).await.is_ok()
                {
                    break;
                }
                world.sleep(ms(10)).await;
            }
        }
        // By then every replica has stored its HW.
        world.sleep(ms(300)).await;
        let log = Rc::new(Self { survives: [true; BATCHES].into() });
        world.spawn(Process::Outside, {
            let log = log.clone();
            async move |world| {
                world.sleep_ms(0..world.plan.faults_ms).await;
                log.rot(&world);
            }
        });
        log
    }

    fn rot(&self, world: &World) {
        for number in (0..BATCHES).filter(|_| world.one_in(2)) {
            let needle = &value(number)[..16];
            let spared = world.one_in(2).then(|| world.draw(0..world.nodes.len() as u64) as usize);
            let mut survives = false;
            for node in 0..world.nodes.len() {
                let disk = world.disk(node);
                for name in log_files(&disk, &PARTITION.to_string()) {
                    disk.edit(&name, |bytes| {
                        let Some(at) = bytes.windows(needle.len()).position(|some| some == needle)
                        else {
                            return;
                        };
                        if Some(node) == spared {
                            survives |= node != world.plan.unlucky_node;
                        } else {
                            bytes[at] ^= 1;
                        }
                    });
                }
            }
            self.survives.borrow_mut()[number] = survives;
        }
    }

    /// Succeeds once the replicas can read the same batches, consumers are told of the others, and
    /// repairs have stopped. Every other log must be whole by then.
    pub(super) async fn audit(&self, world: &World) -> Option<()> {
        for node in 0..world.nodes.len() {
            let disk = world.disk(node);
            let bytes = length(&disk, &log_files(&disk, &PARTITION.to_string()));
            assert!(bytes <= DISK_BYTES_MAX, "repairs have taken {bytes} bytes on {node}");
        }
        let engines = replicas_in_sync(world)?;
        let (mut lost, mut is_settled) = (Vec::new(), true);
        for (number, offset) in (0..BATCHES).zip((0..).map(Offset)) {
            let is_readable = match engines[0].fetch(PARTITION, None, offset, 1, true).await {
                Ok(fetched) => {
                    assert_holds(&fetched.batches[0], number);
                    true
                }
                Err(PartitionError::Damaged { is_lost: true, .. }) => false,
                // Keep reading, so that the leader finds every corrupt range in one pass.
                Err(refusal) => {
                    world.note(format_args!("the leader refuses batch {number}: {refusal:?}"));
                    is_settled = false;
                    continue;
                }
            };
            lost.extend((!is_readable).then_some(number));
            for follower in &engines[1..] {
                if follower.inspect(PARTITION, offset).await.is_some() != is_readable {
                    world.note(format_args!("a follower and its leader differ on batch {number}"));
                    is_settled = false;
                }
            }
        }
        is_settled.then_some(())?;
        // A move may have dropped the only replica with an intact copy before anyone asked for it.
        let may_be_lost = |&number: &usize| {
            !self.survives.borrow()[number] || has_happened(world, "replicas moved away")
        };
        assert!(lost.iter().all(may_be_lost), "a replica had one of the batches {lost:?}");

        let repairs = || engines.iter().map(|engine| engine.counters().repairs).sum::<u64>();
        let before = repairs();
        world.sleep(ms(if lost.is_empty() { 0 } else { 2000 })).await;
        (repairs() == before).then(|| world.count("batches with no intact copy", lost.len() as u64))
    }
}

fn assert_holds(batch: &Batch, number: usize) {
    let mut found = Vec::new();
    batch.for_each_record(|record| found.extend(record.value.map(Vec::from))).unwrap();
    assert!(
        found == [value(number)],
        "a consumer is not given batch {number}, nor told of its loss"
    );
}

/// Succeeds if no node has more in its segments than its logs account for.
pub(super) fn audit_disks(world: &World) -> Option<()> {
    for node in 0..world.nodes.len() {
        let (disk, broker) = (world.disk(node), world.broker(BrokerId(node as i32))?);
        let kept =
            Vec::from_iter(broker.engines.iter().flat_map(|engine| engine.cut_record_files()));
        assert!(
            kept.is_empty() || !world.promises_hold(),
            "{node} has cut committed records: {kept:?}"
        );
        let replicas = broker.engines.iter().flat_map(|engine| engine.replicas(None, usize::MAX));
        let accounted: u64 = replicas.map(|replica| replica.bytes).sum();
        (length(&disk, &log_files(&disk, "")) as u64 <= accounted).then_some(())?;
    }
    world.count("disks found within their bounds", world.nodes.len() as u64);
    Some(())
}
