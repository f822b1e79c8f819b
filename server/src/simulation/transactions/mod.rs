//! Transactions in the simulator: producers of both transaction versions, and their invariants.
//!
//! - A transaction is all or nothing, its offsets included. An acknowledged commit is all.
//! - Nothing is read as committed unless its producer asked for that.
//! - A consumer skips no committed record, whichever replicas it reads from.
//! - In the end LSO reaches HW.

mod producer;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use stave_engine::{Fetched, Isolation, ReadOptions};
use stave_protocol::{BrokerId, Offset, PartitionId, TopicId};
use uuid::Uuid;

use self::producer::Session;
use super::World;
use super::clients::Clients;
use super::executor::Process;
use super::node::SimulatedHost;
use crate::coordinator::groups::Groups;

pub(super) const TOPIC: TopicId = TopicId(Uuid::from_u128(20));
pub(super) const TOPIC_NAME: &str = "transacted";
pub(super) const PARTITIONS: [PartitionId; 2] =
    [PartitionId { topic: TOPIC, index: 0 }, PartitionId { topic: TOPIC, index: 1 }];
/// Each is both a transactional id and the group in which its transactions commit offsets.
const IDS: [&str; 2] = ["left", "right"];

/// What the clients of one run have done and seen.
#[derive(Default)]
pub(super) struct History {
    /// A transaction's index is its number, which is the value of its records.
    transactions: RefCell<Vec<Transaction>>,
    /// The transaction number that the tailing consumer read at each offset.
    read: RefCell<BTreeMap<(PartitionId, Offset), usize>>,
    /// How far that consumer has come in each partition.
    reached: RefCell<BTreeMap<PartitionId, Offset>>,
}

#[derive(Debug)]
struct Transaction {
    id: &'static str,
    records: usize,
    has_offsets: bool,
    commit: Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Commit {
    NotAsked,
    Asked,
    Acknowledged,
}

/// Leaves out aborted records as Kafka's consumers do.
#[derive(Default)]
struct Reader {
    next: Offset,
}

impl Reader {
    /// The transaction numbers in the next fetch, and whether it reached an LEO equal to the LSO.
    /// It reads from `replica`, or else from the leader.
    async fn read(
        &mut self,
        world: &Rc<World>,
        partition: PartitionId,
        replica: Option<BrokerId>,
        max_bytes: usize,
    ) -> Option<(Vec<(Offset, usize)>, bool)> {
        let (from, accepts_follower) = (self.next, replica.is_some());
        let options =
            ReadOptions { epoch: None, isolation: Isolation::Committed, accepts_follower };
        let fetch = async move |SimulatedHost { engine, .. }| {
            let fetched =
                engine.fetch_with(options.at(partition, from), max_bytes, true).await.ok()?;
            Some((
                fetched,
                engine.position(partition)?.end,
                engine.bounds(partition, None).is_err(),
            ))
        };
        let (Fetched { bounds, batches, mut aborted, .. }, end, is_follower) = match replica {
            Some(replica) => world.on_replica(replica, partition, fetch).await??,
            None => world.on_leader(partition, fetch).await??,
        };
        let is_counted = is_follower && !batches.is_empty();
        world.count("reads of committed records from followers", is_counted.into());
        let (mut numbers, mut skipped) = (Vec::new(), BTreeSet::new());
        for batch in batches {
            self.next = batch.end_offset();
            let begun = aborted.extract_if(.., |one| one.first < self.next);
            skipped.extend(begun.map(|one| one.producer_id));
            if let Some(marker) = batch.marker() {
                skipped.remove(&marker.producer_id);
            } else if !skipped.contains(&batch.sequence().unwrap().producer_id) {
                let read = batch.for_each_record(|record| {
                    let number = usize::from_be_bytes(record.value.unwrap().try_into().unwrap());
                    numbers.push((record.offset, number));
                });
                read.expect("damage was served");
            }
        }
        Some((numbers, self.next == end && bounds.last_stable == end))
    }
}

impl History {
    pub(super) fn start(world: &Rc<World>, clients: &Rc<Clients>) -> Rc<Self> {
        let history = Rc::new(Self::default());
        for id in IDS {
            let session = Session::new(world, &history, id);
            clients.spawn(world, async move |clients: &Clients| session.run(clients).await);
        }
        let (follower, clients) = (history.clone(), clients.clone());
        world.spawn(Process::Outside, async move |world| follower.follow(&world, &clients).await);
        history
    }

