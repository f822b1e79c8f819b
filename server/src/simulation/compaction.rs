//! A compacted topic's client, and what every compacted log must hold.
//!
//! The client does one thing at a time and retries it until it is acknowledged. So between two
//! writes it knows exactly which value each key has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use stave_engine::{
    Acks, Appended, Compaction, Isolation, PartitionError, ReadOptions, TransactionVersion,
};
use stave_protocol::batch::{Batch, Builder, Marker, Sequence};
use stave_protocol::{Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::clients::{Client, Clients};
use super::{SimulatedEngine, World};

pub(super) const TOPIC: TopicId = TopicId(Uuid::from_u128(3));
pub(super) const PARTITION: PartitionId = PartitionId { topic: TOPIC, index: 0 };
pub(super) const CONFIG: Compaction =
    Compaction { min_dirty_ratio: 0.3, min_lag_ms: 0, max_lag_ms: 600, delete_retention_ms: 100 };

const IDEMPOTENT: i64 = 1;
const TRANSACTIONAL: i64 = 2;

type Records = BTreeMap<Offset, (Vec<u8>, Option<Vec<u8>>)>;

/// Every record that has been acknowledged to the client as committed.
#[derive(Default)]
pub(super) struct Table(RefCell<Records>);

impl Table {
    /// The start of a committed value, which is therefore on more than one disk.
    pub(super) fn any_value(&self, world: &World) -> Option<Vec<u8>> {
        let records = self.0.borrow();
        let values = Vec::from_iter(latest(&records).into_values());
        world.pick(&values).map(|(_, value)| value[..20].to_vec())
    }
}

fn records(batch: &Batch) -> Records {
    let mut records = Records::new();
    let read = batch.for_each_record(|record| {
        records.insert(record.offset, (record.key.unwrap().into(), record.value.map(Vec::from)));
    });
    assert!(read.is_ok() && batch.is_intact(), "damage was served");
    records
}

fn latest(records: &Records) -> BTreeMap<&[u8], (Offset, &[u8])> {
    let mut values = BTreeMap::new();
    for (&offset, (key, value)) in records {
        match value {
            Some(value) => values.insert(&key[..], (offset, &value[..])),
            None => values.remove(&key[..]),
        };
    }
    values
}

/// The records that a log's markers commit, and the producers with an open transaction.
fn replay(log: &[Batch]) -> (Records, Vec<i64>) {
    let (mut committed, mut open) = (Records::new(), BTreeMap::<_, Records>::new());
    for batch in log {
        match (batch.marker(), batch.sequence().filter(|_| batch.is_transactional())) {
            (Some(marker), _) => {
                let ended = open.remove(&marker.producer_id);
                committed.extend(ended.filter(|_| marker.committed).unwrap_or_default());
            }
            (None, Some(by)) => open.entry(by.producer_id).or_default().extend(records(batch)),
            (None, None) => committed.extend(records(batch)),
        }
    }
    (committed, open.into_keys().collect())
}

impl World {
    /// Replicas may be compacted differently, but must have the same latest value for each key.
    pub(super) fn audit_compacted(&self, partition: PartitionId, logs: &[Vec<Batch>]) {
        let replayed = Vec::from_iter(logs.iter().map(|log| replay(log)));
        let (first, first_open) = &replayed[0];
        for (committed, open) in replayed.iter().filter(|_| self.promises_hold()) {
            let agrees = latest(committed) == latest(first) && open == first_open;
            assert!(agrees, "the replicas of {partition} differ");
            if partition == PARTITION {
                assert!(open.is_empty(), "{partition} has lost a marker");
                self.check_table(committed);
            }
        }
    }

    fn check_table(&self, found: &Records) {
        let table = self.table.0.borrow();
        let is_committed = |(offset, record)| table.get(offset) == Some(record);
        assert!(found.iter().all(is_committed), "a compacted log shows an aborted record");
        assert!(
            latest(found) == latest(&table),
            "a key has lost its latest value or its tombstone"
        );
        self.count("records compacted away", (table.len() - found.len()) as u64);
    }
}

impl Client {
    pub(super) async fn write_compacted(mut self, clients: &Clients) {
        let mut plain = Sequence { producer_id: IDEMPOTENT, producer_epoch: 0, first: 0 };
        let (keys, mut epoch) = (self.world.draw(2..80), 0);
        while !clients.finishing.get() {
            let mut written = Records::new();
            if self.world.one_in(2) {
                written = self.write_keys(&mut plain, keys).await;
            } else {
                let mut by =
                    Sequence { producer_id: TRANSACTIONAL, producer_epoch: epoch, first: 0 };
                for _ in 0..self.world.draw(1..3) {
                    written.extend(self.write_keys(&mut by, keys).await);
                }
                epoch += 1;
                let committed = !self.world.one_in(3);
                let (producer_id, producer_epoch) = (TRANSACTIONAL, epoch);
                let marker =
                    Marker { producer_id, producer_epoch, coordinator_epoch: 0, committed };
                self.append_until_acked(move |engine| {
                    engine.append_marker(PARTITION, marker, TransactionVersion::V2)
                })
                .await;
                written.retain(|_, _| committed);
            }
            self.world.table.0.borrow_mut().extend(written);
            if self.world.one_in(10) {
                self.read_table().await;
            }
            self.world.sleep_ms(0..self.world.plan.pause_ms / 3).await;
        }
    }

    /// Keys 0 and 1 have the same bytes as the keys of markers (KAFKA-14055).
    async fn write_keys(&mut self, by: &mut Sequence, keys: u64) -> Records {
        let (world, mut builder) = (&self.world, Builder::default());
        for _ in 0..world.draw(1..if world.one_in(10) { keys } else { 5 }) {
            let mut value = format!("{:020}", world.draw(0..u64::MAX)).into_bytes();
            value.resize(world.draw(20..if world.one_in(12) { 3000 } else { 100 }) as usize, 0);
            let key = (world.draw(0..keys) as u32).to_be_bytes();
            builder.push(world.unix_ms(), Some(&key), (!world.one_in(4)).then_some(&value));
        }
        let sequence = *by;
        by.first += builder.records() as i32;
        let bytes = match sequence.producer_id {
            TRANSACTIONAL => builder.finish_in_transaction(sequence),
            _ => builder.finish(Some(sequence)),
        };
        let sent = records(&Batch::split_from(&mut bytes.clone()).unwrap().unwrap());
        let append = move |engine: &SimulatedEngine| {
            let guard = engine.guard(PARTITION, TransactionVersion::V2)?;
            engine.append_guarded(PARTITION, Bytes::clone(&bytes), Acks::All, guard)
        };
        let base = self.append_until_acked(append).await;
        sent.into_iter().map(|(delta, record)| (Offset(base.0 + delta.0), record)).collect()
    }

    /// Retries an append until it is acknowledged, or an unclean election has made it impossible.
    async fn append_until_acked(
        &mut self,
        append: impl Fn(&SimulatedEngine) -> Result<Appended, PartitionError> + Clone + 'static,
    ) -> Offset {
        loop {
            let append = append.clone();
            let attempt = async move |_, engine: SimulatedEngine| {
                engine.wait_for_room().await;
                let appended = append(&engine)?;
                engine.acknowledged(&appended).await.map(|()| appended.base_offset)
            };
            match self.call(attempt).await {
                Some(Ok(offset)) => return offset,
                Some(Err(
                    error @ (PartitionError::OutOfOrderSequence { .. }
                    | PartitionError::InvalidProducerEpoch),
                )) => {
                    assert!(!self.world.promises_hold(), "{PARTITION}: {error}");
                    return Offset(0);
                }
                _ => self.back_off().await,
            }
        }
    }

    /// Reads the whole log as committed, while the cleaner goes on.
    async fn read_table(&mut self) {
        let read = match self.world.replica_to_read(PARTITION) {
            Some(replica) => self.call_on(replica, read_committed).await,
            None => self.call(read_committed).await,
        };
        let Some(Some((found, end))) = read else { return };
        let last = self.world.table.0.borrow().keys().next_back().copied();
        if self.world.promises_hold() && last < Some(end) {
            self.world.check_table(&found);
        }
    }
}

/// The records below the LSO, and the LSO. `None` if the read fails or may have missed a tombstone.
async fn read_committed(world: Rc<World>, engine: SimulatedEngine) -> Option<(Records, Offset)> {
    let accepts_follower = world.plan.follower_reads;
    let options = ReadOptions { epoch: None, isolation: Isolation::Committed, accepts_follower };
    let (bounds, cleaner_offsets) =
        (engine.readable_bounds(PARTITION, options).ok()?, engine.cleaner_offsets(PARTITION)?);
    let (mut next, mut found) = (bounds.log_start, Records::new());
    while next < bounds.last_stable {
        let (epoch, max_bytes) = (Some(bounds.leader_epoch), world.draw(1..8000) as usize);
        let position = ReadOptions { epoch, ..options }.at(PARTITION, next);
        let fetched = engine.fetch_with(position, max_bytes, true).await.ok()?;
        // As in Kafka's clients, only its marker ends an aborted transaction.
        let (mut starts, mut is_aborted) = (fetched.aborted.iter().peekable(), false);
        for batch in &fetched.batches {
            while starts.next_if(|ended| ended.first < batch.end_offset()).is_some() {
                is_aborted = true;
            }
            if let Some(marker) = batch.marker() {
                is_aborted &= marker.committed;
            } else if !(is_aborted && batch.is_transactional()) {
                found.extend(records(batch).split_off(&next));
            }
        }
        next = fetched.batches.last()?.end_offset();
    }
    (engine.cleaner_offsets(PARTITION)?.purged <= cleaner_offsets.cleaned)
        .then_some((found, bounds.last_stable))
}
