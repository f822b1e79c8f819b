//! Compaction against a model: everything that was ever committed, by offset.

mod bounds;
mod faults;
mod rules;
mod spills;

use fastrand::Rng;
use stave_protocol::batch::{Builder, Marker};

use super::*;

const SEGMENT_BYTES: u64 = 6000;
const EAGER: Compaction =
    Compaction { min_dirty_ratio: 0.0, min_lag_ms: 0, max_lag_ms: 1, delete_retention_ms: 0 };

/// A key, and a value unless it is a tombstone.
type Entry = (Vec<u8>, Option<Vec<u8>>);
type Records = BTreeMap<i64, Entry>;

struct Table {
    cluster: Cluster,
    committed: Records,
    /// What each open transaction has written.
    open: BTreeMap<i64, Records>,
    sequences: BTreeMap<i64, i32>,
}

/// Keys 0 and 1 are those of an abort marker and a commit marker.
fn key(number: u32) -> Vec<u8> {
    number.to_be_bytes().to_vec()
}

fn latest(records: &Records) -> BTreeMap<&[u8], (i64, &[u8])> {
    let mut values = BTreeMap::new();
    for (&offset, (key, value)) in records {
        match value {
            Some(value) => values.insert(&key[..], (offset, &value[..])),
            None => values.remove(&key[..]),
        };
    }
    values
}

fn entries(batch: &Batch) -> Records {
    let mut records = Records::new();
    let read = batch.for_each_record(|record| {
        let entry = (record.key.unwrap().to_vec(), record.value.map(Vec::from));
        records.insert(record.offset.0, entry);
    });
    assert!(read.is_ok() && batch.is_intact());
    records
}

/// What is committed by the log's own markers, and the producers that lack one.
fn replay(log: &[Batch]) -> (Records, Vec<i64>) {
    assert!(log.windows(2).all(|pair| pair[0].end_offset() == pair[1].base_offset()));
    let (mut committed, mut open) = (Records::new(), BTreeMap::<_, Records>::new());
    for batch in log {
        match (batch.marker(), batch.sequence().filter(|_| batch.is_transactional())) {
            (Some(marker), _) => {
                let records = open.remove(&marker.producer_id).filter(|_| marker.committed);
                committed.extend(records.unwrap_or_default());
            }
            (None, Some(by)) => open.entry(by.producer_id).or_default().extend(entries(batch)),
            (None, None) => committed.extend(entries(batch)),
        }
    }
    (committed, open.into_keys().collect())
}

impl Table {
    fn new(compaction: Compaction) -> Self {
        let mut cluster = Cluster::new();
        cluster.config = LogConfig { compaction: Some(compaction), ..config(SEGMENT_BYTES) };
        cluster.publish();
        let (committed, open, sequences) = Default::default();
        Self { cluster, committed, open, sequences }
    }

    /// Producers from 10 on write in transactions. A size of zero is a tombstone.
    fn write(&mut self, producer: Option<i64>, records: &[(u32, usize)]) -> Bytes {
        let mut builder = Builder::default();
        for &(number, size) in records {
            self.cluster.stamps += 1;
            let value = format!("{:size$}", self.cluster.stamps);
            let value = (size > 0).then_some(value.as_bytes());
            builder.push(self.cluster.stamps, Some(&key(number)), value);
        }
        let sequence = producer.map(|producer_id| {
            let next = self.sequences.entry(producer_id).or_default();
            *next += records.len() as i32;
            Sequence { producer_id, producer_epoch: 0, first: *next - records.len() as i32 }
        });
        let (bytes, model) = match sequence.filter(|by| by.producer_id >= 10) {
            Some(by) => {
                (builder.finish_in_transaction(by), self.open.entry(by.producer_id).or_default())
            }
            None => (builder.finish(sequence), &mut self.committed),
        };
        let (leader, id) = (self.cluster.leader(), partition(0));
        let guard = leader.guard(id, TransactionVersion::V1).unwrap();
        let base = leader.append_guarded(id, bytes.clone(), Acks::All, guard).unwrap().base_offset;
        let batch = Batch::split_from(&mut bytes.clone()).unwrap().unwrap();
        model.extend(entries(&batch).into_iter().map(|(delta, entry)| (base.0 + delta, entry)));
        self.cluster.settle();
        bytes
    }

    fn put(&mut self, number: u32, size: usize) {
        self.write(None, &[(number, size)]);
    }

