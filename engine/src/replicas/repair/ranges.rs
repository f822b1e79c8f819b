//! The corrupt ranges that a shard knows of, and how the search for each is going.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use stave_protocol::{BrokerId, Offset, PartitionId};

use crate::log::Log;

const FIRST: Offset = Offset(i64::MIN);
const LAST: Offset = Offset(i64::MAX);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Search {
    /// Recovery found the file missing or short. The replica is not in sync without these offsets.
    pub(super) is_missing: bool,
    /// No replica has an intact copy. Replicas are still asked now and then, because an operator may
    /// restore a file.
    pub(super) is_lost: bool,
    /// The range is not known to be corrupt, and is copied again only for the sake of a later one.
    pub(super) is_readable: bool,
    /// Every earlier offset of the log has been scheduled for a repair too.
    pub(super) is_prefix_requested: bool,
    /// The followers that have said, in this leader epoch, that they have no intact copy.
    pub(super) lacking: Vec<BrokerId>,
    pub(super) attempts: u32,
    pub(super) ask_at: Duration,
}

/// Ranges that never overlap, keyed by their first offset. Each has its end and its search.
#[derive(Default)]
pub(crate) struct CorruptRanges(BTreeMap<(PartitionId, Offset), (Offset, Search)>);

impl CorruptRanges {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The longest prefix of `offsets` that is in one lost range.
    pub(crate) fn lost_prefix(
        &self,
        partition: PartitionId,
        offsets: &Range<Offset>,
    ) -> Option<Range<Offset>> {
        let (range, search) = self.at(partition, offsets.start)?;
        Some(offsets.start..offsets.end.min(range.end))
            .filter(|lost| search.is_lost && !lost.is_empty())
    }

    pub(crate) fn is_damaged_from(&self, partition: PartitionId, offset: Offset) -> bool {
        self.after(partition, offset).next().is_some()
    }

    /// The first offset from `offset` on that is lost.
    pub(crate) fn first_loss_from(&self, partition: PartitionId, offset: Offset) -> Option<Offset> {
        let (range, _) = self.after(partition, offset).find(|(_, search)| search.is_lost)?;
        Some(range.start.max(offset))
    }

    /// Whether a log has a corrupt range that some replica may still have.
    pub(crate) fn awaits_repair(&self, partition: PartitionId, log: &Log) -> bool {
        self.after(partition, log.start).any(|(_, search)| !search.is_lost)
    }

    /// Where a log's first missing file starts, or else where the log ends. A lost range does not
    /// count, because no replica is better off.
    pub(crate) fn intact_end(&self, partition: PartitionId, log: &Log) -> Offset {
        let mut ranges = self.after(partition, log.start);
        let missing = ranges.find(|(_, search)| search.is_missing && !search.is_lost);
        missing.map_or(log.end, |(range, _)| range.start.max(log.start))
    }

