//! What a log remembers of each idempotent producer, so that a retry is answered and not appended.
//!
//! A producer has at most five batches unacknowledged, and only those can be truncated. Keeping
//! ten therefore lets a truncation restore the state by forgetting, without reading the log.

use std::collections::BTreeMap;

use stave_protocol::Offset;
use stave_protocol::batch::{Header, Marker};

use crate::PartitionError;

const MAX_IN_FLIGHT: usize = 5;
/// Past this, the longest idle producers expire early.
const MAX_PRODUCERS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Producers(BTreeMap<i64, Producer>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Producer {
    /// By the steady clock, since a record's own timestamp can be old.
    active_at_ms: i64,
    /// Oldest first. These and the markers are never both empty.
    batches: Vec<BatchMetadata>,
    markers: Vec<MarkerMetadata>,
}

/// A marker that is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MarkerMetadata {
    pub(crate) offset: Offset,
    epoch: i16,
    pub(crate) coordinator_epoch: i32,
}

/// A producer as one partition knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStatus {
    /// The producer id.
    pub id: i64,
    /// The latest producer epoch.
    pub epoch: i16,
    /// The sequence number of the last record in that epoch, or -1.
    pub last_sequence: i32,
    /// When it last wrote, by the broker's clock.
    pub active_at_ms: i64,
    /// The coordinator epoch of the last marker, or -1.
    pub coordinator_epoch: i32,
    /// Where its open transaction starts.
    pub open_since: Option<Offset>,
}

impl Producer {
    fn epoch(&self) -> i16 {
        let epochs = [
            self.batches.last().map(|last| last.epoch),
            self.markers.last().map(|last| last.epoch),
        ];
        epochs.into_iter().flatten().max().expect("it has a batch or a marker")
    }

    fn last_batch_in(&self, epoch: i16) -> Option<&BatchMetadata> {
        self.batches.last().filter(|last| last.epoch == epoch)
    }
}

/// A batch that is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchMetadata {
    epoch: i16,
    first_sequence: i32,
    records: i32,
    pub(crate) base_offset: Offset,
    pub(crate) max_timestamp_ms: i64,
}

impl BatchMetadata {
    pub(crate) fn of(header: &Header) -> Self {
        Self {
            epoch: header.producer_epoch.get(),
            first_sequence: header.base_sequence.get(),
            records: header.last_offset_delta.get().saturating_add(1),
            base_offset: header.base_offset(),
            max_timestamp_ms: header.max_timestamp.get(),
        }
    }

    pub(crate) fn end_offset(&self) -> Offset {
        Offset(self.base_offset.0 + i64::from(self.records))
    }

    fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add(self.records) & i32::MAX
    }
}

impl Producers {
    /// Whether a leader may append this batch. `Some` is the original of a retry.
    pub(crate) fn check(&self, header: &Header) -> Result<Option<BatchMetadata>, PartitionError> {
        let Some(producer) = self.0.get(&header.producer_id.get()) else { return Ok(None) };
        let new = BatchMetadata::of(header);
        if new.epoch < producer.epoch() {
            return Err(PartitionError::InvalidProducerEpoch);
        }
        let identity = |batch: &BatchMetadata| (batch.epoch, batch.first_sequence, batch.records);
        // A batch from before the last marker is never retried. New records that reuse its sequence
        // must not be taken for a duplicate, or they would be acknowledged and never written.
        let marked = producer.markers.last().map(|marker| marker.offset);
        let recent = producer.batches.iter().rev().take(MAX_IN_FLIGHT);
        let mut window = recent.take_while(|batch| Some(batch.base_offset) > marked);
        if let Some(original) = window.find(|batch| identity(batch) == identity(&new)) {
            return Ok(Some(*original));
        }
        let expected = producer.last_batch_in(new.epoch).map_or(0, BatchMetadata::next_sequence);
        if new.first_sequence != expected {
            return Err(PartitionError::OutOfOrderSequence { expected, found: new.first_sequence });
        }
        Ok(None)
    }

