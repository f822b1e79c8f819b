//! Where each leader epoch starts in a log. Two logs agree up to the end of the last epoch that
//! both have, which is how a follower finds what to cut.

use stave_protocol::{LeaderEpoch, Offset};

/// Strictly increasing in both epoch and offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// Notes that `epoch` writes at `offset`, the log's end.
    pub(super) fn extend(&mut self, epoch: LeaderEpoch, offset: Offset) {
        while self.0.pop_if(|&mut (last, start)| last > epoch || start >= offset).is_some() {}
        if self.0.last().is_none_or(|&(latest, _)| latest != epoch) {
            self.0.push((epoch, offset));
        }
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.0.retain(|&(_, start)| start < end);
    }

    /// Keeps the epoch of the record just before `start`, which a follower may still ask about.
    pub(super) fn forget_before(&mut self, start: Offset) {
        let earlier = self.0.partition_point(|&(_, first)| first < start);
        self.0.drain(..earlier.saturating_sub(1));
    }

    /// The epoch that wrote, or will write, `offset`.
    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|&&(_, start)| start <= offset).map(|&(epoch, _)| epoch)
    }

    /// The newest known epoch up to `asked`, and where it ends. `None` if `asked` is too new.
    pub(super) fn end_of(
        &self,
        asked: LeaderEpoch,
        log_end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        let found = known.last().map(|&(epoch, _)| epoch);
        match later.first() {
            Some(&(_, next_start)) => Some((found.unwrap_or(asked), next_start)),
            None => (found == Some(asked)).then_some((asked, log_end)),
        }
    }
}

mod format_1 {
    use super::*;

    stave_protocol::schema! {
        struct Epochs(Vec<(LeaderEpoch, Offset)>);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(entries: &[(i32, i64)]) -> Epochs {
        let mut epochs = Epochs::default();
        entries.iter().for_each(|&(epoch, start)| epochs.extend(LeaderEpoch(epoch), Offset(start)));
        epochs
    }

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let epochs = epochs(&[(2, 10), (5, 20), (6, 30)]);
        let end_of = |asked| epochs.end_of(LeaderEpoch(asked), Offset(40)).map(|(e, o)| (e.0, o.0));
        assert_eq!(end_of(1), Some((1, 10)));
        assert_eq!(end_of(2), Some((2, 20)));
        assert_eq!(end_of(4), Some((2, 20)));
        assert_eq!(end_of(6), Some((6, 40)));
        assert_eq!(end_of(7), None);
    }

    #[test]
    fn an_epoch_without_records_gives_way_to_whichever_writes_there() {
        assert_eq!(epochs(&[(1, 0), (3, 5), (4, 5)]), epochs(&[(1, 0), (4, 5)]));
        assert_eq!(epochs(&[(1, 0), (3, 5), (2, 5)]), epochs(&[(1, 0), (2, 5)]));
        let resumed = epochs(&[(1, 0), (3, 5), (1, 5)]);
        assert_eq!(resumed, epochs(&[(1, 0)]));
    }

    #[test]
    fn truncation_drops_an_epoch_even_when_no_record_goes() {
        let mut cut = epochs(&[(1, 0), (2, 5)]);
        cut.truncate(Offset(5));
        assert_eq!(cut, epochs(&[(1, 0)]));
    }
}
