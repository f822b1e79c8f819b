//! What a fetch has gathered, whether that is enough, and how much of it fits the answer.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use kafka_protocol::ResponseError as Code;
use stave_engine::{Bounds, EndedTransaction};
use stave_protocol::batch::Batch;
use stave_protocol::{BrokerId, LeaderEpoch, Offset};

use crate::admission::memory::Reservation;

/// What a shard found in one partition.
#[derive(Default)]
pub(super) struct Reading {
    /// `None` from a follower that is out of sync.
    pub(super) bounds: Option<Bounds>,
    pub(super) batches: Vec<Batch>,
    /// For a reader of committed records: the transactions among the batches to leave out.
    pub(super) aborted: Vec<EndedTransaction>,
    /// Records that the client may see were left unread.
    pub(super) has_more: bool,
    /// The last epoch that the client's log shares with this one, and where it ends here.
    pub(super) diverges_at: Option<(LeaderEpoch, Offset)>,
    /// The replica from which the client should read instead. Such a reading has no batches.
    pub(super) preferred_replica: Option<BrokerId>,
}

impl Reading {
    pub(super) fn size(&self) -> usize {
        self.batches.iter().map(Batch::size).sum()
    }
}

/// A partition's place in a response.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    /// Rises in the order in which the client has named the partitions.
    pub(super) turn: u64,
    /// An index into the session's topics.
    pub(super) topic: u32,
    pub(super) index: i32,
    pub(super) max_bytes: usize,
}

pub(super) type PartitionReadings = Vec<(Slot, Result<Reading, Code>)>;

/// What one shard has found in one go.
pub(super) struct Readings {
    pub(super) partitions: PartitionReadings,
    /// For the batches, unless they are within the connection's allowance.
    pub(super) memory: Option<Reservation>,
}

impl Readings {
    /// Whether the client has something to act on, so that waiting would only delay it. Records
    /// without a reservation count too, since the connection's allowance has no room for more.
    pub(super) fn are_urgent(&self) -> bool {
        let is_urgent = |reading: &Reading| {
            reading.has_more
                || reading.diverges_at.is_some()
                || reading.preferred_replica.is_some()
                || self.memory.is_none() && !reading.batches.is_empty()
        };
        self.partitions.iter().any(|(_, reading)| reading.as_ref().map_or(true, is_urgent))
    }
}

/// The readings of one fetch.
pub(super) struct Progress {
    slots: BTreeMap<Slot, Result<Reading, Code>>,
    min_bytes: usize,
    max_bytes: usize,
    read_bytes: usize,
    urgent: bool,
    memory: Vec<Reservation>,
}

impl Progress {
    pub(super) fn new(min_bytes: usize, max_bytes: usize) -> Self {
        let min_bytes = min_bytes.min(max_bytes.max(1));
        Self {
            slots: BTreeMap::new(),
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

    /// Adds to what the slot holds. An error replaces it for good, or later records would hide a gap.
    pub(super) fn record(&mut self, slot: Slot, reading: Result<Reading, Code>) {
        match &reading {
            Ok(new) => self.read_bytes += new.size(),
            Err(_) => self.urgent = true,
        }
        let held = match self.slots.entry(slot) {
            Entry::Vacant(vacant) => {
                vacant.insert(reading);
                return;
            }
            Entry::Occupied(occupied) => occupied.into_mut(),
        };
        match (held, reading) {
            // Clients drop records that come with a preferred replica, so that waits for the next fetch.
            (Ok(held), Ok(new)) if new.preferred_replica.is_some() => {
                if held.batches.is_empty() {
                    *held = new;
                }
            }
            (Ok(held), Ok(new)) => {
                held.bounds = new.bounds;
                held.batches.extend(new.batches);
                held.aborted.extend(new.aborted);
            }
            (held @ Ok(_), error) => *held = error,
            (Err(_), _) => {}
        }
    }

    pub(super) fn extend(&mut self, readings: Readings) {
        self.urgent |= readings.are_urgent();
        readings.partitions.into_iter().for_each(|(slot, reading)| self.record(slot, reading));
        self.memory.extend(readings.memory);
    }

    pub(super) fn holds_memory(&self) -> bool {
        !self.memory.is_empty()
    }

    pub(super) fn is_satisfied(&self) -> bool {
        self.urgent || self.read_bytes >= self.min_bytes
    }

    /// The readings in order, cut to both size limits, and their memory. The very first batch is kept
    /// whatever its size, or a client could never get past a large one.
    pub(super) fn finish(self) -> (Vec<Reservation>, PartitionReadings) {
        let (mut total_bytes, mut readings) = (0, Vec::from_iter(self.slots));
        for (slot, reading) in &mut readings {
            let Ok(reading) = reading else { continue };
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
        }
        (self.memory, readings)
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
        Reading { batches: vec![batch(); batches], ..Reading::default() }
    }

    fn slot(turn: u64, max_bytes: usize) -> Slot {
        Slot { turn, topic: 0, index: 0, max_bytes }
    }

    /// How many batches each partition keeps. Limits are counted in batches too.
    fn kept(limit: usize, limits_and_batches: &[(usize, usize)]) -> Vec<usize> {
        let mut progress = Progress::new(1, limit * batch().size());
        for (turn, &(limit, batches)) in (0..).zip(limits_and_batches) {
            progress.record(slot(turn, limit * batch().size()), Ok(reading(batches)));
        }
        progress.finish().1.into_iter().map(|(_, reading)| reading.unwrap().batches.len()).collect()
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
        let slot = slot(0, 1 << 20);
        progress.record(slot, Ok(reading(1)));
        assert!(!progress.is_satisfied());
        progress.record(slot, Ok(reading(1)));
        assert!(progress.is_satisfied());
        assert_eq!(progress.finish().1.remove(0).1.unwrap().batches.len(), 2);
    }

    #[test]
    fn records_that_are_read_after_an_error_do_not_hide_it() {
        let mut progress = Progress::new(1, 1 << 20);
        for reading in [Ok(reading(1)), Err(Code::KafkaStorageError), Ok(reading(1))] {
            progress.record(slot(0, 1 << 20), reading);
        }
        assert_eq!(progress.finish().1.remove(0).1.err(), Some(Code::KafkaStorageError));
    }

    #[test]
    fn a_preferred_replica_ends_the_wait_and_never_comes_with_records() {
        for (batches, expected) in [(0, Some(BrokerId(2))), (1, None)] {
            let (mut progress, slot) = (Progress::new(1 << 20, 1 << 20), slot(0, 1 << 20));
            progress.record(slot, Ok(reading(batches)));
            let referral = Reading { preferred_replica: Some(BrokerId(2)), ..reading(0) };
            progress.extend(Readings { partitions: vec![(slot, Ok(referral))], memory: None });
            assert!(progress.is_satisfied());
            let answer = progress.finish().1.remove(0).1.unwrap();
            assert_eq!((answer.batches.len(), answer.preferred_replica), (batches, expected));
        }
    }

    #[test]
    fn an_error_or_a_partition_that_was_cut_short_ends_the_wait() {
        for news in [Err(Code::NotLeaderOrFollower), Ok(Reading { has_more: true, ..reading(0) })] {
            let mut progress = Progress::new(1 << 20, 1 << 20);
            let slot = slot(0, 1);
            progress.extend(Readings { partitions: vec![(slot, news)], memory: None });
            assert!(progress.is_satisfied());
        }
    }
}
