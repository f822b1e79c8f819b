//! Turns a partition's due records into a batch.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use stave_client::producer::Outgoing;
use stave_protocol::batch::{Builder, Codec, Sequence};

use super::schedule::Schedule;
use crate::workload::Workload;
use crate::workload::payload::{Payloads, Stamp};

/// What tells one producer's records from another's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    /// The producer's number in this run.
    pub(crate) index: u16,
    /// Its producer id and epoch, if it is idempotent and has no transactions.
    pub(crate) idempotence: Option<(i64, i16)>,
}

pub(super) struct Batcher {
    pub(super) schedule: Schedule,
    pub(super) linger_ns: u64,
    identity: Identity,
    payloads: Arc<Payloads>,
    /// The wall clock when the load began.
    start_unix_ms: i64,
    records_max: u64,
    compression: Codec,
}

impl Batcher {
    pub(super) fn new(
        workload: &Workload,
        identity: Identity,
        payloads: Arc<Payloads>,
        start_unix_ms: i64,
    ) -> Self {
        Self {
            schedule: Schedule::new(workload, identity.index),
            linger_ns: workload.tuning.linger_us * 1000,
            identity,
            payloads,
            start_unix_ms,
            records_max: workload.tuning.batch_records(workload.record_bytes) as u64,
            compression: workload.tuning.compression,
        }
    }

    /// When the batch that starts at `first` became full or finished lingering, if it has by
    /// `now_ns`.
    pub(super) fn ready_ns(&self, partition: usize, first: u64, now_ns: u64) -> Option<u64> {
        let backlog = self.schedule.backlog(partition, first, now_ns);
        let due_ns = |sequence| self.schedule.due_ns(partition, sequence, now_ns);
        let lingered_ns = (backlog > 0).then(|| due_ns(first) + self.linger_ns);
        let full_ns = (backlog >= self.records_max).then(|| due_ns(first + self.records_max - 1));
        lingered_ns.into_iter().chain(full_ns).min().filter(|&ready_ns| ready_ns <= now_ns)
    }

    /// As many due records from `first` on as fit. There must be one.
    pub(super) fn build(&self, partition: usize, first: u64, now_ns: u64) -> Outgoing {
        let backlog = self.schedule.backlog(partition, first, now_ns);
        let sequences = first..first + backlog.min(self.records_max);
        let sequence = self.identity.idempotence.map(|(producer_id, producer_epoch)| {
            // Kafka's sequences wrap from i32::MAX to zero.
            Sequence { producer_id, producer_epoch, first: (first % (1 << 31)) as i32 }
        });
        let plain = self.records(partition, sequences.clone(), now_ns).finish(sequence);
        Outgoing { sequences, batched_ns: now_ns, bytes: self.compression.compress_batch(plain) }
    }

    pub(super) fn build_in_transaction(
        &self,
        partition: usize,
        sequences: Range<u64>,
        begun_ns: u64,
        stamp: Sequence,
    ) -> Bytes {
        let plain = self.records(partition, sequences, begun_ns).finish_in_transaction(stamp);
        self.compression.compress_batch(plain)
    }

    fn records(&self, partition: usize, sequences: Range<u64>, now_ns: u64) -> Builder {
        let mut builder = Builder::default();
        let mut value = Vec::with_capacity(self.payloads.record_bytes());
        for sequence in sequences {
            let due_ns = self.schedule.due_ns(partition, sequence, now_ns);
            let stamp = Stamp { producer: self.identity.index, sequence, due_ns };
            self.payloads.write(partition, stamp, &mut value);
            let key = self.payloads.key(partition, sequence);
            let timestamp_ms = self.start_unix_ms + (due_ns / 1_000_000) as i64;
            builder.push(timestamp_ms, key.as_ref().map(|key| &key[..]), Some(&value));
        }
        builder
    }
}
