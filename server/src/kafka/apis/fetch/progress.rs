//! What a fetch has gathered, whether that is enough, and how much of it fits the answer.

use kafka_protocol::ResponseError as Code;
use stave_engine::{Bounds, EndedTransaction};
use stave_protocol::batch::Batch;
use stave_protocol::{LeaderEpoch, Offset};

use crate::admission::memory::Reservation;

/// What a shard found in one partition.
pub(super) struct Reading {
    pub(super) bounds: Bounds,
    pub(super) batches: Vec<Batch>,
    /// For a reader of committed records: the transactions among the batches to leave out.
    pub(super) aborted: Vec<EndedTransaction>,
    /// Records that the client may see were left unread.
    pub(super) has_more: bool,
    /// The last epoch that the client's log shares with this one, and where it ends here.
    pub(super) diverges_at: Option<(LeaderEpoch, Offset)>,
}

impl Reading {
    pub(super) fn size(&self) -> usize {
        self.batches.iter().map(Batch::size).sum()
    }
}

/// Each with its slot.
pub(super) type PartitionReadings = Vec<(usize, Result<Reading, Code>)>;

/// What one shard has found in one go.
pub(super) struct Readings {
    pub(super) partitions: PartitionReadings,
    /// For the batches, unless they are within the connection's allowance.
    pub(super) memory: Option<Reservation>,
}

struct Slot {
    max_bytes: usize,
    reading: Option<Result<Reading, Code>>,
}

/// The readings of one fetch, in the request's order.
pub(super) struct Progress {
    slots: Vec<Slot>,
    min_bytes: usize,
    max_bytes: usize,
    read_bytes: usize,
    /// The client has something to act on, so waiting would only delay it.
    urgent: bool,
    memory: Vec<Reservation>,
}

impl Progress {
    pub(super) fn new(min_bytes: usize, max_bytes: usize) -> Self {
        let min_bytes = min_bytes.min(max_bytes.max(1));
        Self {
            slots: Vec::new(),
            min_bytes,
            max_bytes,
            read_bytes: 0,
            urgent: false,
            memory: Vec::new(),
        }
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Returns the partition's slot.
    pub(super) fn add_partition(&mut self, max_bytes: usize) -> usize {
        self.slots.push(Slot { max_bytes, reading: None });
        self.slots.len() - 1
    }

    /// Adds to what the slot holds. An error replaces it.
    pub(super) fn record(&mut self, slot: usize, reading: Result<Reading, Code>) {
        match &reading {
            Ok(new) => {
                self.read_bytes += new.size();
                self.urgent |= new.has_more || new.diverges_at.is_some();
            }
            Err(_) => self.urgent = true,
        }
        match (&mut self.slots[slot].reading, reading) {
            (Some(Ok(held)), Ok(new)) => {
                held.bounds = new.bounds;
                held.batches.extend(new.batches);
                held.aborted.extend(new.aborted);
            }
            (held, reading) => *held = Some(reading),
        }
    }

    pub(super) fn extend(&mut self, readings: Readings) {
        let earlier_bytes = self.read_bytes;
        readings.partitions.into_iter().for_each(|(slot, reading)| self.record(slot, reading));
        // The allowance has no room for more, so records without a reservation must not pile up.
        self.urgent |= readings.memory.is_none() && self.read_bytes > earlier_bytes;
        self.memory.extend(readings.memory);
    }

    pub(super) fn take_memory(&mut self) -> Vec<Reservation> {
        std::mem::take(&mut self.memory)
    }

    pub(super) fn holds_memory(&self) -> bool {
        !self.memory.is_empty()
    }

    pub(super) fn is_satisfied(&self) -> bool {
        self.urgent || self.read_bytes >= self.min_bytes
    }

    /// The readings, cut to both size limits. The very first batch is kept whatever its size, or a
    /// client could never get past a large one.
    pub(super) fn finish(self) -> impl Iterator<Item = Result<Reading, Code>> {
        let mut total_bytes = 0;
        self.slots.into_iter().map(move |slot| {
            let mut reading = slot.reading.expect("every partition is read at least once")?;
            let limit = self.max_bytes.min(total_bytes + slot.max_bytes);
            let fitting = reading.batches.iter().take_while(|batch| {
                let fits = total_bytes == 0 || total_bytes + batch.size() <= limit;
                total_bytes += if fits { batch.size() } else { 0 };
                fits
            });
            let count = fitting.count();
            reading.batches.truncate(count);
            // Two readings may have met the same transaction.
            let end = reading.batches.last().map(Batch::end_offset);
            reading.aborted.retain(|aborted| Some(aborted.first) < end);
            reading.aborted.sort_unstable_by_key(|aborted| aborted.first);
            reading.aborted.dedup();
            Ok(reading)
        })
    }
}

#[cfg(test)]
mod tests {
    use stave_protocol::batch::Builder;

    use super::*;

    fn batch() -> Batch {
        let mut builder = Builder::default();
        builder.push(0, None, Some(b"value"));
        Batch::split_from(&mut builder.finish(None)).unwrap().unwrap()
    }

    fn reading(batches: usize) -> Reading {
        let (log_start, high_watermark, last_stable, leader_epoch) = Default::default();
        let bounds = Bounds { log_start, high_watermark, last_stable, leader_epoch };
        Reading {
            bounds,
            batches: vec![batch(); batches],
            aborted: Vec::new(),
            has_more: false,
            diverges_at: None,
        }
    }

    /// How many batches each partition keeps. Limits are counted in batches too.
    fn kept(limit: usize, limits_and_batches: &[(usize, usize)]) -> Vec<usize> {
        let mut progress = Progress::new(1, limit * batch().size());
        for &(limit, batches) in limits_and_batches {
            let slot = progress.add_partition(limit * batch().size());
            progress.record(slot, Ok(reading(batches)));
        }
        progress.finish().map(|reading| reading.unwrap().batches.len()).collect()
    }

    #[test]
    fn both_size_limits_hold() {
        assert_eq!(kept(5, &[(2, 3), (9, 1), (9, 3), (9, 1)]), [2, 1, 2, 0]);
    }

    #[test]
    fn only_the_first_partition_with_data_may_pass_a_limit() {
        assert_eq!(kept(0, &[(9, 0), (9, 2), (9, 1)]), [0, 1, 0]);
        assert_eq!(kept(9, &[(0, 0), (0, 2), (0, 1), (1, 1)]), [0, 1, 0, 1]);
    }

    #[test]
    fn readings_add_up_to_min_bytes() {
        let mut progress = Progress::new(2 * batch().size(), usize::MAX / 2);
        let slot = progress.add_partition(1 << 20);
        progress.record(slot, Ok(reading(1)));
        assert!(!progress.is_satisfied());
        progress.record(slot, Ok(reading(1)));
        assert!(progress.is_satisfied());
        assert_eq!(progress.finish().next().unwrap().unwrap().batches.len(), 2);
    }

    #[test]
    fn an_error_or_a_partition_that_was_cut_short_ends_the_wait() {
        for news in [Err(Code::NotLeaderOrFollower), Ok(Reading { has_more: true, ..reading(1) })] {
            let mut progress = Progress::new(1 << 20, 1 << 20);
            let slot = progress.add_partition(1);
            progress.record(slot, news);
            assert!(progress.is_satisfied());
        }
    }
}
