//! What clients have been told, and the invariants that follow from it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use stave_engine::{Engine, MemoryDisk, Moment};
use stave_protocol::batch::{Batch, Builder, Sequence};
use stave_protocol::{BrokerId, Offset, PartitionId};

use super::electable::Commits;
use super::{SimulatedEngine, World};

/// A record's producer and sequence number. Each record's value starts with its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag {
    pub(super) producer: u32,
    pub(super) number: u32,
}

/// The producer that uses acks=1 and never retries. The others are idempotent.
pub(super) const ACKS_1_PRODUCER: u32 = 0;

impl Tag {
    pub(super) fn bytes(self, partition: PartitionId) -> Vec<u8> {
        let place = [partition.topic.0.as_u128() as u32, partition.index as u32];
        [0x5441_4721, place[0], place[1], self.producer, self.number].map(u32::to_be_bytes).concat()
    }

    fn in_batch(batch: &Batch) -> Vec<(Offset, Self)> {
        assert!(batch.is_intact(), "damage was served");
        let mut tags = Vec::new();
        let read = batch.for_each_record(|record| {
            let field = |at: usize| {
                u32::from_be_bytes(record.value.unwrap()[at..at + 4].try_into().unwrap())
            };
            tags.push((record.offset, Self { producer: field(12), number: field(16) }));
        });
        read.expect("damage was served");
        tags
    }
}

impl World {
    pub(super) fn batch(&self, partition: PartitionId, first: Tag, records: u32) -> bytes::Bytes {
        let mut builder = Builder::default();
        for number in first.number..first.number + records {
            let mut value = Tag { number, ..first }.bytes(partition);
            value.resize(self.draw(20..if self.one_in(12) { 12_000 } else { 200 }) as usize, 0);
            builder.push(self.unix_ms(), None, Some(&value));
        }
        let producer_id = first.producer.into();
        let sequence = Sequence { producer_id, producer_epoch: 0, first: first.number as i32 };
        builder.finish((first.producer != ACKS_1_PRODUCER).then_some(sequence))
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Each record that was acknowledged with acks=all, or shown to a consumer.
    records: BTreeMap<PartitionId, BTreeMap<Offset, Tag>>,
    /// The least start offset of each log, according to acknowledged DeleteRecords requests.
    pub(super) starts: BTreeMap<PartitionId, Offset>,
    pub(super) commits: Commits,
}

impl Ledger {
    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.records.keys().copied()
    }

    pub(super) fn known_records(
        &self,
        partition: PartitionId,
    ) -> impl DoubleEndedIterator<Item = (Offset, Tag)> {
        self.records.get(&partition).into_iter().flatten().map(|(&offset, &tag)| (offset, tag))
    }

    pub(super) fn end(&self, partition: PartitionId) -> Offset {
        self.known_records(partition).next_back().map_or(Offset(0), |(last, _)| Offset(last.0 + 1))
    }
}

impl World {
    /// An unclean election may lose anything. Replicas must still agree in the end.
    pub(super) fn promises_hold(&self) -> bool {
        !self.plan.unclean
    }

    pub(super) fn observe(&self, partition: PartitionId, offset: Offset, tag: Tag) {
        let earlier =
            self.ledger.borrow_mut().records.entry(partition).or_default().insert(offset, tag);
        if self.promises_hold() {
            assert!(
                earlier.is_none_or(|earlier| earlier == tag),
                "{partition} had {earlier:?} at {offset}, and now {tag:?}"
            );
        }
    }

