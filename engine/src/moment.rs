//! The time, as a shard is told it.
//!
//! One machine's date may be wrong, so nothing expires by it alone. What can expire is stamped and
//! aged by the cluster's steady clock, and the date is only for what clients see.

use std::time::Duration;

/// An instant, by each of the clocks that a shard uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// The time since an arbitrary point. Every timeout uses this clock.
    pub monotonic: Duration,
    /// The date that clients see, and that their timestamps are compared with. It can jump.
    pub unix_ms: i64,
    /// The cluster's steady clock. It starts at the date, and then counts the time that passes.
    pub steady_ms: i64,
    /// The wall clock has not jumped since this steady time. A timestamp that was written earlier
    /// may come from before the jump, and then says nothing about its record's age.
    pub steady_since_ms: i64,
    /// An earlier stamp is treated as made at this time. It is where the steady clock began, if that
    /// was one machine's date, which may be far ahead of the clocks that made the earlier stamps.
    pub aged_from_ms: i64,
    /// How reliable `unix_ms` is.
    pub agreement: ClockAgreement,
}

/// How far the cluster agrees on the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockAgreement {
    /// Most of the nodes have agreed on the date.
    Majority,
    /// The steady clock is the cluster's, and the date is this machine's, as on a lone node.
    OwnDate,
    /// The metadata is in format 1, which has no clock. The steady clock is this process's, and
    /// is no more reliable than the date with which the process started.
    OwnClocks,
}

impl Moment {
    /// An instant in a cluster whose nodes have always agreed on the date.
    pub fn agreed(monotonic: Duration, unix_ms: i64) -> Self {
        let (steady_since_ms, agreement) = (i64::MIN, ClockAgreement::Majority);
        Self {
            monotonic,
            unix_ms,
            steady_ms: unix_ms,
            steady_since_ms,
            aged_from_ms: i64::MIN,
            agreement,
        }
    }

    /// What to store with something that happens now, so that [`Self::age_ms`] can age it.
    pub fn stamp_ms(self) -> i64 {
        match self.agreement {
            ClockAgreement::OwnClocks => self.steady_ms.max(self.unix_ms),
            _ => self.steady_ms,
        }
    }

    /// The time that stamps are aged against. Of two unreliable clocks, the earlier one is used.
    fn aging_ms(self) -> i64 {
        match self.agreement {
            ClockAgreement::OwnClocks => self.steady_ms.min(self.unix_ms),
            _ => self.steady_ms,
        }
    }

    /// How long ago a stamp was made.
    pub fn age_ms(self, stamp_ms: i64) -> i64 {
        self.aging_ms().saturating_sub(stamp_ms.max(self.aged_from_ms)).max(0)
    }

    /// The latest stamp that has reached this age, if any can have.
    pub(crate) fn cutoff_ms(self, age_ms: i64) -> Option<i64> {
        Some(self.aging_ms().saturating_sub(age_ms)).filter(|&cutoff| cutoff >= self.aged_from_ms)
    }

    /// Converts a stamp to wall-clock time, for a client.
    pub fn date_of(self, stamp_ms: i64) -> i64 {
        stamp_ms.saturating_add(self.unix_ms - self.stamp_ms())
    }
}