    fn end(&mut self, producer_id: i64, committed: bool) {
        let marker = Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, committed };
        self.cluster.leader().append_marker(partition(0), marker, TransactionVersion::V1).unwrap();
        self.committed
            .extend(self.open.remove(&producer_id).filter(|_| committed).unwrap_or_default());
        self.cluster.settle();
    }

    fn write_at_random(&mut self, rng: &mut Rng, keys: u32) {
        let producer = rng.choice([None, None, Some(1), Some(2), Some(10), Some(11)]).unwrap();
        if let Some(id @ 10..) = producer.filter(|_| rng.u8(..3) == 0) {
            return self.end(id, rng.bool());
        }
        let count = if rng.u8(..20) == 0 { keys as usize } else { rng.usize(1..5) };
        let record = |_| (rng.u32(..keys), rng.choice([0, 10, 10, 2000 / count + 1]).unwrap());
        self.write(producer, &Vec::from_iter((0..count).map(record)));
    }

    fn wait(&mut self, seconds: u64) {
        self.cluster.pass(Duration::from_secs(seconds));
    }

    fn offsets(&self, node: usize) -> Vec<i64> {
        replay(&self.cluster.log(node)).0.into_keys().collect()
    }

    fn files(&self, node: usize) -> Vec<String> {
        let names = self.cluster.nodes[node].disk.names();
        names.into_iter().filter(|name| name.ends_with(".log")).collect()
    }

    fn replace_disk(&mut self, node: usize) {
        self.cluster.wires.remove(&node);
        self.cluster.nodes[node] = self.cluster.start(node, None);
    }

    /// A replica has only what was committed, each key's latest value, and every marker it needs.
    fn check(&self, node: usize) {
        let (records, open) = replay(&self.cluster.log(node));
        assert!(records.iter().all(|(offset, entry)| self.committed.get(offset) == Some(entry)));
        assert!(latest(&records) == latest(&self.committed), "replica {node} has other values");
        assert!(open.iter().eq(self.open.keys()), "replica {node} has {open:?} open");
    }

    /// Reads as the strictest client does, which needs a new record in every answer.
    fn consume(&self, max_bytes: usize) -> Records {
        let (leader, id) = (self.cluster.leader(), partition(0));
        let bounds = leader.bounds(id, None).unwrap();
        let (mut next, mut records) = (bounds.log_start, Records::new());
        while next < bounds.last_stable {
            let fetch =
                leader.fetch_isolated(id, None, Isolation::Committed, next, max_bytes, true);
            let fetched = block_on(fetch).unwrap();
            let last = fetched.batches.iter().flat_map(|batch| entries(batch).into_keys()).max();
            records.extend(visible(&fetched).split_off(&next.0));
            match last.filter(|&last| last >= next.0) {
                Some(last) => next = Offset(last + 1),
                None => {
                    assert!(bounds.last_stable < bounds.high_watermark, "no record from {next} on");
                    break;
                }
            }
        }
        records
    }
}

/// What a client makes of a fetch's batches and its list of aborted transactions.
fn visible(fetched: &Fetched) -> Records {
    let is_aborted = |batch: &Batch| {
        fetched.aborted.iter().any(|ended| {
            batch.is_transactional()
                && batch.header.producer_id == ended.producer_id
                && (ended.first..ended.marker).contains(&batch.base_offset())
        })
    };
    let shown = fetched.batches.iter().filter(|batch| !batch.is_control() && !is_aborted(batch));
    shown.flat_map(entries).collect()
}

/// KAFKA-14055 and KAFKA-13727: outcomes are mixed, and some keys are those of markers.
#[test]
fn every_replica_keeps_each_keys_latest_committed_value_and_in_the_end_nothing_else() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut table = Table::new(Compaction { max_lag_ms: rng.i64(1..5000), ..EAGER });
        let (keys, mut leader) = (rng.u32(2..200), 0);
        if rng.bool() {
            // Fourteen keys fit in a pass.
            table.cluster.cache_bytes = 1000;
            (0..3).for_each(|node| table.cluster.restart(node));
            table.cluster.elect(0, &[1, 2]);
        }
        for _ in 0..150 {
            let [near, far] = [(leader + 1) % 3, (leader + 2) % 3];
            match rng.u8(..40) {
                0 => table.cluster.restart(far),
                1 => table.replace_disk(far),
                3 if table.cluster.wires.contains_key(&far) => leader = near,
                2 | 3 => {}
                4..10 => {
                    table.wait(1);
                    table.cluster.wires.keys().chain([&leader]).for_each(|&node| table.check(node));
                    let seen = table.consume(rng.usize(..3000));
                    assert!(seen.iter().all(|(at, entry)| table.committed.get(at) == Some(entry)));
                    continue;
                }
                _ => {
                    table.write_at_random(&mut rng, keys);
                    continue;
                }
            }
            let followers = [(leader + 1) % 3, (leader + 2) % 3];
            table.cluster.elect(leader, &followers[..rng.usize(1..3)]);
        }
        table.cluster.elect(leader, &[(leader + 1) % 3, (leader + 2) % 3]);
        [10, 11].into_iter().for_each(|producer| table.end(producer, rng.bool()));
        table.put(0, 10);
        table.wait(15);
        let values = latest(&table.committed);
        for node in 0..3 {
            table.check(node);
            assert_eq!(table.offsets(node).len(), values.len(), "seed {seed}");
            let manager = table.cluster.nodes[node].engine.manager.borrow();
            let log = &manager.store.get(partition(0)).log;
            assert_eq!(log.transactions.aborted_in(log.start..log.end), []);
        }
        assert!(latest(&table.consume(1)) == values, "seed {seed}");
    }
}
