//! Records that have been read and not yet acknowledged. Does no IO.
//!
//! Nothing lingers: a batch leaves as soon as its partition may send, and grows until then.

use std::collections::VecDeque;

use stave_client::producer::{Outgoing, Source};
use stave_protocol::batch::{Builder, Codec, Sequence};

/// No more is read while the batches take this much.
const HELD_MAX_BYTES: usize = 16 << 20;
/// The most that a record, or a header, takes beyond its own bytes.
const FRAMING_BYTES: usize = 32;

pub(super) struct Queue {
    partitions: Vec<Partition>,
    batch_bytes: usize,
    compression: Codec,
    /// The producer's id and epoch.
    idempotence: Option<(i64, i16)>,
    held_bytes: usize,
    pub(super) read: u64,
    pub(super) acknowledged: u64,
}

#[derive(Default)]
struct Partition {
    unsent: VecDeque<Builder>,
    /// How many records have left in batches.
    sent: u64,
    unacknowledged: u64,
    /// The time of the last acknowledgement, or of the first record since the queue was empty.
    progress_ns: u64,
}

/// A record on its way in.
pub(super) struct Entry<'a> {
    pub(super) timestamp_ms: i64,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: &'a [Header<'a>],
}

/// A header's name and value.
pub(super) type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl Entry<'_> {
    /// An upper bound on the record's size in a batch.
    pub(super) fn size(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers =
            self.headers.iter().map(|(name, value)| FRAMING_BYTES + name.len() + length(*value));
        FRAMING_BYTES + length(self.key) + length(self.value) + headers.sum::<usize>()
    }
}

impl Queue {
    pub(super) fn new(
        partitions: usize,
        batch_bytes: usize,
        compression: Codec,
        idempotence: Option<(i64, i16)>,
    ) -> Self {
        let partitions = (0..partitions).map(|_| Partition::default()).collect();
        Self {
            partitions,
            batch_bytes,
            compression,
            idempotence,
            held_bytes: 0,
            read: 0,
            acknowledged: 0,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.held_bytes < HELD_MAX_BYTES
    }

    pub(super) fn push(&mut self, index: usize, entry: &Entry<'_>, now_ns: u64) {
        let Partition { unsent, unacknowledged, progress_ns, .. } = &mut self.partitions[index];
        let open = unsent.pop_back_if(|batch| batch.size() + entry.size() <= self.batch_bytes);
        self.held_bytes -= open.as_ref().map_or(0, Builder::size);
        let mut batch = open.unwrap_or_default();
        batch.push_with_headers(entry.timestamp_ms, entry.key, entry.value, entry.headers);
        self.held_bytes += batch.size();
        unsent.push_back(batch);
        if *unacknowledged == 0 {
            *progress_ns = now_ns;
        }
        *unacknowledged += 1;
        self.read += 1;
    }

    /// A partition that has had records waiting, and none acknowledged, since before `moment_ns`.
    pub(super) fn stuck_since(&self, moment_ns: u64) -> Option<usize> {
        self.partitions.iter().position(|one| one.unacknowledged > 0 && one.progress_ns < moment_ns)
    }
}

impl Source for Queue {
    fn is_ready(&self, index: usize, _: u64) -> bool {
        !self.partitions[index].unsent.is_empty()
    }

    fn next_batch(&mut self, index: usize, _: u64, now_ns: u64) -> Outgoing {
        let Partition { unsent, sent, .. } = &mut self.partitions[index];
        let batch = unsent.pop_front().expect("the partition is ready");
        let sequences = *sent..*sent + batch.records() as u64;
        let stamp = self.idempotence.map(|(producer_id, producer_epoch)| {
            // Kafka's sequences wrap from i32::MAX to zero.
            Sequence { producer_id, producer_epoch, first: (*sent % (1 << 31)) as i32 }
        });
        *sent = sequences.end;
        self.held_bytes -= batch.size();
        let bytes = self.compression.compress_batch(batch.finish(stamp));
        self.held_bytes += bytes.len();
        Outgoing { sequences, batched_ns: now_ns, bytes }
    }

    fn acknowledge(&mut self, index: usize, batch: Outgoing, now_ns: u64) {
        let records = batch.sequences.end - batch.sequences.start;
        self.partitions[index].unacknowledged -= records;
        self.partitions[index].progress_ns = now_ns;
        self.held_bytes -= batch.bytes.len();
        self.acknowledged += records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fills_up_in_batches_of_the_given_size_and_empties_only_by_acknowledgements() {
        let mut queue = Queue::new(2, 10_000, Codec::None, Some((7, 0)));
        let entry =
            Entry { timestamp_ms: 0, key: None, value: Some(&[0; 999]), headers: &[(b"a", None)] };
        while queue.has_room() {
            queue.push(1, &entry, 5);
        }
        assert!(queue.read as usize <= HELD_MAX_BYTES / 999);
        assert_eq!((queue.stuck_since(5), queue.stuck_since(6)), (None, Some(1)));
        let next = || queue.is_ready(1, 6).then(|| queue.next_batch(1, 0, 6));
        let batches = Vec::from_iter(std::iter::from_fn(next));
        assert!(!queue.has_room() && batches.iter().all(|batch| batch.bytes.len() <= 10_000));
        batches.into_iter().for_each(|batch| queue.acknowledge(1, batch, 7));
        assert_eq!((queue.held_bytes, queue.acknowledged), (0, queue.read));
        assert_eq!(queue.stuck_since(u64::MAX), None);
    }
}
