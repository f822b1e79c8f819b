//! When each of one producer's records is due.
//!
//! At a fixed rate the producers take turns, and each deals its records out to the partitions in
//! turn. That makes a record's due time a formula, so a backlog of any length takes no memory.

use std::ops::Range;

use stave_client::runtime::nanoseconds;

use crate::workload::{Rate, Workload};

const SECOND_NS: u128 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    rate: Rate,
    producer: u64,
    producers: u64,
    partitions: u64,
    /// How many records fall due at once: those of a transaction, or else one.
    pub(super) together: u64,
    pub(super) measure_from_ns: u64,
    /// Nothing falls due from here on.
    pub(super) end_ns: u64,
}

impl Schedule {
    pub(super) fn new(workload: &Workload, producer: u16) -> Self {
        Self {
            rate: workload.rate,
            producer: producer.into(),
            producers: workload.producers as u64,
            partitions: workload.partitions as u64,
            together: workload.tuning.transaction_records.unwrap_or(1),
            measure_from_ns: nanoseconds(workload.warm_up),
            end_ns: nanoseconds(workload.warm_up + workload.duration),
        }
    }

    /// How many records have fallen due, over all partitions. None at the maximum rate.
    pub(super) fn count_due_by(&self, now_ns: u64) -> Option<u64> {
        self.count_due_before(self.end_ns.min(now_ns + 1))
    }

    /// How many records fall due after the warm-up. None at the maximum rate.
    pub(super) fn count_measured(&self) -> Option<u64> {
        Some(self.count_due_before(self.end_ns)? - self.count_due_before(self.measure_from_ns)?)
    }

    /// When the producer's record number `ordinal` is due. None at the maximum rate.
    pub(super) fn ordinal_due_ns(&self, ordinal: u64) -> Option<u64> {
        let Rate::PerSecond(rate) = self.rate else { return None };
        let overall =
            u128::from((ordinal / self.together * self.producers + self.producer) * self.together);
        Some((overall * SECOND_NS / u128::from(rate.get())) as u64)
    }

    pub(super) fn partition_of(&self, ordinal: u64) -> usize {
        (ordinal % self.partitions) as usize
    }

    /// Each partition that gets some of these records, and their sequences in it.
    pub(super) fn deal(self, ordinals: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        ordinals.clone().take(self.partitions as usize).map(move |ordinal| {
            let first = ordinal / self.partitions;
            (
                self.partition_of(ordinal),
                first..first + (ordinals.end - ordinal).div_ceil(self.partitions),
            )
        })
    }

    /// How many of a partition's records are due and not among the first `taken`.
    pub(super) fn backlog(&self, partition: usize, taken: u64, now_ns: u64) -> u64 {
        match self.count_due_by(now_ns) {
            Some(ordinals) => {
                ordinals.saturating_sub(partition as u64).div_ceil(self.partitions) - taken
            }
            None if now_ns < self.end_ns => u64::MAX,
            None => 0,
        }
    }

    /// At the maximum rate, a record is due when it is put in a batch.
    pub(super) fn due_ns(&self, partition: usize, sequence: u64, batched_ns: u64) -> u64 {
        self.ordinal_due_ns(sequence * self.partitions + partition as u64).unwrap_or(batched_ns)
    }

    /// Nothing falls due after `now_ns`.
    pub(super) fn cut_short(&mut self, now_ns: u64) {
        self.end_ns = self.end_ns.min(now_ns + 1);
        self.measure_from_ns = self.measure_from_ns.min(self.end_ns);
    }

    fn count_due_before(&self, moment_ns: u64) -> Option<u64> {
        let Rate::PerSecond(rate) = self.rate else { return None };
        let overall = (u128::from(moment_ns) * u128::from(rate.get())).div_ceil(SECOND_NS) as u64;
        let moments = overall.div_ceil(self.together);
        Some(moments.saturating_sub(self.producer).div_ceil(self.producers) * self.together)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_producers_together_offer_exactly_the_rate(
            rate in 1..1_000_000u64, producers in 1..20u16, warm_up_ms in 0..3000u64,
        ) {
            let workload = Workload {
                producers: producers.into(),
                warm_up: Duration::from_millis(warm_up_ms),
                ..Workload::example(&rate.to_string(), 3)
            };
            let offered = (0..producers).map(|index| Schedule::new(&workload, index).count_measured());
            prop_assert_eq!(offered.sum::<Option<u64>>(), Some(rate));
        }

        #[test]
        fn the_records_of_a_transaction_fall_due_together_and_each_has_one_place(
            rate in 1..100_000u64, together in 1..30u64, producer in 0..3u16, number in 1..400u64,
        ) {
            let mut workload = Workload { producers: 3, ..Workload::example(&rate.to_string(), 7) };
            workload.tuning.transaction_records = Some(together);
            let schedule = Schedule::new(&workload, producer);
            let ordinals = number * together..(number + 1) * together;
            let due_ns = schedule.ordinal_due_ns(ordinals.start).unwrap();
            prop_assert_eq!(schedule.count_due_before(due_ns), Some(ordinals.start));
            prop_assert_eq!(schedule.count_due_before(due_ns + 1), Some(ordinals.end));
            let mut dealt = Vec::new();
            for (partition, sequences) in schedule.deal(ordinals.clone()) {
                for sequence in sequences {
                    prop_assert_eq!(schedule.due_ns(partition, sequence, 0), due_ns);
                    dealt.push(sequence * 7 + partition as u64);
                }
            }
            dealt.sort_unstable();
            prop_assert_eq!(dealt, Vec::from_iter(ordinals));
        }

        #[test]
        fn a_record_joins_the_backlog_at_the_nanosecond_that_it_is_due(
            rate in 10_000..1_000_000u64, producer in 0..3u16, partition in 0..7usize, sequence in 1..400u64,
        ) {
            let workload = Workload { producers: 3, ..Workload::example(&rate.to_string(), 7) };
            let schedule = Schedule::new(&workload, producer);
            let due_ns = schedule.due_ns(partition, sequence, 0);
            prop_assert_eq!(schedule.backlog(partition, sequence, due_ns - 1), 0);
            prop_assert_eq!(schedule.backlog(partition, sequence, due_ns), 1);
        }
    }
}