    pub(crate) fn lacks_files(&self, partition: PartitionId, log: &Log) -> bool {
        !self.0.is_empty() && self.intact_end(partition, log) < log.end
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (PartitionId, Range<Offset>, &Search)> {
        self.0.iter().map(|(&(partition, start), (end, search))| (partition, start..*end, search))
    }

    /// The first range that is to be asked for by `now`, past the one that starts at `after`.
    pub(super) fn next_due(
        &self,
        after: Option<(PartitionId, Offset)>,
        now: Duration,
    ) -> Option<(PartitionId, Range<Offset>)> {
        let mut later = self.0.range((after.map_or(Unbounded, Excluded), Unbounded));
        let (&(partition, start), &(end, _)) =
            later.find(|(_, (_, search))| search.ask_at <= now)?;
        Some((partition, start..end))
    }

    /// A log's ranges that end after `offset`, in order.
    pub(super) fn after(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> impl Iterator<Item = (Range<Offset>, &Search)> {
        let earlier = self.0.range((partition, FIRST)..(partition, offset)).next_back();
        let later = self.0.range((partition, offset)..=(partition, LAST));
        let ranges = earlier.into_iter().chain(later);
        ranges
            .map(|(&(_, start), (end, search))| (start..*end, search))
            .filter(move |(range, _)| range.end > offset)
    }

    pub(super) fn at(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> Option<(Range<Offset>, &Search)> {
        self.after(partition, offset).next().filter(|(range, _)| range.start <= offset)
    }

    /// The parts of `offsets` that are corrupt, and whether each is lost.
    pub(super) fn overlapping(
        &self,
        partition: PartitionId,
        offsets: &Range<Offset>,
    ) -> Vec<(Range<Offset>, bool)> {
        let clipped = self.after(partition, offsets.start).map(|(range, search)| {
            (range.start.max(offsets.start)..range.end.min(offsets.end), search.is_lost)
        });
        clipped.take_while(|(range, _)| !range.is_empty()).collect()
    }

    /// Adds the parts of `offsets` that are in no range yet, and says whether there were any.
    pub(super) fn add(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
        search: &Search,
    ) -> bool {
        let (mut next, before) = (offsets.start, self.0.len());
        while next < offsets.end {
            let known = self.after(partition, next).next().map_or(LAST..LAST, |(range, _)| range);
            if next < known.start {
                self.0.insert((partition, next), (known.start.min(offsets.end), search.clone()));
            }
            next = known.end;
        }
        self.0.len() > before
    }

    /// Makes a range start at `offset`, if any holds it, and returns that one's search.
    pub(super) fn split(&mut self, partition: PartitionId, offset: Offset) -> Option<&mut Search> {
        let (range, search) = self.at(partition, offset)?;
        if range.start < offset {
            let search = search.clone();
            self.0.insert((partition, range.start), (offset, search.clone()));
            self.0.insert((partition, offset), (range.end, search));
        }
        self.0.get_mut(&(partition, offset)).map(|(_, search)| search)
    }

    /// Splits ranges at both ends of `offsets`, and returns the searches in between.
    pub(super) fn within(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = &mut Search> {
        self.split(partition, offsets.start);
        self.split(partition, offsets.end);
        let inside = self.0.range_mut((partition, offsets.start)..(partition, offsets.end));
        inside.map(|(_, (_, search))| search)
    }

    /// Removes `offsets`, and says whether any of them was corrupt.
    pub(super) fn remove(&mut self, partition: PartitionId, offsets: Range<Offset>) -> bool {
        self.split(partition, offsets.start);
        self.split(partition, offsets.end);
        let inside = (partition, offsets.start)..(partition, offsets.end);
        self.0.extract_if(inside, |_, _| true).count() > 0
    }

    /// Marks `offsets` as lost, and joins them with a lost range that ends where they start.
    pub(super) fn mark_lost(
        &mut self,
        partition: PartitionId,
        mut offsets: Range<Offset>,
        ask_at: Duration,
    ) {
        let earlier = self.at(partition, Offset(offsets.start.0 - 1));
        if let Some((earlier, _)) = earlier.filter(|(_, search)| search.is_lost) {
            offsets.start = earlier.start;
        }
        self.remove(partition, offsets.clone());
        let search = Search { is_lost: true, ask_at, ..Search::default() };
        self.0.insert((partition, offsets.start), (offsets.end, search));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::partition;

    #[test]
    fn ranges_never_overlap_however_they_are_added_removed_and_lost() {
        let (mut ranges, id) = (CorruptRanges::default(), partition(1));
        let span = |start, end| Offset(start)..Offset(end);
        let list = |ranges: &CorruptRanges| {
            Vec::from_iter(ranges.after(id, FIRST).map(|(r, s)| (r.start.0, r.end.0, s.is_lost)))
        };
        for other in [0, 2] {
            ranges.add(partition(other), span(0, 100), &Search::default());
        }
        let added =
            [span(4, 6), span(2, 9), span(3, 8)].map(|new| ranges.add(id, new, &Search::default()));
        assert_eq!(added, [true, true, false]);
        assert_eq!(list(&ranges), [(2, 4, false), (4, 6, false), (6, 9, false)]);
        assert!(ranges.remove(id, span(7, 8)) && !ranges.remove(id, span(7, 8)));
        [span(3, 4), span(4, 6)]
            .into_iter()
            .for_each(|lost| ranges.mark_lost(id, lost, Duration::ZERO));
        assert_eq!(list(&ranges), [(2, 3, false), (3, 6, true), (6, 7, false), (8, 9, false)]);
        assert_eq!(ranges.len(), 6);
    }
}