    pub(super) fn record(&mut self, header: &Header, now_ms: i64) {
        if header.producer_id.get() >= 0 {
            remember(
                &mut self.touch(header.producer_id.get(), now_ms).batches,
                BatchMetadata::of(header),
            );
        }
    }

    pub(super) fn record_marker(&mut self, marker: Marker, offset: Offset, now_ms: i64) {
        let Marker { producer_id, producer_epoch: epoch, coordinator_epoch, .. } = marker;
        remember(
            &mut self.touch(producer_id, now_ms).markers,
            MarkerMetadata { offset, epoch, coordinator_epoch },
        );
    }

    /// Forgets the producers that have been idle longest, if there are too many.
    pub(super) fn make_room(&mut self, is_needed: impl Fn(i64) -> bool) {
        if self.0.len() >= MAX_PRODUCERS {
            let mut by_age: Vec<_> =
                self.0.iter().map(|(&id, p)| (is_needed(id), p.active_at_ms, id)).collect();
            let (oldest, ..) = by_age.select_nth_unstable(MAX_PRODUCERS / 8);
            oldest.iter().for_each(|(.., id)| drop(self.0.remove(id)));
        }
    }

    fn touch(&mut self, id: i64, now_ms: i64) -> &mut Producer {
        let producer = self.0.entry(id).or_default();
        producer.active_at_ms = now_ms;
        producer
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.0.retain(|_, producer| {
            producer.batches.retain(|batch| batch.base_offset < end);
            producer.markers.retain(|marker| marker.offset < end);
            !(producer.batches.is_empty() && producer.markers.is_empty())
        });
    }