    /// Redpanda #3036: a consumer at the end of the log.
    async fn follow(&self, world: &Rc<World>, clients: &Clients) {
        let mut readers = PARTITIONS.map(|partition| (partition, Reader::default()));
        while !clients.finishing.get() {
            for (partition, reader) in &mut readers {
                let (replica, max_bytes) = (world.replica_to_read(*partition), world.draw(1..1500));
                let read = reader.read(world, *partition, replica, max_bytes as usize).await;
                self.reached.borrow_mut().insert(*partition, reader.next);
                for (offset, number) in read.into_iter().flat_map(|(numbers, _)| numbers) {
                    let transaction = &self.transactions.borrow()[number];
                    let may_show = transaction.commit != Commit::NotAsked || !world.promises_hold();
                    assert!(may_show, "{partition} shows {number} at {offset}: {transaction:?}");
                    self.read.borrow_mut().insert((*partition, offset), number);
                    world.count("records read as committed", 1);
                }
            }
            world.sleep_ms(0..world.plan.pause_ms).await;
        }
    }

    /// Runs after the producers finish. `None` while a transaction is open or a leader is down.
    pub(super) async fn audit(&self, world: &Rc<World>) -> Option<()> {
        if !world.promises_hold() {
            return Some(());
        }
        let mut shown = BTreeMap::new();
        for partition in PARTITIONS {
            let (mut reader, mut is_over) = (Reader::default(), false);
            while !is_over {
                let from = reader.next;
                let numbers;
                // Some calls go to a former leader on purpose, and a long log takes many reads.
                let mut read = None;
                for _ in 0..8 {
                    read = reader.read(world, partition, None, 1 << 20).await;
                    if read.is_some() {
                        break;
                    }
                }
                (numbers, is_over) = read?;
                (is_over || reader.next > from).then_some(())?;
                shown.extend(numbers.into_iter().map(|(at, number)| ((partition, at), number)));
            }
        }
        let mut offsets = BTreeMap::new();
        for id in IDS {
            let fetch = world.change::<Groups, _>(id, move |groups, context| {
                groups.fetch(context.image, id, (TOPIC_NAME, 0), true)
            });
            offsets.extend(
                fetch.await.flatten().ok()?.map(|committed| (id, committed.offset as usize)),
            );
        }

        for (place, number) in self.read.borrow().iter() {
            assert_eq!(shown.get(place), Some(number), "{place:?} was read as committed");
        }
        for place @ (partition, offset) in shown.keys() {
            let was_passed = self.reached.borrow().get(partition) > Some(offset);
            assert!(!was_passed || self.read.borrow().contains_key(place), "{place:?} was skipped");
        }
        let mut last_with_offsets = BTreeMap::new();
        for (number, transaction) in self.transactions.borrow().iter().enumerate() {
            let records = shown.values().filter(|&&shown| shown == number).count();
            let is_whole = match transaction.commit {
                Commit::NotAsked => records == 0,
                Commit::Asked => records == 0 || records == transaction.records,
                Commit::Acknowledged => records == transaction.records,
            };
            assert!(is_whole, "{records} records are shown of {number}: {transaction:?}");
            if records > 0 && transaction.has_offsets {
                last_with_offsets.insert(transaction.id, number);
                world.count("transactions with offsets", 1);
            }
        }
        assert_eq!(
            offsets, last_with_offsets,
            "the committed offsets do not match the committed records"
        );
        Some(())
    }
}