    pub(super) fn observe_deletion(&self, partition: PartitionId, start: Offset) {
        let mut ledger = self.ledger.borrow_mut();
        let known = ledger.starts.entry(partition).or_default();
        *known = start.max(*known);
        drop(ledger);
        self.count("deletions of records", 1);
        self.check_eligible_replicas();

        let image = self.quorum.latest();
        let (_, electable) = image.partition(partition).unwrap();
        let replica = self.pick(&Vec::from_iter(electable.state.electable()));
        let replica = replica.filter(|_| self.promises_hold() && self.one_in(3));
        if let Some(engine) = replica.and_then(|replica| self.after_power_cut(replica)) {
            let found = engine.position(partition).map_or(Offset(0), |at| at.start);
            assert!(found >= start, "{replica:?} would start {partition} at {found}, not {start}");
            self.count("deletions found after a trial power cut", 1);
        }
    }

    pub(super) fn observe_batch(&self, partition: PartitionId, batch: &Batch) {
        Tag::in_batch(batch)
            .into_iter()
            .for_each(|(offset, tag)| self.observe(partition, offset, tag));
    }

    /// Recovers a copy of a broker's disk as after a power cut, unless that disk may be corrupt.
    fn after_power_cut(&self, broker: BrokerId) -> Option<Engine<MemoryDisk>> {
        let node = Some(broker.0 as usize).filter(|&node| node != self.plan.unlucky_node)?;
        let disk = self.nodes[node].disk.borrow().copy();
        let mut recovery = self.recover(&disk, 1).now_or_never().unwrap().unwrap();
        let clock = || Moment::agreed(Duration::ZERO, 0);
        Some(Engine::new(self.settings(broker), recovery.shards.remove(0), disk, clock))
    }

    /// Reads the record from what a power cut would leave, without trusting the running engine.
    pub(super) fn is_missing_on_disk(
        &self,
        broker: BrokerId,
        id: PartitionId,
        offset: Offset,
        tag: Tag,
    ) -> bool {
        let Some(engine) = self.after_power_cut(broker) else { return false };
        if engine.position(id).is_some_and(|position| position.start > offset) {
            return false;
        }
        let batches = engine.inspect(id, offset).now_or_never().unwrap().unwrap_or_default();
        let found =
            batches.first().is_some_and(|batch| Tag::in_batch(batch).contains(&(offset, tag)));
        self.count("records found after a trial power cut", found.into());
        !found
    }

    /// The whole of a replica's log, unless some of it is unreadable or it changes meanwhile.
    pub(super) async fn read_log(
        engine: &SimulatedEngine,
        partition: PartitionId,
    ) -> Option<Vec<Batch>> {
        let (position, mut batches) = (engine.position(partition)?, Vec::<Batch>::new());
        while let next = batches.last().map_or(position.start, Batch::end_offset)
            && next < position.end
        {
            batches.extend(engine.inspect(partition, next).await?);
        }
        (engine.position(partition)? == position).then_some(batches)
    }

    /// Checks the replicas' final logs against each other and against the ledger.
    pub(super) fn audit(
        &self,
        partition: PartitionId,
        logs: &[Vec<Batch>],
        end: Offset,
        keeps_all: bool,
    ) {
        let longest = logs.iter().max_by_key(|log| log.len()).unwrap();
        let agrees =
            |log: &Vec<Batch>| longest.ends_with(log) && (!keeps_all || log.len() == longest.len());
        assert!(logs.iter().all(agrees), "the replicas of {partition} differ");
        if !self.promises_hold() {
            return;
        }
        assert!(self.ledger.borrow().end(partition) <= end, "{partition} has lost its end");
        let start = longest.first().map_or(end, Batch::base_offset);
        assert!(!keeps_all || start == Offset(0), "{partition} has lost its start");

        longest.iter().for_each(|batch| self.observe_batch(partition, batch));
        // The ledger may lack records that retention deleted, so their numbers may be skipped.
        let mut next = BTreeMap::new();
        for (offset, Tag { producer, number }) in self.ledger.borrow().known_records(partition) {
            let expected = next.insert(producer, number + 1).unwrap_or(0);
            let in_order = number == expected || (number > expected && !keeps_all);
            assert!(
                in_order || producer == ACKS_1_PRODUCER,
                "{partition} has {producer}:{number} at {offset}, not {expected}"
            );
        }
    }
}
