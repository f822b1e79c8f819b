//! Turns a partition's due records into a batch.

use std::sync::Arc;

use stave_engine::batch::{Builder, Sequence};

use super::schedule::Schedule;
use super::window::Outgoing;
use crate::payload::{Payloads, Stamp};

/// A batch holds this much payload at most, unless one record is larger.
const BATCH_BYTES: usize = 256 << 10;

/// Who a producer is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    /// Its number in this run.
    pub(crate) index: u16,
    /// Its producer id and epoch, if it is idempotent.
    pub(crate) idempotence: Option<(i64, i16)>,
}

pub(super) struct Batcher {
    pub(super) identity: Identity,
    pub(super) schedule: Schedule,
    pub(super) payloads: Arc<Payloads>,
    /// The wall clock when the load began.
    pub(super) start_unix_ms: i64,
}

impl Batcher {
    /// As many due records from `first` on as fit. There must be one.
    pub(super) fn build(&self, partition: usize, first: u64, now_ns: u64) -> Outgoing {
        let room = (BATCH_BYTES / self.payloads.record_bytes()).max(1) as u64;
        let sequences = first..first + room.min(self.schedule.backlog(partition, first, now_ns));
        let mut builder = Builder::default();
        let mut value = Vec::with_capacity(self.payloads.record_bytes());
        for sequence in sequences.clone() {
            let due_ns = self.schedule.due_ns(partition, sequence, now_ns);
            let stamp = Stamp { producer: self.identity.index, sequence, due_ns };
            self.payloads.write(partition, stamp, &mut value);
            builder.push(self.start_unix_ms + (due_ns / 1_000_000) as i64, None, Some(&value));
        }
        let sequence = self.identity.idempotence.map(|(producer_id, producer_epoch)| {
            // Kafka's sequences wrap from i32::MAX to zero.
            Sequence { producer_id, producer_epoch, first: (first % (1 << 31)) as i32 }
        });
        Outgoing { sequences, batched_ns: now_ns, bytes: builder.finish(sequence) }
    }
}