    /// Whether each producer is known by some batch or marker, at a real offset.
    pub(super) fn is_sound(&self) -> bool {
        let is_real = |batch: &BatchMetadata| {
            batch.base_offset.0.cast_unsigned() <= stave_protocol::NUMBER_MAX
        };
        self.0
            .values()
            .all(|one| one.batches.len() + one.markers.len() > 0 && one.batches.iter().all(is_real))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn knows(&self, producer_id: i64) -> bool {
        self.0.contains_key(&producer_id)
    }

    /// Whether the batch or the marker at `offset` is among a producer's last few.
    pub(crate) fn remembers(&self, producer_id: i64, offset: Offset) -> bool {
        self.0.get(&producer_id).is_some_and(|producer| {
            producer.batches.iter().any(|batch| batch.base_offset == offset)
                || producer.markers.iter().any(|marker| marker.offset == offset)
        })
    }

    pub(crate) fn epoch(&self, producer_id: i64) -> Option<i16> {
        self.0.get(&producer_id).map(Producer::epoch)
    }

    pub(crate) fn last_batch(&self, producer_id: i64) -> Option<&BatchMetadata> {
        self.0.get(&producer_id)?.batches.last()
    }

    pub(crate) fn last_marker(&self, producer_id: i64) -> Option<&MarkerMetadata> {
        self.0.get(&producer_id)?.markers.last()
    }

    /// Each producer's status. The caller fills in `open_since`.
    pub(crate) fn statuses(&self) -> impl Iterator<Item = ProducerStatus> {
        self.0.iter().map(|(&id, producer)| {
            let last =
                producer.last_batch_in(producer.epoch()).filter(|last| last.first_sequence >= 0);
            ProducerStatus {
                id,
                epoch: producer.epoch(),
                last_sequence: last.map_or(-1, |last| (last.next_sequence() - 1) & i32::MAX),
                active_at_ms: producer.active_at_ms,
                coordinator_epoch: producer
                    .markers
                    .last()
                    .map_or(-1, |last| last.coordinator_epoch),
                open_since: None,
            }
        })
    }

    pub(crate) fn any_idle_since(&self, cutoff_ms: i64) -> bool {
        self.0.values().any(|producer| producer.active_at_ms < cutoff_ms)
    }

    pub(super) fn expire(&mut self, cutoff_ms: i64, is_needed: impl Fn(i64) -> bool) {
        self.0.retain(|&id, producer| producer.active_at_ms >= cutoff_ms || is_needed(id));
    }
}

fn remember<T>(recent: &mut Vec<T>, newest: T) {
    if recent.len() == 2 * MAX_IN_FLIGHT {
        recent.remove(0);
    }
    // Most idle producers wrote only a batch or two, and there may be very many of them.
    recent.reserve_exact(1);
    recent.push(newest);
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Producers(BTreeMap<i64, Producer>);

        struct Producer {
            active_at_ms: i64,
            batches: Vec<BatchMetadata>,
            markers: Vec<MarkerMetadata>,
        }

        struct MarkerMetadata {
            offset: Offset,
            epoch: i16,
            coordinator_epoch: i32,
        }

        struct BatchMetadata {
            epoch: i16,
            first_sequence: i32,
            records: i32,
            base_offset: Offset,
            max_timestamp_ms: i64,
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    fn header(epoch: i16, sequence: i32, records: i32, offset: i64) -> Header {
        let mut header = Header::new_zeroed();
        header.producer_epoch = epoch.into();
        header.base_sequence = sequence.into();
        header.last_offset_delta = (records - 1).into();
        header.base_offset = offset.into();
        header
    }

    /// One producer that wrote sequence `n` at offset `100 + n`.
    fn after(batches: i32) -> Producers {
        let mut producers = Producers::default();
        (0..batches).for_each(|n| producers.record(&header(1, n, 1, 100 + i64::from(n)), 0));
        producers
    }

    fn check(
        producers: &Producers,
        epoch: i16,
        sequence: i32,
    ) -> Result<Option<i64>, PartitionError> {
        Ok(producers.check(&header(epoch, sequence, 1, 0))?.map(|batch| batch.base_offset.0))
    }

    fn out_of_order(expected: i32, found: i32) -> Result<Option<i64>, PartitionError> {
        Err(PartitionError::OutOfOrderSequence { expected, found })
    }

    #[test]
    fn the_last_five_batches_are_recognised_and_older_ones_are_out_of_order() {
        let producers = after(8);
        assert_eq!(check(&producers, 1, 3), Ok(Some(103)));
        assert_eq!(check(&producers, 1, 2), out_of_order(8, 2));
        assert_eq!(check(&producers, 1, 8), Ok(None));
        assert_eq!(check(&producers, 1, 9), out_of_order(8, 9));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let mut producers = after(3);
        assert_eq!(check(&producers, 2, 3), out_of_order(0, 3));
        assert_eq!(check(&producers, 2, 0), Ok(None));
        producers.record(&header(2, 0, 1, 103), 0);
        assert_eq!(check(&producers, 1, 2), Err(PartitionError::InvalidProducerEpoch));
    }

    #[test]
    fn sequences_wrap_to_zero_inside_a_batch() {
        let mut producers = Producers::default();
        producers.record(&header(0, i32::MAX - 1, 5, 0), 0);
        assert_eq!(check(&producers, 0, 3), Ok(None));
    }

    #[test]
    fn truncating_a_whole_window_brings_back_the_one_before() {
        let mut producers = after(12);
        producers.truncate(Offset(107));
        assert_eq!(check(&producers, 1, 7), Ok(None));
        assert_eq!(check(&producers, 1, 8), out_of_order(7, 8));
        assert_eq!(check(&producers, 1, 2), Ok(Some(102)));
    }

    #[test]
    fn an_expired_producer_may_resume_at_any_sequence() {
        let mut producers = after(3);
        producers.expire(1, |_| false);
        assert_eq!(check(&producers, 0, 77), Ok(None));
    }
}
